"""The rules that oneDNN applies in `add_op`, beyond those that a signature states. None needs an inferred shape."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphkiln.errors import Error, InvalidDataType, InvalidGraphOp
from graphkiln.graph import LogicalTensor, Op
from graphkiln.types import DataType

from ..library.tensor import Tensor
from ..schema import Function, Schema, Types


@dataclass(frozen=True)
class Rule:
    claim: str
    holds: Callable[..., Any]
    of_types: bool


def rule(claim: str, holds: Callable[..., Any], *, of_types: bool = False) -> Callable[[Function], Function]:
    """`holds` takes, by name, any of the op's attributes and inputs, `result`, `input_count` and `output_count`.

    A port comes as its description, or as None if it is absent.
    """

    def add(function: Function) -> Function:
        vars(function).setdefault("rules", []).append(Rule(claim, holds, of_types))
        return function

    return add


def type_rule(claim: str, holds: Callable[..., Any]) -> Callable[[Function], Function]:
    """Like `rule`, but ports come as their types. It waits until they are all known."""
    return rule(claim, holds, of_types=True)


@dataclass(frozen=True)
class Kind(Schema):
    """Outputs have the type that the inputs share, unless `result_types` or `side_types` says otherwise."""

    side_types: Types = ()  # What the outputs after the first may be.

    def is_shaped_by_data(self, op: Op) -> bool:
        """Whether an input's values set the shape of a result, which a compile then cannot report."""
        return False

    def check(self, op: Op) -> None:
        super().check(op)
        self._check_rules(op, InvalidGraphOp)

    def apply(self, op: Op, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        # Only now are the types known that were inferred, or that a compile has replaced.
        actual = [LogicalTensor(0, DataType.of(x.dtype)) if x else None for x in inputs]
        self._check_rules(replace(op, inputs=actual), InvalidDataType)
        return super().apply(op, inputs)

    def _check_rules(self, op: Op, error: type[Error]) -> None:
        self.check_port_types(op, error)
        ports = dict(itertools.zip_longest((parameter.name for parameter in self.inputs), op.inputs))
        facts = {name: parameter.default for name, parameter in self.attributes.items()} | self.arguments(op)
        facts |= ports | {"result": op.outputs[0], "input_count": len(op.inputs), "output_count": len(op.outputs)}
        for each in getattr(self.function, "rules", ()):
            given = {name: facts[name] for name in inspect.signature(each.holds).parameters}
            if each.of_types:
                given = {name: x.dtype if isinstance(x, LogicalTensor) else x for name, x in given.items()}
                if any(x is None or x is DataType.undef for x in given.values()):
                    continue
            if not each.holds(**given):
                found = ", ".join(f"{name} is {'absent' if x is None else x}" for name, x in given.items())
                raise error(f"{each.claim}, but {found}")

    def check_port_types(self, op: Op, error: type[Error]) -> None:
        alike = (port for number, port in enumerate(op.inputs) if self._port(number)[0] not in self.port_types)
        shared = [port.dtype for port in alike if port and port.dtype is not DataType.undef][:1] or self.types
        for number, port in enumerate(op.outputs):
            allowed = (self.side_types if number else self.result_types) or shared
            if port and port.dtype not in (DataType.undef, *allowed):
                raise error(f"output {number} is {port.dtype}, not {' or '.join(map(str, allowed))}")
