"""Time graphkiln beside ONNX Runtime and OpenVINO, in milliseconds. Exits with 1 if a result or a floor is missed.

graphkiln is called over gRPC, with its tensors resident on the server or streamed both ways. A lead is the faster
peer's time over graphkiln's with resident tensors. A section that ran whole is written into docs/performance.md.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from pathlib import Path

import page
import peers
from cases import FAMILIES, drawn, spelled
from measuring import take_turns
from page import Table
from peers import Peers
from workloads import add_model_options, chosen_models

import graphkiln as gk

MODEL_TURN_SECONDS, OP_TURN_SECONDS, SWEEP_TURN_SECONDS = 0.25, 0.06, 0.025
# Relative, in norm. In a quantised model each rounding that goes the other way spreads through the later layers.
TOLERANCES, QUANTIZED_TOLERANCE = {"strict": 1e-4, "tf32": 3e-3}, 0.15
SWEEP_LEAST_MILLISECONDS, SWEEP_ROWS = 1, 5


class Comparison:
    def __init__(self, client, folder, options):
        self._client, self._path, self._options = client, Path(folder, "case.onnx"), options
        self.failures, self.model_leads = [], {}

    def _checked(self, name, rivals, executable, feed, tolerance=TOLERANCES["strict"]):
        if not (error := rivals.error(executable, feed)) <= tolerance:
            self.failures.append(f"{name} differs from ONNX Runtime by {error:.1e}")
        return f"{error:.0e}"

    def _resident(self, executable, feed):
        tensors = {name: self._client.upload(array) for name, array in feed.items()}
        return lambda: executable.run(tensors, keep=True)

    def _streamed(self, executable, feed):
        return lambda: executable.run(feed)

    def models(self):
        figures = [*peers.NAMES, "Streamed", "Resident", "tf32", "Lead", "Lead, tf32", "Error", "Error, tf32"]
        table = Table(["Model", "Size"], figures)
        for name, model in chosen_models(self._options).items():
            rivals = Peers(path := model.make_file())
            modes = {mode: self._client.compile(gk.load(path), fpmath_mode=mode) for mode in TOLERANCES}
            for size, make_feed in model.feeds.items():
                feed, case = make_feed(), f"{name}, {size}"
                errors = [
                    self._checked(case, rivals, modes[mode], feed, QUANTIZED_TOLERANCE if "int8" in name else tolerance)
                    for mode, tolerance in TOLERANCES.items()
                ]
                ours = [self._streamed(modes["strict"], feed), *(self._resident(mode, feed) for mode in modes.values())]
                times = take_turns(rivals.calls(feed) + ours, self._options.rounds, MODEL_TURN_SECONDS)
                self.model_leads[case] = leads = min(times[:2]) / times[3:]
                table.add(name, size, *times, *(f"{lead:.2f}x" for lead in leads), *errors)
        if self.model_leads:
            strict, relaxed = map(statistics.geometric_mean, zip(*self.model_leads.values(), strict=True))
            table.conclude(f"The geometric mean of the lead is {strict:.2f}x, and {relaxed:.2f}x under tf32.")
        return table

    def _race(self, case, ways, seconds):
        feed = case.save(self._path)
        rivals, executable = Peers(self._path), self._client.compile(gk.load(self._path))
        self._checked(case.name, rivals, executable, feed)
        times = take_turns(rivals.calls(feed) + [way(executable, feed) for way in ways], self._options.rounds, seconds)
        return times, min(times[:2]) / times[-1]

    def ops(self):
        table = Table(["Op", "Input"], [*peers.NAMES, "Streamed", "Resident", "Lead"])
        for case in FAMILIES:
            if self._options.pattern in case.name:
                times, lead = self._race(case, [self._streamed, self._resident], OP_TURN_SECONDS)
                table.add(case.name, spelled(case.shapes[0]), *times, f"{lead:.2f}x")
        return table

    def _swept(self):
        """The lead and the table's row for each case that takes the faster peer long enough."""
        for number in self._options.draws or itertools.count(self._options.first):
            if self._options.pattern in (case := drawn(self._options.seed, number)).name:
                times, lead = self._race(case, [self._resident], SWEEP_TURN_SECONDS)
                print(number, case.name, times.round(2), f"{lead:.2f}x", file=sys.stderr)
                if min(times[:2]) > SWEEP_LEAST_MILLISECONDS:
                    yield lead, (number, case.name, *times, f"{lead:.2f}x")

    def sweep(self):
        results = sorted(itertools.islice(self._swept(), self._options.count))
        table = Table(["Draw", "The worst cases"], [*peers.NAMES, "Resident", "Lead"])
        for _, row in results[:SWEEP_ROWS]:
            table.add(*row)
        if leads := [lead for lead, _ in results]:
            ahead, mean = sum(lead > 1 for lead in leads), statistics.geometric_mean(leads)
            table.conclude(
                f"graphkiln is ahead in {ahead} of {len(leads)} cases. "
                f"The lead's geometric mean is {mean:.2f}x, its least {leads[0]:.2f}x and its most {leads[-1]:.2f}x."
            )
        floor = self._options.floor
        self.failures += [f"draw {row[0]}, {row[1]}, is under {floor}x" for lead, row in results if lead < floor]
        return table


def main():
    sections = {"models": Comparison.models, "ops": Comparison.ops, "sweep": Comparison.sweep}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    add_model_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    sweep = parser.add_argument_group("the sweep")
    sweep.add_argument("--seed", type=int, default=0)
    sweep.add_argument("--count", type=int, default=200, help="of cases that take over a millisecond")
    sweep.add_argument("--first", type=int, default=0, help="the draw to start at")
    sweep.add_argument("--draws", type=int, nargs="+", help="only these")
    sweep.add_argument("--floor", type=float, default=0.85, help="the least lead that passes")
    options = parser.parse_args()
    is_whole = all(
        getattr(options, name) == parser.get_default(name) for name in ("pattern", "count", "first", "draws")
    )
    # The cases would otherwise push everything else out of the user's cache.
    with tempfile.TemporaryDirectory() as os.environ["GRAPHKILN_CACHE_DIR"], gk.connect() as client:
        comparison = Comparison(client, os.environ["GRAPHKILN_CACHE_DIR"], options)
        setting = (
            f"Timed on {peers.THREADS} cores with the target `{client.describe().target}`, beside {peers.VERSIONS}."
        )
        for name in options.only:
            print(f"\n{setting}\n")
            table = sections[name](comparison)
            if is_whole:
                chart = page.draw(comparison.model_leads, TOLERANCES) if name == "models" else ""
                page.publish(name, f"{chart}{setting}\n\n{table.text}")
    sys.exit("\n".join(comparison.failures) or 0)


if __name__ == "__main__":
    main()
