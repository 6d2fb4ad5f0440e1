"""The processes that compile. LLVM holds one lock and can abort, so it never runs in the server.

Each task is forked from a process that has the compiler imported, so it starts at once, shares no
state with other tasks, and gives all of its memory back.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import gc
import hashlib
import mmap
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import cachetools
import pebble

from graphkiln.errors import Error, Internal, Unavailable
from graphkiln_kernels.cpu.emit import emit_support

from ..compiler.backend import Backend
from ..compiler.cpu import CpuBackend
from ..compiler.pipeline import Compiled
from .cancellation import POLL_SECONDS, Cancellation
from .code import Code
from .engine import Engine
from .ledger import Reservation
from .limits import Limits

MOST_WORKERS = 8
# A task that has run for so long makes way for others, if no more than so many for each worker have.
LONG_SECONDS, LONG_TASKS = 3, 3
# What a worker is taken to need before it starts. Its reservation grows as it does.
WORKER_BYTES = 64 << 20
# While executions run, a worker gets a third as much of a core as each of their threads.
NICENESS = 5
# Graphs and their variants have many kernels and routines in common.
REMEMBERED_OBJECT_BYTES = 32 << 20

_NAME = "compile worker"
_CONTEXT: Any = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


def leave_with_the_server() -> None:
    """For a process of the server's, which would otherwise outlive one that is killed."""

    def watch() -> None:
        server = multiprocessing.parent_process()
        assert server is not None
        server.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


# pebble's annotations call it `mp_context`, but it reads `context`, and would silently fork the server.
@pebble.concurrent.process(name=_NAME, context=_CONTEXT)  # type: ignore[call-overload, untyped-decorator]
def _in_a_process(task: Callable[..., Any], *arguments: Any) -> Any:
    leave_with_the_server()
    sys.setrecursionlimit(10_000)
    # Most of what a compile makes lives until it ends, so looking for garbage seldom pays.
    gc.freeze()
    gc.set_threshold(200_000, 50, 1000)
    return task(*arguments)


def _object_codes(sources: Sequence[str], backend: Backend) -> list[bytes]:
    return [backend.assemble(source) for source in sources]


class Workers:
    def __init__(self, count: int, limits: Limits, is_serving: Callable[[], bool]) -> None:
        self._count, self._limits, self._is_serving = min(count, MOST_WORKERS), limits, is_serving
        self._places = threading.Semaphore(limits.compiles)
        self._room, self._long_room = threading.Semaphore(self._count), threading.Semaphore(self._count * LONG_TASKS)
        self._starting, self._closed = threading.Lock(), False
        self._objects: cachetools.LRUCache[bytes, bytes] = cachetools.LRUCache(REMEMBERED_OBJECT_BYTES, len)
        self._remembering = threading.Lock()

    def close(self) -> None:
        with self._starting:
            self._closed = True
        for process in multiprocessing.active_children():
            process.kill()

    def compile(
        self, engine: Engine, cancellation: Cancellation, task: Callable[..., Compiled], *arguments: Any
    ) -> Code:
        """`task` is one of the pipeline's entry points, which take the backend last."""
        compiled: Compiled = self.run(task, *arguments, engine.backend, cancellation=cancellation)
        assembled = self._assemble(list(compiled.sources.values()), engine.backend, cancellation)
        objects = dict(zip(compiled.sources, assembled, strict=True))
        return Code(engine.name, compiled.job, compiled.plan, objects, compiled.signature)

    def compile_support(self, backend: CpuBackend) -> list[bytes]:
        """Every call needs it, so none may stop it."""
        return self._assemble(self._run(Cancellation(), emit_support, backend.target), backend, Cancellation())

    def run(self, task: Callable[..., Any], *arguments: Any, cancellation: Cancellation | None = None) -> Any:
        """Any function that can be pickled, under the limits of a compile."""
        if not self._places.acquire(blocking=False):
            raise self._limits.refusal("compiles", "there would be one more compile under way")
        try:
            with (cancellation := cancellation or Cancellation()).limited(self._limits, "compile_seconds"):
                return self._run(cancellation, task, *arguments)
        finally:
            self._places.release()

    def _assemble(self, sources: list[str], backend: Backend, cancellation: Cancellation) -> list[bytes]:
        keys = [hashlib.sha256(f"{backend}\n{source}".encode()).digest() for source in sources]
        with self._remembering:
            objects = {key: self._objects[key] for key in keys if key in self._objects}
        if missing := {key: source for key, source in zip(keys, sources, strict=True) if key not in objects}:
            new = dict(zip(missing, self._assemble_afresh([*missing.values()], backend, cancellation), strict=True))
            with self._remembering:
                self._objects.update({key: code for key, code in new.items() if len(code) <= REMEMBERED_OBJECT_BYTES})
            objects |= new
        return [objects[key] for key in keys]

    def _assemble_afresh(self, sources: list[str], backend: Backend, cancellation: Cancellation) -> list[bytes]:
        count = min(self._count, len(sources))
        with ThreadPoolExecutor(count) as threads:
            parts = (sources[start::count] for start in range(count))
            shares = list(threads.map(lambda part: self._run(cancellation, _object_codes, part, backend), parts))
        return [shares[number % count][number // count] for number in range(len(sources))]

    def _run(self, cancellation: Cancellation, task: Callable[..., Any], *arguments: Any) -> Any:
        cancellation.acquire(room := self._room)
        try:
            cancellation.check()
            reservation, started = Reservation(WORKER_BYTES, "a compile worker"), time.monotonic()
            future, processes = self._start(task, *arguments)
            try:
                while not concurrent.futures.wait([future], POLL_SECONDS).done:
                    cancellation.check()
                    for process in processes:
                        self._watch(process.pid or 0, reservation)
                    is_long = room is self._room and time.monotonic() - started > LONG_SECONDS
                    if is_long and self._long_room.acquire(blocking=False):
                        room.release()
                        room = self._long_room
            except Error:
                # Cancelling the future would race with its result, and print a traceback.
                for process in processes:
                    process.kill()
                raise
            return future.result()
        except pebble.ProcessExpired as error:
            raise Internal(f"the compiler's process died with status {error.exitcode}") from None
        except BrokenPipeError:
            raise Internal("the compiler's process died as it started") from None
        finally:
            room.release()

    def _start(self, task: Callable[..., Any], *arguments: Any) -> tuple[Future[Any], list[BaseProcess]]:
        """Also gives the process, unless it has ended already."""
        with self._starting:
            if self._closed:
                raise Unavailable("the server is stopping")
            others = multiprocessing.active_children()
            future = _in_a_process(task, *arguments)
            return future, [new for new in multiprocessing.active_children() if new.name == _NAME and new not in others]

    def _watch(self, process_id: int, reservation: Reservation) -> None:
        with contextlib.suppress(OSError):  # It may just have ended.
            _, resident, from_files, *_ = map(int, Path(f"/proc/{process_id}/statm").read_text().split())
            self._limits.check("compile_bytes", count := (resident - from_files) * mmap.PAGESIZE, "compiling")
            reservation.grow_to(count, "compiling")
            if self._is_serving():
                os.setpriority(os.PRIO_PROCESS, process_id, max(NICENESS, os.nice(0)))
