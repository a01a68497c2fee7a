"""Settings and small helpers that the benchmarks share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses its silent stand-in.

ZOO = Path(os.environ.get("CLEAVE_ZOO", Path.home() / ".cache/cleave-zoo"))
CLEAVE = os.environ.get("CLEAVE", "cleave")
THREADS = int(os.environ.get("THREADS", len(os.sched_getaffinity(0))))

Row = dict[str, float | str]


def open_session(model: Path, kernels: bool, shares_cores: bool = False, optimise: bool = True) -> Any:
    """An ONNX Runtime session as a user's program would open it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if shares_cores:  # Its idle threads would otherwise spin while the next session runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
    if kernels:
        options.register_custom_ops_library(subprocess.check_output([CLEAVE, "info", "--kernels"], text=True).strip())
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no message"])[-1][:160]


def output_of(*command: object) -> str:
    """Raises RuntimeError with the command's last line if it fails."""
    child = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if child.returncode != 0:
        raise RuntimeError(last_line(child.stderr or child.stdout))
    return child.stdout


def cleave(*words: object) -> Any:
    return json.loads(output_of(CLEAVE, *words, "--json"))


def optimise_with_onnxruntime(source: Path, result: Path, kind: str, *options: str) -> Path:
    command = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--model_type", kind, "--opt_level", "0"]
    output_of(*command, "--input", source, "--output", result, *options)
    return result


def peak_megabytes() -> int:
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(peak.split()[1]) // 1024


def describe_machine() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_tile") if flag in facts.get("flags", "").split()]
    name = f"{facts.get('model name', 'unknown CPU')} (family {facts.get('cpu family')}, model {facts.get('model')})"
    return f"{name}, {' '.join(flags)}, {THREADS} threads"
