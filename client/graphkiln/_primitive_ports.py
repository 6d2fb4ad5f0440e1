"""A primitive as a graph of one op, whose ports have the argument indices as their ids."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._arrays import as_array
from ._checks import checked, checked_items
from ._tensors import BaseRemoteTensor
from .arguments import PRIMITIVE_DOMAIN, Arg, Part, argument_name
from .descriptors import FormatKind, MemoryDesc, SparseEncoding
from .errors import InvalidArguments
from .graph import Dim, Graph, LogicalTensor, Op, Operator
from .memory import Memory, describe, has_array_form, is_scipy_matrix
from .types import DataType, LayoutType

# What is said of an output: all of it, only its type, or nothing.
Wish = MemoryDesc | DataType | None

_SPARSE_PARTS = (Part.VALUES, Part.INDICES, Part.MORE_INDICES)


def checked_index(index: Any) -> int:
    if not isinstance(index, numbers.Integral) or not 0 < int(index) < Part.INDICES:
        raise InvalidArguments(f"{index!r} is not an argument index, such as Arg.SRC")
    return int(index)


class Request:
    """What a primitive is made from. An argument with the empty descriptor, or an input that is None, is absent."""

    def __init__(
        self, inputs: Mapping[int, Any], outputs: Mapping[int, Any] | Iterable[int], constants: Mapping[int, Any]
    ) -> None:
        if not isinstance(outputs, Mapping):
            outputs = dict.fromkeys(checked_items(outputs, numbers.Integral, "a primitive's outputs"))
        given = {**checked(constants, Mapping, "`constants`"), **checked(inputs, Mapping, "a primitive's inputs")}
        described = {checked_index(index): _described(index, value) for index, value in given.items()}
        wishes = {checked_index(index): _wish(index, value) for index, value in outputs.items()}
        # No op reads it: it is where the run keeps what lies between its kernels.
        self.owns_scratchpad = described.pop(Arg.SCRATCHPAD, MemoryDesc()) != MemoryDesc()
        self.absent = {index for index, wish in (*described.items(), *wishes.items()) if wish == MemoryDesc()}
        self.inputs = {index: desc for index, desc in described.items() if desc != MemoryDesc()}
        self.outputs = {index: wish for index, wish in wishes.items() if wish != MemoryDesc()}
        self.constants = {index: value for index, value in constants.items() if index in self.inputs}

    def input_ports(self, index: int) -> list[LogicalTensor]:
        part = Part.BEFORE if index in self.outputs else Part.VALUES
        return _ports(index, self.inputs[index], part, f"nnz_{index}")  # It takes any number of values.

    def output_ports(self, index: int) -> list[LogicalTensor]:
        wish = self.outputs[index]
        if isinstance(wish, MemoryDesc):
            return _ports(index, wish, Part.VALUES, wish.nnz)
        return [LogicalTensor(index, wish or DataType.undef, name=argument_name(index))]

    def graph(self, kind: str, attributes: Mapping[str, Any]) -> Graph:
        plain = {name: _plain(value) for name, value in attributes.items() if value is not None}
        if "post_ops" in plain:
            plain["post_ops"], plain["post_op_parameters"] = _post_ops(plain["post_ops"])
        for index, desc in (*self.inputs.items(), *self.outputs.items()):
            if isinstance(desc, MemoryDesc) and (desc.inner_blks or _is_matrix(desc)):
                plain[f"format_{index}"] = str(desc.encoding if _is_matrix(desc) else desc.tag)
                plain[f"dims_{index}"] = desc.shape
        operator = Operator(PRIMITIVE_DOMAIN, checked(kind, str, "a primitive's kind"), 1)
        inputs = [port for index in self.inputs for port in self.input_ports(index)]
        outputs = [port for index in self.outputs for port in self.output_ports(index)]
        graph = Graph([Op(0, operator, inputs, outputs, attributes=plain)])
        for index, value in self.constants.items():
            desc = self.inputs[index]
            buffers = buffers_of(index, describe(value, argument_name(index)) if desc.is_unresolved else desc, value)
            graph.constants.update(zip((port.id for port in self.input_ports(index)), buffers, strict=False))
        return graph


def _described(index: int, value: Any) -> MemoryDesc:
    return MemoryDesc() if value is None else describe(value, argument_name(index))


def _wish(index: int, value: Any) -> Wish:
    if isinstance(value, DataType | str):
        return DataType(value)
    return None if value is None else _described(index, value)


def _is_matrix(desc: MemoryDesc) -> bool:
    return desc.encoding in (SparseEncoding.csr, SparseEncoding.coo)


def _ports(index: int, desc: MemoryDesc, part: Part, nnz: Dim) -> list[LogicalTensor]:
    name = argument_name(index) + " as it was" * (part is Part.BEFORE)
    if _is_matrix(desc):
        buffers = desc.sparse_buffers(nnz)
        return [
            LogicalTensor(index + part + own, dtype, [length], name=f"{name}, buffer {number}")
            for number, (own, (dtype, length)) in enumerate(zip(_SPARSE_PARTS, buffers, strict=True))
        ]
    if desc.inner_blks:
        return [LogicalTensor(index + part, desc.dtype, desc.stored[0], name=name)]
    is_opaque = desc.format_kind is FormatKind.opaque
    layout = LayoutType.any if desc.is_unresolved else LayoutType.opaque if is_opaque else LayoutType.strided
    details: dict[str, Any] = {"strides": desc.strides, "layout_id": desc.layout_id, "name": name}
    return [LogicalTensor(index + part, desc.dtype, desc.dims, layout, **details)]


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, enum.Enum) and not isinstance(value, int) else value


def _post_ops(post_ops: Sequence[Any]) -> tuple[list[str], list[float]]:
    """Each is a name, or a name with one or two numbers."""
    names, parameters = [], list[float]()
    for post_op in checked_items(post_ops, str | tuple | list, "`post_ops`"):
        name, *given = [post_op] if isinstance(post_op, str) else post_op or [None]
        names.append(checked(name, str, "a post-op's name"))
        defaults = (1.0 if name in ("sum", "depthwise") else 0.0, 0.0)
        parameters += [*map(float, checked_items(given, numbers.Real, "a post-op")), *defaults[len(given) :]]
    return names, parameters


def buffers_of(index: int, desc: MemoryDesc, value: Any) -> Sequence[Any]:
    """What the argument's ports are given. An array stands for the logical tensor, whatever its own strides."""
    if is_scipy_matrix(value) and _is_matrix(desc):
        value = Memory.from_scipy(value, desc.encoding)
    if isinstance(value, Memory) or is_scipy_matrix(value):
        if not isinstance(value, Memory) or not _suits(value.desc, desc):
            given = describe(value, "")
            raise InvalidArguments(f"{argument_name(index)} is {desc}, but was given {given}; a reorder converts it")
        return value.stored()
    if desc.format_kind is FormatKind.host_scalar and not isinstance(value, BaseRemoteTensor):
        return [as_array(value, argument_name(index), desc.dtype.numpy).reshape(-1)]
    if not has_array_form(desc) and desc.format_kind is not FormatKind.opaque:
        raise InvalidArguments(f"{argument_name(index)} is {desc}, so it needs a Memory; a reorder makes one")
    return [value]


def _suits(given: MemoryDesc, desc: MemoryDesc) -> bool:
    if _is_matrix(desc):
        return (given.encoding, given.dims, given.dtype) == (desc.encoding, desc.dims, desc.dtype)
    # Where dims vary, the port checks them.
    return given == desc if desc.is_fixed else (given.format_kind, given.tag) == (desc.format_kind, desc.tag)
