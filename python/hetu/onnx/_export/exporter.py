"""The walk over Hetu's graph."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import helper

from ... import _core
from ..._frontend.errors import Refusal, UnsupportedError
from ...arrays._tensors import Array
from ...errors import HetuValueError
from .._files import element_type
from .builder import Builder, Tensor, numpy_dtype
from .formulas import spelled_out
from .rules import RULES, Node

OPSET, IR_VERSION = 19, 10
# A graph keeps the axes that its examples gave it.
_FIXED_ARGUMENTS = {"axis", "axes", "steps"}
_FED = ("placeholder", "dataloader")

Type: TypeAlias = tuple[_core.DType, tuple[int, ...], bool]
Port: TypeAlias = tuple[str, _core.Node]


def _described(node: _core.Node) -> str:
    return f'{node.operator_name} "{node.name}" ({node.site})'


def _sources(node: _core.Node) -> Sequence[_core.Node]:
    """An exported model has only inference."""
    return node.inputs[:1] if node.operator_name == "by_mode" else node.inputs


def _needed(order: Sequence[_core.Node], inputs: Sequence[Port], outputs: Sequence[Port]) -> list[_core.Node]:
    """The nodes between the inputs and the outputs."""
    given, wanted = {node.id for _, node in inputs}, {node.id for _, node in outputs}
    for node in reversed(order):
        if node.id in wanted and node.id not in given:
            wanted.update(source.id for source in _sources(node))
    return [node for node in order if node.id in wanted and node.id not in given]


def _has_counterpart(node: _core.Node) -> bool:
    dtypes = (_core.DType.float32, _core.DType.int64)
    formulas = (_core.formula_of(node, [(dtype, (1,), False)] * len(node.inputs), False) for dtype in dtypes)
    return node.operator_name in RULES or any(formulas)


def _refuse(problems: Mapping[str, _core.Node]) -> None:
    if problems:
        listed = (f"{problem}, as at {node.site}" for problem, node in problems.items())
        raise UnsupportedError("cannot export the graph. ONNX has no counterpart of:", listed)


class Exporter:
    """Makes the model, without the data of `builder.weights`."""

    def __init__(self, executor: _core.Executor, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.executor, self.inputs, self.outputs = executor, inputs, outputs
        self.builder = Builder()
        self.order = _core.topological_order([node for _, node in [*outputs, *inputs]])
        self.needed = _needed(self.order, inputs, outputs)
        if missing := [_described(node) for node in self.needed if node.operator_name in _FED]:
            raise HetuValueError(f"the outputs depend on {', '.join(missing)}, which must be among the inputs")
        self.problems = {n.operator_name: n for n in reversed(self.needed) if not _has_counterpart(n)}
        _refuse(self.problems)
        self.types: dict[int, Type] = {}
        self.arguments: dict[int, dict[str, Any]] = {}
        self.tensors: dict[int, list[Tensor]] = {}

    def specialise(self, examples: Mapping[int, Type]) -> dict[int, Type]:
        """Finds each node's type, and returns those that were fed."""
        fed = {}
        for node in (node for node in self.order if node.operator_name in _FED):
            if (given := examples.get(node.id) or _core.fed_type(self.executor, node)) is None:
                raise HetuValueError(f"the shape of {_described(node)} is unknown. Run the executor, or give feed_dict")
            fed[node.id] = given
        for node, found in zip(self.order, _core.specialised(self.order, list(fed.values())), strict=True):
            self.types[node.id], self.arguments[node.id] = found.type, found.arguments
        return fed

    def _states(self, node: _core.Node) -> list[Tensor]:
        values: list[Array] = [
            value.numpy().astype(numpy_dtype(value.dtype), copy=False) for value in _core.state_of(self.executor, node)
        ]
        suffixes = [""] if len(values) == 1 else [".running_mean", ".running_var"]
        stem = node.name if len(values) == 1 else node.inputs[1].name
        return [
            self.builder.weight(stem + end, value, node.trainable) for end, value in zip(suffixes, values, strict=True)
        ]

    def _record(self, node: _core.Node, first: Tensor, *more: Tensor) -> None:
        dtype, shape, _ = self.types[node.id]
        tensor = first.cast(numpy_dtype(dtype))
        self.tensors[node.id] = [Tensor(self.builder, tensor.name, tensor.dtype, len(shape)), *more]
        self.tensors[node.id][0].example_shape = shape

    def _convert(self, node: _core.Node) -> None:
        sources, names = _sources(node), _core.computed_arguments(node)
        inputs = [self.tensors[source.id][0] for source in sources]
        operands = inputs[: len(inputs) - len(names)]
        dtype, shape, _ = self.types[node.id]
        types = [self.types[source.id] for source in sources]
        self.builder.stem = node.name
        context = Node(
            operator=node.operator_name,
            arguments=self.arguments[node.id],
            dtype=numpy_dtype(dtype),
            rank=len(shape),
            builder=self.builder,
            states=functools.partial(self._states, node),
            computed=dict(zip(names, inputs[len(operands) :], strict=True)),
            formula=lambda with_axes=False: spelled_out(_core.formula_of(node, types, with_axes), inputs),
            more_outputs=[self.tensors[source.id][1:] for source in sources],
        )
        try:
            result = RULES[node.operator_name](context, *operands) if node.operator_name in RULES else context.formula()
            if ignored := context.computed.keys() - _FIXED_ARGUMENTS:
                raise Refusal(f"a computed {min(ignored)}")
        except Refusal as refusal:
            self.problems.setdefault(f"{node.operator_name}: {refusal}", node)
            result = self.builder.constant(0, context.dtype)
        self._record(node, *([result] if isinstance(result, Tensor) else result))

    def model(self, name: str, sizes: Mapping[int, Sequence[int | str]]) -> onnx.ModelProto:
        """`sizes` has the declared shape of each input."""
        builder = self.builder
        names = [builder.unique(port) for port, _ in [*self.inputs, *self.outputs]]
        inputs, outputs = [], []
        for port, (_, node) in zip(names, self.inputs, strict=False):
            tensor = Tensor(builder, port, numpy_dtype(self.types[node.id][0]))
            inputs.append(helper.make_tensor_value_info(port, element_type(tensor.dtype), sizes[node.id]))
            builder.stem = port
            self._record(node, tensor if sizes[node.id] or not self.types[node.id][1] else tensor.reshape([1]))
        for node in self.needed:
            self._convert(node)
        _refuse(self.problems)
        for port, (_, node) in zip(names[len(inputs) :], self.outputs, strict=True):
            tensor = self.tensors[node.id][0]
            builder.nodes.append(helper.make_node("Identity", [tensor.name], [port]))
            outputs.append(helper.make_tensor_value_info(port, element_type(tensor.dtype), [None] * tensor.rank))
        model = helper.make_model(
            helper.make_graph(_used(builder.nodes, names), name, inputs, outputs, builder.initializers),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="hetu",
            producer_version=_core.version(),
        )
        _describe_outputs(model)
        return model


def _used(nodes: Sequence[onnx.NodeProto], results: Sequence[str]) -> list[onnx.NodeProto]:
    wanted, kept = set(results), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(node.input, *(inner.input for attribute in node.attribute for inner in attribute.g.node))
    return kept[::-1]


def _describe_outputs(model: onnx.ModelProto) -> None:
    """Fills in those of their sizes that ONNX can infer, with the weights as inputs since they have no data yet."""
    sketch = onnx.ModelProto()
    sketch.CopyFrom(model)
    graph = sketch.graph
    graph.input.extend(
        helper.make_tensor_value_info(item.name, item.data_type, item.dims) for item in graph.initializer
    )
    del graph.initializer[:]
    declared = {dim.dim_param for info in graph.input for dim in info.type.tensor_type.shape.dim}
    inferred = onnx.shape_inference.infer_shapes(sketch, data_prop=True).graph.output
    for output, found in zip(model.graph.output, inferred, strict=True):
        for dim, known in zip(output.type.tensor_type.shape.dim, found.type.tensor_type.shape.dim, strict=False):
            if known.HasField("dim_value") or known.dim_param in declared:
                dim.CopyFrom(known)
