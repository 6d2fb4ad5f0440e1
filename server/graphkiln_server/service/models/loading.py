"""From a model's files to an executable.

Another process reads them: parsing would hold this one's interpreter lock, and a mapped file that
is overwritten kills whoever reads it. That process copies the weights to a nameless temporary file,
so the model goes on serving whatever becomes of its files, and the originals take no memory.
"""

from __future__ import annotations

import hashlib
import mmap
import multiprocessing
import os
import tempfile
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pebble

import graphkiln
from graphkiln import wire
from graphkiln.errors import InvalidArguments, InvalidFile
from graphkiln.types import Engine, FpmathMode
from graphkiln.v1.service_pb2 import CompileRequest

from ...runtime.cancellation import Cancellation
from ...runtime.catalog import Model
from ...runtime.holdings import Holdings
from ...runtime.memory import Buffer, aligned
from ...runtime.registry import Registry
from ...runtime.workers import leave_with_the_server
from ..operations import Operations
from .sources import Source

# For each file, what changes when it is written or replaced. None if it is not there.
Stamps: TypeAlias = dict[Path, tuple[int, ...] | None]
READ_SECONDS = 1800
_FORKSERVER = multiprocessing.get_context("forkserver")


class _Reading(NamedTuple):
    request: bytes
    weights: Mapping[bytes, tuple[int, int]]  # By digest: where each starts in the copy, and its length.
    external_data: Stamps


def stamps(files: Iterable[Path]) -> Stamps:
    def stamp(file: Path) -> tuple[int, ...] | None:
        try:
            status = file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return {file: stamp(file) for file in files}


def load(source: Source, registry: Registry) -> tuple[Model, Stamps]:
    """The model, and the files of external data that it was read from."""
    if "@" in source.name or not source.name.isprintable():
        raise InvalidArguments("a name must be printable and have no @; give another as NAME=PATH")
    with tempfile.TemporaryFile() as copy:
        try:
            reading: _Reading = _read(source, Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")).result()
        except (pebble.ProcessExpired, OSError) as error:
            raise InvalidFile(f"cannot read {source.file} into a temporary file: {error}") from None
        pages = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    whole = Buffer(data := np.frombuffer(pages, np.uint8), data.ctypes.data)
    constants = [registry.share_constant(digest, whole.part(*place)) for digest, place in reading.weights.items()]
    holdings = Holdings(owned=True)
    compiled = (
        Operations(registry, holdings).compile(CompileRequest.FromString(reading.request), Cancellation()).compiled
    )
    executable = holdings.executables[compiled.id]
    pages.madvise(mmap.MADV_DONTNEED)  # Most have been packed, and are not read again.
    return Model(source.name, source.version, executable, constants), reading.external_data


def _options(source: Source) -> tuple[Engine, FpmathMode | None]:
    options = dict(source.options)
    if source.options_file.is_file():
        try:
            options |= tomllib.loads(source.options_file.read_text())
        except ValueError as error:
            raise InvalidFile(f"{source.options_file} is not valid TOML: {error}") from None
    engine, mode = options.pop("engine"), options.pop("fpmath_mode", None)
    if options:
        raise InvalidArguments(f"there is no option {min(options)!r}; the options are engine and fpmath_mode")
    return Engine(engine), None if mode is None else FpmathMode(mode)


@pebble.concurrent.process(timeout=READ_SECONDS, context=_FORKSERVER)  # type: ignore[call-overload, untyped-decorator]
def _read(source: Source, copy_path: Path) -> _Reading:
    leave_with_the_server()
    engine, mode = _options(source)
    graph = graphkiln.load(source.file)
    external_data = stamps(_external_files(source.file))
    graph.engine, graph.fpmath_mode = engine, graph.fpmath_mode if mode is None else mode
    request, weights = CompileRequest(graph=wire.encode_graph(graph)), {}
    with copy_path.open("wb") as copy:
        for port, array in sorted(graph.constants.items()):
            if array.nbytes <= wire.SMALL_CONSTANT_BYTES:
                request.graph.constants.append(wire.encode_array(array, port))
                continue
            start, digest = copy.seek(aligned(copy.tell())), hashlib.sha256()
            for chunk in wire.chunks(array):
                copy.write(chunk)
                digest.update(chunk)
            request.graph.constants.append(wire.header(array, port))
            request.graph.constants[-1].sha256 = digest.digest()
            weights[digest.digest()] = (start, array.nbytes)
        copy.write(b"\0")  # An empty file cannot be mapped.
    return _Reading(request.SerializeToString(), weights, external_data)


def _external_files(file: Path) -> set[Path]:
    if file.suffix.lower() == ".json":
        return set()
    import onnx  # noqa: PLC0415 - it is slow to import, and only the reading process needs it

    tensors = onnx.ModelProto.FromString(file.read_bytes()).graph.initializer
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {file.parent / entry.value for entry in entries if entry.key == "location"}
