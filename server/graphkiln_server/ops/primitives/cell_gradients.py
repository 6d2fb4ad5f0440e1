"""Back through time, for one cell. The loop finds the gradients of the gates' sums, and products give the rest."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphkiln.arguments import Arg
from graphkiln_kernels.ir.sizes import Size

from ..library import cells, reductions, views
from ..library.arithmetic import sigmoid, tanh
from ..library.cells import State
from ..library.products import matmul
from ..library.recurrence import recur
from ..library.tensor import Tensor

_STEPS_AND_BATCH = (0, 1)


def summed_products(inputs: Tensor, diff: Tensor) -> Tensor:
    """The gradient of the weights that took `inputs` to what `diff` is the gradient of, over all steps."""
    return matmul(views.transpose(views.as_matrix(inputs, 2), [1, 0]), views.as_matrix(diff, 2))


def _back_through(diff: Tensor, weights: Tensor) -> Tensor:
    return matmul(diff, views.transpose(weights, [1, 0]))


def _through_sigmoid(diff: Tensor, gate: Tensor) -> Tensor:
    return diff * gate * (1 - gate)


class Gradient(abc.ABC):
    # At each step of the forward pass: what went into the activations, and the state that it began with.
    sums: Tensor
    before: State

    @abc.abstractmethod
    def step(self, sums: Tensor, before: State, diffs: State, time: Size) -> tuple[State, Tensor]:
        """From the gradients of the state after a step, those of the state before it and of its sums."""

    def of_parameters(self, diff_sums: Tensor, diff_hidden: Tensor) -> dict[int, Tensor]:
        """By the forward argument's index."""
        return {Arg.WEIGHTS_ITER: summed_products(self.before[0], diff_sums)}

    def retrace(self, diff: Tensor, last: State, *, backwards: bool) -> tuple[Tensor, State, dict[int, Tensor]]:
        """From the gradients of the outputs and last state: those of the sums, first state and parameters."""

        def step(time: Size, diffs: State) -> Sequence[Tensor]:
            sums, own, *before = (views.pick(x, 0, time) for x in (self.sums, diff, *self.before))
            earlier, diff_sums = self.step(sums, before, [diffs[0] + own, *diffs[1:]], time)
            return [*earlier, diff_sums]

        history = recur(step, last, diff.shape[0], self.sums.shape[-1:], backwards=backwards)
        diff_sums = history.after[-1]
        own = self.of_parameters(diff_sums, history.before[0] + diff)
        return diff_sums, history.last, own | {Arg.BIAS: reductions.total(diff_sums, _STEPS_AND_BATCH)}


@dataclass(frozen=True)
class VanillaGradient(Gradient):
    cell: cells.Cell
    through_activation: Callable[[Tensor, Tensor], Tensor]
    sums: Tensor
    before: State

    def step(self, sums: Tensor, before: State, diffs: State, time: Size) -> tuple[State, Tensor]:
        diff_sums = self.through_activation(sums, diffs[0])
        return [_back_through(diff_sums, self.cell.recurrent)], diff_sums


@dataclass(frozen=True)
class LongGradient(Gradient):
    cell: cells.LongShortTermMemory
    sums: Tensor
    before: State

    def step(self, sums: Tensor, before: State, diffs: State, time: Size) -> tuple[State, Tensor]:
        cell, (hidden, memory) = self.cell, diffs
        gates = cell.gates(sums, before[1])
        hidden, shown = _back_through(hidden, cell.projection) if cell.projection else hidden, tanh(gates.memory)
        show = _through_sigmoid(hidden * shown, gates.show)
        memory += hidden * gates.show * (1 - shown * shown)
        if cell.peepholes:
            memory += show * cell.peepholes[2]
        admit = _through_sigmoid(memory * gates.candidate, gates.admit)
        keep = _through_sigmoid(memory * before[1], gates.keep)
        candidate = memory * gates.admit * (1 - gates.candidate * gates.candidate)
        earlier = memory * gates.keep
        if cell.peepholes:
            earlier += admit * cell.peepholes[0] + keep * cell.peepholes[1]
        diff_sums = views.concatenate([admit, keep, candidate, show], -1)
        return [_back_through(diff_sums, cell.recurrent), earlier], diff_sums

    def of_parameters(self, diff_sums: Tensor, diff_hidden: Tensor) -> dict[int, Tensor]:
        found, gates = super().of_parameters(diff_sums, diff_hidden), self.cell.gates(self.sums, self.before[1])
        if self.cell.peepholes:
            admit, keep, _, show = views.equal_parts(diff_sums, 4)
            terms = views.concatenate([admit * self.before[1], keep * self.before[1], show * gates.memory], -1)
            found[Arg.WEIGHTS_PEEPHOLE] = reductions.total(terms, _STEPS_AND_BATCH)
        if self.cell.projection:
            found[Arg.WEIGHTS_PROJECTION] = summed_products(gates.show * tanh(gates.memory), diff_hidden)
        return found


@dataclass(frozen=True)
class GatedUnitGradient(Gradient):
    cell: cells.GatedUnit
    sums: Tensor
    before: State

    def _parts(self, sums: Tensor) -> Sequence[Tensor]:
        return views.equal_parts(sums, 4 if self.cell.bias_before_reset else 3)

    def step(self, sums: Tensor, before: State, diffs: State, time: Size) -> tuple[State, Tensor]:
        cell, [hidden], [diff], parts = self.cell, before, diffs, self._parts(sums)
        opening, reset, candidate = sigmoid(parts[0]), sigmoid(parts[1]), tanh(parts[2])
        share = 1 - views.pick(cell.attention, 0, time) if cell.attention else 1
        update = opening * share
        for_update = _through_sigmoid(diff * (hidden - candidate) * share, opening)
        for_candidate = diff * (1 - update) * (1 - candidate * candidate)
        if cell.bias_before_reset:
            for_reset, carried = _through_sigmoid(for_candidate * parts[3], reset), for_candidate * reset
            earlier = _back_through(views.concatenate([for_update, for_reset, carried], -1), cell.recurrent)
            return [earlier + diff * update], views.concatenate([for_update, for_reset, for_candidate, carried], -1)
        gate_weights, candidate_weights = views.split(cell.recurrent, -1, [2 * hidden.shape[-1], hidden.shape[-1]])
        after_reset = _back_through(for_candidate, candidate_weights)
        for_gates = views.concatenate([for_update, _through_sigmoid(after_reset * hidden, reset)], -1)
        earlier = _back_through(for_gates, gate_weights) + after_reset * reset
        return [earlier + diff * update], views.concatenate([for_gates, for_candidate], -1)

    def of_parameters(self, diff_sums: Tensor, diff_hidden: Tensor) -> dict[int, Tensor]:
        [hidden], sums, diffs = self.before, self._parts(self.sums), self._parts(diff_sums)
        seen = hidden if self.cell.bias_before_reset else hidden * sigmoid(sums[1])
        # The last of the sums is the one that the candidate's product went into.
        for_gates = views.strided_slice(diff_sums, 2, 0, 2 * hidden.shape[-1])
        products = [summed_products(hidden, for_gates), summed_products(seen, diffs[-1])]
        found: dict[int, Tensor] = {Arg.WEIGHTS_ITER: views.concatenate(products, -1)}
        if self.cell.attention:
            found[Arg.AUGRU_ATTENTION] = reductions.total(
                diff_hidden * (tanh(sums[2]) - hidden) * sigmoid(sums[0]), [-1]
            )
        return found
