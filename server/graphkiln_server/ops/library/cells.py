"""Recurrent cells. A layer's inputs are projected by one product for all steps, and only the rest is a loop."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphkiln_kernels.ir.scalars import S64
from graphkiln_kernels.ir.sizes import Size

from . import views
from .arithmetic import sigmoid, tanh, where
from .operands import number
from .products import matmul
from .recurrence import History, recur
from .tensor import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]
State: TypeAlias = Sequence[Tensor]


@dataclass(frozen=True, kw_only=True)
class Cell(abc.ABC):
    """One direction of one layer. Its gates lie side by side along the last axis of each tensor."""

    recurrent: Tensor  # `[state, gates * hidden]`.
    gate: Activation = sigmoid
    candidate: Activation = tanh

    @abc.abstractmethod
    def step(self, projected: Tensor, state: State, time: Size) -> tuple[State, Tensor]:
        """The next state, of which the first part is the output; and the sums that went into the activations."""

    @property
    def sums_width(self) -> Size:
        return self.recurrent.shape[1]

    def run(
        self, projected: Tensor, first: State, *, backwards: bool, ends: Tensor | None = None, keep_sums: bool = False
    ) -> History:
        """Over `[steps, batch, gates * hidden]`. From its step in `ends` on, a sequence's state stands still."""

        def step(time: Size, state: State) -> Sequence[Tensor]:
            following, sums = self.step(views.pick(projected, 0, time), state, time)
            if ends:
                following = [where(number(time, S64) < ends, *pair) for pair in zip(following, state, strict=True)]
            return [*following, *[sums] * keep_sums]

        return recur(step, first, projected.shape[0], [self.sums_width] * keep_sums, backwards=backwards)


@dataclass(frozen=True, kw_only=True)
class Vanilla(Cell):
    def step(self, projected: Tensor, state: State, time: Size) -> tuple[State, Tensor]:
        sums = projected + matmul(state[0], self.recurrent)
        return [self.candidate(sums)], sums


class LongGates(NamedTuple):
    admit: Tensor
    keep: Tensor
    candidate: Tensor
    show: Tensor
    memory: Tensor  # As the step leaves it.


@dataclass(frozen=True, kw_only=True)
class LongShortTermMemory(Cell):
    order: Sequence[int] = (0, 1, 2, 3)  # Where the gates of `LongGates` lie.
    output: Activation = tanh
    peepholes: Sequence[Tensor] = ()  # For admitting, keeping and showing.
    projection: Tensor | None = None
    keeps_what_it_does_not_admit: bool = False

    def gates(self, sums: Tensor, memory: Tensor) -> LongGates:
        admit, keep, candidate, show = map(views.equal_parts(sums, 4).__getitem__, self.order)

        def opening(total: Tensor, peephole: int, seen: Tensor) -> Tensor:
            return self.gate(total + self.peepholes[peephole] * seen if self.peepholes else total)

        admit, candidate = opening(admit, 0, memory), self.candidate(candidate)
        keep = 1 - admit if self.keeps_what_it_does_not_admit else opening(keep, 1, memory)
        memory = keep * memory + admit * candidate
        return LongGates(admit, keep, candidate, opening(show, 2, memory), memory)

    def step(self, projected: Tensor, state: State, time: Size) -> tuple[State, Tensor]:
        sums = projected + matmul(state[0], self.recurrent)
        gates = self.gates(sums, state[1])
        hidden = gates.show * self.output(gates.memory)
        return [matmul(hidden, self.projection) if self.projection else hidden, gates.memory], sums


@dataclass(frozen=True, kw_only=True)
class GatedUnit(Cell):
    """Its gates are update, reset and candidate."""

    # With this the reset comes after the candidate's product, and that product plus this is a fourth of the sums.
    bias_before_reset: Tensor | None = None
    attention: Tensor | None = None  # `[steps, batch, 1]`: how much of the update gate to shut.

    @property
    def sums_width(self) -> Size:
        return self.recurrent.shape[0] * (4 if self.bias_before_reset else 3)

    def step(self, projected: Tensor, state: State, time: Size) -> tuple[State, Tensor]:
        [hidden], widths = state, [2 * self.recurrent.shape[0], self.recurrent.shape[0]]
        for_gates, for_candidate = views.split(projected, -1, widths)
        if self.bias_before_reset:
            from_state, carried = views.split(matmul(hidden, self.recurrent), -1, widths)
            for_gates, carried = for_gates + from_state, carried + self.bias_before_reset
            update, reset = map(self.gate, views.equal_parts(for_gates, 2))
            sums = [for_gates, for_candidate + reset * carried, carried]
        else:
            gate_weights, candidate_weights = views.split(self.recurrent, -1, widths)
            for_gates = for_gates + matmul(hidden, gate_weights)
            update, reset = map(self.gate, views.equal_parts(for_gates, 2))
            sums = [for_gates, for_candidate + matmul(reset * hidden, candidate_weights)]
        if self.attention:
            update = update * (1 - views.pick(self.attention, 0, time))
        return [update * hidden + (1 - update) * self.candidate(sums[1])], views.concatenate(sums, -1)
