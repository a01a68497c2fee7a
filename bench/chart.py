"""Turns a race's results into the tables of docs/performance.md and one of the README's charts.

./dev bench run --json > race.json
./dev bench chart race.json docs/speed-amx.svg "Intel Xeon with AMX"
"""

import argparse
import html
import json
from pathlib import Path
from typing import Any

from race import MODELS, print_row

Results = dict[str, dict[str, Any]]

# For each precision: our contender, OpenVINO's, and the bars' colour.
PRECISIONS = {"fp32": ("cleave", "openvino", "#264f8c"), "fast": ("cleave-fast", "openvino-default", "#2a9d8f")}


def times_of(row: dict[str, Any]) -> str:
    return f"{row['ms']} ({row['slowest_round_ms']})"


def print_table(results: Results, precision: str) -> None:
    ours, theirs, _ = PRECISIONS[precision]
    print(f"\n{precision}:\n")
    times = ["cleave, ms", "ONNX Runtime", "OpenVINO", "Times as fast"]
    print_row("Model", *times, "Error", "OpenVINO's", "Peak MiB of the three")
    print_row(*["---"] * 8)
    for model, by_contender in results.items():
        rows = [by_contender[contender] for contender in (ours, "ort", theirs)]
        figures = (f"{rows[0]['times as fast']:.2f}", rows[0]["error"], rows[2]["error"])
        print_row(model, *map(times_of, rows), *figures, ", ".join(str(row["peak_mb"]) for row in rows))


def chart(results: Results, cpu: str) -> str:
    longest = max(rows[ours]["times as fast"] for rows in results.values() for ours, _, _ in PRECISIONS.values())
    left, top, unit, pitch = 130, 56, min(130, int(540 / longest)), 36
    title = f"{html.escape(cpu)}: times as fast as the faster of ONNX Runtime and OpenVINO"
    bottom = top + pitch * len(results)
    shapes = [
        f'<rect width="720" height="{bottom + 24}" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{title}</text>',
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
    parser.add_argument("cpu", help="the kind of CPU, for the title")
    arguments = parser.parse_args()
    lines = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    by_model = {model: {row["contender"]: row for row in lines if row["model"] == model} for model in MODELS}
    by_model = {model: rows for model, rows in by_model.items() if rows}
    for name in PRECISIONS:
        print_table(by_model, name)
    arguments.chart.write_text(chart(by_model, arguments.cpu))
