"""PyTorch's modules as Hetu's graphs, and Hetu as a back end of `torch.compile`."""

from .._extras import needing
from .._frontend.errors import UnsupportedError

with needing("torch", "torch"):
    from ._backend import compile_backend
    from ._module import ImportedModule, from_torch

__all__ = ["ImportedModule", "UnsupportedError", "compile_backend", "from_torch"]
