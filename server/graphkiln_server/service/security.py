"""Who may call: where the server may listen, its TLS credentials, and its bearer tokens."""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import logging
import ssl
from pathlib import Path

import cachetools.func
import grpc

from graphkiln.errors import InvalidArguments, Unauthenticated

from .settings import Settings

log = logging.getLogger(__name__)

TOKEN_FILE_SECONDS = 1


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 0xFFFF:
        raise InvalidArguments(f"{address!r} is not HOST:PORT or unix:PATH")
    return host.strip("[]"), int(port)


def is_local(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host, _ = host_and_port(address)
    with contextlib.suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


class Security:
    """Checks the settings as it is made. Its files are read again when they change, as certificates expire."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._has_tokens = settings.token is not None or settings.token_file is not None
        if bool(settings.tls_cert) != bool(settings.tls_key) or (settings.tls_client_ca and not settings.tls_cert):
            raise InvalidArguments("TLS needs both --tls-cert and --tls-key")
        is_guarded = settings.tls_cert and (self._has_tokens or settings.tls_client_ca)
        if not (is_local(settings.listen) or is_guarded or settings.insecure):
            raise InvalidArguments(
                f"other hosts can reach {settings.listen}, so it needs TLS (--tls-cert and --tls-key) with either a "
                "token (--token-file) or client certificates (--tls-client-ca); pass --insecure to go without"
            )
        self._tokens = cachetools.func.ttl_cache(ttl=TOKEN_FILE_SECONDS)(self._read_tokens)
        if self._has_tokens:
            self._tokens()
        self._pems: list[bytes] = []
        self.credentials: grpc.ServerCredentials | None = None
        if first := self._changed_certificates():
            self.credentials = grpc.dynamic_ssl_server_credentials(first, self._renew, bool(settings.tls_client_ca))  # type: ignore[arg-type]

    def authenticate(self, authorization: str) -> None:
        if not self._has_tokens:
            return
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("this server needs a token, in the header `authorization: Bearer TOKEN`")
        try:
            tokens = self._tokens()
        except InvalidArguments as error:
            log.error("refusing every token: %s", error)
            tokens = []
        if not any(hmac.compare_digest(token.strip().encode(), known) for known in tokens):
            raise Unauthenticated("the token is not one of this server's")

    def _read_tokens(self) -> list[bytes]:
        token, file = self._settings.token, self._settings.token_file
        lines = [(token or "").encode(), *(_read(file).splitlines() if file else ())]
        tokens = [line.strip() for line in lines if line.strip()]
        if not tokens or not all(token.isascii() and token.decode().isprintable() for token in tokens):
            raise InvalidArguments(f"{file or '--token'} must hold a token, in printable ASCII")
        return tokens

    def _changed_certificates(self) -> grpc.ServerCertificateConfiguration | None:
        certificate, key, authority = self._settings.tls_cert, self._settings.tls_key, self._settings.tls_client_ca
        pems = [_read(file) for file in (key, certificate, authority) if file]
        if pems == self._pems or certificate is None:
            return None
        self._pems = pems
        try:  # gRPC would only say that it cannot listen.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key, password="")
            if authority:
                context.load_verify_locations(authority)
        except OSError as error:
            raise InvalidArguments(
                f"the TLS files must be PEM, and {key} must be the unencrypted key of {certificate}: {error}"
            ) from None
        return grpc.ssl_server_certificate_configuration([(pems[0], pems[1])], pems[2] if authority else None)

    def _renew(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this before each handshake. None keeps what it has."""
        try:
            return self._changed_certificates()
        except InvalidArguments as error:
            log.error("keeping the old certificate: %s", error)
            return None


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InvalidArguments(f"cannot read {file}: {error.strerror}") from None
