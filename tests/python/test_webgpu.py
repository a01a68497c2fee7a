"""Session and ops on WebGPU. The software driver must be in the environment from the start, so they run in a child."""

import subprocess
import sys
from pathlib import Path

DEV = Path(__file__).parents[2] / "dev"

SCRIPT = """
import sys
import cleave, numpy as np, onnx

x = np.linspace(-3, 3, 24, dtype=np.float32).reshape(4, 6)
text = "<ir_version: 10, opset_import: ['': 18]> g (float[N,6] x) => (float[N,6] y) { y = Softsign(x) }"
onnx.save(onnx.parser.parse_model(text.replace("'", '"')), sys.argv[1])
session = cleave.Session(sys.argv[1], device="webgpu", compile=True)
np.testing.assert_allclose(session.run({"x": x})["y"], x / (1 + np.abs(x)), atol=1e-6)

# Only this provider adds up in fp16, where a sum of ones stops at 2048.
cleave.ops.configure(device="webgpu")
ones = np.ones((8, 4000), np.float16)
assert (cleave.ops.matmul(ones, ones.T.copy()) == 2048).all()
"""


def test_sessions_and_operators_run_on_webgpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEAVE_CACHE", str(tmp_path / "cache"))
    subprocess.run([DEV, "driver", sys.executable, "-c", SCRIPT, tmp_path / "model.onnx"], check=True)
    (compiled,) = (tmp_path / "cache").rglob("*.onnx")
    assert b"Abs" in compiled.read_bytes()
