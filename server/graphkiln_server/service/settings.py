"""Everything that an operator can set, but for the limits. The flags and the variables are made from this."""

# ruff: noqa: RUF009 - `_setting` makes a field, and not a default

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import platformdirs

from ..runtime.container import usable_cpus

_FILE = click.Path(readable=False, path_type=Path)
_SECONDS = click.FloatRange(0, 86400)


def _setting(default: object, meaning: str, kind: object = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "type": kind})


@dataclass(frozen=True)
class Settings:
    listen: str = _setting("127.0.0.1:50051", "HOST:PORT or unix:PATH. Port 0 picks a free one.")
    cache_dir: Path = _setting(platformdirs.user_cache_path("graphkiln"), "Where executables are kept.", _FILE)
    threads: int = _setting(usable_cpus(), "Threads that run kernels.", click.IntRange(1, 1024))
    target: str | None = _setting(None, "The instruction set, if not the CPU's best.")

    engine: str = _setting("cpu", "The engine of named models that set none.")
    fpmath_mode: str | None = _setting(None, "The fpmath mode of named models that set none.")
    reload_seconds: float = _setting(1, "How often to look for changed models. 0 is never.", _SECONDS)
    client_compiles: bool = _setting(True, "Compile the graphs that clients send.")
    compile_only: bool = _setting(False, "Compile the named models into the cache, and exit.")

    tls_cert: Path | None = _setting(None, "The server's certificate chain, in PEM.", _FILE)
    tls_key: Path | None = _setting(None, "Its private key, in PEM.", _FILE)
    tls_client_ca: Path | None = _setting(None, "Demand client certificates from these authorities.", _FILE)
    token: str | None = _setting(None, "Demand this bearer token. Other users can see a flag's value.")
    token_file: Path | None = _setting(None, "Demand one of the tokens in this file, one a line.", _FILE)
    insecure: bool = _setting(False, "Let other hosts connect without TLS or authentication.")

    health_listen: str | None = _setting(None, "A second address, with only health and no TLS.")
    metrics_listen: str | None = _setting(None, "HOST:PORT for Prometheus metrics, over HTTP.")
    otlp_endpoint: str | None = _setting(None, "The URL of an OpenTelemetry collector's gRPC port.")
    log_level: str = _setting(
        "warning",
        "info adds models and failed calls, and debug every call.",
        click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    )
    log_format: str = _setting("text", "The form of the log, on standard error.", click.Choice(["text", "json"]))
    drain_seconds: float = _setting(25, "How long calls may go on after SIGTERM.", _SECONDS)
    rotate_seconds: float = _setting(30, "How often clients are asked to reconnect. 0 is never.", _SECONDS)

    def embedded(self) -> Settings:
        """A client's private server inherits its environment, where the rest is meant for some other server."""
        kept = ("listen", "cache_dir", "threads", "target", "log_level", "log_format")
        return Settings(drain_seconds=0, rotate_seconds=0, **{name: getattr(self, name) for name in kept})
