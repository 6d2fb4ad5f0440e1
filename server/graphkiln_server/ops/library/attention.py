"""Attention and rotary embeddings. Tensors here are `[batch, heads, tokens, features]`."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import S64, Operation, Scalar
from graphkiln_kernels.ir.sizes import Shape, Size

from .arithmetic import cast, sigmoid, sqrt, tanh, where
from .context import require, same_size
from .operands import check_rank, number
from .products import matmul
from .reductions import softmax
from .tensor import Tensor, common_type, compute
from .views import broadcast_to, concatenate, counting, gather, reshape, spliced, transpose, unsqueeze


def split_heads(x: Tensor, heads: Size, role: str) -> Tensor:
    check_rank(x, role, "batch", "tokens", "hidden")
    same_size(sizes.remainder(x.shape[2], heads), 0, f"{heads} heads must divide the last axis of {role}, {x}")
    return transpose(reshape(x, [*x.shape[:2], heads, sizes.divide(x.shape[2], heads)]), [0, 2, 1, 3])


def join_heads(x: Tensor) -> Tensor:
    batch, heads, tokens, features = x.shape
    return reshape(transpose(x, [0, 2, 1, 3]), [batch, tokens, heads * features])


def after(past: Tensor | None, new: Tensor) -> Tensor:
    return concatenate([past, new], 2) if past else new


def token_numbers(count: Size, first: Size = 0) -> Tensor:
    """A column of s64, so that it meets a row of key numbers as a mask."""
    return unsqueeze(counting(count) + number(first, S64), [1])


def add_bias(scores: Tensor, bias: Tensor | None) -> Tensor:
    return scores + broadcast_to(bias, scores.shape, "the attention bias") if bias else scores


def hide(scores: Tensor, visible: Tensor) -> Tensor:
    return where(broadcast_to(visible, scores.shape, "the mask"), scores, -math.inf)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Callable[[Tensor], Tensor],
    *,
    scale: float | None,
    cap: float = 0,
    sink: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The values, mixed by the softmax of `mask(scores)`. A query that sees no key gives zeros.

    Neighbouring query heads may share a head of keys and values. `sink` is the score of one more
    key, whose value is zero. The second result is the scores as they are once scaled, capped, masked
    and made into weights.
    """
    batch, heads, tokens, features = query.shape
    groups, keys = key.shape[1:3]
    for axis, wanted in enumerate([batch, groups, keys]):
        for x in (key, value):
            same_size(x.shape[axis], wanted, f"{query}, {key} and {value} disagree on axis {axis}: {{}} is not {{}}")
    same_size(sizes.remainder(heads, groups), 0, f"the {groups} heads of keys must divide the {heads} of queries")

    members = sizes.divide(heads, groups)

    def shared(left: Tensor, right: Tensor) -> Tensor:
        # The heads of a group are more rows of one product, so its keys and values are read once.
        shape = spliced(left.shape, 1, groups, members)
        grouped = compute(shape, lambda at: left.at([at[0], at[1] * members + at[2], *at[3:]]))
        product = matmul(grouped, unsqueeze(right, [2]))
        shape = (batch, heads, tokens, right.shape[3])
        return compute(shape, lambda at: product.at(spliced(at, 1, *sizes.unflatten(at[1], (groups, members)))))

    factor = 1 / sqrt(number(features, query.dtype)) if scale is None else scale
    scores = shared(query, transpose(key, [0, 1, 3, 2])) * factor
    capped = tanh(scores / cap) * cap if cap > 0 else scores
    masked = mask(capped)
    weights, log_total = softmax(masked, [3], hidden_rows_are_zero=True)
    weights = cast(weights * sigmoid(log_total - sink) if sink else weights, value.dtype)
    return shared(weights, value), [scores, capped, masked, weights]


def look_up_angles(table: Tensor, positions: Tensor, x: Tensor) -> Tensor:
    """The row of the table that `positions` names for each token of `x`."""
    check_rank(table, "a table of angles", "positions", "pairs")
    return gather(table, unsqueeze(broadcast_to(positions, (x.shape[0], x.shape[2]), "position_ids"), [1]), 0)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: bool) -> Tensor:
    """`x` with pairs of its leading features turned, one pair for each angle.

    A pair is two neighbours if `interleaved`, and otherwise has one feature from each half.
    """
    *outer, features = x.shape
    pairs = cosines.shape[-1]
    cosines, sines = (broadcast_to(table, (*outer, pairs), "a table of angles") for table in (cosines, sines))
    common_type(x, cosines, sines)
    require(features - 2 * pairs, f"{{}} angles are too many for {x}", pairs)

    def element(position: Shape) -> Scalar:
        *row, feature = position

        def turned(partner: Size, pair: Size, combine: Operation) -> Scalar:
            own = scalars.apply(Operation.MULTIPLY, x.at(position), cosines.at([*row, pair]))
            other = scalars.apply(Operation.MULTIPLY, x.at([*row, partner]), sines.at([*row, pair]))
            return scalars.apply(combine, own, other)

        # For the first and the second of a pair: its angle; then how far apart they are, and which this one is.
        apart: Size
        if interleaved:
            angles, apart, is_second = [sizes.divide(feature, 2)] * 2, 1, sizes.remainder(feature, 2) - 1
        else:
            angles, apart, is_second = [feature, feature - pairs], pairs, feature - pairs
        first = turned(feature + apart, angles[0], Operation.SUBTRACT)
        second = turned(feature - apart, angles[1], Operation.ADD)
        return scalars.inside([2 * pairs - 1 - feature], scalars.inside([is_second], second, first), x.at(position))

    return compute(x.shape, element)
