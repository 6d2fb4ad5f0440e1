"""ONNX Runtime's own operators.

`python3 dev.py generate` writes this file from the ops' definitions.
"""
# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, overload

from ..graph import Operator
from ._functions import operation
from ._tensor import Operand, Tensor

__all__ = [
    "attention",
    "bias_gelu",
    "dynamic_quantize_matmul",
    "embed_layer_normalization",
    "fast_gelu",
    "fused_conv",
    "fused_gemm",
    "fused_matmul",
    "gelu",
    "group_query_attention",
    "matmul_integer_to_float",
    "matmul_nbits",
    "multi_head_attention",
    "qgemm",
    "qlinear_add",
    "qlinear_global_average_pool",
    "qlinear_mul",
    "quick_gelu",
    "rotary_embedding",
    "skip_layer_normalization",
    "skip_simplified_layer_normalization",
]


@overload
def attention(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    mask_index: Operand | None = None,
    past: Operand | None = None,
    attention_bias: Operand | None = None,
    past_sequence_length: Operand | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: None = None,
) -> Tensor: ...
@overload
def attention(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    mask_index: Operand | None = None,
    past: Operand | None = None,
    attention_bias: Operand | None = None,
    past_sequence_length: Operand | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("com.microsoft", "Attention", 1), typed_apart=("mask_index", "past_sequence_length"))
def attention(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    mask_index: Operand | None = None,
    past: Operand | None = None,
    attention_bias: Operand | None = None,
    past_sequence_length: Operand | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Self-attention with its projections; then all the keys and values, stacked. Rotation is not supported. With
    `outputs`, a tuple of that many results."""


@operation(Operator("com.microsoft", "BiasGelu", 1))
def bias_gelu(
    x: Operand,
    bias: Operand,
) -> Tensor:
    """The GELU of `x + bias`."""


@operation(Operator("com.microsoft", "DynamicQuantizeMatMul", 1), typed_apart=("b", "b_zero"))
def dynamic_quantize_matmul(
    a: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand | None = None,
    bias: Operand | None = None,
) -> Tensor:
    """DynamicQuantizeLinear of `a`, and then MatMulIntegerToFloat."""


@overload
def embed_layer_normalization(
    input_ids: Operand,
    segment_ids: Operand | None = None,
    word_embedding: Operand | None = None,
    position_embedding: Operand | None = None,
    segment_embedding: Operand | None = None,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    mask: Operand | None = None,
    position_ids: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: bool = True,
    outputs: None = None,
) -> Tensor: ...
@overload
def embed_layer_normalization(
    input_ids: Operand,
    segment_ids: Operand | None = None,
    word_embedding: Operand | None = None,
    position_embedding: Operand | None = None,
    segment_embedding: Operand | None = None,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    mask: Operand | None = None,
    position_ids: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: bool = True,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(
    Operator("com.microsoft", "EmbedLayerNormalization", 1),
    typed_apart=("input_ids", "segment_ids", "mask", "position_ids"),
)
def embed_layer_normalization(
    input_ids: Operand,
    segment_ids: Operand | None = None,
    word_embedding: Operand | None = None,
    position_embedding: Operand | None = None,
    segment_embedding: Operand | None = None,
    gamma: Operand | None = None,
    beta: Operand | None = None,
    mask: Operand | None = None,
    position_ids: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: bool = True,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The layer norm of a sum of embeddings; then the number of ones in each row of `mask`, and that sum. With
    `outputs`, a tuple of that many results."""


@operation(Operator("com.microsoft", "FastGelu", 1))
def fast_gelu(
    x: Operand,
    bias: Operand | None = None,
) -> Tensor:
    """The GELU of `x + bias`, approximated by tanh."""


@operation(Operator("com.microsoft", "FusedConv", 1))
def fused_conv(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    z: Operand | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """An activation of `Conv(x, w, b) + z`."""


@operation(Operator("com.microsoft", "FusedGemm", 1))
def fused_gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """An activation of `Gemm(a, b, c)`."""


@operation(Operator("com.microsoft", "FusedMatMul", 1))
def fused_matmul(
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    """`alpha * a @ b`. `transBatch` moves an operand's first axis behind its batch; `trans` then swaps its last two."""


@operation(Operator("com.microsoft", "Gelu", 1))
def gelu(
    x: Operand,
) -> Tensor:
    """`x` times the normal distribution's cumulative function."""


@overload
def group_query_attention(
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    seqlens_k: Operand | None = None,
    total_sequence_length: Operand | None = None,
    cos_cache: Operand | None = None,
    sin_cache: Operand | None = None,
    position_ids: Operand | None = None,
    attention_bias: Operand | None = None,
    head_sink: Operand | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    outputs: None = None,
) -> Tensor: ...
@overload
def group_query_attention(
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    seqlens_k: Operand | None = None,
    total_sequence_length: Operand | None = None,
    cos_cache: Operand | None = None,
    sin_cache: Operand | None = None,
    position_ids: Operand | None = None,
    attention_bias: Operand | None = None,
    head_sink: Operand | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(
    Operator("com.microsoft", "GroupQueryAttention", 1),
    typed_apart=("seqlens_k", "total_sequence_length", "position_ids"),
)
def group_query_attention(
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    seqlens_k: Operand | None = None,
    total_sequence_length: Operand | None = None,
    cos_cache: Operand | None = None,
    sin_cache: Operand | None = None,
    position_ids: Operand | None = None,
    attention_bias: Operand | None = None,
    head_sink: Operand | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Causal attention in which heads share keys and values; then the cache of keys, and that of values. With
    `outputs`, a tuple of that many results."""


@operation(Operator("com.microsoft", "MatMulIntegerToFloat", 1), typed_apart=("a_scale", "b_scale", "bias"))
def matmul_integer_to_float(
    a: Operand,
    b: Operand,
    a_scale: Operand,
    b_scale: Operand,
    a_zero: Operand | None = None,
    b_zero: Operand | None = None,
    bias: Operand | None = None,
) -> Tensor:
    """The product of two quantised matrices, plus a bias, as floats."""


@operation(Operator("com.microsoft", "MatMulNBits", 1), typed_apart=("b", "zero_points", "g_idx"))
def matmul_nbits(
    a: Operand,
    b: Operand,
    scales: Operand,
    zero_points: Operand | None = None,
    g_idx: Operand | None = None,
    bias: Operand | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
) -> Tensor:
    """`a @ b + bias`, with `b` in blocks of narrow integers. They stay packed in memory, and the sums are f32."""


@overload
def multi_head_attention(
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    bias: Operand | None = None,
    key_padding_mask: Operand | None = None,
    attention_bias: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    past_sequence_length: Operand | None = None,
    cache_indirection: Operand | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: None = None,
) -> Tensor: ...
@overload
def multi_head_attention(
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    bias: Operand | None = None,
    key_padding_mask: Operand | None = None,
    attention_bias: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    past_sequence_length: Operand | None = None,
    cache_indirection: Operand | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(
    Operator("com.microsoft", "MultiHeadAttention", 1),
    typed_apart=("key_padding_mask", "past_sequence_length", "cache_indirection"),
)
def multi_head_attention(
    query: Operand,
    key: Operand | None = None,
    value: Operand | None = None,
    bias: Operand | None = None,
    key_padding_mask: Operand | None = None,
    attention_bias: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    past_sequence_length: Operand | None = None,
    cache_indirection: Operand | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Attention over the past and the new keys; then all the keys, and all the values. With `outputs`, a tuple of that
    many results."""


@operation(Operator("com.microsoft", "QGemm", 1), typed_apart=("c",))
def qgemm(
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    c: Operand | None = None,
    y_scale: Operand | None = None,
    y_zero: Operand | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    """Gemm of quantised operands. The result is quantised if it has a scale."""


@operation(Operator("com.microsoft", "QLinearAdd", 1))
def qlinear_add(
    a: Operand,
    a_scale: Operand,
    a_zero: Operand | None = None,
    b: Operand | None = None,
    b_scale: Operand | None = None,
    b_zero: Operand | None = None,
    c_scale: Operand | None = None,
    c_zero: Operand | None = None,
) -> Tensor:
    """Add of quantised operands, quantised."""


@operation(Operator("com.microsoft", "QLinearGlobalAveragePool", 1))
def qlinear_global_average_pool(
    x: Operand, x_scale: Operand, x_zero: Operand, y_scale: Operand, y_zero: Operand, *, channels_last: bool = False
) -> Tensor:
    """The mean of each channel of a quantised image, quantised."""


@operation(Operator("com.microsoft", "QLinearMul", 1))
def qlinear_mul(
    a: Operand,
    a_scale: Operand,
    a_zero: Operand | None = None,
    b: Operand | None = None,
    b_scale: Operand | None = None,
    b_zero: Operand | None = None,
    c_scale: Operand | None = None,
    c_zero: Operand | None = None,
) -> Tensor:
    """Mul of quantised operands, quantised."""


@operation(Operator("com.microsoft", "QuickGelu", 1))
def quick_gelu(x: Operand, *, alpha: float = 1.702) -> Tensor:
    """`x * sigmoid(alpha * x)`."""


@operation(Operator("com.microsoft", "RotaryEmbedding", 1), typed_apart=("position_ids",))
def rotary_embedding(
    x: Operand,
    position_ids: Operand,
    cos_cache: Operand,
    sin_cache: Operand,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Pairs of each head's features, turned by the angles of the token's position. A lone id is the first's."""


@overload
def skip_layer_normalization(
    x: Operand,
    skip: Operand,
    gamma: Operand,
    beta: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: None = None,
) -> Tensor: ...
@overload
def skip_layer_normalization(
    x: Operand,
    skip: Operand,
    gamma: Operand,
    beta: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> tuple[Tensor, ...]: ...
@operation(Operator("com.microsoft", "SkipLayerNormalization", 1))
def skip_layer_normalization(
    x: Operand,
    skip: Operand,
    gamma: Operand,
    beta: Operand | None = None,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The layer norm of `x + bias + skip`; then the mean, the inverse deviation and that sum. With `outputs`, a tuple
    of that many results."""


@overload
def skip_simplified_layer_normalization(
    x: Operand,
    skip: Operand,
    gamma: Operand,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: None = None,
) -> Tensor: ...
@overload
def skip_simplified_layer_normalization(
    x: Operand, skip: Operand, gamma: Operand, bias: Operand | None = None, *, epsilon: float = 1e-12, outputs: int
) -> tuple[Tensor, ...]: ...
@operation(Operator("com.microsoft", "SkipSimplifiedLayerNormalization", 1))
def skip_simplified_layer_normalization(
    x: Operand,
    skip: Operand,
    gamma: Operand,
    bias: Operand | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The RMS norm of `x + bias + skip`; then zeros for a mean, the inverse root mean square and that sum. With
    `outputs`, a tuple of that many results."""
