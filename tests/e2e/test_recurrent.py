"""LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from tests.e2e.agreement import assert_agrees, check, compiled, noise
from tests.e2e.onnx_text import save_model
from whet import InvalidArgument

FEATURES, HIDDEN = 5, 19
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(op, attributes, inputs, outputs="y, h", length="t", name="model"):
    """`inputs` are those after the weights, and may name b, lengths, h0, c0 and p."""
    directions = 2 if "bidirectional" in attributes else 1
    rows = GATES[op] * HIDDEN
    weights = {
        "w": noise(directions, rows, FEATURES),
        "r": noise(directions, rows, HIDDEN, seed=1) / 3,
        "b": noise(directions, 2 * rows),
        "p": noise(directions, 3 * HIDDEN, seed=2),
    }
    batch_first = "layout" in attributes
    x = f"n, {length}" if batch_first else f"{length}, n"
    state = f"n, {directions}" if batch_first else f"{directions}, n"
    results = ", ".join(f"float[] {output}" for output in outputs.split(", ") if output != '""')
    text = f"""(float[{x}, {FEATURES}] x, int32[n] lengths, float[{state}, {HIDDEN}] h0,
                float[{state}, {HIDDEN}] c0) => ({results}) {{
      {outputs} = {op}<hidden_size = {HIDDEN}, {attributes}>(x, w, r, {inputs})
    }}"""
    return save_model(text, weights, name=name)


def feed(directions, length, lengths):
    state = (directions, len(lengths), HIDDEN)
    return {
        "x": noise(length, len(lengths), FEATURES),
        "lengths": np.array(lengths, np.int32),
        "h0": noise(*state, seed=3),
        "c0": noise(*state, seed=4),
    }


BOTH = 'direction = "bidirectional"'
LAYERS = {
    "lstm_with_everything": ("LSTM", f"{BOTH}, clip = 0.9", "b, lengths, h0, c0, p", "y, h, c"),
    "lstm_coupled_last_cell": ("LSTM", "input_forget = 1", '"", "", "", c0', '"", "", c'),
    "lstm_activations": (
        "LSTM",
        'direction = "reverse", activations = ["HardSigmoid", "Softsign", "ScaledTanh"], '
        "activation_alpha = [0.3, 0.8], activation_beta = [0.4, 1.5]",
        "b",
        "y",
    ),
    "gru_reset_first": ("GRU", f"{BOTH}, clip = 1.1", "b, lengths, h0", "y, h"),
    "gru_reset_last": ("GRU", "linear_before_reset = 1", 'b, "", h0', "y, h"),
    "gru_activations": (
        "GRU",
        f'{BOTH}, activations = ["Sigmoid", "Elu", "HardSigmoid", "LeakyRelu"], '
        "activation_alpha = [0.7, 0.1, 0.2]",
        "b",
        '"", h',
    ),
    "rnn": ("RNN", f'{BOTH}, activations = ["Relu", "Tanh"]', 'b, "", h0', "y, h"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_at_every_length(name):
    directions = 2 if BOTH in LAYERS[name][1] else 1
    cases = [(7, [7, 2, 0, 5]), (1, [1]), (12, [12])]
    check(layer(*LAYERS[name]), *(feed(directions, *case) for case in cases))


def test_a_single_step_agrees():
    path = layer("LSTM", BOTH, "b, lengths, h0, c0", "y, h, c", length="1")
    check(path, feed(2, 1, [1, 0, 1]))


def test_a_length_beyond_the_input_fails_the_run():
    path = layer("GRU", "clip = 9.0", "b, lengths")
    model = compiled(path)
    for wrong in (4, -1):
        with pytest.raises(InvalidArgument):
            model.run(None, feed(1, 3, [2, wrong]))
    assert_agrees(model, path, feed(1, 3, [2, 3]))


def test_the_batch_may_come_first():
    """ONNX Runtime lacks this layout, so it is given the transposed problem."""
    arguments = ("b, lengths, h0, c0", "y, h, c")
    given = feed(2, 6, [6, 1, 4])
    usual = check(layer("LSTM", BOTH, *arguments), given).run(None, given)
    swapped = {name: a.swapaxes(0, 1) if a.ndim == 3 else a for name, a in given.items()}
    path = layer("LSTM", f"{BOTH}, layout = 1", *arguments, name="swapped")
    y, h, c = compiled(path).run(None, swapped)
    restored = (y.transpose(1, 2, 0, 3), h.swapaxes(0, 1), c.swapaxes(0, 1))
    for got, want in zip(restored, usual, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_weights_may_be_inputs():
    path = layer("GRU", "clip = 9.0", "b")
    model = onnx.load(path)
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    del model.graph.initializer[:]
    for name, array in weights.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, array.shape))
    onnx.save(model, path)
    check(path, feed(1, 4, [4, 4]) | weights)
