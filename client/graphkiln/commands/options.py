"""Flags that several commands share, each written once."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

import graphkiln as gk

STYLE: dict[str, Any] = {
    "add_completion": False,
    "no_args_is_help": True,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 120},
}
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]


@dataclasses.dataclass(frozen=True)
class Server:
    address: Annotated[
        str | None,
        Option(envvar="GRAPHKILN_ADDRESS", metavar="HOST:PORT", help="A running server, instead of a private one."),
    ] = None
    token: Annotated[
        str | None,
        Option(
            envvar="GRAPHKILN_TOKEN",
            metavar="TOKEN",
            help="Its token. Other users can see a flag, so prefer the variable.",
        ),
    ] = None
    tls: Annotated[bool | None, Option(help="Encrypt, or let a token travel to another host without.")] = None
    tls_ca: Annotated[Path | None, Option(metavar="FILE", help="Encrypt, and trust only these authorities.")] = None
    client_cert: Annotated[Path | None, Option(metavar="FILE", help="This client's certificate.")] = None
    client_key: Annotated[Path | None, Option(metavar="FILE", help="That certificate's key.")] = None

    def connect(self) -> gk.Client:
        files = self.tls_ca or self.client_cert or self.client_key
        tls = gk.TLS(ca=self.tls_ca, certificate=self.client_cert, key=self.client_key) if files else self.tls
        return gk.connect(self.address, token=self.token if self.address else None, tls=tls, progress=True)


@dataclasses.dataclass(frozen=True)
class Compiling:
    engine: Annotated[Literal["cpu", "gpu"], Option(help="What to compile for.")] = "cpu"
    fpmath_mode: Annotated[
        Literal["strict", "bf16", "f16", "tf32", "any"] | None, Option(help="The narrower arithmetic to permit.")
    ] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of a dataclass parameter as a flag, and the command is given the dataclass."""
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group, eval_str=True).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathering(**flags: Any) -> None:
        made = {name: group(**{field: flags.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**flags, **made)

    flat = [field for name, parameter in own.items() for field in fields.get(name, {name: parameter}).values()]
    gathering.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return gathering
