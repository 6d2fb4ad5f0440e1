"""Memories: a descriptor with its buffers."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import strides
from ._arrays import as_array
from ._checks import checked
from ._tensors import BaseRemoteTensor
from .descriptors import FormatKind, MemoryDesc, SparseEncoding
from .errors import InvalidArguments, InvalidDataType
from .graph import LogicalTensor
from .types import DataType

Buffer: TypeAlias = "NDArray[Any] | BaseRemoteTensor"

_DENSE = (FormatKind.blocked, FormatKind.host_scalar)


class Memory:
    """It wraps the buffers that it is given, without copying or clearing them. With none, it has new ones of zeros.

    A buffer is bytes or a contiguous array, laid out as oneDNN would. It may also be a resident tensor
    of the shape `desc.stored[0]`, as an opaque memory's always is, once a primitive has filled it.
    """

    def __init__(self, desc: MemoryDesc, *buffers: Any) -> None:
        self.desc = checked(desc, MemoryDesc, "a memory's descriptor")
        kind = desc.format_kind
        if desc.is_unresolved:
            raise InvalidArguments(f"{desc} cannot back a memory: use the descriptor that a primitive's `query` gives")
        if kind is FormatKind.opaque and not all(isinstance(buffer, BaseRemoteTensor) for buffer in buffers):
            raise InvalidArguments(f"{desc} stays on the server, so only a reorder can fill it")
        dtypes = [dtype for dtype, _ in desc.sparse_buffers(0)] if kind is FormatKind.sparse else [desc.dtype]
        dtypes *= kind is not FormatKind.undef and (kind is not FormatKind.opaque or bool(buffers))
        buffers = buffers or tuple(strides.zero_bytes(desc.get_size(number)).data for number in range(len(dtypes)))
        if len(buffers) != len(dtypes):
            raise InvalidArguments(f"{desc} has {len(dtypes)} buffers, but {len(buffers)} were given")
        self.buffers: tuple[Buffer, ...] = tuple(map(_flat, buffers, dtypes))
        if kind is FormatKind.host_scalar:
            self.buffers = (np.array(self.buffers[0]),)
        is_here = kind in _DENSE and isinstance(self.buffers[0], np.ndarray)
        if is_here and (count := self.buffers[0].shape[0] * (1 + self.is_packed)) < desc.reach:
            raise InvalidArguments(f"{desc} needs a buffer of {desc.reach} elements, but was given {count}")

    @staticmethod
    def host_scalar(value: float, dtype: DataType | str = DataType.f32) -> Memory:
        memory = Memory(MemoryDesc.host_scalar(dtype))
        memory.value = value
        return memory

    @staticmethod
    def from_scipy(matrix: Any, encoding: SparseEncoding | str | None = None) -> Memory:
        """One of SciPy's sparse matrices or arrays. CSR and COO share its buffers, and other formats become CSR."""
        chosen = SparseEncoding(encoding or ("coo" if matrix.format == "coo" else "csr"))
        desc = MemoryDesc.sparse(matrix.shape, DataType.of(matrix.dtype), chosen)
        matrix = matrix.asformat(chosen.name)
        indices = (matrix.indices, matrix.indptr) if chosen is SparseEncoding.csr else (matrix.row, matrix.col)
        # An index that s32 cannot hold must stay out of range, and not wrap around.
        narrow = (x if x.dtype == np.int32 else x.clip(-1, 2**31 - 1).astype(np.int32) for x in indices)
        buffers = map(np.ascontiguousarray, (matrix.data, *narrow))
        return Memory(MemoryDesc.sparse(desc.shape, desc.dtype, chosen, len(matrix.data)), *buffers)

    @property
    def value(self) -> Any:
        """A host scalar's."""
        return self._scalar()[0]

    @value.setter
    def value(self, value: float) -> None:
        scalar = self._scalar()
        try:
            scalar[0] = value
        except (OverflowError, TypeError, ValueError) as error:
            raise InvalidArguments(f"{self.desc} cannot hold {value!r}: {error}") from None

    def _scalar(self) -> NDArray[Any]:
        if self.desc.format_kind is not FormatKind.host_scalar:
            raise InvalidArguments(f"only a host scalar has a value, and this is {self.desc}")
        return self.numpy()

    @property
    def is_packed(self) -> bool:
        """Whether its first buffer has two elements in each byte, the first in the low half."""
        return bool(self.buffers) and isinstance(self.buffers[0], np.ndarray) and _has_four_bits(self.desc.dtype)

    def _elements(self) -> Buffer:
        if not self.is_packed:
            return self.buffers[0]
        pairs = np.asarray(self.buffers[0])
        return np.stack([pairs & 15, pairs >> 4], -1).reshape(-1).view(self.desc.dtype.numpy)

    def _arranged(self, elements: Buffer) -> Buffer:
        if isinstance(elements, BaseRemoteTensor):
            return elements
        if self.desc.format_kind is FormatKind.sparse:
            return elements[: self.buffers[1].shape[0]] if self.is_packed else elements
        return strides.view(elements[self.desc.offset :].view(np.uint8), elements.dtype, *self.desc.stored)

    def stored(self) -> tuple[Buffer, ...]:
        """The buffers as a primitive's ports take them: views without the gaps, or copies where it is packed."""
        if not self.buffers:
            raise InvalidArguments(f"{self} holds no data")
        return self._arranged(self._elements()), *self.buffers[1:]

    def pack(self, stored: NDArray[Any]) -> None:
        """Write to a packed buffer."""
        elements = np.asarray(self._elements())
        np.copyto(np.asarray(self._arranged(elements)), stored)
        halves = elements.view(np.uint8) & 15
        np.copyto(np.asarray(self.buffers[0]), halves[::2] | halves[1::2] << 4)

    def numpy(self) -> NDArray[Any]:
        """A view of the buffer, in the logical shape."""
        if not has_array_form(self.desc) or not isinstance(array := self.stored()[0], np.ndarray):
            raise InvalidArguments(f"NumPy cannot see the elements of {self}: reorder it to a plain layout first")
        return array

    def __repr__(self) -> str:
        return f"Memory({self.desc})"


def has_array_form(desc: MemoryDesc) -> bool:
    return desc.format_kind not in (FormatKind.sparse, FormatKind.opaque) and not desc.inner_blks


def is_scipy_matrix(value: object) -> bool:
    """By its looks, so that SciPy need not be imported, or even installed."""
    return hasattr(value, "asformat") and hasattr(value, "nnz")


def describe(value: Any, label: str) -> MemoryDesc:
    """The descriptor of a memory, an array, a resident tensor or a sparse matrix. An array's is row-major."""
    if isinstance(value, MemoryDesc):
        return value
    if isinstance(value, Memory) or is_scipy_matrix(value):
        return (value if isinstance(value, Memory) else Memory.from_scipy(value)).desc
    data = value if isinstance(value, BaseRemoteTensor) else as_array(value, label)
    return MemoryDesc(data.shape, DataType.of(data.dtype))


def _has_four_bits(dtype: DataType) -> bool:
    return LogicalTensor(0, dtype, [2]).memory_size == 1


def _flat(buffer: Any, dtype: DataType) -> Buffer:
    unit = np.dtype(np.uint8) if _has_four_bits(dtype) and not isinstance(buffer, BaseRemoteTensor) else dtype.numpy
    if isinstance(buffer, bytes | bytearray | memoryview):
        if memoryview(buffer).nbytes % unit.itemsize or not memoryview(buffer).c_contiguous:
            raise InvalidArguments(f"a buffer of {dtype} must be contiguous, and hold whole elements")
        return np.frombuffer(buffer, unit)
    if not isinstance(buffer, BaseRemoteTensor) and not (isinstance(buffer, np.ndarray) and buffer.flags.c_contiguous):
        raise InvalidArguments("a buffer must be bytes, a contiguous array or a resident tensor")
    if buffer.dtype != unit:
        raise InvalidDataType(f"a buffer of {dtype} must be {unit}, not {buffer.dtype}")
    return buffer if isinstance(buffer, BaseRemoteTensor) else buffer.reshape(-1)
