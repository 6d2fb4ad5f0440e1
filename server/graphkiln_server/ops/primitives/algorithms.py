"""The eltwise and binary algorithms, which are both primitives and post-ops."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from graphkiln.errors import InvalidArguments
from graphkiln_kernels.ir.scalars import BOOLEAN

from ..library import activations
from ..library import arithmetic as math
from ..library.tensor import Tensor, full
from ..onednn import backward
from ..onednn.common import check_gradient

USES_DST = "_use_dst_for_bwd"


class Eltwise(NamedTuple):
    """Each function takes a tensor, alpha and beta."""

    function: Callable[[Tensor, float, float], Tensor]
    slope: Callable[[Tensor, float, float], Tensor | float] | None
    slope_from_result: Callable[[Tensor, float, float], Tensor | float] | None = None


def _step(condition: Tensor, x: Tensor) -> Tensor:
    return math.cast(condition, x.dtype)


def _relu_slope(x: Tensor, alpha: float, _: float) -> Tensor:
    return math.where(x > 0, _step(x > 0, x), alpha)


def _open_clip_slope(x: Tensor, low: float, high: float) -> Tensor:
    return _step((x > low) & (x < high), x)


def _hard_swish_slope(x: Tensor, alpha: float, beta: float) -> Tensor:
    line = alpha * x + beta
    return math.where(line <= 0, 0, math.where(line >= 1, 1, line + alpha * x))


def _swish_slope(x: Tensor, alpha: float, _: float) -> Tensor:
    gate = math.sigmoid(alpha * x)
    return gate * (1 + alpha * x * (1 - gate))


def _slope_of(gradient: Callable[..., Tensor], **attributes: object) -> Callable[..., Tensor]:
    """From a backward kind of the graph API."""
    return lambda x, *_: gradient(x, full(x.shape, 1, x.dtype), **attributes)


def _by_result(function: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> Eltwise:
    return Eltwise(lambda x, *_: function(x), lambda x, *_: slope(function(x)), lambda y, *_: slope(y))


_BY_SOURCE = {
    "abs": Eltwise(lambda x, *_: math.absolute(x), lambda x, *_: math.sign(x)),
    "clip": Eltwise(math.clamp, lambda x, low, high: _step((x > low) & (x <= high), x)),
    "clip_v2": Eltwise(math.clamp, _open_clip_slope, _open_clip_slope),
    "elu": Eltwise(
        lambda x, alpha, _: activations.elu(x, alpha),
        lambda x, alpha, _: activations.elu_slope(x, alpha, is_result=False),
        lambda y, alpha, _: activations.elu_slope(y, alpha, is_result=True),
    ),
    "exp": _by_result(math.exp, lambda y: y),
    "gelu_erf": Eltwise(lambda x, *_: math.gelu(x, by_tanh=False), _slope_of(backward.gelu, mode="gelu_erf")),
    "gelu_tanh": Eltwise(lambda x, *_: math.gelu(x, by_tanh=True), _slope_of(backward.gelu, mode="gelu_tanh")),
    "hardsigmoid": Eltwise(
        activations.hard_sigmoid, lambda x, alpha, beta: alpha * _open_clip_slope(alpha * x + beta, 0, 1)
    ),
    "hardswish": Eltwise(lambda x, alpha, beta: x * activations.hard_sigmoid(x, alpha, beta), _hard_swish_slope),
    "linear": Eltwise(lambda x, alpha, beta: alpha * x + beta, lambda x, alpha, _: alpha),
    "log": Eltwise(lambda x, *_: math.log(x), lambda x, *_: 1 / x),
    "logistic": _by_result(math.sigmoid, activations.sigmoid_slope),
    "mish": Eltwise(lambda x, *_: activations.mish(x), _slope_of(backward.mish)),
    "pow": Eltwise(
        lambda x, alpha, beta: alpha * math.power(x, beta),
        lambda x, alpha, beta: alpha * beta * math.power(x, beta - 1) if beta else 0,
    ),
    "relu": Eltwise(
        lambda x, alpha, _: activations.leaky_relu(x, alpha) if alpha else math.relu(x), _relu_slope, _relu_slope
    ),
    "round": Eltwise(lambda x, *_: math.round_even(x), None),
    "soft_relu": Eltwise(
        lambda x, alpha, _: activations.softplus(alpha * x) / alpha, lambda x, alpha, _: math.sigmoid(alpha * x)
    ),
    "sqrt": _by_result(math.sqrt, activations.sqrt_slope),
    "square": Eltwise(lambda x, *_: x * x, lambda x, *_: 2 * x),
    "swish": Eltwise(lambda x, alpha, _: x * math.sigmoid(alpha * x), _swish_slope),
    "tanh": _by_result(math.tanh, activations.tanh_slope),
}
ELTWISE = {f"eltwise_{name}": each for name, each in _BY_SOURCE.items()}
ELTWISE |= {
    name + USES_DST: each._replace(slope=each.slope_from_result)
    for name, each in ELTWISE.items()
    if each.slope_from_result
}


def _checked(name: str, alpha: float, beta: float) -> Eltwise:
    if name not in ELTWISE:
        raise InvalidArguments(f"{name[:64]!r} is no eltwise algorithm; use one of {', '.join(ELTWISE)}")
    rules = {
        "alpha must not be above beta": "clip" in name and alpha > beta,
        "alpha must not be zero": name == "eltwise_soft_relu" and alpha == 0,
        "alpha must not be negative": name.endswith("elu" + USES_DST) and alpha < 0,
    }
    if broken := [rule for rule, is_broken in rules.items() if is_broken]:
        raise InvalidArguments(f"for {name}, {broken[0]}, but alpha is {alpha} and beta is {beta}")
    return ELTWISE[name]


def eltwise(name: str, x: Tensor, alpha: float, beta: float) -> Tensor:
    return _checked(name, alpha, beta).function(x, alpha, beta)


def eltwise_gradient(name: str, data: Tensor, diff: Tensor, alpha: float, beta: float) -> Tensor:
    """`data` is the forward input, or for the algorithms that use it the forward result."""
    if (slope := _checked(name, alpha, beta).slope) is None:
        raise InvalidArguments(f"{name} has no gradient")
    check_gradient(data, diff)
    # Where the function is flat the gradient is zero, even for a `diff` that is not finite.
    factor = slope(data, alpha, beta)
    return math.where(factor.equals(0), 0, diff * factor) if isinstance(factor, Tensor) else diff * factor


BINARY: dict[str, Callable[..., Tensor]] = {
    "binary_add": operator.add,
    "binary_mul": operator.mul,
    "binary_max": math.maximum,
    "binary_min": math.minimum,
    "binary_div": operator.truediv,
    "binary_sub": operator.sub,
    "binary_ge": operator.ge,
    "binary_gt": operator.gt,
    "binary_le": operator.le,
    "binary_lt": operator.lt,
    "binary_eq": Tensor.equals,
    "binary_ne": lambda first, second: ~first.equals(second),
    "binary_select": math.where,
}


def combine(name: str, first: Tensor, second: Tensor, condition: Callable[[], Tensor]) -> Tensor:
    """A comparison gives 1 or 0."""
    if name not in BINARY:
        raise InvalidArguments(f"{name[:64]!r} is no binary algorithm; use one of {', '.join(BINARY)}")
    leading = [math.cast(condition(), BOOLEAN)] if name == "binary_select" else []
    return math.cast(BINARY[name](*leading, first, second), first.dtype)
