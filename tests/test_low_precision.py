"""Quantised and 16-bit models keep what a runtime needs to run them fast, and 16-bit ones reach our kernels."""

from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support import assert_close, cleave, cleave_json, make_model, noise, operators, run_model, save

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
    def __init__(self, feed=FEED):
        self.feeds = iter([feed])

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


@pytest.mark.parametrize("form", ["qdq", "operators", "dynamic"])
def test_quantised_models_keep_their_integer_work(tmp_path, form):
    source = quantise(form, save(classifier(), tmp_path / "float.onnx"), tmp_path / "source.onnx")
    result = tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", "onnx", "--no-verify")
    assert (quantised_groups(source) + integer_operators(source)).total() >= 3
    assert quantised_groups(result) == quantised_groups(source)
    assert integer_operators(result) == integer_operators(source)
    assert_close(run_model(result, FEED), run_model(source, FEED))


def test_float16_models_stay_float16_for_onnx(tmp_path):
    source, result = save(classifier(np.float16), tmp_path / "source.onnx"), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", "onnx", "--no-verify")
    assert not {"BatchNormalization", "Pad", "Cast"} & set(operators(result))
    feed = {"x": FEED["x"].astype(np.float16)}
    assert_close(run_model(result, feed), run_model(source, feed), tolerance=2e-3)


def test_float16_models_reach_the_kernels(tmp_path):
    source, result = save(classifier(np.float16), tmp_path / "source.onnx"), tmp_path / "result.onnx"
    report = cleave_json("compile", source, "-o", result)
    assert report["verification"]["status"] == "verified"
    assert report["fused"] == {"Convolution": 2, "Linear": 1, "Transpose": 1}
    assert operators(result).count("Cast") == 2
    feed = {"x": FEED["x"].astype(np.float16)}
    assert_close(run_model(result, feed, kernels=True), run_model(source, feed), tolerance=2e-3)


def test_bfloat16_models_reach_the_kernels(tmp_path):
    w = noise(32, 16).astype(ml_dtypes.bfloat16)
    text = """(float[N,32] x) => (float[N,16] y) {
        h = Cast<to=16>(x)  p = MatMul(h, w)  r = Relu(p)  y = Cast<to=1>(r) }"""
    source, result = save(make_model(text, w=w), tmp_path / "source.onnx"), tmp_path / "result.onnx"
    report = cleave_json("compile", source, "-o", result)
    assert (report["verification"]["status"], report["fused"]) == ("verified", {"Linear": 1})
    x = noise(5, 32)
    expected = np.maximum(x.astype(ml_dtypes.bfloat16).astype(np.float32) @ w.astype(np.float32), 0)
    assert_close(run_model(result, {"x": x}, kernels=True), [expected], tolerance=4e-3)


def test_a_float16_models_own_rounding_stays(tmp_path):
    text = """(float[N,32] x) => (float[N,16] y) {
        h = Cast<to=10>(x)  p = MatMul(h, w)  y = Cast<to=1>(p) }"""
    source = save(make_model(text, w=np.ones((32, 16), np.float16) / 8), tmp_path / "source.onnx")
    cleave("compile", source, "-o", tmp_path / "result.onnx")
    (y,) = run_model(tmp_path / "result.onnx", {"x": np.full((1, 32), 1 + 2**-12, np.float32)}, kernels=True)
    assert (y == 4).all()


def test_a_scale_that_would_overflow_float16_weights_stays_apart(tmp_path):
    weights = {"w": np.full((4, 4), 300, np.float16), "scale": np.array(300, np.float16)}
    model = make_model("(float16[1,4] x) => (float16[1,4] y) { p = MatMul(x, w)  y = Mul(p, scale) }", **weights)
    source, result = save(model, tmp_path / "source.onnx"), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--target", "onnx", "--no-verify")
    feed = {"x": np.full((1, 4), 1e-2, np.float16)}
    assert_close(run_model(result, feed), run_model(source, feed), tolerance=2e-3)
