"""Where a server is, and how each side proves itself to the other."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from . import wire
from ._carriers import Route
from ._checks import checked
from .errors import InvalidArguments

Pem: TypeAlias = str | os.PathLike[str] | bytes
Token: TypeAlias = str | Callable[[], str]

_OPTIONS = (
    *wire.CHANNEL_OPTIONS,
    # A pool of its own, so that a new channel may reach another replica, and inherits no wait before reconnecting.
    ("grpc.use_local_subchannel_pool", 1),
    # A host that vanishes closes nothing, so only an unanswered ping tells.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Where a name has many addresses, as a headless Service's does, each channel takes one at random.
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]})),
)


@dataclass(frozen=True, kw_only=True)
class TLS:
    """Each PEM is a file's path, or its bytes. Files are read again for each connection, so they may be renewed.

    `ca` has the authorities to trust, instead of the public ones. `certificate` and `key` identify
    this client, for mutual TLS. `server_name` is the name that the server's certificate must have,
    if that is not the host in the address.
    """

    ca: Pem | None = None
    certificate: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise InvalidArguments("mutual TLS needs both `certificate` and `key`")


def _read_pem(source: Pem | None, what: str) -> bytes | None:
    if source is None:
        return None
    if not isinstance(source, bytes | str | os.PathLike) or (isinstance(source, str) and "-----BEGIN" in source):
        raise InvalidArguments(f"the TLS {what} must be a path, or PEM as bytes")
    try:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InvalidArguments(f"cannot read the TLS {what} {error.filename}: {error.strerror}") from None
    if b"-----BEGIN" not in content:
        raise InvalidArguments(f"the TLS {what} is not in PEM format")
    return content


def _is_this_machine(host: str) -> bool:
    with contextlib.suppress(ValueError):
        number = ipaddress.ip_address(host.strip("[]"))
        return number.is_loopback or number.is_unspecified
    return host == "localhost"


def _is_local(address: str) -> bool:
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    targets = re.sub("^(dns|ipv4|ipv6):(///)?", "", address).split(",")
    return all(_is_this_machine(target.rpartition(":")[0]) for target in targets)


class Endpoint:
    def __init__(self, address: str, token: Token | None = None, tls: TLS | bool | None = None) -> None:
        self.address = checked(address, str, "an address")
        if not address or address.startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise InvalidArguments(f"an address is HOST:PORT or unix:PATH, not {address!r}; for TLS, pass tls=True")
        if not isinstance(tls, TLS | bool | None):
            raise InvalidArguments("`tls` must be True, False, or such as graphkiln.TLS(ca='ca.pem')")
        if token is not None and tls is None and not _is_local(address):
            raise InvalidArguments(
                f"the token would travel to {address} unencrypted: pass tls=True, or tls=False on a private network"
            )
        self._token, self._tls = token, TLS() if tls is True else tls

    def _headers(self) -> tuple[tuple[str, str], ...]:
        if self._token is None:
            return ()
        token = checked(self._token() if callable(self._token) else self._token, str, "a token").strip()
        if not re.fullmatch("[!-~]+", token):
            raise InvalidArguments("a token must be printable ASCII without spaces, and not empty")
        return (("authorization", f"Bearer {token}"),)

    def route(self) -> Route:
        """With the token and the certificates as they are now."""
        options: list[tuple[str, Any]] = [*_OPTIONS, ("grpc.enable_http_proxy", not _is_local(self.address))]
        if not (tls := self._tls):
            return Route(self.address, options, self._headers(), None)
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        pems = _read_pem(tls.ca, "CA"), _read_pem(tls.key, "key"), _read_pem(tls.certificate, "certificate")
        return Route(self.address, options, self._headers(), pems)
