"""The data of ONNX's tensors: inside the model or in files beside it, dense or sparse."""

from __future__ import annotations

import math
import mmap
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, numpy_helper

from ..errors import InvalidFile, Unimplemented
from ..types import DataType
from .onnx_weights import ITSELF

Stored: TypeAlias = TensorProto | SparseTensorProto

LFS_POINTER = b"version https://git-lfs"
# Files hold several of these in a byte, and arrays hold one.
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
# A mapping holds a file descriptor, and some exporters write a file for each tensor. The rest are read instead.
_SMALLEST_MAPPED = 1 << 20
_MOST_MAPPED = 256


def dense_part(stored: Stored) -> TensorProto:
    """The part with the name and the type."""
    return stored.values if isinstance(stored, SparseTensorProto) else stored


def type_name(number: int) -> str:
    return TensorProto.DataType.Name(number) if number in TensorProto.DataType.values() else f"number {number}"


class Storage:
    """Reads the tensors of one model. Those in external files are read-only views of mappings."""

    def __init__(self, model: Path | None, folder: Path | None, content: bytes | memoryview) -> None:
        self._model, self._folder = model, folder or (model.parent if model else None)
        self._contents: dict[str, bytes | memoryview | mmap.mmap] = {ITSELF: content} if content else {}
        self._mapped = 0

    def array(self, stored: Stored, label: str) -> NDArray[Any]:
        number = dense_part(stored).data_type
        if (dtype := DataType.from_onnx(number)) is None:
            raise Unimplemented(f"{label} is of type {type_name(number)}, which is not supported")
        try:
            if min(stored.dims, default=0) < 0:
                raise ValueError(f"its shape is {stored.dims}")
            if isinstance(stored, SparseTensorProto):
                return self._sparse(stored, label)
            if stored.data_location == TensorProto.EXTERNAL:
                return self._external(stored, dtype, label)
            return numpy_helper.to_array(stored)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidFile(f"the data of {label} is not valid: {error}") from None

    def _sparse(self, tensor: SparseTensorProto, label: str) -> NDArray[Any]:
        values = self.array(tensor.values, label)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if values.size:
            indices = self.array(tensor.indices, label)
            if indices.shape[:1] != values.shape:
                raise ValueError(f"it has values of shape {values.shape} and indices of shape {indices.shape}")
            # An index is either a position in row-major order, or a row of coordinates.
            coordinates = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
            dense.flat[np.ravel_multi_index(coordinates, dense.shape)] = values
        return dense

    def _external(self, tensor: TensorProto, dtype: DataType, label: str) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = os.fsdecode(entries.get("location", "")), int(entries.get("offset", 0))
        bits = _PACKED_BITS.get(type_name(tensor.data_type), 8 * dtype.numpy.itemsize)
        needed = (math.prod(tensor.dims) * bits + 7) // 8
        if (length := int(entries.get("length", 0)) or needed) != needed or offset < 0:
            raise ValueError(f"it takes {needed} bytes, but the file gives it {length} bytes at offset {offset}")

        subject = f"the external data {location!r} of {label}"
        if location not in self._contents:
            self._contents[location] = self._open(self._locate(location, subject))
        content = self._contents[location]
        if content[: len(LFS_POINTER)] == LFS_POINTER:
            raise InvalidFile(f"{subject} is a Git LFS pointer; `git lfs pull` fetches the data itself")
        if len(content) < offset + needed:
            raise InvalidFile(f"{subject} was cut short: the file has {len(content)} bytes and needs {offset + needed}")
        data = memoryview(content)[offset : offset + needed]
        if bits < 8:
            return numpy_helper.to_array(
                TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
            )
        return np.frombuffer(data, dtype.numpy.newbyteorder("<")).reshape(tensor.dims)

    def _locate(self, location: str, subject: str) -> Path:
        """A model must not be able to read whatever file it likes, and send it to a server."""
        if self._folder is None:
            remedy = "give its `folder` to `graphkiln.load`, or save it with its weights inside"
            raise InvalidFile(f"{subject} cannot be found for a model in memory; {remedy}")
        if Path(location).is_absolute() or ".." in Path(os.path.normpath(location)).parts:
            raise InvalidFile(f"{subject} is refused, as it is not a relative path inside the model's folder")
        file = _followed(self._folder / location)
        if not any(map(file.is_relative_to, _homes(self._model, _followed(self._folder)))):
            raise InvalidFile(f"{subject} is refused, as it is a link to {file}, outside the model's folder")
        if not file.is_file():
            raise InvalidFile(f"{subject} is missing: there is no file {self._folder / location}")
        return file

    def _open(self, file: Path) -> bytes | mmap.mmap:
        if file.stat().st_size < _SMALLEST_MAPPED or self._mapped == _MOST_MAPPED:
            return file.read_bytes()
        self._mapped += 1
        with file.open("rb") as stream:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises RuntimeError for a loop of links.


def _homes(model: Path | None, folder: Path) -> list[Path]:
    """Where a model's files may really be.

    The model hub's cache has only links in CACHE/REPOSITORY/snapshots. They lead to the repository's
    `blobs` folder, and may go on from there to the one that the whole cache shares.
    """
    homes = [folder, _followed(model).parent] if model else [folder]
    repositories = [above.parent for above in folder.parents if above.name == "snapshots"]
    return homes + [owner / "blobs" for repository in repositories for owner in (repository, repository.parent)]
