"""From a path or bytes to an ONNX model, or to the reason why they are not one."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..errors import InvalidArguments, InvalidFile
from ..graph import Graph
from .onnx_model import to_graph
from .onnx_tensors import LFS_POINTER, Storage
from .onnx_weights import SMALLEST_LEFT_BYTES, without_weights

# How the files begin that are most often mistaken for a model.
_LOOKALIKES: dict[bytes | tuple[bytes, ...], str] = {
    LFS_POINTER: "is a Git LFS pointer; `git lfs pull` fetches the model itself",
    b"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint, and not an ONNX model",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "is a web page, and not an ONNX model",
}
_LARGEST_MESSAGE = (1 << 31) - 1


def read(source: Path | bytes | onnx.ModelProto, folder: Path | None, overridable: Collection[str]) -> Graph:
    file = source if isinstance(source, Path) else None
    label = str(file or "the model in memory")
    try:
        model, content = (source, b"") if isinstance(source, onnx.ModelProto) else _parse(source, label)
        if not model.HasField("graph") or not model.opset_import:
            raise InvalidFile(f"{label} is not a whole ONNX model: it lacks a graph or an opset, as if cut short")
        return to_graph(model, Storage(file, folder, content), overridable)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidFile(f"{label} is not a valid ONNX model: {error}") from None


def _parse(source: Path | bytes, label: str) -> tuple[onnx.ModelProto, bytes | memoryview]:
    """Also gives the bytes that the model's weights were left in."""
    if not isinstance(source, Path | bytes | bytearray | memoryview):
        raise InvalidArguments(f"a model must be a path, bytes or a ModelProto, not {type(source).__name__}")
    if isinstance(source, Path) and source.stat().st_size > SMALLEST_LEFT_BYTES:
        whole = np.fromfile(source, np.uint8).data.toreadonly()  # NumPy asks for huge pages, which fill much sooner.
        with contextlib.suppress(ValueError, DecodeError):  # Protobuf, below, is the judge of what is a model.
            return onnx.ModelProto.FromString(without_weights(whole)), whole
        del whole
    content = source.read_bytes() if isinstance(source, Path) else bytes(source)
    try:
        return onnx.ModelProto.FromString(content), b""
    except DecodeError:
        fault = "is not an ONNX model, or was cut short"
        if len(content) > _LARGEST_MESSAGE:
            fault = "is not an ONNX model: one that is over 2 GiB must keep its weights as external data"
        fault = next((known for start, known in _LOOKALIKES.items() if content.startswith(start)), fault)
        raise InvalidFile(f"{label} {fault}") from None
