"""Hetu: describe a training step as a graph, and an Executor plans it once and replays it from C++."""

import importlib as _importlib
import typing as _typing

from . import _core, initializers, lr_scheduler, optimizer
from . import communicator as communicator
from . import cpu_links as cpu_links
from . import gpu_links as gpu_links
from . import gpu_ops as gpu_ops
from . import ndarray as ndarray
from . import nn as nn
from . import stream as stream
from ._checkpoints import Checkpoints as Checkpoints
from ._checkpoints import checkpoint_metadata as checkpoint_metadata
from ._checkpoints import wait_for_checkpoint as wait_for_checkpoint
from ._iterables import iterable_op as iterable_op
from ._model import Model as Model
from ._model import load_model as load_model
from ._profile import profile as profile
from ._settings import DEFAULT_GRAPH_SEED as DEFAULT_GRAPH_SEED
from ._settings import cuda_available as cuda_available
from ._settings import get_num_threads as get_num_threads
from ._settings import get_seed as get_seed
from ._settings import set_num_threads as set_num_threads
from ._settings import set_random_seed as set_random_seed
from .communicator import *
from .context import DeviceGroup as DeviceGroup
from .context import context as context
from .context import get_current_context as get_current_context
from .dataloader import Dataloader as Dataloader
from .dataloader import GNNDataLoaderOp as GNNDataLoaderOp
from .dataloader import dataloader_op as dataloader_op
from .errors import HetuError as HetuError
from .gpu_ops import *
from .ndarray import *

init = initializers
lr = lr_scheduler
optim = optimizer

__version__ = _core.version()

# These load on first use, each from its module.
_LAZY = {
    "BertTokenizer": "tokenizers",
    "data": "data",
    "draw": "drawing",
    "drawing": "drawing",
    "metrics": "metrics",
    "onnx": "onnx",
    "static": "static",
    "tokenizers": "tokenizers",
}

if _typing.TYPE_CHECKING:
    from . import data as data
    from . import metrics as metrics
    from . import onnx as onnx
    from . import static as static
    from . import tokenizers as tokenizers
    from .drawing import draw as draw
    from .tokenizers import BertTokenizer as BertTokenizer
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'hetu' has no attribute {name!r}")
        module = _importlib.import_module(f"{__name__}.{_LAZY[name]}")
        return module if name == _LAZY[name] else getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
