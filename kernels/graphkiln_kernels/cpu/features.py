"""What the code that is being written may assume of its CPU."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

from .target import Target

_target: contextvars.ContextVar[Target | None] = contextvars.ContextVar("target", default=None)


@contextlib.contextmanager
def targeting(target: Target) -> Iterator[None]:
    """Let the code that is written meanwhile use the instructions of `target`."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


def has(feature: str) -> bool:
    """A feature or an architecture, by LLVM's name."""
    target = _target.get()
    return target is not None and feature in (target.architecture, *target.needs, *target.extra_features)
