"""Which stage refuses a faulty oneDNN op, and with which status."""

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk


def single(kind, inputs, outputs="undef", **attributes):
    """A graph of one op. Ports are written as `f32:2,3`, and one with no shape has an unknown rank."""

    def ports(text, first):
        parts = (word.partition(":") for word in text.split())
        return [
            gk.LogicalTensor(number, dtype, [int(dim) for dim in dims.split(",") if dim] if colon else None)
            for number, (dtype, colon, dims) in enumerate(parts, first)
        ]

    return gk.Graph([gk.Op(0, kind, ports(inputs, 0), ports(outputs, 100), attributes=attributes)])


MOVES = {"strides": [1], "pads_begin": [0], "pads_end": [0]}
DENSE = MOVES | {"dilations": [1]}
THREE = "undef undef undef"

ADD_TIME = [
    (single("ReLU", "f32", "bf16"), "output 0 is bf16, not f32"),
    (single("ReLU", "f64"), "is f64"),
    (single("Clamp", "f32", min=1, max=0), "min must not be above max, but min is 1.0, max is 0.0"),
    (single("ClampBackward", "f32 f32", min=np.nan, max=0), "min must not be above max"),
    (single("Elu", "f32", alpha=-1), "alpha must not be negative"),
    (single("EluBackward", "f32 f32", alpha=-1), "with use_dst"),
    (single("SoftPlus", "f32", beta=0), "beta must not be zero"),
    (single("Multiply", "f32 f32", "s32"), "output 0 is s32"),
    (single("Maximum", "f32 f16"), "share one type"),
    (single("GreaterEqual", "f32 s32"), "share one type"),
    (single("GreaterEqual", "f32 f32", "f32"), "not boolean"),
    (single("Select", "u8 f32 f32"), "cond"),
    (single("MatMul", "f16 f16", "bf16"), "the type of the inputs, or is f32"),
    (single("Convolution", "f32 f32", **DENSE | {"pads_end": [-1]}), "pads_end must be at least 0"),
    (single("Convolution", "f32 f32", groups=0, **DENSE), "groups must be at least 1"),
    (single("MaxPool", "f32", kernel=[2], dilations=[1, 1], **MOVES), "as long as kernel"),
    (single("AvgPool", "f32", kernel=[2], **MOVES), "exclude_pad is missing"),
    (single("LayerNorm", "f32", keep_stats=False), "use_affine needs gamma"),
    (single("LayerNorm", "f32 f32", THREE), "both gamma and beta"),
    (single("LayerNorm", "f32 f32 f32", THREE, keep_stats=False), "and 1 without"),
    (single("LayerNorm", "f32 bf16 bf16", THREE), "all bf16 beside a bf16 src"),
    (single("LayerNorm", "bf16 bf16 bf16", "bf16 f32 f32"), "all bf16 beside a bf16 src"),
    (single("LayerNormBackward", "f32 " * 5), "use_affine needs 3 outputs"),
    (single("GroupNorm", "f32 f32 f32", groups=2), "3 outputs with keep_stats"),
    (single("RMSNorm", "f16 bf16"), "only a bf16 src"),
    (single("BatchNormForwardTraining", "f32 " * 4, "f32 " * 5, epsilon=1), "both gamma and beta"),
    (single("BatchNormTrainingBackward", "f32 " * 5, "f32 f32", epsilon=1), "must have 1 or 3 outputs"),
    (single("BatchNormTrainingBackward", "f32 " * 4, THREE, epsilon=1), "3 outputs need gamma"),
    (single("SoftMax", "f16", "bf16"), "or one be f32"),
    (single("SoftMax", "f16", "f16 f16"), "output 1 is f16, not f32"),
    (single("SoftMaxBackward", "f32 f32", "f16"), "the type of the inputs, or is f32"),
    (single("ReduceSum", "f32 s32"), "at most 1 inputs"),
    (single("InterpolateBackward", "f32 f32", mode="linear"), "exactly one of sizes and scales"),
    (single("Quantize", "f32", "f32", scales=[1]), "output 0 is f32"),
    (single("Quantize", "f32", "f8_e4m3", scales=[1], zps=[0]), "no zero points"),
    (single("Dequantize", "f8_e5m2", scales=[1], zps=[0]), "no zero points"),
    (single("Dequantize", "u8", "bf16", scales=[1]), "not f32"),
    (single("DynamicQuantize", "f32 f32:3 s8:2", "s8", qtype="per_channel"), "one or as many as scales"),
    (single("DynamicQuantize", "f32 f32", "f8_e4m3"), "not s8 or u8"),
    (single("DynamicDequantize", "s4 f32:2,1 s4:1,2", qtype="per_group"), "with per_group"),
    (single("DynamicDequantize", "s4 f16", "f32"), "the type of scales"),
    (single("TypeCast", "f16", "bf16"), "between f32 and"),
    (single("TypeCast", "f32", "f32"), "between f32 and"),
    (single("TypeCast", "f32"), "must be declared"),
    (single("Concat", "f32 " * 65, axis=0), "at most 64 inputs"),
    (single("GenIndex", "f32", "f32", axis=0), "not s32"),
    (single("Dropout", "f32 s64 s64 f32", "f32 boolean"), "not u8"),
    (single("End", "f64", ""), "only Wildcard"),
    (single("End", "f32"), "no output"),
    (single("Wildcard", "f64", axis=0), "takes none"),
]

COMPILE_TIME = [
    (single("BiasAdd", "f32:3 f32:3"), "a batch and a channel"),
    (single("BiasAdd", "f32:2,3 f32:2"), "bias has 2 values"),
    (single("BiasAddBackward", "f32:3"), "a batch and a channel"),
    (single("BatchNormInference", "f32:3 " * 5, epsilon=1), "a batch and a channel"),
    (single("Add", "f32:2,3 f32:3", auto_broadcast="none"), "auto_broadcast is 'none'"),
    (single("Select", "boolean:2,3 f32:3 f32:3"), "cond"),
    (single("MatMul", "f32: f32:1"), "at least one axis"),
    (single("ReLUBackward", "f32:2,3 f32:3"), "of each element"),
    (single("Convolution", "f32:1,5,3 f32:1,2,2", **DENSE), "3 channels"),
    (single("Convolution", "f32:1,5,4 f32:1,2,3", groups=2, **DENSE), "must divide"),
    (single("Convolution", "f32:1,5,1 f32:6,1,1", **DENSE), "does not fit"),
    (single("Convolution", "f32:1,5,1 f32:1,1,1", **DENSE | {"strides": []}), "an entry for each spatial axis"),
    (single("LayerNorm", "f32:2,3,4 f32:4,3 f32:3,4", THREE, begin_norm_axis=1), "gamma must have shape"),
    (single("LayerNormBackward", "f32:2,3,4 f32:2,3,4 f32:3,2 f32:2,3", use_affine=False), "a statistic"),
    (single("GroupNorm", "f32:2,3", THREE, groups=2, use_affine=False), "must divide"),
    (single("Concat", "f32:2,3 f32:3,3", axis=1), "must agree"),
    (single("StaticReshape", "f32:0,3", shape=[0, -1], special_zero=True), "more than one way"),
    (single("StaticReshape", "f32:2,3", shape=[-2, -3], special_zero=False), "negative"),
    (single("StaticTranspose", "f32:2,3", order=[0, -2]), "twice"),
    (single("GenIndex", "f32:2", axis=1), "out of range"),
]


def cases(table):
    return pytest.mark.parametrize(("graph", "message"), table, ids=[str(graph.ops[0].kind) for graph, _ in table])


@cases(ADD_TIME)
def test_partitioning_applies_the_rules_of_add_op(client, graph, message):
    with pytest.raises(gk.InvalidGraphOp, match=rf"{graph.ops[0].kind} \(op 0\): .*{message}"):
        client.partition(graph)


@cases(COMPILE_TIME)
def test_shapes_are_not_compared_before_a_compile(client, graph, message):
    [part] = client.partition(graph)
    assert part.is_supported
    with pytest.raises(gk.InvalidShape, match=rf"{graph.ops[0].kind} \(op 0\): .*{message}"):
        client.compile(part)


def test_a_compile_applies_the_rules_to_the_types_that_it_is_given(client):
    [part] = client.partition(single("TypeCast", "f32:3", "f16:3"))
    executable = client.compile(part, outputs=[gk.LogicalTensor(100, "bf16")])
    assert executable.run({0: np.float32([1, 2, 3])})[100].dtype == ml_dtypes.bfloat16
    for ports in ([(0, "bf16")], [(0, "s8")], [(100, "f32")], [(100, "s32")]):
        with pytest.raises(gk.InvalidDataType, match="TypeCast"):
            client.compile(part, inputs=[gk.LogicalTensor(*port, [3]) for port in ports])


def test_an_op_whose_shape_is_an_input_is_left_to_the_caller(client):
    [part] = client.partition(single("AvgPoolBackward", "f32:1,2,1 s32:3", kernel=[2], exclude_pad=True, **MOVES))
    assert not part.is_supported
    assert [port.id for port in (*part.input_ports, *part.output_ports)] == [0, 1, 100]


@pytest.mark.parametrize(("dtype", "shape"), [("f32", [1]), ("f32", None), ("bf16", [])])
def test_a_host_scalar_is_a_scalar_of_three_types(dtype, shape):
    with pytest.raises(gk.InvalidArguments, match="host scalar"):
        gk.LogicalTensor(0, dtype, shape, property_type="host_scalar")
