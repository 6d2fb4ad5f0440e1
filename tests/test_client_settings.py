"""What a client sends about itself, and what it shows on a terminal."""

import os
import pty
import select
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from opentelemetry.sdk.trace import TracerProvider

import graphkiln as gk
from relay import relaying
from support import eventually

GRAPH = gk.Graph([gk.Op(0, "Abs", [gk.LogicalTensor(0, "f32", [])], [gk.LogicalTensor(1)])])
# Each is refused before anything is contacted.
MISTAKES = {
    "HOST:PORT": lambda: gk.Client("https://localhost:1"),
    "unencrypted": lambda: gk.Client("127.0.0.1.invalid:1", token="secret"),
    "none is given": lambda: gk.Client(token="secret"),
    "`tls` must be": lambda: gk.Client("localhost:1", tls="ca.pem"),
    "needs both": lambda: gk.TLS(key="key.pem"),
    "cannot read the TLS CA missing.pem": lambda: gk.connect("localhost:1", tls=gk.TLS(ca="missing.pem")),
    "not in PEM": lambda: gk.connect("localhost:1", tls=gk.TLS(ca=b"secret")),
    "PEM as bytes": lambda: gk.connect("localhost:1", tls=gk.TLS(ca="-----BEGIN secret")),
    "printable ASCII": lambda: gk.connect("localhost:1", token="secret\r\nx: y"),
    "`retry_seconds` must be": lambda: gk.Client("localhost:1", retry_seconds=None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistaken_setting_is_named_and_no_secret_is(message):
    with pytest.raises(gk.InvalidArguments, match=message) as caught:
        MISTAKES[message]()
    assert "secret" not in str(caught.value)


def test_each_connection_asks_for_the_current_token(address):
    with relaying(address) as relay, gk.connect(relay.address, token=iter(["old\n", "new"]).__next__) as client:
        relay.cut_once("describe")
        client.describe()
    assert [headers["authorization"] for headers in relay.headers] == ["Bearer old", "Bearer new"]


def test_calls_carry_the_current_span(address):
    with relaying(address) as relay, gk.connect(relay.address) as client:
        model = client.compile(GRAPH)
        with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
            model.run({0: np.float32(1)})
            list(model.map([{0: 1}]))
        model.run({0: 1})
    context = span.get_span_context()
    header = f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
    assert [request.trace_context for _, request in relay.requests if request.HasField("execute")] == [
        header,
        header,
        "",
    ]


# The server is paused, so that the work lasts until the test has seen enough.
STALLED = """
import os, signal, sys, numpy as np, graphkiln as gk
with gk.connect() as client:
    server = client._connection.server.process
    server.send_signal(signal.SIGSTOP)
    try:
        {call}
    finally:
        server.send_signal(signal.SIGCONT)
"""
COMPILE = 'client.compile(gk.Graph([gk.Op(0, "Abs", [gk.LogicalTensor(0, "f32", [])], [gk.LogicalTensor(1)])]))'


@pytest.mark.parametrize(
    ("call", "text"),
    [(COMPILE, b"Compiling"), ("client.upload(np.zeros(10**8, np.uint8))", b"of 100.0 MB")],
    ids=["compile", "upload"],
)
def test_long_work_has_a_bar_and_ctrl_c_leaves_a_cursor_and_no_process(call, text):
    screen, (terminal, far_end) = b"", pty.openpty()

    def shows(text):
        nonlocal screen
        while select.select([terminal], [], [], 0)[0]:
            screen += os.read(terminal, 1 << 16)
        return text in screen

    command = [sys.executable, "-c", STALLED.format(call=call)]
    with subprocess.Popen(command, stderr=far_end, env=os.environ | {"TERM": "xterm"}) as process:
        try:
            eventually(lambda: shows(text), seconds=60)
            family = psutil.Process(process.pid).children()
        finally:
            process.send_signal(signal.SIGINT)
        eventually(lambda: shows(b"\x1b[?25h") and process.poll() is not None, seconds=60)
    os.close(terminal)
    os.close(far_end)
    assert family
    assert not any(child.is_running() for child in family)


def test_there_is_no_bar_off_a_terminal():
    script = STALLED.format(
        call="import contextlib\n        with contextlib.suppress(gk.DeadlineExceeded): "
        + COMPILE[:-1]
        + ", timeout=1.2)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=os.environ | {"FORCE_COLOR": "1"}, check=True
    )
    assert b"Compiling" not in done.stdout + done.stderr
