"""The fused operators that ONNX Runtime's optimiser leaves in a model, apart from attention."""

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.errors import InvalidGraphOp, Unimplemented
from graphkiln_kernels.ir.scalars import S32, DType

from ..library import arithmetic as math
from ..library import products, reductions
from ..library.activations import hard_sigmoid, leaky_relu
from ..library.operands import check_rank
from ..library.products import with_bias
from ..library.tensor import Tensor, full
from ..library.views import broadcast_to, counting, gather, move_axis, swap_last_axes
from ..schema import Function, Types, register
from ..signatures import with_attributes_of
from .common import FLOATS, INDICES, Flag, StashType, numbered_type, op, stashed
from .network import conv, gemm
from .normalization import layer_normalization


def microsoft_op(
    name: str, types: Types, *, outputs: int | range = 1, **port_types: Types
) -> Callable[[Function], Function]:
    return register(("com.microsoft", name), types, port_types, outputs)


@microsoft_op("Gelu", FLOATS)
def gelu(x: Tensor) -> Tensor:
    """`x` times the normal distribution's cumulative function."""
    return math.gelu(x, by_tanh=False)


@microsoft_op("BiasGelu", FLOATS)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """The GELU of `x + bias`."""
    return gelu(with_bias(x, bias, -1))


@microsoft_op("FastGelu", FLOATS)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The GELU of `x + bias`, approximated by tanh."""
    return math.gelu(with_bias(x, bias, -1), by_tanh=True)


@microsoft_op("QuickGelu", FLOATS)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """`x * sigmoid(alpha * x)`."""
    return x * math.sigmoid(x * alpha)


@microsoft_op("FusedMatMul", FLOATS)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Tensor:
    """`alpha * a @ b`. `transBatch` moves an operand's first axis behind its batch; `trans` then swaps its last two."""

    def arranged(x: Tensor, swapped: int, rows_first: int) -> Tensor:
        x = move_axis(x, 0, -2) if rows_first else x
        return swap_last_axes(x) if swapped else x

    return products.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)) * alpha


# Each with its number of parameters.
_ACTIVATIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "": (0, lambda x: x),
    "Relu": (0, math.relu),
    "Sigmoid": (0, math.sigmoid),
    "Tanh": (0, math.tanh),
    "LeakyRelu": (1, leaky_relu),
    "Clip": (2, math.clamp),
    "HardSigmoid": (2, hard_sigmoid),
}


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    if name not in _ACTIVATIONS:
        raise Unimplemented(f"the activation {name!r} is not supported")
    count, function = _ACTIVATIONS[name]
    if len(parameters) < count:
        raise InvalidGraphOp(f"the activation {name} takes {count} parameters, but has {len(parameters)}")
    return function(x, *parameters[:count])


@microsoft_op("FusedConv", FLOATS)
@with_attributes_of(conv)
def fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Tensor:
    """An activation of `Conv(x, w, b) + z`."""
    result = conv(x, w, b, **attributes)
    return _activated(result + broadcast_to(z, result.shape, "z") if z else result, activation, activation_params)


@microsoft_op("FusedGemm", FLOATS)
@with_attributes_of(gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **attributes: Any,
) -> Tensor:
    """An activation of `Gemm(a, b, c)`."""
    parameters = [value for value in (activation_alpha, activation_beta) if value is not None]
    return _activated(gemm(a, b, c, **attributes), activation, parameters)


# ONNX Runtime had these two in the default domain before ONNX defined any layer norm.
op("LayerNormalization", FLOATS, since=1, outputs=range(1, 4))(layer_normalization)


@op("SimplifiedLayerNormalization", FLOATS, since=1, outputs=range(1, 3))
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: StashType = 1, result_type: DType
) -> tuple[Tensor, Tensor]:
    """`x` over its root mean square along the trailing axes, scaled; then the inverse of that root."""
    precise = stashed(x, stash_type)
    inverse = reductions.inverse_deviation(reductions.mean(precise * precise, range(x.axis(axis), x.rank)), epsilon)
    result = math.cast(precise * inverse, x.dtype) * broadcast_to(scale, x.shape, "the scale")
    return math.cast(result, result_type), math.cast(inverse, numbered_type(stash_type))


@microsoft_op("SkipLayerNormalization", FLOATS, outputs=range(1, 5))
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    result_type: DType,
) -> tuple[Tensor, ...]:
    """The layer norm of `x + bias + skip`; then the mean, the inverse deviation and that sum."""
    whole = with_bias(x, bias, -1) + broadcast_to(skip, x.shape, "skip")
    results = layer_normalization(whole, gamma, beta, epsilon=epsilon, result_type=result_type)
    return *results, math.cast(whole, result_type)


@microsoft_op("SkipSimplifiedLayerNormalization", FLOATS, outputs=range(1, 5))
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12, result_type: DType
) -> tuple[Tensor, ...]:
    """The RMS norm of `x + bias + skip`; then zeros for a mean, the inverse root mean square and that sum."""
    whole = with_bias(x, bias, -1) + broadcast_to(skip, x.shape, "skip")
    result, inverse = simplified_layer_normalization(whole, gamma, epsilon=epsilon, result_type=result_type)
    return result, full(inverse.shape, 0, inverse.dtype), inverse, math.cast(whole, result_type)


@microsoft_op(
    "EmbedLayerNormalization",
    FLOATS,
    outputs=range(1, 4),
    **dict.fromkeys(["input_ids", "segment_ids", "mask", "position_ids"], INDICES),
)
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Flag = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer norm of a sum of embeddings; then the number of ones in each row of `mask`, and that sum."""
    if not (word_embedding and position_embedding and gamma) or bool(segment_ids) != bool(segment_embedding):
        raise InvalidGraphOp("needs gamma, the word and position embeddings, and both or neither of the segment inputs")
    check_rank(input_ids, "input_ids", "batch", "tokens")

    def embedded(table: Tensor, ids: Tensor) -> Tensor:
        check_rank(table, "an embedding", "ids", "features")
        return gather(table, broadcast_to(ids, input_ids.shape, "a tensor of ids"), 0)

    positions = position_ids or counting(input_ids.shape[1])
    whole = embedded(word_embedding, input_ids) + embedded(position_embedding, positions)
    if segment_ids and segment_embedding:
        whole += embedded(segment_embedding, segment_ids)
    ones = broadcast_to(mask, input_ids.shape, "the mask").equals(1) if mask else full(input_ids.shape, 0, S32)
    lengths = reductions.total(math.cast(ones, S32), [1], keep=False)
    return layer_normalization(whole, gamma, beta, epsilon=epsilon)[0], lengths, whole
