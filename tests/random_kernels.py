"""Seeded random matmuls, convolutions, attention and maps, against NumPy in f64.

The tests run a few. For more, on a fenced server: `python tests/random_kernels.py TARGET FIRST_SEED COUNT`.
"""

import sys

import ml_dtypes
import numpy as np

import graphkiln as gk
from graphkiln import ops
from support import FENCED, convolve, serving, softmax, windows_of

BYTES = [np.int8, np.uint8]
STORAGE = [np.float32] * 5 + [np.float16, ml_dtypes.bfloat16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, *BYTES]
# Against the typical size of a result.
TOLERANCES = {"strict": 3e-5, "tf32": 3e-3}


def sides(size):
    """As it is declared, and as it is in this call."""
    return size if isinstance(size, tuple) else (size, size)


class Case:
    """A graph that depends only on the seed, with the feed and the answer for one of its calls.

    An operand is a pair: a tensor, and its value.
    """

    def __init__(self, seed, call):
        self.choices, self.numbers = np.random.default_rng(seed), np.random.default_rng([seed, call])
        self.feed, self.names = {}, []
        self.mode = self.pick("strict", "strict", "tf32")
        self.storage = self.pick(*STORAGE)
        tensor, self.expected = FAMILIES[seed % len(FAMILIES)](self)
        self.graph = ops.graph(y=tensor)

    def pick(self, *options):
        return options[self.choices.integers(len(options))]

    def size(self, *options, symbolic=True):
        """A number, or a name and a number that changes from call to call."""
        chosen = self.pick(*options)
        if not symbolic or self.pick(True, True, False):
            return chosen
        self.names.append(f"size{len(self.names)}")
        return self.names[-1], int(self.numbers.choice(options))

    def operand(self, *shape, fixed=False, storage=None):
        """An f32 tensor, which may be stored narrow, in another order, or with gaps."""
        storage = storage or self.pick(self.storage, self.storage, self.storage, np.float32)
        order = self.pick(np.arange(len(shape)), self.choices.permutation(len(shape)))
        declared, actual = ([sides(x)[side] for x in shape] for side in (0, 1))
        step, content = self.pick(1, 1, 1, 2) if declared == actual else 1, self.choices.integers(1 << 30)
        fixed = fixed and declared == actual
        declared[-1], actual[-1] = declared[-1] * step, actual[-1] * step
        numbers = np.random.default_rng(content) if fixed else self.numbers
        scale, zero = (1 / 16, self.pick(0, 5) + 120 * (storage is np.uint8)) if storage in BYTES else (1, 0)
        array = (numbers.standard_normal([actual[axis] for axis in order]) / scale + zero).astype(storage)
        if fixed:
            tensor = ops.constant(array)
        else:
            self.feed[name := f"x{len(self.feed)}"] = array
            tensor = ops.input(name, storage, [declared[axis] for axis in order])
        if storage in BYTES:
            tensor = ops.dequantize_linear(tensor, np.float32(scale), storage(zero))
        value, back = (array.astype(np.float64) - zero) * scale, np.argsort(order).tolist()
        return tensor.astype("f32").transpose(*back)[..., ::step], value.transpose(back)[..., ::step]

    def weights(self, *shape):
        tensor, value = self.operand(*shape, fixed=self.pick(True, True, False))
        if self.storage in BYTES and self.pick(True, False):  # As training for quantisation leaves them.
            step = np.float32(1 / 16)
            tensor = ops.dequantize_linear(ops.quantize_linear(tensor, step, np.int8(0)), step)
            value = (value.astype(np.float32) / step).round().clip(-128, 127).astype(np.float64) * step
        return tensor, value

    def padded(self, operand, before, after):
        fill, (tensor, value) = np.float32(self.pick(0, 0, 0.3, -2)), operand
        widths = list(zip(before, after, strict=True))
        return ops.pad(tensor, [*before, *after], fill), np.pad(value, widths, constant_values=fill)

    def finished(self, operand, shape):
        """Some of what may follow a product."""
        tensor, value = operand
        if self.pick(True, False):
            residual, other = self.operand(*shape, storage=np.float32)
            tensor, value = ops.relu(tensor + ops.relu(residual)), np.maximum(value + np.maximum(other, 0), 0)
        match self.pick("whole", "whole", "turned", "cropped"):
            case "turned":
                order = self.choices.permutation(value.ndim).tolist()
                return tensor.transpose(*order), value.transpose(order)
            case "cropped":
                crop = (..., self.pick(slice(-1), slice(1, None), slice(None, None, 2)))
                return tensor[crop], value[crop]
        return tensor, value


def matmul(case):
    batch = case.pick([], [], [case.size(0, 1, 2, 3)], [2, 3])
    rows, depth = case.size(0, 1, 2, 7, 50, 401), case.size(0, 1, 2, 3, 31, 64, 129, 130, 259, 1100)
    columns = case.size(0, 1, 5, 16, 65, 130, 200, 257, 1030)
    left = case.operand(*batch, rows, depth, fixed=case.pick(False, False, False, True))
    right = case.weights(*case.pick(batch, []), depth, columns)
    if case.pick(False, False, False, True):
        nothing = [0] * (left[1].ndim - 1), [0] * (right[1].ndim - 2)
        left = case.padded(left, [*nothing[0], 1], [*nothing[0], 2])
        right = case.padded(right, [*nothing[1], 2, 0], [*nothing[1], 1, 0])
    return case.finished((left[0] @ right[0], left[1] @ right[1]), [*batch, rows, columns])


def convolution(case):
    rank, groups = case.pick(1, 2, 2, 2, 3), case.pick(1, 1, 1, 2, 3)
    kernel = case.pick([1] * rank, [3] * rank, [case.pick(1, 2, 3, 4, 5, 7) for _ in range(rank)])
    strides, dilations = (case.pick([1] * rank, [1] * rank, [case.pick(1, 2) for _ in range(rank)]) for _ in range(2))
    # With the least image, the padding makes room for a long window.
    least = [max((taps - 1) * dilation - 3, 0) // 2 for taps, dilation in zip(kernel, dilations, strict=True)]
    before, after = (
        [room + case.pick(0, 1, 2) * (k > 1) for k, room in zip(kernel, least, strict=True)] for _ in range(2)
    )
    channels, filters = case.pick(1, 2, 3, 16, 18, 35, 64), case.pick(1, 7, 32, 70, 190)
    batch, image = case.size(0, 1, 1, 2, 3), [case.size(5, 6, *(9, 16, 21) * (rank < 3)) for _ in range(rank)]
    source = case.operand(batch, channels * groups, *image)
    weights = case.weights(filters * groups, channels, *kernel)
    if case.pick(False, True):
        source, before, after = case.padded(source, [0, 0, *before], [0, 0, *after]), [0] * rank, [0] * rank
    tensor = ops.conv(source[0], weights[0], strides=strides, dilations=dilations, pads=before + after, group=groups)
    value = convolve(source[1], weights[1], strides, dilations, before, after, groups)
    shape = [batch, *value.shape[1:]] if all(isinstance(side, int) for side in image) else [1] * value.ndim
    return case.finished((tensor, value), shape)


def attention(case):
    batch, heads = case.size(1, 2), case.pick(1, 3)
    queries, keys = case.size(0, 1, 7, 70, 210), case.size(2, 15, 64, 65, 129, 210, 300)
    depth, width, shared = case.size(1, 2, 24, 65, 130), case.size(1, 16, 70, 130), case.pick(heads, heads, 1)
    q, k = case.operand(batch, heads, queries, depth), case.operand(batch, shared, depth, keys)
    v = case.operand(batch, shared, keys, width)
    scores, value = q[0] @ k[0] / 8, q[1] @ k[1] / 8
    if spelling := case.pick(None, "added", "chosen", "padded"):
        rows = case.pick((1, 1), sides(queries))
        ends = case.numbers.integers(1, case.numbers.integers(1, value.shape[-1]) + 1, (rows[1], 1))
        seen = case.feed["seen"] = np.arange(value.shape[-1]) < ends
        mask = ops.input("seen", "boolean", [rows[0], sides(keys)[0]])
        value, hiding = np.where(seen, value, -np.inf), np.float32(case.pick(-np.inf, np.finfo(np.float32).min))
        if spelling == "chosen":
            scores = ops.where(mask, scores, hiding)
        elif spelling == "added":
            scores += ops.where(mask, np.float32(0), hiding)
        else:
            shorter = scores[..., :-1] + ops.where(mask[:, :-1], np.float32(0), hiding)
            scores = ops.pad(shorter, [0] * 7 + [1], hiding)
    return case.finished((ops.softmax(scores) @ v[0], softmax(value) @ v[1]), [batch, heads, queries, width])


def maps(case):
    """A depthwise convolution or not, and then a few steps that fuse in whatever way they may."""
    channels = case.pick(2, 3, 4, 16, 19, 70)
    shape = [case.size(1, 2, 9), channels, case.size(3, 4, 17, 33), case.size(3, 4, 16, 31, 65, 150)]
    tensor, value = case.operand(*shape)
    if case.pick(True, False, False):
        taps, strides = case.pick(1, 2, 3), [case.pick(1, 1, 2, 3) for _ in range(2)]
        weights, pads = case.weights(channels, 1, taps, 3), [case.pick(0, 1, 2) for _ in range(4)]
        tensor = ops.conv(tensor, weights[0], strides=strides, pads=pads, group=channels)
        value = convolve(value, weights[1], strides, [1, 1], pads[:2], pads[2:], channels)
    for _ in range(case.pick(1, 2, 3)):
        tensor, value = map_step(case, tensor, value)
    return tensor, value


def map_step(case, tensor, value):
    axis, count = case.pick(0, 1, 2, 3, 3), case.pick(2, 3, 4, 5)
    along = np.arange(4) == axis
    match case.pick("turn", "slice", "pad", "join", "tile", "enlarge", "pool", "reduce", "center", "softmax"):
        case "turn":
            order = case.choices.permutation(4).tolist()
            return tensor.transpose(*order), value.transpose(order)
        case "slice":
            part = (*[slice(None)] * axis, slice(None, None, case.pick(count, -count, -1)))
            return tensor[part], value[part]
        case "pad":
            before, after = (case.pick(0, 1, 7) * along).tolist(), (count * along).tolist()
            if case.pick(True, False):
                return case.padded((tensor, value), before, after)
            widths = list(zip(before, after, strict=True))
            return ops.pad(tensor, before + after, mode="edge"), np.pad(value, widths, "edge")
        case "join":
            return ops.concat(tensor, ops.tanh(tensor), axis=axis), np.concatenate([value, np.tanh(value)], axis)
        case "tile":
            return ops.tile(tensor, count**along), np.tile(value, count**along)
        case "enlarge":
            return ops.resize(tensor, None, np.float32(count**along)), value.repeat(count, axis)
        case "pool":
            kernel, strides, pads = [3, count], [case.pick(1, 2, 3) for _ in range(2)], [1, count - 1]
            windows = windows_of(value, kernel, strides, [1, 1], pads, pads, -np.inf)
            return ops.max_pool(tensor, kernel_shape=kernel, strides=strides, pads=pads * 2), windows.max((4, 5))
        case "reduce":
            axes = tuple({axis, case.pick(0, 1, 2, 3)})
            return tensor.mean(axis=axes, keepdims=True), value.mean(axes, keepdims=True)
        case "center":
            return tensor - tensor.max(axis=axis, keepdims=True), value - value.max(axis, keepdims=True)
    return ops.softmax(tensor, axis=axis) * 8, softmax(value, axis) * 8


FAMILIES = [matmul, convolution, attention, maps]


def check(client, seed):
    first = Case(seed, 0)
    executable = client.compile(first.graph, fpmath_mode=first.mode)
    for case in [first, *(Case(seed, call) for call in (1, 2) if first.names)]:
        actual, expected = executable.run(case.feed)["y"], case.expected
        tolerance, typical = TOLERANCES[case.mode], max(np.abs(expected).sum() / max(expected.size, 1), 1)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=str(case.graph))


if __name__ == "__main__":
    target, start, count = sys.argv[1], *map(int, sys.argv[2:])
    with serving("--target", target, "--threads", 3, program=FENCED) as (address, _), gk.connect(address) as client:
        for seed in range(start, start + count):
            print(seed, end=" ", flush=True)
            check(client, seed)
