"""`graphkiln serve`."""

import contextlib
import ctypes
import gc
import os
import queue
import resource
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from graphkiln.errors import Error, InvalidArguments
from graphkiln_kernels.cpu.target import Target, runnable_targets

from . import flags
from .runtime.limits import Limits
from .runtime.registry import Registry
from .service import logs
from .service.server import Server
from .service.settings import Settings

PARENT_POLL_SECONDS = 0.1
# A native call cannot be interrupted, and must not keep a server that has stopped from exiting.
EXIT_SECONDS = 4
# glibc's M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_ARENA_MAX. Freed tensors and chunks then stay in
# one heap, where the next call, on whichever thread, finds pages that are already mapped.
MALLOC_SETTINGS = {-3: 32 << 20, -1: 128 << 20, -8: 1}
# A call takes the GIL several times, and waits this long for it each time while a large graph is being decoded.
SWITCH_SECONDS = 0.0005


@click.command(params=list(flags.options()), context_settings={"max_content_width": 120})
@click.argument("models", nargs=-1, envvar="GRAPHKILN_MODELS", metavar="[[NAME=]MODEL]...")
@click.option("--parent", type=int, hidden=True)
def app(models: Sequence[str], parent: int | None, **values: Any) -> None:
    """Run a graphkiln server until it is interrupted.

    A MODEL is a file or a folder of them, to serve by name. Options follow commas: a.onnx,engine=gpu,fpmath_mode=bf16

    Each flag is also an environment variable: --cache-dir is GRAPHKILN_CACHE_DIR. The models are GRAPHKILN_MODELS.
    """
    settings, limits = flags.read(values)
    logs.configure(settings.log_level, settings.log_format)
    _tune_process()
    try:
        if parent is None:
            flags.refuse_empty_guards()
            _run(settings, limits, models, None)
        else:
            _run(settings.embedded(), limits, (), parent)
            # The parent made this folder for the socket, and may have died without removing it.
            with contextlib.suppress(OSError):
                Path(settings.listen.removeprefix("unix:")).parent.rmdir()
    except Error as error:
        sys.exit(f"graphkiln: {error}")


def _tune_process() -> None:
    for setting in MALLOC_SETTINGS.items():
        ctypes.CDLL(None).mallopt(*setting)
    sys.setswitchinterval(SWITCH_SECONDS)
    # Each client takes a file descriptor, and the usual soft limit is 1024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def _run(settings: Settings, limits: Limits, models: Sequence[str], parent: int | None) -> None:
    if not models and (settings.compile_only or not settings.client_compiles):
        raise InvalidArguments("--compile-only and --no-client-compiles need at least one model")
    _on_signals(lambda: sys.exit(1))  # There is nothing to drain yet.
    with contextlib.ExitStack() as cleanup:
        registry = Registry(_target(settings.target), settings.threads, settings.cache_dir, limits)
        cleanup.callback(registry.close)
        if settings.compile_only:
            _load(models, settings, registry)
            return
        server = Server(settings, registry)
        cleanup.callback(server.stop)
        cleanup.callback(_exit_soon)
        if parent is None:
            server.add_standard_services()
        server.add_observers()
        if models:
            _load(models, settings, registry)
        signals: queue.SimpleQueue[None] = queue.SimpleQueue()  # Unlike an event, it is safe in a signal's handler.
        _on_signals(lambda: signals.put(None))
        print(f"graphkiln is listening on {server.start()}", flush=True)
        for purpose, address in server.other_addresses.items():
            print(f"graphkiln serves {purpose} on {address}", flush=True)
        registry.warm_up()
        gc.freeze()
        # Asking works however the parent dies, and whichever of its threads or children remain.
        while parent in (None, os.getppid()):
            # A signal that reaches another thread is handled only once this one wakes.
            with contextlib.suppress(queue.Empty):
                signals.get(timeout=PARENT_POLL_SECONDS)
                break
        server.drain(lambda: not signals.empty())


def _target(name: str | None) -> Target:
    targets = runnable_targets()
    if not targets or (name and name not in targets):
        raise InvalidArguments(f"this CPU cannot run {name or 'any target'}; it runs: {', '.join(targets)}")
    return targets[name or next(iter(targets))]


def _load(models: Sequence[str], settings: Settings, registry: Registry) -> None:
    from .service.models.watcher import Watcher  # noqa: PLC0415 - an embedded server has no time for it

    defaults = {"engine": settings.engine} | ({"fpmath_mode": settings.fpmath_mode} if settings.fpmath_mode else {})
    watcher = Watcher(models, defaults, registry)
    watcher.load_all()
    _ = registry.team  # So that the first call finds it ready, and a cache that is filled for an image has it.
    if settings.reload_seconds:
        threading.Thread(target=watcher.watch, args=[settings.reload_seconds], name="models", daemon=True).start()


def _on_signals(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def _exit_soon() -> None:
    timer = threading.Timer(EXIT_SECONDS, os._exit, [1])
    timer.daemon = True
    timer.start()
