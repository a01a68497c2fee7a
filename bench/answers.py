"""Checks that the zoo's models are fully fused, and give PyTorch's answers with and without the kernel library.

    ./dev bench answers [MODEL...] [--forms legacy dynamo pt2]

The errors are with the library, and without it in a stock ONNX Runtime with its optimiser on and off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import CLEAVE, ZOO, open_session
from race import MODELS, exported, print_row

UNFUSED = {"Softmax", "InstanceNormalization", "BatchNormalization", "Erf", "Pow", "Sqrt", "Einsum"}
# A lambda layer's Softmax is no part of an attention.
ALLOWED = {"lambda-unet": {"Softmax"}}
TOLERANCE = 1e-4


def is_right(name: str, form: str, result: Path) -> bool:
    command = [CLEAVE, "compile", str(exported(name, form)), "-o", str(result), "--json"]
    report = json.loads(subprocess.check_output(command))
    operators = report["after"]["operators"]
    left = sorted(operators.keys() & UNFUSED - ALLOWED.get(name, set()))

    inputs = list(np.load(ZOO / name / "inputs.npz").values())
    (expected,) = np.load(ZOO / name / "expected.npz").values()
    errors = []
    for kernels, optimise in ((True, True), (False, True), (False, False)):
        session = open_session(result, kernels, optimise=optimise)
        (actual,) = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        del session
    status = report["verification"]["status"]
    counts = (sum(operators.values()), operators.get("Attention", 0), operators.get("Transpose", 0))
    print_row(name, form, status, *counts, " ".join(left) or "none", *(f"{error:.1e}" for error in errors))
    # A .pt2 file's translation is checked here, against PyTorch's own result.
    return status in ("verified", "translation_unchecked") and not left and all(error < TOLERANCE for error in errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--forms", nargs="+", default=["legacy", "dynamo"])
    arguments = parser.parse_args()
    print_row(
        "model", "form", "check", "nodes", "attentions", "transposes", "unfused", "library", "stock", "unoptimised"
    )
    print_row(*["---"] * 10)
    ZOO.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ZOO) as folder:
        verdicts = [
            is_right(name, form, Path(folder) / "model.onnx") for name in arguments.models for form in arguments.forms
        ]
    sys.exit(0 if all(verdicts) else 1)
