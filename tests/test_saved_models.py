"""The models of ../shared/imports, as their frameworks saved them. They live outside the repository."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ir_support import core, load_ir
from support import CLEAVE, ROOT, cleave

IMPORTS = Path(os.environ.get("CLEAVE_IMPORTS", ROOT.parent / "shared" / "imports"))
# OpenVINO's CPU plugin cannot compute these outputs, so they have to be cut off.
BEYOND_32_BITS = {"tensorflow/floor_div_mod": "wide_quotient"}
pytestmark = pytest.mark.skipif(not IMPORTS.is_dir(), reason=f"there is no {IMPORTS}")


def test_tensorflow_and_mxnet_as_onnx():
    command = [sys.executable, IMPORTS / "check.py", "--cleave", CLEAVE, "tensorflow", "mxnet"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "name", sorted(str(path.parent.relative_to(IMPORTS)) for path in IMPORTS.glob("*/*/case.json"))
)
def test_as_ir(tmp_path, name):
    folder, result = IMPORTS / name, tmp_path / "model.xml"
    case = json.loads((folder / "case.json").read_text())
    flags = [f"--output={output}" for output in case["needs"].get("outputs", [])]
    flags += [f"--input={key}{shape}" for key, shape in case["needs"].get("input_shapes", {}).items()]
    if name in BEYOND_32_BITS:
        assert "32 bits" in cleave("compile", folder / case["model"], "-o", result, *flags, status=1).stderr
        flags = [f"--output={output}" for output in case["outputs"] if output != BEYOND_32_BITS[name]]
    cleave("compile", folder / case["model"], "-o", result, *flags)

    run = load_ir(result)
    outputs = case["outputs"] or [port.any_name for port in core().read_model(result).outputs]
    for inputs in sorted(folder.glob("inputs*.npz")):
        actual = run(dict(np.load(inputs)))
        expected = np.load(inputs.with_name(inputs.name.replace("inputs", "expected")))
        assert len(actual) == len(expected) - (name in BEYOND_32_BITS)
        for index, output in enumerate(outputs):
            if output == BEYOND_32_BITS.get(name):
                continue
            np.testing.assert_allclose(
                actual[output], expected[f"output_{index}"], case["rtol"], case["atol"], strict=True
            )
