"""A whole program, and the ways to walk and rewrite one."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from . import scalars
from .sizes import Size, Symbol, Symbolic, evaluate
from .tensors import Input, Tensor

AnyTensor = TypeVar("AnyTensor", bound=Tensor)


# The most elements that an input may have, for its values to be sizes.
WATCHED_ELEMENTS = 256
# The port of the random bits that a program may read. No tensor of a graph has this id.
ENTROPY_PORT = -1


@dataclass(frozen=True)
class Guard:
    """A relation between sizes that could not be proved, and is checked on each call.

    With no message it is only an assumption: a call that breaks it needs another program.
    """

    slack: Size
    exact: bool  # The slack must be zero, and not only at least zero.
    op_label: str = ""
    message: str | None = None  # A format string for `subjects`.
    subjects: tuple[Size, ...] = ()

    def holds(self, values: dict[Symbolic, int]) -> bool:
        slack = evaluate(self.slack, values)
        return slack == 0 if self.exact else slack >= 0

    def explain(self, values: dict[Symbolic, int]) -> str:
        return (self.message or "").format(*(evaluate(subject, values) for subject in self.subjects))


@dataclass(frozen=True)
class Watch:
    """An element of an input, whose bits are bound to a symbol on each call."""

    port: int
    element: int
    negated: bool = False

    @property
    def symbol(self) -> Symbol:
        return Symbol(f"?{'-' * self.negated}{self.port}[{self.element}]")

    def read(self, data: bytes, dtype: scalars.DType) -> int:
        bits = data[self.element * dtype.itemsize :][: dtype.itemsize]
        return int.from_bytes(bits, "little", signed=dtype.kind == "i") * (-1 if self.negated else 1)


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    outputs: Mapping[int, Tensor]  # By port.
    guards: tuple[Guard, ...] = ()
    watches: tuple[Watch, ...] = ()

    @functools.cached_property
    def tensors(self) -> list[Tensor]:
        """All that the outputs need, each after its operands."""
        return in_order(self.outputs.values())

    @functools.cached_property
    def users(self) -> Mapping[Tensor, list[Tensor]]:
        found = defaultdict(list)
        for tensor in self.tensors:
            for operand in tensor.operands:
                found[operand].append(tensor)
        return found

    def rewritten(self, rule: Callable[[Tensor, Tensor], Tensor]) -> Program:
        """Replace each tensor by `rule(original, current)`, where `current` has the new operands."""
        replacements: dict[Tensor, Tensor] = {}
        for tensor in self.tensors:
            replacements[tensor] = rule(tensor, with_operands(tensor, replacements))
        return dataclasses.replace(self, outputs={port: replacements[t] for port, t in self.outputs.items()})


def with_operands(tensor: AnyTensor, replacements: Mapping[Tensor, Tensor]) -> AnyTensor:
    """`tensor`, reading the same positions of other tensors."""
    if all(replacements.get(operand, operand) is operand for operand in tensor.operands):
        return tensor

    def redirect(load: scalars.Load) -> scalars.Scalar:
        return scalars.Load(replacements.get(load.tensor, load.tensor), load.position)

    return tensor.rewritten(lambda expression: scalars.rewrite_loads(expression, redirect))


def in_order(results: Iterable[Tensor]) -> list[Tensor]:
    """A depth-first order. It keeps its own stack, as graphs are deeper than Python's."""
    ordered: list[Tensor] = []
    seen: set[Tensor] = set()
    stack: list[tuple[Tensor, bool]] = [(tensor, False) for tensor in reversed(list(results))]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            ordered.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend((operand, False) for operand in reversed(tensor.operands))
    return ordered
