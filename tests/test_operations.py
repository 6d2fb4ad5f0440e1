"""Health, metrics, logs, traces, moving and draining; and that the flags, the manual and the manifests agree."""

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import grpc
import psutil
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

import graphkiln as gk
from edge_support import WEIGHTS, X, channel_to, counts, health_of, other_address, samples, save_layer
from graphkiln import wire
from graphkiln.v1 import service_pb2 as service
from graphkiln_server import flags
from graphkiln_server.cli import app
from graphkiln_server.probe import probe
from support import assert_close, eventually, serving

ROOT = Path(__file__).parent.parent
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


@contextlib.contextmanager
def session(address, **options):
    """Gives a function that sends one request, and the stream of replies."""
    outgoing = queue.SimpleQueue()
    with channel_to(address) as channel:
        open_stream = channel.stream_stream(f"/{wire.SERVICE}/Session", None, service.SessionResponse.FromString)
        replies = open_stream(iter(outgoing.get, None), timeout=120, **options)
        try:
            yield lambda **fields: outgoing.put(service.SessionRequest(**fields).SerializeToString()), replies
        finally:
            outgoing.put(None)


@pytest.fixture
def collector():
    spans = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            scopes = (scope for resource in request.resource_spans for scope in resource.scope_spans)
            spans.extend(span for scope in scopes for span in scope.spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"http://127.0.0.1:{port}", spans
    server.stop(None)


def test_calls_are_counted_logged_and_traced_and_a_clients_text_stays_text(tmp_path, collector, capfd):
    forged = 'x"} 1\nforged'
    arguments = ["--metrics-listen=127.0.0.1:0", "--log-format=json", "--log-level=debug", "--otlp-endpoint"]
    environment = {"no_grpc_proxy": "127.0.0.1", "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with serving(save_layer(tmp_path / "layer.onnx"), *arguments, collector[0], environment=environment) as started:
        address, metrics = started[0], other_address(started[1], "metrics")
        with gk.connect(address) as client:
            for _ in range(3):
                client.model("layer").run({"x": X})
        with session(address, metadata=[("x-request-id", "mine")]) as (send, replies):
            send(id=7, trace_context=TRACEPARENT, execute={"executable_id": f"models/{forged}"})
            assert next(replies).error.reason == "NOT_FOUND"
        with channel_to(address) as channel:
            headers = [("traceparent", TRACEPARENT), ("x-request-id", "plain")]
            channel.unary_unary(f"/{wire.SERVICE}/Describe")(b"", metadata=headers, timeout=60)

        eventually(lambda: counts(metrics, method="Execute").get("graphkiln_call_seconds_count") == 4)
        assert counts(metrics, method="Execute", model="layer", reason="OK")["graphkiln_call_seconds_count"] == 3
        assert {sample.labels.get("model", "") for sample in samples(metrics)} == {"", "layer"}
        eventually(lambda: sum(span.trace_id.hex() == TRACE for span in collector[1]) == 2)

    spans = {(span.name, span.parent_span_id.hex(), span.status.code) for span in collector[1]}
    assert spans >= {("Execute", PARENT, 2), ("Describe", PARENT, 0), ("Execute", "", 0)}
    lines = capfd.readouterr().err.splitlines()
    assert not any(line.startswith("forged") for line in lines)
    by_id = {entry.get("request_id"): entry for entry in (json.loads(line) for line in lines if line.startswith("{"))}
    assert (by_id["mine/7"]["reason"], by_id["mine/7"]["trace_id"]) == ("NOT_FOUND", TRACE)
    assert (by_id["plain"]["method"], by_id["plain"]["level"]) == ("Describe", "DEBUG")


def test_sessions_are_limited_asked_to_move_and_drained(tmp_path):
    health, limit = f"unix:{tmp_path}/health", {"GRAPHKILN_MAX_CLIENTS": "2"}
    with (
        serving("--rotate-seconds=0.1", "--drain-seconds=600", "--health-listen", health, environment=limit) as started,
        session(started[0]) as (send, replies),
        session(started[0]) as (send_idle, idle_replies),
    ):
        address, process = started

        def advice():
            send(id=1, describe={})
            return next(replies).move

        send_idle(id=1, describe={})
        next(idle_replies)
        eventually(lambda: advice() == service.MOVE_REBALANCE)
        with pytest.raises(gk.Overloaded, match="--max-clients"):
            gk.connect(address, retry_seconds=0)
        with channel_to(address) as channel:
            assert health_of(channel) == "SERVING"

        # An upload that is half done keeps the server draining.
        send(id=2, upload={"tensor": {"data_type": "DATA_TYPE_U8", "dims": [2]}, "chunk": b"1"})
        advice()
        process.terminate()
        eventually(lambda: advice() == service.MOVE_STOPPING)
        with channel_to(health) as channel:
            assert (health_of(channel), health_of(channel, "liveness")) == ("NOT_SERVING", "SERVING")
        with pytest.raises(gk.Unavailable):
            gk.connect(address, retry_seconds=0)
        send(id=2, upload={"chunk": b"2"})
        assert next(replies).upload.tensor.handle
        # Sessions that are merely open do not.
        assert process.wait(60) == 0


def test_no_call_fails_while_its_replica_drains(tmp_path):
    with (
        serving("--drain-seconds=600") as (first, one),
        serving("--drain-seconds=600") as (second, other),
        gk.connect(f"ipv4:{first},{second}") as client,
    ):
        model = client.compile(gk.load(save_layer(tmp_path / "layer.onnx")))
        with gk.connect(first) as direct:
            its_own = one if direct.describe().compiles + direct.describe().disk_loads else other
        its_own.terminate()

        def has_left():
            assert_close(model.run({"x": X})["y"], X.astype("f8") @ WEIGHTS, terms=64)
            return its_own.poll() == 0

        eventually(has_left, 60)
        assert has_left()


def test_a_server_that_cannot_start_a_thread_recovers(tmp_path):
    (scarce := tmp_path / "scarce").touch()
    program = f"""
import os, threading
from graphkiln_server.cli import app
def start(thread, start=threading.Thread.start):
    if thread.name.startswith("health") and os.path.exists({str(scarce)!r}):
        os.remove({str(scarce)!r})
        raise RuntimeError("can't start new thread")
    start(thread)
threading.Thread.start = start
app()"""
    with serving(program=["-c", program]) as (address, _), channel_to(address) as channel:
        first = channel.unary_unary("/grpc.health.v1.Health/Check").future(b"", timeout=60)
        eventually(lambda: not scarce.exists())
        assert health_of(channel) == "SERVING"
        assert first.code().name == "OK"


def test_a_server_is_alive_but_not_ready_until_its_models_are(tmp_path):
    """The model is a pipe that nobody writes to, so it never finishes loading."""
    os.mkfifo(model := tmp_path / "slow.onnx")
    health, address = f"unix:{tmp_path}/health", f"unix:{tmp_path}/socket"
    command = [sys.executable, "-m", "graphkiln", "serve", model, "--listen", address, "--health-listen", health]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: probe(health) == f"{health} is not ready", 60)
            assert "does not answer" in probe(address)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()
        assert process.wait(60) == 1
    eventually(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))


@pytest.mark.parametrize(
    ("text", "count"), [("4096", 4096), ("500MB", 500 * 10**6), ("1.5Gi", 3 << 29), ("2 kib", 2048)]
)
def test_sizes_take_units(text, count):
    context = app.make_context("serve", ["--max-tensor-bytes", text])
    assert flags.read(context.params)[1].tensor_bytes == count


@pytest.mark.parametrize("text", ["0", "-1", "2 gallons", "", "9999999999T"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(click.BadParameter):
        app.make_context("serve", [f"--max-tensor-bytes={text}"])


def test_every_flag_is_a_variable_and_in_the_manual_and_deployments_use_no_other():
    parameters = [parameter for parameter in app.params if parameter.name != "parent"]
    assert all(parameter.envvar == f"GRAPHKILN_{parameter.name.upper()}" for parameter in parameters)
    manual = (ROOT / "docs/server.md").read_text() + (ROOT / "docs/limits.md").read_text()
    assert [p.opts[0] for p in parameters if p.name != "models" and f"`{p.opts[0]}`" not in manual] == []
    deployments = "".join(file.read_text() for file in (ROOT / "docker").rglob("*.*"))
    assert set(re.findall(r"GRAPHKILN_[A-Z_]+", deployments)) <= {parameter.envvar for parameter in parameters}


def test_the_manifests_select_their_own_pods_and_probe_the_health_port():
    files = (ROOT / "docker/kubernetes").glob("*.yaml")
    specs = {item["kind"]: item.get("spec") for file in files for item in yaml.safe_load_all(file.read_text())}
    pod = specs["Deployment"]["template"]
    selectors = [specs[kind]["selector"]["matchLabels"] for kind in ("Deployment", "PodDisruptionBudget")]
    assert [*selectors, specs["Service"]["selector"]] == [pod["metadata"]["labels"]] * 3
    [container] = pod["spec"]["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    for kind in ("startup", "readiness", "liveness"):
        assert variables["GRAPHKILN_HEALTH_LISTEN"].endswith(f":{container[f'{kind}Probe']['grpc']['port']}")
