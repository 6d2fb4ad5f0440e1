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

from graphkiln.errors import Error, InvalidArguments, NotFound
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
from .gpu.gpus import Gpus
from .ledger import LEDGER
from .limits import DEFAULTS, Limits
from .memory import Buffer, check_tensor
from .team import Team
from .workers import Workers

TENDING_SECONDS = 1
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


def _footprint(executable: Executable) -> int:
    return executable.constant_bytes + executable.overhead.count


class Registry:
    def __init__(self, target: Target, threads: int, cache_folder: Path, limits: Limits = DEFAULTS) -> None:
        self.target, self.threads, self.limits = target, threads, limits
        self.client_compiles = True  # Without them, clients reach only the named models.
        LEDGER.limits = limits
        # What is to be called every second or so.
        self.chores: set[Callable[[], None]] = {LEDGER.tend}
        self.counts: collections.Counter[str] = collections.Counter()
        self.catalog = Catalog()
        self._version = _compiler_version()
        self._disk, self.workers = (
            DiskCache(cache_folder, limits.disk_cache_bytes),
            Workers(threads, limits, self.is_serving),
        )
        self._lock = threading.Lock()
        self._key_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        # Whatever a session or a call holds is in these, so it is never evicted and never held twice.
        self._executables: weakref.WeakValueDictionary[str, Executable] = weakref.WeakValueDictionary()
        self._constants: weakref.WeakValueDictionary[bytes, Buffer] = weakref.WeakValueDictionary()
        self._recent: cachetools.LRUCache[str, Executable] = cachetools.LRUCache(limits.memory_cache_bytes, _footprint)
        self._waiting: cachetools.LRUCache[str, Code] = cachetools.LRUCache(WAITING_CODES)
        self._team: Team | None = None
        self.cpu = CpuEngine(CpuBackend(target), lambda: self.team)
        self.gpus = Gpus(self, self._disk)
        self._closed = threading.Event()
        LEDGER.caches.append(self._evict)
        threading.Thread(target=self._tend, name="chores", daemon=True).start()

    def _tend(self) -> None:
        while not self._closed.wait(TENDING_SECONDS):
            for chore in self.chores.copy():
                chore()

    def _evict(self) -> bool:
        with self._lock:
            evicted = self._recent.popitem() if self._recent else None
        return evicted is not None

    def is_serving(self) -> bool:
        return bool(self._team and self._team.turns.running)

    @property
    def waiting_executions(self) -> int:
        """Those that wait for cores."""
        return self._team.turns.waiting if self._team else 0

    def engine(self, name: str) -> Engine:
        return self.cpu if name == self.cpu.name else self.gpus.engine(int(name.removeprefix("gpu:")))

    def key_of(self, engine: Engine, request: bytes) -> str:
        return hashlib.sha256(self._version + f"{engine.name} {engine.backend}".encode() + request).hexdigest()

    @contextlib.contextmanager
    def _only_one(self, key: str, cancellation: Cancellation) -> Iterator[None]:
        """Equal work waits here, and then finds the first one's result."""
        with self._lock:
            lock = self._key_locks.setdefault(key, threading.Lock())
        cancellation.acquire(lock)
        try:
            yield
        finally:
            lock.release()

    @property
    def team(self) -> Team:
        if self._team is None:
            with self._only_one(key := self.key_of(self.cpu, b"support"), Cancellation()):
                if self._team is None:
                    if (cached := self._disk.read(key)) is None:
                        self._disk.write(key, support := self.workers.compile_support(self.cpu.backend))
                    self._team = Team(cached[0] if cached else support, self.threads)
                    self.chores.add(self._team.tend)
        return self._team

    def warm_up(self) -> None:
        """Get the team ready while the first client is still loading its model."""

        def start() -> None:
            # The first call that needs the team meets the same failure, and reports it.
            with contextlib.suppress(Error):
                _ = self.team
            self._disk.evict()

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
        may_be_cached = self.client_compiles and re.fullmatch("[0-9a-f]{64}", key)
        return self._obtain(key, Cancellation(), missing) if may_be_cached else missing()

    def compile(
        self, engine: Engine, key: str, request: Callable[[], Request], cancellation: Cancellation
    ) -> Executable:
        return self._obtain(
            key, cancellation, lambda: self._build(engine, key, cancellation, compile_request, request())
        )

    def variant(
        self, engine: Engine, job: bytes, example: Example | None, donated: frozenset[int], cancellation: Cancellation
    ) -> Executable:
        # The prefix keeps these names out of the range that clients can ask for.
        key = "variant-" + self.key_of(engine, job + pickle.dumps((example, sorted(donated))))
        # It outlives its call, or runs whose timeouts are shorter than the compile could never succeed.
        task, own = (compile_variant, job, example, donated), Cancellation()
        own.limit(self.limits, "compile_seconds")
        return self._obtain(key, cancellation, lambda: self._build(engine, key, own, *task))

    def _obtain(self, key: str, cancellation: Cancellation, otherwise: Callable[[], Executable]) -> Executable:
        with cancellation.limited(self.limits, "compile_seconds"), self._only_one(key, cancellation):
            executable = self._executables.get(key) or self._read(key) or otherwise()
            with self._lock:
                self._executables[key] = executable
                if _footprint(executable) <= self._recent.maxsize:
                    self._recent[key] = executable
            return executable

    def _read(self, key: str) -> Executable | None:
        if (cached := self._disk.read(key)) is None or not isinstance(cached[0], Code):
            return None
        code, buffers = cached
        engine = self.engine(code.engine)
        self.counts["disk_loads"] += 1
        pairs = zip(code.plan.kept_constants, buffers, strict=True)
        return Executable(key, code, {b.digest: self.share_constant(b.digest, buffer) for b, buffer in pairs}, engine)

    def _build(self, engine: Engine, key: str, cancellation: Cancellation, *task: Any) -> Executable:
        # Code comes first, so that a faulty graph is refused before any weights are sent.
        with self._lock:
            code = self._waiting.pop(key, None)
        if code is None:
            code = self.workers.compile(engine, cancellation, *task)
            self.counts["compiles"] += 1
        plan = code.plan
        blobs = [blob for blob in (*plan.kept_constants, *plan.setup.constants) if blob.data is None]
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
            key, code, constants | (self._fold(engine, code, constants, cancellation) if must_fold else {}), engine
        )
        self._disk.write(key, code, list(executable.constants.values()))
        return executable

    def _fold(
        self, engine: Engine, code: Code, constants: Mapping[bytes, Buffer], cancellation: Cancellation
    ) -> dict[bytes, Buffer]:
        blobs = code.plan.folded
        check_tensor(max(blob.byte_count for blob in blobs), "a constant")
        buffers = engine.allocate_constants([blob.byte_count for blob in blobs])
        stage = code.load(code.plan.setup, constants, engine)
        check_fault(code.plan.setup, stage.run(stage.frame({}), buffers, cancellation))
        return {blob.digest: self.share_constant(blob.digest, b) for blob, b in zip(blobs, buffers, strict=True)}

    def close(self) -> None:
        self._closed.set()
        self.workers.close()
        if self._team:
            self._team.close()
