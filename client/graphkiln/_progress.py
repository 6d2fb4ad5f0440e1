"""Bars for work that turns out to be long, if standard error is a terminal."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

# Quicker work shows nothing, and does not even import the library that draws.
QUIET_SECONDS = 0.5


class Activity:
    """What an operation is doing now. Noting that costs next to nothing, so it is done whether or not it is shown."""

    def __init__(self, title: str, total_bytes: int | None = None) -> None:
        self.start(title, total_bytes)

    def start(self, title: str, total_bytes: int | None = None) -> None:
        self.title, self.total_bytes, self.done_bytes = title, total_bytes, 0

    def advance(self, count: int) -> None:
        self.done_bytes += count


_ONE_BAR = threading.Lock()  # Two would draw over each other.


@contextlib.contextmanager
def showing(activity: Activity, wanted: bool) -> Iterator[Activity]:
    if not wanted or not _ONE_BAR.acquire(blocking=False):
        yield activity
        return
    over = threading.Event()
    painter = threading.Thread(target=_paint, args=(activity, over), name="graphkiln progress", daemon=True)
    try:
        painter.start()
        yield activity
    finally:
        over.set()
        _ONE_BAR.release()
        if painter.is_alive():
            painter.join()  # It gives the terminal its cursor back, also after Ctrl-C.


def _paint(activity: Activity, over: threading.Event) -> None:
    began = time.monotonic()
    if over.wait(QUIET_SECONDS):
        return
    from rich import console, filesize, live, progress_bar, table  # noqa: PLC0415 - the thin client need not have it

    def line() -> Any:
        total, done, grid = activity.total_bytes, activity.done_bytes, table.Table.grid(padding=(0, 1))
        amount = (
            f"{filesize.decimal(done)} of {filesize.decimal(total)}" if total else f"{time.monotonic() - began:.0f} s"
        )
        grid.add_row(activity.title, progress_bar.ProgressBar(total, done, width=30), amount)
        return grid

    terminal = console.Console(stderr=True)
    if terminal.file.isatty() and terminal.is_interactive:
        # It is slow, so as not to disturb what is being timed.
        style: dict[str, Any] = {"refresh_per_second": 2, "redirect_stdout": False, "redirect_stderr": False}
        with live.Live(console=terminal, get_renderable=line, transient=True, **style):
            over.wait()
