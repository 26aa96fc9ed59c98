"""Pictures of graphs and plans, through Graphviz."""

from ._drawing import Drawing, draw
from ._server import DrawingServer

__all__ = ["Drawing", "DrawingServer", "draw"]
