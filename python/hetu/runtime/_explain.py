"""Plans that are made with no device, job or weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arguments import instance, integer, integers, text
from ..arrays._tensors import to_dtype
from ..errors import HetuValueError
from ..graph._node import Op, handle_of, handles_of
from ._config import HetuConfig, reachable
from ._executor import feeds_of, graph_loaders


@dataclass(frozen=True)
class TensorSpec:
    """The shape and dtype of an array, which stand for it among the feeds of `explain`."""

    shape: Sequence[int]
    dtype: Any = np.float32


class _Options(HetuConfig):
    """Checks an Executor's options, and starts nothing."""

    def _start(self, device: _core.Device | None, seed: int | None, options: _core.Distribution) -> None:
        self.device, self.distribution = device, options


def explain(
    nodes: Sequence[Op] | Mapping[str, Sequence[Op]],
    feed_dict: Mapping[Any, Any] | None = None,
    ranks: int = 1,
    rank: int = 0,
    **options: Any,
) -> _core.Explanation:
    """The plan of `Executor(nodes, **options)` for these feeds, made with no device, job or weights.

    A feed may be a `TensorSpec`. A build with CUDA plans for `ctx=gpu(0)` even where there is no GPU. With `ranks`, the
    plan is that of worker `rank` of so many, which are replicas unless the graph places them or `parallel` is given.
    The result has `steps`, `costs`, `flops`, `bytes_moved`, `cast_bytes`, `bytes_sent`, `arena_bytes`, `peak_bytes`,
    `launches`, `waits` and `fallbacks`, and under `parallel` the strategy as `parallel`, and the estimated `seconds`.
    Print it for the steps, or its `summary()` for totals by kernel.
    """
    groups = nodes if isinstance(nodes, Mapping) else {"default": nodes}
    if len(groups) != 1:
        raise HetuValueError(f"explain plans one group, but was given {len(groups)}")
    ((name, group),) = groups.items()
    config = _Options(group, **options)
    given = {} if feed_dict is None else instance(feed_dict, Mapping, "feed_dict")  # type: ignore[type-abstract]
    specs = [
        (handle_of(node, "each key of feed_dict"), (to_dtype(spec.dtype), integers(spec.shape, "a TensorSpec's shape")))
        for node, spec in given.items()
        if isinstance(spec, TensorSpec)
    ]
    values = {node: value for node, value in given.items() if not isinstance(value, TensorSpec)}
    loaders = [loader for loader in graph_loaders(reachable(config.eval_node_list)) if loader not in given]
    return _core.explain(
        handles_of(config.eval_node_list),
        [*feeds_of(values, loaders), *specs],
        integer(ranks, "ranks"),
        integer(rank, "rank"),
        text(name, "a group's name"),
        config.device,
        config.distribution,
        config.optimize,
        config.tf32,
        config.precision,
        config.disabled_passes,
        config.memory_limit,
    )
