"""The frame that every template fills in, once for each tile that is worth trying."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ..ir import scalars, sizes
from ..ir.calls import Argument, Call
from ..ir.scalars import Fault
from ..ir.sizes import Extreme, Index, Quotient, Size, Symbol
from ..ir.tensors import Contraction, Tensor
from .operations import pointer_code
from .target import Tile
from .writer import Writer

FUNCTION = "kernel"
HEADER = """import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice

from graphkiln_kernels.cuda import functions


@triton.jit"""
# Numbers up to this leave room in 32 bits for the lanes that overhang a tile.
NARROW_LIMIT = 1 << 30
# Kernels go on after a fault, and may meet others that follow from it. So each has a word, as far as these go round.
STATUS_WORDS = 4096


@dataclass
class Kernel:
    """Its parameters are the call's arguments, and then the address of the words that faults' numbers go to."""

    call: Call
    tile: Tile
    index_bits: int
    writer: Writer = field(default_factory=Writer)
    programs: Size = 1

    @property
    def index_type(self) -> str:
        return f"tl.int{self.index_bits}"

    def parameter(self, argument: Argument) -> str:
        kind = "tensor" if isinstance(argument, Tensor) else "fault" if isinstance(argument, Fault) else "size"
        return f"{kind}{self.call.arguments.index(argument)}"

    @property
    def signature(self) -> dict[str, str]:
        own = {
            self.parameter(x): pointer_code(x.dtype) if isinstance(x, Tensor) else "i64" for x in self.call.arguments
        }
        return own | {"status": "*i64"}

    @property
    def text(self) -> str:
        return "\n".join([HEADER, f"def {FUNCTION}({', '.join(self.signature)}):", *self.writer.lines, ""])


def index_bits(call: Call) -> int:
    """Addresses are much cheaper in 32 bits, which are enough where every size is known and small."""
    if any(isinstance(argument, Symbol) for argument in call.arguments):
        return 64
    tensors = [argument for argument in call.arguments if isinstance(argument, Tensor)]
    result = tensors[0]
    nests = [scalar.binds for scalar in scalars.walk(*result.expressions)]
    nests += [result.depth] if isinstance(result, Contraction) else []
    counts = [*(x.element_count for x in tensors), *(sizes.product(index.extent for index in nest) for nest in nests)]
    return 32 if max(map(_magnitude, [*counts, *result.sizes_used])) < NARROW_LIMIT else 64


def _magnitude(size: Size) -> int:
    """A bound on `size`, and on all that it is computed from."""
    if isinstance(size, Index):
        return max(_magnitude(size.extent), 1)
    if isinstance(size, Quotient | Extreme):
        left, right = _magnitude(size.left), _magnitude(size.right)
        shrinks = isinstance(size, Quotient) and isinstance(size.right, int) and max(left, right) < NARROW_LIMIT
        return left // right + 1 if shrinks else max(left, right)
    return sum(abs(scale) * math.prod(map(_magnitude, atoms)) for atoms, scale in sizes.terms(size).items())
