"""Loops inside one stage. A loop's body is ordinary primitives, which read its history at the current round."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from . import sizes
from .scalars import Load, Scalar, SizeValue
from .sizes import Round, Size
from .tensors import Computed, Map, map_over


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice(Computed):
    """A loop's history: along the first axis, its state before each round and after the last. It is row-major.

    Two of these share that buffer, and each writes `body` to one slice of it. The one that starts
    the history is what the body reads. The other continues it in each round, and is the result.
    """

    counter: Round
    body: Scalar
    continues: Scalar | None = None  # An element of the start, which makes that an operand.

    @property
    def start(self) -> Slice | None:
        return self.continues.tensor if isinstance(self.continues, Load) else None  # type: ignore[return-value]

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (self.body, SizeValue(self.counter), *filter(None, [self.continues]))

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        return dataclasses.replace(self, body=rule(self.body), continues=self.continues and rule(self.continues))

    def as_map(self) -> tuple[Map, Size]:
        """The slice that one call of its kernel writes, and how many elements into the buffer that lies."""
        written = map_over(self.indices[1:], self.body)
        return written, (self.counter + 1) * sizes.product(written.shape) if self.continues else 0
