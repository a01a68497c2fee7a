"""What the library takes as an array."""

from typing import Any

import numpy as np


def as_array(value: object) -> Any:
    """The value itself if its memory can be shared, and otherwise a copy that can."""
    if not isinstance(value, np.ndarray):
        if getattr(value, "requires_grad", False):
            return value.detach()  # type: ignore[attr-defined]
        if hasattr(value, "__dlpack__"):
            return value
        value = np.asarray(value)
    if value.dtype.kind not in "biufc":
        raise TypeError(f"an array of {value.dtype} holds no numbers")
    if value.flags.c_contiguous and value.dtype.isnative:
        return value
    return value.astype(value.dtype.newbyteorder("="), order="C")
