"""A primitive is one function, as any op is. What differs is how its ports are found.

A positional parameter is named after the argument that it takes, which comes as f32 with its scales
and zero points applied. The keyword `arguments` gives the rest. The result is a mapping from indices, and only
the outputs that were asked for are computed.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphkiln.arguments import PRIMITIVE_DOMAIN, Arg, Part, PropKind, argument_name, split_port
from graphkiln.errors import Error, InvalidArguments, InvalidDataType, InvalidGraphOp, Unimplemented
from graphkiln.graph import LogicalTensor, Op
from graphkiln.types import DataType
from graphkiln_kernels.ir.scalars import U8

from ..library.tensor import Tensor, full
from ..schema import Function, Schema, register
from .arguments import Arguments
from .finishing import converted, with_post_ops
from .storage import Storage, Value

Results: TypeAlias = Mapping[int, Value]

_TYPES = tuple(dtype for dtype in DataType if dtype.number <= DataType.s64.number and dtype is not DataType.f64)
# The propagation kinds that go with each ending of a name.
_PASSES = {
    "_forward": (PropKind.forward_training, PropKind.forward_inference),
    "_backward": (PropKind.backward, PropKind.backward_data),
    "_backward_data": (PropKind.backward_data,),
    "_backward_weights": (PropKind.backward_weights, PropKind.backward_bias),
}
_WEIGHT_GRADIENTS = (*range(Arg.DIFF_WEIGHTS, Arg.DIFF_WEIGHTS_3 + 1), Arg.DIFF_SCALE, Arg.DIFF_SHIFT)
_NOT_PRODUCED: dict[PropKind, Sequence[int]] = {
    PropKind.forward_inference: (Arg.WORKSPACE, Arg.MEAN, Arg.VARIANCE),
    PropKind.backward_data: (*_WEIGHT_GRADIENTS, Arg.DIFF_BIAS),
    PropKind.backward_bias: _WEIGHT_GRADIENTS,
}


def _shared_attributes(
    *, prop_kind: str = "", post_ops: tuple[str, ...] = (), post_op_parameters: tuple[float, ...] = ()
) -> None:
    """Those that every primitive takes."""


_SHARED = Schema(_shared_attributes, (), {}, range(0))


@dataclass(frozen=True)
class Primitive(Schema):
    name: str = ""

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {name: parameter for name, parameter in super().attributes.items() if name != "arguments"}

    def _sorted_attributes(self, op: Op) -> tuple[dict[str, Any], dict[str, Any], dict[int, Storage]]:
        """Its own, the shared ones, and those that say how arguments are stored."""
        own = dict(op.attributes)
        indices = {split_port(port.id)[0] for port in (*op.inputs, *op.outputs) if port}
        storages = {index: storage for index in indices if (storage := Storage.take(index, own))}
        shared = {name: own.pop(name) for name in _SHARED.attributes if name in own}
        try:
            own = self.arguments(dataclasses.replace(op, attributes=own))
            return own, _SHARED.arguments(dataclasses.replace(op, attributes=shared)), storages
        except InvalidGraphOp as error:
            raise InvalidArguments(str(error)) from None

    def check(self, op: Op) -> None:
        if not op.outputs or not all((*op.inputs, *op.outputs)):
            raise InvalidArguments("it needs an output, and has no place for a port that is left out")
        if kind := self._sorted_attributes(op)[1].get("prop_kind"):
            allowed = next((kinds for ending, kinds in _PASSES.items() if self.name.endswith(ending)), ())
            if PropKind(kind) not in allowed:
                raise InvalidArguments(f"prop_kind must be {' or '.join(map(str, allowed)) or 'left out'}, not {kind}")
            for port in op.outputs:
                if port and port.id in _NOT_PRODUCED.get(PropKind(kind), ()):
                    raise InvalidArguments(f"{kind} gives no {argument_name(port.id)}")
        self.check_types([port.dtype for port in (*op.inputs, *op.outputs) if port], InvalidDataType)

    def check_types(self, dtypes: Sequence[DataType], error: type[Error]) -> None:
        if foreign := [dtype for dtype in dtypes if dtype not in self.types]:
            raise error(f"primitives take no {foreign[0]}; the usual type is f32")

    def apply(self, op: Op, inputs: Sequence[Tensor | None]) -> tuple[Tensor, ...]:
        own, shared, storages = self._sorted_attributes(op)
        arguments = Arguments(op, inputs, storages)
        if any(parameter.name == "arguments" for parameter in self._parameters):
            own["arguments"] = arguments
        results = dict(self.function(*(_input(parameter, arguments) for parameter in self.inputs), **own))
        results |= with_post_ops(results, arguments, shared.get("post_ops", ()), shared.get("post_op_parameters", ()))
        if self.name.endswith("_forward"):
            results.setdefault(Arg.WORKSPACE, full([0], 0, U8))

        ports, buffers = list(filter(None, op.outputs)), dict[int, Tensor]()
        for port in (port for port in ports if split_port(port.id)[1] is Part.VALUES):
            if port.id not in results:
                raise InvalidArguments(
                    f"it gives {', '.join(map(argument_name, results))}, and no {argument_name(port.id)}"
                )
            buffers |= _stored(converted(results[port.id], port, arguments), port, storages.get(port.id))
        if buffers.keys() != {port.id for port in ports}:
            raise InvalidArguments("a sparse output has three buffers, and any other has one")
        _refuse_unread(arguments)
        return tuple(buffers[port.id] for port in ports)


def _input(parameter: inspect.Parameter, arguments: Arguments) -> Value | None:
    index = Arg[parameter.name.upper()]
    if parameter.annotation == Value and (value := arguments.real_value(index)):
        return value
    return arguments.needed(index) if parameter.default is parameter.empty else arguments.real(index)


def _stored(value: Value, port: LogicalTensor, storage: Storage | None) -> dict[int, Tensor]:
    if storage:
        return {port.id + part: tensor for part, tensor in storage.store(value).items()}
    return {port.id: value if isinstance(value, Tensor) else value.dense()}


def _refuse_unread(arguments: Arguments) -> None:
    if Arg.WORKSPACE in arguments.unread and (workspace := arguments.stored(Arg.WORKSPACE)) and workspace.shape != (0,):
        raise InvalidArguments(f"its WORKSPACE is empty, and not {workspace}")
    if Arg.HINT_MAX_GROUP_SIZE in arguments.unread:
        raise Unimplemented("HINT_MAX_GROUP_SIZE is for oneDNN's experimental grouped memory, which is not supported")
    if arguments.unread:
        raise InvalidArguments(f"it has no use for the input {argument_name(split_port(min(arguments.unread))[0])}")


def primitive(function: Function) -> Function:
    """Registers it under its own name, which is that of oneDNN's C++ class."""
    return named(function.__name__)(function)


def named(name: str) -> Callable[[Function], Function]:
    return register((PRIMITIVE_DOMAIN, name), _TYPES, {}, range(0), Primitive, name=name)
