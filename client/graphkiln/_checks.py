"""Arguments of the wrong type, refused by name."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeVar

from .errors import InvalidArguments

T = TypeVar("T")


def checked(value: T | None, kind: Any, what: str) -> T:
    if value is None or not isinstance(value, kind):
        raise InvalidArguments(f"{what} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def checked_items(values: Iterable[T] | bool, kind: Any, what: str) -> list[T]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InvalidArguments(f"{what} must be a list or the like, not one {type(values).__name__}")
    items = list(values)
    for item in items:
        if not isinstance(item, kind):
            raise InvalidArguments(f"{what} cannot hold a value of type {type(item).__name__}")
    return items


def checked_seconds(value: object, what: str) -> float:
    if not isinstance(value, (float, int, numbers.Real)) or math.isnan(value):
        raise InvalidArguments(f"{what} must be a number of seconds, not {value!r}")
    return float(value)
