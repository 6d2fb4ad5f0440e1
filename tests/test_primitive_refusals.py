"""Bad primitives get the stated error, with a message that names the cause."""

import pytest

import graphkiln as gk
from graphkiln import Arg, MemoryDesc

X = MemoryDesc([2, 4, 4])
PRODUCT, RELU = {Arg.SRC: X, Arg.WEIGHTS: X}, {"algorithm": "eltwise_relu"}


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "attributes", "error", "message"),
    [
        ("convolution", PRODUCT, [Arg.DST], {}, gk.Unimplemented, "onednn.primitive.convolution"),
        ("matmul", {Arg.SRC: X}, [Arg.DST], {}, gk.InvalidArguments, "matmul.*needs the input WEIGHTS"),
        ("matmul", PRODUCT | {Arg.MEAN: X}, [Arg.DST], {}, gk.InvalidArguments, "no use for the input MEAN"),
        ("matmul", PRODUCT, [Arg.DIFF_SRC], {}, gk.InvalidArguments, "gives DST, REDUCE, and no DIFF_SRC"),
        ("matmul", PRODUCT, [], {}, gk.InvalidArguments, "needs an output"),
        ("matmul", {"src": X}, [Arg.DST], {}, gk.InvalidArguments, "not an argument index"),
        ("matmul", PRODUCT, {Arg.DST: MemoryDesc([2, 4, 5])}, {}, gk.InvalidShape, "4 is not 5"),
        ("matmul", PRODUCT, {Arg.DST: MemoryDesc([2, 4, 5], "f32", "aBc8b")}, {}, gk.InvalidShape, "DST must have"),
        ("matmul", PRODUCT, {Arg.DST: "f64"}, {}, gk.InvalidDataType, "no f64"),
        ("matmul", PRODUCT, [Arg.DST], {"alpha": 1}, gk.InvalidArguments, "no attribute 'alpha'"),
        ("matmul", PRODUCT, [Arg.DST], {"post_ops": ["sum"]}, gk.InvalidArguments, "DST must be among the inputs"),
        ("matmul", PRODUCT, [Arg.DST], {"post_ops": ["relu"]}, gk.InvalidArguments, "no post-op"),
        (
            "matmul",
            PRODUCT | {Arg.ATTR_SCALES | Arg.SRC: MemoryDesc([1, 3, 1])},
            [Arg.DST],
            {},
            gk.InvalidShape,
            "divide",
        ),
        (
            "matmul",
            PRODUCT | {Arg.post_op(0) | Arg.SRC_1: X, Arg.post_op(0) | Arg.SRC_2: MemoryDesc([3, 2, 4, 4])},
            [Arg.DST],
            {"post_ops": ["binary_select"]},
            gk.InvalidShape,
            "SRC_2 .* does not broadcast",
        ),
        ("matmul", PRODUCT | {Arg.HINT_MAX_GROUP_SIZE: X}, [Arg.DST], {}, gk.Unimplemented, "grouped memory"),
        ("convolution_forward", PRODUCT, [Arg.DST], {"strides": [0]}, gk.InvalidArguments, "at least 1"),
        (
            "convolution_backward_data",
            {Arg.DIFF_DST: X, Arg.WEIGHTS: X},
            [Arg.DIFF_SRC],
            {},
            gk.InvalidArguments,
            "its dims",
        ),
        (
            "eltwise_forward",
            {Arg.SRC: X},
            [Arg.DST],
            RELU | {"prop_kind": "backward"},
            gk.InvalidArguments,
            "prop_kind",
        ),
        (
            "eltwise_forward",
            {Arg.SRC: X},
            [Arg.DST],
            {"algorithm": "eltwise_clip", "alpha": 1},
            gk.InvalidArguments,
            "above beta",
        ),
        (
            "layer_normalization_forward",
            {Arg.SRC: X},
            [Arg.DST, Arg.MEAN],
            {"prop_kind": gk.PropKind.forward_inference},
            gk.InvalidArguments,
            "gives no MEAN",
        ),
        ("batch_normalization_forward", {Arg.SRC: X}, [Arg.DST], {"flags": 2}, gk.InvalidArguments, "input SCALE"),
        (
            "group_normalization_forward",
            {Arg.SRC: X},
            [Arg.DST],
            {"groups": 3},
            gk.InvalidShape,
            "3 groups must divide",
        ),
        ("concat", {1024: X, 1026: X}, [Arg.DST], {"axis": 0}, gk.InvalidArguments, r"MULTIPLE_SRC \+ 2"),
    ],
)
def test_bad_primitives_are_refused_by_name(client, kind, inputs, outputs, attributes, error, message):
    with pytest.raises(error, match=message):
        client.primitive(kind, inputs, outputs, **attributes)
