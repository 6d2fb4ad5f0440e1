"""Everything that an operator can set, but for the limits. The flags and the variables are made from this."""

# ruff: noqa: RUF009 - `_setting` makes a field, and not a default

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import platformdirs

from ..runtime.container import usable_cpus

MODELS, SECURITY, OPERATIONS = "Named models", "Security", "Operations"
DAY = 86400


def _setting(default: object, meaning: str, group: str | None = None, **option: Any) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "rich_help_panel": group, **option})


@dataclass(frozen=True)
class Settings:
    listen: str = _setting("127.0.0.1:50051", "HOST:PORT or unix:PATH. Port 0 picks a free one.")
    cache_dir: Path = _setting(platformdirs.user_cache_path("graphkiln"), "Where executables are kept between runs.")
    threads: int = _setting(usable_cpus(), "Threads that run kernels.", min=1, max=1024)
    target: str | None = _setting(None, "The instruction set, if not the CPU's best.")

    engine: str = _setting("cpu", "The engine of models that name none.", MODELS)
    fpmath_mode: str | None = _setting(None, "The fpmath mode of models that name none.", MODELS)
    reload_seconds: float = _setting(1, "How often to look for changed models. 0 is never.", MODELS, min=0, max=DAY)
    client_compiles: bool = _setting(True, "Compile the graphs that clients send.", MODELS)
    compile_only: bool = _setting(False, "Compile the models into the cache, and exit.", MODELS)

    tls_cert: Path | None = _setting(None, "The server's certificate chain, in PEM.", SECURITY)
    tls_key: Path | None = _setting(None, "Its private key, in PEM.", SECURITY)
    tls_client_ca: Path | None = _setting(None, "Demand client certificates from these authorities.", SECURITY)
    token: str | None = _setting(None, "Demand this bearer token. Other users can see a flag's value.", SECURITY)
    token_file: Path | None = _setting(None, "Demand one of the tokens in this file, one a line.", SECURITY)
    insecure: bool = _setting(False, "Let other hosts connect without TLS or authentication.", SECURITY)

    health_listen: str | None = _setting(None, "A second address, with only health and no TLS.", OPERATIONS)
    metrics_listen: str | None = _setting(None, "HOST:PORT for Prometheus metrics, over HTTP.", OPERATIONS)
    otlp_endpoint: str | None = _setting(None, "The URL of an OpenTelemetry collector's gRPC port.", OPERATIONS)
    log_level: Literal["debug", "info", "warning", "error"] = _setting(
        "warning", "info adds models and failed calls, and debug every call.", OPERATIONS
    )
    log_format: Literal["text", "json"] = _setting("text", "The form of the log, on standard error.", OPERATIONS)
    drain_seconds: float = _setting(25, "How long calls may go on after SIGTERM.", OPERATIONS, min=0, max=DAY)
    rotate_seconds: float = _setting(
        30,
        "Ask clients to reconnect this often, so that new replicas get work. 0 is never.",
        OPERATIONS,
        min=0,
        max=1e6,
    )

    def embedded(self) -> Settings:
        """A client's private server inherits its environment, where the rest is meant for some other server."""
        kept = ("listen", "cache_dir", "threads", "target", "log_level", "log_format")
        return Settings(drain_seconds=0, rotate_seconds=0, **{name: getattr(self, name) for name in kept})
