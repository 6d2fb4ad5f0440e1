"""An op is one function. Its signature is its schema, and its docstring is its reference.

Positional parameters are inputs and keyword parameters are attributes. Two keywords are not: `output_count`
is told how many outputs the op has, and `result_type` is described below.

No op computes in f16 or bf16. Such an input is widened to f32, and the f32 results are rounded once, to the type of the
first input that is a float of 16 bits or more. An op that takes `result_type` is told that type, and rounds its
results itself. An input that may have any type at all is only moved, so it is left alone.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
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
from graphkiln_kernels.ir import storage
from graphkiln_kernels.ir.scalars import F32, DType

from .library.arithmetic import cast
from .library.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Types: TypeAlias = Collection[DataType]

HALVES = (DataType.f16, DataType.bf16)
_NOT_ATTRIBUTES = ("output_count", "result_type")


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
    result_types: Types = ()  # What the first output may be declared as, to choose the type of the result.

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function, eval_str=True).parameters.values())

    @property
    def inputs(self) -> list[inspect.Parameter]:
        return [parameter for parameter in self._parameters if parameter.kind is not parameter.KEYWORD_ONLY]

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        keywords = (parameter for parameter in self._parameters if parameter.kind is parameter.KEYWORD_ONLY)
        return {parameter.name: parameter for parameter in keywords if parameter.name not in _NOT_ATTRIBUTES}

    def check(self, op: Op) -> None:
        """The rules that need no shapes: ports, declared types and attributes."""
        inputs = self.inputs
        variadic = bool(inputs) and inputs[-1].kind is inspect.Parameter.VAR_POSITIONAL
        if len(op.inputs) > len(inputs) and not variadic:
            raise InvalidGraphOp(f"takes at most {len(inputs)} inputs, but has {len(op.inputs)}")
        for number in range(max(len(inputs), len(op.inputs))):
            parameter = inputs[min(number, len(inputs) - 1)]
            # Where optional inputs come first, there need be none of the variadic ones.
            spare = number == len(inputs) - 1 >= len(op.inputs) and variadic and inputs[0].default is None
            if (
                parameter.default is parameter.empty
                and not spare
                and (number >= len(op.inputs) or op.inputs[number] is None)
            ):
                raise InvalidGraphOp(f"input {number} ({parameter.name}) is missing")
        if len(op.outputs) not in self.outputs or not any(op.outputs):
            many = f"from {self.outputs[0]} to {self.outputs[-1]}"
            allowed = many if len(self.outputs) > 3 else " or ".join(map(str, self.outputs))
            raise InvalidGraphOp(f"must have {allowed} outputs, but has {len(op.outputs)}")
        self.check_types([port.dtype if port else DataType.undef for port in op.inputs], InvalidGraphOp)
        self.arguments(op)

    def _port(self, number: int) -> tuple[str, Types]:
        """An input's name, and what it may be."""
        name = self.inputs[min(number, len(self.inputs) - 1)].name
        return name, self.port_types.get(name, self.types)

    def _widens(self, number: int, dtype: DataType) -> bool:
        return dtype in HALVES and len(self._port(number)[1]) < len(DataType)

    def check_types(self, dtypes: Sequence[DataType], error: type[Error]) -> None:
        for number, dtype in enumerate(dtypes):
            name, allowed = self._port(number)
            if dtype is not DataType.undef and dtype not in allowed:
                raise error(f"input {number} ({name}) is {dtype.name}, not one of {', '.join(t.name for t in allowed)}")
        # The op would see no difference between these, once they were widened.
        alike = {number: dtype for number, dtype in enumerate(dtypes) if self._port(number)[0] not in self.port_types}
        floats = [dtype.name for dtype in (DataType.f32, *HALVES) if dtype in alike.values()]
        if len(floats) > 1 and any(itertools.starmap(self._widens, alike.items())):
            raise error(f"the inputs must share one type, but are {' and '.join(floats)}")

    def arguments(self, op: Op) -> dict[str, Any]:
        attributes = self.attributes
        if unknown := sorted(op.attributes.keys() - attributes.keys()):
            raise InvalidGraphOp(f"has no attribute {unknown[0]!r}; it takes {', '.join(attributes) or 'none'}")
        for name, parameter in attributes.items():
            if name not in op.attributes and parameter.default is parameter.empty:
                raise InvalidGraphOp(f"attribute {name} is missing")
        return {name: _convert(name, value, attributes[name].annotation) for name, value in op.attributes.items()}

    def apply(self, op: Op, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        widened = [cast(x, F32) if x and self._widens(n, DataType.of(x.dtype)) else x for n, x in enumerate(inputs)]
        result_type = self._result_type(op, inputs)
        facts = {"output_count": len(op.outputs), "result_type": result_type}
        wanted = {parameter.name: facts[parameter.name] for parameter in self._parameters if parameter.name in facts}
        results = self.function(*widened, **self.arguments(op), **wanted)
        results = results if isinstance(results, tuple) else (results,)
        if "result_type" in wanted:
            # The op has rounded what it must. Its statistics are rounded too, if they are declared so.
            rounded = [n for n, port in enumerate(op.outputs) if n and port and port.dtype is DataType.of(result_type)]
        else:
            rounded = list(range(len(results))) if any(map(operator.is_not, inputs, widened)) else []
        return tuple(cast(x, result_type) if n in rounded and x.dtype == F32 else x for n, x in enumerate(results))

    def _result_type(self, op: Op, inputs: Sequence[Tensor | None]) -> DType:
        if self.result_types and (declared := op.outputs[0]) and declared.dtype in self.result_types:
            return declared.dtype.numpy
        dtypes = [x.dtype for x in inputs if x]
        floats = [dtype for dtype in dtypes if storage.is_float(dtype) and dtype.itemsize > 1]
        return (*floats, *dtypes, F32)[0]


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
    key: OpKind | tuple[str, str],
    types: Types,
    port_types: Mapping[str, Types],
    outputs: int | range,
    kind: type[Schema] = Schema,
    **fields: Any,
) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        counts = range(outputs, outputs + 1) if isinstance(outputs, int) else outputs
        SCHEMAS[key].append(kind(function, types, port_types, counts, **fields))
        return function

    return add


def find_schema(kind: OpKind | Operator) -> Schema | None:
    """None for an op that this server cannot run."""
    if isinstance(kind, OpKind):
        return next(iter(SCHEMAS.get(kind, ())), None)
    versions = (schema for schema in SCHEMAS.get((kind.domain, kind.name), ()) if schema.since <= kind.version)
    return max(versions, key=lambda schema: schema.since, default=None)
