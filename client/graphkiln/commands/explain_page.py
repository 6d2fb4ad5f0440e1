"""An explanation as one page, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from ..printing import printable_lines
from . import explain_text, terminal
from .explain_text import Entry

# In pixels. The drawing stands beside a table, whose rows have this height.
ROW, LANE = 30, 14


@dataclass(frozen=True)
class Drawing:
    """The steps from top to bottom. Each result runs down a lane of its own, until its last reader."""

    width: int
    nodes: list[tuple[int, int]]
    edges: list[tuple[int, str]]  # The step that each comes from, and its SVG path.


def draw(steps: Sequence[Entry]) -> Drawing:
    last_reader = {source: number for number, step in enumerate(steps) for source in step["after"]}
    taken_until: dict[int, int] = {}
    nodes, edges = [], []
    for number, step in enumerate(steps):
        lane = next(lane for lane in itertools.count() if taken_until.get(lane, 0) <= number)
        taken_until[lane] = last_reader.get(number, number)
        nodes.append((LANE * (lane + 1), ROW * number + ROW // 2))
        for source in step["after"]:
            (x0, y0), (x, y) = nodes[source], nodes[number]
            edges.append((source, f"M{x0} {y0}V{y - ROW // 2}Q{x0} {y} {x} {y}"))
    return Drawing(LANE * (len(taken_until) + 1), nodes, edges)


def _shown(value: Any) -> Any:
    """Jinja escapes markup. This also escapes what is unseen, such as a change of writing direction."""
    return printable_lines(value) if type(value) is str else value


def render(report: Entry) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("explain_page.html")
    return page.render(report=report, title=terminal.title(report), text=explain_text, draw=draw, row=ROW)
