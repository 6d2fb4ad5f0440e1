"""Tables and the chart, and their places in docs/performance.md."""

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


class Table:
    """Markdown, which is printed as it grows. The columns of `figures` align to the right."""

    def __init__(self, labels, figures):
        self.text = ""
        self.add(*labels, *figures)
        self.add(*["---"] * len(labels), *["--:"] * len(figures))

    def add(self, *cells):
        self._write("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")

    def conclude(self, sentence):
        self._write(f"\n{sentence}")

    def _write(self, line):
        print(line, flush=True)
        self.text += f"{line}\n"


def publish(section, text):
    start, end = f"<!-- benchmark: {section} -->\n", "<!-- end -->"
    page, count = re.subn(f"(?s){start}.*?{end}", lambda _: start + text + end, PAGE.read_text())
    if count != 1:
        raise ValueError(f"{PAGE} must have one place for {section}, and has {count}")
    PAGE.write_text(page)


def draw(leads, modes):
    """A bar for each case and mode. Gives the Markdown that shows them."""
    # Text stays text and ids stay the same, so that the file is small and changes only with the figures.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((7, 1 + 0.32 * len(leads)), layout="constrained")
        axes, places, height = figure.subplots(), np.arange(len(leads)), 0.8 / len(modes)
        for number, (mode, series) in enumerate(zip(modes, np.transpose([*leads.values()]), strict=True)):
            bars = axes.barh(places + (number + 0.5) * height - 0.4, series, height, label=mode)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(places, leads)
        axes.set(xlabel="graphkiln's speed over that of the faster peer", ylim=(len(leads) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(modes), frameon=False)
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})
    return f"![graphkiln's lead on each model]({CHART.name})\n\n"
