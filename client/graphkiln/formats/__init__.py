"""Reading graphs from files."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import InvalidFile
from ..graph import Graph
from . import onednn_json


def load(path: str | os.PathLike[str]) -> Graph:
    """Read a oneDNN graph dump if the name ends in `.json`, and otherwise an ONNX model.

    A dump's ports are keyed by integer id, and a model's by name.
    """
    file = Path(path)
    try:
        if file.suffix.lower() == ".json":
            return onednn_json.read(file)
        from . import onnx_model  # noqa: PLC0415 - onnx takes longer to import than all the rest

        return onnx_model.read(file)
    except OSError as error:
        raise InvalidFile(f"cannot read {error.filename or file}: {error.strerror or error}") from None
