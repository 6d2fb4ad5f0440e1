"""From primitives to Triton text."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..ir import sizes
from ..ir.calls import Call, Source
from ..ir.ordering import Prefix, Scatter, Sort
from ..ir.recurrence import Slice
from ..ir.tensors import Attention, Contraction, Extension, Map, Tensor
from .attention import emit_attention
from .contraction import emit_contraction
from .maps import emit_extension, emit_map, emit_slice
from .ordering import emit_prefix, emit_scatter, emit_sort
from .target import Target
from .variants import Variants

TEMPLATES: dict[type[Tensor], Callable[[Any, Variants], None]] = {
    Map: emit_map,
    Extension: emit_extension,
    Slice: emit_slice,
    Contraction: emit_contraction,
    Attention: emit_attention,
    Prefix: emit_prefix,
    Sort: emit_sort,
    Scatter: emit_scatter,
}
# The one divisor that Triton can be told of. Every address is a multiple of it.
ALIGNMENT = 16


@dataclass(frozen=True)
class Variant:
    """One way to run a step. Its numbers are places among the step's arguments."""

    text: str
    signature: dict[str, str]  # Triton's type for each parameter.
    warps: int
    stages: int
    programs: int  # The argument that holds how many to launch.
    aligned: list[int]  # It suits only calls in which these are multiples of the alignment.


@dataclass(frozen=True)
class Cubin:
    variant: Variant
    image: bytes
    shared_bytes: int


def emit_kernel(tensor: Tensor, call: Call, target: Target) -> Source:
    """The text is a list of variants, of which the last suits every call."""
    TEMPLATES[type(tensor)](tensor, variants := Variants(call, target))
    pitches = _pitches(call) if isinstance(tensor, Contraction | Attention) else []
    found = []
    for programs_place, kernel in enumerate(variants.kernels, len(call.arguments)):
        tile = kernel.tile
        found.append(Variant(kernel.text, kernel.signature, tile.warps, tile.stages, programs_place, pitches))
    if pitches:
        # Unaligned calls are slow with any tile, so they get fewer to choose from.
        found += [dataclasses.replace(variant, aligned=[]) for variant in (found[0], *found[1:][-1:])]
    programs = tuple(kernel.programs for kernel in variants.kernels)
    return Source(json.dumps([dataclasses.asdict(variant) for variant in found]), programs[0], programs)


def read_variants(text: str) -> list[Variant]:
    return [Variant(**fields) for fields in json.loads(text)]


def _pitches(call: Call) -> list[int]:
    """The symbols that decide where rows start. Loads are pipelined only if those are known to be aligned."""
    tensors = [argument for argument in call.arguments if isinstance(argument, Tensor) and argument.rank > 1]
    innermost = [tensor.shape[tensor.order[-1]] for tensor in tensors]
    unaligned = (size for size in innermost if sizes.remainder(size, ALIGNMENT) != 0)
    symbols = frozenset().union(*map(sizes.variables_in, unaligned))
    return [number for number, argument in enumerate(call.arguments) if argument in symbols]
