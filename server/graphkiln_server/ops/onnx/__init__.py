"""ONNX's operators. Each function covers the opsets from its `since` up to the next function's."""

from . import (
    control,
    functions,
    microsoft,
    microsoft_attention,
    movement,
    network,
    pointwise,
    pooling,
    reduction,
    resize,
    sampling,
)

__all__ = [
    "control",
    "functions",
    "microsoft",
    "microsoft_attention",
    "movement",
    "network",
    "pointwise",
    "pooling",
    "reduction",
    "resize",
    "sampling",
]
