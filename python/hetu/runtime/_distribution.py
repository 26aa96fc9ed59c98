"""The Executor's options for jobs, as the runtime takes them."""

from collections.abc import Mapping
from typing import TypeVar

from .. import _core
from .._arguments import Number, instance, number, text, whole
from ..errors import HetuValueError
from ..graph._placement import DeviceGroup

_Choice = TypeVar("_Choice")

_PIPELINES = {
    "gpipe": _core.Pipeline.gpipe,
    "pipedream": _core.Pipeline.pipedream,
    "hetpipe": _core.Pipeline.hetpipe,
    "1f1b": _core.Pipeline.one_f_one_b,
}


def _chosen(value: str | None, choices: Mapping[str, _Choice], name: str) -> _Choice | None:
    if value is None:
        return None
    for key, choice in choices.items():
        if key.lower() == text(value, name).lower():
            return choice
    raise HetuValueError(f"{name} is {value!r}, but must be None or one of {', '.join(map(repr, choices))}")


def parallel_of(parallel: _core.Parallel | str | None) -> _core.Parallel | None:
    if parallel is None or isinstance(parallel, str):
        return _chosen(parallel, {"auto": _core.automatic_parallel()}, "parallel")
    return instance(parallel, _core.Parallel, "parallel")


def server_options(
    bsp: bool, staleness: int | None, sparse_pull: bool, prefetch: bool, policy: str | None, bound: int
) -> _core.ServerOptions:
    steps = None if staleness is None else whole(staleness, "staleness")
    if steps is not None and (steps < 0 or (bsp and steps > 0)):
        raise HetuValueError(f"staleness is {steps}, but cannot be negative, and bsp=True means 0")
    cache = _chosen(policy, _core.CachePolicy.__members__, "cstable_policy")
    return _core.ServerOptions(0 if bsp else steps, bool(sparse_pull), bool(prefetch), cache, bound)


def distribution_of(
    group: DeviceGroup | None,
    comm_mode: str | None,
    grad_reduce: str | None,
    timeout: Number | None,
    pipeline: str | None,
    shard_optimizer: bool,
    sync_batch_norm: bool,
) -> _core.Distribution:
    options = _core.Distribution()
    options.placement = None if group is None else group.placement
    options.comm_mode = _chosen(comm_mode, _core.CommMode.__members__, "comm_mode")
    if (reduction := _chosen(grad_reduce, _core.GradReduce.__members__, "grad_reduce")) is not None:
        options.grad_reduce = reduction
    options.timeout = None if timeout is None else number(timeout, "timeout")
    options.pipeline = _chosen(pipeline, _PIPELINES, "pipeline")
    options.shard_optimizer, options.sync_batch_norm = bool(shard_optimizer), bool(sync_batch_norm)
    return options
