"""The checksum of Hetu's files, for tests that rewrite them."""

import numpy as np

SHORT_NAMES = {"float32": "f32", "float64": "f64", "float16": "f16", "int32": "i32", "int64": "i64", "uint8": "u8"}


def checksum(tensors):
    """As docs/model-files.md defines it."""
    total = 1
    for name, array in sorted(tensors.items()):
        label = f"{name}{SHORT_NAMES.get(array.dtype.name, 'bool')}{list(array.shape)}".replace(", ", ",")
        for data in (label.encode(), array.tobytes()):
            whole = len(data) // 8 * 8
            for word in [*np.frombuffer(data[:whole], "<u8").tolist(), *data[whole:]]:
                product = (total ^ word) * 0x9E3779B97F4A7C15 % 2**64
                total = (product << 29 | product >> 35) % 2**64
    return str(total)
