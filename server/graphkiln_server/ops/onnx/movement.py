"""Operators that move data or describe shapes."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import BOOLEAN
from graphkiln_kernels.ir.sizes import Shape, Size

from ..library import borders, views
from ..library.context import positive_or_concrete, presume, same_size
from ..library.tensor import MAX_ELEMENTS, Operand, Tensor, common_type, full
from ..schema import Count, Integers
from .common import INDICES, Flag, op

MOST_PARTS = 1 << 16
BORDERS = {"edge": borders.nearest, "reflect": borders.mirrored, "wrap": borders.wrapped}

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "wrap"]
BlockOrder: TypeAlias = Literal["DCR", "CRD"]

DEEPEST_CLAMP = 4


@op("Shape", since=1)
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The dimensions of `data`, from `start` up to `end`."""
    return views.from_sizes(data.shape[start:end])


@op("Size", since=1)
def size(data: Tensor) -> Tensor:
    """How many elements `data` has."""
    return views.reshape(views.from_sizes([data.primitive.element_count]), [])


@op("OptionalHasElement", since=15)
def optional_has_element(x: Tensor | None = None) -> Tensor:
    """Whether the input is given. Only plain tensors are supported."""
    return full([], x is not None, BOOLEAN)


@op("OptionalGetElement", since=15)
def optional_get_element(x: Tensor) -> Tensor:
    """`x` itself. Only plain tensors are supported."""
    return x


@op("Reshape", since=5, shape=INDICES)
def reshape(data: Tensor, shape: Tensor, *, allowzero: Flag = 0) -> Tensor:
    """A row-major reshape. One -1 is solved for, and unless `allowzero` a 0 copies a dimension of `data`."""
    wanted = [size if sizes.is_nonnegative(size) else positive_or_concrete(size) for size in shape.as_sizes("shape")]
    return views.reshape(data, wanted if allowzero else views.copy_zeros(wanted, data))


@op("Flatten", since=1)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    """A matrix whose rows are the axes before `axis`."""
    return views.as_matrix(x, axis if axis == x.rank else x.axis(axis))


@op("Transpose", since=1)
def transpose(data: Tensor, *, perm: Integers = ()) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `data`. By default the axes are reversed."""
    return views.transpose(data, perm or range(data.rank)[::-1])


@op("Unsqueeze", since=1)
def unsqueeze_by_attribute(data: Tensor, *, axes: Integers) -> Tensor:
    """`data` with new axes of size one."""
    return views.unsqueeze(data, axes)


@op("Unsqueeze", since=13, axes=INDICES)
def unsqueeze(data: Tensor, axes: Tensor) -> Tensor:
    """`data` with new axes of size one."""
    return views.unsqueeze(data, axes.as_integers("axes"))


@op("Squeeze", since=1)
def squeeze_by_attribute(data: Tensor, *, axes: Integers | None = None) -> Tensor:
    """`data` without the named axes of size one, or without all of them."""
    if axes is None:
        axes = tuple(axis for axis, extent in enumerate(data.shape) if positive_or_concrete(extent - 1) == 0)
    return views.squeeze(data, axes)


@op("Squeeze", since=13, axes=INDICES)
def squeeze(data: Tensor, axes: Tensor | None = None) -> Tensor:
    """`data` without the named axes of size one, or without all of them."""
    return squeeze_by_attribute(data, axes=tuple(axes.as_integers("axes")) if axes else None)


@op("Expand", since=8, shape=INDICES)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    """`x` broadcast against `shape`."""
    return views.expand(x, shape.as_sizes("shape"))


@op("Concat", since=4)
def concat(*inputs: Tensor, axis: int) -> Tensor:
    """The inputs joined along `axis`."""
    return views.concatenate(inputs, axis)


@op("Split", since=2, outputs=range(1, MOST_PARTS + 1))
def split_by_attribute(x: Tensor, *, axis: int = 0, split: Integers = (), output_count: int) -> tuple[Tensor, ...]:
    """`x` cut along `axis` into parts of the given lengths, or into equal parts."""
    return _split(x, axis, split, output_count)


@op("Split", since=13, outputs=range(1, MOST_PARTS + 1), split=INDICES)
def split_by_input(x: Tensor, split: Tensor | None = None, *, axis: int = 0, output_count: int) -> tuple[Tensor, ...]:
    """`x` cut along `axis` into parts of the given lengths, or into equal parts."""
    return _split(x, axis, split.as_sizes("split") if split else (), output_count)


@op("Split", since=18, outputs=range(1, MOST_PARTS + 1), split=INDICES)
def split(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: Count | None = None, output_count: int
) -> tuple[Tensor, ...]:
    """`x` cut along `axis` into parts of the given lengths, or into `num_outputs` of which the last may be shorter."""
    if (split is None) == (num_outputs is None) or num_outputs not in (None, output_count):
        raise InvalidGraphOp(f"needs either split or num_outputs, to describe its {output_count} outputs")
    if split:
        return _split(x, axis, split.as_sizes("split"), output_count)
    extent = x.shape[x.axis(axis)]
    length, others = sizes.ceiling(extent, output_count), output_count - 1
    return views.split(x, axis, [*[length] * others, extent - length * others])


def _split(x: Tensor, axis: int, lengths: Sequence[Size], count: int) -> tuple[Tensor, ...]:
    if lengths and len(lengths) != count:
        raise InvalidShape(f"split has {len(lengths)} lengths, but there are {count} outputs")
    return views.split(x, axis, lengths or [sizes.divide(x.shape[x.axis(axis)], count)] * count)


@op("Tile", since=6, repeats=INDICES)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    """`x` repeated along each axis."""
    return views.tile(x, repeats.as_sizes("repeats"))


@op("Pad", since=2)
def pad_by_attribute(data: Tensor, *, pads: Integers, mode: PadMode = "constant", value: float = 0.0) -> Tensor:
    """`data` with elements added at the start and the end of each axis, or removed where `pads` is negative."""
    return _pad(data, pads, range(data.rank), mode, value)


@op("Pad", since=11, pads=INDICES, axes=INDICES)
def pad(
    data: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: PadMode = "constant",
) -> Tensor:
    """`data` with elements added at the start and the end of each of `axes`, or removed where `pads` is negative."""
    value: Operand = 0
    if constant_value and mode == "constant":
        common_type(data, constant_value)
        value = views.single(constant_value, "constant_value")
    return _pad(data, pads.as_sizes("pads"), axes.as_integers("axes") if axes else range(data.rank), mode, value)


def _pad(data: Tensor, pads: Sequence[Size], axes: Sequence[int], mode: PadMode, value: Operand) -> Tensor:
    if len(pads) != 2 * len(axes):
        raise InvalidShape(f"pads {list(pads)} must have two amounts for each of {len(axes)} axes")
    before: list[Size] = [0] * data.rank
    after = before.copy()
    for number, axis in enumerate(data.axes(axes)):
        before[axis], after[axis] = pads[number], pads[len(axes) + number]
    if mode == "constant":
        return views.pad(data, before, after, value)
    return borders.extend(data, before, after, BORDERS[mode])


@op("DepthToSpace", since=1)
def depth_to_space(x: Tensor, *, blocksize: Count, mode: BlockOrder = "DCR") -> Tensor:
    """Channels spread over square blocks of pixels. `mode` says if a block's place varies slower than the channel."""
    batch, depth, height, width = _image_shape(x)
    channels = sizes.divide(depth, blocksize**2)
    same_size(depth, channels * blocksize**2, f"{x} has {{}} channels, of which whole blocks take {{}}")
    inner = [blocksize, blocksize, channels] if mode == "DCR" else [channels, blocksize, blocksize]
    blocks = views.reshape(x, [batch, *inner, height, width])
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    return views.reshape(views.transpose(blocks, order), [batch, channels, height * blocksize, width * blocksize])


@op("SpaceToDepth", since=1)
def space_to_depth(x: Tensor, *, blocksize: Count, mode: BlockOrder = "DCR") -> Tensor:
    """The inverse of DepthToSpace."""
    batch, channels, height, width = _image_shape(x)
    rows, columns = sizes.divide(height, blocksize), sizes.divide(width, blocksize)
    for extent, count in ((height, rows), (width, columns)):
        same_size(extent, count * blocksize, f"a side of {x} has {{}} pixels, of which whole blocks cover {{}}")
    blocks = views.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return views.reshape(views.transpose(blocks, order), [batch, channels * blocksize**2, rows, columns])


def _image_shape(x: Tensor) -> Shape:
    if x.rank != 4:
        raise InvalidShape(f"the input must have four axes, but is {x}")
    return x.shape


@op("Slice", since=1)
def slice_by_attribute(data: Tensor, *, starts: Integers, ends: Integers, axes: Integers | None = None) -> Tensor:
    """Python's slicing, along each of `axes`."""
    return _slice(data, starts, ends, axes, None)


@op("Slice", since=10, starts=INDICES, ends=INDICES, axes=INDICES, steps=INDICES)
def slice_(
    data: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """Python's slicing, along each of `axes`."""
    chosen, strides = axes.as_integers("axes") if axes else None, steps.as_integers("steps") if steps else None
    return _slice(data, starts.as_sizes("starts"), ends.as_sizes("ends"), chosen, strides)


def _slice(
    data: Tensor, starts: Sequence[Size], ends: Sequence[Size], axes: Sequence[int] | None, steps: Sequence[int] | None
) -> Tensor:
    axes = data.axes(range(len(starts)) if axes is None else axes)
    steps = [1] * len(starts) if steps is None else steps
    if len({len(starts), len(ends), len(axes), len(steps)}) > 1 or 0 in steps:
        raise InvalidShape("starts, ends, axes and steps must have one length, and no step may be zero")
    for axis, first, last, given in zip(axes, starts, ends, steps, strict=True):
        step = max(-MAX_ELEMENTS, min(given, MAX_ELEMENTS))  # A longer one picks the same, but could overflow.
        extent, backwards = data.shape[axis], int(step < 0)
        start = _clamped(first, extent, 0, extent - backwards)
        stop = _clamped(last, extent, -backwards, extent - backwards)
        distance = _held(start - stop if backwards else stop - start, 0)
        data = views.strided_slice(data, axis, start, sizes.ceiling(distance, abs(step)), step)
    return data


def _clamped(place: Size, extent: Size, low: Size, high: Size) -> Size:
    if isinstance(place, int) and abs(place) >= MAX_ELEMENTS:
        return high if place > 0 else sizes.minimum(low, high)  # How exporters say "to the end".
    return _held(_held(views.from_end(place, extent), low), high, above=False)


def _held(usual: Size, limit: Size, *, above: bool = True) -> Size:
    """Each clamp of a clamped size would double its length, so past a few the limit is presumed out of reach."""
    if sizes.nesting(usual - limit) < DEEPEST_CLAMP:
        return (sizes.maximum if above else sizes.minimum)(usual, limit)
    return usual if presume(usual - limit if above else limit - usual) else limit
