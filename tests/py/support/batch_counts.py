"""Makes checkpoints whose positions have the first released form, a count of batches for each group."""

import numpy as np
from safetensors.numpy import load, save

from file_checksum import checksum


def count_batches_as_released(path, **counts):
    """For an executor with one optimizer, whose rate is 0."""
    newer = "hetu/position.", "hetu/bookmark.", "hetu/learning_rate."
    tensors = {name: each for name, each in load(path.read_bytes()).items() if not name.startswith(newer)}
    tensors["hetu/schedule.0"] = np.zeros(5)
    tensors |= {f"hetu/batches.{group}": np.array(count) for group, count in counts.items()}
    path.write_bytes(save(tensors, {"format": "hetu-checkpoint", "version": "1", "checksum": checksum(tensors)}))
