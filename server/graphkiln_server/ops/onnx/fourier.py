"""Fourier transforms, as products with a table of angles. A last axis of one is real, and of two complex."""

import math

from graphkiln.errors import InvalidShape
from graphkiln.types import MAX_RANK
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import F64
from graphkiln_kernels.ir.sizes import Size

from ..library import products
from ..library.arithmetic import cast, cos, sin, where
from ..library.context import require, same_size
from ..library.operands import number
from ..library.reductions import total
from ..library.tensor import Tensor, compute
from ..library.views import concatenate, counting, move_axis, reshape, single, strided_slice, unsqueeze
from .common import FLOATS, INDICES, Flag, op


def _size(x: Tensor, role: str) -> Size:
    [size] = single(x, role).as_sizes(role)
    require(size - 1, f"{role} must be at least 1, but is {{}}", size)
    return size


def _rotations(inputs: Size, outputs: Size, length: Size, sign: int) -> Tensor:
    """`[inputs, 2, outputs, 2]`: what each part of an input adds to each part of an output, in f64."""
    # Whole turns come off as integers, so that a long transform loses nothing.
    steps = compute([inputs, 1, outputs, 1], lambda at: scalars.size_value(sizes.remainder(at[0] * at[2], length)))
    angles = cast(steps, F64) * (sign * 2 * math.pi) / number(length, F64)
    cosines, sines = cos(angles), sin(angles)
    return concatenate([concatenate([cosines, sines], 3), concatenate([-sines, cosines], 3)], 1)


def _transformed(x: Tensor, table: Tensor) -> Tensor:
    """The last two axes of `x`, which are the signal and its parts, through the table."""
    *outer, count, parts = x.shape
    require(sizes.minimum(parts - 1, 2 - parts), f"the last axis of {x} must have size 1 or 2")
    table = strided_slice(cast(table, x.dtype), 1, 0, parts)
    matrix = reshape(table, [count * parts, sizes.product(table.shape[2:])])
    return reshape(products.matmul(reshape(x, [*outer, count * parts]), matrix), [*outer, *table.shape[2:]])


def _in_two_passes(x: Tensor, short: int, long: int, sign: int) -> Tensor:
    """Cooley and Tukey's split: `short + long` products for each result, where one table takes `short * long`."""
    *outer, length, parts = x.shape
    columns = move_axis(reshape(x, [*outer, short, long, parts]), -3, -2)
    first = _transformed(columns, _rotations(short, short, short, sign))
    twiddles = cast(move_axis(_rotations(long, short, length, sign), 1, 2), x.dtype)
    rows = move_axis(total(unsqueeze(first, [-1]) * twiddles, [-2], keep=False), -3, -2)
    second = _transformed(rows, _rotations(long, long, long, sign))
    return reshape(move_axis(second, -3, -2), [*outer, length, 2])


@op("DFT", FLOATS, since=17, dft_length=INDICES)
def dft_by_attribute(
    x: Tensor, dft_length: Tensor | None = None, *, axis: int = 1, inverse: Flag = 0, onesided: Flag = 0
) -> Tensor:
    """The discrete Fourier transform along `axis`. `onesided` is for a real signal, and half of its spectrum."""
    if x.axis(axis) == x.rank - 1:
        raise InvalidShape(f"the last axis of {x} holds the parts of each number, and cannot be transformed")
    signal, given, to_real = move_axis(x, axis, -2), x.shape[axis], inverse and onesided
    length = _size(dft_length, "dft_length") if dft_length else 2 * (given - 1) if to_real else given
    require(length - 1, "the transform's length must be at least 1, but is {}", length)
    if not onesided and x.shape[-1] == 2 and isinstance(length, int) and length == given and x.rank < MAX_RANK - 1:
        short = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
        if short > 1:
            spectrum = _in_two_passes(signal, short, length // short, 1 if inverse else -1)
            return move_axis(spectrum / length if inverse else spectrum, -2, axis)
    half = sizes.divide(length, 2) + 1
    inputs = sizes.minimum(given, half if to_real else length)
    table = _rotations(inputs, half if onesided and not inverse else length, length, 1 if inverse else -1)
    if onesided:
        same_size(x.shape[-1], 1 + inverse, "the last axis has size {}, but this one-sided transform needs {}")
    if to_real:
        # Each frequency stands for its mirror image too, unless it is its own.
        frequency = unsqueeze(counting(inputs), [1, 2, 3])
        table = strided_slice(table, 3, 0, 1)
        table = where(frequency.equals(0) | (frequency * 2).equals(number(length, frequency.dtype)), table, table * 2)
    table = table / number(length, F64) if inverse else table
    return move_axis(_transformed(strided_slice(signal, x.rank - 2, 0, inputs), table), -2, axis)


@op("DFT", FLOATS, since=20, dft_length=INDICES, axis=INDICES)
def dft(
    x: Tensor, dft_length: Tensor | None = None, axis: Tensor | None = None, *, inverse: Flag = 0, onesided: Flag = 0
) -> Tensor:
    """The discrete Fourier transform along `axis`. `onesided` is for a real signal, and half of its spectrum."""
    [chosen] = single(axis, "axis").as_integers("axis") if axis else [-2]
    return dft_by_attribute(x, dft_length, axis=chosen, inverse=inverse, onesided=onesided)


@op("STFT", FLOATS, since=17, frame_step=INDICES, frame_length=INDICES)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: Flag = 1,
) -> Tensor:
    """The Fourier transform of each frame of `signal`, multiplied by `window`."""
    signal = unsqueeze(signal, [2]) if signal.rank == 2 else signal
    if signal.rank != 3 or (window and window.rank != 1):
        raise InvalidShape(f"the signal must be [batch, length, parts] and any window a vector, but it is {signal}")
    batch, samples, parts = signal.shape
    step = _size(frame_step, "frame_step")
    length = _size(frame_length, "frame_length") if frame_length else window.shape[0] if window else samples
    require(sizes.minimum(length - 1, samples - length), "a frame of {} does not fit a signal of {}", length, samples)
    table = _rotations(length, sizes.divide(length, 2) + 1 if onesided else length, length, -1)
    if window:
        same_size(window.shape[0], length, "the window has {} values, but a frame has {}")
        table = table * unsqueeze(cast(window, F64), [1, 2, 3])
    shape = [batch, sizes.divide(samples - length, step) + 1, length, parts]
    return _transformed(compute(shape, lambda at: signal.at([at[0], at[1] * step + at[2], at[3]])), table)
