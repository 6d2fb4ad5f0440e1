"""The body of a Triton function, line by line. Nothing that a user wrote goes into it but numbers."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

ROWS, COLUMNS = 0, 1
BOTH = frozenset({ROWS, COLUMNS})


@dataclass(frozen=True)
class Value:
    """A scalar, or a block of two axes that has length one along any that is not in `axes`."""

    text: str
    axes: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return self.text


def formula(template: str, *parts: object) -> Value:
    """An elementwise expression, which varies wherever one of its parts does."""
    return Value(template.format(*parts), frozenset().union(*(x.axes for x in parts if isinstance(x, Value))))


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()
        # For each open block, what has been computed in it.
        self.known: ChainMap[object, Value] = ChainMap()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    def variable(self, initial: Value, name: str = "v") -> Value:
        """A name of its own, which may be assigned again."""
        result = Value(f"{name}{next(self._numbers)}", initial.axes)
        self.line(f"{result} = {initial}")
        return result

    def name(self, value: Value) -> Value:
        """Equal text is computed once, so a row that several reductions read is loaded once.

        The text must not read a variable that is assigned again.
        """
        if value.text not in self.known:
            self.known[value.text] = self.variable(value)
        return self.known[value.text]

    def let(self, template: str, *parts: object) -> Value:
        return self.name(formula(template, *parts))

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextlib.contextmanager
    def loop(self, stop: Value, step: int = 1, *, unrolled: bool = False) -> Iterator[Value]:
        counter = Value(f"i{next(self._numbers)}")
        with self.block(f"for {counter} in {'tl.static_range' if unrolled else 'range'}(0, {stop}, {step})"):
            yield counter
