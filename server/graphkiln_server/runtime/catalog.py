"""The models that the server was started with, by name."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Sequence

from graphkiln.errors import NotFound

from .executable import Executable
from .memory import Buffer

PREFIX = "models/"


class Model:
    def __init__(self, name: str, version: str, executable: Executable, constants: Sequence[Buffer]) -> None:
        # A variant may need the constants, and there is no client to ask. So calls hold them through this copy,
        # and the memory cache, which has the original, does not.
        self.name, self.version, self.executable = name, version, copy.copy(executable)
        self.executable.companions = (executable, *constants)
        # From the ports alone: replicas then agree on it, and new weights interrupt nobody.
        revision = hashlib.sha256(repr(executable.code.signature).encode()).hexdigest()[:16]
        self.id = f"{PREFIX}{name}@{revision}"


class Catalog:
    """A call that has found a model keeps it, whatever takes its place meanwhile."""

    def __init__(self) -> None:
        self.models: dict[str, Model] = {}

    def named(self, name: str) -> Model:
        if (model := self.models.get(name)) is None:
            raise NotFound(f"there is no model {name[:80]!r} on this server; it has {sorted(self.models) or 'none'}")
        return model

    def find(self, executable_id: str) -> Model:
        model = self.named(name_in(executable_id))
        if executable_id != model.id and "@" in executable_id:
            raise NotFound(f"the model {model.name!r} now has other ports; query it again")
        return model


def name_in(executable_id: str) -> str:
    """Empty unless the id is a model's."""
    return executable_id[len(PREFIX) :].partition("@")[0] if executable_id.startswith(PREFIX) else ""
