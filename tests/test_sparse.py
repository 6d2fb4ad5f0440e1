"""CSR and COO matrices: products, reorders, and indices that are wrong."""

import re

import numpy as np
import pytest
import scipy.sparse

import graphkiln as gk
from graphkiln import Arg, Memory, MemoryDesc
from graphkiln._explanation import explain
from graphkiln.v1.explain_pb2 import ExplainOptions
from support import assert_close

DENSE = np.float32([[0, 5, 0, 7], [0, 0, 0, 0], [9, 0, 0, 0]])
BUFFERS = {"csr": ([5, 7, 9], [1, 3, 0], [0, 2, 2, 3]), "coo": ([5, 7, 9], [0, 0, 2], [1, 3, 0])}


def memory(encoding, values, *indices):
    return Memory(MemoryDesc.sparse([3, 4], "f32", encoding), np.float32(values), *map(np.int32, indices))


def matrix(shape, density, form):
    return scipy.sparse.random_array(shape, density=density, format=form, dtype="f", rng=0)


@pytest.mark.parametrize("form", ["csr", "coo"])
@pytest.mark.parametrize("columns", [1, 83])
def test_one_compile_multiplies_by_a_matrix_of_any_density_on_either_side(client, random, form, columns):
    right, left, bias = random(45, columns), random(columns, 37), random(1, columns)
    desc = MemoryDesc.sparse([37, 45], "f32", form)
    inputs = {Arg.SRC: desc, Arg.WEIGHTS: right, Arg.BIAS: bias}
    before = client.primitive("matmul", inputs, [Arg.DST, Arg.REDUCE], post_ops=["eltwise_relu"])
    after = client.primitive("matmul", {Arg.SRC: left, Arg.WEIGHTS: desc}, [Arg.DST])
    for density in (0.2, 0.001, 0, 1):
        sparse = matrix(desc.dims, density, form)
        dense = sparse.toarray().astype(float)
        results = before.execute(inputs | {Arg.SRC: sparse})
        assert_close(results[Arg.DST], np.maximum(dense @ right + bias, 0), terms=45)
        assert_close(results[Arg.REDUCE], dense.sum(1, keepdims=True), terms=45)
        assert_close(after.execute({Arg.SRC: left, Arg.WEIGHTS: sparse})[Arg.DST], left @ dense, terms=37)


@pytest.mark.parametrize("form", ["csr", "coo"])
@pytest.mark.parametrize("columns", [1, 16])
@pytest.mark.cpu_only("too large for the simulator")
def test_a_product_costs_by_the_values_that_are_stored(client, random, form, columns):
    """Dense, the matrix would take a terabyte, and a visit to each value for each row would take minutes."""
    size = 500_000
    sparse, right = matrix((size, size), 2 / size, form), random(size, columns)
    product = client.primitive("matmul", {Arg.SRC: sparse, Arg.WEIGHTS: right}, [Arg.DST])
    result = product.execute({Arg.SRC: sparse, Arg.WEIGHTS: right}, timeout=60)[Arg.DST]
    assert_close(result, sparse.astype(float) @ right, terms=10)


@pytest.mark.cpu_only
def test_a_csr_product_multiplies_whole_vectors(client, random):
    sparse, right = memory("csr", *BUFFERS["csr"]), random(4, 64)
    executable = client.primitive("matmul", {Arg.SRC: sparse, Arg.WEIGHTS: right}, [Arg.DST])._executable
    feed = dict(zip(executable.inputs, (*sparse.buffers, right), strict=True))
    [stage] = explain(executable, feed, ExplainOptions(assembly=True)).stages
    [assembly] = (kernel.text for kernel in stage.assembly)
    assert re.search(r"(fmadd\d+|mul)ps|fm(la|ul)\s+v", assembly)
    assert not re.search(r"(fmadd\d+|mul)ss|fm(add|ul)\s+s|gather", assembly)


def test_scipy_s_other_formats_unsorted_entries_and_wide_indices_are_accepted(client, random):
    right = random(4, 5)
    unsorted = scipy.sparse.coo_matrix((np.float32([9, 3, 7, 2]), ([2, 0, 0, 0], [0, 1, 3, 1])), DENSE.shape)
    wide = scipy.sparse.csr_array(DENSE)
    wide.indices = wide.indices.astype(np.int64)
    for sparse in (unsorted, wide, scipy.sparse.csc_array(DENSE), scipy.sparse.lil_matrix(DENSE)):
        product = client.primitive("matmul", {Arg.WEIGHTS: right}, [Arg.DST], constants={Arg.SRC: sparse})
        assert_close(product.execute({Arg.WEIGHTS: right})[Arg.DST], DENSE.astype(float) @ right, terms=4)
    wide.indices[0] += 1 << 32
    with pytest.raises(gk.InvalidArguments, match="column index"):
        client.reorder(wide, MemoryDesc(DENSE.shape))


@pytest.mark.parametrize("encoding", ["csr", "coo"])
def test_a_reorder_converts_between_dense_and_both_encodings(client, encoding):
    for source in (DENSE, *(memory(other, *buffers) for other, buffers in BUFFERS.items())):
        result = client.reorder(source, MemoryDesc.sparse([3, 4], "f32", encoding))
        assert (result.desc.nnz, tuple(buffer.tolist() for buffer in result.buffers)) == (3, BUFFERS[encoding])
    np.testing.assert_array_equal(client.reorder(result, MemoryDesc([3, 4], "f32", "ba")), DENSE)
    with pytest.raises(gk.InvalidShape, match="3 is not 2"):
        client.reorder(DENSE, MemoryDesc.sparse([3, 4], "f32", encoding, nnz=2))


def test_the_packed_encoding_resolves_to_a_layout_that_a_reorder_fills(client, random):
    x = random(5, 3)
    product = client.primitive(
        "matmul", {Arg.SRC: x, Arg.WEIGHTS: MemoryDesc.sparse([3, 4], "f32", "packed")}, [Arg.DST]
    )
    weights = client.reorder(memory("csr", *BUFFERS["csr"]), product.query(Arg.WEIGHTS))
    assert_close(product.execute({Arg.SRC: x, Arg.WEIGHTS: weights})[Arg.DST], x @ DENSE, terms=3)


@pytest.mark.parametrize(
    ("encoding", "cases"),
    [
        (
            "csr",
            [
                ([1, 4, 0], [0, 2, 2, 3], "column index"),
                ([1, -1, 0], [0, 2, 2, 3], "column index"),
                ([1, 3, 0], [1, 2, 2, 3], "row starts"),
                ([1, 3, 0], [0, 2, 1, 3], "row starts"),
                ([1, 3, 0], [0, 2, 2, 2], "row starts"),
                ([1, 3, 0], [0, 2**31 - 1, 2, 3], "row starts"),
                ([1, 3, 0], [0, -(2**31), 2, 3], "row starts"),
            ],
        ),
        (
            "coo",
            [
                ([0, 3, 2], [1, 3, 0], "row index"),
                ([0, -1, 2], [1, 3, 0], "row index"),
                ([0, 0, 2], [1, 3, 4], "column"),
            ],
        ),
    ],
)
def test_an_index_that_is_wrong_fails_the_call(client, random, encoding, cases):
    desc = MemoryDesc.sparse([3, 4], "f32", encoding)
    uses = [("matmul", Arg.SRC, {Arg.WEIGHTS: random(4, 20)}), ("matmul", Arg.WEIGHTS, {Arg.SRC: random(2, 3)})]
    for kind, index, others in [*uses, ("reorder", Arg.FROM, {})]:
        primitive = client.primitive(kind, others | {index: desc}, [Arg.DST])
        for *indices, message in cases:
            with pytest.raises(gk.InvalidArguments, match=message):
                primitive.execute(others | {index: memory(encoding, [5, 7, 9], *indices)})
        with pytest.raises(gk.InvalidShape):
            primitive.execute(others | {index: memory(encoding, [5, 7], *BUFFERS[encoding][1:])})


def test_what_cannot_be_done_with_a_sparse_matrix_is_refused(client):
    sparse = memory("coo", [5, 7, 9], [2, 0, 0], [1, 3, 0])
    with pytest.raises(gk.InvalidArguments, match="sorted by row"):
        client.reorder(sparse, MemoryDesc.sparse([3, 4], "f32", "csr"))
    with pytest.raises(gk.Unimplemented, match="only one operand"):
        client.primitive("matmul", {Arg.SRC: sparse, Arg.WEIGHTS: sparse}, [Arg.DST])
    with pytest.raises(gk.Unimplemented, match="SRC cannot be sparse"):
        client.primitive("softmax_forward", {Arg.SRC: sparse}, [Arg.DST], axis=1)
