"""Runs models on ONNX Runtime's CUDA provider over the mock, in a child process, so that a crash costs one model."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from installation import Installation


@dataclass
class Run:
    # Empty if the model ran.
    error: str = ""
    # How often each operator ran there.
    on_gpu: Counter[str] = field(default_factory=Counter)
    on_cpu: Counter[str] = field(default_factory=Counter)
    # What each of TensorRT's attention kernels multiplied its scores by.
    scales: list[float] = field(default_factory=list)

    @property
    def copies(self) -> int:
        """Between nodes, and in either direction."""
        return self.on_gpu["MemcpyToHost"] + self.on_gpu["MemcpyFromHost"]


class Provider:
    def __init__(self, installation: Installation, capability: int = 80) -> None:
        self.release = installation.release
        self.environment = {**installation.environment_for_python(), "MOCK_CUDA_SM": str(capability)}
        self.child: subprocess.Popen[str] | None = None

    def run(self, model: Path, sizes: dict[str, int] | None = None, **arrays: Any) -> Run:
        """Inputs without an array are all ones. A free size that `sizes` does not name is 2."""
        if self.child is None:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.child = subprocess.Popen([sys.executable, __file__], env=self.environment, **pipes)
        assert self.child.stdin and self.child.stdout
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder) / "inputs.npz", **arrays)
            print(json.dumps([str(model), sizes or {}, folder]), file=self.child.stdin, flush=True)
            answer = self.child.stdout.readline()
        if not answer:
            self.close()
            return Run("ONNX Runtime crashed")
        error, on_gpu, on_cpu, scales = json.loads(answer)
        return Run(error, Counter(on_gpu), Counter(on_cpu), scales)

    def close(self) -> None:
        if self.child is not None:
            self.child.communicate()
        self.child = None


def run_here(model: str, sizes: dict[str, int], folder: Path) -> tuple[list[str], list[str], list[float]]:
    import onnxruntime

    log = folder / "log"
    log.touch()
    os.environ["MOCK_CUDA_LOG"] = str(log)
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = onnxruntime.InferenceSession(model, options, providers=["CUDAExecutionProvider"], enable_fallback=False)
    assert session.get_providers()[0] == "CUDAExecutionProvider"

    feed = dict(np.load(folder / "inputs.npz"))
    for port in session.get_inputs():
        element = port.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) else sizes.get(size, 2) for size in port.shape]
        feed.setdefault(port.name, np.ones(shape, "float32" if element == "float" else element))
    try:
        session.run(None, feed)
    finally:
        events = json.loads(Path(session.end_profiling()).read_text())

    nodes = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    on_gpu = [node["op_name"] for node in nodes if node["provider"] == "CUDAExecutionProvider"]
    on_cpu = [node["op_name"] for node in nodes if node["provider"] != "CUDAExecutionProvider"]
    scales = [float(line.split()[1]) for line in log.read_text().splitlines() if line.startswith("scale")]
    return on_gpu, on_cpu, scales


def serve() -> None:
    for request in sys.stdin:
        model, sizes, folder = json.loads(request)
        try:
            answer = ["", *run_here(model, sizes, Path(folder))]
        except Exception as error:
            answer = [" ".join(str(error).split()) or repr(error), [], [], []]
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
