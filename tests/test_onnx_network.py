"""Products, windows, resizing and sampling, against ONNX Runtime."""

import numpy as np
import pytest

import graphkiln as gk
from support import assert_agrees_with_peer, assert_close, load_model, onnx_model

IMAGE = "float[batch, 4, height, width] x"
SHAPES = [(1, 4, 3, 4), (2, 4, 10, 21)]

# Each body reads the image x, and may read the constants below.
BODIES = {
    "transposed by phases": "y = ConvTranspose<strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 2]>(x, kernel, three)",
    "transposed by patches": "y = ConvTranspose<strides=[3, 2], output_padding=[2, 1], dilations=[2, 1]>(x, kernel)",
    "transposed in groups": 'a = ConvTranspose<strides=[2, 3], group=2, auto_pad="SAME_LOWER">(x, kernel)'
    " b = ConvTranspose<strides=[2, 2], group=2, pads=[1, 1, 0, 0]>(x, kernel) c = GlobalMaxPool(b) y = Add(a, c)",
    "linear": 'y = Resize<mode="linear">(x, , uneven)',
    "linear corners": 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , size)',
    "cubic": 'y = Resize<mode="cubic", coordinate_transformation_mode="pytorch_half_pixel">(x, , , size)',
    "antialias": 'y = Resize<mode="linear", antialias=1, exclude_outside=1>(x, , , size)',
    "nearest": 'y = Resize<nearest_mode="ceil", coordinate_transformation_mode="half_pixel_symmetric">(x, , uneven)',
    "crop": 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0>'
    "(x, region, , size)",
    "aspect": 'y = Resize<axes=[3, 2], mode="linear", keep_aspect_ratio_policy="not_smaller">(x, , , pair)',
    "indices": "a = Round(x) m, y = MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]>(a)",
    "indices by column": "m, y = MaxPool<kernel_shape=[2, 2], dilations=[1, 2], storage_order=1>(x)",
    "unpool": "m, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) s = Shape(x)"
    " y = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(m, i, s)",
    "overhang": "y = MaxPool<kernel_shape=[4, 4], strides=[2, 2], ceil_mode=1>(x)",
    "norms": "a = LpPool<kernel_shape=[2, 3], p=3, pads=[0, 1, 0, 1]>(x) b = GlobalLpPool(x) y = Div(a, b)",
    "columns": "s = Shape<start=2>(x) f = Reshape(x, flat) i = Add(s, one) y = Col2Im(f, i, block)",
}


@pytest.mark.parametrize("case", BODIES)
def test_images_of_several_sizes(client, random, case):
    constants = {"kernel": random(4, 3, 4, 3), "three": random(3), "uneven": np.float32([1, 1, 0.75, 2.5])}
    constants |= {"region": np.float32([0, 0, 0.25, -0.125, 1, 1, 1.25, 0.5]), "pair": np.int64([7, 5])}
    constants |= {"flat": np.int64([0, 0, -1]), "one": np.int64([1]), "block": np.int64([2, 2])}
    body = f"lead = Shape<end=2>(x) size = Concat<axis=0>(lead, pair) {BODIES[case]}"
    model = onnx_model(f"({IMAGE}) => (y) {{ {body} }}", 19, **constants)
    assert_agrees_with_peer(client, model, *({"x": random(*shape)} for shape in SHAPES), terms=200)


def test_a_decoder_of_enlargements_between_convolutions(client, random):
    body = (
        "a = Conv<pads=[1, 1, 1, 1]>(x, first) b = Resize(a, , double) c = Conv<pads=[1, 1, 1, 1]>(b, square)"
        " d = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(c, even) e = ConvTranspose<pads=[1, 1, 1, 1]>(d, square)"
        " y = ConvTranspose<strides=[2, 2]>(e, square)"
    )
    weights = {"first": random(32, 4, 3, 3), "square": random(32, 32, 3, 3), "even": random(32, 32, 4, 4)}
    model = onnx_model(f"({IMAGE}) => (y) {{ {body} }}", double=np.float32([1, 1, 2, 2]), **weights)
    assert_agrees_with_peer(client, model, {"x": random(2, 4, 5, 7)}, terms=3 * 288 + 128 + 36)


@pytest.mark.parametrize("how", ["(x, , double)", "(x, , , size)"])
def test_enlarging_by_a_whole_factor_is_only_addressing(client, random, how):
    body = f"s = Shape(x) size = Mul(s, twice) a = Resize{how} b = Relu(a) y = Add(a, b)"
    factors = {"double": np.float32([1, 1, 2, 2]), "twice": np.int64([1, 1, 2, 2])}
    model = onnx_model(f"({IMAGE}) => (y) {{ {body} }}", **factors)
    assert len(assert_agrees_with_peer(client, model, {"x": random(*SHAPES[1])}).kernels) == 1


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 7, 9), (2, 3, 19, 9)]),
        ("bsd,dhk->bkhs", [(2, 7, 9), (9, 3, 5)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 6)]),
        ("iij,jk,kl,m->li", [(3, 3, 4), (4, 5), (5, 6), (2,)]),
        ("i,j", [(3,), (4,)]),
        ("ij,ij->", [(3, 4), (3, 1)]),
        ("ji", [(3, 4)]),
    ],
)
def test_einsum(client, random, equation, shapes):
    feed = {f"x{number}": random(*shape) for number, shape in enumerate(shapes)}
    ports = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    model = onnx_model(f'({ports}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(feed)}) }}')
    expected = np.einsum(equation, *(array.astype(np.float64) for array in feed.values()))
    assert_close(client.compile(load_model(model)).run(feed)["y"], expected, terms=40)


@pytest.mark.parametrize(
    "attributes",
    ['mode="linear"', 'mode="nearest", padding_mode="border"', 'padding_mode="reflection", align_corners=1'],
)
def test_grid_sample(client, random, attributes):
    model = onnx_model(f"({IMAGE}, float[batch, 5, n, 2] grid) => (y) {{ y = GridSample<{attributes}>(x, grid) }}", 20)
    assert_agrees_with_peer(client, model, {"x": random(*SHAPES[1]), "grid": random(2, 5, 9, 2)}, terms=400)


@pytest.mark.parametrize("attributes", ["sampling_ratio=2", "spatial_scale=0.5"])
def test_roi_align(client, random, attributes):
    body = f"y = RoiAlign<output_height=2, output_width=3, {attributes}>(x, rois, images)"
    model = onnx_model(f"({IMAGE}, float[n, 4] rois, int64[n] images) => (y) {{ {body} }}")
    feed = {"x": random(*SHAPES[1]), "rois": np.float32([[0, 1, 19, 8], [-4, 3, 5, 30], [2, 2, 2, 2]])}
    executable = assert_agrees_with_peer(client, model, feed | {"images": np.int64([1, 0, 1])}, terms=400)
    with pytest.raises(gk.Error, match="out of range"):
        executable.run(feed | {"images": np.int64([1, 2, 1])})


def test_deformable_convolution(client, random):
    body = "y = DeformConv<group=2, offset_group=2, pads=[0, 1, 1, 1]>(x, w, offset, , mask)"
    ports = f"{IMAGE}, float[batch, 24, height, width] offset, float[batch, 12, height, width] mask"
    feed = {"x": random(2, 4, 5, 7), "offset": random(2, 24, 5, 7), "mask": random(2, 12, 5, 7)}
    assert_agrees_with_peer(
        client, onnx_model(f"({ports}) => (y) {{ {body} }}", 22, w=random(6, 2, 2, 3)), feed, terms=99
    )


def test_fourier_transforms(client, random):
    body = "y = STFT(x, step, window) z = DFT<onesided=1>(x)"
    model = onnx_model(f"(float[2, n, 1] x) => (y, z) {{ {body} }}", step=np.int64(3), window=(window := random(10)))
    x = random(2, 41, 1)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(np.float64), 10, 1)[:, ::3]
    results = client.compile(load_model(model)).run({"x": x})
    for actual, signal in zip(results.values(), [frames * window, x[..., 0].astype(np.float64)], strict=True):
        assert_close(actual, np.fft.rfft(signal)[..., None].view(np.float64), terms=41)


@pytest.mark.parametrize("length", [7, 12, 4096])
def test_complex_transforms_there_and_back(client, random, length):
    model = onnx_model(f"(float[n, {length}, 2] x) => (y, z) {{ y = DFT(x) z = DFT<inverse=1>(y) }}")
    results = client.compile(load_model(model)).run({"x": (x := random(3, length, 2))})
    assert_close(results["y"], np.fft.fft(x.astype(np.float64).view(np.complex128), axis=1).view(np.float64), terms=128)
    assert_close(results["z"], x, terms=256)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Resize(x)", gk.InvalidShape, "exactly one"),
        ("s = Constant<value_floats=[1.0, 2.0]>() y = Resize(x, , s)", gk.InvalidShape, "4 positive"),
        ("s = Constant<value_floats=[1.0, 1.0, 1.0, 1e-30]>() y = Resize(x, , s)", gk.InvalidShape, "too large"),
        ("s = Constant<value_ints=[1, 4, -3, 2]>() y = Resize(x, , , s)", gk.InvalidShape, "negative"),
        ('y = Einsum<equation="ab,b->a">(x)', gk.InvalidGraphOp, "not an equation"),
        ('y = Einsum<equation="abcd->ae">(x)', gk.InvalidGraphOp, "distinct labels"),
        ('y = Einsum<equation="abcc->a">(x)', gk.InvalidShape, "labelled 'c'"),
        ("y = ConvTranspose(x, x)", gk.InvalidShape, "4 channels"),
        ("y = ConvTranspose<output_padding=[1]>(x, x)", gk.InvalidShape, "2 entries"),
        ("y = MaxPool<kernel_shape=[1, 1], strides=[1, 9999999999]>(x)", gk.InvalidShape, "is over"),
        ("y = DFT(x)", gk.InvalidShape, "size 1 or 2"),
        ("y = GridSample(x, x)", gk.InvalidShape, "parts add up"),
    ],
)
def test_bad_graphs(client, body, error, message):
    with pytest.raises(error, match=message):
        client.compile(load_model(onnx_model(f"(float[1, 4, 3, 5] x) => (y) {{ {body} }}", 19)))
