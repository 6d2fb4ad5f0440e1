"""Resize, and Upsample which came before it."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes, storage
from graphkiln_kernels.ir.scalars import F32
from graphkiln_kernels.ir.sizes import Size

from ..library import arithmetic as math
from ..library.context import decide, require
from ..library.conversions import saturating_cast, widen
from ..library.resize import LINEAR, Ratio, Rounding, Sampling, cubic, fill_outside, interpolate, pick_nearest
from ..library.tensor import Tensor
from ..schema import Integers
from .common import FLOATS, INDICES, Flag, op

Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
Target: TypeAlias = tuple[Size, Ratio]  # An axis's new size, and its scale.

ONE = Ratio(1, 1)


def _fraction(value: float) -> Fraction:
    """A simple fraction that rounds to the same f32: an exporter that wrote 0.7 meant 10 cells to become 7."""
    if not np.isfinite(value):
        raise InvalidShape(f"scales and regions must be finite, but one is {value}")
    exact = Fraction(float(value))
    candidates = (exact.limit_denominator(1 << bits) for bits in range(0, 33, 4))
    return next((near for near in candidates if np.float32(near) == np.float32(value)), exact)


def _scaled(extents: Sequence[Size], scales: Sequence[float]) -> list[Target]:
    if len(scales) != len(extents) or not all(scale > 0 for scale in scales):
        raise InvalidShape(f"scales must be {len(extents)} positive numbers, but are {list(scales)}")
    ratios = [Ratio(*_fraction(scale).as_integer_ratio()) for scale in scales]
    return [(sizes.divide(n * r.numerator, r.denominator), r) for n, r in zip(extents, ratios, strict=True)]


def _sized(extents: Sequence[Size], wanted: Sequence[Size], policy: Policy) -> list[Target]:
    if len(wanted) != len(extents):
        raise InvalidShape(f"sizes must have {len(extents)} entries, but is {list(wanted)}")
    for count in wanted:
        require(count, "sizes must not be negative, but one is {}", count)
    scales = list(map(Ratio.of, wanted, extents))
    if policy == "stretch":
        return list(zip(wanted, scales, strict=True))
    chosen = scales[0]
    for scale in scales[1:]:
        is_larger = decide(scale.numerator * chosen.denominator - chosen.numerator * scale.denominator)
        chosen = scale if is_larger == (policy == "not_smaller") else chosen
    return [
        (sizes.divide(2 * n * chosen.numerator + chosen.denominator, 2 * chosen.denominator), chosen) for n in extents
    ]


def _sampling(axis: int, extent: Size, target: Target, mode: Transformation, region: Sequence[float]) -> Sampling:
    count, scale = target
    new, old = scale.numerator, scale.denominator
    # One for several samples, and zero for a single one, which some modes treat apart.
    several, gaps = sizes.minimum(count - 1, 1), sizes.maximum(count - 1, 1)
    match mode:
        case "asymmetric":
            return Sampling(axis, count, old, 0, new)
        case "align_corners":
            return Sampling(axis, count, extent - 1, 0, gaps)
        case "tf_half_pixel_for_nn":
            return Sampling(axis, count, 2 * old, old, 2 * new)
        case "half_pixel_symmetric":
            return Sampling(axis, count, 2 * old, new * (extent - 1) - old * (count - 1), 2 * new)
        case "pytorch_half_pixel" if old != 1:
            return Sampling(axis, count, 2 * old, (old - new) * several, 2 * new)
        case "tf_crop_and_resize":
            start, end = map(_fraction, region)
            unit = start.denominator * end.denominator
            first, length = int(start * unit) * (extent - 1), int((end - start) * unit) * (extent - 1)
            return Sampling(axis, count, 2 * length, 2 * first * gaps + (1 - several) * length, 2 * unit * gaps)
    return Sampling(axis, count, 2 * old, old - new, 2 * new)


def _given(x: Tensor | None) -> Tensor | None:
    """Before opset 13, an empty tensor stood for a missing input."""
    return None if x is None or 0 in x.shape else x


def _as_floats(x: Tensor) -> Tensor:
    return widen(x) if storage.is_float(x.dtype) else math.cast(x, F32)


def _like(result: Tensor, x: Tensor) -> Tensor:
    if result.dtype == x.dtype or storage.is_float(x.dtype):
        return math.cast(result, x.dtype)
    return saturating_cast(result, x.dtype)


@op("Resize", roi=FLOATS, scales=FLOATS, sizes=INDICES)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: Flag = 0,
    axes: Integers = (),
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    """`x` sampled on a finer or coarser grid, which either `scales` or `sizes` gives."""
    chosen, (roi, scales, sizes) = x.axes(axes or range(x.rank)), map(_given, (roi, scales, sizes))
    extents = [x.shape[axis] for axis in chosen]
    if scales and not sizes:
        targets = _scaled(extents, scales.as_floats("scales"))
    elif sizes and not scales:
        targets = _sized(extents, sizes.as_sizes("sizes"), keep_aspect_ratio_policy)
    else:
        raise InvalidShape("exactly one of scales and sizes must be given")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    corners = roi.as_floats("roi") if crops and roi else [0.0] * len(chosen) + [1.0] * len(chosen)
    if len(corners) != 2 * len(chosen):
        raise InvalidShape(f"roi must have a start and an end for each of {len(chosen)} axes, but is {roi}")

    result, samplings = x, []
    # The last axis goes first: it alone needs gathers, and an image that is being enlarged is still small.
    for number in sorted(range(len(chosen)), key=chosen.__getitem__, reverse=True):
        target, region = targets[number], corners[number :: len(chosen)]
        if target == (extents[number], ONE) and region == [0, 1]:
            continue
        samplings.append(
            sampling := _sampling(chosen[number], extents[number], target, coordinate_transformation_mode, region)
        )
        if mode == "nearest":
            result = pick_nearest(result, sampling, nearest_mode)
        else:
            shape, width = LINEAR if mode == "linear" else cubic(cubic_coeff_a), _width(target[1]) if antialias else ONE
            result = interpolate(_as_floats(result), sampling, shape, width, inside_only=bool(exclude_outside))
    result = _like(result, x)
    for sampling in samplings if crops else ():
        result = fill_outside(result, sampling, x.shape[sampling.axis], extrapolation_value)
    return result


def _width(scale: Ratio) -> Ratio:
    """How far a filter is stretched so that shrinking skips no cell."""
    return Ratio.of(sizes.maximum(scale.denominator, scale.numerator), scale.numerator)


@op("Upsample", since=7)
def upsample_by_attribute(
    x: Tensor, *, scales: tuple[float, ...], mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    """`x` sampled at each position divided by its axis's scale."""
    result = x
    for axis, target in reversed(list(enumerate(_scaled(x.shape, scales)))):
        if target[1] == ONE:
            continue
        sampling = _sampling(axis, x.shape[axis], target, "asymmetric", ())
        if mode == "nearest":
            result = pick_nearest(result, sampling, "floor" if scales[axis] > 1 else "ceil")
        else:
            result = interpolate(_as_floats(result), sampling, LINEAR, ONE, inside_only=False)
    return _like(result, x)


@op("Resize", since=10, scales=FLOATS)
@op("Upsample", since=9, scales=FLOATS)
def upsample(x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    """`x` sampled at each position divided by its axis's scale."""
    return upsample_by_attribute(x, scales=tuple(scales.as_floats("scales")), mode=mode)
