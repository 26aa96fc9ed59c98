"""Layers with PyTorch's arguments, parameter names, layouts and initial distributions."""

from .attention import *
from .dynamic import *
from .experts import *
from .layers import *
from .module import *
from .norms import *
from .parameter import *
from .recurrent import *
from .windows import *
