"""Stacks of recurrent cells, forward and backward. Each direction is a stack of its own, and they meet at the top."""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from graphkiln.arguments import Arg
from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir.scalars import F32
from graphkiln_kernels.ir.sizes import Size

from ..library import cells, views
from ..library.context import concrete, same_size
from ..library.operands import check_rank, shaped
from ..library.products import matmul
from ..library.tensor import Tensor, full
from ..signatures import with_attributes_of
from .algorithms import eltwise, eltwise_gradient
from .arguments import Arguments
from .cell_gradients import GatedUnitGradient, Gradient, LongGradient, VanillaGradient, summed_products
from .definition import Results, named

Direction: TypeAlias = Literal["left2right", "right2left", "bidirectional_concat", "bidirectional_sum"]
Activation: TypeAlias = Literal["eltwise_tanh", "eltwise_relu", "eltwise_logistic"]

# What to add to an index: a first state's for the last state, and any argument's for its gradient.
_TO_RESULT, _TO_GRADIENT = Arg.DST - Arg.SRC, Arg.DIFF_SRC - Arg.SRC
_GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}
# Of each index's aliases, the one that is for recurrent cells.
_NAMES: dict[int, str] = {
    Arg[name]: name
    for name in Arg.__members__
    if name.endswith(("_LAYER", "_ITER", "_C", "BIAS", "PEEPHOLE", "PROJECTION"))
}
# For each result, its part for each layer and direction.
_Parts: TypeAlias = defaultdict[int, dict[tuple[int, int], Tensor]]


class _Stack:
    """A recurrent primitive's arguments. Most are `[layers, directions, ...]`, with a part for each cell."""

    def __init__(
        self,
        kind: str,
        src: Tensor,
        recurrent: Tensor,
        arguments: Arguments,
        direction: Direction,
        activation: Activation = "eltwise_tanh",
        alpha: float = 0.0,
    ) -> None:
        check_rank(src, "SRC_LAYER", "steps", "batch", "channels")
        check_rank(recurrent, "WEIGHTS_ITER", "layers", "directions", "state", "gates", "hidden")
        self._kind, self._arguments, self._direction = kind, arguments, direction
        self._activation, self._alpha = activation, alpha
        self.src, self.layers, self.sides = src, concrete(recurrent.shape[0]), 1 + direction.startswith("bi")
        if self.layers == 0:
            raise InvalidShape(f"WEIGHTS_ITER must have a layer, but is {recurrent}")
        (steps, batch, channels), gates, hidden = src.shape, _GATES[kind], recurrent.shape[-1]
        is_projected = kind == "lstm" and arguments.peek(Arg.WEIGHTS_PROJECTION)
        self.width = recurrent.shape[2] if is_projected else hidden
        if self.layers > 1:
            same_size(channels, self.width, "all layers share one shape, so SRC_LAYER's {} channels must be {}")
        self.states: dict[int, Size] = {Arg.SRC_ITER: self.width, **({Arg.SRC_ITER_C: hidden} if gates == 4 else {})}
        self.shapes: dict[int, Sequence[Size]] = {
            Arg.WEIGHTS_LAYER: (channels, gates, hidden),
            Arg.WEIGHTS_ITER: (self.width, gates, hidden),
            Arg.BIAS: (gates + kind.startswith("lbr"), hidden),
        }
        if kind == "lstm":
            optional = {Arg.WEIGHTS_PEEPHOLE: (3, hidden), Arg.WEIGHTS_PROJECTION: (hidden, self.width)}
            self.shapes |= {index: shape for index, shape in optional.items() if arguments.peek(index)}
        self._attention = None
        if kind.endswith("augru"):
            self._attention = shaped(arguments.needed(Arg.AUGRU_ATTENTION), "AUGRU_ATTENTION", steps, batch, 1)

    def own(self, index: int, layer: int, side: int, *shape: Size) -> Tensor:
        """One cell's part of an argument, which is zeros if it is absent."""
        whole = (self.layers, self.sides, *(shape or self.shapes[index]))
        given = self._arguments.real(index) or full(whole, 0, F32)
        return views.pick(views.pick(shaped(given, _NAMES[index], *whole), 0, layer), 0, side)

    def own_state(self, offset: int, layer: int, side: int) -> list[Tensor]:
        """From SRC_ITER and SRC_ITER_C, or the arguments that are `offset` further on."""
        return [self.own(index + offset, layer, side, self.src.shape[1], width) for index, width in self.states.items()]

    def weights(self, layer: int, side: int) -> Tensor:
        return views.as_matrix(self.own(Arg.WEIGHTS_LAYER, layer, side), 1)

    def goes_backwards(self, side: int) -> bool:
        return side == 1 or self._direction == "right2left"

    def cell(self, layer: int, side: int) -> cells.Cell:
        own = {index: self.own(index, layer, side) for index in self.shapes}
        recurrent = views.as_matrix(own[Arg.WEIGHTS_ITER], 1)
        if self._kind == "vanilla_rnn":
            return cells.Vanilla(recurrent=recurrent, candidate=lambda x: eltwise(self._activation, x, self._alpha, 0))
        if self._kind == "lstm":
            given, projection = own.get(Arg.WEIGHTS_PEEPHOLE), own.get(Arg.WEIGHTS_PROJECTION)
            peepholes = [views.pick(given, 0, row) for row in range(3)] if given else []
            return cells.LongShortTermMemory(recurrent=recurrent, peepholes=peepholes, projection=projection)
        inner_bias = views.pick(own[Arg.BIAS], 0, 3) if self._kind.startswith("lbr") else None
        return cells.GatedUnit(recurrent=recurrent, bias_before_reset=inner_bias, attention=self._attention)

    def gradient(self, layer: int, side: int, sums: Tensor, before: cells.State) -> Gradient:
        match cell := self.cell(layer, side):
            case cells.LongShortTermMemory():
                return LongGradient(cell, sums, before)
            case cells.GatedUnit():
                return GatedUnitGradient(cell, sums, before)
        through = functools.partial(eltwise_gradient, self._activation, alpha=self._alpha, beta=0)
        return VanillaGradient(cell, through, sums, before)

    def merged(self, outputs: Sequence[Tensor]) -> Tensor:
        is_summed = self._direction == "bidirectional_sum"
        return outputs[0] + outputs[1] if is_summed else views.concatenate(outputs, -1)

    def shared_out(self, diff: Tensor) -> Sequence[Tensor]:
        """The gradient of DST_LAYER, for each direction."""
        parts = 2 if self._direction == "bidirectional_concat" else 1
        diff = shaped(diff, "DIFF_DST_LAYER", *self.src.shape[:2], parts * self.width)
        return views.equal_parts(diff, parts) * (self.sides // parts)

    def stacked(self, parts: dict[tuple[int, int], Tensor]) -> Tensor:
        whole = views.stack([parts[place] for place in sorted(parts)])
        return views.reshape(whole, [self.layers, self.sides, *whole.shape[1:]])


def _forward(stack: _Stack, arguments: Arguments) -> Results:
    parts: _Parts = defaultdict(dict)
    outputs, is_training = [], arguments.is_wanted(Arg.WORKSPACE)
    for side in range(stack.sides):
        x = stack.src
        for layer in range(stack.layers):
            cell, weights = stack.cell(layer, side), stack.weights(layer, side)
            bias = views.as_matrix(stack.own(Arg.BIAS, layer, side), 0)
            projected = matmul(x, weights) + views.strided_slice(bias, 1, 0, weights.shape[1])
            first = stack.own_state(0, layer, side)
            history = cell.run(projected, first, backwards=stack.goes_backwards(side), keep_sums=is_training)
            x = history.after[0]
            for index, last in zip(stack.states, history.last, strict=True):
                parts[index + _TO_RESULT][layer, side] = last
            if is_training:
                parts[Arg.WORKSPACE][layer, side] = views.concatenate([x, history.after[-1], *history.before], -1)
        outputs.append(x)
    return {Arg.DST_LAYER: stack.merged(outputs), **{index: stack.stacked(each) for index, each in parts.items()}}


def _backward(stack: _Stack, diff_dst: Tensor, arguments: Arguments, overwrite: bool) -> Results:
    # oneDNN takes every argument of the forward pass again. All that matters of these is in the workspace.
    for index in (Arg.DST_LAYER, *stack.states, *(index + _TO_RESULT for index in stack.states), Arg.BIAS):
        arguments.real(index)
    widths = [stack.width, stack.cell(0, 0).sums_width, *stack.states.values()]
    workspace = arguments.workspace(F32, stack.layers, stack.sides, *stack.src.shape[:2], sum(widths))

    def saved(layer: int, side: int) -> Sequence[Tensor]:
        return views.split(views.pick(views.pick(workspace, 0, layer), 0, side), -1, widths)

    parts: _Parts = defaultdict(dict)
    totals: defaultdict[int, list[Tensor]] = defaultdict(list)
    for side, diff in enumerate(stack.shared_out(diff_dst)):
        for layer in reversed(range(stack.layers)):
            (_, sums, *before), weights = saved(layer, side), stack.weights(layer, side)
            last = stack.own_state(_TO_RESULT + _TO_GRADIENT, layer, side)
            gradient = stack.gradient(layer, side, sums, before)
            diff_sums, diff_first, others = gradient.retrace(diff, last, backwards=not stack.goes_backwards(side))
            projected = views.strided_slice(diff_sums, 2, 0, weights.shape[1])
            others[Arg.WEIGHTS_LAYER] = summed_products(saved(layer - 1, side)[0] if layer else stack.src, projected)
            diff = matmul(projected, views.transpose(weights, [1, 0]))
            if attention := others.pop(Arg.AUGRU_ATTENTION, None):
                totals[Arg.DIFF_AUGRU_ATTENTION].append(attention)
            for index, tensor in others.items():
                parts[index + _TO_GRADIENT][layer, side] = views.reshape(tensor, stack.shapes[index])
            for index, tensor in zip(stack.states, diff_first, strict=True):
                parts[index + _TO_GRADIENT][layer, side] = tensor
        totals[Arg.DIFF_SRC_LAYER].append(diff)

    results = {index: functools.reduce(operator.add, terms) for index, terms in totals.items()}
    results |= {index: stack.stacked(each) for index, each in parts.items()}
    for index in (index + _TO_GRADIENT for index in stack.shapes):
        if arguments.is_wanted(index) and not overwrite:
            held = arguments.before(index, "its gradient is added to it unless diff_weights_overwrite is set")
            results[index] += shaped(held, _NAMES[index], *results[index].shape)
    return results


def _vanilla_attributes(*, activation: Activation = "eltwise_tanh", alpha: float = 0.0) -> None:
    """`alpha` is ReLU's slope below zero."""


def _define(kind: str, optional: str) -> None:
    with_own_attributes = with_attributes_of(_vanilla_attributes if kind == "vanilla_rnn" else lambda: None)

    @with_own_attributes
    def forward(
        src_layer: Tensor,
        weights_layer: Tensor,
        weights_iter: Tensor,
        *,
        direction: Direction = "left2right",
        arguments: Arguments,
        **own: Any,
    ) -> Results:
        return _forward(_Stack(kind, src_layer, weights_iter, arguments, direction, **own), arguments)

    @with_own_attributes
    def backward(
        src_layer: Tensor,
        weights_layer: Tensor,
        weights_iter: Tensor,
        diff_dst_layer: Tensor,
        *,
        direction: Direction = "left2right",
        diff_weights_overwrite: bool = False,
        arguments: Arguments,
        **own: Any,
    ) -> Results:
        stack = _Stack(kind, src_layer, weights_iter, arguments, direction, **own)
        return _backward(stack, diff_dst_layer, arguments, diff_weights_overwrite)

    forward.__doc__ = f"DST_LAYER, the last states, and WORKSPACE. It also takes BIAS, SRC_ITER{optional}."
    backward.__doc__ = "The gradient of each forward input, from those inputs, WORKSPACE and the outputs' gradients."
    named(f"{kind}_forward")(forward)
    named(f"{kind}_backward")(backward)


_define("lstm", ", SRC_ITER_C, WEIGHTS_PEEPHOLE and WEIGHTS_PROJECTION")
for _kind in ("vanilla_rnn", "gru", "lbr_gru"):
    _define(_kind, "")
for _kind in ("augru", "lbr_augru"):
    _define(_kind, ", and needs AUGRU_ATTENTION")
