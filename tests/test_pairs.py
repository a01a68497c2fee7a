"""Paired products, as a user meets them. Any CPU can be told to use them."""

import numpy as np
import onnxruntime
import pytest
from support import assert_close, cleave, kernels_path, make_model, noise, run_model, save

MLP = """(float[N,256] x) => (float[N,256] y) {
    n = LayerNormalization(x, gain)  a = MatMul(n, first)  h = Tanh(a)  y = MatMul(h, second) }"""


def run_with(pairs, path, feed):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ai.cleave.tiles", "never")
    options.add_session_config_entry("ai.cleave.pairs", pairs)
    options.register_custom_ops_library(kernels_path())
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def mlp(folder):
    weights = {"gain": noise(256), "first": noise(256, 256) / 16, "second": noise(256, 256, seed=1) / 16}
    return save(make_model(MLP, **weights), folder / "source.onnx")


def test_pairs_round_differently_and_about_as_finely(tmp_path):
    source, result = mlp(tmp_path), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result)
    feed = {"x": noise(100, 256)}
    paired = run_with("always", result, feed)
    assert not np.array_equal(paired, run_with("never", result, feed))
    assert_close(paired, run_model(source, feed), 3e-6)


def test_a_file_without_leave_keeps_its_arithmetic(tmp_path):
    result = tmp_path / "result.onnx"
    cleave("compile", mlp(tmp_path), "-o", result, "--disable", "allow-tiles")
    feed = {"x": noise(100, 256)}
    np.testing.assert_array_equal(run_with("always", result, feed), run_with("never", result, feed))


def test_a_wrong_entry_is_named(tmp_path):
    with pytest.raises(Exception, match=r'ai\.cleave\.pairs is "yes", expected always or never'):
        run_with("yes", mlp(tmp_path), {})


def test_verification_covers_pairs_on_a_cpu_without_them(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEAVE_ISA", "portable")
    # One huge input does not reach the first column, which is all that is read. Only pairs mix it in.
    text = """(float[40,64] x, float[64] gain) => (float[40] y) {
        t = Tanh(x)  n = LayerNormalization(t, gain)  wide = MatMul(n, w)  y = Gather<axis=1>(wide, first) }"""
    weights, gain = noise(64, 64) / 8, np.ones(64, np.float32)
    weights[0, 0], gain[0] = 0, 1e6
    source = save(make_model(text, w=weights, first=np.array(0)), tmp_path / "source.onnx")
    np.savez(tmp_path / "data.npz", x=noise(40, 64), gain=gain)
    command = ("compile", source, "-o", tmp_path / "result.onnx", "--data", tmp_path / "data.npz")
    report = cleave(*command, status=3)
    assert "with paired products" in report.stdout + report.stderr
    cleave(*command, "--disable", "allow-tiles")
