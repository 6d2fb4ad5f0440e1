"""Integer expressions over named sizes and loop indices.

One algebra serves both shapes and addresses. A size is kept as a canonical polynomial, so equal
sizes compare equal, and `a % b` is `a - b * (a // b)`, so splitting an index and joining it again
cancels with no rule of its own.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Size: TypeAlias = "int | Symbolic"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"


class Symbolic:
    """A size that is known only at run time. Two are equal when their keys are."""

    key: tuple[Any, ...]

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Symbolic) and self.key == other.key)

    def __getstate__(self) -> dict[str, Any]:
        # Strings hash differently in each process.
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    def __add__(self, other: Size) -> Size:
        return total((self, other))

    def __mul__(self, other: Size) -> Size:
        product: Terms = {}
        for (left, a), (right, b) in itertools.product(terms(self).items(), terms(other).items()):
            monomial = tuple(sorted(left + right, key=_key))
            product[monomial] = product.get(monomial, 0) + a * b
        return _from_terms(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return remainder(other, self)


class Atom(Symbolic):
    """A factor that the polynomial cannot take apart."""


@dataclass(eq=False, repr=False)
class Symbol(Atom):
    """A non-negative size that is bound on each call, such as a batch."""

    name: str

    def __post_init__(self) -> None:
        self.key = (0, self.name)

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False)
class Round(Symbol):
    """The counter of a loop over kernels. They see each value below `count` in turn, and `evaluate` sees `count`."""

    count: Size


@dataclass(eq=False, repr=False)
class Index(Atom):
    """A loop variable in `range(extent)`. No two are equal."""

    extent: Size
    serial: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        self.key = (1, self.serial)

    @property
    def position(self) -> Size:
        """What to index with: a loop of one step is always at zero."""
        return 0 if self.extent == 1 else self

    def __repr__(self) -> str:
        return f"i{self.serial}"


@dataclass(eq=False, repr=False)
class Quotient(Atom):
    """Division that rounds down. The divisor is positive, or zero where nothing uses the result."""

    left: Size
    right: Size

    def __post_init__(self) -> None:
        self.key = (2, _key(self.left), _key(self.right))

    def __repr__(self) -> str:
        left, right = (f"({x})" if isinstance(x, Polynomial) else x for x in (self.left, self.right))
        return f"({left} // {right})"


@dataclass(eq=False, repr=False)
class Extreme(Atom):
    """The larger or the smaller of two sizes."""

    larger: bool
    left: Size
    right: Size

    def __post_init__(self) -> None:
        self.key = (3, self.larger, _key(self.left), _key(self.right))

    def __repr__(self) -> str:
        return f"{'max' if self.larger else 'min'}({self.left}, {self.right})"


@dataclass(eq=False, repr=False)
class Polynomial(Symbolic):
    terms: Terms

    def __post_init__(self) -> None:
        self.key = (4, tuple((tuple(map(_key, m)), c) for m, c in self.terms.items()))

    def __repr__(self) -> str:
        parts = (
            " * ".join(map(str, monomial if scale == 1 and monomial else (scale, *monomial)))
            for monomial, scale in reversed(self.terms.items())
        )
        return " + ".join(parts).replace("+ -", "- ")


def _key(size: Size) -> tuple[Any, ...]:
    return (-1, size) if isinstance(size, int) else size.key


def terms(size: Size) -> Terms:
    """The coefficient of each product of atoms."""
    if isinstance(size, Polynomial):
        return size.terms
    if isinstance(size, int):
        return {(): size} if size else {}
    assert isinstance(size, Atom), size
    return {(size,): 1}


def _from_terms(parts: Terms) -> Size:
    kept = sorted((item for item in parts.items() if item[1]), key=lambda t: [*map(_key, t[0])])
    match kept:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((atom,), 1)]:
            return atom
    return Polynomial(dict(kept))


def total(sizes: Iterable[Size]) -> Size:
    parts: Terms = {}
    for size in sizes:
        for monomial, scale in terms(size).items():
            parts[monomial] = parts.get(monomial, 0) + scale
    return _from_terms(parts)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def _split(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` with `size == whole * divisor + rest`, where `whole` takes all it can."""
    if len(terms(divisor)) != 1:
        # The coefficient of a compound divisor's leading term is the only candidate.
        leading = max(terms(divisor).items(), key=lambda term: len(term[0]))
        whole_part, _ = _split(size, _from_terms(dict([leading])))
        return whole_part, size - whole_part * divisor
    [(factors, factor)] = terms(divisor).items()
    whole: Terms = {}
    rest: Terms = {}
    for monomial, scale in terms(size).items():
        if scale % factor == 0 and all(monomial.count(f) >= factors.count(f) for f in factors):
            others = list(monomial)
            for atom in factors:
                others.remove(atom)
            whole[tuple(others)] = scale // factor
        else:
            rest[monomial] = scale
    return _from_terms(whole), _from_terms(rest)


def divide(size: Size, divisor: Size) -> Size:
    """`size // divisor`, and zero for a divisor of zero."""
    if divisor == 0:
        return 0
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    whole, rest = _split(size, divisor)
    if rest == -1:
        return whole - 1
    if rest == 0 or (is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest)):
        return whole
    if isinstance(rest, Quotient):
        return whole + divide(rest.left, rest.right * divisor)
    if isinstance(divisor, int) and isinstance(rest, int):
        return whole + rest // divisor
    # (32 * head + offset) // 64 is head // 2 while the offset stays under 32.
    for factor in _shared_factors(rest, divisor):
        coarse, fine = _split(rest, factor)
        if is_nonnegative(fine) and is_nonnegative(factor - 1 - fine):
            return whole + divide(coarse, _split(divisor, factor)[0])
    return whole + Quotient(rest, divisor)


def _shared_factors(size: Size, divisor: Size) -> list[Size]:
    """For a divisor of one term: its greatest common factor with each term of `size`, where that is a proper one."""
    if len(terms(divisor)) != 1:
        return []
    [(atoms, scale)] = terms(divisor).items()
    found = (
        math.gcd(scale, other) * product((Counter(atoms) & Counter(monomial)).elements())
        for monomial, other in terms(size).items()
    )
    return [factor for factor in dict.fromkeys(found) if factor not in (1, divisor)]


def remainder(size: Size, divisor: Size) -> Size:
    return size - divisor * divide(size, divisor)


def ceiling(size: Size, divisor: Size) -> Size:
    """Division that rounds up."""
    return divide(size - 1, divisor) + 1 if isinstance(size, int) else divide(size + divisor - 1, divisor)


def round_up(size: Size, step: Size) -> Size:
    return ceiling(size, step) * step


def _extreme(larger: bool, left: Size, right: Size) -> Size:
    if is_nonnegative(left - right):
        return left if larger else right
    if is_nonnegative(right - left):
        return right if larger else left
    return Extreme(larger, *sorted((left, right), key=_key))


def minimum(left: Size, right: Size) -> Size:
    return _extreme(False, left, right)


def maximum(left: Size, right: Size) -> Size:
    return _extreme(True, left, right)


def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` is proved, for every binding. False means "not proved"."""
    return size >= 0 if isinstance(size, int) else _prove_nonnegative(size)


@functools.lru_cache(maxsize=1 << 14)
def _prove_nonnegative(size: Symbolic) -> bool:
    least = _bound(size, upper=False)
    if least is not None and all(
        scale > 0 and all(map(_is_nonnegative_atom, monomial)) for monomial, scale in terms(least).items()
    ):
        return True
    for monomial, scale in terms(size if least is None else least).items():
        if len(monomial) == 1 and isinstance(atom := monomial[0], Extreme):
            others = (size if least is None else least) - scale * atom
            cases = (is_nonnegative(others + scale * side) for side in (atom.left, atom.right))
            return any(cases) if atom.larger == (scale > 0) else all(cases)
    return False


def _is_nonnegative_atom(atom: Atom) -> bool:
    if isinstance(atom, Quotient):
        return is_nonnegative(atom.left)
    if isinstance(atom, Extreme):
        return (any if atom.larger else all)(map(is_nonnegative, (atom.left, atom.right)))
    return True


def _bound(size: Size, upper: bool) -> Size | None:
    """A bound that is free of indices, if one is found."""
    parts: list[Size] = []
    for monomial, scale in terms(size).items():
        if len(monomial) > 1 and not all(map(_is_nonnegative_atom, monomial)):
            return None
        part: Size = scale
        for atom in monomial:
            factor = _bound_atom(atom, upper == (scale > 0))
            if factor is None:
                return None
            part = part * factor
        parts.append(part)
    return total(parts)


def _bound_atom(atom: Atom, upper: bool) -> Size | None:
    if isinstance(atom, Index):
        return atom.extent - 1 if upper else 0
    if not indices_in(atom):
        return atom
    if not upper and _is_nonnegative_atom(atom):
        return 0
    assert isinstance(atom, Quotient | Extreme)
    left, right = _bound(atom.left, upper), _bound(atom.right, upper)
    if left is None or right is None or (isinstance(atom, Quotient) and indices_in(atom.right)):
        return None
    return divide(left, right) if isinstance(atom, Quotient) else _extreme(atom.larger, left, right)


def variables_in(size: Size) -> frozenset[Symbol | Index]:
    return frozenset() if isinstance(size, int) else _variables_in(size)


@functools.lru_cache(maxsize=1 << 14)
def _variables_in(size: Symbolic) -> frozenset[Symbol | Index]:
    if isinstance(size, Symbol | Index):
        return frozenset([size])
    if isinstance(size, Quotient | Extreme):
        return variables_in(size.left) | variables_in(size.right)
    return frozenset().union(*(variables_in(atom) for monomial in terms(size) for atom in monomial))


def indices_in(size: Size) -> frozenset[Index]:
    return frozenset(variable for variable in variables_in(size) if isinstance(variable, Index))


def nesting(size: Size) -> int:
    """How deeply divisions and extremes are nested."""
    if isinstance(size, Quotient | Extreme):
        return 1 + max(nesting(size.left), nesting(size.right))
    return max((nesting(atom) for m in size.terms for atom in m), default=0) if isinstance(size, Polynomial) else 0


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    """`size` with some symbols or indices replaced, simplified again."""
    if isinstance(size, int) or variables_in(size).isdisjoint(values):
        return size
    if isinstance(size, Quotient):
        return divide(substitute(size.left, values), substitute(size.right, values))
    if isinstance(size, Extreme):
        return _extreme(size.larger, substitute(size.left, values), substitute(size.right, values))
    if isinstance(size, Atom):
        return values[size]
    return total(
        scale * product(substitute(atom, values) for atom in monomial) for monomial, scale in terms(size).items()
    )


def evaluate(size: Size, values: dict[Symbolic, int]) -> int:
    """The number that `size` stands for. `values` binds its symbols and remembers what was computed."""
    if isinstance(size, int):
        return size
    if (value := values.get(size)) is None:
        if isinstance(size, Quotient):
            divisor = evaluate(size.right, values)
            value = divisor and evaluate(size.left, values) // divisor
        elif isinstance(size, Extreme):
            value = (max if size.larger else min)(evaluate(size.left, values), evaluate(size.right, values))
        elif isinstance(size, Round):
            value = evaluate(size.count, values)
        else:
            assert isinstance(size, Polynomial), f"{size} is not bound"
            value = 0
            for monomial, term in size.terms.items():
                for atom in monomial:
                    term *= evaluate(atom, values)
                value += term
        values[size] = value
    return value


def estimate(size: Size) -> int:
    """With each symbol as one, so it is exact for a size that has none."""
    return evaluate(size, {symbol: 1 for symbol in variables_in(size) if isinstance(symbol, Symbol)})


def stride(size: Size, index: Index) -> Size | None:
    """How much `size` grows with each step of `index`; None where that is not constant."""
    step: Terms = {}
    for monomial, scale in terms(size).items():
        others = tuple(atom for atom in monomial if atom != index)
        if len(monomial) - len(others) > 1 or any(index in variables_in(atom) for atom in others):
            return None
        if len(others) < len(monomial):
            step[others] = scale
    return _from_terms(step)


def dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(position: Shape, shape: Shape) -> Size:
    """The row-major number of an element."""
    return total(place * step for place, step in zip(position, dense_strides(shape), strict=True))


def unflatten(number: Size, shape: Shape) -> Shape:
    """The inverse of `flatten`."""
    position: list[Size] = []
    above: Size = 0
    for extent, step in zip(shape, dense_strides(shape), strict=True):
        if extent == 1:
            position.append(0)
            continue
        here = divide(number, step)
        position.append(here - above * extent)
        above = here
    return tuple(position)


def same_element(position: Shape, shape: Shape, other: Shape) -> Shape:
    """Where an element is after a row-major reshape. Runs of axes that keep their elements are mapped apart."""
    if (cut := _common_cut(shape, other)) is None:
        return unflatten(flatten(position, shape), other)
    mine, theirs = cut
    outer = same_element(position[:mine], shape[:mine], other[:theirs])
    return (*outer, *same_element(position[mine:], shape[mine:], other[theirs:]))


@functools.lru_cache(maxsize=1 << 10)
def _common_cut(shape: Shape, other: Shape) -> tuple[int, int] | None:
    for mine, theirs in itertools.product(range(1, len(shape)), range(1, len(other))):
        if product(shape[:mine]) == product(other[:theirs]) or product(shape[mine:]) == product(other[theirs:]):
            return mine, theirs
    return None
