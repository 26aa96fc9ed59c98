"""Nodes, the leaves of a graph, placement on devices, and differentiation."""

from ._eval_mode import eval_mode
from ._gradients import gradients
from ._loaders import Dataloader, GNNDataLoaderOp, dataloader_op
from ._node import Op, find_topo_sort
from ._placement import DeviceGroup, context, get_current_context
from ._variable import PlaceholderOp, Variable, placeholder_op

__all__ = [
    "Dataloader",
    "DeviceGroup",
    "GNNDataLoaderOp",
    "Op",
    "PlaceholderOp",
    "Variable",
    "context",
    "dataloader_op",
    "eval_mode",
    "find_topo_sort",
    "get_current_context",
    "gradients",
    "placeholder_op",
]
