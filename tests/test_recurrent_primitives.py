"""Recurrent primitives: forward against NumPy in f64, and every gradient against differences of that."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln import Arg, MemoryDesc
from support import assert_close

GATES = {"vanilla_rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}
TO_GRADIENT = 128


def logistic(x):
    return 1 / (1 + np.exp(-x))


def step(kind, own, x, h, c, attention, activation):
    """`own` has one cell's weights."""
    from_x, from_h = (
        np.einsum("ni,igh->gnh", x, own[Arg.WEIGHTS_LAYER]),
        np.einsum("ni,igh->gnh", h, own[Arg.WEIGHTS_ITER]),
    )
    bias = own[Arg.BIAS][:, None]
    a = from_x + from_h + bias[: GATES[kind]]
    if kind == "vanilla_rnn":
        return activation(a[0]), c
    if kind == "lstm":
        p = own.get(Arg.WEIGHTS_PEEPHOLE, [0, 0, 0])
        c = logistic(a[1] + p[1] * c) * c + logistic(a[0] + p[0] * c) * np.tanh(a[2])
        return logistic(a[3] + p[2] * c) * np.tanh(c) @ own.get(Arg.WEIGHTS_PROJECTION, np.eye(c.shape[1])), c
    u, r = logistic(a[0]) * (1 - attention), logistic(a[1])
    carried = r * (from_h[2] + bias[3]) if kind.startswith("lbr") else r * h @ own[Arg.WEIGHTS_ITER][:, 2]
    return u * h + (1 - u) * np.tanh(from_x[2] + bias[2] + carried), c


def reference(kind, direction, inputs, activation=np.tanh):
    inputs = {index: array.astype(float) for index, array in inputs.items()}
    layers, sides = inputs[Arg.WEIGHTS_ITER].shape[:2]
    h, tops = inputs[Arg.SRC_ITER].copy(), []
    c, attention = inputs.get(Arg.SRC_ITER_C, h).copy(), inputs.get(Arg.AUGRU_ATTENTION, [0] * 99)
    for side in range(sides):
        xs = list(inputs[Arg.SRC_LAYER])
        for cell in ((layer, side) for layer in range(layers)):
            own = {index: array[cell] for index, array in inputs.items() if index >= Arg.WEIGHTS}
            for t in range(len(xs))[:: -1 if side or direction == "right2left" else 1]:
                h[cell], c[cell] = step(kind, own, xs[t], h[cell], c[cell], attention[t], activation)
                xs[t] = h[cell].copy()
        tops.append(np.reshape(xs, (len(xs), *h.shape[2:])))
    merged = sum(tops) if direction == "bidirectional_sum" else np.concatenate(tops, -1)
    return {Arg.DST_LAYER: merged, Arg.DST_ITER: h} | ({Arg.DST_ITER_C: c} if kind == "lstm" else {})


def arguments(random, kind, direction, layers, steps=4, batch=3, hidden=5, state=5):
    stack, gates = (layers, 1 + direction.startswith("bi")), GATES[kind]
    channels = state if layers > 1 else 7
    inputs = {
        Arg.SRC_LAYER: random(steps, batch, channels),
        Arg.SRC_ITER: random(*stack, batch, state),
        Arg.WEIGHTS_LAYER: random(*stack, channels, gates, hidden) / channels**0.5,
        Arg.WEIGHTS_ITER: random(*stack, state, gates, hidden) / state**0.5,
        Arg.BIAS: random(*stack, gates + kind.startswith("lbr"), hidden),
    }
    if kind == "lstm":
        inputs[Arg.SRC_ITER_C] = random(*stack, batch, hidden)
    if kind.endswith("augru"):
        inputs[Arg.AUGRU_ATTENTION] = logistic(random(steps, batch, 1))
    if state != hidden:
        inputs |= {
            Arg.WEIGHTS_PEEPHOLE: random(*stack, 3, hidden),
            Arg.WEIGHTS_PROJECTION: random(*stack, hidden, state),
        }
    return inputs


def leaky(x):
    return np.where(x > 0, x, x / 4)


@pytest.mark.parametrize(
    ("kind", "direction", "layers", "state", "attributes", "activation"),
    [
        ("vanilla_rnn", "bidirectional_sum", 2, 5, {}, np.tanh),
        ("vanilla_rnn", "right2left", 1, 5, {"activation": "eltwise_relu", "alpha": 0.25}, leaky),
        ("vanilla_rnn", "left2right", 1, 5, {"activation": "eltwise_logistic"}, logistic),
        ("lstm", "bidirectional_concat", 2, 5, {}, None),
        ("lstm", "right2left", 2, 3, {}, None),
        ("gru", "left2right", 2, 5, {}, None),
        ("lbr_gru", "right2left", 2, 5, {}, None),
        ("augru", "bidirectional_sum", 1, 5, {}, None),
        ("lbr_augru", "left2right", 1, 5, {}, None),
    ],
)
def test_cells_forward_and_backward(client, random, kind, direction, layers, state, attributes, activation):
    inputs, attributes = arguments(random, kind, direction, layers, state=state), attributes | {"direction": direction}
    expected = reference(kind, direction, inputs, activation)
    forward = client.primitive(f"{kind}_forward", inputs, [*expected, Arg.WORKSPACE], **attributes)
    outputs = forward.execute(inputs, keep=[Arg.WORKSPACE])
    for index, array in expected.items():
        assert_close(outputs[index], array, terms=100)

    diffs = {index + TO_GRADIENT: random(*array.shape) for index, array in expected.items()}
    given, wanted = inputs | outputs | diffs, [index + TO_GRADIENT for index in inputs]
    backward = client.primitive(f"{kind}_backward", given, wanted, diff_weights_overwrite=True, **attributes)
    gradients = backward.execute(given)

    def loss(changed):
        results = reference(kind, direction, inputs | changed, activation)
        return sum((array * diffs[index + TO_GRADIENT]).sum() for index, array in results.items())

    for index, array in inputs.items():
        # A wrong element would show along nearly any direction.
        for way in random(3, *array.shape).astype(float):
            slope = (loss({index: array + 1e-6 * way}) - loss({index: array - 1e-6 * way})) / 2e-6
            terms = gradients[index + TO_GRADIENT] * way
            assert terms.sum() == pytest.approx(slope, abs=1e-5 * abs(terms).sum()), Arg(index).name


def test_one_compile_serves_any_length_and_batch_and_absent_states_are_zeros(each_target, random):
    inputs = arguments(random, "lstm", "left2right", 1, hidden=37, state=37)
    weights = {index: inputs[index] for index in (Arg.WEIGHTS_LAYER, Arg.WEIGHTS_ITER)}
    src, outputs = {Arg.SRC_LAYER: MemoryDesc(["steps", "batch", 7])}, [Arg.DST_LAYER, Arg.DST_ITER_C]
    lstm = each_target.primitive("lstm_forward", src, outputs, constants=weights, prop_kind="forward_inference")
    for steps, batch in [(1, 1), (30, 9), (3, 250), (0, 2), (2, 0)]:
        x, state = random(steps, batch, 7), np.zeros((1, 1, batch, 37))
        zeros = {Arg.SRC_ITER: state, Arg.SRC_ITER_C: state, Arg.BIAS: 0 * inputs[Arg.BIAS]}
        expected = reference("lstm", "left2right", weights | zeros | {Arg.SRC_LAYER: x})
        for index, actual in lstm.execute({Arg.SRC_LAYER: x}).items():
            assert_close(actual, expected[index], terms=100)


def test_the_gradients_of_weights_add_up_unless_they_are_overwritten(client, random):
    inputs = arguments(random, "vanilla_rnn", "left2right", 1)
    given = inputs | client.primitive("vanilla_rnn_forward", inputs, [Arg.DST_LAYER, Arg.WORKSPACE]).execute(inputs)
    given[Arg.DIFF_DST_LAYER] = random(*given[Arg.DST_LAYER].shape)
    with pytest.raises(gk.InvalidArguments, match="DIFF_BIAS must be among the inputs too"):
        client.primitive("vanilla_rnn_backward", given, [Arg.DIFF_BIAS])
    once = client.primitive("vanilla_rnn_backward", given, [Arg.DIFF_BIAS], diff_weights_overwrite=True).execute(given)

    total = given[Arg.DIFF_BIAS] = client.upload(np.ones_like(inputs[Arg.BIAS]))
    backward = client.primitive("vanilla_rnn_backward", given, [Arg.DIFF_BIAS])
    for _ in range(2):
        backward.execute(given)
    assert_close(total.numpy(), 1 + 2 * once[Arg.DIFF_BIAS], terms=4)


@pytest.mark.parametrize(
    ("kind", "changes", "error", "message"),
    [
        ("gru", {Arg.SRC_ITER_C: (2, 1, 3, 5)}, gk.InvalidArguments, "no use for the input SRC_2"),
        (
            "gru",
            {Arg.WEIGHTS_ITER: (2, 1, 5, 4, 5)},
            gk.InvalidShape,
            r"WEIGHTS_ITER must have shape \[2, 1, 5, 3, 5\]",
        ),
        ("gru", {Arg.SRC_LAYER: (4, 3, 7)}, gk.InvalidShape, "7 channels must be 5"),
        ("lbr_gru", {}, gk.InvalidShape, r"BIAS must have shape \[2, 1, 4, 5\]"),
        ("augru", {}, gk.InvalidArguments, "needs the input SRC_3"),
    ],
)
def test_arguments_that_do_not_suit_the_cell_are_refused(client, random, kind, changes, error, message):
    inputs = arguments(random, "gru", "left2right", 2) | {index: MemoryDesc(dims) for index, dims in changes.items()}
    with pytest.raises(error, match=message):
        client.primitive(f"{kind}_forward", inputs, [Arg.DST_LAYER])


def test_the_lstm_example_learns():
    output = subprocess.check_output([sys.executable, Path(__file__).parents[1] / "examples" / "lstm.py"], text=True)
    first, *_, last = (float(line.split()[-1]) for line in output.splitlines() if "loss" in line)
    assert last < first / 10
