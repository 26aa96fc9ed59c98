"""The classic path of the graph's constructors and the Executor. Despite its name, they serve every device."""

from .distributed import new_group_comm as new_group_comm
from .distributed import wrapped_mpi_nccl_init as wrapped_mpi_nccl_init
from .distributed._servers import *
from .graph import Op as Op
from .graph import PlaceholderOp as PlaceholderOp
from .graph import Variable as Variable
from .graph import find_topo_sort as find_topo_sort
from .graph import gradients as gradients
from .graph import placeholder_op as placeholder_op
from .ops import *
from .runtime import Executor as Executor
from .runtime import HetuConfig as HetuConfig
from .runtime import MixedPrecision as MixedPrecision
