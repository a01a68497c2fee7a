"""Times one contender on one zoo model. As a program it is the child process that does so."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import CLEAVE, THREADS, ZOO, Row, last_line, open_session, peak_megabytes

Feed = dict[str, np.ndarray]
Runner = Callable[[], np.ndarray]

SECONDS = 1.5


def onnxruntime_runner(model: Path, feed: Feed, kernels: bool = False) -> Runner:
    session = open_session(model, kernels)
    return lambda: session.run(None, feed)[0]


def openvino_runner(model: Path, feed: Feed, **config: str) -> Runner:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(x.shape) for name, x in feed.items()})
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": THREADS, **config})
    request = compiled.create_infer_request()
    return lambda: request.infer(feed)[0]


def torch_runner(name: str, feed: Feed) -> Runner:
    import torch
    from zoo import load

    torch.set_num_threads(THREADS)
    module = load(name).module
    for weight in module.parameters():
        if weight.dim() == 4:
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    inputs = [torch.from_numpy(x) for x in feed.values()]
    return torch.inference_mode()(lambda: module(*inputs).numpy())


# All compute in fp32 but cleave-fast, and openvino-default, which uses bf16 where the CPU has it.
RUNNERS: dict[str, Callable[[str, Path, Feed], Runner]] = {
    "cleave": lambda name, model, feed: onnxruntime_runner(model, feed, kernels=True),
    "cleave-fast": lambda name, model, feed: onnxruntime_runner(model, feed, kernels=True),
    "cleave-no-kernels": lambda name, model, feed: onnxruntime_runner(model, feed),
    "ort": lambda name, model, feed: onnxruntime_runner(model, feed),
    "openvino": lambda name, model, feed: openvino_runner(model, feed, INFERENCE_PRECISION_HINT="f32"),
    "openvino-default": lambda name, model, feed: openvino_runner(model, feed),
    "torch": lambda name, model, feed: torch_runner(name, feed),
}


def best_milliseconds(run: Runner) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        before = time.perf_counter()
        run()
        times.append(time.perf_counter() - before)
    return float(f"{min(times) * 1e3:.4g}")


def time_in_this_process(contender: str, name: str, model: str) -> Row:
    feed = dict(np.load(ZOO / name / "inputs.npz"))
    (expected,) = np.load(ZOO / name / "expected.npz").values()
    start = time.perf_counter()
    run = RUNNERS[contender](name, Path(model), feed)
    loaded = time.perf_counter()
    result = run()
    ms = best_milliseconds(run)
    peak = peak_megabytes()
    # After the timing, because NumPy's own threads go on spinning for a while.
    error = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    return {
        "ms": ms,
        "error": f"{error:.1e}",
        "peak_mb": peak,
        "load_s": round(loaded - start, 1),
    }


def best_of(rounds: list[Row]) -> Row:
    finished = sorted((row for row in rounds if "failed" not in row), key=lambda row: float(row["ms"]))
    return finished[0] | {"slowest_round_ms": finished[-1]["ms"]} if finished else rounds[0]


def race(name: str, source: Path, contenders: list[str], rounds: int, scratch: Path) -> dict[str, Row]:
    """The contenders take turns, and each keeps its best round, so that a noisy neighbour hurts all alike."""
    models = dict.fromkeys(contenders, source)
    for contender in contenders:
        if contender.startswith("cleave"):
            precision = "fast" if contender == "cleave-fast" else "fp32"
            models[contender] = scratch / f"{precision}.onnx"
            options = ["-o", str(models[contender]), "--precision", precision, "--no-verify", "--quiet"]
            subprocess.run([CLEAVE, "compile", source, *options], check=True)
    os.sync()  # Or the first contender would share the machine with the writing.
    by_round: dict[str, list[Row]] = {contender: [] for contender in contenders}
    for contender in contenders * rounds:
        command = [sys.executable, "-W", "ignore", __file__, contender, name, str(models[contender])]
        child = subprocess.run(command, capture_output=True, text=True, check=False)
        row = {"failed": last_line(child.stderr)} if child.returncode else json.loads(child.stdout.splitlines()[-1])
        by_round[contender].append(row)
    return {contender: best_of(rows) for contender, rows in by_round.items()}


if __name__ == "__main__":
    print(json.dumps(time_in_this_process(*sys.argv[1:])))
