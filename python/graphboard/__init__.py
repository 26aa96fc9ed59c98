"""Classic Hetu's viewer of graphs. `hetu.draw` also writes files, and shows them in a notebook."""

from . import graph2fig as graph2fig
from .graph2fig import close as close
from .graph2fig import show as show
