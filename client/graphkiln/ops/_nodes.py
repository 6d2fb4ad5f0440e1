"""What a tensor remembers of how it was made. Ids are given out only when a graph is asked for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..graph import LogicalTensor, Operator
from ..types import OpKind

# Orders values and nodes by when they were made.
clock = itertools.count().__next__


@dataclass(eq=False)
class Value:
    """An op's result, a constant, or else an input."""

    description: LogicalTensor  # Its id means nothing.
    data: NDArray[Any] | None = None
    producer: Node | None = None
    made: int = field(default_factory=clock)


@dataclass(eq=False)
class Node:
    kind: OpKind | Operator
    name: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value | None]
    attributes: dict[str, Any]
    made: int = field(default_factory=clock)

    def __post_init__(self) -> None:
        for value in filter(None, self.outputs):
            value.producer = self

    def reads(self) -> Iterator[Value]:
        """Its inputs, and the values from outside that its bodies use."""
        yield from filter(None, self.inputs)
        for body in self.attributes.values():
            if isinstance(body, Body):
                used = (*body.outputs, *(value for node in body.nodes for value in node.reads()))
                own = {*body.inputs, *(value for node in body.nodes for value in node.outputs)}
                yield from (value for value in used if value not in own)


@dataclass(frozen=True)
class Body:
    """A branch, or a loop's step."""

    inputs: Sequence[Value]
    nodes: Sequence[Node]
    outputs: Sequence[Value]


def ancestry(results: Iterable[Value], since: int = 0) -> tuple[list[Value], list[Node]]:
    """The values that these are computed from, and the nodes on the way, oldest first. Older nodes are not entered."""
    sources: set[Value] = set()
    nodes: set[Node] = set()
    pending = list(results)
    while pending:
        value = pending.pop()
        if value.producer is None or value.producer.made < since:
            sources.add(value)
        elif value.producer not in nodes:
            nodes.add(value.producer)
            pending += value.producer.reads()
    return sorted(sources, key=lambda value: value.made), sorted(nodes, key=lambda node: node.made)
