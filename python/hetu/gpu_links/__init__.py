"""Single kernels, called on arrays. Despite the classic name, a link runs on the device of its arrays.

A link overwrites the arrays that it is given for its results, which may be its inputs, and returns None when it is
done. It first waits for the work on `stream`. If it raises, it has written nothing.
"""

from typing import TYPE_CHECKING

from . import elementwise, images, losses, norms, products, randomness, shapes, updates
from .elementwise import *
from .images import *
from .losses import *
from .norms import *
from .norms import instance_normalization2d_gradient as instance_normalization2d_gradient
from .products import *
from .randomness import *
from .shapes import *
from .updates import *
from .updates import add_l2_regularization as add_l2_regularization

# Type checkers cannot evaluate this list, and follow the star imports without it.
if not TYPE_CHECKING:
    _FAMILIES = elementwise, images, losses, norms, products, randomness, shapes, updates
    __all__ = sorted(name for family in _FAMILIES for name in family.__all__)
