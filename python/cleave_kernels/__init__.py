"""cleave's kernel library alone, for machines that run compiled models in ONNX Runtime and compile none."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["kernels_path", "session_options"]


def kernels_path() -> str:
    """The library's file, for `register_custom_ops_library`."""
    return str(Path(__file__).with_name("cleave_ops.dll" if sys.platform == "win32" else "libcleave_ops.so"))


def session_options(options: "onnxruntime.SessionOptions | None" = None) -> "onnxruntime.SessionOptions":
    """These options, or new ones, with the kernels registered."""
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(kernels_path())
    return options
