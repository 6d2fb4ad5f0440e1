"""Memories: a descriptor with its buffers."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ._arrays import as_array
from ._tensors import RemoteTensor
from .descriptors import FormatKind, MemoryDesc, SparseEncoding
from .errors import InvalidArguments, InvalidDataType, InvalidShape
from .graph import checked
from .types import DataType

Buffer: TypeAlias = "NDArray[Any] | RemoteTensor"


class Memory:
    """It wraps the buffers that it is given, without copying or clearing them. With none, it has new ones of zeros.

    A buffer is a contiguous array or bytes. It may also be a resident tensor, which has the shape
    `desc.tag.stored_shape(desc.dims)`, and so no gaps.
    """

    def __init__(self, desc: MemoryDesc, *buffers: Any) -> None:
        self.desc = checked(desc, MemoryDesc, "a memory's descriptor")
        if desc.is_unresolved:
            raise InvalidArguments(f"{desc} cannot back a memory: use the descriptor that a primitive's `query` gives")
        is_sparse = desc.format_kind is FormatKind.sparse
        dtypes = [dtype for dtype, _ in desc.sparse_buffers(0)] if is_sparse else [desc.dtype]
        dtypes *= desc.format_kind is not FormatKind.undef
        buffers = buffers or tuple(np.zeros(desc.get_size(number), np.uint8).data for number in range(len(dtypes)))
        if len(buffers) != len(dtypes):
            raise InvalidArguments(f"{desc} has {len(dtypes)} buffers, but {len(buffers)} were given")
        self.buffers: tuple[Buffer, ...] = tuple(map(_flat, buffers, dtypes))
        if desc.format_kind is FormatKind.host_scalar:
            self.buffers = (np.array(self.buffers[0]),)
        if desc.strides and isinstance(first := self.buffers[0], np.ndarray) and len(first) < desc.reach:
            raise InvalidArguments(f"{desc} needs a buffer of {desc.reach} elements, but was given {len(first)}")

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

    def stored(self) -> tuple[Buffer, ...]:
        """The buffers as the server sees them. They are views, without the gaps."""
        desc = self.desc
        if not desc.strides or isinstance(buffer := self.buffers[0], RemoteTensor):
            return self.buffers
        # NumPy can restride only its own types.
        bits = buffer[desc.offset :].view(f"u{buffer.itemsize}")
        strides = [stride * buffer.itemsize for stride in desc.stored_strides]
        return (as_strided(bits, desc.tag.stored_shape(desc.shape), strides).view(buffer.dtype),)

    def numpy(self) -> NDArray[Any]:
        """The elements in their logical shape: a view of a buffer here, or a copy of a resident one."""
        if not has_array_form(self.desc):
            raise InvalidArguments(f"NumPy cannot describe {self.desc}: reorder it to a plain layout first")
        [stored] = self.stored()
        array = stored.numpy() if isinstance(stored, RemoteTensor) else stored
        return array.transpose(np.argsort(self.desc.tag.order)) if self.desc.dims else array.reshape(())

    def __repr__(self) -> str:
        return f"Memory({self.desc})"


def has_array_form(desc: MemoryDesc) -> bool:
    return desc.format_kind in (FormatKind.blocked, FormatKind.host_scalar) and not desc.inner_blks


def is_scipy_matrix(value: object) -> bool:
    """By its looks, so that SciPy need not be imported, or even installed."""
    return hasattr(value, "asformat") and hasattr(value, "nnz")


def describe(value: Any, label: str) -> MemoryDesc:
    """The descriptor of a memory, an array, a resident tensor or a sparse matrix. An array's is row-major."""
    if isinstance(value, MemoryDesc):
        return value
    if isinstance(value, Memory) or is_scipy_matrix(value):
        return (value if isinstance(value, Memory) else Memory.from_scipy(value)).desc
    data = value if isinstance(value, RemoteTensor) else as_array(value, label)
    return MemoryDesc(data.shape, DataType.of(data.dtype))


def _flat(buffer: Any, dtype: DataType) -> Buffer:
    if isinstance(buffer, bytes | bytearray | memoryview):
        if memoryview(buffer).nbytes % dtype.numpy.itemsize or not memoryview(buffer).c_contiguous:
            raise InvalidShape(f"a buffer of {dtype} must be contiguous, and hold whole elements")
        return np.frombuffer(buffer, dtype.numpy)
    if not isinstance(buffer, RemoteTensor) and not (isinstance(buffer, np.ndarray) and buffer.flags.c_contiguous):
        raise InvalidArguments("a buffer must be bytes, a contiguous array or a resident tensor")
    if buffer.dtype != dtype.numpy:
        raise InvalidDataType(f"this buffer must hold {dtype.numpy}, not {buffer.dtype}")
    return buffer if isinstance(buffer, RemoteTensor) else buffer.reshape(-1)
