"""Tables and waiting, on a terminal. Names from models stay text: no markup, and no escapes."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from .._progress import Activity, showing
from ..printing import counted, printable

# One long name should not push every row's later cells off the screen.
_WIDEST_PADDING = 48


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def heading(text: str) -> None:
    print()
    say(text, "bold")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with > is set to the right. A row is always one line, for `grep` and `less -S`."""
    titles = [heading.lstrip(">") for heading in headings]
    body = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_PADDING) for column in zip(titles, *body, strict=True)]

    def line(cells: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for width, cell in zip(widths, cells, strict=True))
        sides = zip(headings, cells, gaps, strict=True)
        return "  ".join(gap + cell if side.startswith(">") else cell + gap for side, cell, gap in sides).rstrip()

    if any(titles):
        say(line(titles), "dim")
    for row in body:
        print(line(row))


def facts(entries: Mapping[str, str]) -> None:
    table(["", ""], entries.items())


def as_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def waiting(title: str) -> contextlib.AbstractContextManager[Activity]:
    return showing(Activity(title), wanted=True)


def title(report: Mapping[str, Any]) -> str:
    server = report["server"]
    machine = f"{server['target']}, {counted(server['threads'], 'thread')}" if report["engine"] == "cpu" else "GPU"
    return f"{report['model']} on {server['address'] or 'a private server'} ({machine})"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def figure(number: float) -> str:
    """With three digits or so."""
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"
