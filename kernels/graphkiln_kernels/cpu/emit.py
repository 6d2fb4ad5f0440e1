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
from . import routines
from .attention import emit_attention
from .contraction import emit_contraction
from .control import LIGHT
from .delegation import Delegated, emit_delegated
from .kernel import Kernel, define_kernel
from .maps import emit_extension, emit_map, emit_slice
from .prefix import emit_prefix
from .scatter import emit_scatter
from .sort import emit_sort
from .target import Target
from .team import define_team
from .winograd import Winograd, emit_winograd

TEMPLATES: dict[type[Tensor], Callable[[Any, Kernel], Size]] = {
    Map: emit_map,
    Extension: emit_extension,
    Slice: emit_slice,
    Contraction: emit_contraction,
    Winograd: emit_winograd,
    Delegated: emit_delegated,
    Attention: emit_attention,
    Prefix: emit_prefix,
    Sort: emit_sort,
    Scatter: emit_scatter,
}


def emit_kernel(tensor: Tensor, call: Call, target: Target, *, runs_once: bool = False) -> Source:
    module = ir.Module(LIGHT if runs_once else "")
    with define_kernel(module, call.name, target, call.arguments) as kernel:
        units = TEMPLATES[type(tensor)](tensor, kernel)
    called = tuple(filter(routines.is_routine, module.globals))
    return Source(str(module), units, tuple(kernel.given_sizes), kernel.scratch_bytes, called)


def emit_support(target: Target) -> list[str]:
    """What every executable shares: the thread team."""
    module = ir.Module()
    define_team(module, target)
    return [str(module)]
