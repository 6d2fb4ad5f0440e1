"""Activation functions."""

from typing import Literal

from graphkiln.errors import Unimplemented
from graphkiln_kernels.ir.scalars import BOOLEAN, S64

from ..library import activations
from ..library import arithmetic as math
from ..library.tensor import Tensor, full
from ..library.views import broadcast_to
from .common import ANY, BOOLEANS, FLOATS, NUMBERS, op, unary

unary("HardSwish", 14, FLOATS, "`x * clamp(x / 6 + 1 / 2, 0, 1)`.", activations.hard_swish)
unary("Mish", 18, FLOATS, "`x * tanh(softplus(x))`.", activations.mish)
unary("Relu", 6, NUMBERS, "`max(x, 0)`.", math.relu)
unary("Sigmoid", 6, FLOATS, "`1 / (1 + exp(-x))`.", math.sigmoid)
unary("Softplus", 1, FLOATS, "`log(1 + exp(x))`.", activations.softplus)
unary("Softsign", 1, FLOATS, "`x / (1 + abs(x))`.", activations.softsign)


@op("Gelu", FLOATS, since=20)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the normal distribution's cumulative function, or its approximation by tanh."""
    return math.gelu(x, by_tanh=approximate == "tanh")


@op("LeakyRelu", FLOATS, since=6)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    """`alpha * x` below zero, and `x` elsewhere."""
    return activations.leaky_relu(x, alpha)


@op("PRelu", NUMBERS, since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    """`slope * x` below zero, and `x` elsewhere."""
    return activations.leaky_relu(x, broadcast_to(slope, x.shape, "the slope"))


@op("ThresholdedRelu", FLOATS, since=10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """`x` above `alpha`, and zero elsewhere."""
    return activations.thresholded_relu(x, alpha)


@op("Elu", FLOATS, since=6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x) - 1)` elsewhere."""
    return activations.elu(x, alpha)


@op("Selu", FLOATS, since=6)
def selu(x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    """`gamma` times Elu."""
    return gamma * activations.elu(x, alpha)


@op("HardSigmoid", FLOATS, since=6)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * x + beta`, held between 0 and 1."""
    return activations.hard_sigmoid(x, alpha, beta)


@op("Dropout", FLOATS, since=7, outputs=range(1, 3))
def dropout_with_numeric_mask(data: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    """`data` itself, as in inference, and a mask of ones."""
    return data, full(data.shape, 1, data.dtype)


@op("Dropout", since=10, outputs=range(1, 3))
def dropout_by_attribute(data: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    """`data` itself, as in inference, and a mask that keeps everything."""
    return data, full(data.shape, True, BOOLEAN)


@op("Dropout", ANY, since=12, outputs=range(1, 3), training_mode=BOOLEANS)
def dropout(
    data: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """`data` itself, and a mask that keeps everything. Training is supported only with a ratio of zero."""
    if training_mode:
        drops = training_mode & ~ratio.equals(0) if ratio else training_mode
        if any(math.cast(drops, S64).as_integers("training_mode")):
            raise Unimplemented("dropping elements at random is not supported")
    return dropout_by_attribute(data)
