"""From tensors to a graph, and from a graph back to tensors."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from .._arrays import Data
from .._checks import checked
from ..errors import InvalidArguments
from ..graph import Graph, LogicalTensor, Op, PortKey
from ._nodes import Body, Node, Value, ancestry
from ._tensor import Tensor, constant, identity

Item = TypeVar("Item")


def graph(outputs: Mapping[str, Tensor] | None = None, /, **more_outputs: Tensor) -> Graph:
    """The graph that computes these outputs, which it keys by their names. It has only the inputs that they need."""
    named = {**checked({} if outputs is None else outputs, Mapping, "a graph's outputs, by name,"), **more_outputs}
    if not named:
        raise InvalidArguments("a graph needs outputs, as in ops.graph(y=tensor)")
    names: dict[Value, str] = {}
    for name, tensor in named.items():
        value = checked(tensor, Tensor, f"the output {name!r}").value
        if value.producer is None or value in names:
            value = identity(tensor)
        names[value] = checked(name, str, "an output's name")
    results = list(names)
    sources, nodes = ancestry(results)
    inputs = [value for value in sources if value.data is None]
    names |= {value: value.description.name for value in inputs}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InvalidArguments(f"two ports are both named {repeated[0]!r}")

    writer = _Writer(names)
    built = writer.graph(Body(inputs, nodes, results))
    built.constants = {writer.tensor(value).id: value.data for value in sources if value.data is not None}
    return built


class _Writer:
    """Numbers values and nodes as it meets them."""

    def __init__(self, ports: Mapping[Value, str]) -> None:
        self._ports, self._taken = ports, set(ports.values())
        self._tensors: dict[Value, LogicalTensor] = {}
        self._op_ids = itertools.count()

    def tensor(self, value: Value) -> LogicalTensor:
        if value not in self._tensors:
            own = value.description.name
            name = self._ports.get(value, "" if own in self._taken else own)
            self._taken.add(name)
            self._tensors[value] = dataclasses.replace(value.description, id=len(self._tensors), name=name)
        return self._tensors[value]

    def graph(self, body: Body) -> Graph:
        inputs, ops = list(map(self.tensor, body.inputs)), list(map(self._op, body.nodes))
        return Graph(ops, inputs=inputs, outputs=map(self.tensor, body.outputs))

    def _op(self, node: Node) -> Op:
        inputs, outputs = ([self.tensor(x) if x else None for x in side] for side in (node.inputs, node.outputs))
        attributes = {name: self.graph(a) if isinstance(a, Body) else a for name, a in node.attributes.items()}
        return Op(next(self._op_ids), node.kind, inputs, outputs, name=node.name, attributes=attributes)


def include(model: Graph, inputs: Mapping[Any, Tensor | Data] | None = None) -> dict[Any, Tensor]:
    """A graph's tensors by name or id, to build on: its inputs, its outputs, and those between.

    `inputs` puts tensors or arrays in the place of some. The graph itself is left as it is.
    """
    known = _ByKey(model, {tensor.key: tensor for tensor in checked(model, Graph, "the model").tensors().values()})
    reader = _Reader(model.constants)
    for key, given in (inputs or {}).items():
        reader.replaced[known[key].id] = (given if isinstance(given, Tensor) else constant(given)).value
    for port in model.ports()[0]:
        reader.own(dataclasses.replace(port, name=str(port.key)))  # Its id is about to change.
    reader.body(model)
    return _ByKey(model, {key: Tensor(reader.value(tensor)) for key, tensor in known.items()})


class _ByKey(dict[Any, Item]):
    def __init__(self, model: Graph, items: Mapping[PortKey, Item]) -> None:
        super().__init__(items)
        self._ports = [tensor.key for side in model.ports() for tensor in side]

    def __missing__(self, key: PortKey) -> Item:
        raise InvalidArguments(f"the model has no tensor {key!r}; its ports are {self._ports}")


class _Reader:
    def __init__(self, constants: Mapping[int, Any]) -> None:
        self._constants = constants
        self._values: dict[int, Value] = {}
        self.replaced: dict[int, Value] = {}

    def value(self, tensor: LogicalTensor) -> Value:
        return self.replaced.get(tensor.id) or self.own(tensor)

    def own(self, tensor: LogicalTensor) -> Value:
        if tensor.id not in self._values:
            self._values[tensor.id] = Value(tensor, self._constants.get(tensor.id))
        return self._values[tensor.id]

    def body(self, source: Graph) -> Body:
        inputs = list(map(self.value, source.inputs))
        return Body(inputs, list(map(self._node, source.ops)), list(map(self.value, source.outputs)))

    def _node(self, op: Op) -> Node:
        attributes = {name: self.body(a) if isinstance(a, Graph) else a for name, a in op.attributes.items()}
        inputs = [self.value(x) if x else None for x in op.inputs]
        outputs = [self.own(x) if x else None for x in op.outputs]
        return Node(op.kind, op.name, inputs, outputs, attributes)
