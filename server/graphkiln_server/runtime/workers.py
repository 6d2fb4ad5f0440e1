"""The processes that compile. LLVM holds one lock and can abort, so it never runs in the server.

Each task is forked from a process that has the compiler imported, so it starts at once, shares no
state with other tasks, and gives all of its memory back.
"""

from __future__ import annotations

import gc
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pebble

from graphkiln.errors import Internal, Overloaded, Unavailable
from graphkiln_kernels.cpu.emit import emit_support

from ..compiler.backend import Backend
from ..compiler.cpu import CpuBackend
from ..compiler.pipeline import Compiled
from .code import Code
from .engine import Engine

MOST_WORKERS = 8
TASK_SECONDS = 300

_CONTEXT: Any = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


# pebble's annotations call it `mp_context`, but it reads `context`, and would silently fork the server.
@pebble.concurrent.process(timeout=TASK_SECONDS, context=_CONTEXT)  # type: ignore[call-overload, untyped-decorator]
def _in_a_process(task: Callable[..., Any], *arguments: Any) -> Any:
    def leave_with_the_server() -> None:
        server = multiprocessing.parent_process()
        assert server is not None
        server.join()
        os._exit(1)

    threading.Thread(target=leave_with_the_server, daemon=True).start()
    sys.setrecursionlimit(10_000)
    # Most of what a compile makes lives until it ends, so looking for garbage seldom pays.
    gc.freeze()
    gc.set_threshold(200_000, 50, 1000)
    return task(*arguments)


def _object_codes(sources: Sequence[str], backend: Backend) -> list[bytes]:
    return [backend.assemble(source) for source in sources]


class Workers:
    def __init__(self, count: int) -> None:
        self._count = min(count, MOST_WORKERS)
        self._room = threading.Semaphore(self._count)
        self._starting, self._closed = threading.Lock(), False

    def close(self) -> None:
        with self._starting:
            self._closed = True
        for process in multiprocessing.active_children():
            process.kill()

    def compile(self, engine: Engine, task: Callable[..., Compiled], *arguments: Any) -> Code:
        """`task` is one of the pipeline's entry points, which take the backend last."""
        compiled: Compiled = self.run(task, *arguments, engine.backend)
        assembled = self._assemble(list(compiled.sources.values()), engine.backend)
        objects = dict(zip(compiled.sources, assembled, strict=True))
        return Code(engine.name, compiled.job, compiled.plan, objects, compiled.signature)

    def compile_support(self, backend: CpuBackend) -> list[bytes]:
        return self._assemble(self.run(emit_support, backend.target), backend)

    def _assemble(self, sources: list[str], backend: Backend) -> list[bytes]:
        if not sources:
            return []
        count = min(self._count, len(sources))
        with ThreadPoolExecutor(count) as threads:
            shares = list(
                threads.map(lambda start: self.run(_object_codes, sources[start::count], backend), range(count))
            )
        return [shares[number % count][number // count] for number in range(len(sources))]

    def run(self, task: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with self._room:
                with self._starting:
                    if self._closed:
                        raise Unavailable("the server is stopping")
                    future = _in_a_process(task, *arguments)
                return future.result()
        except TimeoutError:
            raise Overloaded(f"compiling took longer than the limit of {TASK_SECONDS} s") from None
        except pebble.ProcessExpired as error:
            raise Internal(f"the compiler's process died with status {error.exitcode}") from None
