"""The op kinds of oneDNN's Graph API."""

from . import movement, network, pointwise, reduction

__all__ = ["movement", "network", "pointwise", "reduction"]
