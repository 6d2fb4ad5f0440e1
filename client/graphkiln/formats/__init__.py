"""Reading and writing graphs as files."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from .._checks import checked
from ..errors import InvalidArguments, InvalidFile, OutOfMemory, Unimplemented
from ..graph import Graph
from . import onednn_dump, onednn_json

if TYPE_CHECKING:
    from onnx import ModelProto


def load(
    source: str | os.PathLike[str] | bytes | ModelProto,
    *,
    folder: str | os.PathLike[str] | None = None,
    overridable: Collection[str] = (),
) -> Graph:
    """Read a oneDNN graph dump if the name ends in `.json`, and otherwise an ONNX model from a file or memory.

    A dump's ports are keyed by integer id, and a model's by name. A model's external data is in
    `folder`, or else beside its file, and must not change while the graph is in use. An input that
    has an initializer is a constant, unless `overridable` names it: then every run must give it.
    """
    given = Path(source) if isinstance(source, str | os.PathLike) else source
    try:
        if isinstance(given, Path) and given.suffix.lower() == ".json":
            return onednn_json.read(given)
        if importlib.util.find_spec("onnx") is None:
            raise Unimplemented("reading an ONNX model needs the onnx package: `pip install onnx`")
        from . import onnx_file  # noqa: PLC0415 - onnx takes longer to import than all the rest

        return onnx_file.read(given, None if folder is None else Path(folder), overridable)
    except OSError as error:
        raise InvalidFile(f"cannot read {error.filename or 'the model'}: {error.strerror or error}") from None
    except MemoryError:
        raise OutOfMemory("the model does not fit in this process's memory") from None


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write a graph as a oneDNN graph dump, which `load` reads back whole, constants included."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".json":
        raise InvalidArguments(f"a graph is saved as JSON, so it needs a path that ends in .json, not {path!r}")
    text = onednn_dump.dump(checked(graph, Graph, "the graph"))
    try:
        Path(path).write_text(text, "ascii")
    except OSError as error:
        raise InvalidFile(f"cannot write {path}: {error.strerror or error}") from None
