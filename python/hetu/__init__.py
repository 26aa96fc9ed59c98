"""Hetu: describe a training step as a graph, and an Executor plans it once and replays it from C++."""

import importlib as _importlib
import typing as _typing

from . import _core, initializers, lr_scheduler, optimizer
from . import communicator as communicator
from . import cpu_links as cpu_links
from . import dataloader as dataloader
from . import gpu_links as gpu_links
from . import gpu_ops as gpu_ops
from . import ndarray as ndarray
from . import nn as nn
from . import stream as stream
from .arrays import *

# Importing the module `context` for the first time sets that attribute, so it must happen before the function takes it.
from .context import context as context
from .distributed import *
from .errors import HetuError as HetuError
from .graph import *
from .ops import *
from .runtime import *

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
    "from_torch": "pytorch",
    "generation": "generation",
    "metrics": "metrics",
    "onnx": "onnx",
    "parquet_op": "data",
    "pytorch": "pytorch",
    "static": "static",
    "tokenizers": "tokenizers",
}

if _typing.TYPE_CHECKING:
    from . import data as data
    from . import generation as generation
    from . import metrics as metrics
    from . import onnx as onnx
    from . import pytorch as pytorch
    from . import static as static
    from . import tokenizers as tokenizers
    from .data import parquet_op as parquet_op
    from .drawing import draw as draw
    from .pytorch import from_torch as from_torch
    from .tokenizers import BertTokenizer as BertTokenizer
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'hetu' has no attribute {name!r}")
        module = _importlib.import_module(f"{__name__}.{_LAZY[name]}")
        return module if name == _LAZY[name] else getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
