"""oneDNN's transposed convolution and interpolation, and the gradients of everything that slides or samples."""

import numpy as np
import pytest

import graphkiln as gk
from support import Builder, assert_close, convolve, run_op, windows_of


def adjoint(function, shape, diff):
    """Of a linear function, in f64, from what it does to each element alone."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.reshape([(function(unit) * diff).sum() for unit in units], shape)


def moves(stride=1, before=0, after=0, **others):
    return {"strides": [stride], "pads_begin": [before], "pads_end": [after], **others}


@pytest.mark.parametrize(
    ("extents", "kernel", "strides", "dilations", "groups"),
    [
        ((9,), (3,), (3,), (2,), 1),
        ((7, 6), (3, 2), (2, 1), (1, 2), 2),
        ((7, 6), (2, 4), (2, 2), (1, 1), 1),
        ((3, 4, 2), (2, 3, 1), (1, 2, 2), (2, 1, 1), 2),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_convolution_s_five_relatives(client, random, extents, kernel, strides, dilations, groups, channels_last):
    x, weights, spatial = random(2, 4, *extents), random(6, 4 // groups, *kernel), range(2, 2 + len(kernel))
    geometry = (strides, dilations, (1, 0, 0)[: len(kernel)], (2, 1, 0)[: len(kernel)])
    diff = random(*convolve(x, weights, *geometry, groups).shape)
    shared = dict(zip(("strides", "dilations", "pads_begin", "pads_end"), geometry, strict=True), groups=groups)
    forward, transposed = (
        shared if channels_last else shared | {"data_format": "NCX", "weights_format": name} for name in ("OIX", "IOX")
    )
    image, taps = ((0, *spatial, 1), (*spatial, 1, 0)) if channels_last else ((0, 1, *spatial),) * 2
    builder = Builder()
    large, small = (builder.input(array.transpose(image).copy()) for array in (x, diff))
    given = builder.input(weights.transpose(taps).copy())
    builder.op("ConvolutionBackwardData", small, given, dst_shape=large.shape, **forward)
    # The cells that the last window stops short of.
    extra = ((np.sum([extents, *geometry[2:]], 0) - (np.array(kernel) - 1) * dilations - 1) % strides).tolist()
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


@pytest.mark.parametrize("channels_last", [False, True])
def test_pools_and_their_gradients_in_three_dimensions(client, random, channels_last):
    window = {"kernel": (2, 3, 2), "strides": (1, 2, 2), "pads_begin": (1, 0, 1), "pads_end": (0, 1, 0)}
    x, diff, builder, taps = random(1, 3, 3, 4, 5), random(1, 3, 3, 2, 3), Builder(), (-1, -2, -3)
    order = (0, 2, 3, 4, 1) if channels_last else range(5)
    src, diff_dst = (builder.input(array.transpose(order)) for array in (x, diff))
    attributes = window | {"data_format": "NXC" if channels_last else "NCX"}
    builder.op("MaxPool", src, **attributes)
    builder.op("AvgPool", src, exclude_pad=True, **attributes)
    builder.op("MaxPoolBackward", src, diff_dst, **attributes)
    builder.op("AvgPoolBackward", diff_dst, src_shape=src.shape, exclude_pad=True, **attributes)

    def cells(x):
        return windows_of(
            x, window["kernel"], window["strides"], (1, 1, 1), window["pads_begin"], window["pads_end"], np.nan
        )

    won = cells(x) == np.nanmax(cells(x), taps, keepdims=True)
    pools = [lambda x: np.nansum(cells(x) * won, taps), lambda x: np.nanmean(cells(x), taps)]
    expected = [*(pool(x) for pool in pools), *(adjoint(pool, x.shape, diff) for pool in pools)]
    for result, array in zip(builder.run(client), expected, strict=True):
        assert_close(result, array.transpose(order), terms=12)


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
