"""What the PyTorch sweeps share: a case is exported once, then compiled, run and compared as often as wanted."""

import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import CLEAVE

PASSED, REFUSED, NO_KERNEL, MISMATCH, CRASHED = "passed", "refused", "no kernel", "MISMATCH", "CRASHED"


def save_case(folder: Path, program: Any, runs: Sequence[tuple[Sequence[Any], Sequence[Any]]]) -> None:
    """`runs` are pairs of PyTorch's flat inputs and outputs."""
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    names = program.graph_signature.user_inputs
    for index, (inputs, outputs) in enumerate(runs):
        np.savez(folder / f"inputs_{index}.npz", **{name: x.numpy() for name, x in zip(names, inputs, strict=True)})
        np.savez(folder / f"expected_{index}.npz", **{f"output_{i}": y.numpy() for i, y in enumerate(outputs)})
    program.example_inputs = None
    torch.export.save(program, folder / "model.pt2")


def difference(got: np.ndarray, want: np.ndarray) -> str:
    """Floats must agree to 1e-4 of each element plus 1e-5 of the largest, and infinities and NaNs exactly."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        largest = np.abs(want[np.isfinite(want)]).max(initial=1)
        wrong = ~np.isclose(got, want, rtol=1e-4, atol=1e-5 * largest, equal_nan=True)
    else:
        wrong = got != want
    return f"has {got[wrong].flat[0]} for {want[wrong].flat[0]}, {wrong.sum()} of {want.size}" if wrong.any() else ""


def check_case(folder: Path, outputs: Sequence[str] = (), target: str = "onnx") -> tuple[str, str]:
    """Returns the verdict and its detail. With `outputs`, only that part of the program is compiled."""
    with tempfile.TemporaryDirectory() as scratch:
        model, result = Path(scratch) / "model.onnx", Path(scratch) / "result.npz"

        def call(verdict: str, *arguments: object) -> tuple[str, str] | None:
            done = subprocess.run([CLEAVE, *map(str, arguments), "-q"], capture_output=True, text=True, check=False)
            detail = " ".join(done.stderr.split())[:400]
            return (verdict if done.returncode == 1 else CRASHED, detail) if done.returncode else None

        cut = ["--output", ",".join(outputs)] if outputs else []
        if fault := call(
            REFUSED, "compile", folder / "model.pt2", "-o", model, "--target", target, "--no-verify", *cut
        ):
            return fault
        for inputs in sorted(folder.glob("inputs_*.npz")):
            if outputs:
                inputs = only_what_is_read(inputs, model)
            if fault := call(NO_KERNEL, "run", model, "--data", inputs, "-o", result, "--threads", 1):
                return fault
            expected, actual = np.load(folder / inputs.name.replace("inputs", "expected")), np.load(result)
            for name, got in zip(outputs or expected, actual.values(), strict=True):
                if detail := difference(got, expected[name]):
                    return MISMATCH, f"{name} {detail}"
    return PASSED, ""


def only_what_is_read(inputs: Path, model: Path) -> Path:
    import onnx

    arrays = np.load(inputs)
    np.savez(model.parent / inputs.name, **{port.name: arrays[port.name] for port in onnx.load(model).graph.input})
    return model.parent / inputs.name


def summarise(verdicts: Counter[str]) -> int:
    """Prints the totals, and returns the exit status."""
    print(f"{verdicts.total()} cases:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return int(verdicts[MISMATCH] + verdicts[CRASHED] > 0)
