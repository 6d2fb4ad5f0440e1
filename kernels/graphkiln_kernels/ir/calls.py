"""How a primitive is called, on any engine."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TypeAlias

from . import sizes
from .scalars import Fault
from .sizes import Round, Shape, Size, Symbol
from .tensors import Tensor
from .text import describe

Argument: TypeAlias = "Tensor | Symbol | Fault"


@dataclass(frozen=True)
class Call:
    """A tensor's kernel, by a name that equal work shares, and what to pass it. The result comes first."""

    name: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Source:
    """A kernel, as a template wrote it."""

    text: str
    units: Size
    sizes: Shape = ()  # It takes these too, after the call's arguments.
    scratch_bytes: Size = 0  # For each thread of a CPU, or for a whole GPU.
    routines: tuple[str, ...] = ()  # Shared code that it calls. Such a name serves as that code's text.


def call_for(tensor: Tensor) -> Call:
    arguments: dict[Argument, int] = {tensor: 0}

    def name_of(subject: Argument) -> str:
        number = arguments.setdefault(subject, len(arguments))
        if isinstance(subject, Tensor):
            for symbol in sorted({*(s for size in subject.shape for s in sizes.variables_in(size))}, key=str):
                assert isinstance(symbol, Symbol)
                name_of(symbol)
            return f"{number}:{subject.dtype}{subject.shape}{subject.layout}"
        # Which loop a counter belongs to, like what a fault says, makes no difference to the code.
        return f"{number}:{type(subject).__name__ if isinstance(subject, Round | Fault) else subject}"

    digest = hashlib.sha256(describe(tensor, name_of).encode()).hexdigest()
    return Call(f"{type(tensor).__name__.lower()}_{digest[:32]}", tuple(arguments))
