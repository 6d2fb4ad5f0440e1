"""Reductions, softmax and normalisation."""

import functools
from collections.abc import Callable
from typing import Literal

from graphkiln_kernels.ir.scalars import Operation

from ..library import reductions
from ..library.tensor import Tensor
from ..library.views import broadcast_to
from ..schema import Integers
from .common import FLOATS, INDICES, NUMBERS, Flag, op


def _reduction(name: str, axes_input_since: int, meaning: str, function: Callable[..., Tensor]) -> None:
    def by_attribute(data: Tensor, *, axes: Integers = (), keepdims: Flag = 1) -> Tensor:
        return function(data, axes or range(data.rank), keep=bool(keepdims))

    def by_input(
        data: Tensor, axes: Tensor | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        chosen = tuple(axes.as_integers("axes")) if axes else ()
        return data if noop_with_empty_axes and not chosen else by_attribute(data, axes=chosen, keepdims=keepdims)

    by_attribute.__doc__ = by_input.__doc__ = f"{meaning} over `axes`, which are all of them by default."
    op(name, NUMBERS)(by_attribute)
    op(name, NUMBERS, since=axes_input_since, axes=INDICES)(by_input)


_reduction("ReduceMax", 18, "The largest value", functools.partial(reductions.reduce, Operation.MAXIMUM))
_reduction("ReduceMean", 18, "The mean", reductions.mean)
_reduction("ReduceMin", 18, "The smallest value", functools.partial(reductions.reduce, Operation.MINIMUM))
_reduction("ReduceSum", 13, "The sum", reductions.total)


@op("Softmax", FLOATS)
def softmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
    """Probabilities over `axis` and all the axes after it, together."""
    return reductions.softmax(x, range(x.axis(axis), x.rank))[0]


@op("Softmax", FLOATS, since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """Probabilities along `axis`."""
    return reductions.softmax(x, [axis])[0]


@op("LayerNormalization", FLOATS, since=17, outputs=range(1, 4))
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` standardised over its trailing axes, scaled and shifted; then the mean and the inverse deviation."""
    result, mean, variance = reductions.standardize(x, range(x.axis(axis), x.rank), epsilon)
    result = result * broadcast_to(scale, x.shape, "the scale")
    result = result + broadcast_to(bias, x.shape, "the bias") if bias else result
    return result, mean, reductions.inverse_deviation(variance, epsilon)


@op("BatchNormalization", FLOATS)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
) -> Tensor:
    """Each channel standardised by the given statistics, then scaled and shifted. `momentum` concerns training."""
    return reductions.normalize_channels(x, 1, scale, bias, mean, variance, epsilon)
