"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln.types import DataType
from graphkiln_kernels.ir.scalars import S64

from ..library import arithmetic as math
from ..library import cells, views
from ..library.activations import elu, hard_sigmoid, leaky_relu, softplus, softsign, thresholded_relu
from ..library.cells import Activation
from ..library.operands import shaped
from ..library.products import matmul
from ..library.reductions import places
from ..library.tensor import Tensor, full
from ..schema import Count
from ..signatures import with_attributes_of
from .common import FLOATS, Flag, op

Direction = Literal["forward", "reverse", "bidirectional"]

# Each takes `x`, then alpha and beta if it has them, with their defaults.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (math.relu, ()),
    "tanh": (math.tanh, ()),
    "sigmoid": (math.sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "thresholdedrelu": (thresholded_relu, (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * math.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "elu": (elu, (1.0,)),
    "softsign": (softsign, ()),
    "softplus": (softplus, ()),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """The listed parameters go to the activations that take them, in order."""
    if unknown := [name for name in names if name.lower() not in ACTIVATIONS]:
        raise InvalidGraphOp(f"{unknown[0]!r} is not an activation")
    given = iter(alphas), iter(betas)

    def bound(function: Callable[..., Tensor], defaults: Sequence[float]) -> Activation:
        parameters = tuple(map(next, given, defaults))
        return lambda x: function(x, *parameters)

    return [bound(*ACTIVATIONS[name.lower()]) for name in names]


def _cell(
    recurrent: Tensor, functions: Sequence[Activation], clip: float | None, extra: Tensor | None, option: bool
) -> cells.Cell:
    """There is an activation for each role that the cell has. `extra` is LSTM's peepholes, or GRU's inner bias."""

    def clipped(function: Activation) -> Activation:
        return function if clip is None else lambda x: function(math.clamp(x, -clip, clip))

    if len(functions) == 1:
        return cells.Vanilla(recurrent=recurrent, candidate=clipped(functions[0]))
    gate, candidate = map(clipped, functions[:2])
    if len(functions) == 2:
        return cells.GatedUnit(recurrent=recurrent, gate=gate, candidate=candidate, bias_before_reset=extra)
    return cells.LongShortTermMemory(
        recurrent=recurrent,
        gate=gate,
        candidate=candidate,
        output=functions[2],
        order=(0, 2, 3, 1),
        peepholes=[views.equal_parts(extra, 3)[place] for place in (0, 2, 1)] if extra else (),
        keeps_what_it_does_not_admit=option,
    )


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
    (_, batch, width), size, sides = x.shape, hidden_size or r.shape[2], 1 + (direction == "bidirectional")
    functions = _activations(activations or [*defaults] * sides, activation_alpha, activation_beta)
    if len(functions) < sides * len(defaults):
        raise InvalidGraphOp(f"each direction needs {len(defaults)} activations")
    w, r = shaped(w, "W", sides, gates * size, width), shaped(r, "R", sides, gates * size, size)
    biases = shaped(b, "B", sides, 2 * gates * size) if b else full([sides, 2 * gates * size], 0, x.dtype)
    input_bias, hidden_bias = views.equal_parts(biases, 2)
    extra = peepholes and shaped(peepholes, "P", sides, 3 * size)
    if gates == 3 and option:
        # The last gate's bias is inside the reset, so it cannot join the input's.
        *outside, extra = views.equal_parts(hidden_bias, 3)
        hidden_bias = views.concatenate([*outside, full(extra.shape, 0, x.dtype)], -1)
    ends = lengths and views.unsqueeze(math.cast(shaped(lengths, "sequence_lens", batch), S64), [1])
    states = [
        shaped(views.move_axis(start, layout, 0), "an initial state", sides, batch, size)
        if start
        else full([sides, batch, size], 0, x.dtype)
        for start in starts
    ]

    results = []
    for side in range(sides):
        own = functools.partial(views.pick, axis=0, place=side)
        roles = functions[side * len(defaults) :][: len(defaults)]
        cell = _cell(views.transpose(own(r), [1, 0]), roles, clip, extra and own(extra), bool(option))
        projected = matmul(x, views.transpose(own(w), [1, 0])) + own(input_bias + hidden_bias)
        history = cell.run(projected, list(map(own, states)), backwards=direction == "reverse" or side == 1, ends=ends)
        outputs = history.after[0]
        results.append([math.where(places(outputs, 0) < ends, outputs, 0) if ends else outputs, *history.last])
    y, *finals = (views.stack(parts, -3) for parts in zip(*results, strict=True))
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
