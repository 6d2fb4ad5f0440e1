"""Matrix products and convolutions. Both become the one contraction primitive."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes, tensors
from graphkiln_kernels.ir.scalars import F32, S32, Accumulated, Scalar
from graphkiln_kernels.ir.sizes import Index

from .context import current, same_size
from .tensor import Tensor, broadcast_shapes, check_shape, common_type
from .views import along_axis, broadcast_to, move_axis, pad, reshape, squeeze, unsqueeze
from .windows import Slide


def contract(indices: Sequence[Index], depth: Sequence[Index], left: Scalar, right: Scalar) -> Tensor:
    shape, origins = tuple(index.extent for index in indices), (current.get().op_id,)
    check_shape(shape)
    product = tensors.Contraction(
        dtype=left.dtype,
        shape=shape,
        origins=origins,
        indices=tuple(indices),
        depth=tuple(depth),
        left=left,
        right=right,
        epilogue=Accumulated(left.dtype),
    )
    # Tiles gain nothing on one column, as in a depthwise convolution: that is a plain reduction.
    return Tensor(product if shape[-1] != 1 and left.dtype in (F32, S32) else product.as_map())


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """NumPy's `matmul`."""
    common_type(left, right)
    if left.rank == 0 or right.rank == 0:
        raise InvalidShape(f"both operands need at least one axis, but are {left} and {right}")
    message = f"{left} and {right} must agree on the contracted dimension, but have {{}} and {{}}"
    depth = Index(same_size(left.shape[-1], right.shape[-min(2, right.rank)], message))
    a = unsqueeze(left, [0]) if left.rank == 1 else left
    b = unsqueeze(right, [1]) if right.rank == 1 else right
    indices = tensors.new_indices([*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]])
    *batch, row, column = tensors.positions(indices)
    result = contract(
        indices,
        [depth],
        a.broadcast_at((*batch, row, depth.position)),
        b.broadcast_at((*batch, depth.position, column)),
    )
    return squeeze(result, [axis for axis, operand in ((-2, left), (-1, right)) if operand.rank == 1])


def convolution(x: Tensor, weights: Tensor, window: Sequence[Slide], groups: int) -> Tensor:
    """`x` is `[batch, channels, spatial...]`, and `weights` is `[outputs, channels / groups, kernel...]`."""
    common_type(x, weights)
    outputs, channels = weights.shape[:2]
    same_size(x.shape[1], channels * groups, f"the input has {{}} channels, but weights in {groups} groups take {{}}")
    same_size(sizes.remainder(outputs, groups), 0, f"{groups} groups must divide the {outputs} output channels")
    steps = [slide.steps() for slide in window]
    indices = tensors.new_indices([x.shape[0], *steps, groups, sizes.divide(outputs, groups)])
    depth = tensors.new_indices([*weights.shape[2:], channels])
    image, *pixel, group, output = tensors.positions(indices)
    *taps, channel = tensors.positions(depth)
    padded = pad(x, [0, 0, *(slide.before for slide in window)], [0, 0, *(slide.after for slide in window)])
    reached = (slide.reach(step, tap) for slide, step, tap in zip(window, pixel, depth, strict=False))
    result = contract(
        indices,
        depth,
        padded.at([image, group * channels + channel, *reached]),
        weights.at([group * indices[-1].extent + output, channel, *taps]),
    )
    return move_axis(reshape(result, [x.shape[0], *steps, outputs]), -1, 1)


def with_bias(x: Tensor, bias: Tensor | None, axis: int | None = None) -> Tensor:
    """The bias is a vector along `axis`, or without one anything that broadcasts to `x`."""
    if bias is None:
        return x
    return x + (broadcast_to(bias, x.shape, "the bias") if axis is None else along_axis(bias, x, axis, "the bias"))
