"""From primitives to LLVM text."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ..ir import sizes
from ..ir.ordering import Prefix, Scatter, Sort
from ..ir.scalars import Fault
from ..ir.sizes import Size, Symbol
from ..ir.tensors import Attention, Contraction, Extension, Map, Tensor
from ..ir.text import describe
from . import squares, tiles
from .attention import emit_attention
from .contraction import emit_contraction
from .kernel import TEAM_SIZE, Argument, Kernel, define_kernel
from .maps import emit_extension, emit_map
from .prefix import emit_prefix
from .scatter import emit_scatter
from .sort import emit_sort
from .target import Target
from .team import define_team
from .winograd import Winograd, emit_winograd

# What kernels import from the support code.
SHARED_ROUTINES = (*tiles.TABLE_NAMES.values(), squares.ROUTINE_NAME)

TEMPLATES: dict[type[Tensor], Callable[[Any, Kernel], Size]] = {
    Map: emit_map,
    Extension: emit_extension,
    Contraction: emit_contraction,
    Winograd: emit_winograd,
    Attention: emit_attention,
    Prefix: emit_prefix,
    Sort: emit_sort,
    Scatter: emit_scatter,
}


@dataclass(frozen=True)
class Call:
    """A tensor's kernel, by a name that equal work shares, and what to pass it."""

    name: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Source:
    text: str
    units: Size
    scratch_bytes: Size  # For each thread.


def call_for(tensor: Tensor) -> Call:
    arguments: dict[Argument, int] = {tensor: 0, TEAM_SIZE: 1}

    def name_of(subject: Argument) -> str:
        number = arguments.setdefault(subject, len(arguments))
        if isinstance(subject, Tensor):
            for symbol in sorted({*(s for size in subject.shape for s in sizes.variables_in(size))}, key=str):
                assert isinstance(symbol, Symbol)
                name_of(symbol)
            return f"{number}:{subject.dtype}{subject.shape}{subject.layout}"
        return f"{number}:{subject}" if isinstance(subject, Symbol) else f"{number}:{Fault.__name__}"

    digest = hashlib.sha256(describe(tensor, name_of).encode()).hexdigest()
    return Call(f"{type(tensor).__name__.lower()}_{digest[:32]}", tuple(arguments))


def emit_kernel(tensor: Tensor, call: Call, target: Target) -> Source:
    module = ir.Module()
    with define_kernel(module, call.name, target, call.arguments) as kernel:
        units = TEMPLATES[type(tensor)](tensor, kernel)
    return Source(str(module), units, kernel.scratch_bytes)


def emit_support(target: Target) -> list[str]:
    """What every executable shares: the thread team, and the routines that kernels call."""
    modules = [ir.Module() for _ in tiles.TABLE_NAMES]
    define_team(modules[0], target)
    squares.define_transpose(modules[-1], target.lanes)
    for module, dtype in zip(modules, tiles.TABLE_NAMES, strict=True):
        tiles.define_tiles(module, dtype, target)
    return [str(module) for module in modules]
