"""Hetu: describe a training step as a graph, and an Executor plans it once and replays it from C++."""

from . import _core, initializers, lr_scheduler, optimizer
from . import cpu_links as cpu_links
from . import gpu_links as gpu_links
from . import gpu_ops as gpu_ops
from . import ndarray as ndarray
from . import nn as nn
from . import stream as stream
from ._profile import profile as profile
from ._settings import DEFAULT_GRAPH_SEED as DEFAULT_GRAPH_SEED
from ._settings import cuda_available as cuda_available
from ._settings import get_num_threads as get_num_threads
from ._settings import get_seed as get_seed
from ._settings import set_num_threads as set_num_threads
from ._settings import set_random_seed as set_random_seed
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
