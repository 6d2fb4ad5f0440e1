"""The activation functions that several ops have, and their slopes."""

from __future__ import annotations

from .arithmetic import absolute, clamp, exp, expm1, log1p, relu, tanh, where
from .tensor import Operand, Tensor


def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return where(x < 0, x * slope, x)


def elu(x: Tensor, alpha: float) -> Tensor:
    return where(x > 0, x, alpha * expm1(x))


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    return clamp(alpha * x + beta, 0, 1)


def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, in a form that never overflows."""
    return relu(x) + log1p(exp(-absolute(x)))


def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


def softsign(x: Tensor) -> Tensor:
    return x / (1 + absolute(x))


def thresholded_relu(x: Tensor, alpha: float) -> Tensor:
    return where(x > alpha, x, 0)


def elu_slope(data: Tensor, alpha: float, *, is_result: bool) -> Tensor:
    return where(data > 0, 1, data + alpha if is_result else alpha * exp(data))


def sigmoid_slope(result: Tensor) -> Tensor:
    return result * (1 - result)


def sqrt_slope(result: Tensor) -> Tensor:
    return 0.5 / result


def tanh_slope(result: Tensor) -> Tensor:
    return 1 - result * result
