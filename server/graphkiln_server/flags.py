"""A flag and an environment variable for each setting and each limit."""

from __future__ import annotations

import dataclasses
import inspect
import re
import typing
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Annotated, Any

import typer

from .runtime.limits import TABLE, Limits
from .service.settings import Settings

_UNITS = {"": 1} | {
    f"{letter}{binary}": (1024 if binary else 1000) ** power
    for power, letter in enumerate("KMGT", 1)
    for binary in ("", "I")
}


def _size(text: str) -> int:
    """Bytes, or with a unit as Kubernetes writes them. A B may follow."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([A-Z]*?)B?", str(text).upper())
    if not parts or parts[2] not in _UNITS or not 0 < (count := int(Fraction(parts[1]) * _UNITS[parts[2]])) < 1 << 63:
        raise typer.BadParameter(f"{text!r} is not a size such as 4096, 500MB or 2GiB")
    return count


def _parameter(name: str, kind: Any, default: object, **option: Any) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(envvar=f"GRAPHKILN_{name.upper()}", show_envvar=False, **option)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def parameters() -> Iterator[inspect.Parameter]:
    kinds = typing.get_type_hints(Settings)
    for field in dataclasses.fields(Settings):
        yield _parameter(field.name, kinds[field.name], field.default, **field.metadata)
    for row in TABLE:
        reading = {"parser": _size, "metavar": "SIZE"} if row.name.endswith("_bytes") else {"min": 1, "max": 1 << 30}
        shown = {"help": f"{row.meaning}.", "show_default": row.default_text, "rich_help_panel": "Limits"}
        yield _parameter(f"max_{row.name}", int, row.default, **shown, **reading)


def read(values: Mapping[str, Any]) -> tuple[Settings, Limits]:
    settings = Settings(**{field.name: values[field.name] for field in dataclasses.fields(Settings)})
    return settings, Limits(**{row.name: values[f"max_{row.name}"] for row in TABLE})
