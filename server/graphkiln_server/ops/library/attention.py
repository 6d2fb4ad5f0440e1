"""Attention and rotary embeddings. Tensors here are `[batch, heads, tokens, features]`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.sizes import Size

from .arithmetic import cast, sigmoid, sqrt, tanh, where
from .context import require, same_size
from .products import matmul
from .reductions import softmax
from .tensor import Tensor
from .views import broadcast_to, concatenate, counting, from_sizes, reshape, strided_slice, transpose, unsqueeze


def check_rank(x: Tensor, role: str, *axes: str) -> None:
    if x.rank != len(axes):
        raise InvalidShape(f"{role} must be [{', '.join(axes)}], but is {x}")


def cut(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    """Consecutive parts of `x`, which must add up to all of it."""
    axis = x.axis(axis)
    same_size(x.shape[axis], sizes.total(lengths), f"axis {axis} of {x} has size {{}}, but its parts add up to {{}}")
    for length in lengths:
        require(length, f"a part of {x} would have size {{}}", length)
    return [strided_slice(x, axis, sizes.total(lengths[:number]), length) for number, length in enumerate(lengths)]


def split_heads(x: Tensor, heads: Size, role: str) -> Tensor:
    check_rank(x, role, "batch", "tokens", "hidden")
    same_size(sizes.remainder(x.shape[2], heads), 0, f"{heads} heads must divide the last axis of {role}, {x}")
    return transpose(reshape(x, [*x.shape[:2], heads, sizes.divide(x.shape[2], heads)]), [0, 2, 1, 3])


def join_heads(x: Tensor) -> Tensor:
    batch, heads, tokens, features = x.shape
    return reshape(transpose(x, [0, 2, 1, 3]), [batch, tokens, heads * features])


def token_numbers(count: Size, first: Size = 0) -> Tensor:
    """A column of s64, so that it meets a row of key numbers as a mask."""
    return unsqueeze(counting(count) + from_sizes([first]), [1])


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
) -> Tensor:
    """The values, mixed by the softmax of `mask(scores)`. A query that sees no key gives zeros.

    Neighbouring query heads may share a head of keys and values. `sink` is the score of one more
    key, whose value is zero.
    """
    batch, heads, tokens, features = query.shape
    groups, keys = key.shape[1:3]
    for axis, wanted in enumerate([batch, groups, keys]):
        for x in (key, value):
            same_size(x.shape[axis], wanted, f"{query}, {key} and {value} disagree on axis {axis}: {{}} is not {{}}")
    same_size(sizes.remainder(heads, groups), 0, f"the {groups} heads of keys must divide the {heads} of queries")

    def shared(left: Tensor, right: Tensor) -> Tensor:
        # The heads of a group are more rows of one product, so its keys and values are read once.
        grouped = reshape(left, [batch, groups, sizes.divide(heads, groups), *left.shape[2:]])
        return reshape(matmul(grouped, unsqueeze(right, [2])), [batch, heads, tokens, right.shape[3]])

    factor = 1 / sqrt(cast(from_sizes([features]), query.dtype)) if scale is None else scale
    scores = shared(query, transpose(key, [0, 1, 3, 2])) * factor
    scores = mask(tanh(scores / cap) * cap if cap else scores)
    weights, log_total = softmax(scores, [3], hidden_rows_are_zero=True)
    return shared(weights * sigmoid(log_total - sink) if sink else weights, value)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: bool) -> Tensor:
    """`x` with pairs of its leading features turned, one pair for each angle.

    A pair is two neighbours if `interleaved`, and otherwise has one feature from each half.
    """
    *outer, features = x.shape
    pairs = cosines.shape[-1]
    cosines, sines = (broadcast_to(table, (*outer, pairs), "a table of angles") for table in (cosines, sines))
    real, imaginary, rest = cut(x, 3, [pairs, pairs, features - 2 * pairs])
    if interleaved:
        real, imaginary = (strided_slice(x, 3, first, pairs, 2) for first in (0, 1))
    turned = [real * cosines - imaginary * sines, imaginary * cosines + real * sines]
    if interleaved:
        turned = [reshape(concatenate([unsqueeze(part, [4]) for part in turned], 4), [*outer, 2 * pairs])]
    return concatenate([*turned, rest], 3)
