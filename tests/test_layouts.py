"""Strides, layout `any` and opaque layouts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkiln as gk
from graphkiln.strides import dense_strides
from support import assert_close, convolve
from test_properties import random_graph

WINDOW = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [0, 0], "pads_end": [0, 0]}
CHANNELS_FIRST = WINDOW | {"data_format": "NCX", "weights_format": "OIX"}


def tensor(number, *shape, dtype="f32", **options):
    return gk.LogicalTensor(number, dtype, shape, **options)


def free(number):
    return gk.LogicalTensor(number, layout_type="any")


def plain_convolution(x, weights):
    return convolve(x, weights, [1, 1], [1, 1], [0, 0], [0, 0])


@pytest.mark.parametrize(
    ("shape", "dtype", "strides", "size"),
    [
        *(((2, 3), "f32", *case) for case in [((3, 1), 24), ((1, 2), 24), ((8, 1), 64), ((6, 2), 48), ((0, 1), 12)]),
        ((1, 3), "f32", (100, 1), 12),
        ((3,), "s4", None, 2),
        ((3,), "f32", (0,), 4),
        ((), "s64", None, 8),
        ((2, 0, 3), "f32", None, 0),
    ],
)
def test_memory_sizes_are_onednn_s(shape, dtype, strides, size):
    assert tensor(0, *shape, dtype=dtype, strides=strides).memory_size == size


@pytest.mark.parametrize(
    "unresolved", [tensor(0, 2, None), tensor(0, 2, layout_type="any"), gk.LogicalTensor(0, "f32")]
)
def test_what_is_not_resolved_has_no_size(unresolved):
    with pytest.raises(gk.InvalidArguments, match="no size"):
        _ = unresolved.memory_size


@pytest.mark.parametrize("batch", [2, "batch"])
def test_an_opaque_output_feeds_the_next_partition_with_no_reorder(client, random, batch):
    x, first, second = random(2, 8, 6, 5), random(16, 8, 2, 2), random(32, 16, 2, 2)
    src, middle, dst = tensor(0, batch, 8, 6, 5), gk.LogicalTensor(1), gk.LogicalTensor(2)
    ops = [
        gk.Op(0, "Convolution", [src, tensor(3, *first.shape)], [middle], attributes=CHANNELS_FIRST),
        gk.Op(1, "Convolution", [middle, tensor(4, *second.shape)], [dst], attributes=CHANNELS_FIRST),
    ]
    parts = client.partition(gk.Graph(ops, constants={3: first, 4: second}), "debug")
    head = client.compile(parts[0], inputs=[replace(src, layout_type="any")], outputs=[free(1)])
    between = head.query_logical_tensor(1)
    assert (between.layout_type, between.shape) == (gk.LayoutType.opaque, (batch, 16, 5, 4))
    assert head.query_logical_tensor(0).layout_type is gk.LayoutType.opaque
    tail = client.compile(parts[1], inputs=[between], outputs=[free(2)])
    assert tail.query_logical_tensor(1) == between
    assert (len(head.kernels), len(tail.kernels)) == (1, 1)
    assert len(client.compile(parts[1], inputs=[replace(between, layout_type="strided")]).kernels) > 1

    kept = head.run({0: x}, keep=True)[1]
    assert_close(kept.numpy(), plain_convolution(x, first), terms=32)
    assert_close(tail.run({1: kept})[2], plain_convolution(plain_convolution(x, first), second), terms=200)
    reorder = client.compile(gk.Graph([gk.Op(0, "Reorder", [between], [dst])]))
    np.testing.assert_array_equal(reorder.run({1: kept})[2], kept.numpy())
    for wrong in (replace(between, layout_id=between.layout_id + 1), replace(between, shape=(2, 16, 20))):
        with pytest.raises(gk.InvalidArguments, match="opaque layout"):
            client.compile(parts[1], inputs=[wrong])


@pytest.mark.parametrize("rows", [3, 70_000], ids=["in the message", "streamed"])
def test_arrays_come_back_with_just_the_strides_that_were_declared(client, random, rows):
    x, src = random(rows, 1, 4), tensor(0, rows, 1, 4, strides=[1, 0, rows + 2])
    wanted = [(1, 77, rows), (8, 8, 1), (2, 2, 2 * rows + 1), (4, 4, 1)]
    ops = [gk.Op(n, "Abs", [src], [tensor(n, rows, 1, 4, strides=strides)]) for n, strides in enumerate(wanted, 1)]
    executable = client.compile(gk.Graph(ops))
    for array in (x, np.asfortranarray(x)):
        for (port, result), strides in zip(executable.run({0: array}).items(), wanted, strict=True):
            assert executable.query_logical_tensor(port).strides == strides
            assert result.strides == tuple(4 * stride for stride in strides)
            np.testing.assert_array_equal(result, abs(x))
    buffer = np.empty_like(x)
    np.testing.assert_array_equal(executable.run({0: x}, into={3: buffer})[3], abs(x))


def test_a_resident_tensor_s_reordered_copy_follows_its_writes(client, random):
    executable = client.compile(gk.Graph([gk.Op(0, "Abs", [tensor(0, 5, 7, strides=[1, 5])], [gk.LogicalTensor(1)])]))
    resident = client.upload(random(5, 7))
    for x in random(2, 5, 7):
        resident.write(x)
        for _ in range(2):
            np.testing.assert_array_equal(executable.run({0: resident})[1], abs(x))


@pytest.mark.parametrize(
    ("ports", "message"),
    [([tensor(1, 2, 3, strides=[1, 1])], "must not overlap"), ([tensor(1, 2, 3, layout_type="undef")], "its layout")],
)
def test_a_compile_refuses_outputs_that_it_could_not_lay_out(client, ports, message):
    with pytest.raises(gk.InvalidArguments, match=message):
        client.compile(gk.Graph([gk.Op(0, "Abs", [tensor(0, 2, 3)], [gk.LogicalTensor(1)])]), outputs=ports)


@settings(max_examples=15)
@given(st.integers(0, 1 << 32))
def test_random_graphs_agree_with_numpy_in_random_layouts(client, seed):
    generator = np.random.default_rng(seed)
    builder, expected = random_graph(generator, steps=6)

    def laid_out(port, array):
        strides = dense_strides(array.shape, tuple(generator.permutation(array.ndim).tolist()))
        return tensor(port, *array.shape, strides=strides, layout_type="any" if generator.random() < 0.3 else "strided")

    inputs = [laid_out(*pair) for pair in builder.feed.items()]
    outputs = [laid_out(port.id, expected[port.id]) for port in builder.graph.ports()[1]]
    for port, actual in client.compile(builder.graph, inputs=inputs, outputs=outputs).run(builder.feed).items():
        np.testing.assert_allclose(actual, expected[port], rtol=2e-4, atol=2e-4)
