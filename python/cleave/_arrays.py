"""What the library takes as an array."""

from typing import Any

import numpy as np

DLPACK_CPU = 1


def as_array(value: Any) -> Any:
    """The value itself if its memory can be shared, and otherwise a copy that can."""
    if not isinstance(value, np.ndarray):
        if hasattr(value, "__dlpack_device__"):
            if value.__dlpack_device__()[0] != DLPACK_CPU:
                raise TypeError("a tensor is on a device; move it to the CPU first")
            return value.detach() if hasattr(value, "detach") else value
        value = np.asarray(value)
    if value.dtype.kind not in "biufc":
        raise TypeError(f"an array of {value.dtype} holds no numbers")
    if value.flags.c_contiguous and value.dtype.isnative:
        return value
    return value.astype(value.dtype.newbyteorder("="), order="C")
