"""An op is one function. Its signature is its schema, and its docstring is its reference.

Positional parameters are inputs and keyword parameters are attributes. The exception is the keyword
`output_count`, which is told how many outputs the op has.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np

from graphkiln.errors import Error, InvalidGraphOp
from graphkiln.graph import Op, Operator
from graphkiln.types import DataType, OpKind

from .library.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Types: TypeAlias = Collection[DataType]

OUTPUT_COUNT = "output_count"


@dataclass(frozen=True)
class AtLeast:
    """Marks an attribute whose numbers have a lower limit."""

    limit: int


Integers: TypeAlias = tuple[int, ...]
Pads: TypeAlias = Annotated[Integers, AtLeast(0)]
Steps: TypeAlias = Annotated[Integers, AtLeast(1)]
Count: TypeAlias = Annotated[int, AtLeast(1)]


@dataclass(frozen=True)
class Schema:
    function: Callable[..., Any]
    types: Types  # What the inputs may be, unless `port_types` says otherwise.
    port_types: Mapping[str, Types]
    outputs: range
    since: int = 1

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    @property
    def inputs(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self._parameters if parameter.kind is not parameter.KEYWORD_ONLY]

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        keywords = (parameter for parameter in self._parameters if parameter.kind is parameter.KEYWORD_ONLY)
        return {parameter.name: parameter for parameter in keywords if parameter.name != OUTPUT_COUNT}

    def check(self, op: Op) -> None:
        """The rules that need no shapes: ports, declared types and attributes."""
        inputs = self.inputs
        variadic = bool(inputs) and inputs[-1].kind is inspect.Parameter.VAR_POSITIONAL
        if len(op.inputs) > len(inputs) and not variadic:
            raise InvalidGraphOp(f"takes at most {len(inputs)} inputs, but has {len(op.inputs)}")
        for number in range(max(len(inputs), len(op.inputs))):
            parameter = inputs[min(number, len(inputs) - 1)]
            if parameter.default is parameter.empty and (number >= len(op.inputs) or op.inputs[number] is None):
                raise InvalidGraphOp(f"input {number} ({parameter.name}) is missing")
        if len(op.outputs) not in self.outputs or (op.outputs and op.outputs[0] is None):
            many = f"from {self.outputs[0]} to {self.outputs[-1]}"
            allowed = many if len(self.outputs) > 3 else " or ".join(map(str, self.outputs))
            raise InvalidGraphOp(f"must have {allowed} outputs, but has {len(op.outputs)}")
        self.check_types([port.dtype if port else DataType.undef for port in op.inputs], InvalidGraphOp)
        self.arguments(op)

    def check_types(self, dtypes: Sequence[DataType], error: type[Error]) -> None:
        inputs = self.inputs
        for number, dtype in enumerate(dtypes):
            name = inputs[min(number, len(inputs) - 1)].name
            allowed = self.port_types.get(name, self.types)
            if dtype is not DataType.undef and dtype not in allowed:
                raise error(f"input {number} ({name}) is {dtype.name}, not one of {', '.join(t.name for t in allowed)}")

    def arguments(self, op: Op) -> dict[str, Any]:
        attributes = self.attributes
        if unknown := sorted(op.attributes.keys() - attributes.keys()):
            raise InvalidGraphOp(f"has no attribute {unknown[0]!r}; it takes {', '.join(attributes) or 'none'}")
        for name, parameter in attributes.items():
            if name not in op.attributes and parameter.default is parameter.empty:
                raise InvalidGraphOp(f"attribute {name} is missing")
        return {name: _convert(name, value, attributes[name].annotation) for name, value in op.attributes.items()}

    def apply(self, op: Op, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        arguments = self.arguments(op)
        if any(parameter.name == OUTPUT_COUNT for parameter in self._parameters):
            arguments[OUTPUT_COUNT] = len(op.outputs)
        results = self.function(*inputs, **arguments)
        return results if isinstance(results, tuple) else (results,)


def _convert(name: str, value: Any, annotation: Any) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return _convert(name, value, parts[0])
    if origin is Annotated:
        converted = _convert(name, value, parts[0])
        if np.min(converted, initial=parts[1].limit) < parts[1].limit:
            raise InvalidGraphOp(f"attribute {name} must be at least {parts[1].limit}, but is {value}")
        return converted
    if origin is Literal:
        if not isinstance(value, type(parts[0])) or value not in parts:
            raise InvalidGraphOp(f"attribute {name} must be one of {', '.join(map(repr, parts))}, but is {value!r}")
        return value
    if origin is tuple and isinstance(value, tuple):
        return tuple(_convert(name, item, parts[0]) for item in value)
    if annotation is float and type(value) is int:
        return float(value)
    if type(value) is not (origin or annotation):
        wanted = f"a list of {parts[0].__name__}" if origin is tuple else (origin or annotation).__name__
        raise InvalidGraphOp(f"attribute {name} must be {wanted}, but is {type(value).__name__}")
    return value


SCHEMAS: defaultdict[OpKind | tuple[str, str], list[Schema]] = defaultdict(list)


def register(
    key: OpKind | tuple[str, str], types: Types, port_types: Mapping[str, Types], outputs: int | range, since: int = 1
) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        counts = range(outputs, outputs + 1) if isinstance(outputs, int) else outputs
        SCHEMAS[key].append(Schema(function, types, port_types, counts, since))
        return function

    return add


def find_schema(kind: OpKind | Operator) -> Schema | None:
    """None for an op that this server cannot run."""
    if isinstance(kind, OpKind):
        return next(iter(SCHEMAS.get(kind, ())), None)
    versions = (schema for schema in SCHEMAS.get((kind.domain, kind.name), ()) if schema.since <= kind.version)
    return max(versions, key=lambda schema: schema.since, default=None)
