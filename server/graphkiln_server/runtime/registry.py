"""Executables and constants by the hash of their content: found in memory, read from disk, or compiled."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import importlib.resources
import pickle
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cachetools
import llvmlite

from graphkiln.errors import Error, InvalidArguments, NotFound, Unimplemented
from graphkiln_kernels.cpu.target import Target

from ..compiler.cpu import CpuBackend
from ..compiler.job import Example, Request
from ..compiler.pipeline import compile_request, compile_variant
from .cancellation import Cancellation
from .catalog import PREFIX, Catalog
from .code import Code, check_fault
from .cpu import CpuEngine
from .disk import DiskCache
from .engine import Engine
from .executable import Executable
from .limits import DEFAULTS, Limits
from .memory import Buffer
from .team import Team
from .workers import Workers

# For executables that no session holds. Each also counts for its code and tables.
IDLE_BYTES = 1 << 30
EXECUTABLE_OVERHEAD = 4 << 20
# Compiled code whose constants are still being uploaded.
WAITING_CODES = 64


class MissingConstantsError(Exception):
    def __init__(self, digests: list[bytes]) -> None:
        self.digests = digests


def _compiler_version() -> bytes:
    """The source itself is the version, so no change to the compiler can meet stale code."""
    version = hashlib.sha256(llvmlite.__version__.encode())
    for package in ("graphkiln", "graphkiln_kernels", "graphkiln_server"):
        for path in sorted(Path(str(importlib.resources.files(package))).rglob("*.py")):
            version.update(path.read_bytes())
    return version.digest()


class Registry:
    def __init__(self, target: Target, threads: int, cache_folder: Path, limits: Limits = DEFAULTS) -> None:
        self.target, self.threads, self.limits = target, threads, limits
        self.explains = True  # It takes a compile, which an operator may deny to clients.
        self.counts: collections.Counter[str] = collections.Counter()
        self.catalog = Catalog()
        self._version = _compiler_version()
        self._disk, self.workers = DiskCache(cache_folder), Workers(threads)
        self._lock = threading.Lock()
        self._key_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        # Whatever a session or a call holds is in these, so it is never evicted and never held twice.
        self._executables: weakref.WeakValueDictionary[str, Executable] = weakref.WeakValueDictionary()
        self._constants: weakref.WeakValueDictionary[bytes, Buffer] = weakref.WeakValueDictionary()
        self._recent: cachetools.LRUCache[str, Executable] = cachetools.LRUCache(
            IDLE_BYTES, lambda executable: min(executable.constant_bytes + EXECUTABLE_OVERHEAD, IDLE_BYTES)
        )
        self._waiting: cachetools.LRUCache[str, Code] = cachetools.LRUCache(WAITING_CODES)
        self._team: Team | None = None
        self.cpu = CpuEngine(CpuBackend(target), lambda: self.team)

    def engine(self, name: str) -> Engine:
        if name == self.cpu.name:
            return self.cpu
        raise Unimplemented("this server has no GPU engine")

    def key_of(self, engine: Engine, request: bytes) -> str:
        return hashlib.sha256(self._version + f"{engine.name} {engine.backend}".encode() + request).hexdigest()

    @contextlib.contextmanager
    def _only_one(self, key: str) -> Iterator[None]:
        """Equal work waits here, and then finds the first one's result."""
        with self._lock:
            lock = self._key_locks.setdefault(key, threading.Lock())
        with lock:
            yield

    @property
    def team(self) -> Team:
        if self._team is None:
            with self._only_one(key := self.key_of(self.cpu, b"support")):
                if self._team is None:
                    if (cached := self._disk.read(key)) is None:
                        self._disk.write(key, support := self.workers.compile_support(self.cpu.backend))
                    self._team = Team(cached[0] if cached else support, self.threads)
        return self._team

    def warm_up(self) -> None:
        """Get the team ready while the first client is still loading its model."""

        def start() -> None:
            # The first call that needs the team meets the same failure, and reports it.
            with contextlib.suppress(Error):
                _ = self.team

        threading.Thread(target=start, name="warm up").start()

    def share_constant(self, digest: bytes, buffer: Buffer) -> Buffer:
        """The one buffer with this content."""
        with self._lock:
            return self._constants.setdefault(digest, buffer)

    def constant(self, digest: bytes) -> Buffer | None:
        return self._constants.get(digest)

    def find(self, key: str) -> Executable:
        def missing() -> Executable:
            raise NotFound(f"there is no executable {key[:80]!r} on this server; compile it again")

        if key.startswith(PREFIX):
            return self.catalog.find(key).executable
        return self._obtain(key, missing) if re.fullmatch("[0-9a-f]{64}", key) else missing()

    def compile(self, engine: Engine, key: str, request: Callable[[], Request]) -> Executable:
        return self._obtain(key, lambda: self._build(engine, key, compile_request, request()))

    def variant(self, engine: Engine, job: bytes, example: Example | None, donated: frozenset[int]) -> Executable:
        # The prefix keeps these names out of the range that clients can ask for.
        key = "variant-" + self.key_of(engine, job + pickle.dumps((example, sorted(donated))))
        return self._obtain(key, lambda: self._build(engine, key, compile_variant, job, example, donated))

    def _obtain(self, key: str, otherwise: Callable[[], Executable]) -> Executable:
        with self._only_one(key):
            executable = self._executables.get(key) or self._read(key) or otherwise()
            with self._lock:
                self._executables[key] = self._recent[key] = executable
            return executable

    def _read(self, key: str) -> Executable | None:
        if (cached := self._disk.read(key)) is None or not isinstance(cached[0], Code):
            return None
        code, buffers = cached
        engine = self.engine(code.engine)
        self.counts["disk_loads"] += 1
        pairs = zip(code.plan.kept_constants, buffers, strict=True)
        return Executable(key, code, {b.digest: self.share_constant(b.digest, buffer) for b, buffer in pairs}, engine)

    def _build(self, engine: Engine, key: str, *task: Any) -> Executable:
        # Code comes first, so that a faulty graph is refused before any weights are sent.
        with self._lock:
            code = self._waiting.pop(key, None)
        if code is None:
            code = self.workers.compile(engine, *task)
            self.counts["compiles"] += 1
        plan = code.plan
        blobs = [blob for blob in (*plan.main.constants, *plan.setup.constants) if blob.data is None]
        constants = {blob.digest: buffer for blob in blobs if (buffer := self.constant(blob.digest))}
        folded = {blob.digest for blob in plan.folded}
        # Where another executable has packed the same weights, the originals are not needed.
        must_fold = not folded <= constants.keys()
        needed = {blob.digest for blob in (blobs if must_fold else plan.kept_constants)}
        if missing := sorted(needed - folded - constants.keys()):
            with self._lock:
                self._waiting[key] = code
            raise MissingConstantsError(missing)
        for blob in blobs:
            if blob.digest in constants and (count := constants[blob.digest].size) != blob.byte_count:
                raise InvalidArguments(f"a constant's shape takes {blob.byte_count} bytes, but its data has {count}")
        executable = Executable(
            key, code, constants | (self._fold(engine, code, constants) if must_fold else {}), engine
        )
        self._disk.write(key, code, list(executable.constants.values()))
        return executable

    def _fold(self, engine: Engine, code: Code, constants: Mapping[bytes, Buffer]) -> dict[bytes, Buffer]:
        blobs = code.plan.folded
        buffers = engine.allocate_constants([blob.byte_count for blob in blobs])
        stage = code.load(code.plan.setup, constants, engine)
        check_fault(code.plan.setup, stage.run(stage.frame({}), buffers, Cancellation()))
        return {blob.digest: self.share_constant(blob.digest, b) for blob, b in zip(blobs, buffers, strict=True)}

    def close(self) -> None:
        self.workers.close()
        if self._team:
            self._team.close()
