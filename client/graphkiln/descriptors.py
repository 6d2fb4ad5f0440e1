"""Memory descriptors: the dims and type of a primitive's argument, and how its elements lie in its buffers."""

from __future__ import annotations

import copy
import functools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from ._checks import checked_items
from .errors import InvalidArguments, Unimplemented
from .format_tags import FormatTag
from .graph import Dim, LogicalTensor
from .strides import dense_strides, element_count, nearest_order, overlaps
from .types import DataType, LayoutType, Named


class FormatKind(Named):
    undef = 0
    any = 1
    blocked = 2
    opaque = 3
    sparse = 4
    host_scalar = 5


class SparseEncoding(Named):
    undef = 0
    csr = 1
    packed = 2
    coo = 3


def _counts(values: Iterable[int], what: str, length: int | None = None) -> tuple[int, ...]:
    items = tuple(map(int, checked_items(values, numbers.Integral, what)))
    if min(items, default=0) < 0 or length not in (None, len(items)):
        raise InvalidArguments(f"{what} must be one count for each dim, and none negative, but are {list(items)}")
    return items


class MemoryDesc:
    """`layout` is a format tag, a list of strides in elements, or "any". Without one the layout is row-major.

    A dim of a row-major layout may be a name or None, for a size that each call gives. `MemoryDesc()` is
    the empty descriptor, which stands for an argument that is absent.
    """

    strides: tuple[int, ...] = ()
    offset: int = 0  # Where a view starts in a larger buffer, in elements.
    encoding: SparseEncoding = SparseEncoding.undef
    nnz: int | None = None
    layout_id: int = 0
    _blocks: tuple[tuple[int, int], ...] = ()

    def __init__(
        self,
        dims: Iterable[Dim] | None = None,
        dtype: DataType | str = DataType.f32,
        layout: str | Iterable[int] | None = None,
    ) -> None:
        self.dims: tuple[Dim, ...] = LogicalTensor(0, shape=dims).shape or ()
        self.dtype = DataType.undef if dims is None else DataType(dtype)
        self.format_kind = FormatKind.undef if dims is None else FormatKind.blocked
        if dims is None:
            return
        if isinstance(layout, str) and layout == "any":
            self.format_kind = FormatKind.any
        elif layout is None or isinstance(layout, str):
            rank = len(self.dims)
            self._lay_out(FormatTag(tuple(range(rank))) if layout is None else FormatTag.parse(layout, rank))
        else:
            self.strides = _counts(layout, "strides", len(self.dims))
            # A stride of zero repeats an element, which oneDNN allows.
            moving = [size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)]
            if overlaps(moving, self.strides):
                raise InvalidArguments(f"with strides {list(self.strides)}, elements of {list(self.dims)} overlap")

    def _lay_out(self, tag: FormatTag) -> None:
        if self.is_fixed or tag != FormatTag(tuple(sorted(tag.order))):
            stored = dense_strides(tag.stored_shape(self.shape))
            self.strides, self._blocks = tuple(stored[tag.order.index(dim)] for dim in sorted(tag.order)), tag.blocks

    def _with(self, **fields: Any) -> MemoryDesc:
        changed = copy.copy(self)
        for cached in ("tag", "stored", "_identity"):
            vars(changed).pop(cached, None)
        vars(changed).update(fields)
        return changed

    @staticmethod
    def sparse(
        dims: Iterable[int], dtype: DataType | str, encoding: SparseEncoding | str, nnz: int | None = None
    ) -> MemoryDesc:
        """A matrix with `nnz` stored values. Only a buffer that is yet to be filled needs that number."""
        desc, encoding = MemoryDesc(dims, dtype, "any"), SparseEncoding(encoding)
        if encoding is SparseEncoding.undef:
            raise InvalidArguments("a sparse descriptor needs an encoding: csr, coo or packed")
        if len(desc.shape) != 2 and encoding is not SparseEncoding.packed:
            raise Unimplemented(f"{encoding} is for matrices, and not for dims {list(desc.dims)}")
        count = None if nnz is None else _counts([nnz], "nnz")[0]
        return desc._with(format_kind=FormatKind.sparse, encoding=encoding, nnz=count)

    @staticmethod
    def host_scalar(dtype: DataType | str = DataType.f32) -> MemoryDesc:
        return MemoryDesc([1], dtype)._with(format_kind=FormatKind.host_scalar)

    @staticmethod
    def of_port(port: LogicalTensor) -> MemoryDesc:
        """What a compile resolved a port to."""
        if port.layout_type is LayoutType.opaque:
            plain = MemoryDesc(port.shape, port.dtype)
            return plain._with(format_kind=FormatKind.opaque, strides=(), layout_id=port.layout_id)
        return MemoryDesc(port.shape, port.dtype, port.strides)

    def submemory(self, dims: Iterable[int], offsets: Iterable[int]) -> MemoryDesc:
        """A view of part of this one, over the same buffer. It may cut no block."""
        if self.format_kind is not FormatKind.blocked:
            raise InvalidArguments(f"only a blocked descriptor has parts, and this is {self}")
        sizes, starts = _counts(dims, "dims", len(self.dims)), _counts(offsets, "offsets", len(self.dims))
        for dim, (size, start, whole) in enumerate(zip(sizes, starts, self.shape, strict=True)):
            block = self.tag.block(dim)
            if start + size > whole or start % block or (size % block and start + size < whole):
                raise InvalidArguments(f"{list(sizes)} from {list(starts)} leaves {self}, or cuts one of its blocks")
        tiles = zip(self.tag.tile_counts(starts), self.strides, strict=True)
        return self._with(dims=sizes, offset=self.offset + sum(count * stride for count, stride in tiles))

    @property
    def is_fixed(self) -> bool:
        """Whether every dim is known."""
        return all(isinstance(dim, int) for dim in self.dims)

    @property
    def is_unresolved(self) -> bool:
        """Whether a primitive has yet to choose the layout."""
        return self.format_kind is FormatKind.any or self.encoding is SparseEncoding.packed

    @property
    def shape(self) -> tuple[int, ...]:
        """The dims, where all must be known."""
        if not self.is_fixed:
            raise InvalidArguments(f"dims {list(self.dims)} vary, so they have no size and no layout but row-major")
        return tuple(dim for dim in self.dims if isinstance(dim, int))

    @property
    def inner_blks(self) -> tuple[int, ...]:
        return tuple(size for size, _ in self._blocks)

    @property
    def inner_idxs(self) -> tuple[int, ...]:
        return tuple(dim for _, dim in self._blocks)

    @property
    def padded_dims(self) -> tuple[int, ...]:
        return tuple(count * self.tag.block(dim) for dim, count in enumerate(self.tag.tile_counts(self.shape)))

    @functools.cached_property
    def tag(self) -> FormatTag:
        """The layout, less any gaps."""
        plain = FormatTag(tuple(range(len(self.dims))), self._blocks)
        order = nearest_order(plain.tile_counts(self.shape), self.strides) if self.strides else ()
        return FormatTag(order or plain.order, self._blocks)

    @functools.cached_property
    def stored(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and the strides of the array that a blocked buffer is. Without inner blocks they are its own."""
        if not self._blocks:
            return self.shape, self.strides
        outer = (self.strides[dim] for dim in self.tag.order)
        return self.tag.stored_shape(self.shape), (*outer, *dense_strides(self.inner_blks))

    @property
    def reach(self) -> int:
        """How many elements a blocked buffer must have. That leaves out a gap at the end."""
        last = sum((size - 1) * stride for size, stride in zip(*self.stored, strict=True))
        return self.offset + last + 1 if all(self.shape) else 0

    def sparse_buffers(self, nnz: Dim) -> Sequence[tuple[DataType, Dim]]:
        """The type and the length of each buffer of a matrix with so many values."""
        last = self.shape[0] + 1 if self.encoding is SparseEncoding.csr else nnz
        return (self.dtype, nnz), (DataType.s32, nnz), (DataType.s32, last)

    def get_size(self, buffer: int = 0) -> int:
        """A buffer's size in bytes."""
        if self.format_kind is FormatKind.undef or self.is_unresolved:
            return 0
        if self.format_kind is FormatKind.sparse:
            buffers = self.sparse_buffers(self.nnz)
        elif self.format_kind is FormatKind.opaque:
            buffers = [(self.dtype, math.prod(self.shape))]
        else:
            buffers = [(self.dtype, max(element_count(*self.stored), self.reach))]
        if buffer not in range(len(buffers)) or not isinstance(length := buffers[buffer][1], int):
            raise InvalidArguments(f"{self} has no buffer {buffer}, or no nnz to size it by")
        return LogicalTensor(0, buffers[buffer][0], [length]).memory_size

    @functools.cached_property
    def _identity(self) -> tuple[object, ...]:
        counts = self.tag.tile_counts(self.shape) if self.strides else ()
        moves = tuple(stride * (count > 1) for count, stride in zip(counts, self.strides, strict=True))
        details = moves, self._blocks, self.offset, self.layout_id
        return self.format_kind, self.dims, self.dtype, self.encoding, self.nnz, details

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and (self is other or self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        details = {
            FormatKind.blocked: f"{self.tag} strides {list(self.strides)}" + f" from {self.offset}" * bool(self.offset),
            FormatKind.sparse: f"{self.encoding} nnz {self.nnz}",
            FormatKind.opaque: f"opaque {self.layout_id}",
        }
        return f"MemoryDesc({self.dtype}{list(self.dims)} {details.get(self.format_kind, self.format_kind)})"
