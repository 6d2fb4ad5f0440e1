"""oneDNN's format tags, such as `nhwc`, `OIhw4i16o4i` or `aBcd8b`, which spell a blocked layout."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .errors import InvalidArguments

_LETTERS = "abcdefghijkl"
# The letters of named tags, in the order of the dims that they stand for. A tag may leave some out.
_FAMILIES = ("x", "tnc", "ldnc", "ncdhw", "goidhw", "ldigo")
# In oneDNN, these names stand for other layouts than they spell.
_MISNOMERS = {
    "OhwI24o": "Ohwi24o",
    "OhwI32o": "Ohwi32o",
    "gOhwI24o": "gOhwi24o",
    "gOhwI32o": "gOhwi32o",
    "gIOhw2i8o16i2o": "gOIhw2i8o16i2o",
    "gIOdhw2i8o16i2o": "gOIdhw2i8o16i2o",
}
_BLOCK = r"([1-9][0-9]{0,5})([a-z])"


@dataclass(frozen=True)
class FormatTag:
    order: tuple[int, ...]  # The dims, from slowest to fastest.
    blocks: tuple[tuple[int, int], ...] = ()  # The size of each inner block, and the dim that it splits.

    @staticmethod
    def parse(text: str, rank: int) -> FormatTag:
        if match := re.fullmatch(
            f"([a-zA-Z]{{{rank}}})((?:{_BLOCK}){{0,{len(_LETTERS)}}})", _MISNOMERS.get(text, text)
        ):
            outer, blocks = match[1].lower(), re.findall(_BLOCK, match[2])
            family = next((family for family in (_LETTERS[:rank], *_FAMILIES) if set(outer) <= set(family)), "")
            dims = [letter for letter in family if letter in outer]
            if len(dims) == rank and set(filter(str.isupper, match[1])) == {letter.upper() for _, letter in blocks}:
                return FormatTag(tuple(map(dims.index, outer)), tuple((int(n), dims.index(dim)) for n, dim in blocks))
        raise InvalidArguments(f"{text[:64]!r} is not a format tag for {rank} dims, as nhwc and aBcd8b are for 4")

    def __str__(self) -> str:
        split = {dim for _, dim in self.blocks}
        outer = (_LETTERS[dim].upper() if dim in split else _LETTERS[dim] for dim in self.order)
        return "".join([*outer, *(f"{size}{_LETTERS[dim]}" for size, dim in self.blocks)])

    def block(self, dim: int) -> int:
        """How many steps of a dim lie in one tile."""
        return math.prod(size for size, split in self.blocks if split == dim)

    def tile_counts(self, dims: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-size // self.block(dim)) for dim, size in enumerate(dims))

    def stored_shape(self, dims: Sequence[int]) -> tuple[int, ...]:
        """The shape of the row-major array that holds the elements and the padding."""
        counts = self.tile_counts(dims)
        return (*(counts[dim] for dim in self.order), *(size for size, _ in self.blocks))
