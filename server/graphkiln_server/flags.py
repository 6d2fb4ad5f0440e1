"""A flag and an environment variable for each setting and each limit.

It uses click, because typer would take a fifth of the time that a private server needs to start.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import click

from .runtime.limits import TABLE, Limits
from .service.settings import Settings

_UNITS = {"": 1} | {
    f"{letter}{binary}": (1024 if binary else 1000) ** power
    for power, letter in enumerate("KMGT", 1)
    for binary in ("", "I")
}


def _size(text: object) -> int:
    """Bytes, or with a unit as Kubernetes writes them. A B may follow."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([A-Z]*?)B?", str(text).upper())
    if not parts or parts[2] not in _UNITS or not 0 < (count := int(Fraction(parts[1]) * _UNITS[parts[2]])) < 1 << 63:
        raise click.BadParameter(f"{text!r} is not a size such as 4096, 500MB or 2GiB")
    return count


def _option(name: str, default: object, **option: Any) -> click.Option:
    flag = name.replace("_", "-")
    declaration = f"--{flag}/--no-{flag}" if isinstance(default, bool) else f"--{flag}"
    return click.Option([declaration], default=default, envvar=f"GRAPHKILN_{name.upper()}", **option)


def options() -> Iterator[click.Option]:
    for field in dataclasses.fields(Settings):
        yield _option(field.name, field.default, show_default=True, **field.metadata)
    for row in TABLE:
        kind, metavar = (_size, "SIZE") if row.name.endswith("_bytes") else (click.IntRange(1, 1 << 30), "N")
        shown = {"help": f"{row.meaning}.", "show_default": row.default_text, "metavar": metavar}
        yield _option(f"max_{row.name}", row.default, type=kind, **shown)


def refuse_empty_guards() -> None:
    """click ignores an empty variable, so a secret that failed to expand would leave the server open."""
    for name in ("TOKEN", "TOKEN_FILE", "TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA"):
        if os.environ.get(variable := f"GRAPHKILN_{name}") == "":
            raise click.UsageError(f"{variable} is empty. Give it a value, or unset it")


def read(values: Mapping[str, Any]) -> tuple[Settings, Limits]:
    settings = Settings(**{field.name: values[field.name] for field in dataclasses.fields(Settings)})
    return settings, Limits(**{row.name: values[f"max_{row.name}"] for row in TABLE})
