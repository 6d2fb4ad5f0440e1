"""`graphkiln serve`."""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from graphkiln.errors import Error, InvalidArguments
from graphkiln_kernels.cpu.target import runnable_targets

from .runtime.registry import Registry
from .service.server import is_local, listening

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

PARENT_POLL_SECONDS = 0.1
CACHE_FOLDER = platformdirs.user_cache_path("graphkiln")
# glibc's M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_ARENA_MAX. Freed tensors and chunks then stay in
# one heap, where the next call, on whichever thread, finds pages that are already mapped.
MALLOC_SETTINGS = {-3: 32 << 20, -1: 128 << 20, -8: 1}


@app.command()
def serve(
    listen: Annotated[
        str, typer.Option(envvar="GRAPHKILN_LISTEN", help="HOST:PORT or unix:PATH. Port 0 picks a free one.")
    ] = "127.0.0.1:50051",
    cache_dir: Annotated[
        Path, typer.Option(envvar="GRAPHKILN_CACHE_DIR", help="Where executables are kept between runs.")
    ] = CACHE_FOLDER,
    threads: Annotated[
        int, typer.Option(envvar="GRAPHKILN_THREADS", min=1, max=1024, help="Threads for one execution.")
    ] = len(os.sched_getaffinity(0)),
    target: Annotated[
        str | None, typer.Option(envvar="GRAPHKILN_TARGET", help="The instruction set, if not the CPU's best.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", envvar="GRAPHKILN_INSECURE", help="Allow an address that other hosts reach.")
    ] = False,
    parent: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a graphkiln server until it is interrupted."""
    logging.basicConfig(format="graphkiln: %(levelname)s: %(message)s")
    for setting in MALLOC_SETTINGS.items():
        ctypes.CDLL(None).mallopt(*setting)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        targets = runnable_targets()
        if not targets or (target and target not in targets):
            raise InvalidArguments(f"this CPU cannot run {target or 'any target'}; it runs: {', '.join(targets)}")
        if not is_local(listen) and not insecure:
            raise InvalidArguments(f"anyone who reaches {listen} could use this server; pass --insecure to allow that")
        registry = Registry(targets[target or next(iter(targets))], threads, cache_dir)
        with contextlib.closing(registry), listening(listen, registry) as address:
            print(f"graphkiln is listening on {address}", flush=True)
            registry.warm_up()
            gc.freeze()
            # Asking works however the parent dies, and whichever of its threads or children remain.
            while not stop.wait(PARENT_POLL_SECONDS if parent else None) and os.getppid() == parent:
                pass
    except Error as error:
        sys.exit(f"graphkiln: {error}")
    if parent is not None:
        # The parent made this folder for the socket, and may have died without removing it.
        with contextlib.suppress(OSError):
            Path(listen.removeprefix("unix:")).parent.rmdir()
