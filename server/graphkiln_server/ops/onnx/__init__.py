"""ONNX's operators. Each function covers the opsets from its `since` up to the next function's."""

from . import (
    control,
    functions,
    indexing,
    microsoft,
    microsoft_attention,
    movement,
    network,
    ordering,
    patterns,
    pointwise,
    pooling,
    reduction,
    resize,
    sampling,
)

__all__ = [
    "control",
    "functions",
    "indexing",
    "microsoft",
    "microsoft_attention",
    "movement",
    "network",
    "ordering",
    "patterns",
    "pointwise",
    "pooling",
    "reduction",
    "resize",
    "sampling",
]
