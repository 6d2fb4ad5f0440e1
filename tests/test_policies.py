"""Seeded random networks give the same results under the fusion and debug policies."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkiln as gk
from support import Builder
from test_properties import random_graph

KINDS = (
    *("Convolution", "Convolution", "ConvTranspose", "MaxPool", "AvgPool", "AvgPoolBackward", "GroupNorm", "PReLU"),
    *("BiasAdd", "Multiply", "GELUBackward", "HardSwish", "SoftMax", "RMSNorm", "Wildcard", "End"),
)


def random_network(generator, steps):
    """Of the kinds that work on images, in either format. Each step reads any of the latest tensors."""
    builder, pick = Builder(), lambda items: items[generator.integers(len(items))]
    data_format = {"data_format": pick(["NCX", "NXC"])}
    rank = pick([1, 2, 2, 3])
    extents = [pick([3, 4, 7]) for _ in range(rank)]
    same = {"strides": [1] * rank, "pads_begin": [], "pads_end": [], "auto_pad": "SAME_LOWER"} | data_format

    def fresh(*shape, scale=1.0):
        return pick([builder.input, builder.constant])(np.float32(scale * generator.standard_normal(shape)))

    def shape_of(channels):
        return [2, channels, *extents] if data_format["data_format"] == "NCX" else [2, *extents, channels]

    made = [(builder.input(generator.standard_normal(shape_of(6), np.float32)), 6)]
    for _ in range(steps):
        x, channels = pick(made[-3:])
        kernel = [pick([1, 2, 3]) for _ in range(rank)]
        match kind := pick(KINDS):
            case "Convolution" | "ConvTranspose":
                groups, wider = pick([1, 2]), pick([2, 6, 20])
                inner, outer = (channels, wider) if kind == "Convolution" else (wider, channels)
                weights = fresh(*kernel, inner // groups, outer, scale=0.2)
                y, channels = (
                    builder.op(kind, x, weights, fresh(wider), dilations=[1] * rank, groups=groups, **same),
                    wider,
                )
            case "MaxPool":
                y = builder.op(kind, x, kernel=kernel, **same)
            case "AvgPool":
                y = builder.op(kind, x, kernel=kernel, exclude_pad=True, **same)
            case "AvgPoolBackward":
                y = builder.op(kind, x, kernel=kernel, exclude_pad=False, src_shape=shape_of(channels), **same)
            case "GroupNorm":
                y, *_ = builder.op(
                    kind, x, fresh(channels), fresh(channels), outputs=3, groups=2, epsilon=0.1, **data_format
                )
            case "PReLU" | "BiasAdd":
                y = builder.op(kind, x, fresh(channels), **data_format)
            case "Multiply" | "GELUBackward":
                y = builder.op(kind, x, pick([other for other, count in made if count == channels]))
            case "End":
                builder.op(kind, x, outputs=0)
                continue
            case _:
                y = builder.op(kind, x)
        made.append((y, channels))
    builder.op("Tanh", made[-1][0])
    return builder


def run_partitions(client, builder, policy):
    """As a framework would, with free layouts between partitions. Our Wildcards negate."""
    values, kinds = dict(builder.feed), {op.id: op.kind for op in builder.graph.ops}
    described = builder.graph.tensors()
    parts = client.partition(builder.graph, policy)
    assert sorted(number for part in parts for number in part.op_ids) == sorted(kinds)
    for part in parts:
        if part.is_supported:
            inputs = [described[port.id] for port in part.input_ports]
            outputs = [replace(port, layout_type="any") for port in part.output_ports]
            executable = client.compile(part, inputs=inputs, outputs=outputs)
            values |= executable.run({port: values[port] for port in executable.inputs}, keep=True)
            described |= executable.outputs
        elif kinds[part.op_ids[0]] is gk.OpKind.Wildcard:
            [src], [dst] = part.input_ports, part.output_ports
            values[dst.id] = -fetched(values[src.id])
            described[dst.id] = gk.LogicalTensor(dst.id, "f32", values[dst.id].shape)
    return {port.id: fetched(values[port.id]) for port in builder.graph.ports()[1]}


def fetched(value):
    return value.numpy() if isinstance(value, gk.RemoteTensor) else value


def assert_policies_agree(client, builder):
    fused, stepwise = (run_partitions(client, builder, policy) for policy in gk.Policy)
    for port, expected in stepwise.items():
        np.testing.assert_allclose(
            fused[port], expected, 1e-4, 1e-4 * abs(expected).mean(), equal_nan=False, strict=True
        )


@settings(max_examples=10)
@given(st.integers(0, 1 << 32))
def test_random_networks(client, seed):
    assert_policies_agree(client, random_network(np.random.default_rng(seed), steps=7))


@settings(max_examples=6)
@given(st.integers(0, 1 << 32))
def test_random_graphs_of_views_and_products(client, seed):
    assert_policies_agree(client, random_graph(np.random.default_rng(seed), steps=5)[0])
