"""Code that many kernels call. It depends on the target alone, so a kernel only names it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir

from .target import Target

_PREFIX = "routine."


@dataclass(frozen=True)
class Routine:
    """Decorates `define(module, name, target, *words)`, which gives `module` a global called `name`."""

    define: Callable[..., None]

    def __call__(self, *words: object) -> str:
        """The name of the routine for these words."""
        file = self.define.__module__.rpartition(".")[2]
        return _PREFIX + ".".join([file, self.define.__name__, *map(str, words)])


def is_routine(name: str) -> bool:
    return name.startswith(_PREFIX)


def text_of(name: str, target: Target) -> str:
    file, function, *words = name.removeprefix(_PREFIX).split(".")
    routine: Routine = getattr(importlib.import_module(f".{file}", __package__), function)
    routine.define(module := ir.Module(), name, target, *words)
    return str(module)
