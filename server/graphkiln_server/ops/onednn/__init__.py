"""The op kinds of oneDNN's Graph API."""

from . import backward, movement, network, normalization, pointwise, reduction

__all__ = ["backward", "movement", "network", "normalization", "pointwise", "reduction"]
