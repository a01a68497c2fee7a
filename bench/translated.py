"""Compares a translated model with the outputs that its own framework gave."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import CLEAVE, last_line

TOLERANCE = 1e-3


def check(home: Path, model: str) -> bool:
    """Prints the largest error over the largest output for each target, and the size of the standard graph."""
    ((name, expected),) = np.load(home / "expected.npz").items()
    cells, errors = [], []
    for target in ("onnx", "cpu"):
        with tempfile.TemporaryDirectory() as scratch:
            result, outputs = f"{scratch}/model.onnx", f"{scratch}/outputs.npz"
            command = [CLEAVE, "compile", str(home / model), "-o", result, "--target", target, "--no-verify", "--json"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                print(f"{home.name}: {last_line(done.stderr)}")
                return False
            subprocess.run([CLEAVE, "run", result, "--data", str(home / "inputs.npz"), "-o", outputs, "-q"], check=True)
            errors.append(np.abs(np.load(outputs)[name] - expected).max() / np.abs(expected).max())
        counts = json.loads(done.stdout)["after"]["operators"]
        cells.append(
            f"{target} error {errors[-1]:.1e}, {sum(counts.values())} nodes, {counts.get('Transpose', 0)} transposes"
        )
    print(f"{home.name}: {'; '.join(cells)}", flush=True)
    return all(error < TOLERANCE for error in errors)
