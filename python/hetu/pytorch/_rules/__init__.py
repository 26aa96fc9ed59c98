"""One rule for each of ATen's operators that Hetu takes whole. PyTorch decomposes the others into these."""

from . import elementwise, gradients, indexing, layers, reductions, shapes, windows
from .table import rule_for

__all__ = ["elementwise", "gradients", "indexing", "layers", "reductions", "rule_for", "shapes", "windows"]
