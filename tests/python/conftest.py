"""These tests run against the installed wheel, and make their own models."""

from pathlib import Path

import numpy as np
import onnx
import pytest


@pytest.fixture
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture
def decoder(root):
    return root / "examples" / "decoder" / "decoder.onnx"


@pytest.fixture
def dense():
    """Three layers and a needless Identity, and a function that computes the same in NumPy."""
    text = """<ir_version: 10, opset_import: ["": 18]> main (float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, u)  b = Relu(a)  c = Identity(b)  d = MatMul(c, v)  e = Tanh(d)  y = MatMul(e, w) }"""
    model = onnx.parser.parse_model(text)
    u, v, w = np.random.default_rng(0).standard_normal((3, 64, 64), np.float32) / 8
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (u, v, w), "uvw"))
    for node in model.graph.node:
        node.name = node.output[0]
    return model, lambda x: np.tanh(np.maximum(x @ u, 0) @ v) @ w


@pytest.fixture
def x():
    return np.random.default_rng(1).standard_normal((5, 64), np.float32)
