"""oneDNN's transposed convolution and interpolation, and the gradients of everything that slides or samples."""

import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, convolve, run_op, windows_of


def adjoint(function, shape, diff):
    """Of a linear function, in f64, from what it does to each element alone."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.reshape([(function(unit) * diff).sum() for unit in units], shape)


def row(*values):
    return np.float32(values).reshape(1, -1, 1)


def moves(stride=1, before=0, after=0, **others):
    return {"strides": [stride], "pads_begin": [before], "pads_end": [after], **others}


@pytest.mark.parametrize(
    ("kernel", "strides", "dilations", "groups"), [((3, 2), (2, 1), (1, 2), 2), ((2, 4), (2, 2), (1, 1), 1)]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_convolution_s_five_relatives(client, random, kernel, strides, dilations, groups, channels_last):
    x, weights, geometry = random(2, 4, 7, 6), random(6, 4 // groups, *kernel), (strides, dilations, (1, 0), (2, 1))
    diff = random(*convolve(x, weights, *geometry, groups).shape)
    shared = dict(zip(("strides", "dilations", "pads_begin", "pads_end"), geometry, strict=True), groups=groups)
    forward, transposed = (
        shared if channels_last else shared | {"data_format": "NCX", "weights_format": name} for name in ("OIX", "IOX")
    )
    image, taps = ((0, 2, 3, 1), (2, 3, 1, 0)) if channels_last else ((0, 1, 2, 3),) * 2
    builder = Builder()
    large, small = (builder.input(array.transpose(image).copy()) for array in (x, diff))
    given = builder.input(weights.transpose(taps).copy())
    builder.op("ConvolutionBackwardData", small, given, dst_shape=large.shape, **forward)
    extra = [1, 0] if kernel == (3, 2) else [0, 1]  # The cells that the last window stops short of.
    builder.op("ConvTranspose", small, given, output_padding=extra, **transposed)
    builder.op("ConvolutionBackwardWeights", large, small, weights_shape=given.shape, **forward)
    builder.op("ConvTransposeBackwardWeights", small, large, weights_shape=given.shape, **transposed)
    builder.op("ConvTransposeBackwardData", large, given, **transposed)

    diff_src = adjoint(lambda x: convolve(x, weights, *geometry, groups), x.shape, diff).transpose(image)
    diff_weights = adjoint(lambda w: convolve(x, w, *geometry, groups), weights.shape, diff).transpose(taps)
    expected = [
        diff_src,
        diff_src,
        diff_weights,
        diff_weights,
        convolve(x, weights, *geometry, groups).transpose(image),
    ]
    for pair in zip(builder.run(client), expected, strict=True):
        assert_close(*pair, terms=70)


def test_gradient_of_weights_for_any_batch(client, random):
    x, diff, builder = random(3, 19, 5), random(3, 17, 21), Builder()
    ports = (builder.input(array, (-1, *array.shape[1:])) for array in (x, diff))
    builder.op("ConvolutionBackwardWeights", *ports, weights_shape=[3, 5, 21], **moves(dilations=[1]))
    expected = [np.einsum("nxi,nxo->io", x[:, tap : tap + 17].astype(np.float64), diff) for tap in range(3)]
    assert_close(builder.run(client), expected, terms=51)


@pytest.mark.parametrize(
    ("auto_pad", "expected"), [("SAME_UPPER", [1, 10, 2, 20, 3]), ("SAME_LOWER", [10, 2, 20, 3, 30])]
)
def test_a_declared_shape_is_enough_and_pads_as_the_forward_op_does(client, auto_pad, expected):
    builder, attributes = Builder(), moves(2, 7, 7, dilations=[1], auto_pad=auto_pad, dst_shape=[0] * 12)
    ports = [builder.input(row(1, 2, 3)), builder.input(row(1, 10).reshape(2, 1, 1))]
    result = gk.LogicalTensor(9, gk.DataType.f32, (1, 5, 1))
    builder.graph.add_op(gk.Op(0, "ConvolutionBackwardData", ports, [result], attributes=attributes))
    assert builder.run(client).ravel().tolist() == expected


@pytest.mark.parametrize(("extra", "expected"), [([0] * 12, [13, 10, 16]), ([2], [13, 10, 16, 10, 10])])
def test_cells_that_no_tap_reaches_hold_the_bias(client, extra, expected):
    attributes = moves(2, dilations=[1], auto_pad="SAME_UPPER", output_padding=extra)
    assert (
        run_op(client, "ConvTranspose", row(1, 2), row(3), np.float32([10]), **attributes).ravel().tolist() == expected
    )


POOL = {"kernel": (3, 2), "strides": (2, 1), "pads_begin": (1, 0), "pads_end": (2, 1), "data_format": "NCX"}


def pool_windows(x, fill, dilations=(1, 1)):
    return windows_of(x, POOL["kernel"], POOL["strides"], dilations, POOL["pads_begin"], POOL["pads_end"], fill)


@pytest.mark.parametrize("exclude_pad", [False, True])
def test_gradient_of_average_pool(client, random, exclude_pad):
    shape, diff = (2, 3, 6, 9), random(2, 3, 4, 9)
    expected = adjoint(lambda x: np.nanmean(pool_windows(x, np.nan if exclude_pad else 0), (-1, -2)), shape, diff)
    assert_close(run_op(client, "AvgPoolBackward", diff, src_shape=shape, exclude_pad=exclude_pad, **POOL), expected, 6)


def test_gradient_of_max_pool(client, random):
    x, diff, builder = random(2, 3, 6, 9), random(2, 3, 4, 8), Builder()
    ports = (builder.input(array, (2, 3, -1, -1)) for array in (x, diff))
    builder.op("MaxPoolBackward", *ports, dilations=(1, 2), **POOL)
    cells = pool_windows(x, -np.inf, (1, 2))
    won = cells == cells.max((-1, -2), keepdims=True)
    expected = adjoint(lambda x: (pool_windows(x, 0, (1, 2)) * won).sum((-1, -2)), x.shape, diff)
    assert_close(builder.run(client), expected, 6)


def test_the_first_maximum_takes_all(client):
    result = run_op(
        client, "MaxPoolBackward", row(1, 1, 1, 1), row(1, 10, 100), kernel=[2], **moves(dilations=[1] * 12)
    )
    assert result.ravel().tolist() == [1, 10, 100, 0]


def sampling_matrix(old, new, mode, transformation):
    steps = np.arange(new)
    places = (steps + 0.5) * old / new - 0.5 if transformation == "half_pixel" else steps * (old - 1) / max(new - 1, 1)
    if mode == "nearest":
        return np.eye(old)[np.floor(places + 0.5).astype(int)]
    return np.stack([np.interp(places, np.arange(old), unit) for unit in np.eye(old)], 1)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("transformation", ["half_pixel", "align_corners"])
@pytest.mark.parametrize(("old", "new"), [((4, 5), (2, 19)), ((1, 7), (5, 1))])
def test_interpolation_and_its_gradient(client, random, mode, transformation, old, new):
    x, diff, builder = random(2, *old, 3), random(2, *new, 3), Builder()
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    builder.op("Interpolate", x, sizes=new, **attributes)
    builder.op("InterpolateBackward", builder.input(x, (2, old[0], -1, 3)), diff, scales=[9.0, 9.0], **attributes)
    rows, columns = (sampling_matrix(*pair, mode, transformation) for pair in zip(old, new, strict=True))
    result, diff_src = builder.run(client)
    assert_close(result, np.einsum("nhwc,yh,xw->nyxc", x, rows, columns), 4)
    assert_close(diff_src, np.einsum("nyxc,yh,xw->nhwc", diff, rows, columns), 16)


def test_scales_set_only_the_size(client):
    builder = Builder()
    for scale in (0.7, 0.79):
        builder.op("Interpolate", builder.input(row(*range(10)), (1, -1, 1)), mode="nearest", scales=[scale])
    assert [result.ravel().tolist() for result in builder.run(client)] == [[0, 2, 3, 5, 6, 7, 9]] * 2


DENSE = moves(dilations=[1])


@pytest.mark.parametrize(
    ("kind", "shapes", "attributes", "error"),
    [
        ("ConvolutionBackwardData", [(1, 3, 1), (2, 1, 1)], DENSE, gk.InvalidShape),
        ("ConvolutionBackwardData", [(1, 3, 1), (2, 1, 1)], DENSE | {"dst_shape": [1, 5, 1]}, gk.InvalidShape),
        ("ConvolutionBackwardData", [(1, 3, 1), (2, 1, 1)], DENSE | {"dst_shape": [1, 4, 2]}, gk.InvalidShape),
        ("ConvolutionBackwardWeights", [(1, 4, 2), (1, 3, 1)], DENSE | {"weights_shape": [2, 1, 1]}, gk.InvalidShape),
        ("ConvolutionBackwardWeights", [(1, 4, 1), (1, 3, 1)], DENSE | {"weights_shape": [2]}, gk.InvalidShape),
        ("ConvTranspose", [(1, 3, 1), (2, 2, 1, 1)], DENSE, gk.InvalidShape),
        ("ConvTranspose", [(1, 3, 1), (2, 1, 1)], DENSE | {"weights_format": "XIO"}, gk.InvalidGraphOp),
        ("ConvTransposeBackwardData", [(1, 3, 1), (2, 1, 1)], DENSE | {"output_padding": [0]}, gk.InvalidGraphOp),
        ("MaxPoolBackward", [(1, 5, 1), (1, 3, 1)], moves(2, kernel=[2]), gk.InvalidShape),
        ("AvgPoolBackward", [(1, 3, 1)], moves(kernel=[2], exclude_pad=True, src_shape=[0] * 12), gk.InvalidShape),
        ("Interpolate", [(1, 3, 1)], {"mode": "linear", "sizes": [2], "scales": [2.0]}, gk.InvalidGraphOp),
        ("Interpolate", [(1, 3, 1)], {"mode": "linear", "scales": [np.nan]}, gk.InvalidGraphOp),
        ("Interpolate", [(1, 0, 1)], {"mode": "linear", "sizes": [2]}, gk.InvalidShape),
        ("InterpolateBackward", [(1, 3, 1), (1, 2, 2)], {"mode": "linear", "sizes": [2]}, gk.InvalidShape),
    ],
)
def test_bad_ops_are_refused(client, random, kind, shapes, attributes, error):
    with pytest.raises(error):
        run_op(client, kind, *(random(*shape) for shape in shapes), **attributes)
