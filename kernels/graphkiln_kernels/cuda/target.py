"""What the templates know of a GPU, and the shape of a kernel's share of the work."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.sizes import Size


@dataclass(frozen=True)
class Target:
    capability: int  # 90 for sm_90.
    multiprocessors: int
    shared_bytes: int  # The most that one program may have.


@dataclass(frozen=True)
class Tile:
    """What one program works on at once. The three lengths are powers of two."""

    rows: int
    columns: int
    depth: int = 1
    warps: int = 4
    stages: int = 1  # How many steps of a loop have their loads in flight together.


def covering(extent: Size, most: int, least: int = 1) -> int:
    """The least power of two that holds `extent`, kept between two others."""
    return max(least, min(most, 1 << max(extent - 1, 0).bit_length())) if isinstance(extent, int) else most
