"""Shows the memory that --precision int4 takes, on a random model with the layers of a 7B Llama, but fewer of them.

    ./dev bench large_decoder [LAYERS...]

Private memory leaves out mapped files, which the system can drop and read again.
"""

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


def measure(layers: int, folder: Path) -> None:
    sizes = SHAPE | {"num_hidden_layers": layers, "vocab_size": VOCABULARY}
    source = build("llama", {**sizes, "initializer_range": 0.01}, folder)
    (folder / "samples").mkdir()
    for seed in range(8):
        tokens = np.random.default_rng(seed).integers(3, VOCABULARY, (1, 256))
        np.savez(folder / "samples" / f"{seed}.npz", input_ids=tokens)
    options = ["-o", folder / "result", "--precision", "int4", "--data", folder / "samples", "--quiet"]
    start, peak = time.perf_counter(), 0
    child = psutil.Popen([CLEAVE, "compile", source, *options])
    while child.poll() is None:
        memory = child.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.05)
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, "cleave compile")
    before, after = ((path / "model.onnx.data").stat().st_size >> 20 for path in (source, folder / "result"))
    seconds = time.perf_counter() - start
    print(f"{layers} layers: {before} to {after} MiB in {seconds:.0f} s, with {peak >> 20} MiB of private memory")


if __name__ == "__main__":
    for count in sys.argv[1:] or ["1", "3"]:
        ZOO.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ZOO) as scratch:
            measure(int(count), Path(scratch))
