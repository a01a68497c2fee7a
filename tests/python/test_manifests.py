import subprocess
import sys
import zipfile
from pathlib import Path

import cleave
import numpy as np
import onnx
import pytest

# Ray looks up outside addresses as it starts, so it only ever runs without a network.
ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]


@pytest.fixture
def manifest(dense, tmp_path):
    report = cleave.split(dense[0], tmp_path / "model.json", devices=["cpu"], memory="20KB")
    assert len(report["segments"]) == 3
    return tmp_path / "model.json"


def test_a_session_runs_a_manifest(dense, manifest, x):
    session = cleave.Session(manifest)
    assert session.inputs == {"x": "f32[N,64]"}
    np.testing.assert_allclose(session.run({"x": x})["y"], dense[1](x), atol=1e-5)


@pytest.fixture
def manifest_with_a_constant(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 18]> main (float[3,64] x, float[3,64] context) => (float[3,64] y) {
        gate = Tanh(context)  y = Mul(x, gate) }"""
    path = tmp_path / "gated" / "model.json"
    report = cleave.split(onnx.parser.parse_model(text), path, devices=["cpu"], constant="context")
    assert [segment["once"] for segment in report["segments"]] == [True, False]
    return path


def test_ray_keeps_requests_in_flight_survives_a_killed_worker_and_runs_once(manifest, manifest_with_a_constant):
    if subprocess.run([*ISOLATED, "true"], check=False).returncode != 0:
        pytest.skip("this system allows no network namespace")
    command = [
        *ISOLATED,
        sys.executable,
        Path(__file__).with_name("ray_scenarios.py"),
        manifest,
        manifest_with_a_constant,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def offloaded(root, tmp_path):
    """A graph in which TensorFlow keeps some nodes, and its case's folder."""
    zipfile.ZipFile(root / "tests" / "fixtures" / "tensorflow.zip").extractall(tmp_path)
    case = tmp_path / "indexing"
    flags = ["--input_model", case / "model.pb", "--output_dir", tmp_path / "out", "--tensorflow_operation_patterns"]
    subprocess.run(
        [sys.executable, "-m", "cleave", "mo", *flags, "Split.*,Unpack,StridedSlice"], check=True, capture_output=True
    )
    return tmp_path / "out" / "model.json", case


def test_tensorflow_runs_its_segments(offloaded):
    manifest, case = offloaded
    results = cleave.Session(manifest).run(dict(np.load(case / "inputs_0.npz")))
    expected = np.load(case / "expected_0.npz")
    assert results.keys() == set(expected)
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], atol=1e-5)


def test_a_missing_tensorflow_is_named(offloaded, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(cleave.Error, match="TensorFlow, which is not installed"):
        cleave.Session(offloaded[0])
