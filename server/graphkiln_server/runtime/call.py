"""One call to an executable, whichever protocol brought it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from graphkiln.errors import InvalidArguments

from ..compiler.plan import Port
from .batching import run_batched
from .cancellation import Cancellation
from .executable import Executable
from .flow import Flow, Values, check_kinds, check_ports, find_variant
from .line import Member
from .memory import Buffer
from .registry import Registry

# A run that overwrites an input cannot be stopped, so it must be known to be short.
LONGEST_OVERWRITING_SECONDS = 1.0


def execute(registry: Registry, executable: Executable, inputs: Values, cancellation: Cancellation) -> Values:
    """Check a call, wait for its turn and run it, on this thread. The result has every output, by its id."""
    return Call(registry, executable, inputs).run(cancellation)


class Call:
    """It has been checked, and holds its inputs."""

    def __init__(
        self, registry: Registry, executable: Executable, inputs: Values, donated: frozenset[int] = frozenset()
    ) -> None:
        self._registry, self._executable, self._inputs, self._donated = registry, executable, inputs, donated
        signature = executable.code.signature
        assert signature is not None
        check_ports(signature, inputs)
        if stray := donated.difference(inputs):
            raise InvalidArguments(f"tensor {min(stray)} is not an input of this executable, and cannot be donated")
        chosen = executable.with_donated(donated)
        found = chosen and find_variant(chosen, inputs, {})
        if not found:
            check_kinds(signature, inputs)
        # The usual case: the variant is there already, and is one native call.
        self._ready = found if found and not found[0].plan.sequel else None
        self.expected_seconds = self._ready[1].last_seconds if self._ready else math.inf

    @property
    def overwritable(self) -> Mapping[int, int]:
        """By output: the input whose buffer it takes, if that is spare."""
        is_short = self.expected_seconds < LONGEST_OVERWRITING_SECONDS
        return self._ready[0].plan.overwritable if self._ready and is_short else {}

    def outputs(self) -> Iterator[tuple[Port, tuple[int, ...], int]]:
        """Each with its shape and its size in bytes. There are none where only the run can tell."""
        if self._ready:
            variant, sizing = self._ready
            yield from ((port, *sized) for port, sized in zip(variant.plan.outputs, sizing.outputs, strict=True))

    def run(self, cancellation: Cancellation, scratchpad: Buffer | None = None) -> Values:
        registry = self._registry
        cancellation.limit(registry.limits, "execution_seconds")
        if not self._ready:
            return Flow(registry, cancellation).run(self._executable, self._inputs, {}, self._donated)
        variant, sizing = self._ready
        # On idle cores a call has nobody to meet in the line.
        is_alone = variant.engine is registry.cpu and not registry.is_serving()
        if sizing.line and not self._donated and (sizing.line.members or not is_alone):
            member = Member(self._inputs, cancellation)
            return run_batched(variant, sizing, sizing.line, member, registry.threads, registry.counts)
        return variant.run(self._inputs, sizing, cancellation, scratchpad)
