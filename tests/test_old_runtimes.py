"""In old releases of ONNX Runtime a compiled model is right with the library, and right or refused without it."""

import fcntl
import os
import subprocess
import sys

import numpy as np
import pytest
from decoders import decoder
from support import ROOT, assert_close, cleave, kernels_path, make_model, noise, run_model, save
from test_chains import step_of

SCRIPT = """
import sys, numpy, onnxruntime
assert onnxruntime.__version__ == sys.argv[1]
options = onnxruntime.SessionOptions()
for library in sys.argv[2:]:
    options.register_custom_ops_library(library)
numpy.save("y.npy", onnxruntime.InferenceSession("c.onnx", options).run(None, dict(numpy.load("feed.npz")))[0])
"""


@pytest.fixture(scope="module", params=["1.20.1", "1.26.0"])
def run_in_old_release(request):
    version = request.param
    site = ROOT / "build" / f"onnxruntime-{version}"
    with (ROOT / "build" / "onnxruntime.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in several processes.
        if not (site / "onnxruntime").exists():
            install = ["pip", "install", "--quiet", "--no-deps", "--target", site, f"onnxruntime=={version}"]
            subprocess.run([sys.executable, "-m", *install], check=True)

    def run(folder, *libraries):
        command = [sys.executable, "-c", SCRIPT, version, *libraries]
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)

    return run


def compile_two_layers(folder, second_activation):
    """Returns the source's outputs. The free size keeps the layers from being a Chain."""
    nodes = f"a = MatMul(x, v)  b = Relu(a)  c = MatMul(b, w)  y = {second_activation}(c)"
    weights = {"v": noise(64, 64) / 8, "w": noise(64, 64, seed=1) / 8}
    source = save(make_model(f"(float[1,S,64] x) => (float[1,S,64] y) {{ {nodes} }}", **weights), folder / "m.onnx")
    cleave("compile", source, "-o", folder / "c.onnx")
    np.savez(folder / "feed.npz", x=noise(1, 2, 64))
    return run_model(source, {"x": noise(1, 2, 64)})


def test_an_operator_with_two_bodies_needs_the_library(tmp_path, run_in_old_release):
    expected = compile_two_layers(tmp_path, "Tanh")
    assert "Needs_libcleave_ops_or_ONNX_Runtime_1_27" in run_in_old_release(tmp_path).stderr
    assert run_in_old_release(tmp_path, kernels_path()).returncode == 0
    assert_close([np.load(tmp_path / "y.npy")], expected)


def test_an_operator_with_one_body_does_not(tmp_path, run_in_old_release):
    expected = compile_two_layers(tmp_path, "Relu")
    assert run_in_old_release(tmp_path).returncode == 0
    assert_close([np.load(tmp_path / "y.npy")], expected)


@pytest.mark.parametrize("has_library", [True, False])
def test_a_chain_runs(tmp_path, run_in_old_release, has_library):
    """The functions of its steps have no overloads."""
    source = save(decoder(), tmp_path / "m.onnx")
    cleave("compile", source, "-o", tmp_path / "c.onnx")
    np.savez(tmp_path / "feed.npz", **step_of(1, 30))
    outcome = run_in_old_release(tmp_path, *[kernels_path()] * has_library)
    assert outcome.returncode == 0, outcome.stderr
    assert_close([np.load(tmp_path / "y.npy")], run_model(source, step_of(1, 30))[:1], 1e-4)
