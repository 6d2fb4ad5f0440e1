"""Reading graphs from files."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidFile, OutOfMemory
from ..graph import Graph
from . import onednn_json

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
        from . import onnx_file  # noqa: PLC0415 - onnx takes longer to import than all the rest

        return onnx_file.read(given, None if folder is None else Path(folder), overridable)
    except OSError as error:
        raise InvalidFile(f"cannot read {error.filename or 'the model'}: {error.strerror or error}") from None
    except MemoryError:
        raise OutOfMemory("the model does not fit in this process's memory") from None
