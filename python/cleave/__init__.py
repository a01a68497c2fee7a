"""cleave makes a trained model fast without changing its answers."""

from . import _launch, ops
from ._commands import bench, compare, compile, inspect, simplify, split
from ._core import Error, InternalError, MismatchError, UsageError, kernels_path
from ._core import version as __version__
from ._result import CompileResult
from ._session import Session

_launch.find_runtimes()

__all__ = [
    "CompileResult",
    "Error",
    "InternalError",
    "MismatchError",
    "Session",
    "UsageError",
    "__version__",
    "bench",
    "compare",
    "compile",
    "inspect",
    "kernels_path",
    "ops",
    "simplify",
    "split",
]
