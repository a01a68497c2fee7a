"""Measures optimisers on one zoo model: time, private memory and nodes left."""

import os
import shutil
import sys
import time
from pathlib import Path

import onnx
import psutil
from common import CLEAVE, Row, last_line

ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
model = onnx_ir.load(sys.argv[1])
onnxscript.optimizer.optimize(model)
onnx_ir.save(model, sys.argv[2], external_data="weights")
"""

COMPILERS: dict[str, list[str]] = {
    "cleave": [CLEAVE, "compile", "{in}", "-o", "{out}", "--target", "onnx", "--no-verify"],
    "cleave-verified": [CLEAVE, "compile", "{in}", "-o", "{out}", "--target", "onnx"],
    "onnxsim": [sys.executable, "-m", "onnxsim", "{in}", "{out}"],
    "onnxslim": [sys.executable, "-m", "onnxslim", "{in}", "{out}"],
    "onnxscript": [sys.executable, "-c", ONNXSCRIPT, "{in}", "{out}"],
}


def private_bytes(process: psutil.Process) -> int:
    """Memory that the kernel cannot drop, children included. Pages of a mapped file do not count."""
    try:
        usage = [each.memory_info() for each in (process, *process.children(recursive=True))]
    except psutil.Error:
        return 0
    return sum(each.rss - each.shared for each in usage)


def compile_once(command: list[str], source: Path, folder: Path) -> Row:
    folder.mkdir()
    output, peak, start = folder / "model.onnx", 0, time.perf_counter()
    paths = {"{in}": str(source), "{out}": str(output)}
    with (folder / "log").open("w") as log:
        child = psutil.Popen([paths.get(word, word) for word in command], stdout=log, stderr=log)
        while child.poll() is None:
            peak = max(peak, private_bytes(child))
            time.sleep(0.01)
    row: Row = {"s": round(time.perf_counter() - start, 2), "private_mb": peak >> 20}
    if child.returncode == 0 and output.exists():
        graph = onnx.load(output, load_external_data=False).graph
        row["nodes"] = sum(node.op_type != "Constant" for node in graph.node)
        row["file_mb"] = sum(file.stat().st_size for file in folder.iterdir()) >> 20
    else:
        row["failed"] = f"exit {child.returncode}: {last_line((folder / 'log').read_text())}"
    shutil.rmtree(folder)
    return row


def warm_page_cache(folder: Path) -> None:
    """Or the first contender would pay for the disk on behalf of all."""
    os.sync()
    for path in folder.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 24):
                pass


def race(source: Path, contenders: list[str], scratch: Path) -> dict[str, Row]:
    rows = {}
    for contender in contenders:
        warm_page_cache(source.parent)
        rows[contender] = compile_once(COMPILERS[contender], source, scratch / contender)
    return rows
