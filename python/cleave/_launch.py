"""Points the library at the runtimes of this Python environment, and starts the `cleave` program."""

import importlib.util
import os
import sys
from pathlib import Path

# The variable, the package, and the library inside it.
RUNTIMES = [
    ("CLEAVE_ORT_LIB", "onnxruntime", "capi/libonnxruntime.so.*"),
    ("CLEAVE_QNN_LIB", "onnxruntime_qnn", "libonnxruntime_providers_qnn.so"),
    ("CLEAVE_WEBGPU_LIB", "onnxruntime_ep_webgpu", "libonnxruntime_providers_webgpu.so"),
    ("CLEAVE_OPENVINO_LIB", "openvino", "libs/libopenvino_c.so*"),
]


def find_runtimes() -> None:
    """Imports none of them."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("CLEAVE_PYTHON", sys.executable)
    for variable, package, pattern in RUNTIMES:
        spec = importlib.util.find_spec(package)
        for library in Path(spec.origin).parent.glob(pattern) if spec and spec.origin else ():
            os.environ.setdefault(variable, str(library))


def main() -> None:
    program = Path(__file__).parent / "bin" / "cleave"
    os.execv(program, [str(program), *sys.argv[1:]])
