"""Quantised and float16 models pass through both targets, and keep what a runtime needs to run them fast."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support import assert_close, cleave, make_model, noise, operators, run_model, save

FEED = {"x": noise(2, 3, 8, 8)}


def classifier(dtype=np.float32):
    """Has something for most families of rules: a Pad, a normalisation, an activation, reshapes and a product."""
    element = "float16" if dtype == np.float16 else "float"
    weights = {"w": noise(8, 3, 3, 3) / 4, "b": noise(8), "gain": noise(8, seed=1), "var": 1 + noise(8, seed=2) ** 2}
    weights |= {"w2": noise(8, 8, 3, 3) / 8, "head": noise(288, 16) / 16, "bias": noise(16), "half": np.array(0.5)}
    return make_model(
        f"""({element}[N,3,8,8] x) => ({element}[N,16] y) {{
            padded = Pad(x, pads)
            conv = Conv(padded, w, b)
            normed = BatchNormalization(conv, gain, b, b, var)
            gate = Sigmoid(normed)
            active = Mul(normed, gate)
            second = Conv(active, w2)
            last = Transpose<perm=[0,2,3,1]>(second)
            positive = Relu(last)
            pixels = Reshape(positive, by_pixel)
            rows = Flatten(pixels)
            product = MatMul(rows, head)
            sum = Add(product, bias)
            y = Mul(sum, half)
        }}""",
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        by_pixel=np.array([0, 36, 8]),
        **{name: value.astype(dtype) for name, value in weights.items()},
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([FEED])

    def get_next(self):
        return next(self.feeds, None)


def quantise(form, source, result):
    if form == "dynamic":
        quantization.quantize_dynamic(source, result, weight_type=quantization.QuantType.QUInt8)
    else:
        layout = quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(source, result, Samples(), layout, per_channel=True, activation_type=unsigned)
    return result


def quantised_groups(path):
    """The products whose operands are all dequantised, and whose result is quantised again."""
    nodes = onnx.load(path).graph.node
    made_by = {output: node.op_type for node in nodes for output in node.output}
    quantised = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    return Counter(
        node.op_type
        for node in nodes
        if node.op_type in ("Conv", "MatMul") and node.output[0] in quantised
        if all(made_by.get(name) == "DequantizeLinear" for name in node.input)
    )


def integer_operators(path):
    return Counter(name for name in operators(path) if name.startswith("QLinear") or name.endswith("Integer"))


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("form", ["qdq", "operators", "dynamic"])
def test_quantised_models_keep_their_integer_work(tmp_path, form, target):
    source = quantise(form, save(classifier(), tmp_path / "float.onnx"), tmp_path / "source.onnx")
    result = tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", target, "--no-verify")
    assert (quantised_groups(source) + integer_operators(source)).total() >= 3
    assert quantised_groups(result) == quantised_groups(source)
    assert integer_operators(result) == integer_operators(source)
    assert_close(run_model(result, FEED, kernels=target == "cpu"), run_model(source, FEED))


@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_float16_models_stay_float16(tmp_path, target):
    source, result = save(classifier(np.float16), tmp_path / "source.onnx"), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", target, "--no-verify")
    assert not {"BatchNormalization", "Pad", "Cast"} & set(operators(result))
    feed = {"x": FEED["x"].astype(np.float16)}
    assert_close(run_model(result, feed, kernels=target == "cpu"), run_model(source, feed), tolerance=2e-3)


def test_a_scale_that_would_overflow_float16_weights_stays_apart(tmp_path):
    weights = {"w": np.full((4, 4), 300, np.float16), "scale": np.array(300, np.float16)}
    model = make_model("(float16[1,4] x) => (float16[1,4] y) { p = MatMul(x, w)  y = Mul(p, scale) }", **weights)
    source, result = save(model, tmp_path / "source.onnx"), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", "onnx", "--no-verify")
    feed = {"x": np.full((1, 4), 1e-2, np.float16)}
    assert_close(run_model(result, feed), run_model(source, feed), tolerance=2e-3)
