"""Products on matrix tiles, as a user meets them: real tiles where the CPU has them, and emulated ones everywhere."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import (
    DECODER,
    ROOT,
    assert_close,
    cleave,
    cleave_json,
    kernels_path,
    make_model,
    noise,
    run_model,
    save,
    steps,
)

MLP = """(float[N,64] x) => (float[N,64] y) {
    a = MatMul(x, first)  b = Add(a, bias)  h = Relu(b)  c = MatMul(h, second)  y = LAST(c) }"""


def mlp(folder, last="Tanh", mean=0.0, gain=1.0):
    first = noise(64, 64) / 8
    weights = {"first": first, "bias": -mean * first.sum(0), "second": noise(64, 64, seed=1) * np.float32(gain / 8)}
    return save(make_model(MLP.replace("LAST", last), **weights), folder / "source.onnx")


def allows_tiles(path):
    nodes = steps(onnx.load(path, load_external_data=False))
    return [any(entry.name == "tiles" for entry in node.attribute) for node in nodes if node.domain == "ai.cleave"]


def run_on(monkeypatch, instruction_set, path, feed):
    monkeypatch.setenv("CLEAVE_ISA", instruction_set)
    return run_model(path, feed, kernels=True)


def has_tiles():
    return "amx" in cleave("info", env=os.environ | {"CLEAVE_ISA": ""}).stdout


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fast", 1e-2)])
def test_the_emulation_is_right_and_gives_the_bits_of_the_hardware(tmp_path, monkeypatch, precision, tolerance):
    result = tmp_path / "result.onnx"
    cleave("compile", DECODER, "-o", result, "--precision", precision)
    feed = {"latent": noise(1, 4, 16, 18)}
    emulated = run_on(monkeypatch, "amx-emulated", result, feed)
    assert_close(emulated, run_model(DECODER, feed), tolerance)
    on_vectors = run_on(monkeypatch, "avx512-vnni", result, feed)
    assert not np.array_equal(emulated[0], on_vectors[0])
    # Without the hardware, "amx" falls back to the best vectors.
    np.testing.assert_array_equal(run_on(monkeypatch, "amx", result, feed), emulated if has_tiles() else on_vectors)


def test_a_layer_that_reads_raw_features_keeps_float_products(tmp_path, monkeypatch):
    source, result = mlp(tmp_path, mean=100.0), tmp_path / "result.onnx"
    assert "raw features" in cleave("compile", source, "-o", result, "--explain", "allow-tiles").stdout
    assert allows_tiles(result) == [False, True]
    feed = {"x": noise(40, 64) + 100}
    assert_close(run_on(monkeypatch, "amx-emulated", result, feed), run_model(source, feed), 2e-4)


@pytest.mark.parametrize("last", ["Sin", "Floor"])
def test_layers_before_a_sinusoid_or_a_whole_number_keep_float_products(tmp_path, monkeypatch, last):
    source, result = mlp(tmp_path, last, gain=50.0), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--no-verify")
    assert allows_tiles(result) == [False, False]
    feed = {"x": noise(40, 64)}
    on_vectors = run_on(monkeypatch, "avx512-vnni", result, feed)
    np.testing.assert_array_equal(run_on(monkeypatch, "amx-emulated", result, feed), on_vectors)


def test_a_segment_keeps_float_products_for_a_sinusoid_in_a_later_one(tmp_path):
    text = """(float[N,64] x) => (float[N,64] y) {
        t = Tanh(x)  a = MatMul(t, first)  h = Relu(a)  b = MatMul(h, second)  y = Sin(b) }"""
    source = save(make_model(text, first=noise(64, 64) / 8, second=noise(64, 64, seed=1)), tmp_path / "source.onnx")
    cleave("split", source, "-o", tmp_path / "parts.json", "--devices", "cpu", "--memory", "20KB")
    assert [allows_tiles(path) for path in tmp_path.glob("parts.s[0-9]*.onnx")] == [[False], [False]]


def test_fast_keeps_weights_with_a_huge_channel_off_the_tiles(tmp_path):
    gain, weights = np.ones(768, np.float32), noise(768, 64) / 28
    gain[:2] = 30, 1 / 30
    weights[:2] /= gain[:2, None]
    text = "(float[N,768] x) => (float[N,64] y, float[N,768] n) { n = LayerNormalization(x, gain)  y = MatMul(n, w) }"
    source = save(make_model(text, gain=gain, w=weights), tmp_path / "source.onnx")
    report = cleave_json("compile", source, "-o", tmp_path / "result.onnx", "--precision", "fast")
    assert report["verification"]["status"] == "verified"
    assert True not in allows_tiles(tmp_path / "result.onnx")


def test_the_rule_can_be_turned_off(tmp_path):
    report = cleave_json("compile", mlp(tmp_path), "-o", tmp_path / "result.onnx", "--disable", "allow-tiles")
    assert report["verification"]["status"] == "verified"
    assert allows_tiles(tmp_path / "result.onnx") == [False, False]


@pytest.mark.parametrize("name", ["fp32.onnx", "fast.onnx"])
def test_a_file_from_before_the_tiles_keeps_its_arithmetic(monkeypatch, name):
    stored = ROOT / "tests" / "stored"
    feed = dict(np.load(stored / "inputs.npz"))
    on_vectors = run_on(monkeypatch, "avx512-vnni", stored / name, feed)
    for instruction_set in ("amx", "amx-emulated"):
        assert_close(run_on(monkeypatch, instruction_set, stored / name, feed), on_vectors, 0)


def test_the_tiles_are_shared_with_the_runtimes_own_byte_products(tmp_path):
    text = """(float[96,64] x, uint8[96,256] bytes) => (float[96,64] y, int32[96,96] before, int32[96,96] after) {
        before = MatMulInteger(bytes, codes)  f = Cast<to=1>(before)  n = LayerNormalization(f, gain)
        y = MatMul(n, w)  top = ReduceMax(y)  same = Equal(top, top)  one = Cast<to=2>(same)
        again = Mul(bytes, one)  after = MatMulInteger(again, codes) }"""
    codes = (noise(256, 96) * 15).astype(np.int8)
    source = save(make_model(text, codes=codes, gain=noise(96), w=noise(96, 64)), tmp_path / "source.onnx")
    cleave("compile", source, "-o", tmp_path / "result.onnx", "--no-verify")
    assert True in allows_tiles(tmp_path / "result.onnx")
    feed = {"x": noise(96, 64), "bytes": np.abs(noise(96, 256) * 30).astype(np.uint8)}
    y, before, after = run_model(tmp_path / "result.onnx", feed, kernels=True)
    assert_close([y], run_model(source, feed)[:1], 1e-4)
    exact = feed["bytes"].astype(np.int32) @ codes.astype(np.int32)
    np.testing.assert_array_equal([before, after], [exact, exact])


# Linux refuses the tiles to a process whose alternate signal stack has no room for them.
WITHOUT_PERMISSION = """
import ctypes, sys
class Stack(ctypes.Structure):
    _fields_ = [("memory", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t)]
memory = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack(ctypes.byref(Stack(ctypes.addressof(memory), 0, 8192)), None) == 0
import numpy as np, support
library = ctypes.CDLL(sys.argv[1])
library.cleave_instruction_set.restype = ctypes.c_char_p
print(library.cleave_instruction_set().decode())
np.save(sys.argv[3], support.run_model(sys.argv[2], {"x": support.noise(40, 64)}, kernels=True)[0])
"""


def test_the_vectors_serve_when_the_system_refuses_the_tiles(tmp_path):
    source, result = mlp(tmp_path), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result)
    command = [sys.executable, "-c", WITHOUT_PERMISSION, kernels_path(), result, tmp_path / "y.npy"]
    chosen = subprocess.check_output(command, cwd=ROOT / "tests", text=True, env=os.environ | {"CLEAVE_ISA": "amx"})
    assert not chosen.startswith("amx")
    assert_close([np.load(tmp_path / "y.npy")], run_model(source, {"x": noise(40, 64)}))


def test_verification_covers_the_tiles_on_a_cpu_without_them(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEAVE_ISA", "portable")
    source, result = mlp(tmp_path), tmp_path / "result.onnx"
    cleave("compile", source, "-o", result, "--precision", "fast")
    # Only the tiles read the headroom, so only they overflow with too much of it.
    model = onnx.load(result)
    (name,) = (node.input[8] for node in steps(model) if len(node.input) > 8)
    headroom = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    headroom.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(headroom) * 3, name))
    faulty = save(model, tmp_path / "faulty.onnx")
    cleave("compare", source, result)
    report = cleave("compare", source, faulty, status=3)
    assert "with matrix tiles" in report.stdout + report.stderr
