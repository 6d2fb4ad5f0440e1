"""Memory descriptors of every kind, and reorders between them. The figures are oneDNN's."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkiln as gk
from graphkiln import Arg, Memory, MemoryDesc
from support import assert_close, convolve


@pytest.mark.parametrize(
    ("tag", "dims", "padded", "strides", "blocks", "indices", "size"),
    [
        ("nhwc", (2, 17, 5, 4), (2, 17, 5, 4), (340, 1, 68, 17), (), (), 2720),
        ("nChw8c", (2, 17, 5, 4), (2, 24, 5, 4), (480, 160, 32, 8), (8,), (1,), 3840),
        ("aBcd16b", (2, 17, 5, 4), (2, 32, 5, 4), (640, 320, 64, 16), (16,), (1,), 5120),
        ("hwio", (20, 3, 3, 3), (20, 3, 3, 3), (1, 20, 180, 60), (), (), 2160),
        ("OIhw8i8o", (20, 3, 3, 3), (24, 8, 3, 3), (576, 576, 192, 64), (8, 8), (1, 0), 6912),
        ("OIhw4i16o4i", (20, 17, 3, 3), (32, 32, 3, 3), (4608, 2304, 768, 256), (4, 16, 4), (1, 0, 1), 36864),
        ("Goihw8g", (10, 1, 1, 3, 3), (16, 1, 1, 3, 3), (72, 72, 72, 24, 8), (8,), (0,), 576),
        ("OhwI24o", (20, 3, 1, 2), (24, 3, 1, 2), (144, 24, 144, 72), (24,), (0,), 576),
        ("ldgoi", (2, 1, 3, 4, 5), (2, 1, 3, 4, 5), (60, 60, 1, 15, 3), (), (), 480),
    ],
)
def test_a_format_tag_gives_the_blocking(tag, dims, padded, strides, blocks, indices, size):
    desc = MemoryDesc(dims, "f32", tag)
    assert (desc.padded_dims, desc.strides, desc.inner_blks, desc.inner_idxs) == (padded, strides, blocks, indices)
    assert (desc.format_kind, desc.get_size()) == (gk.FormatKind.blocked, size)


def test_sizes_and_equality_of_the_other_kinds():
    assert [MemoryDesc([2, 3], "f32", strides).get_size() for strides in ([8, 1], [0, 1])] == [64, 12]
    assert MemoryDesc([2, 1, 3, 4], "f32", "nchw") == MemoryDesc([2, 1, 3, 4], "f32", "nhwc")
    assert MemoryDesc([2, 2, 3, 4], "f32", "nchw") != MemoryDesc([2, 2, 3, 4], "f32", "nhwc")
    assert (MemoryDesc().format_kind, MemoryDesc().get_size(), MemoryDesc([4], "f32", "any").get_size()) == (
        gk.FormatKind.undef,
        0,
        0,
    )
    assert [MemoryDesc.sparse([3, 4], "f16", "csr", 3).get_size(number) for number in range(3)] == [6, 12, 16]
    assert [MemoryDesc.sparse([3, 4], "f32", "coo", 3).get_size(number) for number in range(3)] == [12, 12, 12]
    scalar = Memory.host_scalar(7, "s32")
    assert (scalar.desc.dims, scalar.desc.get_size(), scalar.value) == ((1,), 4, 7)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: MemoryDesc([2, 3], "f32", [1, 1]), gk.InvalidArguments, "overlap"),
        (lambda: MemoryDesc([2, 3], "f32", [-3, 1]), gk.InvalidArguments, "none negative"),
        (lambda: MemoryDesc([2, 3], "f32", "nchw"), gk.InvalidArguments, "not a format tag for 2 dims"),
        (lambda: MemoryDesc([2, 3], "f32", "aB"), gk.InvalidArguments, "not a format tag"),
        (lambda: MemoryDesc([2, 3], "f32", "aa"), gk.InvalidArguments, "not a format tag"),
        (lambda: MemoryDesc(["batch", 3], "f32", "ba"), gk.InvalidArguments, "vary"),
        (lambda: MemoryDesc([1] * 13), gk.InvalidArguments, "rank 13"),
        (lambda: MemoryDesc([2, 16], "f32", "aB8b").submemory([2, 8], [0, 4]), gk.InvalidArguments, "cuts"),
        (lambda: MemoryDesc.sparse([2, 3, 4], "f32", "csr", 1), gk.Unimplemented, "for matrices"),
        (lambda: Memory(MemoryDesc([2, 3], "f32", [1 << 61, 1])), gk.OutOfMemory, "no room for a layout"),
        (lambda: Memory(MemoryDesc([2], "f32", "any")), gk.InvalidArguments, "cannot back a memory"),
        (lambda: Memory(MemoryDesc.sparse([2, 2], "f32", "packed", 1)), gk.InvalidArguments, "cannot back a memory"),
        (lambda: Memory(MemoryDesc([1, 3], "f32", "aB8b"), np.zeros(7, "f")), gk.InvalidArguments, "8 elements"),
        (lambda: Memory(MemoryDesc([3]), np.zeros(3)), gk.InvalidDataType, "float32"),
    ],
)
def test_what_describes_no_memory_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_reorder_zeroes_the_padding_and_a_primitive_leaves_it_zero(client):
    desc = MemoryDesc([1, 3, 1, 2], "f32", "nChw8c")
    blocked, x = Memory(desc, np.full(16, np.nan, "f")), np.arange(1, 7, dtype="f").reshape(desc.dims)
    client.primitive("reorder", {Arg.FROM: x}, {Arg.TO: desc}).execute({Arg.FROM: x, Arg.TO: blocked})
    assert blocked.buffers[0].tolist() == [1, 3, 5, 0, 0, 0, 0, 0, 2, 4, 6, 0, 0, 0, 0, 0]

    exp = client.primitive("eltwise_forward", {Arg.SRC: desc}, {Arg.DST: desc}, algorithm="eltwise_exp")
    result = exp.execute({Arg.SRC: blocked})[Arg.DST].buffers[0]
    assert_close(result, np.where(blocked.buffers[0], np.exp(blocked.buffers[0]), 0))
    kept = exp.execute({Arg.SRC: blocked}, keep=True)[Arg.DST]
    assert isinstance(kept.buffers[0], gk.RemoteTensor)
    assert_close(client.reorder(kept, MemoryDesc(desc.dims)), np.exp(x))
    with pytest.raises(gk.InvalidArguments, match="needs a Memory"):
        exp.execute({Arg.SRC: x})
    with pytest.raises(gk.InvalidArguments, match="a reorder converts it"):
        exp.execute({Arg.SRC: Memory(MemoryDesc(desc.dims, "f32", "nChw16c"))})


def offsets(desc):
    """Of each element, by the formula in oneDNN's manual."""
    places = list(np.indices(desc.dims))
    result, step = desc.offset, 1
    for size, dim in zip(desc.inner_blks[::-1], desc.inner_idxs[::-1], strict=True):
        result, places[dim], step = result + places[dim] % size * step, places[dim] // size, step * size
    return result + sum(place * stride for place, stride in zip(places, desc.strides, strict=True))


@st.composite
def tags(draw):
    blocks = draw(st.lists(st.tuples(st.sampled_from([2, 3, 8, 16]), st.sampled_from("abc")), max_size=3))
    outer = (dim.upper() if any(dim == split for _, split in blocks) else dim for dim in draw(st.permutations("abc")))
    return "".join([*outer, *(f"{size}{dim}" for size, dim in blocks)])


@settings(max_examples=12)
@given(st.lists(st.integers(1, 35), min_size=3, max_size=3), tags(), tags(), st.sampled_from(["f32", "bf16", "s8"]))
def test_reorders_between_random_layouts_put_each_element_at_its_offset(client, dims, first, second, dtype):
    source, target = MemoryDesc(dims, "f32", first), MemoryDesc(dims, dtype, second)
    values, memory = np.random.default_rng(0).integers(1, 100, dims), Memory(source)
    memory.buffers[0][offsets(source)] = values
    result = Memory(target)
    client.primitive("reorder", {Arg.FROM: source}, {Arg.TO: target}).execute({Arg.FROM: memory, Arg.TO: result})
    np.testing.assert_array_equal(result.buffers[0][offsets(target)].astype(int), values)
    assert np.count_nonzero(result.buffers[0].astype(int)) == values.size


@pytest.mark.parametrize("tag", ["acb", "aBc8b"])
def test_a_view_is_read_and_written_in_its_parent_s_buffer(client, random, tag):
    whole = MemoryDesc([3, 20, 5], "f32", tag)
    first, second = (whole.submemory([2, 8, 3], start) for start in ([0, 0, 1], [1, 8, 2]))
    buffer = random(whole.get_size() // 4)
    expected = buffer.copy()
    expected[offsets(second)] = buffer[offsets(first)]
    copy = client.primitive("reorder", {Arg.FROM: first}, {Arg.TO: second})
    copy.execute({Arg.FROM: Memory(first, buffer), Arg.TO: Memory(second, buffer)})
    np.testing.assert_array_equal(buffer, expected)


def test_t29_two_four_bit_values_share_a_byte_with_the_first_in_the_low_half(client):
    for dtype, values in (("u4", [1, 2, 8, 15]), ("s4", [1, 2, -8, -1])):
        packed = MemoryDesc([4], dtype)
        assert client.reorder(Memory(packed, b"\x21\xf8"), MemoryDesc([4])).tolist() == values
        written, x = bytearray(2), np.float32(values)
        client.primitive("reorder", {Arg.FROM: x}, {Arg.TO: packed}).execute(
            {Arg.FROM: x, Arg.TO: Memory(packed, written)}
        )
        assert written == b"\x21\xf8"


def test_a_reorder_rounds_to_even_saturates_and_keeps_integers_exact(client):
    x = np.float32([0.5, 1.5, -2.5, 300, -300])
    assert client.reorder(x, MemoryDesc([5], "s8")).tolist() == [0, 2, -2, 127, -128]
    np.testing.assert_array_equal(client.reorder(x / 7, MemoryDesc([5], "bf16")), (x / 7).astype(ml_dtypes.bfloat16))
    assert client.reorder(np.int64([2**24 + 1, -(2**40)]), MemoryDesc([2], "s32")).tolist() == [2**24 + 1, -(2**31)]


def test_any_resolves_to_an_opaque_layout_that_only_the_server_fills(client, random):
    x, weights = random(2, 8, 6, 5), random(16, 8, 2, 2)
    free = {Arg.SRC: MemoryDesc(x.shape, "f32", "any")}
    wanted = {Arg.DST: MemoryDesc([2, 16, 5, 4], "f32", "any")}
    convolution = client.primitive("convolution_forward", free, wanted, constants={Arg.WEIGHTS: weights})
    chosen = convolution.query(Arg.SRC)
    assert (chosen.format_kind, chosen.get_size()) == (gk.FormatKind.opaque, x.nbytes)
    assert len(convolution.kernels) == 1
    assert convolution.query(Arg.BIAS) == MemoryDesc()
    with pytest.raises(gk.InvalidArguments, match="only a reorder can fill it"):
        Memory(chosen, x)
    src = Memory(chosen)
    with pytest.raises(gk.InvalidArguments, match="holds no data"):
        convolution.execute({Arg.SRC: src})

    client.primitive("reorder", {Arg.FROM: x}, {Arg.TO: chosen}).execute({Arg.FROM: x, Arg.TO: src})
    result = convolution.execute({Arg.SRC: src})[Arg.DST]
    assert result.desc == convolution.query(Arg.DST)
    plain = client.reorder(result, MemoryDesc(result.desc.dims))
    assert_close(plain, convolve(x, weights, [1, 1], [1, 1], [0, 0], [0, 0]), terms=32)


def test_a_host_scalar_is_copied_in_and_an_empty_descriptor_is_an_absent_argument(client, random):
    x, source, scale = random(3, 4), np.float32([2]), Arg.ATTR_SCALES | Arg.SRC
    scalar = Memory(MemoryDesc.host_scalar(), source)
    source[0] = 9
    product = client.primitive(
        "matmul", {Arg.SRC: x, Arg.WEIGHTS: x.T, Arg.BIAS: MemoryDesc(), scale: scalar}, [Arg.DST]
    )
    given = {Arg.SRC: x, Arg.WEIGHTS: x.T, Arg.BIAS: Memory(MemoryDesc())}
    assert_close(product.execute(given | {scale: scalar})[Arg.DST], 2 * x @ x.T, terms=4)
    assert_close(product.execute(given | {scale: 0.5})[Arg.DST], 0.5 * x @ x.T, terms=4)


def test_primitives_can_be_awaited(address, random):
    async def through_blocks(x):
        async with gk.AsyncClient(address) as client:
            blocked = await client.reorder(await client.upload(x), MemoryDesc(x.shape, "f32", "aB8b"))
            relu = await client.primitive("eltwise_forward", {Arg.SRC: blocked}, [Arg.DST], algorithm="eltwise_relu")
            return (await relu.execute({Arg.SRC: blocked}))[Arg.DST]

    np.testing.assert_array_equal(asyncio.run(through_blocks(x := random(3, 11))), np.maximum(x, 0))
