"""Between an argument's buffers and its logical tensor. Strides alone are a port's own affair."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphkiln.arguments import Part, argument_name
from graphkiln.errors import InvalidArguments, InvalidDataType
from graphkiln.format_tags import FormatTag
from graphkiln.types import MAX_RANK
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import S32, Scalar
from graphkiln_kernels.ir.sizes import Shape, Size

from ..library.arithmetic import cast
from ..library.operands import check_rank, check_same_shape, shaped
from ..library.sparse import Sparse
from ..library.tensor import Tensor, check_shape, compute, full
from ..library.views import padded_at

Value: TypeAlias = Tensor | Sparse

_ENCODINGS = ("csr", "coo")
_LARGEST_INDEX = 2**31 - 1


@dataclass(frozen=True)
class Storage:
    """For argument 17, the attributes `format_17` and `dims_17`. The format is a tag or a sparse encoding."""

    index: int
    format: str
    dims: tuple[int, ...]

    @staticmethod
    def take(index: int, attributes: dict[str, Any]) -> Storage | None:
        """Removes them from `attributes`. There are none where the port is the logical tensor itself."""
        if (format := attributes.pop(f"format_{index}", None)) is None:
            return None
        dims = attributes.pop(f"dims_{index}", None)
        sound = isinstance(dims, tuple) and len(dims) <= MAX_RANK and all(type(dim) is int and dim >= 0 for dim in dims)
        if not sound or not isinstance(format, str):
            raise InvalidArguments(f"format_{index} must be a string, and dims_{index} a list of sizes")
        if format in _ENCODINGS and (len(dims) != 2 or max(dims) > _LARGEST_INDEX):
            raise InvalidArguments(f"{format} is for a matrix that s32 can index, and not for dims {list(dims)}")
        return Storage(index, format, dims)

    @property
    def is_sparse(self) -> bool:
        return self.format in _ENCODINGS

    @property
    def _name(self) -> str:
        return argument_name(self.index)

    def load(self, parts: Mapping[Part, Tensor]) -> Value:
        check_shape(self.dims)
        return self._matrix(parts) if self.is_sparse else self._unblocked(parts[Part.VALUES])

    def store(self, value: Value) -> dict[Part, Tensor]:
        check_same_shape(full(value.shape, 0, S32 if isinstance(value, Sparse) else value.dtype), self.dims, self._name)
        if not self.is_sparse:
            return {Part.VALUES: self._blocked(value.dense() if isinstance(value, Sparse) else value)}
        matrix = value if isinstance(value, Sparse) else Sparse.of(value)
        matrix = matrix.compressed() if self.format == "csr" else matrix.as_coordinates()
        indices = (matrix.columns, matrix.rows) if self.format == "csr" else (matrix.rows, matrix.columns)
        return {
            Part.VALUES: matrix.values,
            Part.INDICES: cast(indices[0], S32),
            Part.MORE_INDICES: cast(indices[1], S32),
        }

    def _matrix(self, parts: Mapping[Part, Tensor]) -> Sparse:
        if len(parts) != 3:
            raise InvalidArguments(f"{self._name} is sparse, so it needs three buffers")
        values, second, third = (parts[part] for part in sorted(parts))
        if second.dtype != S32 or third.dtype != S32:
            raise InvalidDataType(f"the indices of {self._name} must be s32")
        check_rank(values, f"the values of {self._name}", "nnz")
        (height, width), is_compressed = self.dims, self.format == "csr"
        second = shaped(second, f"buffer 1 of {self._name}", values.shape[0])
        third = shaped(third, f"buffer 2 of {self._name}", height + 1 if is_compressed else values.shape[0])
        columns, rows = (second, third) if is_compressed else (third, second)
        return Sparse((height, width), values, columns, rows, is_compressed)

    def _axes(self) -> tuple[Shape, list[list[int]]]:
        """The stored shape, and for each dim the stored axes that are its digits, from the most significant."""
        tag = FormatTag.parse(self.format, len(self.dims))
        owners = [*tag.order, *(dim for _, dim in tag.blocks)]
        digits = [[axis for axis, owner in enumerate(owners) if owner == dim] for dim in range(len(self.dims))]
        return tag.stored_shape(self.dims), digits

    def _unblocked(self, stored: Tensor) -> Tensor:
        shape, digits = self._axes()
        check_same_shape(stored, shape, f"the buffer of {self._name}, which is {self.format},")

        def element(position: Shape) -> Scalar:
            places: dict[int, Size] = {}
            for place, axes in zip(position, digits, strict=True):
                places |= zip(axes, sizes.unflatten(place, _at(shape, axes)), strict=True)
            return stored.at([places[axis] for axis in range(len(shape))])

        return compute(self.dims, element)

    def _blocked(self, logical: Tensor) -> Tensor:
        shape, digits = self._axes()

        def element(position: Shape) -> Scalar:
            places = [sizes.flatten(_at(position, axes), _at(shape, axes)) for axes in digits]
            return padded_at(logical, places, scalars.literal(0, logical.dtype))

        return compute(shape, element)


def _at(values: Shape, axes: list[int]) -> Shape:
    return tuple(values[axis] for axis in axes)
