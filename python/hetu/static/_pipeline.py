"""Paddle's names for IPUs, as stages of a pipeline on CPUs or GPUs."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import _core
from .._arguments import function, instance, integer, size
from .._attributes import Guarded
from .._device import cpu, gpu
from ..errors import HetuError, HetuValueError, ShapeError
from ..graph._node import Op
from ..graph._placement import context
from ._program import Family, Program, building, default_main_program, variables_named
from ._scope import Scope

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class StrategyError(HetuError, RuntimeError):
    """An IpuStrategy's settings contradict each other, or the program."""


class VendorOnly(HetuError, NotImplementedError):
    """It has a meaning only on IPUs."""


@contextmanager
def ipu_shard_guard(index: int = -1, stage: int = -1) -> Iterator[None]:
    """Places new nodes on device `index` (-1 is 0): that GPU, or without GPUs that worker. Stages must ascend."""
    tags = {"ipu_index": integer(index, "index"), "ipu_stage": integer(stage, "stage")}
    if min(tags.values()) < -1:
        raise HetuValueError(f"the index is {index} and the stage {stage}, but neither can be below -1")
    with building(tags), context((gpu if _core.cuda_available() else cpu)(max(index, 0))):
        yield


def set_ipu_shard(call_func: _Callable, index: int = -1, stage: int = -1) -> _Callable:
    """A function whose calls build under `ipu_shard_guard`. A module of `ht.nn` is changed in place, and returned."""
    inner = getattr(function(call_func, "call_func"), "forward", call_func)

    @functools.wraps(inner)
    def sharded(*arguments: Any, **keywords: Any) -> Any:
        with ipu_shard_guard(index, stage):
            return inner(*arguments, **keywords)

    if inner is call_func:
        return sharded  # type: ignore[return-value]
    vars(call_func)["forward"] = sharded
    return call_func


class IpuStrategy(Guarded):
    """The settings of a pipeline."""

    def __init__(self) -> None:
        self.set_graph_config()
        self.set_pipelining_config()
        self.set_precision_config()

    def set_graph_config(
        self, num_ipus: int = 1, is_training: bool = True, micro_batch_size: int = 1, enable_manual_shard: bool = False
    ) -> None:
        """`micro_batch_size` is the count of rows in each micro-batch, where a run has several."""
        if size(num_ipus, "num_ipus") == 1 and enable_manual_shard:
            raise StrategyError("enable_manual_shard needs num_ipus above 1")
        self.micro_batch_size = size(micro_batch_size, "micro_batch_size")
        self.num_ipus, self.is_training, self.enable_manual_shard = (
            num_ipus,
            bool(is_training),
            bool(enable_manual_shard),
        )

    def set_pipelining_config(
        self,
        enable_pipelining: bool = False,
        batches_per_step: int = 1,
        enable_gradient_accumulation: bool = False,
        accumulation_factor: int = 1,
    ) -> None:
        """A run makes `batches_per_step` steps, each by the mean gradient of `accumulation_factor` micro-batches."""
        if enable_pipelining and not self.enable_manual_shard:
            raise StrategyError("enable_pipelining needs enable_manual_shard, of set_graph_config")
        counts = size(batches_per_step, "batches_per_step"), size(accumulation_factor, "accumulation_factor")
        self.batches_per_step, self.accumulation_factor = counts
        self.enable_pipelining, self.enable_gradient_accumulation = (
            bool(enable_pipelining),
            bool(enable_gradient_accumulation),
        )

    def set_precision_config(self, enable_fp16: bool = False) -> None:
        self.enable_fp16 = bool(enable_fp16)

    def _vendor_only(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise VendorOnly("this method configures the IPU vendor's compiler, which Hetu does not use")

    add_custom_op = set_options = get_option = enable_pattern = disable_pattern = _vendor_only
    set_optimizer = parse_optimizer = register_patch = release_patch = _vendor_only


@dataclass(frozen=True)
class MicroBatches:
    """Divides a run's feeds into `steps` lists of `count` micro-batches of `rows` rows."""

    steps: int
    count: int
    rows: int

    def run(self, feeds: Mapping[str, Any], step: Callable[[list[dict[str, Any]]], Mapping[Op, Any]]) -> dict[Op, Any]:
        """Each result is those of all micro-batches, joined along the first axis."""
        total = self.steps * self.count
        for name, value in feeds.items():
            if total > 1 and np.shape(value)[:1] != (total * self.rows,):
                raise ShapeError(f'"{name}" was fed {np.shape(value)}, but needs {total} times {self.rows} rows')
        pieces = {name: np.split(np.asarray(value), total) if total > 1 else [value] for name, value in feeds.items()}
        batches = [{name: parts[i] for name, parts in pieces.items()} for i in range(total)]
        results = [step(batches[first : first + self.count]) for first in range(0, total, self.count)]

        def joined(node: Op) -> Any:
            values = [value for result in results for value in result[node] or () if value is not None]
            return np.concatenate([np.atleast_1d(value) for value in values]) if values else None

        return {node: joined(node) for node in results[0]}


class IpuCompiledProgram(Guarded):
    """Turns a program into one that `Executor.run` runs as a pipeline. Under heturun, each stage is a process."""

    def __init__(
        self, program: Program | None = None, scope: Scope | None = None, ipu_strategy: IpuStrategy | None = None
    ) -> None:
        self._program = default_main_program() if program is None else instance(program, Program, "program")
        self._scope = scope if scope is None else instance(scope, Scope, "scope")
        self._strategy = IpuStrategy() if ipu_strategy is None else instance(ipu_strategy, IpuStrategy, "ipu_strategy")

    def compile(self, feed_list: Sequence[str], fetch_list: Sequence[str]) -> Program:
        """Checks the names and the stages, and returns the program to run."""
        strategy = self._strategy
        variables_named([*feed_list, *fetch_list], self._program, "feed_list and fetch_list")
        tags = [op.tags for op in self._program.global_block().ops if "ipu_index" in op.tags]
        if (highest := max((tag["ipu_index"] for tag in tags), default=0)) >= strategy.num_ipus:
            raise StrategyError(f"the program uses device {highest}, but num_ipus is {strategy.num_ipus}")
        stages = [tag["ipu_stage"] for tag in tags if tag["ipu_stage"] >= 0]
        if strategy.enable_pipelining and stages != sorted(stages):
            raise StrategyError("the stages must ascend in the order in which their operators are made")

        program = self._program.clone(for_test=not strategy.is_training)
        program._family, program._scope = Family(), self._scope
        program._options = {"pipeline": "1f1b", **({"amp": "fp16"} if strategy.enable_fp16 else {})}
        count = strategy.accumulation_factor if strategy.enable_gradient_accumulation else 1
        counts = (strategy.batches_per_step, count) if strategy.is_training else (1, strategy.batches_per_step * count)
        program._micro_batches = MicroBatches(*counts, strategy.micro_batch_size)
        return program
