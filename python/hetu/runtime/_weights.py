"""Files of weights, and what loading them reports."""

from typing import NamedTuple

from .. import _core
from .._arguments import PathLike, checked_path
from ..arrays._tensors import Array


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` returns: the model's names that got no value, and the given ones that it lacks."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def read_weights(path: PathLike) -> dict[str, Array]:
    """The arrays of a safetensors file, or of a folder of shards with its index. bfloat16 becomes float32."""
    return {name: tensor.numpy() for name, tensor in _core.load_tensors(checked_path(path))[0].items()}
