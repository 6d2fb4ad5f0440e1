"""From primitives to LLVM text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..ir.calls import Call, Source
from ..ir.ordering import Prefix, Scatter, Sort
from ..ir.recurrence import Slice
from ..ir.sizes import Size
from ..ir.tensors import Attention, Contraction, Extension, Map, Tensor
from . import squares, tiles
from .attention import emit_attention
from .contraction import emit_contraction
from .kernel import TEAM_SIZE, Kernel, define_kernel
from .maps import emit_extension, emit_map, emit_slice
from .prefix import emit_prefix
from .scatter import emit_scatter
from .sort import emit_sort
from .target import Target
from .team import define_team
from .winograd import Winograd, emit_winograd

# What kernels import from the support code.
SHARED_ROUTINES = (*tiles.TABLE_NAMES.values(), *squares.ROUTINES.values())

TEMPLATES: dict[type[Tensor], Callable[[Any, Kernel], Size]] = {
    Map: emit_map,
    Extension: emit_extension,
    Slice: emit_slice,
    Contraction: emit_contraction,
    Winograd: emit_winograd,
    Attention: emit_attention,
    Prefix: emit_prefix,
    Sort: emit_sort,
    Scatter: emit_scatter,
}


def emit_kernel(tensor: Tensor, call: Call, target: Target) -> Source:
    module = ir.Module()
    with define_kernel(module, call.name, target, (*call.arguments, TEAM_SIZE)) as kernel:
        units = TEMPLATES[type(tensor)](tensor, kernel)
    return Source(str(module), units, (TEAM_SIZE,), kernel.scratch_bytes)


def emit_support(target: Target) -> list[str]:
    """What every executable shares: the thread team, and the routines that kernels call."""
    modules = [ir.Module() for _ in tiles.TABLE_NAMES]
    define_team(modules[0], target)
    squares.define_transpose(modules[-1], target.lanes)
    for module, dtype in zip(modules, tiles.TABLE_NAMES, strict=True):
        tiles.define_tiles(module, dtype, target)
    return [str(module) for module in modules]
