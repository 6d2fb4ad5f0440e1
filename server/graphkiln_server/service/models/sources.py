"""From the command line's `[NAME=]PATH[,OPTION=VALUE...]` to the files that it means just now."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from graphkiln.errors import InvalidArguments

MODEL_FILE = "model.onnx"
OPTIONS_FILE = "graphkiln.toml"
_ARGUMENT = re.compile(r"(?:(?P<name>[^=/,]+)=)?(?P<path>.+?)(?P<options>(?:,\w+=[^,/]*)*)", re.DOTALL)


@dataclass(frozen=True)
class Source:
    name: str
    version: str
    file: Path
    options: Mapping[str, str]
    options_file: Path  # If it exists, it overrides `options`.


def find_sources(arguments: Iterable[str], defaults: Mapping[str, str]) -> dict[str, Source]:
    found: dict[str, Source] = {}
    for argument in arguments:
        for source in _sources(argument, defaults):
            if (other := found.setdefault(source.name, source)) is not source:
                raise InvalidArguments(
                    f"{other.file} and {source.file} would both be named {source.name!r}; give one as NAME=PATH"
                )
    return found


def _sources(argument: str, defaults: Mapping[str, str]) -> Iterator[Source]:
    if (parts := _ARGUMENT.fullmatch(argument)) is None:
        raise InvalidArguments("a model's path is empty")
    name, path = (None, Path(argument)) if Path(argument).exists() else (parts["name"], Path(parts["path"]))
    options = {**defaults, **dict(re.findall(r",(\w+)=([^,]*)", parts["options"]))}
    if not path.is_dir():
        yield _single_file(name or path.stem, path, options)
    elif name or _versions(path):
        yield _own_folder(name or path.resolve().name, path, options)
    else:
        # Hidden entries are copies under way, and the links through which Kubernetes updates a volume.
        for entry in sorted(path.glob("[!.]*")):
            if entry.suffix == ".onnx" and entry.is_file():
                yield _single_file(entry.stem, entry, options)
            elif (source := _own_folder(entry.name, entry, options)).file.is_file():
                yield source


def _single_file(name: str, file: Path, options: Mapping[str, str]) -> Source:
    return Source(name, "1", file, options, file.with_suffix(".toml"))


def _own_folder(name: str, folder: Path, options: Mapping[str, str]) -> Source:
    """Triton's layout, of which the highest version is served, or else a folder with just the model."""
    newest = max(_versions(folder), key=int, default="")
    return Source(name, newest or "1", folder / newest / MODEL_FILE, options, folder / OPTIONS_FILE)


def _versions(folder: Path) -> list[str]:
    return [file.parent.name for file in folder.glob(f"*/{MODEL_FILE}") if file.parent.name.isdecimal()]
