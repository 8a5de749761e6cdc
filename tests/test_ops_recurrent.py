"""LSTM, GRU and RNN."""

import numpy as np
import pytest

from harness import assert_close, check, check_op, const, cpu_session, op_model, parse, random, vulkan_session

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op_type, *, steps=6, batch=4, features=5, size=37, lengths=None, **attributes):
    """Every input of a node, and its attributes."""
    directions, gates = 2 if attributes.get("direction") == "bidirectional" else 1, GATES[op_type] * size
    inputs = [
        random(steps, batch, features),
        const(random(directions, gates, features) / 2),
        const(random(directions, gates, size, seed=1) / size**0.5),
        const(random(directions, 2 * gates) / 2),
        None if lengths is None else np.array(lengths, np.int32),
        random(directions, batch, size),
    ]
    if op_type == "LSTM":
        inputs += [random(directions, batch, size, seed=2), const(random(directions, 3 * size) / 2)]
    return inputs, {"outputs": 3 if op_type == "LSTM" else 2, "hidden_size": size, **attributes}


def run(session, op_type, inputs, node):
    model, feeds = op_model(op_type, inputs, **node)
    return session(model).run(None, feeds)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RNN", {"clip": 0.7}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.9}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1, "clip": 0.8}),
    ],
)
def test_sequences_of_different_lengths(op_type, attributes, direction):
    inputs, node = layer(op_type, lengths=[6, 1, 0, 4], direction=direction, **attributes)
    check_op(op_type, inputs, tolerance=2e-5, **node)


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        ("HardSigmoid Softsign Elu Sigmoid ScaledTanh LeakyRelu", [0.3, 0.8, 0.9, 0.1], [0.4, 1.2]),
        ("Sigmoid Softplus Affine Sigmoid ThresholdedRelu Relu", [0.3, 0.2], [0.1]),
    ],
)
def test_activations(activations, alphas, betas):
    attributes = {"activations": activations.split(), "activation_alpha": alphas, "activation_beta": betas}
    inputs, node = layer("LSTM", steps=3, direction="bidirectional", **attributes)
    check_op("LSTM", inputs, tolerance=2e-5, **node)


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first_is_the_same_layer_transposed(op_type):
    inputs, node = layer(op_type, lengths=[2, 6, 5, 3], direction="bidirectional")
    every, *last = run(cpu_session, op_type, inputs, node)
    swapped = [x.swapaxes(0, 1).copy() if index in (0, 5, 6) else x for index, x in enumerate(inputs)]
    expected = [np.moveaxis(every, 2, 0), *(state.swapaxes(0, 1) for state in last)]
    for actual, wanted in zip(run(vulkan_session, op_type, swapped, {**node, "layout": 1}), expected, strict=True):
        assert_close(actual, wanted, 2e-5)


@pytest.mark.parametrize(
    ("op_type", "attributes", "size"), [("LSTM", {}, 300), ("GRU", {}, 516), ("GRU", {"linear_before_reset": 1}, 513)]
)
def test_large_weights_are_spread_over_workgroups(op_type, attributes, size):
    inputs, node = layer(
        op_type, steps=3, batch=5, size=size, lengths=[3, 1, 0, 2, 3], direction="bidirectional", **attributes
    )
    check_op(op_type, inputs, tolerance=2e-5, **node)


@pytest.mark.parametrize(("op_type", "steps", "batch"), [("LSTM", 1100, 1), ("GRU", 3, 301)])
def test_small_weights_serve_many_steps_or_sequences_in_a_workgroup(op_type, steps, batch):
    inputs, node = layer(op_type, steps=steps, batch=batch, size=40, direction="bidirectional")
    check_op(op_type, inputs, tolerance=2e-5, **node)


@pytest.mark.parametrize(
    ("op_type", "attributes", "steps", "size", "lengths"),
    [
        ("LSTM", {}, 1100, 200, None),
        ("LSTM", {"direction": "reverse"}, 30, 253, [30, 0, 17]),
        ("GRU", {}, 600, 256, [590, 3]),
        ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}, 30, 512, [30] * 5),
        ("GRU", {"linear_before_reset": 1}, 30, 244, None),
    ],
)
def test_workgroups_relay_their_state(op_type, attributes, steps, size, lengths):
    """On lavapipe they give up waiting for each other, so there this tests the rescue."""
    batch = len(lengths or [steps])
    inputs, node = layer(op_type, steps=steps, batch=batch, size=size, lengths=lengths, **attributes)
    check_op(op_type, inputs, tolerance=2e-5, **node)


def test_a_nan_with_every_bit_set_is_relayed():
    inputs, node = layer("LSTM", steps=30, batch=2, size=256)
    clean = run(cpu_session, "LSTM", inputs, node)[0]
    inputs[5].view(np.uint32)[0, 1, 7] = 0xFFFFFFFF
    every = run(vulkan_session, "LSTM", inputs, node)[0]
    assert np.isnan(every[:, :, 1]).all()
    assert_close(every[:, :, 0], clean[:, :, 0], 2e-5)


def test_a_single_unit_reads_nothing_after_its_last_step():
    inputs, node = layer("LSTM", steps=2, batch=2, size=1, lengths=[2, 2], direction="bidirectional")
    check_op("LSTM", inputs, tolerance=2e-5, **node)


def test_half_precision_keeps_its_state_wide():
    inputs, node = layer("LSTM", steps=40, batch=1)
    rounded = [None if x is None else getattr(x, "array", x).astype(np.float16) for x in inputs]
    expected = run(cpu_session, "LSTM", [None if x is None else x.astype(np.float32) for x in rounded], node)
    for actual, wanted in zip(run(vulkan_session, "LSTM", rounded, node), expected, strict=True):
        assert_close(actual, wanted.astype(np.float16))


def test_one_session_takes_any_length_and_batch():
    graph = (
        "(float[T, B, 9] x) => (float[T, 1, B, 130] y, float[1, B, 130] h) { y, h = GRU<hidden_size = 130>(x, w, r) }"
    )
    model = parse(graph, w=random(1, 390, 9), r=random(1, 390, 130) / 12)
    check(model, *({"x": random(steps, batch, 9)} for steps, batch in [(1, 1), (50, 1), (2, 7)]), tolerance=2e-5)


@pytest.mark.parametrize("length", [-1, 7])
def test_a_length_out_of_range_is_an_error(length):
    with pytest.raises(Exception, match=r"LSTM node.*a sequence length is negative or longer"):
        run(vulkan_session, "LSTM", *layer("LSTM", lengths=[1, length, 1, 1]))


def test_weights_of_the_wrong_size_are_an_error():
    inputs, node = layer("GRU")
    inputs[3] = random(1, 5)
    with pytest.raises(Exception, match=r"its B has the sizes \[1, 5\], but needs \[1, 222\]"):
        run(vulkan_session, "GRU", inputs, node)
