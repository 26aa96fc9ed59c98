"""The links under their classic CPU names and arguments, with all other names of `hetu.gpu_links`.

Each runs on the device of its arrays.
"""

from typing import TYPE_CHECKING

from .gpu_links import *
from .gpu_links import add_l2_regularization as add_l2_regularization
from .gpu_links import instance_normalization2d_gradient as instance_normalization2d_gradient
from .gpu_links._cpu import *  # type: ignore[assignment]

if not TYPE_CHECKING:
    from .gpu_links import __all__ as _shared
    from .gpu_links._cpu import __all__ as _own

    __all__ = sorted({*_shared, *_own, "add_l2_regularization"})
