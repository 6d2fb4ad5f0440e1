"""ONNX's operators. Each function covers the opsets from its `since` up to the next function's."""

from . import control, movement, network, pointwise, reduction

__all__ = ["control", "movement", "network", "pointwise", "reduction"]
