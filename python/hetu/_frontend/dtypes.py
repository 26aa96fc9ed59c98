"""What the front ends need to know of element types."""

import numpy as np

BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
BFLOAT16 = np.dtype("V2")  # NumPy has none, so this holds no numbers
FARTHEST = 2**63 - 1


def is_floating(dtype: np.dtype) -> bool:
    return dtype.kind not in "biu"
