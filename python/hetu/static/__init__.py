"""PaddlePaddle's static-graph interface, over Hetu's own graph and executor."""

from . import amp as amp
from . import nn as nn
from . import unique_name as unique_name
from ._averaging import ExponentialMovingAverage
from ._backward import append_backward, gradients
from ._callbacks import MetaTensor as MetaTensor
from ._callbacks import Print, py_func
from ._callbacks import register_op as register_op
from ._executor import Executor
from ._metrics import accuracy, auc, ctr_metric_bundle
from ._pipeline import IpuCompiledProgram, IpuStrategy, ipu_shard_guard, set_ipu_shard
from ._places import cpu_places, cuda_places, device_guard, name_scope, xpu_places
from ._program import Operator as Operator
from ._program import Parameter as Parameter
from ._program import Program, Variable, default_main_program, default_startup_program, program_guard
from ._saving import (
    deserialize_persistables,
    load,
    load_from_file,
    load_inference_model,
    load_program_state,
    save,
    save_inference_model,
    save_to_file,
    serialize_persistables,
    set_program_state,
)
from ._saving import load_vars as load_vars
from ._saving import save_vars as save_vars
from ._scope import Scope as Scope
from ._scope import global_scope, scope_guard
from ._serialising import deserialize_program, normalize_program, serialize_program
from ._strategy import BuildStrategy, CompiledProgram
from ._variables import InputSpec, WeightNormParamAttr, create_global_var, create_parameter, data
from ._variables import ParamAttr as ParamAttr
from ._variables import is_persistable as is_persistable
from ._variables import setitem as setitem

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "Executor",
    "ExponentialMovingAverage",
    "InputSpec",
    "IpuCompiledProgram",
    "IpuStrategy",
    "Print",
    "Program",
    "Variable",
    "WeightNormParamAttr",
    "accuracy",
    "append_backward",
    "auc",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "ctr_metric_bundle",
    "cuda_places",
    "data",
    "default_main_program",
    "default_startup_program",
    "deserialize_persistables",
    "deserialize_program",
    "device_guard",
    "global_scope",
    "gradients",
    "ipu_shard_guard",
    "load",
    "load_from_file",
    "load_inference_model",
    "load_program_state",
    "name_scope",
    "normalize_program",
    "program_guard",
    "py_func",
    "save",
    "save_inference_model",
    "save_to_file",
    "scope_guard",
    "serialize_persistables",
    "serialize_program",
    "set_ipu_shard",
    "set_program_state",
    "xpu_places",
]
