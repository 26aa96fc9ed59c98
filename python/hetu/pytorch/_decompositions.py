"""Which of PyTorch's decompositions bring its other operators down to those that have a rule."""

import functools
from typing import Any

import torch

from ._rules import rule_for

# PyTorch has decompositions of these too, outside its tables for Core ATen.
_FURTHER = [
    "_euclidean_dist",
    "_upsample_bicubic2d_aa",
    "_upsample_bilinear2d_aa",
    "_upsample_nearest_exact1d",
    "_upsample_nearest_exact2d",
    "_upsample_nearest_exact3d",
    "addmv",
    "dist",
    "grid_sampler_2d",
    "narrow_copy",
    "normal",
    "pdist",
    "std",
    "std_mean",
    "tril_indices",
    "triu_indices",
    "upsample_bicubic2d",
    "upsample_bilinear2d",
    "upsample_nearest1d",
    "upsample_nearest2d",
    "upsample_nearest3d",
    "upsample_trilinear3d",
]


def _without_a_rule(table: Any) -> dict[Any, Any]:
    further = torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER])
    return {target: how for target, how in (further | dict(table.items())).items() if rule_for(target) is None}


@functools.cache
def for_export() -> dict[Any, Any]:
    return _without_a_rule(torch.export.default_decompositions())


@functools.cache
def for_compile() -> dict[Any, Any]:
    """Autograd has written out the composite operators by then."""
    return _without_a_rule(torch._decomp._core_aten_decompositions_post_autograd())
