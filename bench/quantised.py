"""Races each of cleave's precisions against the 8-bit models of ONNX Runtime's and OpenVINO's own quantisers.

    ./dev bench quantised [MODEL...] [--chart docs/time-and-error.svg]

Everyone calibrates on the same 16 real samples. Error is the relative L2 distance from the fp32 source on 4 others. A
contender named `cleave:PEER` is the peer's quantised file, compiled by cleave. Whisper's samples need espeak-ng.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import CLEAVE, ZOO, Row, describe_machine, last_line
from error_chart import chart
from quantisers import QUANTISERS, feeds_of, sample_folder
from race import exported, print_row
from running import best_milliseconds, best_of, onnxruntime_runner, openvino_runner

MODELS = ["resnet50", "bert-base", "vit-base", "whisper-encoder", "smollm2"]
# In the order of `contenders_for`.
LABELS = [
    "cleave fp32",
    "cleave fast",
    "cleave int8",
    "ONNX Runtime fp32",
    "OpenVINO's default",
    "ONNX Runtime int8",
    "that file through cleave",
    "OpenVINO with NNCF",
]


def contenders_for(name: str) -> list[str]:
    """ONNX Runtime advises static quantisation for convolutions, and dynamic for transformers."""
    ort = "ort-static" if name == "resnet50" else "ort-dynamic"
    return ["cleave-fp32", "cleave-fast", "cleave-int8", "ort", "openvino", ort, f"cleave:{ort}", "nncf"]


def prepare(contender: str, name: str, scratch: Path) -> Path:
    source = exported(name, "legacy")
    if contender in QUANTISERS:
        return QUANTISERS[contender].file_for(name, source)
    if not contender.startswith("cleave"):
        return source
    options: list[str | Path] = []
    if contender.startswith("cleave:"):
        source = prepare(contender.removeprefix("cleave:"), name, scratch)
    else:
        options += ["--precision", contender.removeprefix("cleave-")]
    if contender == "cleave-int8":
        options += ["--data", sample_folder(name, "calibration")]
    result = scratch / f"{contender.replace(':', '-')}.onnx"
    subprocess.run([CLEAVE, "compile", source, "-o", result, "--no-verify", "--quiet", *options], check=True)
    return result


def measure_in_this_process(contender: str, name: str, model: str) -> Row:
    tests = feeds_of(name, "test")
    feed = dict(tests[0])
    if contender in ("openvino", "nncf"):
        run = openvino_runner(Path(model), feed)
    else:
        run = onnxruntime_runner(Path(model), feed, kernels=contender.startswith("cleave"))
    outputs = []
    for test in tests:
        feed.update(test)
        outputs.append(run().copy())
    ms = best_milliseconds(run)
    expected = np.load(ZOO / name / "test.npy")
    error = float(np.linalg.norm(np.stack(outputs) - expected) / np.linalg.norm(expected))
    return {"ms": ms, "error": float(f"{error:.1e}")}


def race(name: str, rounds: int, scratch: Path) -> dict[str, Row]:
    source = exported(name, "legacy")
    if not (ZOO / name / "test.npy").exists():
        np.save(ZOO / name / "test.npy", [onnxruntime_runner(source, feed)() for feed in feeds_of(name, "test")])
    models = {contender: prepare(contender, name, scratch) for contender in contenders_for(name)}
    os.sync()
    by_round: dict[str, list[Row]] = {contender: [] for contender in models}
    for contender in list(models) * rounds:
        command = [sys.executable, "-W", "ignore", __file__, "--child", contender, name, str(models[contender])]
        child = subprocess.run(command, capture_output=True, text=True, check=False)
        row = {"failed": last_line(child.stderr)} if child.returncode else json.loads(child.stdout.splitlines()[-1])
        by_round[contender].append(row)
    return {contender: best_of(rows) for contender, rows in by_round.items()}


def cell(row: Row) -> str:
    return str(row["failed"]) if "failed" in row else f"{row['ms']} ({row['slowest_round_ms']}), {row['error']:.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="where to draw time against error")
    arguments = parser.parse_args()
    results = {}
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = race(name, arguments.rounds, Path(scratch))
        print(name, json.dumps(results[name]), file=sys.stderr, flush=True)

    print(f"{describe_machine()}. Each cell has the best round's ms, the slowest round's, and the error.\n")
    print_row("Contender", *results)
    print_row(*["---"] * (len(results) + 1))
    for label, *rows in zip(LABELS, *(by_contender.values() for by_contender in results.values()), strict=True):
        print_row(label, *map(cell, rows))
    if arguments.chart:
        labelled = {name: dict(zip(LABELS, rows.values(), strict=True)) for name, rows in results.items()}
        arguments.chart.write_text(chart(labelled))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure_in_this_process(*sys.argv[2:])))
    else:
        main()
