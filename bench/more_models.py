"""Times models and sizes outside the zoo against stock ONNX Runtime, to see that nothing gets slower.

    ./dev bench more_models [NAME...]

Each column is how many times as fast as the source is in stock ONNX Runtime. The sessions take turns in one process,
and each keeps its best time. The image models are timm's, with random weights.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import CLEAVE, ZOO, describe_machine, open_session
from race import exported, print_row

Feed = dict[str, np.ndarray]

SECONDS = 2.5
IMAGE_CASES = {
    "resnext50_32x4d": [(1, 224, 224)],
    "resnet18": [(8, 224, 224), (1, 301, 227)],
}
TEXT_CASES = {"bert-base": [8], "smollm2": [1, 8, 2000]}


def exported_image_model(name: str) -> Path:
    path = ZOO / name / "model.onnx"
    if not path.exists():
        import timm
        import torch

        path.parent.mkdir(parents=True, exist_ok=True)
        axes = {0: "batch", 2: "height", 3: "width"}
        module, example = timm.create_model(name).eval(), (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(module, example, path, dynamo=False, input_names=["image"], dynamic_axes={"image": axes})
    return path


def cases_of(name: str) -> tuple[Path, dict[str, Feed]]:
    random = np.random.default_rng(0)
    if name in IMAGE_CASES:
        shapes = {f"{batch}x{height}x{width}": (batch, 3, height, width) for batch, height, width in IMAGE_CASES[name]}
        feeds = {label: {"image": random.standard_normal(shape, np.float32)} for label, shape in shapes.items()}
        return exported_image_model(name), feeds
    source = exported(name, "legacy")
    sample = np.load(ZOO / name / "inputs.npz")
    return source, {f"{n} tokens": {key: np.resize(x, (1, n)) for key, x in sample.items()} for n in TEXT_CASES[name]}


def best_times(sessions: list[Any], feed: Feed) -> list[float]:
    best = [float("inf")] * len(sessions)
    start, rounds = time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - start < SECONDS:
        rounds += 1
        for index, session in enumerate(sessions):
            before = time.perf_counter()
            session.run(None, feed)
            best[index] = min(best[index], time.perf_counter() - before)
    return best


def race(name: str, scratch: Path) -> None:
    source, feeds = cases_of(name)
    plain, fast = scratch / "fp32.onnx", scratch / "fast.onnx"
    for result in (plain, fast):
        subprocess.run(
            [CLEAVE, "compile", source, "-o", result, "--precision", result.stem, "--no-verify", "-q"], check=True
        )
    contenders = [(source, False), (plain, True), (fast, True), (plain, False)]
    sessions = [open_session(model, kernels, shares_cores=True) for model, kernels in contenders]
    for label, feed in feeds.items():
        stock, *ours = best_times(sessions, feed)
        print_row(name, label, f"{stock * 1e3:.1f}", *(f"{stock / spent:.2f}" for spent in ours))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*IMAGE_CASES, *TEXT_CASES])
    names = parser.parse_args().names
    print(describe_machine(), end="\n\n")
    print_row("model", "size", "ONNX Runtime, ms", "fp32", "fast", "fp32 without the library")
    print_row(*["---"] * 6)
    ZOO.mkdir(parents=True, exist_ok=True)
    for model_name in names:
        with tempfile.TemporaryDirectory(dir=ZOO) as folder:
            race(model_name, Path(folder))
