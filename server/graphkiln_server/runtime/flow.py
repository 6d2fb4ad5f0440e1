"""Running a whole graph: picking or compiling the variant that suits a call, then its loops and later stages.

Nearly every graph is one stage with one variant, and so one native call.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from graphkiln.errors import InvalidArguments, InvalidDataType, InvalidShape, Unimplemented
from graphkiln.types import DataType
from graphkiln_kernels.ir.sizes import Symbolic, evaluate

from ..compiler.job import Example, Signature
from ..compiler.plan import Repeat
from .arrays import Array, stack
from .cancellation import Cancellation
from .executable import WATCHED_BYTES, Executable, Sizing
from .memory import Buffer, check_size
from .registry import Registry

Values = dict[int, Array]
Symbols = Mapping[Symbolic, int]
# What keeping one step's result costs, besides its data.
STEP_OVERHEAD_BYTES = 512


def check_ports(signature: Signature, inputs: Values) -> None:
    if missing := [port.label for port in signature.inputs if port.id not in inputs]:
        raise InvalidArguments(f"these inputs are missing: {', '.join(missing)}")
    if len(inputs) > len(signature.inputs):
        stray = min(inputs.keys() - {port.id for port in signature.inputs})
        raise InvalidArguments(f"tensor {stray} is not an input of this executable")


def check_kinds(signature: Signature, inputs: Values) -> None:
    """Inputs that some variant suits need not come here, as its own ports say as much."""
    named: dict[str, int] = {}
    for port in signature.inputs:
        array = inputs[port.id]
        if array.dtype is not port.dtype or not port.admits(array.shape):
            error = InvalidShape if array.dtype is port.dtype else InvalidDataType
            raise error(f"{port.label} is {port}, but was given {array}")
        for axis, (name, size) in enumerate(zip(port.shape or (), array.shape, strict=False)):
            if isinstance(name, str) and named.setdefault(name, size) != size:
                raise InvalidShape(
                    f"{port.label} is {port} and was given {array}, "
                    f"but axis {axis} must be {named[name]}, as it is wherever else that name stands"
                )


def find_variant(executable: Executable, values: Values, symbols: Symbols) -> tuple[Executable, Sizing] | None:
    for variant in (executable, *executable.variants):
        if sizing := variant.size_for(values, symbols):
            return variant, sizing
    return None


def _step_number(step: int) -> Array:
    return Array(DataType.s64, (), Buffer.holding(step.to_bytes(8, "little"), "a step's number"))


@dataclass(frozen=True)
class Flow:
    registry: Registry
    cancellation: Cancellation

    def run(
        self, executable: Executable, inputs: Values, symbols: Symbols, donated: frozenset[int] = frozenset()
    ) -> Values:
        """The inputs, and all that the stages produce."""
        values, executable = dict(inputs), executable.with_donated(donated) or self._donating(executable, donated)
        while True:
            found = find_variant(executable, values, symbols)
            variant, sizing = found or self._specialize(executable, values, symbols, donated)
            values |= variant.run(values, sizing, self.cancellation)
            for loop in variant.plan.loops:
                values |= self._repeat(self._related(variant, loop.body), loop, values, sizing.symbols)
            if variant.plan.sequel is None:
                return values
            executable, symbols, donated = self._related(variant, variant.plan.sequel), sizing.symbols, frozenset()

    def _related(self, owner: Executable, job: bytes) -> Executable:
        if job not in owner.related:
            owner.related[job] = self.registry.variant(owner.engine, job, None, frozenset(), self.cancellation)
        return owner.related[job]

    def _donating(self, owner: Executable, donated: frozenset[int]) -> Executable:
        executable = self.registry.variant(owner.engine, owner.code.job, None, donated, self.cancellation)
        if not owner.with_donated(donated):  # Calls that came together have all waited for this one.
            owner.donating.appendleft((donated, executable))
        return executable

    def _specialize(
        self, executable: Executable, values: Values, symbols: Symbols, donated: frozenset[int]
    ) -> tuple[Executable, Sizing]:
        small = (item for item in values.items() if item[1].buffer.size <= WATCHED_BYTES)
        example = Example(
            tuple((symbol, symbols[symbol]) for symbol in executable.plan.symbols),
            {number: (array.dtype, array.shape) for number, array in values.items()},
            {number: array.in_order().buffer.bytes.tobytes() for number, array in small},
        )
        variant = self.registry.variant(executable.engine, executable.code.job, example, donated, self.cancellation)
        if variant not in executable.variants:  # Calls that came together have all waited for this one.
            executable.variants.appendleft(variant)
        sizing = variant.size_for(values, symbols)
        assert sizing is not None, "a variant must suit its own example"
        return variant, sizing

    def _repeat(self, body: Executable, loop: Repeat, outer: Values, symbols: Symbols) -> Values:
        carried = {read: outer[first] for first, read, _, _ in loop.carried}
        stacks: list[list[Array]] = [[] for _ in loop.stacked]
        stacked_bytes = 0
        for step in itertools.count() if loop.most_steps is None else range(evaluate(loop.most_steps, dict(symbols))):
            if loop.stops and not carried[loop.carried[0][1]].buffer.bytes.any():
                break
            results = self.run(body, outer | carried | {loop.step: _step_number(step)}, symbols)
            carried = {read: results[written] for _, read, written, _ in loop.carried}
            for (written, _), parts in zip(loop.stacked, stacks, strict=True):
                parts.append(results[written])
                stacked_bytes += results[written].buffer.size + STEP_OVERHEAD_BYTES
            check_size(2 * stacked_bytes, "a loop's results")
        last = {result: carried[read] for _, read, _, result in loop.carried}
        if stacks and not stacks[0]:
            return last | self._empty_stacks(body, loop, outer | carried | {loop.step: _step_number(0)}, symbols)
        return last | {result: stack(parts) for (_, result), parts in zip(loop.stacked, stacks, strict=True)}

    def _empty_stacks(self, body: Executable, loop: Repeat, values: Values, symbols: Symbols) -> Values:
        """After no steps, the results have the types and shapes that a first step would have given."""
        variant, sizing = find_variant(body, values, symbols) or self._specialize(body, values, symbols, frozenset())
        pairs = zip(variant.plan.outputs, sizing.outputs, strict=True)
        empty = {port.id: Array(port.dtype, (0, *shape), Buffer.allocate(0, "nothing")) for port, (shape, _) in pairs}
        if any(written not in empty for written, _ in loop.stacked):
            raise Unimplemented("a loop ran no steps, and the shape of what it stacks depends on running one")
        return {result: empty[written] for written, result in loop.stacked}
