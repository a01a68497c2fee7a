"""Races `cleave compile -o model.xml` against OpenVINO's own converter, and runs both results in OpenVINO.

    ./dev bench ir resnet50 bert-base [--only-check]

Both keep float32 weights, and each is timed as a command, at its best of three, with cleave's verification off.
The two IRs are then run in turns, in float32, on the model's inputs.
Error is the relative L2 distance from the framework's result.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import CLEAVE, THREADS, ZOO, describe_machine

OVC = "import sys; sys.modules['openvino_telemetry'] = None; from openvino.tools.ovc.main import main; sys.exit(main())"
SOURCES = "legacy/model.onnx", "saved_model", "model-symbol.json", "pt2/model.pt2"


def seconds_for(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def convert(source: Path, result: Path) -> float:
    if result.stem == "cleave":
        command = [CLEAVE, "compile", str(source), "-o", str(result), "--no-verify"]
    else:
        command = [sys.executable, "-c", OVC, str(source), "--output_model", str(result), "--compress_to_fp16=False"]
    return seconds_for(lambda: subprocess.run(command, check=True, capture_output=True))


def load(path: Path, feed: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    # A .pt2 file names its inputs after the function's arguments.
    inputs = feed if len(feed) > 1 else list(feed.values())
    return lambda: request.infer(inputs)[0]


def race(name: str, contenders: list[str], seconds: float) -> None:
    home = ZOO / name
    source = next(home / file for file in SOURCES if (home / file).exists())
    feed = dict(np.load(home / "inputs.npz"))
    (expected,) = np.load(home / "expected.npz").values()
    with tempfile.TemporaryDirectory(dir=ZOO) as scratch:
        rounds = range(3 if seconds else 1)
        written = {tool: min(convert(source, Path(scratch) / f"{tool}.xml") for _ in rounds) for tool in contenders}
        runs = {tool: load(Path(scratch) / f"{tool}.xml", feed) for tool in contenders}
        results = {tool: run() for tool, run in runs.items()}
        times: dict[str, list[float]] = {tool: [] for tool in contenders}
        while sum(times["cleave"]) < seconds:
            for tool, run in runs.items():
                times[tool].append(seconds_for(run))
    for tool in contenders:
        error = np.linalg.norm(results[tool] - expected) / np.linalg.norm(expected)
        latency = f"{1e3 * min(times[tool]):.1f}" if times[tool] else ""
        print(f"| {name} | {tool} | {written[tool]:.2f} | {latency} | {error:.1e} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", help="folders of the zoo")
    parser.add_argument("--only-check", action="store_true", help="only convert with cleave, and run that once")
    parser.add_argument("--seconds", type=float, default=2, help="to time each IR for")
    arguments = parser.parse_args()
    print(describe_machine(), "\n\n| model | tool | written in s | ms | error |\n|---|---|---|---|---|")
    for model in arguments.models:
        race(
            model,
            ["cleave"] if arguments.only_check else ["cleave", "ovc"],
            0 if arguments.only_check else arguments.seconds,
        )
