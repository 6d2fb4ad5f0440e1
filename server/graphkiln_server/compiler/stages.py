"""Cutting a job where an op waits for a result: a program for now, loops to run next, and a job for the rest."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from graphkiln.graph import Op
from graphkiln.types import DataType
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program, in_order
from graphkiln_kernels.ir.scalars import Literal
from graphkiln_kernels.ir.sizes import Symbol

from ..ops.library.control import Loop
from .job import Bound, Job, Listed, Observed, Shaped, Source
from .lower import Lowered
from .plan import Repeat
from .structure import first_output, reads


@dataclass(frozen=True)
class Cut:
    program: Program
    loops: tuple[Repeat, ...] = ()
    sequel: bytes | None = None  # A pickled job.


def cut(lowered: Lowered) -> Cut:
    job, facts = lowered.job, lowered.facts
    sources = (lowered.values[number].primitive for number in job.sources)
    inputs = tuple(tensor for tensor in sources if isinstance(tensor, tensors.Input))
    bound = (size for tensor in inputs for size in tensor.shape if isinstance(size, Symbol))
    handover = _Handover(lowered, tuple(dict.fromkeys([*job.symbols, *bound, *(w.symbol for w in facts.watches)])))
    handover.outputs |= {number: lowered.values[number].primitive for number in job.outputs if number in lowered.values}
    sequel = pickle.dumps(handover.sequel()) if lowered.waiting else None
    inputs += (facts.entropy,) * (facts.entropy in in_order(handover.outputs.values()))
    program = Program(inputs, handover.outputs, tuple(facts.guards.values()), tuple(facts.watches))
    return Cut(program, tuple(handover.loops), sequel)


def _random_values(lowered: Lowered) -> set[int]:
    drawn: set[tensors.Tensor] = {lowered.facts.entropy}
    for tensor in in_order(value.primitive for value in lowered.values.values()) if lowered.waiting else ():
        drawn.update([tensor] * (not drawn.isdisjoint(tensor.operands)))
    return {number for number, value in lowered.values.items() if value.primitive in drawn}


class _Handover:
    """Collects what this stage must output for the jobs that follow it."""

    def __init__(self, lowered: Lowered, symbols: tuple[Symbol, ...]) -> None:
        self._lowered, self._symbols = lowered, symbols
        self.outputs: dict[int, tensors.Tensor] = {}
        self.loops: list[Repeat] = []
        # Ops on constants alone are lowered again where they are needed, so that they are still folded there.
        fixed = {number for number, x in lowered.values.items() if isinstance(x.primitive, tensors.Constant)}
        self._constant_ops: list[Op] = []
        random = _random_values(lowered)
        for op in lowered.done:
            if (
                first_output(op) not in lowered.job.answers
                and first_output(op) not in random
                and all(tensor.id in fixed for tensor in reads(op))
            ):
                self._constant_ops.append(op)
                fixed.update(tensor.id for tensor in filter(None, op.outputs))

    def _new_id(self) -> int:
        return next(self._lowered.facts.unused_ids)

    def _store(self, number: int, tensor: tensors.Tensor) -> Shaped:
        # An input is still there for the next job, under its own id.
        if not (isinstance(tensor, tensors.Input) and tensor.port == number):
            self.outputs[number] = tensor
        return Shaped(DataType.of(tensor.dtype), tensor.shape)

    def _pass_on(self, number: int, tensor: tensors.Tensor) -> Source:
        dtype = DataType.of(tensor.dtype)
        varies = not all(isinstance(size, int) for size in tensor.shape)
        if varies or (not isinstance(tensor, tensors.Constant) and tensor.elements is None):
            return self._store(number, tensor)
        shape = tuple(map(sizes.estimate, tensor.shape))
        if isinstance(tensor, tensors.Constant):
            return Bound(dtype, shape, tensor.digest, tensor.data)
        elements = tensor.elements or ()
        if all(isinstance(element, Literal) for element in elements):
            return Bound.of(dtype, shape, b"".join(x.bits for x in elements if isinstance(x, Literal)))
        return Listed(dtype, shape, tuple(scalars.as_size(element) or 0 for element in elements))

    def _job(self, ops: Sequence[Op], own: Mapping[int, Source], outputs: Iterable[int]) -> Job:
        """`ops`, with what they read from this stage."""
        outputs, values = tuple(dict.fromkeys(outputs)), self._lowered.values
        needed = {*outputs, *(tensor.id for op in ops for tensor in reads(op))}
        again: list[Op] = []
        for op in reversed(self._constant_ops):
            if not needed.isdisjoint(made := {tensor.id for tensor in filter(None, op.outputs)}):
                needed = needed - made | {tensor.id for tensor in reads(op)}
                again.append(op)
        passed = {n: self._pass_on(n, values[n].primitive) for n in sorted(needed) if n in values and n not in own}
        mode = self._lowered.job.fpmath_mode
        return Job((*reversed(again), *ops), {**passed, **own}, outputs, 0, symbols=self._symbols, fpmath_mode=mode)

    def sequel(self) -> Job:
        lowered, own = self._lowered, dict[int, Source]()
        waiting = {first_output(op) for op in lowered.waiting}
        answers = {key: dict(found) for key, found in lowered.job.answers.items() if key in waiting}
        for number in (number for found in answers.values() for numbers in found.values() for number in numbers):
            own[number] = self._store(number, lowered.values[number].primitive)
        for op, blocked in lowered.blocked:
            if isinstance(blocked.needs, Loop):
                results = self._loop(blocked.needs)
            else:
                results = {(number := self._new_id()): self._store(number, blocked.needs)}
            own |= results
            answers.setdefault(first_output(op), {})[blocked.question] = tuple(results)
        job = self._job(lowered.waiting, own, (n for n in lowered.job.outputs if n not in lowered.values))
        return dataclasses.replace(
            job,
            declared=lowered.job.declared,
            orders=lowered.job.orders,
            answers=answers,
            first_unused_id=self._new_id(),
        )

    def _loop(self, loop: Loop) -> dict[int, Source]:
        """Plans the loop. Returns its results."""
        own: dict[int, Source] = {loop.step: Shaped(DataType.s64, ())}
        own |= {number: self._pass_on(number, tensor.primitive) for number, tensor in loop.given.items()}
        carried, results = [], dict[int, Source]()
        for read, written, initial in loop.carried:
            self._store(first := self._new_id(), initial.primitive)
            own[read] = results[last := self._new_id()] = Observed(initial.shape)
            carried.append((first, read, written, last))
        stacked = tuple((number, self._new_id()) for number in loop.stacked)
        body = self._job(loop.body, own, [*(written for _, written, _ in loop.carried), *loop.stacked])
        # The body's own ids never leave it, so they need only differ from those that exist now.
        body = dataclasses.replace(body, first_unused_id=self._new_id())
        self.loops.append(Repeat(pickle.dumps(body), loop.step, tuple(carried), stacked, loop.most_steps, loop.stops))
        return results | {result: Observed() for _, result in stacked}
