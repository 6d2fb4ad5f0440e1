"""Replicas behind docker/nginx.conf, under load, while they are killed, restarted, added and drained.

It needs nginx on the path, and takes a minute or two. The replicas listen on 127.0.0.2 and up, and a
small name server stands in for Docker's. It exits with 1 if any call fails or is wrong, or a check is missed.
"""

import contextlib
import http.client
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from prometheus_client.parser import text_string_to_metric_families

import graphkiln as gk

CLIENTS = 32
PAUSE_SECONDS = 0.05  # Between one client's calls.
SHARE_SECONDS = 60
TOKEN = "replicas"
CONFIGURATION = Path(__file__).parent.parent / "docker" / "nginx.conf"


def save_layer(file: Path, weights: np.ndarray) -> np.ndarray:
    header = '<ir_version: 10, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} layer (float[n, {len(weights)}] x) => (y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, file)
    return weights.astype(np.float64)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def name_server(hosts: list[str]) -> Iterator[int]:
    """Answers any question with the addresses that `hosts` has at the time. Gives its port."""

    class Answer(socketserver.DatagramRequestHandler):
        def handle(self) -> None:
            query = self.rfile.read()
            records = [struct.pack(">HHHIH4s", 0xC00C, 1, 1, 5, 4, socket.inet_aton(host)) for host in hosts]
            header = query[:2] + struct.pack(">5H", 0x8180, 1, len(records), 0, 0)
            self.wfile.write(b"".join([header, query[12:], *records]))

    with socketserver.UDPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@contextlib.contextmanager
def nginx(folder: Path, hosts: list[str], replica_port: int) -> Iterator[str]:
    """The configuration that is shipped, with only its addresses and its pid file changed."""
    address, text = f"127.0.0.1:{free_port()}", CONFIGURATION.read_text()
    with name_server(hosts) as name_port:
        for old, new in {
            "127.0.0.11": f"127.0.0.1:{name_port}",
            "listen 50051": f"listen {address}",
            "graphkiln:50051": f"graphkiln:{replica_port}",
            "/tmp/nginx.pid": str(folder / "nginx.pid"),
        }.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (file := folder / "nginx.conf").write_text(text)
        with subprocess.Popen(["nginx", "-c", file, "-g", "daemon off;"], stderr=subprocess.DEVNULL) as process:
            try:
                yield address
            finally:
                process.terminate()


class Replica:
    """Each starts with an empty cache."""

    def __init__(self, host: str, port: int, folder: Path, cleanup: contextlib.ExitStack) -> None:
        flags = [f"--listen={host}:{port}", "--metrics-listen=127.0.0.1:0", f"--token={TOKEN}", "--threads=1"]
        command = [sys.executable, "-m", "graphkiln", "serve", folder / "named.onnx", *flags]
        command.append(f"--cache-dir={tempfile.mkdtemp(dir=folder)}")
        self.process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        cleanup.callback(self.process.terminate)
        _, self._metrics = (self.process.stdout.readline().split()[-1] for _ in range(2))

    def total(self, name: str, **labels: str) -> float:
        with contextlib.closing(http.client.HTTPConnection(self._metrics)) as connection:
            connection.request("GET", "/metrics")
            families = list(text_string_to_metric_families(connection.getresponse().read().decode()))
        samples = (sample for family in families for sample in family.samples if sample.name == f"graphkiln_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Load:
    """Each client has its own connection, and calls a named model and one that it compiled, in turn."""

    def __init__(self, address: str, file: Path, weights: list[np.ndarray]) -> None:
        self.calls, self.slowest = [0] * CLIENTS, 0.0
        self.faults: list[str] = []
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._call, args=(n, address, file, weights)) for n in range(CLIENTS)]
        for thread in self._threads:
            thread.start()

    def _call(self, number: int, address: str, file: Path, weights: list[np.ndarray]) -> None:
        random = np.random.default_rng(number)
        with gk.connect(address, token=TOKEN) as client:
            models = [client.model("named"), client.compile(gk.load(file))]
            while not self._stop.wait(PAUSE_SECONDS):
                which, started = self.calls[number] % 2, time.monotonic()
                x = random.standard_normal((random.integers(1, 9), len(weights[which])), np.float32)
                try:
                    result = models[which].run({"x": x}, timeout=60)["y"]
                    np.testing.assert_allclose(result, x @ weights[which], rtol=0, atol=1e-3)
                except (gk.Error, AssertionError) as error:
                    self.faults.append(repr(error))
                self.slowest = max(self.slowest, time.monotonic() - started)
                self.calls[number] += 1

    def go_on(self) -> None:
        """Until every client has made some more calls."""
        wanted = [count + 10 for count in self.calls]
        if wait_for(lambda: all(map(int.__ge__, self.calls, wanted)), 120) is None:
            sys.exit("some client has stopped")

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()


def wait_for(condition: Callable[[], bool], seconds: float) -> float | None:
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > seconds:
            return None
        time.sleep(0.1)
    return time.monotonic() - started


def share_of_last(replicas: list[Replica]) -> float:
    """Of the executions in two seconds."""
    before = [replica.total("call_seconds_count", method="Execute") for replica in replicas]
    time.sleep(2)
    counts = np.array([replica.total("call_seconds_count", method="Execute") for replica in replicas]) - before
    return counts[-1] / max(counts.sum(), 1)


def checks(folder: Path, cleanup: contextlib.ExitStack) -> Iterator[tuple[str, bool]]:
    random, port, hosts = np.random.default_rng(0), free_port(), ["127.0.0.2", "127.0.0.3"]
    files = {folder / "named.onnx": (128, 64), folder / "compiled.onnx": (512, 512)}
    weights = [save_layer(file, random.standard_normal(shape, np.float32)) for file, shape in files.items()]
    first, second = (Replica(host, port, folder, cleanup) for host in hosts)
    load = Load(cleanup.enter_context(nginx(folder, hosts, port)), folder / "compiled.onnx", weights)
    cleanup.callback(load.stop)
    load.go_on()

    # Its address stays in the name server, so nginx must find out for itself.
    sessions = first.total("sessions")
    first.process.kill()
    load.go_on()
    yield f"killed a replica that had {sessions:.0f} sessions", sessions > 0

    first = Replica(hosts[0], port, folder, cleanup)
    before = first.total("compiles_total")
    second.process.kill()
    load.go_on()
    compiles = first.total("compiles_total") - before
    yield f"restarted it and killed the other: {CLIENTS} clients healed with {compiles:.0f} compile", compiles == 1

    second = Replica(hosts[1], port, folder, cleanup)
    third = Replica("127.0.0.4", port, folder, cleanup)
    hosts.append("127.0.0.4")
    # nginx deals the sessions at random, so a share is only even on average.
    shares: list[float] = []

    def has_share() -> bool:
        shares.append(share_of_last([first, second, third]))
        return shares[-1] >= 0.25

    seconds = wait_for(has_share, SHARE_SECONDS)
    yield f"added a third replica: {shares[-1]:.0%} of the calls after {seconds or SHARE_SECONDS:.0f} s", bool(seconds)

    sessions, started = third.total("sessions"), time.monotonic()
    third.process.terminate()
    status = third.process.wait()
    yield f"drained it: {sessions:.0f} sessions left, and it exited in {time.monotonic() - started:.1f} s", status == 0
    load.go_on()

    load.stop()
    summary = f"{sum(load.calls)} calls, the slowest in {load.slowest:.1f} s; {len(load.faults)} failed or were wrong"
    yield "\n".join([summary, *sorted(set(load.faults))[:10]]), not load.faults


def main() -> int:
    results = []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        for report, passed in checks(Path(folder), cleanup):
            print("ok    " if passed else "MISSED", report, flush=True)
            results.append(passed)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
