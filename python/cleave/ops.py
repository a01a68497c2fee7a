"""Single tensor operations, for the work before and after a model.

Each runs in a one-operator ONNX Runtime session that is made on first use, and then shared by all calls with the same
operator, attributes and element types. Inputs are NumPy arrays or CPU tensors with DLPack; results are NumPy arrays.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import as_array

Array: TypeAlias = NDArray[Any]


def configure(*, device: str = "cpu", threads: int = 0) -> None:
    """Sets the options of all later calls, and drops the sessions made so far. 0 threads is one on each core."""
    _core.configure(device, threads)


def session_count() -> int:
    return _core.session_count()


def _as_attribute(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return int(value) if isinstance(value, bool) else value


def op(name: str, /, *inputs: object, outputs: int = 0, **attributes: object) -> Any:
    """Any operator of ONNX's opset 22, or "com.microsoft.Name". None omits an input.

    Returns one array, or a tuple if there are several. `outputs` asks for more of them than the operator must give.
    """
    arrays = [None if value is None else as_array(value) for value in inputs]
    results = _core.op(name, arrays, {key: _as_attribute(value) for key, value in attributes.items()}, outputs)
    return results[0] if len(results) == 1 else tuple(results)


def interpolate(
    images: object,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"] = "nearest",
    align_corners: bool | None = False,
    antialias: bool = False,
) -> Array:
    """As torch.nn.functional.interpolate, for [batch, channels, ...]."""
    array = as_array(images)

    def for_each_axis(value: Any) -> Any:
        if value is None:
            return []
        return value if isinstance(value, Sequence) else [value] * (len(array.shape) - 2)

    return _core.interpolate(
        array, for_each_axis(size), for_each_axis(scale_factor), mode, bool(align_corners), antialias
    )


def matmul(left: object, right: object) -> Array:
    """As numpy.matmul, for operands of one type."""
    return _core.matmul(as_array(left), as_array(right))


def rfft(signal: object, n: int | None = None, axis: int = -1) -> Array:
    """As numpy.fft.rfft."""
    return _core.rfft(as_array(signal), n, axis)


def stft(
    signal: object, n_fft: int, hop_length: int | None = None, window: object = None, center: bool = True
) -> Array:
    """As torch.stft with return_complex, for [samples] or [batch, samples]. Gives [..., frequencies, frames]."""
    return _core.stft(as_array(signal), n_fft, hop_length, None if window is None else as_array(window), center)


def top_k(array: object, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The values and their indices, sorted."""
    return _core.top_k(as_array(array), k, axis, largest)


def slice(
    array: object, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Array:
    """As start:end:step along `axes`, which are by default the first ones. The result is a copy."""
    return _core.slice(as_array(array), starts, ends, axes, steps)
