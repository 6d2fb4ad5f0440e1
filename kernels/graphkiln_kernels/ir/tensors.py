"""The primitives. Each is a tensor, defined by scalar expressions over the tensors before it."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import scalars, sizes
from .scalars import Accumulated, DType, Literal, Load, Operation, Scalar, SizeValue
from .sizes import Index, Shape, Size

Kind = TypeVar("Kind", bound="Tensor")

# Tensors up to this size are worked out while compiling, so that shape arithmetic stays symbolic.
KNOWN_ELEMENTS = 32


@dataclass(frozen=True)
class Layout:
    """How elements lie in memory: dense, with the axes in `order` from outermost to innermost."""

    order: tuple[int, ...]
    # When set, the innermost axis is cut into panels of this width, which lie just inside the
    # first `panel_depth` axes. The last panel is padded.
    panel_width: int = 0
    panel_depth: int = 0

    def arrange(self, position: Shape, shape: Shape) -> tuple[Shape, Shape]:
        """The same element and the shape, as a row-major array in memory sees them."""
        places, extents = [position[axis] for axis in self.order], [shape[axis] for axis in self.order]
        if width := self.panel_width:
            column, columns = places.pop(), extents.pop()
            places.insert(self.panel_depth, sizes.divide(column, width))
            extents.insert(self.panel_depth, sizes.ceiling(columns, width))
            return (*places, sizes.remainder(column, width)), (*extents, width)
        return tuple(places), tuple(extents)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    dtype: DType
    shape: Shape
    layout: Layout | None = None  # None is row-major.
    origins: tuple[int, ...] = field(default=(), metadata={"describes": False})  # The ops it computes.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @functools.cached_property
    def element_count(self) -> Size:
        return sizes.product(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        return self.layout.order if self.layout else tuple(range(self.rank))

    @property
    def byte_count(self) -> Size:
        extents = self.layout.arrange(self.shape, self.shape)[1] if self.layout else self.shape
        return sizes.product(extents) * self.dtype.itemsize

    def offset(self, position: Shape) -> Size:
        """Where an element lies, in elements from the start."""
        return sizes.flatten(*(self.layout.arrange(position, self.shape) if self.layout else (position, self.shape)))

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return ()

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        """The same primitive with `rule` applied to each of its expressions."""
        return self

    @functools.cached_property
    def sizes_used(self) -> frozenset[Size]:
        """Its shape, and every position, bound and loop extent in its expressions."""
        inner = (
            size
            for scalar in scalars.walk(*self.expressions)
            for size in (*scalar.own_sizes, *(index.extent for index in (*scalar.binds, *scalar.free)))
        )
        return frozenset((*self.shape, *inner))

    def as_kind(self, kind: type[Kind], **changes: Any) -> Kind:
        """A more particular primitive with the same fields."""
        return kind(**{field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | changes)

    @functools.cached_property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.tensor for load in scalars.loads(*self.expressions)))

    @functools.cached_property
    def elements(self) -> tuple[Scalar, ...] | None:
        """Every element in row-major order, for a small tensor that depends on no data."""
        return None

    def at(self, position: Shape) -> Scalar:
        if self.elements:
            if len(set(self.elements)) == 1:
                return self.elements[0]
            number = sizes.flatten(position, self.shape)
            if isinstance(number, int) and 0 <= number < len(self.elements):
                return self.elements[number]
        return Load(self, position)


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Tensor):
    port: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Tensor):
    """Data named by its content. The compiler sees the bytes of small constants only."""

    digest: bytes
    data: bytes | None = field(default=None, metadata={"describes": False})

    @staticmethod
    def of(array: NDArray[Any]) -> Constant:
        data = array.tobytes()
        return Constant(dtype=array.dtype, shape=array.shape, digest=hashlib.sha256(data).digest(), data=data)

    @property
    def array(self) -> NDArray[Any] | None:
        if self.data is None:
            return None
        return np.frombuffer(self.data, self.dtype).reshape([sizes.estimate(size) for size in self.shape])

    @functools.cached_property
    def elements(self) -> tuple[Scalar, ...] | None:
        if (array := self.array) is None or array.size > KNOWN_ELEMENTS:
            return None
        return tuple(scalars.literal(value, self.dtype) for value in array.flat)


@dataclass(frozen=True, eq=False, kw_only=True)
class Folded(Constant):
    """A constant that kernels compute once, before the first call."""

    definition: Tensor = field(metadata={"describes": False})


@dataclass(frozen=True, eq=False, kw_only=True)
class Computed(Tensor):
    """A tensor with one index for each of its axes."""

    indices: tuple[Index, ...]

    @property
    def position(self) -> Shape:
        return positions(self.indices)


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Computed):
    """Each element on its own: pointwise ops, views, padding, gathers, reductions and windows."""

    body: Scalar

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (self.body,)

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        return dataclasses.replace(self, body=rule(self.body))

    @property
    def is_view(self) -> bool:
        """Whether it only picks elements or is a fill, so that computing it again costs nothing."""
        return isinstance(self.body, Load | Literal | SizeValue)

    def at(self, position: Shape) -> Scalar:
        # A fill is the same everywhere, whatever its size.
        return self.body if self.is_view and not self.body.free else super().at(position)

    def body_at(self, position: Shape) -> Scalar:
        return scalars.substitute(self.body, dict(zip(self.indices, position, strict=True)))

    @functools.cached_property
    def elements(self) -> tuple[Scalar, ...] | None:
        count = self.element_count
        if not isinstance(count, int) or count > KNOWN_ELEMENTS:
            return None
        if count == 0:
            return ()
        if not all(isinstance(operand, Constant) or operand.elements is not None for operand in self.operands):
            return None
        positions = itertools.product(*(range(sizes.estimate(size)) for size in self.shape))
        found = tuple(map(self.body_at, positions))
        simple = all(isinstance(value, Literal) or scalars.as_size(value) is not None for value in found)
        return found if simple else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Extension(Map):
    """An output that starts, along its outermost axis, with all of an input. That part is in place already."""

    kept: Size
    source_port: int = field(metadata={"describes": False})


@dataclass(frozen=True, eq=False, kw_only=True)
class Contraction(Computed):
    """`epilogue` of the sum over `depth` of `left * right`: every matmul and convolution.

    The last axis is the columns, which `left` does not depend on. Of the others, those that `right`
    depends on are the batch, and the rest are rows. The last index of `depth` is the fastest.
    The operands are both f32, or both s32. A pass makes the latter u8 and s8, or else a map.
    """

    depth: tuple[Index, ...]
    left: Scalar
    right: Scalar
    epilogue: Scalar
    method: enum.Enum | None = None  # How an engine has chosen to multiply. Its operands are then the engine's affair.
    shortcut: Scalar | None = None  # Whether the values of a constant `right` allow that method its quickest form.

    @property
    def column(self) -> Index:
        return self.indices[-1]

    @property
    def batch(self) -> tuple[Index, ...]:
        return tuple(index for index in self.indices[:-1] if index in self.right.free)

    @property
    def rows(self) -> tuple[Index, ...]:
        return tuple(index for index in self.indices[:-1] if index not in self.right.free)

    @property
    def term_count(self) -> Size:
        """In each sum."""
        return sizes.product(index.extent for index in self.depth)

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        """Those that the operands may use."""
        return (*self.indices, *self.depth)

    def as_map(self) -> Map:
        """The same sums, as a plain reduction."""
        total = scalars.reduce(Operation.ADD, self.depth, scalars.apply(Operation.MULTIPLY, self.left, self.right))
        body = scalars.replace(self.epilogue, {Accumulated(total.dtype): total})
        return map_over(self.indices, body, layout=self.layout, origins=self.origins)

    @property
    def has_epilogue(self) -> bool:
        return not isinstance(self.epilogue, Accumulated)

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (self.left, self.right, self.epilogue, *filter(None, [self.shortcut]))

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        parts = zip(("left", "right", "epilogue", "shortcut"), map(rule, self.expressions), strict=False)
        return dataclasses.replace(self, **dict[str, Any](parts))


@dataclass(frozen=True, eq=False, kw_only=True)
class Private(Tensor):
    """A value inside one primitive, which never reaches memory whole."""

    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Computed):
    """Two contractions with any function of whole rows between them, such as a masked softmax.

    `weights` reads the private tensor "scores", and the left of `mixture` is the private tensor
    "weights". All three share the batch and row indices.
    """

    scores: Contraction
    weights: Map
    mixture: Contraction

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (*self.scores.expressions, *self.weights.expressions, *self.mixture.expressions)

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        scores, mixture = self.scores.rewritten(rule), self.mixture.rewritten(rule)
        return dataclasses.replace(self, scores=scores, weights=self.weights.rewritten(rule), mixture=mixture)

    @functools.cached_property
    def operands(self) -> tuple[Tensor, ...]:
        found = (load.tensor for load in scalars.loads(*self.expressions))
        return tuple(dict.fromkeys(tensor for tensor in found if not isinstance(tensor, Private)))


def new_indices(shape: Sequence[Size]) -> tuple[Index, ...]:
    return tuple(Index(extent) for extent in shape)


def positions(indices: Sequence[Index]) -> Shape:
    return tuple(index.position for index in indices)


def map_over(indices: Sequence[Index], body: Scalar, **fields: Any) -> Map:
    shape = tuple(index.extent for index in indices)
    return Map(dtype=body.dtype, shape=shape, indices=tuple(indices), body=body, **fields)


def compute(shape: Sequence[Size], element: Callable[[Shape], Scalar], **fields: Any) -> Map:
    """The tensor whose element at each position is `element(position)`."""
    indices = new_indices(shape)
    tensor = map_over(indices, element(positions(indices)), **fields)
    # Asked now, while its operands have their answers, so that a long chain never recurses.
    _ = tensor.elements
    return tensor
