"""Switches for the passes that plan a program."""

import os
import warnings
from enum import Enum
from typing import Any

from .._arguments import checked_path, instance
from .._attributes import Guarded
from ..errors import HetuValueError
from ._program import Program

# Each optional pass, and the switches that stand for it.
_PASSES = {
    "fuse_elementwise": ("enable_auto_fusion", "build_cinn_pass", "fuse_elewise_add_act_ops"),
    "fold_products": ("fuse_gemm_epilogue",),
    "fuse_norms": ("fuse_bn_act_ops", "fuse_bn_add_act_ops"),
    "recognise_attention": ("fuse_dot_product_attention", "fused_attention"),
    "batch_updates": ("fuse_all_optimizer_ops", "fuse_adamw"),
    "reuse_inputs": ("enable_inplace", "enable_addto"),
    "share_memory": ("memory_optimize",),
}
_REORDERING_PASSES = "merge_products", "hoist_invariants", "batch_updates"
_WITHOUT_A_PASS = "fuse_broadcast_ops", "fuse_relu_depthwise_conv", "fuse_resunit", "fused_feedforward"
_ALWAYS_ON = {
    "allow_cuda_graph_capture": "set HETU_CUDA_GRAPHS=0 to launch kernels one by one",
    "fuse_all_reduce_ops": "gradients always travel in buckets",
}


class BuildStrategy:
    """Switches, which read as Paddle's defaults until they are set.

    Hetu runs every pass unless told otherwise: one is skipped if a switch for it is set to False, and none to True.
    """

    class ReduceStrategy(Enum):
        AllReduce = 0
        Reduce = 1

    def __getattr__(self, name: str) -> Any:
        if name not in _DEFAULTS:
            raise AttributeError(f"BuildStrategy has no switch {name!r}")
        return _DEFAULTS[name]

    def __setattr__(self, name: str, value: Any) -> None:
        default = self.__getattr__(name)
        if name == "debug_graphviz_path":
            value = os.fspath(checked_path(value))
        elif value is not None or default is not None:
            instance(value, bool if default is None else type(default), name)
        if value is True and name in _WITHOUT_A_PASS:
            warnings.warn(f"Hetu has no pass for {name}, so it has no effect", stacklevel=2)
        if value is False and name in _ALWAYS_ON:
            warnings.warn(f"{name}=False has no effect: {_ALWAYS_ON[name]}", stacklevel=2)
        vars(self)[name] = value

    def executor_options(self) -> dict[str, Any]:
        """The arguments of `ht.Executor` that it stands for."""
        settings = {name: {vars(self).get(switch) for switch in switches} for name, switches in _PASSES.items()}
        skipped = [name for name, values in settings.items() if False in values and True not in values]
        options: dict[str, Any] = {"disabled_passes": (*skipped, *(_REORDERING_PASSES if self.sequential_run else ()))}
        options["sync_batch_norm"] = self.sync_batch_norm
        options["shard_optimizer"] = self.reduce_strategy is self.ReduceStrategy.Reduce
        return {name: value for name, value in options.items() if value}

    def __repr__(self) -> str:
        return f"BuildStrategy({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


_DEFAULTS: dict[str, Any] = {
    **{switch: False for switches in (*_PASSES.values(), _WITHOUT_A_PASS, _ALWAYS_ON) for switch in switches},
    **dict.fromkeys(["sequential_run", "sync_batch_norm"], False),
    **dict.fromkeys(["fuse_bn_add_act_ops", "enable_inplace"], True),
    **dict.fromkeys(["memory_optimize", "fuse_all_reduce_ops", "fuse_broadcast_ops"]),
    "debug_graphviz_path": "",
    "reduce_strategy": BuildStrategy.ReduceStrategy.AllReduce,
}


class CompiledProgram(Guarded):
    """A program and the switches to plan it with, for `Executor.run`."""

    _assignable = ("program", "build_strategy")

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        self.program = instance(program_or_graph, Program, "program_or_graph")
        self.build_strategy = BuildStrategy() if build_strategy is None else build_strategy
        instance(self.build_strategy, BuildStrategy, "build_strategy")


def program_of(program: Program | CompiledProgram | None, default: Program) -> Program:
    if isinstance(program, CompiledProgram):
        return program.program
    if program is not None and not isinstance(program, Program):
        raise HetuValueError(f"the program must be a Program or a CompiledProgram, not a {type(program).__name__}")
    return default if program is None else program
