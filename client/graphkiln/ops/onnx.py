"""ONNX's operators, each as of its newest opset.

`python3 dev.py generate` writes this file from the ops' definitions.
"""
# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

from numpy.typing import NDArray

from ..graph import Operator
from ..types import DataType
from ._functions import Subgraph, operation
from ._tensor import Operand, Tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "add_all",
    "and_",
    "arange",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "attention",
    "average_pool",
    "batch_normalization",
    "bit_cast",
    "bit_shift",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "cast_like",
    "ceil",
    "clip",
    "col2im",
    "compress",
    "concat",
    "constant_of_shape",
    "conv",
    "conv_integer",
    "conv_transpose",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "deform_conv",
    "depth_to_space",
    "dequantize_linear",
    "dft",
    "div",
    "dropout",
    "dynamic_quantize_linear",
    "einsum",
    "elu",
    "equal",
    "erf",
    "exp",
    "expand",
    "expm1",
    "eye_like",
    "flatten",
    "floor",
    "gather",
    "gather_elements",
    "gather_nd",
    "gelu",
    "gemm",
    "global_average_pool",
    "global_lp_pool",
    "global_max_pool",
    "greater",
    "greater_or_equal",
    "grid_sample",
    "group_normalization",
    "gru",
    "hard_sigmoid",
    "hard_swish",
    "hardmax",
    "identity",
    "if_",
    "instance_normalization",
    "is_inf",
    "is_nan",
    "layer_normalization",
    "leaky_relu",
    "less",
    "less_or_equal",
    "log",
    "log1p",
    "log_softmax",
    "loop",
    "lp_normalization",
    "lp_pool",
    "lrn",
    "lstm",
    "matmul",
    "matmul_integer",
    "max_pool",
    "max_unpool",
    "maximum",
    "mean_of_all",
    "minimum",
    "mish",
    "mod",
    "mul",
    "neg",
    "non_max_suppression",
    "non_zero",
    "not_",
    "one_hot",
    "optional_get_element",
    "optional_has_element",
    "or_",
    "pad",
    "pow",
    "prelu",
    "qlinear_conv",
    "qlinear_matmul",
    "quantize_linear",
    "random_normal",
    "random_normal_like",
    "random_uniform",
    "random_uniform_like",
    "reciprocal",
    "reduce_l1",
    "reduce_l2",
    "reduce_log_sum",
    "reduce_log_sum_exp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_sum_square",
    "relu",
    "reshape",
    "resize",
    "reverse_sequence",
    "rnn",
    "roi_align",
    "rotary_embedding",
    "round",
    "scan",
    "scatter",
    "scatter_elements",
    "scatter_nd",
    "selu",
    "shape",
    "sigmoid",
    "sign",
    "simplified_layer_normalization",
    "sin",
    "sinh",
    "size",
    "slice",
    "softmax",
    "softplus",
    "softsign",
    "space_to_depth",
    "split",
    "sqrt",
    "squeeze",
    "stft",
    "sub",
    "tan",
    "tanh",
    "tensor_scatter",
    "thresholded_relu",
    "tile",
    "top_k",
    "transpose",
    "trilu",
    "unique",
    "unsqueeze",
    "upsample",
    "where",
    "xor",
]


@operation(Operator("", "Abs", 6))
def abs(
    x: Operand,
) -> Tensor:
    """The absolute value."""


@operation(Operator("", "Acos", 7))
def acos(
    x: Operand,
) -> Tensor:
    """The inverse cosine."""


@operation(Operator("", "Acosh", 9))
def acosh(
    x: Operand,
) -> Tensor:
    """The inverse hyperbolic cosine."""


@operation(Operator("", "Add", 7))
def add(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a + b`."""


@operation(Operator("", "Sum", 6))
def add_all(*inputs: Operand) -> Tensor:
    """The sum of the inputs, element by element."""


@operation(Operator("", "And", 7))
def and_(
    a: Operand,
    b: Operand,
) -> Tensor:
    """Logical and."""


@operation(Operator("", "Range", 11))
def arange(start: Operand, limit: Operand, delta: Operand, *, stash_type: int = 1) -> Tensor:
    """`start`, `start + delta`, ... while short of `limit`. Half floats are computed as `stash_type`."""


@operation(Operator("", "ArgMax", 1))
def argmax(data: Operand, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """The index of the first or the last largest value along `axis`. A NaN beats any number."""


@operation(Operator("", "ArgMin", 1))
def argmin(data: Operand, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """The index of the first or the last smallest value along `axis`. A NaN beats any number."""


@operation(Operator("", "Asin", 7))
def asin(
    x: Operand,
) -> Tensor:
    """The inverse sine."""


@operation(Operator("", "Asinh", 9))
def asinh(
    x: Operand,
) -> Tensor:
    """The inverse hyperbolic sine."""


@operation(Operator("", "Atan", 7))
def atan(
    x: Operand,
) -> Tensor:
    """The inverse tangent."""


@operation(Operator("", "Atanh", 9))
def atanh(
    x: Operand,
) -> Tensor:
    """The inverse hyperbolic tangent."""


@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    outputs: None = None,
) -> Tensor: ...
@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "Attention", 23), typed_apart=("attn_mask", "nonpad_kv_seqlen"))
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Attention over the past and the new keys; then all the keys, all the values, and the scores at one stage. With
    `outputs`, a tuple of that many results."""


@operation(Operator("", "AveragePool", 1))
def average_pool(
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """The mean of each window. Where `ceil_mode` takes one past the padding, the cells out there never count."""


@overload
def batch_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-05,
    momentum: float = 0.9,
    training_mode: bool = False,
    outputs: None = None,
) -> Tensor: ...
@overload
def batch_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-05,
    momentum: float = 0.9,
    training_mode: bool = False,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "BatchNormalization", 14), typed_apart=("scale", "bias", "mean", "variance"))
def batch_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-05,
    momentum: float = 0.9,
    training_mode: bool = False,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Each channel standardised, scaled and shifted. Training uses the batch's statistics, and updates those given.
    With `outputs`, a tuple of that many results."""


@operation(Operator("", "BitCast", 26))
def bit_cast(x: Operand, *, to: DataType | int) -> Tensor:
    """The bits of `x` as the type that ONNX numbers `to`, which must have as many."""


@operation(Operator("", "BitShift", 11))
def bit_shift(x: Operand, y: Operand, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """`x` shifted by `y` bits. A count that is negative, or the width or more, shifts every bit out."""


@operation(Operator("", "BitwiseAnd", 18))
def bitwise_and(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a & b`."""


@operation(Operator("", "BitwiseNot", 18))
def bitwise_not(
    x: Operand,
) -> Tensor:
    """Each bit flipped."""


@operation(Operator("", "BitwiseOr", 18))
def bitwise_or(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a | b`."""


@operation(Operator("", "BitwiseXor", 18))
def bitwise_xor(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a ^ b`."""


@operation(Operator("", "Cast", 24))
def cast(
    x: Operand, *, to: DataType | int, saturate: bool = True, round_mode: Literal["up", "down", "nearest"] = "up"
) -> Tensor:
    """`x` as the type that ONNX numbers `to`. `saturate` concerns 8-bit floats alone, and `round_mode` e8m0."""


@operation(Operator("", "CastLike", 24))
def cast_like(
    x: Operand, like: Operand, *, saturate: bool = True, round_mode: Literal["up", "down", "nearest"] = "up"
) -> Tensor:
    """Cast, to the type of `like`."""


@operation(Operator("", "Ceil", 6))
def ceil(
    x: Operand,
) -> Tensor:
    """The least integer that is not below `x`."""


@operation(Operator("", "Clip", 11))
def clip(
    x: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Tensor:
    """`x`, held between the limits that are given."""


@operation(Operator("", "Col2Im", 18), typed_apart=("image_shape", "block_shape"))
def col2im(
    x: Operand,
    image_shape: Operand,
    block_shape: Operand,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """An image that is the sum of overlapping blocks, one in each column of `x`."""


@operation(Operator("", "Compress", 9), typed_apart=("condition",))
def compress(x: Operand, condition: Operand, *, axis: int | None = None) -> Tensor:
    """The slices along `axis`, or the elements, for which `condition` holds. It may stop short of the end."""


@operation(Operator("", "Concat", 4))
def concat(*inputs: Operand, axis: int) -> Tensor:
    """The inputs joined along `axis`."""


@operation(Operator("", "ConstantOfShape", 9))
def constant_of_shape(shape: Operand, *, value: NDArray[Any] | None = None) -> Tensor:
    """A tensor filled with `value`, or with f32 zeros."""


@operation(Operator("", "Conv", 1))
def conv(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    *,
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """A grouped, strided and dilated cross-correlation, plus one bias for each output channel."""


@operation(Operator("", "ConvInteger", 10))
def conv_integer(
    x: Operand,
    w: Operand,
    x_zero: Operand | None = None,
    w_zero: Operand | None = None,
    *,
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Conv of the operands less their zero points, in s32."""


@operation(Operator("", "ConvTranspose", 1))
def conv_transpose(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    *,
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """The transpose of Conv, in which each cell of `x` adds to a window of the result, plus a bias."""


@operation(Operator("", "Cos", 7))
def cos(
    x: Operand,
) -> Tensor:
    """The cosine."""


@operation(Operator("", "Cosh", 9))
def cosh(
    x: Operand,
) -> Tensor:
    """The hyperbolic cosine."""


@operation(Operator("", "CumProd", 26), typed_apart=("axis",))
def cumprod(x: Operand, axis: Operand, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running products along `axis`. An `exclusive` one leaves out its own element."""


@operation(Operator("", "CumSum", 11), typed_apart=("axis",))
def cumsum(x: Operand, axis: Operand, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums along `axis`. An `exclusive` one leaves out its own element."""


@operation(Operator("", "DeformConv", 19))
def deform_conv(
    x: Operand,
    w: Operand,
    offset: Operand,
    b: Operand | None = None,
    mask: Operand | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """A convolution whose taps are each moved by `offset` and weighted by `mask`."""


@operation(Operator("", "DepthToSpace", 1))
def depth_to_space(x: Operand, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    """Channels spread over square blocks of pixels. `mode` says if a block's place varies slower than the channel."""


@operation(Operator("", "DequantizeLinear", 10), typed_apart=("scale",))
def dequantize_linear(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType | int = 0,
) -> Tensor:
    """`(x - zero_point) * scale`."""


@operation(Operator("", "DFT", 20), typed_apart=("dft_length", "axis"))
def dft(
    x: Operand,
    dft_length: Operand | None = None,
    axis: Operand | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """The discrete Fourier transform along `axis`. `onesided` is for a real signal, and half of its spectrum."""


@operation(Operator("", "Div", 7))
def div(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a / b`. Integers round towards zero, and a zero divisor gives zero."""


@overload
def dropout(
    data: Operand,
    ratio: Operand | None = None,
    training_mode: Operand | None = None,
    *,
    seed: int = 0,
    outputs: None = None,
) -> Tensor: ...
@overload
def dropout(
    data: Operand, ratio: Operand | None = None, training_mode: Operand | None = None, *, seed: int = 0, outputs: int
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "Dropout", 12), typed_apart=("training_mode",))
def dropout(
    data: Operand,
    ratio: Operand | None = None,
    training_mode: Operand | None = None,
    *,
    seed: int = 0,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`data` itself, and a mask that keeps everything. Training is supported only with a ratio of zero. With `outputs`,
    a tuple of that many results."""


@operation(Operator("", "DynamicQuantizeLinear", 11), outputs=3)
def dynamic_quantize_linear(
    x: Operand,
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` as u8, with the scale and the zero point that fit its range and zero."""


@operation(Operator("", "Einsum", 12))
def einsum(*inputs: Operand, equation: str) -> Tensor:
    """Sums of products over labelled axes, as in NumPy."""


@operation(Operator("", "Elu", 6))
def elu(x: Operand, *, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x) - 1)` elsewhere."""


@operation(Operator("", "Equal", 7))
def equal(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a == b`."""


@operation(Operator("", "Erf", 9))
def erf(
    x: Operand,
) -> Tensor:
    """The error function."""


@operation(Operator("", "Exp", 6))
def exp(
    x: Operand,
) -> Tensor:
    """The exponential."""


@operation(Operator("", "Expand", 8), typed_apart=("shape",))
def expand(
    x: Operand,
    shape: Operand,
) -> Tensor:
    """`x` broadcast against `shape`."""


@operation(Operator("", "Expm1", 29))
def expm1(
    x: Operand,
) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""


@operation(Operator("", "EyeLike", 9))
def eye_like(x: Operand, *, dtype: DataType | int | None = None, k: int = 0) -> Tensor:
    """A matrix shaped as `x`, with ones on diagonal `k` and zeros elsewhere."""


@operation(Operator("", "Flatten", 1))
def flatten(x: Operand, *, axis: int = 1) -> Tensor:
    """A matrix whose rows are the axes before `axis`."""


@operation(Operator("", "Floor", 6))
def floor(
    x: Operand,
) -> Tensor:
    """The greatest integer that is not above `x`."""


@operation(Operator("", "Gather", 1), typed_apart=("indices",))
def gather(data: Operand, indices: Operand, *, axis: int = 0) -> Tensor:
    """The slices of `data` along `axis` that `indices` names. An index out of range fails the call."""


@operation(Operator("", "GatherElements", 11), typed_apart=("indices",))
def gather_elements(data: Operand, indices: Operand, *, axis: int = 0) -> Tensor:
    """For each index, the element at the same position, but at that index along `axis`."""


@operation(Operator("", "GatherND", 11), typed_apart=("indices",))
def gather_nd(data: Operand, indices: Operand, *, batch_dims: int = 0) -> Tensor:
    """The slices of `data` that the rows of `indices` name, after `batch_dims` axes that the two share."""


@operation(Operator("", "Gelu", 20))
def gelu(x: Operand, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the normal distribution's cumulative function, or its approximation by tanh."""


@operation(Operator("", "Gemm", 7))
def gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """`alpha * a @ b + beta * c`, for a matrix `b`. From opset 29, `a` need not be a matrix."""


@operation(Operator("", "GlobalAveragePool", 1))
def global_average_pool(
    x: Operand,
) -> Tensor:
    """The mean of each channel."""


@operation(Operator("", "GlobalLpPool", 2))
def global_lp_pool(x: Operand, *, p: int = 2) -> Tensor:
    """The `p`-norm of each channel."""


@operation(Operator("", "GlobalMaxPool", 1))
def global_max_pool(
    x: Operand,
) -> Tensor:
    """The largest value of each channel."""


@operation(Operator("", "Greater", 7))
def greater(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a > b`."""


@operation(Operator("", "GreaterOrEqual", 11))
def greater_or_equal(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a >= b`."""


@operation(Operator("", "GridSample", 16), typed_apart=("grid",))
def grid_sample(
    x: Operand,
    grid: Operand,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    """`x` at each point of `grid`, whose coordinates run from -1 to 1 and name the last axis first."""


@operation(Operator("", "GroupNormalization", 21))
def group_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    *,
    num_groups: int,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
) -> Tensor:
    """Each group of channels of each sample standardised, then scaled and shifted by each channel's values."""


@overload
def gru(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    *,
    linear_before_reset: int = 0,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: None = None,
) -> Tensor: ...
@overload
def gru(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    *,
    linear_before_reset: int = 0,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "GRU", 7), typed_apart=("sequence_lens",))
def gru(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    *,
    linear_before_reset: int = 0,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """A layer of gated recurrent units: its output at each step, and its last state. With `outputs`, a tuple of that
    many results."""


@operation(Operator("", "HardSigmoid", 6))
def hard_sigmoid(x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * x + beta`, held between 0 and 1."""


@operation(Operator("", "HardSwish", 14))
def hard_swish(
    x: Operand,
) -> Tensor:
    """`x * clamp(x / 6 + 1 / 2, 0, 1)`."""


@operation(Operator("", "Hardmax", 13))
def hardmax(x: Operand, *, axis: int = -1) -> Tensor:
    """Zeros, but for a one at the first largest value along `axis`."""


@operation(Operator("", "Identity", 1))
def identity(
    x: Operand,
) -> Tensor:
    """`x` itself."""


@overload
def if_(cond: Operand, *, then_branch: Subgraph, else_branch: Subgraph, outputs: None = None) -> Tensor: ...
@overload
def if_(cond: Operand, *, then_branch: Subgraph, else_branch: Subgraph, outputs: int) -> tuple[Tensor, ...]: ...
@operation(Operator("", "If", 1))
def if_(
    cond: Operand, *, then_branch: Subgraph, else_branch: Subgraph, outputs: int | None = None
) -> Tensor | tuple[Tensor, ...]:
    """The outputs of one of two graphs. Each is compiled when it is first taken. With `outputs`, a tuple of that many
    results."""


@operation(Operator("", "InstanceNormalization", 6))
def instance_normalization(x: Operand, scale: Operand, bias: Operand, *, epsilon: float = 1e-05) -> Tensor:
    """Each channel of each sample standardised, then scaled and shifted."""


@operation(Operator("", "IsInf", 10))
def is_inf(x: Operand, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    """Whether each element is an infinity of a sign that is asked for."""


@operation(Operator("", "IsNaN", 9))
def is_nan(
    x: Operand,
) -> Tensor:
    """Whether each element is NaN."""


@overload
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
    outputs: None = None,
) -> Tensor: ...
@overload
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "LayerNormalization", 17))
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`x` standardised over its trailing axes, scaled and shifted; then the mean and the inverse deviation. With
    `outputs`, a tuple of that many results."""


@operation(Operator("", "LeakyRelu", 6))
def leaky_relu(x: Operand, *, alpha: float = 0.01) -> Tensor:
    """`alpha * x` below zero, and `x` elsewhere."""


@operation(Operator("", "Less", 7))
def less(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a < b`."""


@operation(Operator("", "LessOrEqual", 11))
def less_or_equal(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a <= b`."""


@operation(Operator("", "Log", 6))
def log(
    x: Operand,
) -> Tensor:
    """The natural logarithm."""


@operation(Operator("", "Log1p", 29))
def log1p(
    x: Operand,
) -> Tensor:
    """`log(1 + x)`, accurate near zero."""


@operation(Operator("", "LogSoftmax", 13))
def log_softmax(x: Operand, *, axis: int = -1) -> Tensor:
    """The logarithms of probabilities along `axis`."""


@overload
def loop(
    most: Operand | None = None, cond: Operand | None = None, *initial: Operand, body: Subgraph, outputs: None = None
) -> Tensor: ...
@overload
def loop(
    most: Operand | None = None, cond: Operand | None = None, *initial: Operand, body: Subgraph, outputs: int
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "Loop", 1), typed_apart=("most", "cond"))
def loop(
    most: Operand | None = None,
    cond: Operand | None = None,
    *initial: Operand,
    body: Subgraph,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`body` run at most `most` times, and while its condition holds: the last values, then the stacked ones. With
    `outputs`, a tuple of that many results."""


@operation(Operator("", "LpNormalization", 1))
def lp_normalization(x: Operand, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    """`x` over its norm along `axis`, or zero where that is zero."""


@operation(Operator("", "LpPool", 2))
def lp_pool(
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    ceil_mode: bool = False,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """The `p`-norm of each window."""


@operation(Operator("", "LRN", 1))
def lrn(x: Operand, *, size: int, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """`x / (bias + alpha * m) ** beta`, where `m` is the mean square over `size` neighbouring channels."""


@overload
def lstm(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    initial_c: Operand | None = None,
    p: Operand | None = None,
    *,
    input_forget: bool = False,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: None = None,
) -> Tensor: ...
@overload
def lstm(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    initial_c: Operand | None = None,
    p: Operand | None = None,
    *,
    input_forget: bool = False,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "LSTM", 7), typed_apart=("sequence_lens",))
def lstm(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    initial_c: Operand | None = None,
    p: Operand | None = None,
    *,
    input_forget: bool = False,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """A layer of long short-term memory: its output at each step, its last state and its last memory. With `outputs`, a
    tuple of that many results."""


@operation(Operator("", "MatMul", 1))
def matmul(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a @ b`, with NumPy's shapes."""


@operation(Operator("", "MatMulInteger", 10))
def matmul_integer(
    a: Operand,
    b: Operand,
    a_zero_point: Operand | None = None,
    b_zero_point: Operand | None = None,
) -> Tensor:
    """`(a - a_zero_point) @ (b - b_zero_point)` in s32. A zero point is one value, or one for each row or column."""


@overload
def max_pool(
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    ceil_mode: bool = False,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: bool = False,
    strides: Sequence[int] = (),
    outputs: None = None,
) -> Tensor: ...
@overload
def max_pool(
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    ceil_mode: bool = False,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: bool = False,
    strides: Sequence[int] = (),
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "MaxPool", 1))
def max_pool(
    x: Operand,
    *,
    kernel_shape: Sequence[int],
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    ceil_mode: bool = False,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: bool = False,
    strides: Sequence[int] = (),
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The largest value in each window; then its number in `x`, with the spatial axes reversed if `storage_order`. With
    `outputs`, a tuple of that many results."""


@operation(Operator("", "MaxUnpool", 9), typed_apart=("indices", "output_shape"))
def max_unpool(
    x: Operand,
    indices: Operand,
    output_shape: Operand | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Zeros, with each element of `x` back at the place that MaxPool numbered."""


@operation(Operator("", "Max", 6))
def maximum(*inputs: Operand) -> Tensor:
    """The largest of the inputs, element by element."""


@operation(Operator("", "Mean", 6))
def mean_of_all(*inputs: Operand) -> Tensor:
    """The mean of the inputs, element by element."""


@operation(Operator("", "Min", 6))
def minimum(*inputs: Operand) -> Tensor:
    """The smallest of the inputs, element by element."""


@operation(Operator("", "Mish", 18))
def mish(
    x: Operand,
) -> Tensor:
    """`x * tanh(softplus(x))`."""


@operation(Operator("", "Mod", 10))
def mod(a: Operand, b: Operand, *, fmod: bool = False) -> Tensor:
    """The remainder, with the sign of `b`, or with `fmod` that of `a`. For integers a zero divisor gives zero."""


@operation(Operator("", "Mul", 7))
def mul(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a * b`."""


@operation(Operator("", "Neg", 6))
def neg(
    x: Operand,
) -> Tensor:
    """`-x`."""


@operation(Operator("", "NonMaxSuppression", 10), typed_apart=("max_output_boxes_per_class",))
def non_max_suppression(
    boxes: Operand,
    scores: Operand,
    max_output_boxes_per_class: Operand | None = None,
    iou_threshold: Operand | None = None,
    score_threshold: Operand | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    """The batch, class and number of each box that no better one of its class overlaps too much."""


@operation(Operator("", "NonZero", 9))
def non_zero(
    x: Operand,
) -> Tensor:
    """The positions of the elements that are not zero, with one row for each axis."""


@operation(Operator("", "Not", 1))
def not_(
    x: Operand,
) -> Tensor:
    """Logical negation."""


@operation(Operator("", "OneHot", 11), typed_apart=("indices", "depth"))
def one_hot(indices: Operand, depth: Operand, values: Operand, *, axis: int = -1) -> Tensor:
    """A new axis of `depth` steps that is `values[1]` at each index, and `values[0]` elsewhere. A negative index counts
    from the end, and one out of range marks nothing."""


@operation(Operator("", "OptionalGetElement", 15))
def optional_get_element(
    x: Operand,
) -> Tensor:
    """`x` itself. Only plain tensors are supported."""


@operation(Operator("", "OptionalHasElement", 15))
def optional_has_element(
    x: Operand | None = None,
) -> Tensor:
    """Whether the input is given. Only plain tensors are supported."""


@operation(Operator("", "Or", 7))
def or_(
    a: Operand,
    b: Operand,
) -> Tensor:
    """Logical or."""


@operation(Operator("", "Pad", 11), typed_apart=("pads", "axes"))
def pad(
    data: Operand,
    pads: Operand,
    constant_value: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    """`data` with elements added at the start and the end of each of `axes`, or removed where `pads` is negative."""


@operation(Operator("", "Pow", 7), typed_apart=("y",))
def pow(
    x: Operand,
    y: Operand,
) -> Tensor:
    """`x` to the power `y`, in the type of `x`. Integers round towards zero."""


@operation(Operator("", "PRelu", 7))
def prelu(
    x: Operand,
    slope: Operand,
) -> Tensor:
    """`slope * x` below zero, and `x` elsewhere."""


@operation(Operator("", "QLinearConv", 10), typed_apart=("x_scale", "w_scale", "y_scale", "b"))
def qlinear_conv(
    x: Operand,
    x_scale: Operand,
    x_zero: Operand,
    w: Operand,
    w_scale: Operand,
    w_zero: Operand,
    y_scale: Operand,
    y_zero: Operand,
    b: Operand | None = None,
    *,
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Conv of quantised operands, quantised. The bias has the product of their scales."""


@operation(Operator("", "QLinearMatMul", 10), typed_apart=("a_scale", "b_scale", "y_scale"))
def qlinear_matmul(
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    y_scale: Operand,
    y_zero: Operand,
) -> Tensor:
    """The product of two quantised matrices, quantised."""


@operation(Operator("", "QuantizeLinear", 10), typed_apart=("x", "scale"))
def quantize_linear(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DataType | int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Tensor:
    """`x / scale`, rounded to even, plus the zero point, and saturated to the zero point's type."""


@operation(Operator("", "RandomNormal", 1))
def random_normal(
    *, shape: Sequence[int], dtype: DataType | int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    """Normal values. With a seed, every call gets the same."""


@operation(Operator("", "RandomNormalLike", 1))
def random_normal_like(
    x: Operand, *, dtype: DataType | int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    """Normal values in the shape of `x`. With a seed, every call gets the same."""


@operation(Operator("", "RandomUniform", 1))
def random_uniform(
    *, shape: Sequence[int], dtype: DataType | int = 0, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    """Uniform values. With a seed, every call gets the same."""


@operation(Operator("", "RandomUniformLike", 1))
def random_uniform_like(
    x: Operand, *, dtype: DataType | int = 0, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    """Uniform values in the shape of `x`. With a seed, every call gets the same."""


@operation(Operator("", "Reciprocal", 6))
def reciprocal(
    x: Operand,
) -> Tensor:
    """`1 / x`."""


@operation(Operator("", "ReduceL1", 18), typed_apart=("axes",))
def reduce_l1(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The sum of magnitudes over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceL2", 18), typed_apart=("axes",))
def reduce_l2(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The root of the sum of squares over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceLogSum", 18), typed_apart=("axes",))
def reduce_log_sum(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The logarithm of the sum over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceLogSumExp", 18), typed_apart=("axes",))
def reduce_log_sum_exp(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The logarithm of the sum of exponentials over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceMax", 18), typed_apart=("axes",))
def reduce_max(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The largest value over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceMean", 18), typed_apart=("axes",))
def reduce_mean(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The mean over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceMin", 18), typed_apart=("axes",))
def reduce_min(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The smallest value over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceProd", 18), typed_apart=("axes",))
def reduce_prod(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The product over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceSum", 13), typed_apart=("axes",))
def reduce_sum(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The sum over `axes`, which are all of them by default."""


@operation(Operator("", "ReduceSumSquare", 18), typed_apart=("axes",))
def reduce_sum_square(
    data: Operand, axes: Operand | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
) -> Tensor:
    """The sum of squares over `axes`, which are all of them by default."""


@operation(Operator("", "Relu", 6))
def relu(
    x: Operand,
) -> Tensor:
    """`max(x, 0)`."""


@operation(Operator("", "Reshape", 5), typed_apart=("shape",))
def reshape(data: Operand, shape: Operand, *, allowzero: bool = False) -> Tensor:
    """A row-major reshape. One -1 is solved for, and unless `allowzero` a 0 copies a dimension of `data`."""


@operation(Operator("", "Resize", 11), typed_apart=("roi", "scales", "sizes"))
def resize(
    x: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    antialias: bool = False,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    """`x` sampled on a finer or coarser grid, which either `scales` or `sizes` gives."""


@operation(Operator("", "ReverseSequence", 10), typed_apart=("sequence_lens",))
def reverse_sequence(x: Operand, sequence_lens: Operand, *, batch_axis: bool = True, time_axis: bool = False) -> Tensor:
    """`x` with the first steps of each sample reversed, as many as `sequence_lens` says."""


@overload
def rnn(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: None = None,
) -> Tensor: ...
@overload
def rnn(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "RNN", 7), typed_apart=("sequence_lens",))
def rnn(
    x: Operand,
    w: Operand,
    r: Operand,
    b: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    layout: bool = False,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """A plain recurrent layer: its output at each step, and its last state. With `outputs`, a tuple of that many
    results."""


@operation(Operator("", "RoiAlign", 16), typed_apart=("batch_indices",))
def roi_align(
    x: Operand,
    rois: Operand,
    batch_indices: Operand,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Each region cut into bins, which pool a grid of samples. By default the samples are about a cell apart."""


@operation(Operator("", "RotaryEmbedding", 23), typed_apart=("position_ids",))
def rotary_embedding(
    x: Operand,
    cos_cache: Operand,
    sin_cache: Operand,
    position_ids: Operand | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Pairs of each head's features, turned by the angles of the token's position, or else by the token's own."""


@operation(Operator("", "Round", 11))
def round(
    x: Operand,
) -> Tensor:
    """The nearest integer, with ties to even."""


@overload
def scan(
    *inputs: Operand,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    outputs: None = None,
) -> Tensor: ...
@overload
def scan(
    *inputs: Operand,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "Scan", 9))
def scan(
    *inputs: Operand,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`body` run on each slice of the last inputs: the final states, then the stacked outputs. With `outputs`, a tuple
    of that many results."""


@operation(Operator("", "Scatter", 9), typed_apart=("indices",))
def scatter(data: Operand, indices: Operand, updates: Operand, *, axis: int = 0) -> Tensor:
    """The old name of ScatterElements."""


@operation(Operator("", "ScatterElements", 11), typed_apart=("indices",))
def scatter_elements(
    data: Operand,
    indices: Operand,
    updates: Operand,
    *,
    axis: int = 0,
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none",
) -> Tensor:
    """`data` with `updates` written, in order, where GatherElements would read."""


@operation(Operator("", "ScatterND", 11), typed_apart=("indices",))
def scatter_nd(
    data: Operand,
    indices: Operand,
    updates: Operand,
    *,
    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none",
) -> Tensor:
    """`data` with `updates` written, in order, where GatherND would read."""


@operation(Operator("", "Selu", 6))
def selu(x: Operand, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    """`gamma` times Elu."""


@operation(Operator("", "Shape", 1))
def shape(data: Operand, *, start: int = 0, end: int | None = None) -> Tensor:
    """The dimensions of `data`, from `start` up to `end`."""


@operation(Operator("", "Sigmoid", 6))
def sigmoid(
    x: Operand,
) -> Tensor:
    """`1 / (1 + exp(-x))`."""


@operation(Operator("", "Sign", 9))
def sign(
    x: Operand,
) -> Tensor:
    """-1, 0 or 1."""


@overload
def simplified_layer_normalization(
    x: Operand,
    scale: Operand,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
    outputs: None = None,
) -> Tensor: ...
@overload
def simplified_layer_normalization(
    x: Operand,
    scale: Operand,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "SimplifiedLayerNormalization", 1))
def simplified_layer_normalization(
    x: Operand,
    scale: Operand,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    stash_type: Literal[1, 10, 11, 16] = 1,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`x` over its root mean square along the trailing axes, scaled; then the inverse of that root. With `outputs`, a
    tuple of that many results."""


@operation(Operator("", "Sin", 7))
def sin(
    x: Operand,
) -> Tensor:
    """The sine."""


@operation(Operator("", "Sinh", 9))
def sinh(
    x: Operand,
) -> Tensor:
    """The hyperbolic sine."""


@operation(Operator("", "Size", 1))
def size(
    data: Operand,
) -> Tensor:
    """How many elements `data` has."""


@operation(Operator("", "Slice", 10), typed_apart=("starts", "ends", "axes", "steps"))
def slice(
    data: Operand,
    starts: Operand,
    ends: Operand,
    axes: Operand | None = None,
    steps: Operand | None = None,
) -> Tensor:
    """Python's slicing, along each of `axes`."""


@operation(Operator("", "Softmax", 13))
def softmax(x: Operand, *, axis: int = -1) -> Tensor:
    """Probabilities along `axis`."""


@operation(Operator("", "Softplus", 1))
def softplus(
    x: Operand,
) -> Tensor:
    """`log(1 + exp(x))`."""


@operation(Operator("", "Softsign", 1))
def softsign(
    x: Operand,
) -> Tensor:
    """`x / (1 + abs(x))`."""


@operation(Operator("", "SpaceToDepth", 1))
def space_to_depth(x: Operand, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    """The inverse of DepthToSpace."""


@overload
def split(
    x: Operand, split: Operand | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: None = None
) -> Tensor: ...
@overload
def split(
    x: Operand, split: Operand | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> tuple[Tensor, ...]: ...
@operation(Operator("", "Split", 18), typed_apart=("split",))
def split(
    x: Operand,
    split: Operand | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`x` cut along `axis` into parts of the given lengths, or into `num_outputs` of which the last may be shorter.
    With `outputs`, a tuple of that many results."""


@operation(Operator("", "Sqrt", 6))
def sqrt(
    x: Operand,
) -> Tensor:
    """The square root."""


@operation(Operator("", "Squeeze", 13), typed_apart=("axes",))
def squeeze(
    data: Operand,
    axes: Operand | None = None,
) -> Tensor:
    """`data` without the named axes of size one, or without all of them."""


@operation(Operator("", "STFT", 17), typed_apart=("frame_step", "frame_length"))
def stft(
    signal: Operand,
    frame_step: Operand,
    window: Operand | None = None,
    frame_length: Operand | None = None,
    *,
    onesided: bool = True,
) -> Tensor:
    """The Fourier transform of each frame of `signal`, multiplied by `window`."""


@operation(Operator("", "Sub", 7))
def sub(
    a: Operand,
    b: Operand,
) -> Tensor:
    """`a - b`."""


@operation(Operator("", "Tan", 7))
def tan(
    x: Operand,
) -> Tensor:
    """The tangent."""


@operation(Operator("", "Tanh", 6))
def tanh(
    x: Operand,
) -> Tensor:
    """The hyperbolic tangent."""


@operation(Operator("", "TensorScatter", 24), typed_apart=("write_indices",))
def tensor_scatter(
    past_cache: Operand,
    update: Operand,
    write_indices: Operand | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    """The cache with `update` written along `axis`, from a start for each sample of the batch."""


@operation(Operator("", "ThresholdedRelu", 10))
def thresholded_relu(x: Operand, *, alpha: float = 1.0) -> Tensor:
    """`x` above `alpha`, and zero elsewhere."""


@operation(Operator("", "Tile", 6), typed_apart=("repeats",))
def tile(
    x: Operand,
    repeats: Operand,
) -> Tensor:
    """`x` repeated along each axis."""


@operation(Operator("", "TopK", 10), typed_apart=("k",), outputs=2)
def top_k(
    x: Operand, k: Operand, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis`, and their indices. NaN is the largest value. They are in order
    even where `sorted` does not ask for it, and of equal elements the earlier comes first."""


@operation(Operator("", "Transpose", 1))
def transpose(data: Operand, *, perm: Sequence[int] = ()) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `data`. By default the axes are reversed."""


@operation(Operator("", "Trilu", 14), typed_apart=("k",))
def trilu(x: Operand, k: Operand | None = None, *, upper: bool = True) -> Tensor:
    """Each matrix of `x`, with zeros below diagonal `k`, or unless `upper` above it."""


@overload
def unique(x: Operand, *, axis: int | None = None, sorted: bool = True, outputs: None = None) -> Tensor: ...
@overload
def unique(x: Operand, *, axis: int | None = None, sorted: bool = True, outputs: int) -> tuple[Tensor, ...]: ...
@operation(Operator("", "Unique", 11))
def unique(
    x: Operand, *, axis: int | None = None, sorted: bool = True, outputs: int | None = None
) -> Tensor | tuple[Tensor, ...]:
    """The distinct slices along `axis`, or elements; where each first occurs; which each of `x` is; and their counts.
    They are in ascending order, or in order of appearance. NaNs count as one value, the largest. With `outputs`, a
    tuple of that many results."""


@operation(Operator("", "Unsqueeze", 13), typed_apart=("axes",))
def unsqueeze(
    data: Operand,
    axes: Operand,
) -> Tensor:
    """`data` with new axes of size one."""


@operation(Operator("", "Upsample", 9), typed_apart=("scales",))
def upsample(x: Operand, scales: Operand, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    """`x` sampled at each position divided by its axis's scale."""


@operation(Operator("", "Where", 9), typed_apart=("condition",))
def where(
    condition: Operand,
    x: Operand,
    y: Operand,
) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""


@operation(Operator("", "Xor", 7))
def xor(
    a: Operand,
    b: Operand,
) -> Tensor:
    """Whether just one of the two holds."""
