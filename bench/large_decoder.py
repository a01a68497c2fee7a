"""Shows the memory that --precision int4 takes, on a random model with the layers of a 7B Llama, but fewer of them.

    ./dev bench large_decoder [LAYERS...]

Private memory leaves out mapped files, which the system can drop and read again.
"""

import os
import pty
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import CLEAVE, ZOO
from families import build

SHAPE = {"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32, "num_key_value_heads": 32}
VOCABULARY = 32000
FULL_DEPTH = 32
ERASE_LINE = "\x1b[K"
# The words of a progress line, after any bar and up to any particulars.
ACTIVITY = re.compile(r"(?:\x1b\[K|\] )([a-z][a-z ]+?)(?: on | with \d|\.\.\.| *\r|  )")


def peaks_by_activity(command: list[str | Path]) -> dict[str, int]:
    """In MiB. The program names its activities only to a terminal."""
    reader, writer = pty.openpty()
    child = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=writer)
    peaks: dict[str, int] = {}
    activity, shown = "starting", ""
    while child.poll() is None:
        memory = child.memory_info()
        peaks[activity] = max(peaks.get(activity, 0), (memory.rss - memory.shared) >> 20)
        time.sleep(0.02)
        while select.select([reader], [], [], 0)[0]:
            shown = shown[-2000:] + os.read(reader, 65536).decode(errors="replace")
        activity = (ACTIVITY.findall(shown) or [activity])[-1]
    os.close(reader)
    os.close(writer)
    if child.returncode != 0:
        sys.exit(f"cleave failed: {shown.rpartition(ERASE_LINE)[2]}")
    return peaks


def measure(layers: int, folder: Path) -> dict[str, int]:
    sizes = SHAPE | {"num_hidden_layers": layers, "vocab_size": VOCABULARY}
    source = build("llama", {**sizes, "initializer_range": 0.01}, folder)
    (folder / "samples").mkdir()
    for seed in range(8):
        tokens = np.random.default_rng(seed).integers(3, VOCABULARY, (1, 256))
        np.savez(folder / "samples" / f"{seed}.npz", input_ids=tokens)
    options: list[str | Path] = ["-o", folder / "result", "--precision", "int4", "--data", folder / "samples"]
    start = time.perf_counter()
    peaks = peaks_by_activity([CLEAVE, "compile", source, *options])
    seconds, peak = time.perf_counter() - start, max(peaks.values())
    before, after = ((path / "model.onnx.data").stat().st_size >> 20 for path in (source, folder / "result"))
    print(f"{layers} layers: {before} to {after} MiB in {seconds:.0f} s, with {peak} MiB of private memory", flush=True)
    return peaks


def extrapolate(runs: dict[int, dict[str, int]]) -> None:
    """Each activity by itself, since a high and level one would hide a low one that grows."""
    print(f"\n{'MiB, by layers':44}" + "".join(f"{layers:>7}" for layers in [*runs, FULL_DEPTH]))
    highest = 0
    for activity in dict.fromkeys(name for peaks in reversed(runs.values()) for name in peaks):
        points = [(layers, peaks[activity]) for layers, peaks in runs.items() if activity in peaks]
        slope = statistics.linear_regression(*zip(*points, strict=True)).slope if len(points) > 1 else 0
        layers, peak = points[-1]
        implied = round(peak + max(slope, 0) * (FULL_DEPTH - layers))
        highest = max(highest, implied)
        print(f"{activity:44}" + "".join(f"{peaks.get(activity, ''):>7}" for peaks in runs.values()) + f"{implied:>7}")
    print(f"\nThese slopes imply {highest} MiB for {FULL_DEPTH} layers.")


def main() -> None:
    ZOO.mkdir(parents=True, exist_ok=True)
    runs = {}
    for layers in sorted(map(int, sys.argv[1:])) or [1, 2, 3]:
        with tempfile.TemporaryDirectory(dir=ZOO) as scratch:
            runs[layers] = measure(layers, Path(scratch))
    if len(runs) > 1:
        extrapolate(runs)


if __name__ == "__main__":
    main()
