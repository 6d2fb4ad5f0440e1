"""Partitions, and the errors that faulty graphs get."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.v1 import graph_pb2
from support import Builder, assert_close, load_model, onnx_model


def tensor(number, *shape, dtype="f32", **options):
    return gk.LogicalTensor(number, dtype, shape, **options)


A, B, C, D, E = (tensor(number, 2, 3) for number in range(5))


def test_fusion_makes_one_partition_and_debug_one_for_each_op(client):
    graph = gk.Graph([gk.Op(7, "ReLU", [C], [D]), gk.Op(3, "Multiply", [A, A], [B]), gk.Op(5, "Add", [B, A], [C])])
    [whole] = client.partition(graph)
    assert (whole.op_ids, whole.input_ports, whole.output_ports) == ((3, 5, 7), (A,), (D,))
    assert [part.op_ids for part in client.partition(graph, "debug")] == [(3,), (5,), (7,)]


def test_partitions_run_in_order_around_a_wildcard(client, random):
    ops = [gk.Op(0, "ReLU", [A], [B]), gk.Op(1, "Wildcard", [B], [C]), gk.Op(2, "Add", [B, C], [D])]
    parts = client.partition(gk.Graph([*ops, gk.Op(3, "Tanh", [D], [E]), gk.Op(4, "End", [D])]))
    assert [(part.op_ids, part.is_supported) for part in parts] == [
        ((0,), True),
        ((1,), False),
        ((2, 3), True),
        ((4,), False),
    ]

    x = random(2, 3)
    b = client.compile(parts[0]).run({0: x})[1]
    results = client.compile(parts[2]).run({1: b, 2: b**2})
    assert_close(results[3], np.maximum(x, 0) + np.maximum(x, 0) ** 2)
    assert_close(results[4], np.tanh(results[3]))
    with pytest.raises(gk.InvalidArguments, match="not supported"):
        client.compile(parts[1])


def test_one_op_is_a_partition_with_no_graph(client):
    parts = [part for kind in ("Add", "Wildcard") for part in client.partition(gk.Op(5, kind, [A, A], [B]))]
    assert [(part.op_ids, part.is_supported, part.input_ports) for part in parts] == [
        ((5,), True, (A,)),
        ((5,), False, (A,)),
    ]
    assert parts[0].id != parts[1].id
    assert parts[0].engine is gk.Engine.cpu


def test_a_host_scalar_takes_a_new_python_number_on_each_call(client, random):
    x, scale = random(2, 3), tensor(1, property_type="host_scalar")
    executable = client.compile(gk.Graph([gk.Op(0, "Multiply", [A, scale], [C])]))
    for value in (0.1, 3):
        np.testing.assert_array_equal(executable.run({0: x, 1: value})[2], x * np.float32(value))


def test_a_partition_compiles_for_other_shapes_and_reports_its_layouts(client, random):
    [part] = client.partition(gk.Graph([gk.Op(0, "ReLU", [A], [B])]))
    executable = client.compile(part, inputs=[tensor(0, 4, 5)], outputs=[gk.LogicalTensor(1, "f32", layout_type="any")])
    assert executable.query_logical_tensor(1) == tensor(1, 4, 5, strides=[5, 1])
    assert executable.run({0: random(4, 5)})[1].shape == (4, 5)
    with pytest.raises(gk.InvalidArguments, match="not a port"):
        executable.query_logical_tensor(9)


WINDOW = {"kernel": [2], "strides": [1], "pads_begin": [0], "pads_end": [0]}
FAULTS = [
    ([], gk.InvalidGraph, "no ops"),
    ([gk.Op(0, "ReLU", [A], [B]), gk.Op(1, "ReLU", [B], [A])], gk.InvalidGraph, "depends on its own output"),
    ([gk.Op(0, "ReLU", [A], [B]), gk.Op(1, "Tanh", [A], [B])], gk.InvalidGraph, r"Tanh \(op 1\).*already produced"),
    (
        [gk.Op(0, "ReLU", [A], [B]), gk.Op(1, "ReLU", [tensor(1, 6)], [C])],
        gk.InvalidGraph,
        r"f32\[2, 3\] and as f32\[6\]",
    ),
    ([gk.Op(0, "ReLU", [A], [B]), gk.Op(0, "ReLU", [B], [C])], gk.InvalidGraphOp, "same id"),
    ([gk.Op(0, "Add", [A], [B], name="sum")], gk.InvalidGraphOp, r"Add 'sum' \(op 0\): input 1 \(src_1\) is missing"),
    ([gk.Op(0, "ReLU", [A, A], [B])], gk.InvalidGraphOp, "at most 1 inputs"),
    ([gk.Op(0, "ReLU", [A], [B, C])], gk.InvalidGraphOp, "must have 1 outputs"),
    ([gk.Op(0, "ReLU", [tensor(0, 2, dtype="s32")], [B])], gk.InvalidGraphOp, "is s32, not one of f32"),
    ([gk.Op(0, "ReLU", [A], [B], attributes={"alpha": 1})], gk.InvalidGraphOp, "no attribute 'alpha'"),
    ([gk.Op(0, "Concat", [A], [B])], gk.InvalidGraphOp, "attribute axis is missing"),
    ([gk.Op(0, "Concat", [A], [B], attributes={"axis": 1.0})], gk.InvalidGraphOp, "axis must be int"),
    ([gk.Op(0, "Concat", [A], [B], attributes={"axis": {}})], gk.InvalidGraphOp, "not a type of attribute"),
    ([gk.Op(0, "GELU", [A], [B], attributes={"mode": "erf"})], gk.InvalidGraphOp, "must be one of 'gelu_erf'"),
    ([gk.Op(0, "MaxPool", [A], [B], attributes=WINDOW | {"strides": [0]})], gk.InvalidGraphOp, "at least 1"),
    ([gk.Op(0, "MaxPool", [tensor(0, 1, 1, 1)], [B], attributes=WINDOW)], gk.InvalidShape, "does not fit"),
    ([gk.Op(9, "MatMul", [A, B], [C])], gk.InvalidShape, r"MatMul \(op 9\).*contracted dimension, but have 3 and 2"),
    ([gk.Op(0, "Add", [A, tensor(1, 2)], [C])], gk.InvalidShape, "do not broadcast"),
    ([gk.Op(0, "SoftMax", [A], [B], attributes={"axis": 2})], gk.InvalidShape, "axis 2 is out of range"),
    ([gk.Op(0, "ReLU", [A], [tensor(1, 2, 4)])], gk.InvalidShape, "contradicts the declared shape"),
    ([gk.Op(0, "ReLU", [tensor(0, 1 << 40, 1 << 40)], [gk.LogicalTensor(1)])], gk.InvalidShape, "over the limit"),
    ([gk.Op(0, "ReLU", [gk.LogicalTensor(0)], [B])], gk.InvalidArguments, "no data type to be an input with"),
    ([gk.Op(0, "ReLU", [tensor(0, 2, layout_type="opaque")], [B])], gk.InvalidArguments, "opaque layout"),
    ([gk.Op(0, "Wildcard", [A], [B])], gk.InvalidArguments, "partition the graph"),
]


@pytest.mark.parametrize(("ops", "error", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_faulty_graph_gets_a_typed_error_that_says_where(client, ops, error, message):
    with pytest.raises(error, match=message):
        client.compile(gk.Graph(ops))


def test_errors_carry_onednn_statuses():
    assert [gk.InvalidShape.status, gk.InvalidGraph.status, gk.InvalidGraphOp.status] == [9, 7, 8]


def test_unsupported_operators_are_all_listed_before_any_weight_is_sent(client, random):
    model = onnx_model("(float[999] x) => (y) { a = Fry(x, w) b = Fry(a) y = com.microsoft.Boil(b) }", w=random(999))
    before = client.describe().uploaded_bytes
    with pytest.raises(gk.Unimplemented, match=r"Fry \(2\), com.microsoft.Boil \(1\)"):
        client.compile(load_model(model))
    assert client.describe().uploaded_bytes == before


def test_a_graph_far_deeper_than_the_stack_compiles(client, random):
    builder = Builder()
    value = builder.input(x := random(6, 10))
    for _ in range(750):
        turned = builder.op("StaticTranspose", builder.op("Abs", value), order=[1, 0])
        value = builder.op("StaticReshape", turned, shape=[6, 10], special_zero=False)
        x = abs(x).T.reshape(6, 10)
    np.testing.assert_array_equal(builder.run(client), x)


def test_names_stay_text(client, random):
    name = '{0} %s "); @evil\n\\00 é'
    x, y = gk.LogicalTensor(0, "f32", [name], name=name), gk.LogicalTensor(1, "f32", ["team size"])
    executable = client.compile(gk.Graph([gk.Op(0, "Add", [x, y], [gk.LogicalTensor(2)], name=name)]))
    assert executable.run({name: random(3), 1: random(3)})[2].shape == (3,)
    with pytest.raises(gk.InvalidShape, match=r"\{0\} %s.*3 meets 4"):
        executable.run({name: random(3), 1: random(4)})


def test_the_sdk_and_the_protocol_number_their_enums_alike():
    def plain(name):
        return name.replace("_", "").lower().replace("training", "").replace("unspecified", "undef")

    for ours, prefix in [(gk.OpKind, "opkind"), (gk.DataType, "datatype"), (gk.LayoutType, "layouttype")]:
        theirs = getattr(graph_pb2, ours.__name__)
        assert {prefix + plain(member.name): member.value for member in ours} == {
            plain(n): v for n, v in theirs.items()
        }
