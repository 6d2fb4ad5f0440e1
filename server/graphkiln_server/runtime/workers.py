"""The processes that compile. LLVM holds one lock and can abort, so it never runs in the server."""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pebble

from graphkiln.errors import Internal, Overloaded
from graphkiln_kernels.cpu.emit import emit_support
from graphkiln_kernels.cpu.native import object_code
from graphkiln_kernels.cpu.target import Target

from ..compiler.lower import Job
from ..compiler.pipeline import compile_plan
from .executable import Code

Result = TypeVar("Result")

MOST_WORKERS = 8
TASK_SECONDS = 300
# Workers are large, so they leave when there is nothing to compile.
IDLE_SECONDS = 30
PARENT_POLL_SECONDS = 0.1


def when_parent_exits(parent: int, action: Callable[[], object]) -> None:
    """This works however the parent dies, and whichever of its threads or children remain."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(PARENT_POLL_SECONDS)
        action()

    threading.Thread(target=watch, name="parent watch", daemon=True).start()


def _start_worker(server: int) -> None:
    when_parent_exits(server, lambda: os._exit(1))
    sys.setrecursionlimit(10_000)


class Workers:
    def __init__(self, count: int, target: Target) -> None:
        self._count, self._target = min(count, MOST_WORKERS), target
        self._lock = threading.Lock()
        self._pool: pebble.ProcessPool | None = None
        self._users = 0
        self._idle_timer = threading.Timer(IDLE_SECONDS, self.close)

    def compile(self, job: Job) -> Code:
        with self._running() as pool:
            [(plan, sources)] = _run_all(pool, compile_plan, [job], self._target)
            return Code(plan, dict(zip(sources, self._object_codes(pool, list(sources.values())), strict=True)))

    def compile_support(self) -> list[bytes]:
        with self._running() as pool:
            [sources] = _run_all(pool, emit_support, [self._target])
            return self._object_codes(pool, sources)

    def _object_codes(self, pool: pebble.ProcessPool, sources: Sequence[str]) -> list[bytes]:
        return _run_all(pool, object_code, sources, self._target)

    @contextlib.contextmanager
    def _running(self) -> Iterator[pebble.ProcessPool]:
        with self._lock:
            self._idle_timer.cancel()
            self._users += 1
            if self._pool is None or not self._pool.active:
                context: Any = multiprocessing.get_context("spawn")
                self._pool = pebble.ProcessPool(
                    self._count, initializer=_start_worker, initargs=[os.getpid()], context=context
                )
            pool = self._pool
        try:
            yield pool
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._idle_timer = threading.Timer(IDLE_SECONDS, self.close, kwargs={"only_if_idle": True})
                    self._idle_timer.daemon = True
                    self._idle_timer.start()

    def close(self, only_if_idle: bool = False) -> None:
        with self._lock:
            if self._pool and not (only_if_idle and self._users):
                self._pool.stop()
                self._pool.join()
                self._pool = None


def _run_all(pool: pebble.ProcessPool, task: Callable[..., Result], items: Sequence[Any], *rest: Any) -> list[Result]:
    futures = [pool.schedule(task, [item, *rest], timeout=TASK_SECONDS) for item in items]
    try:
        return [future.result() for future in futures]
    except concurrent.futures.TimeoutError:
        raise Overloaded(f"compiling took longer than the limit of {TASK_SECONDS} s") from None
    except pebble.ProcessExpired as error:
        raise Internal(f"the compiler's process died with status {error.exitcode}") from None
    finally:
        for future in futures:
            future.cancel()
