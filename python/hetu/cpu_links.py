"""The same links as `hetu.gpu_links`: each runs on the device of its arrays."""

from typing import TYPE_CHECKING

from .gpu_links import *
from .gpu_links import add_l2_regularization as add_l2_regularization
from .gpu_links import instance_normalization2d_gradient as instance_normalization2d_gradient

if not TYPE_CHECKING:
    from .gpu_links import __all__ as __all__
