"""Batch, layer and group normalisation, which differ only in what shares a mean and a variance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from graphkiln.arguments import Arg, NormalizationFlags
from graphkiln.errors import InvalidArguments, InvalidShape
from graphkiln_kernels.ir.scalars import F32, U8
from graphkiln_kernels.ir.sizes import Shape

from ..library import reductions, views
from ..library.arithmetic import cast, relu, where
from ..library.operands import shaped
from ..library.tensor import Tensor, full
from ..onednn.common import check_gradient
from ..schema import AtLeast, Count
from ..signatures import with_attributes_of
from .arguments import Arguments
from .definition import Results, named

Flags = Annotated[int, AtLeast(0)]

_RELU = NormalizationFlags.fuse_norm_relu | NormalizationFlags.fuse_norm_add_relu


@dataclass(frozen=True)
class _Sharing:
    """A statistic is taken over `axes` of the data, as that is when it has `shape`."""

    shape: Shape
    axes: Sequence[int]
    channel_axis: int  # Of the data itself.

    def statistic(self, given: Tensor, role: str) -> Tensor:
        kept = (extent for axis, extent in enumerate(self.shape) if axis not in self.axes)
        return views.unsqueeze(shaped(given, role, *kept), self.axes)


def _batch(src: Tensor) -> _Sharing:
    return _Sharing(src.shape, reductions.other_axes(src, 1), 1)


def _layer(src: Tensor) -> _Sharing:
    return _Sharing(src.shape, [src.axis(-1)], -1)


def _group(src: Tensor, *, groups: Count) -> _Sharing:
    return _Sharing(reductions.in_groups(src, groups).shape, range(2, src.rank + 1), 1)


def _affine(src: Tensor, axis: int, flags: int, arguments: Arguments) -> list[Tensor | None]:
    """The scale and the shift, from one argument or from two."""
    if flags > 2 * max(NormalizationFlags) - 1:
        raise InvalidArguments(f"{flags} is not a union of NormalizationFlags")
    if joint := arguments.real(Arg.SCALE_SHIFT):
        joint = shaped(joint, "SCALE_SHIFT", 2, src.shape[axis])
        given: list[Tensor | None] = [views.pick(joint, 0, row) for row in range(2)]
    else:
        scale = arguments.needed if flags & NormalizationFlags.use_scale else arguments.real
        given = [scale(Arg.SCALE), arguments.real(Arg.SHIFT)]
    return [vector and views.along_axis(vector, src, axis, "a scale or a shift") for vector in given]


def _given_statistics(sharing: _Sharing, flags: int, arguments: Arguments) -> tuple[Tensor, Tensor]:
    variance = sharing.statistic(arguments.needed(Arg.VARIANCE), "VARIANCE")
    if flags & NormalizationFlags.rms_norm:
        arguments.stored(Arg.MEAN)  # It is allowed, and has no effect.
        return full(variance.shape, 0, F32), variance
    return sharing.statistic(arguments.needed(Arg.MEAN), "MEAN"), variance


def _forward(src: Tensor, sharing: _Sharing, epsilon: float, flags: int, arguments: Arguments) -> Results:
    x, results = views.reshape(src, sharing.shape), dict[int, Tensor]()
    if flags & NormalizationFlags.use_global_stats:
        mean, variance = _given_statistics(sharing, flags, arguments)
        standard = (x - mean) * reductions.inverse_deviation(variance, epsilon)
    elif flags & NormalizationFlags.rms_norm:
        variance = reductions.mean(x * x, sharing.axes)
        standard = x * reductions.inverse_deviation(variance, epsilon)
        results[Arg.VARIANCE] = views.squeeze(variance, sharing.axes)
    else:
        standard, *statistics = reductions.standardize(x, sharing.axes, epsilon)
        results[Arg.MEAN], results[Arg.VARIANCE] = (views.squeeze(each, sharing.axes) for each in statistics)
    scale, shift = _affine(src, sharing.channel_axis, flags, arguments)
    if flags & NormalizationFlags.use_shift and not shift:
        raise InvalidArguments("with use_shift, it needs the input SHIFT")
    result = views.reshape(standard, src.shape)
    result = result * scale if scale else result
    result = result + shift if shift else result
    if flags & NormalizationFlags.fuse_norm_add_relu:
        result += shaped(arguments.needed(Arg.SRC_1), "SRC_1", *src.shape)
    if flags & _RELU:
        results[Arg.WORKSPACE], result = cast(result > 0, U8), relu(result)
    return {Arg.DST: result, **results}


def _backward(
    src: Tensor, diff: Tensor, sharing: _Sharing, epsilon: float, flags: int, arguments: Arguments
) -> Results:
    check_gradient(src, diff)
    if flags & _RELU:
        diff = where(arguments.workspace(U8, *src.shape) > 0, diff, 0)
    mean, variance = _given_statistics(sharing, flags, arguments)
    inverse = reductions.inverse_deviation(variance, epsilon)
    scale, _ = _affine(src, sharing.channel_axis, flags, arguments)
    standard = (views.reshape(src, sharing.shape) - mean) * inverse
    left = views.reshape(diff * scale if scale else diff, sharing.shape)
    if not flags & NormalizationFlags.use_global_stats:
        centered = not flags & NormalizationFlags.rms_norm
        left = reductions.through_statistics(left, standard, sharing.axes, centered=centered)
    others = reductions.other_axes(src, sharing.channel_axis)
    affine = [reductions.total(x, others, keep=False) for x in (diff * views.reshape(standard, src.shape), diff)]
    results: dict[int, Tensor] = {
        Arg.DIFF_SRC: views.reshape(left * inverse, src.shape),
        Arg.DIFF_SCALE: affine[0],
        Arg.DIFF_SHIFT: affine[1],
        Arg.DIFF_SCALE_SHIFT: views.stack(affine),
    }
    return results | ({Arg.DIFF_SRC_1: diff} if flags & NormalizationFlags.fuse_norm_add_relu else {})


def _define(name: str, sharing: Callable[..., _Sharing], statistics: str) -> None:
    def shared_by(src: Tensor, attributes: dict[str, Any]) -> _Sharing:
        if src.rank < 2:
            raise InvalidShape(f"SRC needs at least two axes, but is {src}")
        return sharing(src, **attributes)

    @with_attributes_of(sharing)
    def forward(src: Tensor, *, epsilon: float = 1e-5, flags: Flags = 0, arguments: Arguments, **own: Any) -> Results:
        return _forward(src, shared_by(src, own), epsilon, flags, arguments)

    @with_attributes_of(sharing)
    def backward(
        src: Tensor, diff_dst: Tensor, *, epsilon: float = 1e-5, flags: Flags = 0, arguments: Arguments, **own: Any
    ) -> Results:
        return _backward(src, diff_dst, shared_by(src, own), epsilon, flags, arguments)

    forward.__doc__ = f"DST, and MEAN and VARIANCE {statistics}. It takes SCALE and SHIFT, or SCALE_SHIFT."
    backward.__doc__ = "DIFF_SRC, DIFF_SCALE, DIFF_SHIFT and DIFF_SCALE_SHIFT, from MEAN, VARIANCE and any scale."
    named(f"{name}_normalization_forward")(forward)
    named(f"{name}_normalization_backward")(backward)


_define("batch", _batch, "for each channel")
_define("layer", _layer, "over the last axis")
_define("group", _group, "for each sample's groups of channels")
