"""`graphkiln bench`: latency and throughput as a client sees them, beside ONNX Runtime's."""

from __future__ import annotations

import importlib.util
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import InvalidArguments, Unavailable, Unimplemented
from ..printing import counted, described, ports, printable
from . import terminal
from .models import Model

PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
# Contenders take turns, so that a change in the machine's load meets both. In the pause, spinning threads fall asleep.
ROUNDS, PAUSE_SECONDS = 3, 0.2


@dataclass(frozen=True)
class Load:
    seconds: float
    concurrency: int
    resident: bool


@dataclass
class Contender:
    name: str
    call: Callable[[], Any]
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0

    def take_turn(self, seconds: float, concurrency: int) -> None:
        """Each caller makes its next call as soon as the last has returned."""
        stop = threading.Event()

        def keep_calling() -> None:
            now = time.perf_counter()
            while not stop.is_set():
                self.call()
                before, now = now, time.perf_counter()
                self.latencies.append(now - before)
                if now > started + seconds:
                    return

        self.call()  # Caches and threads are cold after the other's turn.
        started = time.perf_counter()
        with ThreadPoolExecutor(concurrency) as pool:
            try:
                for caller in [pool.submit(keep_calling) for _ in range(concurrency)]:
                    caller.result()
            finally:
                stop.set()
        self.seconds += time.perf_counter() - started

    def result(self) -> dict[str, Any]:
        marks = np.percentile(self.latencies, list(PERCENTILES.values())) * 1e3
        return {
            "name": self.name,
            "calls": len(self.latencies),
            "calls_per_second": len(self.latencies) / self.seconds,
            "latency_ms": dict(zip(PERCENTILES, marks.tolist(), strict=True)),
        }


def measure(model: Model, load: Load, compare: bool | None) -> dict[str, Any]:
    """By default the peer runs where the race is fair: on this machine, on its CPU, from the same file."""
    is_onnx = model.graph is not None and not model.name.lower().endswith(".json")
    installed = importlib.util.find_spec("onnxruntime") is not None
    if compare and not is_onnx:
        raise InvalidArguments("--compare needs an ONNX file, which ONNX Runtime can read too")
    if compare and not installed:
        raise Unavailable("--compare needs ONNX Runtime: pip install onnxruntime")
    fair = is_onnx and installed and model.server.address is None and model.compiling.engine == "cpu"

    with model.server.connect() as client:
        started = time.perf_counter()
        executable, feed = model.compile(client)
        with model.doubting(feed):
            outputs = executable.run(feed)
        ready_seconds, about = time.perf_counter() - started, model.describe(client)
        given = {key: client.upload(array) for key, array in feed.items()} if load.resident else feed
        contenders = [Contender("graphkiln", lambda: executable.run(given, keep=load.resident))]
        difference = None
        if compare or (compare is None and fair):
            try:
                peer, difference = _peer(model.name, feed, outputs, about["server"]["threads"])
                contenders.append(peer)
            except Exception as error:  # Its errors share no class.
                if compare:
                    raise Unimplemented(f"ONNX Runtime cannot run this model: {error}") from None
                print(f"graphkiln: ONNX Runtime is left out, as it says: {printable(str(error))}", file=sys.stderr)
        with terminal.waiting("Measuring"):
            for contender in contenders * ROUNDS:
                time.sleep(PAUSE_SECONDS * (len(contenders) > 1))
                contender.take_turn(load.seconds / ROUNDS, load.concurrency)
    return {
        **about,
        "inputs": {str(key): described(array) for key, array in feed.items()},
        "concurrency": load.concurrency,
        "resident": load.resident,
        "first_result_seconds": ready_seconds,
        "results": [contender.result() for contender in contenders],
        "relative_difference": difference,
    }


def _peer(path: str, feed: Mapping[Any, Any], ours: Mapping[Any, Any], threads: int) -> tuple[Contender, float]:
    """ONNX Runtime in this process, and how far our outputs are from its."""
    import onnxruntime  # noqa: PLC0415 - it is optional

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    differences = [0.0]
    for mine, theirs in zip(ours.values(), session.run(list(ours), feed), strict=True):
        a, b = (np.nan_to_num(x.astype(np.float64), posinf=1e30, neginf=-1e30) for x in (mine, theirs))
        differences.append(float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1)))
    return Contender(f"ONNX Runtime {onnxruntime.__version__}", lambda: session.run(None, feed)), max(differences)


def show(report: Mapping[str, Any]) -> None:
    def row(result: Mapping[str, Any]) -> list[str]:
        times = (terminal.duration(time / 1e3) for time in result["latency_ms"].values())
        return [result["name"], *times, terminal.figure(result["calls_per_second"])]

    results, tensors = report["results"], "resident on the server" if report["resident"] else "sent both ways"
    terminal.say(terminal.title(report), "bold")
    terminal.facts(
        {
            "Inputs": ports(report["inputs"]) or "none",
            "Load": f"{counted(report['concurrency'], 'caller')}, timed with the gRPC call and tensors {tensors}",
            "First result": f"after {terminal.duration(report['first_result_seconds'])}, with any compile",
        }
    )
    terminal.say()
    terminal.table(["", *(f">{name}" for name in PERCENTILES), ">calls/s"], map(row, results))
    if len(results) > 1:
        ours, theirs = results
        terminal.say()
        terminal.say(
            f"graphkiln has {ours['calls_per_second'] / theirs['calls_per_second']:.2f}x the throughput. "
            f"The outputs differ by {report['relative_difference']:.1e}, relative to their norm."
        )
