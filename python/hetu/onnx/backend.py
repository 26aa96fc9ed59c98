"""ONNX's standard backend interface. The module itself serves as the backend, and so does `HetuBackend`."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from .._arguments import instance
from .._attributes import Guarded
from .._device import DLContext, cpu, gpu
from ..errors import HetuError, HetuValueError
from ..runtime import Executor
from ..runtime._settings import cuda_available
from ._files import element_type
from ._import.importer import NEWEST_OPSET, ImportedModel, ValuesNeeded
from .onnx2hetu import import_model

__all__ = ["HetuBackend", "HetuRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MOST_VARIANTS = 8


def _context(device: str) -> DLContext | None:
    if (match := re.fullmatch(r"(CPU|CUDA)(?::(\d{1,4}))?", str(device))) is None:
        return None
    return cpu(0) if match[1] == "CPU" else gpu(int(match[2] or 0))


class HetuRep(BackendRep, Guarded):
    """A prepared model. If its shapes depend on the elements of inputs, it is imported for each of their values."""

    def __init__(self, model: ModelProto, **options: Any) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self._model, self._options = model, options
        self._names = [info.name for info in model.graph.input if info.name not in weights]
        self._results = namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._variant = functools.lru_cache(_MOST_VARIANTS)(self._build)
        self._fixed: list[str] = []
        try:
            self._variant()
        except ValuesNeeded as error:
            self._fixed = error.names

    def _build(self, *fixed: tuple[str, bytes, np.dtype, tuple[int, ...]]) -> tuple[ImportedModel, Executor]:
        arrays = {name: np.frombuffer(data, dtype).reshape(shape) for name, data, dtype, shape in fixed}
        imported = import_model(self._model, inputs=arrays, trainable=False)
        outputs = [imported.outputs[info.name] for info in self._model.graph.output]
        return imported, Executor(outputs, **self._options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a list of arrays, a dict of them, or one."""
        if kwargs:
            raise HetuValueError(f"run takes no {', '.join(kwargs)}. Give the Executor's options to prepare")
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip(self._names, arrays, strict=True)) if len(arrays) == len(self._names) else None
        if inputs is None or set(inputs) != set(self._names):
            raise HetuValueError(f"the model takes one array for each of {self._names}")
        while True:
            fixed = {name: np.asarray(inputs[name]) for name in self._fixed}
            try:
                imported, executor = self._variant(
                    *((name, a.tobytes(), a.dtype, a.shape) for name, a in fixed.items())
                )
                break
            except ValuesNeeded as error:
                self._fixed = [*fixed, *error.names]
        feeds = {node: inputs[name] for name, node in imported.inputs.items()}
        results = executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)
        dtypes = [imported.dtypes[info.name] for info in self._model.graph.output]
        return self._results(*(np.asarray(result, dtype) for result, dtype in zip(results, dtypes, strict=True)))


class HetuBackend(Backend):
    """The device is "CPU", "CUDA" or "CUDA:1". Keywords go to the `Executor`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _context(device) is not None and (device.startswith("CPU") or cuda_available())

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except HetuError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> HetuRep:
        if (context := _context(device)) is None:
            raise HetuValueError(f'the device is {device!r}, but must be "CPU", "CUDA", or "CUDA:" and a number')
        # ONNX's test runner passes its tolerances on.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return HetuRep(instance(model, ModelProto, "the model"), ctx=context, **options)

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        # The inherited one would pass for the user's line in errors.
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on an array for each input that it names, in the opset `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise HetuValueError(f"the node takes one array for each of {names}")
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        infos = [helper.make_tensor_value_info(name, element_type(a.dtype), a.shape) for name, a in arrays.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", NEWEST_OPSET))
        model = helper.make_model(
            helper.make_graph([node], "node", infos, outputs), opset_imports=[opset], ir_version=10
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = HetuBackend.is_compatible
prepare = HetuBackend.prepare
run_model = HetuBackend.run_model
run_node = HetuBackend.run_node
supports_device = HetuBackend.supports_device
