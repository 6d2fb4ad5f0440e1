"""TLS, tokens, and where a server may listen."""

import hashlib
import os
import subprocess
import sys
from unittest import mock

import grpc
import psutil
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

import graphkiln as gk
from edge_support import WEIGHTS, channel_to, health_of, other_address
from graphkiln.v1 import graph_pb2, service_pb2
from graphkiln_kernels.cpu.target import runnable_targets
from graphkiln_server.compiler import fold, pipeline
from graphkiln_server.compiler.cpu import CpuBackend
from graphkiln_server.probe import probe
from graphkiln_server.service.kserve.messages import SERVICE as KSERVE
from graphkiln_server.service.operations import _compile_request
from graphkiln_server.service.security import Security
from graphkiln_server.service.settings import Settings
from loads import RawSession, compile_request, graph_of
from support import eventually, serving


def issue(authority, folder):
    """Writes a server's files, and gives them as settings."""
    files = {name: folder / f"{name}.pem" for name in ("tls_cert", "tls_key", "tls_client_ca")}
    certificate = authority.issue_cert("127.0.0.1")
    pems = (certificate.cert_chain_pems[0], certificate.private_key_pem, authority.cert_pem)
    for file, pem in zip(files.values(), pems, strict=True):
        pem.write_to_path(file)
    return files


def flags_of(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def identity(authority, signer):
    certificate = signer.issue_cert("client")
    key, chain = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
    return gk.TLS(ca=authority.cert_pem.bytes(), certificate=chain, key=key)


def outcome(address, **options):
    try:
        gk.connect(address, retry_seconds=0, timeout=60, **options).close()
    except (gk.Unauthenticated, gk.Unavailable) as error:
        return type(error)
    return "served"


def test_every_call_but_health_needs_a_token_and_tokens_can_change(tmp_path):
    (tokens := tmp_path / "tokens").write_text("first\n\n second \n")
    authority = trustme.CA()
    files = issue(authority, tmp_path)
    tls = gk.TLS(ca=files.pop("tls_client_ca"))
    with serving(*flags_of(files), "--token-file", tokens, environment={"GRAPHKILN_TOKEN": "third"}) as (address, _):
        assert {outcome(address, tls=tls, token=token) for token in ("first", "second", "third")} == {"served"}
        assert {outcome(address, tls=tls, token=token) for token in (None, "firs", "first2")} == {gk.Unauthenticated}
        assert outcome(address, token="first") == gk.Unavailable

        services = (service_pb2.DESCRIPTOR.services_by_name["GraphService"], KSERVE)
        methods = [f"/{service.full_name}/{method.name}" for service in services for method in service.methods]
        credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
        with grpc.secure_channel(address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            assert health_of(channel) == "SERVING"
            for method in (*methods, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"):
                code = channel.stream_unary(method).future(iter([b""]), timeout=60).code().name
                assert code == ("OK" if method.endswith(("/ServerLive", "/ServerReady")) else "UNAUTHENTICATED"), method

        tokens.write_text("fourth")
        eventually(lambda: outcome(address, tls=tls, token="first") == gk.Unauthenticated)
        assert outcome(address, tls=tls, token="fourth") == "served"


def test_a_stream_ends_with_its_token(tmp_path):
    (tokens := tmp_path / "tokens").write_text("kept\nrevoked")
    with (
        serving("--token-file", tokens, "--drain-seconds", 0) as (address, _),
        gk.connect(address, token="kept") as kept,
        gk.connect(address, token="revoked") as revoked,
    ):
        tensor = kept.upload(WEIGHTS)
        tokens.write_text("kept")

        def is_refused():
            try:
                revoked.describe()
            except gk.Unauthenticated:
                return True
            return False

        eventually(is_refused)
        assert (tensor.numpy() == WEIGHTS).all()


def test_watching_health_leaves_no_name_behind():
    with serving("--token", "secret") as (address, process), channel_to(address) as channel:
        memory, watch = psutil.Process(process.pid).memory_info, health_pb2_grpc.HealthStub(channel).Watch
        before = memory().rss
        for number in range(64):
            replies = watch(health_pb2.HealthCheckRequest(service=f"{number:{4 << 20}}"), timeout=60)
            assert (reply := next(replies)).status == reply.SERVICE_UNKNOWN
            replies.cancel()
        assert (reply := next(watch(health_pb2.HealthCheckRequest(), timeout=60))).status == reply.SERVING
        eventually(lambda: memory().rss - before < 192 << 20)


def test_no_upload_takes_the_name_of_packed_weights(address):
    graph = graph_of("(float[n, 64] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS[:8, :8].repeat(8, 0))
    with RawSession(address) as session:
        session.execution(graph)
        backend = CpuBackend(runnable_targets()[session.call(describe={}).describe.target])
        with mock.patch.object(fold, "hashlib", wraps=hashlib) as hashes:
            pipeline.compile_request(_compile_request(compile_request(graph)), backend)
        [recipe] = hashes.method_calls[0].args

        header = graph_pb2.Tensor(data_type=gk.DataType.u8.number, dims=[len(recipe)])
        handle = session.call(upload={"tensor": header, "constant": True, "chunk": recipe}).upload.tensor.handle
        assert session.call(download={"handle": handle}).download.chunk == recipe


def test_mutual_tls_admits_only_its_authority_and_certificates_are_renewed(tmp_path):
    ours, theirs = trustme.CA(), trustme.CA()
    with serving(*flags_of(files := issue(ours, tmp_path)), "--health-listen", "127.0.0.1:0") as (address, process):
        assert outcome(address, tls=identity(ours, ours)) == "served"
        assert outcome(address, tls=identity(ours, theirs)) != "served"
        assert outcome(address, tls=gk.TLS(ca=ours.cert_pem.bytes())) != "served"

        health = other_address(process, "health")
        assert probe(health) is None
        with channel_to(health) as channel:
            describe = channel.unary_unary("/graphkiln.v1.GraphService/Describe")
            assert describe.future(b"", timeout=60).code().name == "UNIMPLEMENTED"

        files["tls_key"].write_text("half written")
        assert outcome(address, tls=identity(ours, ours)) == "served"
        issue(theirs, tmp_path)
        assert outcome(address, tls=identity(theirs, theirs)) == "served"
        assert outcome(address, tls=identity(theirs, ours)) != "served"


@pytest.mark.parametrize("listen", ["0.0.0.0:1", "[::]:1", "example.invalid:1"])
@pytest.mark.parametrize(
    ("given", "is_allowed"),
    [
        ("", False),
        ("token", False),
        ("tls_cert tls_key", False),
        ("tls_cert tls_key token", True),
        ("tls_cert tls_key tls_client_ca", True),
        ("insecure", True),
    ],
)
def test_other_hosts_need_tls_and_authentication_or_an_opt_out(tmp_path, listen, given, is_allowed):
    """On the check alone, so that nothing listens on these addresses."""
    values = issue(trustme.CA(), tmp_path) | {"token": "secret", "insecure": True}
    settings = Settings(listen=listen, **{name: values[name] for name in given.split()})
    if is_allowed:
        assert (Security(settings).credentials is None) == (given == "insecure")
    else:
        with pytest.raises(gk.InvalidArguments, match="--insecure"):
            Security(settings)


def test_settings_that_would_guard_nothing_are_refused(tmp_path):
    files = issue(trustme.CA(), tmp_path)
    (empty := tmp_path / "empty").write_text("\n")
    for settings, message in [
        ({"token": ""}, "must hold a token"),
        ({"token_file": empty}, "must hold a token"),
        ({"token_file": tmp_path / "missing"}, "cannot read"),
        ({"tls_client_ca": files["tls_client_ca"]}, "needs both"),
        (files | {"tls_cert": files["tls_client_ca"]}, "must be the unencrypted key of"),
        (files | {"tls_client_ca": empty}, "must be PEM"),
    ]:
        with pytest.raises(gk.InvalidArguments, match=message):
            Security(Settings(**settings))


def test_an_empty_token_variable_does_not_open_the_server():
    command = [sys.executable, "-m", "graphkiln", "serve", "--listen", "127.0.0.1:0"]
    ended = subprocess.run(
        command, env=os.environ | {"GRAPHKILN_TOKEN": ""}, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode and "GRAPHKILN_TOKEN is empty" in ended.stderr


def test_an_embedded_server_ignores_the_variables_meant_for_another(monkeypatch):
    for name in ("TOKEN", "TLS_CERT", "MODELS", "METRICS_LISTEN", "HEALTH_LISTEN"):
        monkeypatch.setenv(f"GRAPHKILN_{name}", "not for it")
    with gk.connect() as client:
        assert not client.describe().models
