"""One primitive's kernel in each of the shapes that may be quickest. The launcher measures them."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ir.calls import Call
from .kernel import Kernel, index_bits
from .scope import Scope
from .target import Target, Tile


@dataclass
class Variants:
    call: Call
    target: Target
    kernels: list[Kernel] = field(default_factory=list)

    def start(self, tile: Tile) -> Scope:
        self.kernels.append(Kernel(self.call, tile, index_bits(self.call)))
        return Scope(self.kernels[-1])
