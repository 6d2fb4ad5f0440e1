"""Seeded random cases, against plain integers and NumPy."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from graphkiln_kernels.ir import sizes
from support import Builder, softmax

BATCH = sizes.Symbol("batch")
VARIABLES = [BATCH, sizes.Index(BATCH), sizes.Index(4), sizes.Index(3)]
OPERATIONS = {
    "+": (lambda a, b: a + b,) * 2,
    "-": (lambda a, b: a - b,) * 2,
    "*": (lambda a, b: a * b,) * 2,
    "min": (sizes.minimum, min),
    "max": (sizes.maximum, max),
    "//": (sizes.divide, lambda a, b: a // b),
    "%": (sizes.remainder, lambda a, b: a % b),
}
DIVISORS = st.sampled_from([2, 3, 4, 12, BATCH, ("*", 4, BATCH), ("+", BATCH, 2)])
TREES = st.recursive(
    st.sampled_from(VARIABLES) | st.integers(-4, 12),
    lambda tree: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), tree, tree)
        | st.tuples(st.sampled_from(["//", "%"]), tree, DIVISORS)
    ),
    max_leaves=8,
)


def fold(tree, values):
    """With no values, symbolically."""
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][bool(values)](fold(tree[1], values), fold(tree[2], values))
    return values.get(tree, tree)


@settings(max_examples=1500)
@given(TREES)
def test_simplified_sizes_keep_their_value_and_proofs_are_sound(tree):
    size = fold(tree, {})
    for batch in (1, 2, 5):
        for point in itertools.product([batch], range(batch), range(4), range(3)):
            values = dict(zip(VARIABLES, point, strict=True))
            expected = fold(tree, values)
            assert sizes.evaluate(size, values) == expected
            assert expected >= 0 or not sizes.is_nonnegative(size)


def random_graph(generator, steps):
    """Each step reads any earlier tensor, so there are forks, joins and several outputs."""
    builder, pick = Builder(), lambda items: items[generator.integers(len(items))]

    def fresh(*shape):
        array = generator.standard_normal(shape, np.float32)
        return pick([builder.input, builder.constant])(array), array.astype(np.float64)

    start = generator.standard_normal([pick([1, 2, 6, 17, 20]) for _ in range(pick([2, 3, 4]))], np.float32)
    made = [(builder.input(start), start.astype(np.float64))]
    for _ in range(steps):
        tensor, x = pick(made[-3:])
        axis = int(generator.integers(x.ndim))
        match pick(["transpose", "reshape", "tanh", "add", "center", "softmax", "matmul", "gram", "concat"]):
            case "transpose":
                order = generator.permutation(x.ndim).tolist()
                made.append((builder.op("StaticTranspose", tensor, order=order), x.transpose(order)))
            case "reshape":
                factor = math.gcd(x.size, pick([2, 3, 4, 17]))
                shape = pick([[factor, -1], [-1, factor, 1], [*x.shape[:0:-1], -1]])
                made.append((builder.op("StaticReshape", tensor, shape=shape, special_zero=False), x.reshape(shape)))
            case "tanh":
                made.append((builder.op("Tanh", tensor), np.tanh(x)))
            case "add":
                other, y = pick([*(pair for pair in made if pair[1].shape == x.shape), fresh(*x.shape[axis:])])
                made.append((builder.op("Add", tensor, other), x + y))
            case "center":
                mean = builder.op("ReduceMean", tensor, axes=[axis], keep_dims=True)
                made.append((builder.op("Subtract", tensor, mean), x - x.mean(axis, keepdims=True)))
            case "softmax":
                made.append((builder.op("SoftMax", tensor, axis=axis), softmax(x, axis)))
            case "matmul" if x.size < 1e5 and x.shape[-1] < 100:
                weights, y = fresh(x.shape[-1], pick([1, 5, 18]))
                made.append((builder.op("Tanh", builder.op("MatMul", tensor, weights)), np.tanh(x @ y)))
            case "gram" if max(x.shape[-2:]) < 100:
                scores = builder.op("SoftMax", builder.op("MatMul", tensor, tensor, transpose_b=True), axis=-1)
                made.append((builder.op("MatMul", scores, tensor), softmax(x @ x.swapaxes(-1, -2)) @ x))
            case "concat" if x.size < 1e5:
                made.append(
                    (
                        builder.op("Concat", tensor, builder.op("Abs", tensor), axis=axis),
                        np.concatenate([x, abs(x)], axis),
                    )
                )
    made.append((builder.op("Abs", made[-1][0]), abs(made[-1][1])))
    used = builder.graph.tensors()
    builder.feed = {port: array for port, array in builder.feed.items() if port in used}
    builder.graph.constants = {port: array for port, array in builder.graph.constants.items() if port in used}
    return builder, {tensor.id: array for tensor, array in made}


@settings(max_examples=60)
@given(st.integers(0, 1 << 32))
def test_random_graphs_agree_with_numpy(client, seed):
    builder, expected = random_graph(np.random.default_rng(seed), steps=9)
    for port, actual in client.compile(builder.graph).run(builder.feed).items():
        assert actual.shape == expected[port].shape
        np.testing.assert_allclose(actual, expected[port], rtol=2e-4, atol=2e-4)
