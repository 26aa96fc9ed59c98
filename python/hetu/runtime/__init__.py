"""Running graphs: the Executor and its options, checkpoints, model files and the settings of the process."""

from .._core import Cluster, Parallel
from .._precision import MixedPrecision
from ._checkpoints import Checkpoints, checkpoint_metadata, wait_for_checkpoint
from ._config import HetuConfig
from ._executor import Executor
from ._explain import TensorSpec, explain
from ._iterables import iterable_op
from ._model import Model, load_model
from ._profile import profile
from ._quantization import quantize_frozen
from ._settings import DEFAULT_GRAPH_SEED, cuda_available, get_num_threads, get_seed, set_num_threads, set_random_seed

__all__ = [
    "DEFAULT_GRAPH_SEED",
    "Checkpoints",
    "Cluster",
    "Executor",
    "HetuConfig",
    "MixedPrecision",
    "Model",
    "Parallel",
    "TensorSpec",
    "checkpoint_metadata",
    "cuda_available",
    "explain",
    "get_num_threads",
    "get_seed",
    "iterable_op",
    "load_model",
    "profile",
    "quantize_frozen",
    "set_num_threads",
    "set_random_seed",
    "wait_for_checkpoint",
]
