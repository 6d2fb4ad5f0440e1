"""The op that is being lowered, and what it may ask about sizes that are known only at run time.

A rule that the op insists on becomes a guard, and a call that breaks it fails. A choice between
two lowerings becomes an assumption, and a call that breaks it gets a variant of its own.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes, tensors
from graphkiln_kernels.ir.program import ENTROPY_PORT, Guard, Watch
from graphkiln_kernels.ir.scalars import S64
from graphkiln_kernels.ir.sizes import Size, Symbolic

# What an op waits for an earlier stage to compute: its role, and how many such came before it.
Question: TypeAlias = tuple[str, int]


class NeedsExampleError(Exception):
    """The choice depends on a call, so the graph must be compiled when one comes."""


@dataclass
class Facts:
    """What the ops of one stage have asked for. An example is a call that the stage must suit."""

    unused_ids: Iterator[int]
    example: dict[Symbolic, int] | None = None
    example_data: Mapping[int, bytes] = field(default_factory=dict)
    guards: dict[tuple[Size, bool, bool], Guard] = field(default_factory=dict)
    watches: dict[Watch, None] = field(default_factory=dict)
    # An input that the runtime fills with new random bits each time it runs a stage.
    entropy: tensors.Input = field(default_factory=lambda: tensors.Input(dtype=S64, shape=(), port=ENTROPY_PORT))
    ones: set[Size] = field(default_factory=set)  # The sizes that are assumed to be one, and so broadcast.


@dataclass(frozen=True)
class Context:
    op_id: int
    label: str
    facts: Facts
    answers: Mapping[Question, tuple[tensors.Tensor, ...]] = field(default_factory=dict)
    _asked: Counter[str] = field(default_factory=Counter)

    def question(self, role: str) -> Question:
        self._asked[role] += 1
        return role, self._asked[role]


# Ambient, because `a + b` has nowhere to take it from.
current: contextvars.ContextVar[Context] = contextvars.ContextVar("op")


@contextlib.contextmanager
def lowering(context: Context) -> Iterator[None]:
    token = current.set(context)
    try:
        yield
    finally:
        current.reset(token)


def require(slack: Size, message: str, *subjects: Size, exact: bool = False) -> None:
    """Insist that `slack >= 0`: now if the sizes are known, and otherwise on each call."""
    if slack == 0 or (not exact and sizes.is_nonnegative(slack)):
        return
    context = current.get()
    guard = Guard(slack, exact, context.label, message, subjects)
    if isinstance(slack, int):
        raise InvalidShape(message.format(*subjects))
    if (example := context.facts.example) is not None and not guard.holds(example):
        raise InvalidShape(guard.explain(example))
    context.facts.guards.setdefault((slack, exact, False), guard)


def assume(slack: Size, *, exact: bool = False) -> None:
    """Compile for just those calls where `slack >= 0`. The example, if there is one, must be among them."""
    if slack != 0:
        current.get().facts.guards.setdefault((slack, exact, True), Guard(slack, exact))


def example_value(size: Size) -> int:
    if (example := current.get().facts.example) is None and not isinstance(size, int):
        raise NeedsExampleError
    return sizes.evaluate(size, example or {})


def decide(slack: Size) -> bool:
    """Whether `slack >= 0`. Where that is not proved either way, the executable specialises on the answer."""
    if sizes.is_nonnegative(slack) or sizes.is_nonnegative(-1 - slack):
        return sizes.is_nonnegative(slack)
    holds = example_value(slack) >= 0
    assume(slack if holds else -1 - slack)
    return holds


def presume(slack: Size) -> bool:
    """Like `decide`, where yes is so likely that compiling need not wait for a call."""
    if current.get().facts.example is not None or sizes.is_nonnegative(slack) or sizes.is_nonnegative(-1 - slack):
        return decide(slack)
    assume(slack)
    return True


def concrete(size: Size) -> int:
    """The value of a size, which the executable specialises on."""
    value = example_value(size)
    assume(size - value, exact=True)
    return value


def positive_or_concrete(size: Size) -> Size:
    """A size that varies is presumed positive. A call where it is not gets a variant for its very value."""
    return size if presume(size - 1) else concrete(size)


def _simpler(first: Size, second: Size) -> Size:
    return min(first, second, key=lambda size: (not isinstance(size, int), sizes.nesting(size)))


def same_size(first: Size, second: Size, message: str) -> Size:
    """Insist that two sizes are equal, and give the simpler. `message` has a `{}` for each."""
    require(first - second, message, first, second, exact=True)
    return _simpler(first, second)


def is_one(size: Size) -> bool:
    return size == 1 or (not isinstance(size, int) and size in current.get().facts.ones)


def broadcast_size(first: Size, second: Size, message: str) -> Size:
    """Two sizes that vary are taken to be equal, until a call comes where one of them is 1."""
    if is_one(first) or is_one(second) or first == second:
        return second if is_one(first) else first
    require((first - second) * (first - 1) * (second - 1), message, first, second, exact=True)
    facts = current.get().facts
    if facts.example is None or example_value(first - second) == 0:
        assume(first - second, exact=True)
        return _simpler(first, second)
    one, other = (first, second) if example_value(first) == 1 else (second, first)
    concrete(one)
    facts.ones.add(one)
    return other
