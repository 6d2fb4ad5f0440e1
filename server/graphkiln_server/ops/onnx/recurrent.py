"""RNN, GRU and LSTM. The inputs' projections are one product for all steps, and the rest is a loop."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln.types import DataType
from graphkiln_kernels.ir.scalars import S64
from graphkiln_kernels.ir.sizes import Size

from ..library import arithmetic as math
from ..library import control, views
from ..library.context import presume
from ..library.operands import check_same_shape
from ..library.products import matmul
from ..library.tensor import Tensor, compute, full
from ..schema import Count
from ..signatures import with_attributes_of
from .common import FLOATS, Flag, op

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = tuple[str, tuple[float, ...]]

# Each takes `x`, then alpha and beta if it has them, with their defaults.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (math.relu, ()),
    "tanh": (math.tanh, ()),
    "sigmoid": (math.sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: math.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: math.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * math.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: math.clamp(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: math.where(x < 0, alpha * math.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + math.absolute(x)), ()),
    "softplus": (lambda x: math.relu(x) + math.log1p(math.exp(-math.absolute(x))), ()),
}


@dataclass(frozen=True)
class Cell:
    """One direction of one layer. It goes to the process that compiles the loop's body, so it is plain data."""

    gates: int
    side: int  # Its place along the weights' first axis.
    backwards: bool
    activations: Sequence[Activation]
    clip: float | None
    option: bool  # LSTM's `input_forget`, or GRU's `linear_before_reset`.

    def activate(self, number: int, x: Tensor) -> Tensor:
        name, parameters = self.activations[number]
        return ACTIVATIONS[name][0](x if self.clip is None else math.clamp(x, -self.clip, self.clip), *parameters)

    def own(self, weights: Tensor) -> Tensor:
        return views.squeeze(views.strided_slice(weights, 0, self.side, 1), [0])


def _parts(x: Tensor, count: int) -> list[Tensor]:
    return list(views.split(x, -1, [x.shape[-1] // count] * count))


def _step(cell: Cell, step: Tensor, *inputs: Tensor) -> list[Tensor]:
    *states, projected, recurrent, extra, lengths = inputs
    time = -1 - step if cell.backwards else step
    x, hidden, weights = views.gather(projected, time, 0), states[0], views.transpose(cell.own(recurrent), [1, 0])
    if cell.gates == 1:
        results = [cell.activate(0, x + matmul(hidden, weights))]
    elif cell.gates == 3:
        results = [_gru(cell, _parts(x, 3), hidden, _parts(weights, 3), cell.own(extra))]
    else:
        results = _lstm(cell, _parts(x + matmul(hidden, weights), 4), states[1], _parts(cell.own(extra), 3))
    # Past a sequence's end its state stands still, and its output is zero.
    running = math.where(time < 0, time + views.from_sizes([projected.shape[0]]), time) < lengths
    return [
        *(math.where(running, new, old) for new, old in zip(results, states, strict=True)),
        math.where(running, results[0], 0),
    ]


def _gru(cell: Cell, x: Sequence[Tensor], hidden: Tensor, weights: Sequence[Tensor], bias: Tensor) -> Tensor:
    update, reset = (cell.activate(0, x[gate] + matmul(hidden, weights[gate])) for gate in (0, 1))
    carried = reset * (matmul(hidden, weights[2]) + bias) if cell.option else matmul(reset * hidden, weights[2]) + bias
    return (1 - update) * cell.activate(1, x[2] + carried) + update * hidden


def _lstm(cell: Cell, sums: Sequence[Tensor], memory: Tensor, peepholes: Sequence[Tensor]) -> list[Tensor]:
    admit = cell.activate(0, sums[0] + peepholes[0] * memory)
    keep = 1 - admit if cell.option else cell.activate(0, sums[2] + peepholes[2] * memory)
    memory = keep * memory + admit * cell.activate(1, sums[3])
    name, parameters = cell.activations[2]
    return [cell.activate(0, sums[1] + peepholes[1] * memory) * ACTIVATIONS[name][0](memory, *parameters), memory]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """The listed parameters go to the activations that take them, in order."""
    if unknown := [name for name in names if name.lower() not in ACTIVATIONS]:
        raise InvalidGraphOp(f"{unknown[0]!r} is not an activation")
    given = iter(alphas), iter(betas)
    return [(name.lower(), tuple(map(next, given, ACTIVATIONS[name.lower()][1]))) for name in names]


def _shaped(x: Tensor, role: str, *shape: Size) -> Tensor:
    check_same_shape(x, shape, role)
    return compute(shape, x.at)


def _layer(
    defaults: Sequence[str],
    gates: int,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    starts: Sequence[Tensor | None],
    peepholes: Tensor | None = None,
    option: int = 0,
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: Count | None = None,
    layout: Flag = 0,
) -> tuple[Tensor, ...]:
    if x.rank != 3 or r.rank != 3:
        raise InvalidShape(f"the input and the recurrence's weights must have three axes, but are {x} and {r}")
    x = views.move_axis(x, layout, 0)
    (steps, batch, width), size, sides = x.shape, hidden_size or r.shape[2], 1 + (direction == "bidirectional")
    functions = _activations(activations or [*defaults] * sides, activation_alpha, activation_beta)
    if len(functions) < sides * len(defaults):
        raise InvalidGraphOp(f"each direction needs {len(defaults)} activations")
    _shaped(r, "R", sides, gates * size, size)
    w = _shaped(w, "W", sides, gates * size, width)
    input_bias, hidden_bias = _parts(
        _shaped(b, "B", sides, 2 * gates * size) if b else full([sides, 2 * gates * size], 0, x.dtype), 2
    )
    extra = _shaped(peepholes, "P", sides, 3 * size) if peepholes else full([sides, 3 * size], 0, x.dtype)
    if gates == 3:
        # The last gate's bias is inside the reset, so it cannot join the input's.
        *outside, extra = _parts(hidden_bias, 3)
        hidden_bias = views.concatenate([*outside, full(extra.shape, 0, x.dtype)], -1)
    ends = math.cast(_shaped(lengths, "sequence_lens", batch), S64) if lengths else views.from_sizes([steps])
    states = [
        _shaped(views.move_axis(start, layout, 0), "an initial state", sides, batch, size)
        if start
        else full([sides, batch, size], 0, x.dtype)
        for start in starts
    ]

    results = []
    for side in range(sides):
        own = functions[side * len(defaults) :][: len(defaults)]
        cell = Cell(gates, side, direction == "reverse" or side == 1, own, clip, bool(option))
        projected = matmul(x, views.transpose(cell.own(w), [1, 0])) + cell.own(input_bias + hidden_bias)
        given = [projected, r, extra, views.unsqueeze(ends, [1])]
        last, [outputs] = control.repeat_function(
            functools.partial(_step, cell), list(map(cell.own, states)), given, 1, steps
        )
        outputs = (
            _shaped(outputs, "the output", steps, batch, size)
            if presume(steps - 1)
            else full([0, batch, size], 0, x.dtype)
        )
        results.append([views.flip(outputs, 0) if cell.backwards else outputs, *last])
    y, *finals = (
        views.concatenate([views.unsqueeze(part, [-3]) for part in parts], -3) for parts in zip(*results, strict=True)
    )
    return (views.move_axis(y, 2, 0), *(views.move_axis(final, 1, 0) for final in finals)) if layout else (y, *finals)


@op("RNN", FLOATS, since=7, outputs=range(1, 3), sequence_lens=[DataType.s32])
@with_attributes_of(_layer)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """A plain recurrent layer: its output at each step, and its last state."""
    return _layer(["Tanh"], 1, x, w, r, b, sequence_lens, [initial_h], **attributes)


@op("GRU", FLOATS, since=7, outputs=range(1, 3), sequence_lens=[DataType.s32])
@with_attributes_of(_layer)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """A layer of gated recurrent units: its output at each step, and its last state."""
    return _layer(
        ["Sigmoid", "Tanh"], 3, x, w, r, b, sequence_lens, [initial_h], None, linear_before_reset, **attributes
    )


@op("LSTM", FLOATS, since=7, outputs=range(1, 4), sequence_lens=[DataType.s32])
@with_attributes_of(_layer)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    input_forget: Flag = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """A layer of long short-term memory: its output at each step, its last state and its last memory."""
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _layer(defaults, 4, x, w, r, b, sequence_lens, [initial_h, initial_c], p, input_forget, **attributes)
