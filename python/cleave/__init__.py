"""cleave makes a trained model fast without changing its answers."""

from importlib import import_module
from types import ModuleType

from . import _launch, ops
from ._commands import bench, compare, compile, inspect, simplify, split
from ._core import Error, InconclusiveError, InternalError, MismatchError, UsageError, kernels_path
from ._core import version as __version__
from ._result import CompileResult
from ._session import Session, session_options

_launch.find_runtimes()


def __getattr__(name: str) -> ModuleType:
    """`cleave.ray` needs the extra, so it is imported on first use."""
    if name != "ray":
        raise AttributeError(f"module 'cleave' has no attribute {name!r}")
    return import_module(".ray", __name__)


__all__ = [
    "CompileResult",
    "Error",
    "InconclusiveError",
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
    "session_options",
    "simplify",
    "split",
]
