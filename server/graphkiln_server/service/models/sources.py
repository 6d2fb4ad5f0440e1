"""From the command line's `[NAME=]PATH[,OPTION=VALUE...]` to the files that it means just now."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from graphkiln.errors import InvalidArguments

MODEL_FILE = "model.onnx"
OPTIONS_FILE = "graphkiln.toml"
_ARGUMENT = re.compile(r"(?:([^=/,]+)=)?(.*?)((?:,\w+=[^,/]*)*)", re.DOTALL)


@dataclass(frozen=True)
class Source:
    name: str
    version: str
    file: Path
    options: Mapping[str, str]
    options_file: Path  # If it exists, it overrides `options`.


class Place:
    """One argument. What kind of thing it names is settled at the start, so a folder that vanishes is no empty one."""

    def __init__(self, argument: str, defaults: Mapping[str, str]) -> None:
        parts = None if argument and Path(argument).exists() else _ARGUMENT.fullmatch(argument)
        name, path, options = parts.groups() if parts else (None, argument, "")
        if not path:
            raise InvalidArguments("a model's path is empty")
        self._path, self._options = Path(path), {**defaults, **dict(re.findall(r",(\w+)=([^,]*)", options))}
        self._is_folder = self._path.is_dir()
        if self._is_folder:
            self._name = name or (self._path.resolve().name if _versions(self._path) else None)
        else:
            self._name = name or self._path.stem

    def sources(self) -> Iterator[Source]:
        if self._name is not None:
            yield (_own_folder if self._is_folder else _single_file)(self._name, self._path, self._options)
            return
        # Hidden entries are copies under way, and the links through which Kubernetes updates a volume.
        for entry in sorted(entry for entry in self._path.iterdir() if not entry.name.startswith(".")):
            if entry.suffix == ".onnx" and entry.is_file():
                yield _single_file(entry.stem, entry, self._options)
            # A volume's lost+found is closed to us.
            elif os.access(entry, os.X_OK) and (source := _own_folder(entry.name, entry, self._options)).file.is_file():
                yield source


def find_sources(places: Iterable[Place]) -> dict[str, Source]:
    found: dict[str, Source] = {}
    for source in (source for place in places for source in place.sources()):
        if (other := found.setdefault(source.name, source)) is not source:
            raise InvalidArguments(
                f"{other.file} and {source.file} would both be named {source.name!r}; give one as NAME=PATH"
            )
    return found


def _single_file(name: str, file: Path, options: Mapping[str, str]) -> Source:
    return Source(name, "1", file, options, file.with_suffix(".toml"))


def _own_folder(name: str, folder: Path, options: Mapping[str, str]) -> Source:
    """Triton's layout, of which the highest version is served, or else a folder with just the model."""
    newest = max(_versions(folder), key=int, default="")
    return Source(name, newest or "1", folder / newest / MODEL_FILE, options, folder / OPTIONS_FILE)


def _versions(folder: Path) -> list[str]:
    return [file.parent.name for file in folder.glob(f"*/{MODEL_FILE}") if file.parent.name.isdecimal()]
