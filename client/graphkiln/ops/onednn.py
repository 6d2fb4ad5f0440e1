"""oneDNN's kinds of op.

`python3 dev.py generate` writes this file from the ops' definitions.
"""
# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, overload

from numpy.typing import DTypeLike

from ..types import DataType, OpKind
from ._functions import operation
from ._tensor import Operand, Tensor

__all__ = [
    "abs",
    "abs_backward",
    "add",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm_forward_training",
    "batch_norm_inference",
    "batch_norm_training_backward",
    "bias_add",
    "bias_add_backward",
    "clamp",
    "clamp_backward",
    "concat",
    "conv_transpose",
    "conv_transpose_backward_data",
    "conv_transpose_backward_weights",
    "convolution",
    "convolution_backward_data",
    "convolution_backward_weights",
    "dequantize",
    "divide",
    "dropout",
    "dynamic_dequantize",
    "dynamic_quantize",
    "elu",
    "elu_backward",
    "exp",
    "gelu",
    "gelu_backward",
    "gen_index",
    "greater_equal",
    "group_norm",
    "hard_sigmoid",
    "hard_sigmoid_backward",
    "hard_swish",
    "hard_swish_backward",
    "interpolate",
    "interpolate_backward",
    "layer_norm",
    "layer_norm_backward",
    "leaky_relu",
    "log",
    "log_softmax",
    "log_softmax_backward",
    "matmul",
    "max_pool",
    "max_pool_backward",
    "maximum",
    "minimum",
    "mish",
    "mish_backward",
    "multiply",
    "pow",
    "prelu",
    "prelu_backward",
    "quantize",
    "reciprocal",
    "reduce_l1",
    "reduce_l2",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "relu",
    "relu_backward",
    "reorder",
    "rms_norm",
    "round",
    "select",
    "sigmoid",
    "sigmoid_backward",
    "softmax",
    "softmax_backward",
    "softplus",
    "softplus_backward",
    "sqrt",
    "sqrt_backward",
    "square",
    "squared_difference",
    "static_reshape",
    "static_transpose",
    "subtract",
    "tanh",
    "tanh_backward",
    "type_cast",
]


@operation(OpKind.Abs)
def abs(
    src: Operand,
) -> Tensor:
    """The absolute value."""


@operation(OpKind.AbsBackward)
def abs_backward(
    src: Operand,
    diff_dst: Operand,
) -> Tensor:
    """The gradient of Abs, which is zero at zero."""


@operation(OpKind.Add, typed_apart=("src_1",))
def add(
    src_0: Operand,
    src_1: Operand,
    *,
    auto_broadcast: Literal["none", "numpy"] = "numpy",
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src_0 + src_1`. Each port has a type of its own."""


@operation(OpKind.AvgPool)
def avg_pool(
    src: Operand,
    *,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    exclude_pad: bool,
    rounding_type: Literal["floor", "ceil"] = "floor",
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """Each window's sum, over the number of its cells inside `src`, or without `exclude_pad` over all of them."""


@operation(OpKind.AvgPoolBackward, typed_apart=("shape",))
def avg_pool_backward(
    diff_dst: Operand,
    shape: Operand | None = None,
    *,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    exclude_pad: bool,
    src_shape: Sequence[int] = (),
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of AvgPool."""


@operation(OpKind.BatchNormForwardTraining, typed_apart=("gamma", "beta", "mean", "variance"), outputs=5)
def batch_norm_forward_training(
    src: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    epsilon: float,
    momentum: float = 0.5,
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Each channel standardised by the batch's statistics; then the running mean and variance, and the batch's."""


@operation(OpKind.BatchNormInference, typed_apart=("gamma", "beta", "mean", "variance"))
def batch_norm_inference(
    src: Operand,
    gamma: Operand,
    beta: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float,
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """Each channel standardised by the given statistics, then scaled and shifted."""


@overload
def batch_norm_training_backward(
    src: Operand,
    diff_dst: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    *,
    epsilon: float,
    data_format: Literal["NCX", "NXC"] = "NXC",
    outputs: None = None,
) -> Tensor: ...
@overload
def batch_norm_training_backward(
    src: Operand,
    diff_dst: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    *,
    epsilon: float,
    data_format: Literal["NCX", "NXC"] = "NXC",
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(OpKind.BatchNormTrainingBackward, typed_apart=("gamma", "beta", "mean", "variance"))
def batch_norm_training_backward(
    src: Operand,
    diff_dst: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    *,
    epsilon: float,
    data_format: Literal["NCX", "NXC"] = "NXC",
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The gradients for `src`, gamma and beta. With one output, the statistics are constants and gamma is 1. With
    `outputs`, a tuple of that many results."""


@operation(OpKind.BiasAdd)
def bias_add(src: Operand, bias: Operand, *, data_format: Literal["NCX", "NXC"] = "NXC") -> Tensor:
    """`src` plus one value for each channel."""


@operation(OpKind.BiasAddBackward)
def bias_add_backward(diff_dst: Operand, *, data_format: Literal["NCX", "NXC"] = "NXC") -> Tensor:
    """The sum of each channel."""


@operation(OpKind.Clamp)
def clamp(src: Operand, *, min: float, max: float) -> Tensor:
    """`src`, held between `min` and `max`."""


@operation(OpKind.ClampBackward)
def clamp_backward(src: Operand, diff_dst: Operand, *, min: float, max: float, use_dst: bool = True) -> Tensor:
    """The gradient of Clamp, which is the same from its input as from its result."""


@operation(OpKind.Concat)
def concat(*src: Operand, axis: int) -> Tensor:
    """The inputs joined along `axis`, in port order."""


@operation(OpKind.ConvTranspose)
def conv_transpose(
    src: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    output_padding: Sequence[int] = (),
    weights_format: Literal["XOI", "IOX"] = "XOI",
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The transpose of Convolution, in which each cell of `src` adds to a window of the result, plus a bias."""


@operation(OpKind.ConvTransposeBackwardData)
def conv_transpose_backward_data(
    diff_dst: Operand,
    weights: Operand,
    *,
    weights_format: Literal["XOI", "IOX"] = "XOI",
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of ConvTranspose for its `src`, which is a plain convolution."""


@operation(OpKind.ConvTransposeBackwardWeights, typed_apart=("shape",))
def conv_transpose_backward_weights(
    src: Operand,
    diff_dst: Operand,
    shape: Operand | None = None,
    *,
    weights_shape: Sequence[int] = (),
    weights_format: Literal["XOI", "IOX"] = "XOI",
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of ConvTranspose for its weights."""


@operation(OpKind.Convolution)
def convolution(
    src: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    weights_format: Literal["XIO", "OIX"] = "XIO",
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """A grouped, strided and dilated cross-correlation, plus one bias for each output channel."""


@operation(OpKind.ConvolutionBackwardData, typed_apart=("shape",))
def convolution_backward_data(
    diff_dst: Operand,
    weights: Operand,
    shape: Operand | None = None,
    *,
    dst_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    weights_format: Literal["XIO", "OIX"] = "XIO",
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of Convolution for its `src`, whose shape is `dst_shape`. That leaves `output_padding` no effect."""


@operation(OpKind.ConvolutionBackwardWeights, typed_apart=("shape",))
def convolution_backward_weights(
    src: Operand,
    diff_dst: Operand,
    shape: Operand | None = None,
    *,
    weights_shape: Sequence[int] = (),
    weights_format: Literal["XIO", "OIX"] = "XIO",
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of Convolution for its weights."""


@operation(OpKind.Dequantize)
def dequantize(
    src: Operand,
    *,
    scales: Sequence[float],
    zps: Sequence[int] = (),
    qtype: Literal["per_tensor", "per_channel"] = "per_tensor",
    axis: int = 1,
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`(src - zps) * scales`, in f32."""


@operation(OpKind.Divide, typed_apart=("src_1",))
def divide(
    src_0: Operand,
    src_1: Operand,
    *,
    auto_broadcast: Literal["none", "numpy"] = "numpy",
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src_0 / src_1`. Each port has a type of its own."""


@overload
def dropout(src: Operand, seed: Operand, offset: Operand, probability: Operand, *, outputs: None = None) -> Tensor: ...
@overload
def dropout(
    src: Operand, seed: Operand, offset: Operand, probability: Operand, *, outputs: int
) -> tuple[Tensor, ...]: ...
@operation(OpKind.Dropout, typed_apart=("seed", "offset", "probability"))
def dropout(
    src: Operand, seed: Operand, offset: Operand, probability: Operand, *, outputs: int | None = None
) -> Tensor | tuple[Tensor, ...]:
    """`src` with elements zeroed at random and the rest scaled up; then a mask of those that were kept. With `outputs`,
    a tuple of that many results."""


@operation(OpKind.DynamicDequantize, typed_apart=("scales", "zps"))
def dynamic_dequantize(
    src: Operand,
    scales: Operand,
    zps: Operand | None = None,
    *,
    qtype: Literal["per_tensor", "per_channel", "per_group"] = "per_tensor",
    axis: int = 1,
    group_shape: Sequence[int] = (),
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`(src - zps) * scales`, in the type of `scales`. With per_group, each block of `group_shape` has its own."""


@operation(OpKind.DynamicQuantize, typed_apart=("zps",))
def dynamic_quantize(
    src: Operand,
    scales: Operand,
    zps: Operand | None = None,
    *,
    qtype: Literal["per_tensor", "per_channel"] = "per_tensor",
    axis: int = 1,
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src * (1 / scales) + zps`, rounded to the declared type. Integers saturate, and NaN becomes the lowest."""


@operation(OpKind.Elu)
def elu(src: Operand, *, alpha: float) -> Tensor:
    """`src` above zero, and `alpha * (exp(src) - 1)` elsewhere."""


@operation(OpKind.EluBackward)
def elu_backward(src: Operand, diff_dst: Operand, *, alpha: float, use_dst: bool = True) -> Tensor:
    """The gradient of Elu. With `use_dst`, `src` is its result."""


@operation(OpKind.Exp)
def exp(
    src: Operand,
) -> Tensor:
    """The exponential."""


@operation(OpKind.GELU)
def gelu(src: Operand, *, mode: Literal["gelu_erf", "gelu_tanh"] = "gelu_erf") -> Tensor:
    """`src` times the normal distribution's cumulative function, or its approximation by tanh."""


@operation(OpKind.GELUBackward)
def gelu_backward(src: Operand, diff_dst: Operand, *, mode: Literal["gelu_erf", "gelu_tanh"] = "gelu_erf") -> Tensor:
    """The gradient of GELU."""


@operation(OpKind.GenIndex)
def gen_index(src: Operand, *, axis: int, result_type: DataType | DTypeLike | None = None) -> Tensor:
    """Each element's own index along `axis`, as s32."""


@operation(OpKind.GreaterEqual)
def greater_equal(
    src_0: Operand,
    src_1: Operand,
    *,
    auto_broadcast: Literal["none", "numpy"] = "numpy",
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src_0 >= src_1`, as booleans."""


@overload
def group_norm(
    src: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    groups: int,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    data_format: Literal["NCX", "NXC"] = "NXC",
    outputs: None = None,
) -> Tensor: ...
@overload
def group_norm(
    src: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    groups: int,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    data_format: Literal["NCX", "NXC"] = "NXC",
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(OpKind.GroupNorm, typed_apart=("gamma", "beta", "mean", "variance"))
def group_norm(
    src: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    groups: int,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    data_format: Literal["NCX", "NXC"] = "NXC",
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Each sample's groups of channels standardised, then scaled and shifted. `keep_stats` adds mean and variance. With
    `outputs`, a tuple of that many results."""


@operation(OpKind.HardSigmoid)
def hard_sigmoid(src: Operand, *, alpha: float, beta: float) -> Tensor:
    """`alpha * src + beta`, held between 0 and 1."""


@operation(OpKind.HardSigmoidBackward)
def hard_sigmoid_backward(src: Operand, diff_dst: Operand, *, alpha: float, beta: float) -> Tensor:
    """The gradient of HardSigmoid."""


@operation(OpKind.HardSwish)
def hard_swish(
    src: Operand,
) -> Tensor:
    """`src * clamp(src / 6 + 1 / 2, 0, 1)`."""


@operation(OpKind.HardSwishBackward)
def hard_swish_backward(
    src: Operand,
    diff_dst: Operand,
) -> Tensor:
    """The gradient of HardSwish."""


@operation(OpKind.Interpolate, typed_apart=("unread_sizes",))
def interpolate(
    src: Operand,
    unread_sizes: Operand | None = None,
    *,
    mode: Literal["nearest", "linear", "bilinear", "trilinear"],
    sizes: Sequence[int] = (),
    scales: Sequence[float] = (),
    coordinate_transformation_mode: Literal["half_pixel", "align_corners"] = "half_pixel",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """`src` sampled on a grid that `sizes` or `scales` gives. The linear modes are all the same, at any rank."""


@operation(OpKind.InterpolateBackward, typed_apart=("unread_sizes",))
def interpolate_backward(
    src: Operand,
    diff_dst: Operand,
    unread_sizes: Operand | None = None,
    *,
    mode: Literal["nearest", "linear", "bilinear", "trilinear"],
    sizes: Sequence[int] = (),
    scales: Sequence[float] = (),
    coordinate_transformation_mode: Literal["half_pixel", "align_corners"] = "half_pixel",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of Interpolate. The two grids are those of `src` and `diff_dst`, whatever the attributes say."""


@overload
def layer_norm(
    src: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    begin_norm_axis: int = -1,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    outputs: None = None,
) -> Tensor: ...
@overload
def layer_norm(
    src: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    begin_norm_axis: int = -1,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(OpKind.LayerNorm, typed_apart=("gamma", "beta", "mean", "variance"))
def layer_norm(
    src: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    begin_norm_axis: int = -1,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`src` standardised over its trailing axes, then scaled and shifted. `keep_stats` adds mean and variance. With
    `outputs`, a tuple of that many results."""


@overload
def layer_norm_backward(
    src: Operand,
    diff_dst: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    begin_norm_axis: int = -1,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    outputs: None = None,
) -> Tensor: ...
@overload
def layer_norm_backward(
    src: Operand,
    diff_dst: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    begin_norm_axis: int = -1,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(OpKind.LayerNormBackward, typed_apart=("gamma", "beta", "mean", "variance"))
def layer_norm_backward(
    src: Operand,
    diff_dst: Operand,
    mean: Operand,
    variance: Operand,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    *,
    begin_norm_axis: int = -1,
    use_affine: bool = True,
    epsilon: float = 1e-05,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The gradient of LayerNorm for `src`, then those for gamma and beta. With `outputs`, a tuple of that many
    results."""


@operation(OpKind.LeakyReLU)
def leaky_relu(src: Operand, *, alpha: float) -> Tensor:
    """`alpha * src` below zero, and `src` elsewhere."""


@operation(OpKind.Log)
def log(
    src: Operand,
) -> Tensor:
    """The natural logarithm."""


@operation(OpKind.LogSoftmax)
def log_softmax(src: Operand, *, axis: int = -1) -> Tensor:
    """The logarithm of the softmax along `axis`."""


@operation(OpKind.LogSoftmaxBackward)
def log_softmax_backward(diff_dst: Operand, dst: Operand, *, axis: int = -1) -> Tensor:
    """The gradient of LogSoftmax, from its result."""


@operation(OpKind.MatMul)
def matmul(
    src: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    accumulation_mode: Literal["strict", "relaxed", "any", "f32", "s32", "f16"] = "strict",
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src @ weights + bias`, with NumPy's shapes. Sums are f32 under every accumulation mode."""


@operation(OpKind.MaxPool)
def max_pool(
    src: Operand,
    *,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int] = (),
    rounding_type: Literal["floor", "ceil"] = "floor",
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The largest value in each window. A window of only padding gives the lowest finite value."""


@operation(OpKind.MaxPoolBackward)
def max_pool_backward(
    src: Operand,
    diff_dst: Operand,
    *,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads_begin: Sequence[int],
    pads_end: Sequence[int],
    dilations: Sequence[int] = (),
    auto_pad: Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"] = "None",
    data_format: Literal["NCX", "NXC"] = "NXC",
) -> Tensor:
    """The gradient of MaxPool. The first maximum of each window takes all of it."""


@operation(OpKind.Maximum)
def maximum(src_0: Operand, src_1: Operand, *, auto_broadcast: Literal["none", "numpy"] = "numpy") -> Tensor:
    """The larger of each pair."""


@operation(OpKind.Minimum)
def minimum(src_0: Operand, src_1: Operand, *, auto_broadcast: Literal["none", "numpy"] = "numpy") -> Tensor:
    """The smaller of each pair."""


@operation(OpKind.Mish)
def mish(
    src: Operand,
) -> Tensor:
    """`src * tanh(log(1 + exp(src)))`."""


@operation(OpKind.MishBackward)
def mish_backward(
    src: Operand,
    diff_dst: Operand,
) -> Tensor:
    """The gradient of Mish."""


@operation(OpKind.Multiply, typed_apart=("src_1",))
def multiply(
    src_0: Operand,
    src_1: Operand,
    *,
    auto_broadcast: Literal["none", "numpy"] = "numpy",
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src_0 * src_1`. Each port has a type of its own."""


@operation(OpKind.Pow)
def pow(src: Operand, *, beta: float) -> Tensor:
    """`src` to the power `beta`."""


@operation(OpKind.PReLU)
def prelu(
    src: Operand, slope: Operand, *, data_format: Literal["NCX", "NXC"] = "NXC", per_channel_broadcast: bool = True
) -> Tensor:
    """`slope * src` below zero, and `src` elsewhere. A vector of slopes runs along the channels, or the last axis."""


@operation(OpKind.PReLUBackward, outputs=2)
def prelu_backward(
    src: Operand, slope: Operand, diff_dst: Operand, *, data_format: Literal["NCX", "NXC"] = "NXC"
) -> tuple[Tensor, Tensor]:
    """The gradients of PReLU, for `src` and for `slope`."""


@operation(OpKind.Quantize)
def quantize(
    src: Operand,
    *,
    scales: Sequence[float],
    zps: Sequence[int] = (),
    qtype: Literal["per_tensor", "per_channel"] = "per_tensor",
    axis: int = 1,
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src * (1 / scales) + zps`, rounded to the declared type. Integers saturate, and floats overflow."""


@operation(OpKind.Reciprocal)
def reciprocal(
    src: Operand,
) -> Tensor:
    """`1 / src`."""


@operation(OpKind.ReduceL1)
def reduce_l1(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The sum of magnitudes over `axes`. With no axes it is `src`."""


@operation(OpKind.ReduceL2)
def reduce_l2(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The root of the sum of squares over `axes`. With no axes it is `src`."""


@operation(OpKind.ReduceMax)
def reduce_max(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The largest value over `axes`. With no axes it is `src`."""


@operation(OpKind.ReduceMean)
def reduce_mean(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The mean over `axes`. With no axes it is `src`."""


@operation(OpKind.ReduceMin)
def reduce_min(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The smallest value over `axes`. With no axes it is `src`."""


@operation(OpKind.ReduceProd)
def reduce_prod(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The product over `axes`. With no axes it is `src`."""


@operation(OpKind.ReduceSum)
def reduce_sum(src: Operand, *, axes: Sequence[int] = (), keep_dims: bool = False) -> Tensor:
    """The sum over `axes`. With no axes it is `src`."""


@operation(OpKind.ReLU)
def relu(
    src: Operand,
) -> Tensor:
    """`max(src, 0)`."""


@operation(OpKind.ReLUBackward)
def relu_backward(src: Operand, diff_dst: Operand, *, use_dst: bool = True) -> Tensor:
    """The gradient of ReLU, which is the same from its input as from its result."""


@operation(OpKind.Reorder)
def reorder(
    src: Operand,
) -> Tensor:
    """The same values; only the layout may differ."""


@operation(OpKind.RMSNorm, typed_apart=("gamma",))
def rms_norm(
    src: Operand, gamma: Operand | None = None, *, begin_norm_axis: int = -1, epsilon: float = 1e-05
) -> Tensor:
    """`src` over the root of its mean square along the trailing axes, then scaled."""


@operation(OpKind.Round)
def round(
    src: Operand,
) -> Tensor:
    """The nearest integer, with ties to even."""


@operation(OpKind.Select, typed_apart=("cond",))
def select(
    cond: Operand, src_0: Operand, src_1: Operand, *, auto_broadcast: Literal["none", "numpy"] = "numpy"
) -> Tensor:
    """`src_0` where `cond` holds, and `src_1` elsewhere. `cond` cannot enlarge the result."""


@operation(OpKind.Sigmoid)
def sigmoid(
    src: Operand,
) -> Tensor:
    """`1 / (1 + exp(-src))`."""


@operation(OpKind.SigmoidBackward)
def sigmoid_backward(src: Operand, diff_dst: Operand, *, use_dst: bool = True) -> Tensor:
    """The gradient of Sigmoid. With `use_dst`, `src` is its result."""


@overload
def softmax(
    src: Operand,
    *,
    axis: int = 1,
    mode: Literal["none", "inf_as_zero"] = "none",
    result_type: DataType | DTypeLike | None = None,
    outputs: None = None,
) -> Tensor: ...
@overload
def softmax(
    src: Operand,
    *,
    axis: int = 1,
    mode: Literal["none", "inf_as_zero"] = "none",
    result_type: DataType | DTypeLike | None = None,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(OpKind.SoftMax)
def softmax(
    src: Operand,
    *,
    axis: int = 1,
    mode: Literal["none", "inf_as_zero"] = "none",
    result_type: DataType | DTypeLike | None = None,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Probabilities along `axis`, and optionally each row's log-sum-exp, in f32. With `outputs`, a tuple of that many
    results."""


@operation(OpKind.SoftMaxBackward)
def softmax_backward(
    diff_dst: Operand, dst: Operand, *, axis: int = 1, result_type: DataType | DTypeLike | None = None
) -> Tensor:
    """The gradient of SoftMax, from its result."""


@operation(OpKind.SoftPlus)
def softplus(src: Operand, *, beta: float = 1.0) -> Tensor:
    """`log(1 + exp(beta * src)) / beta`."""


@operation(OpKind.SoftPlusBackward)
def softplus_backward(src: Operand, diff_dst: Operand, *, beta: float = 1.0) -> Tensor:
    """The gradient of SoftPlus."""


@operation(OpKind.Sqrt)
def sqrt(
    src: Operand,
) -> Tensor:
    """The square root."""


@operation(OpKind.SqrtBackward)
def sqrt_backward(src: Operand, diff_dst: Operand, *, use_dst: bool = True) -> Tensor:
    """The gradient of Sqrt. With `use_dst`, `src` is its result."""


@operation(OpKind.Square)
def square(
    src: Operand,
) -> Tensor:
    """`src * src`."""


@operation(OpKind.SquaredDifference)
def squared_difference(src_0: Operand, src_1: Operand, *, auto_broadcast: Literal["none", "numpy"] = "numpy") -> Tensor:
    """`(src_0 - src_1) ** 2`."""


@operation(OpKind.StaticReshape)
def static_reshape(src: Operand, *, shape: Sequence[int], special_zero: bool) -> Tensor:
    """A row-major reshape. One -1 is solved for, and with `special_zero` a 0 copies a dimension of `src`."""


@operation(OpKind.StaticTranspose)
def static_transpose(src: Operand, *, order: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `order[i]` of `src`. An empty order reverses the axes."""


@operation(OpKind.Subtract, typed_apart=("src_1",))
def subtract(
    src_0: Operand,
    src_1: Operand,
    *,
    auto_broadcast: Literal["none", "numpy"] = "numpy",
    result_type: DataType | DTypeLike | None = None,
) -> Tensor:
    """`src_0 - src_1`. Each port has a type of its own."""


@operation(OpKind.Tanh)
def tanh(
    src: Operand,
) -> Tensor:
    """The hyperbolic tangent."""


@operation(OpKind.TanhBackward)
def tanh_backward(src: Operand, diff_dst: Operand, *, use_dst: bool = True) -> Tensor:
    """The gradient of Tanh. With `use_dst`, `src` is its result."""


@operation(OpKind.TypeCast)
def type_cast(src: Operand, *, result_type: DataType | DTypeLike | None = None) -> Tensor:
    """`src` as the type that the result is declared with: between f32 and either f16 or bf16."""
