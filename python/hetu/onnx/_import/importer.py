"""The walk over an ONNX model."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper

from ... import _core, ops
from ..._frontend.dtypes import FLOAT32, INT64, is_floating
from ..._frontend.errors import Refusal, UnsupportedError
from ..._frontend.formulas import ROW_MEAN, recognise
from ..._frontend.values import Value, apply, arange, choose, constant, holder
from ...arrays._tensors import Array
from ...errors import HetuError, HetuValueError, ShapeError
from ...graph._node import Op, find_topo_sort
from ...graph._variable import PlaceholderOp, Variable
from .._files import element_type, header_fault, read_tensor
from .buffers import Buffers
from .rules import RULES, Node
from .structure import DEEPEST, all_nodes, body_for, definition_of, domain_of, functions_of, in_order, key_of
from .types import dtype_for, sizes_in

OLDEST_OPSET, NEWEST_OPSET = 7, min(29, defs.onnx_opset_version())
_MOST_CONSTANT_ELEMENTS = 4096
_MOST_NODES_EXPANDED = 2_000_000

_Trains = Callable[[str, Array], bool]
_ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
# What a rule may raise for attributes or inputs that make no sense.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, *_ONNX_ERRORS)


@dataclass(frozen=True)
class ImportedModel:
    """The nodes of an ONNX model, by their names there and in its order."""

    inputs: dict[str, Op]
    outputs: dict[str, Op]
    weights: dict[str, PlaceholderOp]
    dtypes: dict[str, np.dtype]  # of the outputs in ONNX; Hetu holds some small integers in wider ones


class ValuesNeeded(UnsupportedError):
    """The shapes in a graph depend on the elements of these inputs."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        subject = "the model's shapes depend on data. Fix each of these inputs with inputs={name: array}:"
        super().__init__(subject, (f"the input {name!r}" for name in self.names))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.names,), vars(self)


def _type_of(value: Value) -> TypeProto:
    return helper.make_tensor_type_proto(element_type(value.dtype), value.sizes)


def _stand_in(dtype: np.dtype = FLOAT32) -> Value:
    """For what could not be imported, so that the walk can go on and find the other problems."""
    return Value(Variable("unsupported", dtype=holder(dtype).name), dtype)


class _Pass:
    """One attempt at a model. Weights that turn out to decide shapes are constants in the next."""

    def __init__(self, model: onnx.ModelProto, path: Path | None, trainable: _Trains, fixed: set[str]):
        self.functions, self.path, self.trainable, self.fixed = functions_of(model), path, trainable, fixed
        self.problems: set[str] = set()
        self.needed: set[str] = set()
        self.nodes_expanded = 0
        self.weights: dict[str, PlaceholderOp] = {}
        self.data: dict[Op, str] = {}  # the inputs and variables

    def tensor(self, tensor: TensorProto, name: str, is_weight: bool) -> Value:
        dtype = dtype_for(tensor.data_type)
        array = read_tensor(tensor, dtype, self.path)
        is_weight = is_weight and is_floating(dtype) and array.ndim > 0
        if name in self.fixed or (array.size <= _core.MAX_RANK and not is_weight):
            return self.constant(array, dtype, name)
        trainable = is_weight and self.trainable(name, array)
        variable = self.weights[name] = Variable(name, array, trainable=trainable, dtype=holder(dtype).name)
        self.data[variable] = name
        return Value(variable, dtype)

    def constant(self, array: Array, dtype: np.dtype, name: str) -> Value:
        if array.size > _MOST_CONSTANT_ELEMENTS:
            raise Refusal(f"a shape that depends on {name!r}, of more than {_MOST_CONSTANT_ELEMENTS} elements")
        return constant(array, dtype)

    def input(self, info: onnx.ValueInfoProto, given: Any) -> tuple[Op | None, Value]:
        """The node to feed, if any, and its value."""
        if not info.type.HasField("tensor_type"):
            raise Refusal(f"an input of {info.type.WhichOneof('value') or 'no type'}")
        dtype, declared = dtype_for(info.type.tensor_type.elem_type), info.type.tensor_type
        if given is not None and not isinstance(given, Op):
            array = np.asarray(given)
            if array.dtype.kind not in "biuf" and array.dtype != dtype:
                raise HetuValueError(f"the input {info.name!r} must be given a node or an array of numbers")
            return None, self.constant(array, dtype, info.name)
        if len(declared.shape.dim) > _core.MAX_RANK:
            raise Refusal(f"an input of more than {_core.MAX_RANK} axes")
        sizes = [max(dim.dim_value, -1) if dim.HasField("dim_value") else -1 for dim in declared.shape.dim]
        shape = sizes if declared.HasField("shape") else None
        node = Variable(info.name, dtype=holder(dtype).name, shape=shape) if given is None else given
        value = Value(node if given is None else ops.cast_op(given, holder(dtype).name), dtype)
        self.data[node] = info.name
        if shape is not None:
            value = value if given is None else apply("ensure_shape", dtype, value, shape=shape)
            value.declared = [n if n >= 0 else None for n in sizes]
        return node, value

    def sources(self, nodes: Iterable[Op]) -> set[str]:
        """The inputs and variables on whose elements `nodes` depend."""
        seen, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                stops = node in self.data or _core.properties_of(node.operator_name).reads_types
                pending.extend([] if stops else node.inputs)
        return {self.data[node] for node in seen if node in self.data}


def _decision(condition: Value) -> bool | None:
    """A condition that follows from shapes, if those are fixed."""
    shape = arange(0, condition.cast(INT64)).op.shape
    return None if shape is None or shape[0] is None else shape == (1,)


def _computed_arguments(node: Op) -> Sequence[Op]:
    """The inputs whose values the runtime works out when it makes a plan."""
    return node.inputs[len(node.inputs) - len(_core.computed_arguments(node.handle)) :]


@dataclass(frozen=True)
class _Scope:
    """A graph, a branch or a function's body, with the values that its nodes can read."""

    run: _Pass
    opsets: Mapping[str, int]
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    depth: int = 0
    defining: str = ""  # the standard operator whose body this is
    taken: Value | None = None  # in a branch that shapes decide on

    def tensor(self, tensor: TensorProto, name: str) -> Value:
        return self.run.tensor(tensor, name, False)

    def array_of(self, value: Value) -> Array | None:
        if value.array is None:
            if not (sources := self.run.sources([value.op])):
                raise Refusal("a computed input where a constant is needed")
            self.run.needed |= sources
        return value.array

    def branch(self, condition: Value, if_true: GraphProto, if_false: GraphProto) -> list[Value]:
        def outputs(graph: GraphProto, taken: Value | None = None) -> list[Value]:
            taken = taken & self.taken if taken and self.taken else taken or self.taken
            return replace(self, values=self.values.new_child(), depth=self.depth + 1, taken=taken).graph(graph)

        def traced(graph: GraphProto) -> list[Op]:
            sides.append(outputs(graph))
            return [value.op for value in sides[-1]]

        if (sources := self.run.sources([condition.op])) or self.run.problems:
            sides: list[list[Value]] = []
            try:
                nodes = ops.cond(condition.op, lambda: traced(if_true), lambda: traced(if_false))
            except ShapeError:
                if len(sides) < 2:
                    raise
                # The two differ in shape, so the next pass must know which is taken.
                self.run.needed |= sources
                return outputs(if_true)
            return [Value(node, value.dtype) for node, value in zip(nodes, sides[0], strict=True)]
        if (decision := _decision(condition)) is not None:
            return outputs(if_true if decision else if_false)
        condition = condition.reshape([])
        pairs = zip(outputs(if_true, condition), outputs(if_false, ~condition), strict=True)
        return [choose(condition, *pair) for pair in pairs]

    def define(self, name: str, value: Value) -> None:
        if name in self.values.maps[0]:
            raise HetuValueError(f"the ONNX graph defines {name!r} twice")
        self.values[name] = value

    def read(self, name: str) -> Value:
        if name not in self.values:
            raise HetuValueError(f"the ONNX graph reads {name!r}, which is no input, initializer or output of a node")
        return self.values[name]

    def graph(self, graph: GraphProto) -> list[Value]:
        for sparse in graph.sparse_initializer:
            self.run.problems.add("a sparse initializer")
            self.define(sparse.values.name, _stand_in())
        for tensor in (tensor for tensor in graph.initializer if tensor.name not in self.values.maps[0] or self.depth):
            try:
                self.define(tensor.name, self.run.tensor(tensor, tensor.name, True))
            except Refusal as refusal:
                self.run.problems.add(str(refusal))
                self.define(tensor.name, _stand_in())
        self.nodes(graph.node)
        return [self.read(output.name) for output in graph.output]

    def nodes(self, nodes: Sequence[NodeProto]) -> None:
        self.run.nodes_expanded += len(nodes)
        if self.depth > DEEPEST or self.run.nodes_expanded > _MOST_NODES_EXPANDED:
            raise HetuValueError(f"the ONNX graph's functions and branches nest more than {DEEPEST} deep, or too often")
        for node in in_order(nodes):
            inputs = [self.read(name) if name else None for name in node.input]
            for name, value in zip(node.output, self.node(node, inputs), strict=False):
                if name:
                    self.define(name, value)

    def refuse(self, node: NodeProto, details: Iterable[str]) -> None:
        operator = f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type
        operator = f"{self.defining} (which needs {operator})" if self.defining else operator
        self.run.problems.update(f"{operator}: {detail}" if detail else operator for detail in details)

    def node(self, node: NodeProto, inputs: list[Value | None]) -> Sequence[Value]:
        if key_of(node) in self.run.functions:
            return self.call(self.run.functions[key_of(node)], node, inputs, self.defining)
        inferred: Mapping[str, TypeProto] = {}
        try:
            schema = self.schema(node)
            inferred = self.infer(node, schema, inputs)
            outputs = self.convert(node, schema, inputs)
        except Refusal as refusal:
            self.refuse(node, [str(refusal)])
        except _MALFORMED as error:
            # After a refusal the inputs may be stand-ins, of which any complaint is idle.
            if not self.run.problems:
                kind, text = (type(error), error.args[0]) if isinstance(error, HetuError) else (HetuValueError, error)
                raise kind(f"the ONNX node {node.name or node.output[:1]!r} ({node.op_type}): {text}") from error
        else:
            for name, value in zip(node.output, outputs, strict=False):
                if value.declared is None and name in inferred:
                    value.declared = sizes_in(inferred[name])
            return outputs
        for attribute in node.attribute:
            for inner in all_nodes(attribute.g.node):
                if inner.op_type not in RULES and not self.is_defined(inner):
                    self.refuse(inner, [""])
        return [self.stand_in_for(inferred.get(name, TypeProto())) for name in node.output]

    def is_defined(self, node: NodeProto) -> bool:
        try:
            return key_of(node) in self.run.functions or bool(self.schema(node))
        except Refusal:
            return False

    @staticmethod
    def stand_in_for(inferred: TypeProto) -> Value:
        try:
            value = _stand_in(dtype_for(inferred.tensor_type.elem_type))
        except Refusal:
            value = _stand_in()
        value.declared = sizes_in(inferred)
        return value

    def schema(self, node: NodeProto) -> defs.OpSchema:
        domain = domain_of(node.domain)
        opset = self.opsets.get(domain, 0)
        try:
            schema = defs.get_schema(node.op_type, opset, domain)
        except (defs.SchemaError, TypeError):
            raise Refusal("" if domain or not defs.has(str(node.op_type)) else f"not in opset {opset}") from None
        if not domain and opset < OLDEST_OPSET and defs.get_schema(node.op_type, OLDEST_OPSET).since_version > opset:
            raise Refusal(f"its version of opset {opset}")
        has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        if not has_body and (domain or node.op_type not in RULES):
            raise Refusal("")
        return schema

    def infer(self, node: NodeProto, schema: defs.OpSchema, inputs: list[Value | None]) -> Mapping[str, TypeProto]:
        """Checks a node against its schema, and finds what ONNX knows of its outputs."""
        if unknown := [attribute.name for attribute in node.attribute if attribute.name not in schema.attributes]:
            self.refuse(node, (f"the attribute {name}" for name in unknown[1:]))
            raise Refusal(f"the attribute {unknown[0]}")
        if not self.defining:
            _check_signature(node, schema, inputs)
        if node.op_type in ("Constant", "If"):
            return {}
        given = {name: value for name, value in zip(node.input, inputs, strict=True) if value}
        types = {name: _type_of(value) for name, value in given.items()}
        data = {name: numpy_helper.from_array(value.array) for name, value in given.items() if value.array is not None}
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        try:
            return onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        except _ONNX_ERRORS:
            return {}  # the runtime says better what is wrong, if anything is

    def convert(self, proto: NodeProto, schema: defs.OpSchema, inputs: list[Value | None]) -> Sequence[Value]:
        if domain_of(proto.domain) or proto.op_type not in RULES:
            types = [_type_of(value) if value else TypeProto() for value in inputs]
            function = definition_of(schema, proto, self.opsets[domain_of(proto.domain)], types)
            if function is None:
                raise Refusal("these attributes or inputs")
            return self.call(function, proto, inputs, self.defining or proto.op_type)
        node = Node(proto, schema, self)
        try:
            outputs = RULES[proto.op_type](node, *inputs)
        finally:
            self.refuse(proto, node.refused)
        self.refuse(proto, node.ignored())
        outputs = [outputs] if isinstance(outputs, Value) else outputs
        recognise(outputs[0], ROW_MEAN if _is_row_mean(node, inputs) else node.operator, inputs)
        return outputs

    def call(self, function: FunctionProto, node: NodeProto, inputs: list[Value | None], defining: str) -> list[Value]:
        given = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        body = _Scope(self.run, opsets, ChainMap(given), self.depth + 1, defining, self.taken)
        body.nodes(body_for(function, node))
        return [
            body.read(name) if wanted else _stand_in()
            for name, wanted in zip(function.output, node.output, strict=False)
        ]


def _check_signature(node: NodeProto, schema: defs.OpSchema, inputs: list[Value | None]) -> None:
    if not (
        schema.min_input <= len(inputs) <= schema.max_input
        and schema.min_output <= len(node.output) <= schema.max_output
    ):
        raise ValueError(f"it cannot have {len(inputs)} inputs and {len(node.output)} outputs")
    types = {attribute.name: attribute.type for attribute in node.attribute}
    for name, attribute in schema.attributes.items():
        if types[name] != attribute.type.value if name in types else attribute.required:  # type: ignore[attr-defined]
            raise ValueError(f"its attribute {name} is missing or of another type")
    bound: dict[str, np.dtype] = {}
    for position, value in enumerate(inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if value is None:
            if formal.option != defs.OpSchema.FormalParameterOption.Optional:
                raise ValueError(f"it lacks its input {formal.name}")
            continue
        allowed = f"tensor({TensorProto.DataType.Name(element_type(value.dtype)).lower()})" in formal.types
        if not allowed or bound.setdefault(formal.type_str, value.dtype) != value.dtype:
            raise TypeError(f"its input {formal.name} cannot be {value.dtype}, or differs in type from another")


def _opsets(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in entries}
    if opsets.get("", 0) > NEWEST_OPSET:
        raise UnsupportedError(f"the model's opset is {opsets['']}, but the newest that can be read is {NEWEST_OPSET}")
    return opsets


def _attempt(model: onnx.ModelProto, run: _Pass, given: Mapping[str, Any]) -> ImportedModel:
    scope, inputs = _Scope(run, _opsets(model.opset_import)), {}
    # An input that has an initializer is a weight, unless the user gives it.
    weights = {tensor.name for tensor in model.graph.initializer} - given.keys()
    for info in (info for info in model.graph.input if info.name not in weights):
        try:
            node, value = run.input(info, given.get(info.name))
        except Refusal as refusal:
            run.problems.add(str(refusal))
            node, value = None, _stand_in()
        scope.define(info.name, value)
        if node is not None:
            inputs[info.name] = node
    values = dict(zip((info.name for info in model.graph.output), scope.graph(model.graph), strict=True))
    outputs = {name: value.op for name, value in values.items()}
    if run.problems:
        raise UnsupportedError("cannot import the ONNX model. Hetu does not support:", run.problems)
    order = find_topo_sort(list(outputs.values()))
    run.needed |= run.sources(source for node in order for source in _computed_arguments(node))
    used = set(order)
    variables = {name: weight for name, weight in run.weights.items() if weight in used}
    return ImportedModel(inputs, outputs, variables, {name: value.dtype for name, value in values.items()})


def import_graph(
    model: onnx.ModelProto,
    path: Path | None,
    given: Mapping[str, Any],
    trainable: bool | Callable[[str], bool],
    buffers: Collection[str] | None,
) -> ImportedModel:
    """`given` has a node or an array for some of the inputs. External data is found beside `path`."""
    if fault := header_fault(model):
        raise HetuValueError(f"cannot import the ONNX model: {fault}")
    names = [info.name for info in model.graph.input]
    if strangers := [name for name in given if name not in names]:
        raise HetuValueError(f"the model has no input {strangers[0]!r}. Its inputs are {names}")
    graphs = [model.graph, *(attribute.g for node in all_nodes(model.graph.node) for attribute in node.attribute)]
    if strangers := sorted({*(buffers or ())} - {tensor.name for graph in graphs for tensor in graph.initializer}):
        raise HetuValueError(f"buffers names {strangers[0]!r}, but the model has no such initializer")
    kept = Buffers(model, buffers, lambda tensor: read_tensor(tensor, dtype_for(tensor.data_type), path))

    def trains(name: str, array: Array) -> bool:
        if kept.is_certain(name):
            return False
        return bool(trainable(name) if callable(trainable) else trainable and not kept.is_likely(name, array))

    fixed: set[str] = set()
    while True:
        run = _Pass(model, path, trains, fixed)
        try:
            imported = _attempt(model, run, given)
        except (UnicodeError, TypeError, OverflowError) as error:
            if isinstance(error, HetuError):
                raise
            raise HetuValueError(f"the ONNX model is corrupt: {error}") from error
        if fed := run.needed & imported.inputs.keys():
            raise ValuesNeeded(fed)
        if run.needed <= fixed:
            return imported
        fixed |= run.needed


def _is_row_mean(node: Node, operands: Sequence[Value | None]) -> bool:
    if node.operator != "ReduceMean" or not node["keepdims"]:
        return False
    x, given = [*operands, None][:2]
    axes = node.get("axes") if given is None else None if given.array is None else given.array.tolist()
    return axes == [-1] or (x is not None and x.sizes is not None and axes == [x.rank - 1])
