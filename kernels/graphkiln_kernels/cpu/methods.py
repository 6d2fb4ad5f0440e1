"""The feed that each way to multiply takes its rows through."""

from __future__ import annotations

from collections.abc import Mapping

from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction
from .crossed import CrossedRows
from .dots import Dot
from .feeds import Copied, Feed, InPlace
from .kernel import Kernel
from .products import dot_of
from .scaled import ScaledRows


def feed_for(product: Contraction, row_values: Mapping[Index, Size], kernel: Kernel, height: Size) -> Feed:
    kind = {Dot.SCALED: ScaledRows, Dot.CROSSED: CrossedRows}.get(dot_of(product))
    return (kind or (InPlace if InPlace.suits(product) else Copied))(product, row_values, kernel, height)
