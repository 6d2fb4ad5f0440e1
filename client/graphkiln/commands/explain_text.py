"""An explanation in words and tables. The page shows the same ones."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..printing import counted, ports, printable_lines, size_text
from . import terminal
from .terminal import duration, figure

Entry: TypeAlias = Mapping[str, Any]

TIME_HEADINGS = (">Time", ">Share", ">GFLOP/s", ">of peak", ">GB/s", ">of memory")
_MOST_KINDS_LISTED = 8


def overview(report: Entry) -> dict[str, str]:
    facts, parts, limits = {}, report["partitions"], report["limits"]
    if parts:
        ops = sum(sum(part["ops"].values()) for part in parts)
        facts["Graph"] = f"{counted(ops, 'op')} in {counted(len(parts), 'partition')}"
    for part in parts if len(parts) > 1 or not report["executables"] else ():
        state = (
            f"not compiled, as {part['problem']}" if "problem" in part else "not supported" * (not part["supported"])
        )
        facts[f"Partition {part['id']}"] = "; ".join(filter(None, [_kinds(part["ops"]), state]))
    if limits:
        memory = f", {figure(limits['memory'] / 1e9)} GB/s from memory" if limits["memory"] else ""
        facts["Limits"] = (
            f"{figure(limits['f32'] / 1e9)} GFLOP/s in f32, {figure(limits['int8'] / 1e9)} in int8{memory}"
        )
    return facts


def _kinds(counts: Mapping[str, int]) -> str:
    listed = [kind + f" x{count}" * (count > 1) for kind, count in itertools.islice(counts.items(), _MOST_KINDS_LISTED)]
    return ", ".join(listed) + ", ..." * (len(counts) > _MOST_KINDS_LISTED)


def steps_of(executable: Entry) -> list[Entry]:
    return [step for stage in executable["stages"] for step in stage["steps"]]


def summary(executable: Entry) -> dict[str, str]:
    stages, steps = executable["stages"], steps_of(executable)
    arena, constants = max(s["arena_bytes"] for s in stages), sum(s["constant_bytes"] for s in stages)
    code = f"{counted(len(steps), 'step')}, by {counted(len({step['kernel'] for step in steps}), 'distinct kernel')}"
    facts = {
        "Inputs": ports(executable["inputs"]) or "none",
        "Outputs": ports(executable["outputs"]),
        "Code": code + f", in {len(stages)} stages" * (len(stages) > 1),
        "Memory": f"an arena of {size_text(arena)}, and {size_text(constants)} of packed weights",
    }
    if runs := executable["timed_runs"]:
        facts["Time"] = f"{duration(seconds_of(steps))} in kernels, by their medians over {counted(runs, 'run')}"
    return facts


def seconds_of(steps: Sequence[Entry]) -> float:
    return sum(step["seconds"] or 0.0 for step in steps)


def short_name(kernel: str) -> str:
    """Its template, and enough of its hash to find its assembly by."""
    template, _, digest = kernel.rpartition("_")
    return f"{template}_{digest[:4]}"


def work_of(step: Entry) -> str:
    return _kinds(Counter(op["kind"] for op in step["ops"])) or "(moves data)"


def time_cells(steps: Sequence[Entry], whole: float, report: Entry) -> list[str]:
    """For one step, or all those of one kernel."""
    seconds = seconds_of(steps)
    cells = [duration(seconds), f"{seconds / (whole or 1):.1%}"]
    for amount, limit in (("operations", steps[0]["peak"]), ("bytes", report["limits"]["memory"])):
        rate = sum(step[amount] for step in steps) / seconds if seconds else 0
        cells += [figure(rate / 1e9), f"{rate / limit:.0%}" if limit else ""] if rate else ["", ""]
    return cells


def by_kernel(executable: Entry) -> list[list[Entry]]:
    """The steps of each distinct kernel, with the kernel that takes longest first."""
    groups: dict[str, list[Entry]] = {}
    for step in steps_of(executable):
        groups.setdefault(step["kernel"], []).append(step)
    return sorted(groups.values(), key=seconds_of, reverse=True)


def stage_title(executable: Entry, number: int) -> str:
    runs = executable["stages"][number]["runs"]
    return f"Stage {number}{f', run {runs:,} times' * (runs > 1)}" if len(executable["stages"]) > 1 else "Steps"


def listings(stage: Entry) -> Iterator[tuple[str, str]]:
    yield from ((f"IR after {name}", text) for name, text in stage["ir"].items())
    yield from ((f"Assembly of {short_name(name)}", text) for name, text in stage["assembly"].items())


def show(report: Entry) -> None:
    terminal.say(terminal.title(report), "bold")
    facts = overview(report)
    for executable in report["executables"]:
        if executable["partition"] is not None:
            terminal.facts(facts)
            terminal.heading(f"Partition {executable['partition']}")
            facts = {}
        terminal.facts(facts | summary(executable))
        _show_steps(executable, report)
        facts = {}
    terminal.facts(facts)


def _show_steps(executable: Entry, report: Entry) -> None:
    timed, whole = bool(executable["timed_runs"]), seconds_of(steps_of(executable))

    def cells(steps: Sequence[Entry]) -> list[str]:
        first = steps[0]
        result = first["result"] + f" ({first['layout']})" * bool(first["layout"])
        return [
            short_name(first["kernel"]),
            *(time_cells(steps, whole, report) if timed else ()),
            result,
            work_of(first),
        ]

    headings = ["Kernel", *TIME_HEADINGS * timed, "Result (layout)", "Ops"]
    for number, stage in enumerate(executable["stages"]):
        terminal.heading(stage_title(executable, number))
        terminal.table([">", *headings], ([str(n), *cells([step])] for n, step in enumerate(stage["steps"])))
        for title, text in listings(stage):
            terminal.heading(title)
            print(printable_lines(text.rstrip()))
    if timed and len(groups := by_kernel(executable)) < len(steps_of(executable)):
        terminal.heading("Time by kernel")
        terminal.table([">Steps", *headings], ([str(len(steps)), *cells(steps)] for steps in groups))
