"""What this release has written must keep running in every later one."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, assert_close, cleave, kernels_path, run_model

STORED = ROOT / "tests" / "stored"
TOLERANCES = {"fp32.onnx": 1e-5, "fast.onnx": 2e-3, "split.json": 1e-5}


def arrays(path):
    return list(np.load(path).values())


def test_every_operator_of_the_library_is_stored():
    sources = "".join(path.read_text() for path in (ROOT / "src" / "operators").glob("*/*.h"))
    in_library = set(re.findall(r'constexpr OperatorSpec k\w+\{\s*"(\w+)"', sources))
    assert len(in_library) >= 13
    models = [onnx.load(path, load_external_data=False) for path in STORED.glob("*.onnx")]
    assert in_library <= {node.op_type for model in models for node in model.graph.node}


@pytest.mark.parametrize("flags", [(), ("--no-kernels",)])
@pytest.mark.parametrize("name", TOLERANCES)
def test_a_stored_file_gives_its_answers(tmp_path, name, flags):
    cleave("run", STORED / name, "--data", STORED / "inputs.npz", "-o", tmp_path / "out.npz", *flags)
    assert_close(arrays(tmp_path / "out.npz"), arrays(STORED / "expected.npz"), TOLERANCES[name])


@pytest.mark.parametrize("tiles", ["never", "always"])
@pytest.mark.parametrize(("name", "tolerance"), [("tiles_fp32.onnx", 5e-5), ("tiles_fast.onnx", 2e-3)])
def test_a_stored_file_that_allows_tiles_gives_its_answers(name, tolerance, tiles):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("ai.cleave.tiles", tiles)
    options.register_custom_ops_library(kernels_path())
    x, y = arrays(STORED / "tiles.npz")
    assert_close(onnxruntime.InferenceSession(STORED / name, options).run(None, {"x": x}), [y], tolerance)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("name", ["int8", "int8_dynamic", "int8_static"])
def test_a_stored_file_that_multiplies_bytes_gives_its_answers(name, kernels):
    """On another CPU a rounding error may move a few bytes by one."""
    (actual,) = run_model(STORED / f"{name}.onnx", dict(np.load(STORED / "int8_inputs.npz")), kernels=kernels)
    expected = np.load(STORED / "int8_expected.npz")[name]
    assert np.linalg.norm(actual - expected) < 3e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("decoder_int4", 2e-2), ("decoder_fp16_cache", 2e-2), ("decoder_chain", 2e-2), ("blocked", 1e-5)],
)
def test_a_stored_file_with_4_bit_weights_gives_its_answers(name, tolerance, kernels):
    """The decoder's kernels round its activations, and a byte that moves by one moves others in the next layers."""
    feed = dict(np.load(STORED / f"{name}.npz"))
    expected = feed.pop("expected")
    assert_close(run_model(STORED / f"{name}.onnx", feed, kernels=kernels)[:1], [expected], tolerance)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("rounded_pixels", 3e-3), ("byte_scores", 3e-3), ("blocked_bytes", 1e-5), ("tied_lookup", 3e-3)],
)
def test_a_stored_file_that_passes_or_widens_bytes_gives_its_answers(name, tolerance, kernels):
    feed = dict(np.load(STORED / f"{name}.npz"))
    expected = feed.pop("expected")
    (actual,) = run_model(STORED / f"{name}.onnx", feed, kernels=kernels)
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["fp32.onnx", "fast.onnx"])
def test_a_stored_model_compiles_again(tmp_path, name):
    cleave("compile", STORED / name, "-o", tmp_path / "again.onnx", "--target", "onnx")
    actual = run_model(tmp_path / "again.onnx", dict(np.load(STORED / "inputs.npz")))
    assert_close(actual, arrays(STORED / "expected.npz"), TOLERANCES[name])


def test_files_from_a_newer_release_are_named(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    model = onnx.load(folder / "fp32.onnx", load_external_data=False)
    next(entry for entry in model.opset_import if entry.domain == "ai.cleave").version = 2
    onnx.save(model, folder / "fp32.onnx")
    manifest = json.loads((folder / "split.json").read_text())
    (folder / "split.json").write_text(json.dumps(manifest | {"version": 2}))
    for name in ("fp32.onnx", "split.json"):
        assert "newer" in cleave("run", folder / name, "--data", folder / "inputs.npz", status=1).stderr


@pytest.mark.parametrize("kernels", [True, False])
def test_a_stored_file_with_everyday_layers_gives_its_answers(kernels):
    actual = run_model(STORED / "everyday.onnx", dict(np.load(STORED / "everyday_inputs.npz")), kernels=kernels)
    assert_close(actual, arrays(STORED / "everyday_expected.npz"), 1e-4)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    "name", ["volumes", "gather", "concat", "warp", "shuffle", "planes", "views", "partial_rotary", "tiny"]
)
def test_a_stored_file_of_volumes_or_of_copies_gives_its_answers(name, kernels):
    feed = dict(np.load(STORED / f"{name}.npz"))
    expected = feed.pop("expected")
    assert_close(run_model(STORED / f"{name}.onnx", feed, kernels=kernels), [expected], 1e-4)
