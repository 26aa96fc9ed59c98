"""Any array of the user's as a NumPy array, for what is computed in NumPy."""

from typing import Any

import numpy as np

from .._arguments import refuse
from ._tensors import Array


def numbers_of(value: Any, name: str) -> Array:
    """It may share the memory of `value`."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        refuse(value, name, f"an array of numbers ({error})")
    if array.dtype.kind not in "biuf":
        refuse(value, name, "an array of real numbers")
    return array
