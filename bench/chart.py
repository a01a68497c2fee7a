"""Turns a race's results into the table of docs/performance.md and the README's chart.

    ./dev bench run --json > race.json
    ./dev bench chart race.json docs/speed.svg

The limit is a model's multiply-adds, those of 3x3 convolutions with stride 1 counted at a quarter, at the rate that
this machine reaches now on one large matrix product.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from common import CLEAVE
from race import print_row

Results = dict[str, dict[str, Any]]

GIGAFLOP = {
    "sd15-vae": 687,
    "sd15-unet": 507,
    "lambda-unet": 159,
    "resnet50": 5.9,
    "whisper-encoder": 87.4,
    "smollm2": 58.9,
    "vit-base": 35.1,
    "bert-base": 22.3,
}
# For each precision: our contender, OpenVINO's, and the bars' colour.
PRECISIONS = {"fp32": ("cleave", "openvino", "#264f8c"), "fast": ("cleave-fast", "openvino-default", "#2a9d8f")}


def gigaflop_per_second(precision: str) -> float:
    side = 1536
    graph = f"g (float[{side},{side}] x) => (float[{side},{side}] y) {{ y = MatMul(x, w) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((side, side), np.float32), "w"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder) / "model.onnx")
        subprocess.run([CLEAVE, "compile", path, "-o", path, "--precision", precision, "--no-verify", "-q"], check=True)
        report = json.loads(
            subprocess.check_output([CLEAVE, "bench", path, "--no-profile", "--seconds", "5", "--json"])
        )
    return 2 * side**3 / float(report["models"][0]["min_ms"]) / 1e6


def print_table(results: Results, precision: str) -> None:
    ours, theirs, _ = PRECISIONS[precision]
    rate = gigaflop_per_second(precision)
    print(f"\n{precision}, with a limit of {rate:.0f} GFLOP/s:\n")
    print_row(
        "Model",
        "cleave, ms",
        "ONNX Runtime",
        "OpenVINO",
        "Times as fast",
        "Share of the limit",
        "Error",
        "OpenVINO's",
        "Peak MB of the three",
    )
    print_row(*["---"] * 9)
    for model, by_contender in results.items():
        rows = [by_contender[contender] for contender in (ours, "ort", theirs)]
        share = GIGAFLOP[model] / rate * 1e3 / rows[0]["ms"]
        figures = (f"{rows[0]['times as fast']:.2f}", f"{share:.0%}", rows[0]["error"], rows[2]["error"])
        print_row(model, *(row["ms"] for row in rows), *figures, ", ".join(str(row["peak_mb"]) for row in rows))


def chart(results: Results) -> str:
    left, top, unit, pitch = 130, 56, 130, 36
    bottom = top + pitch * len(results)
    shapes = [
        f'<rect width="720" height="{bottom + 24}" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Times as fast as the faster of ONNX Runtime and OpenVINO</text>',
        f'<text x="{left}" y="42" fill="{PRECISIONS["fp32"][2]}">fp32, against their fp32</text>',
        f'<text x="{left + 180}" y="42" fill="{PRECISIONS["fast"][2]}">fast, against their defaults</text>',
    ]
    for index, (model, by_contender) in enumerate(results.items()):
        shapes.append(f'<text x="{left - 8}" y="{top + index * pitch + 19}" text-anchor="end">{model}</text>')
        for place, (ours, _, colour) in enumerate(PRECISIONS.values()):
            ratio, y = by_contender[ours]["times as fast"], top + index * pitch + 15 * place
            shapes.append(f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="13" fill="{colour}"/>')
            shapes.append(f'<text x="{left + max(ratio, 1) * unit + 5:.0f}" y="{y + 11}">{ratio:.2f}</text>')
    shapes.append(f'<path d="M{left + unit} {top - 4}V{bottom}" stroke="#e76f51" stroke-dasharray="4 3"/>')
    shapes.append(f'<text x="{left + unit}" y="{bottom + 14}" text-anchor="middle">level</text>')
    size = f'width="720" height="{bottom + 24}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    lines = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    by_model = {model: {row["contender"]: row for row in lines if row["model"] == model} for model in GIGAFLOP}
    by_model = {model: rows for model, rows in by_model.items() if rows}
    for name in PRECISIONS:
        print_table(by_model, name)
    arguments.chart.write_text(chart(by_model))
