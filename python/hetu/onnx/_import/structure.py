"""The form of an ONNX graph: the order of its nodes, and the functions that they call."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs

from ...errors import HetuValueError

MOST_NODES = 1_000_000
DEEPEST = 32

FunctionKey: TypeAlias = tuple[str, str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def key_of(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their subgraphs."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        pending.extend(inner for attribute in node.attribute for inner in attribute.g.node)


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """Each after those that it reads from."""
    makers = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    sources = {
        position: {makers[name] for inner in all_nodes([node]) for name in inner.input if name in makers}
        for position, node in enumerate(nodes)
    }
    if all(source < position for position in sources for source in sources[position]):
        return nodes
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        names = [next(filter(None, nodes[position].output)) for position in error.args[1][:10]]
        raise HetuValueError(f"the ONNX graph has a cycle, through {' -> '.join(map(repr, names))}") from None


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    """The model's own functions, once it is sure that expanding them ends, and soon."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    calls = {key: [key_of(node) for node in all_nodes(function.node)] for key, function in functions.items()}
    sizes: dict[FunctionKey, int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = min(1 + sum(sizes[callee] for callee in calls.get(key, [])), MOST_NODES + 1)
    except graphlib.CycleError as error:
        raise HetuValueError(f"the ONNX function {error.args[1][0][1]!r} calls itself, in a cycle") from None
    if sum(sizes.get(key_of(node), 1) for node in all_nodes(model.graph.node)) > MOST_NODES:
        raise HetuValueError(f"the ONNX graph has more than {MOST_NODES} nodes, counting those of its functions")
    return functions


def definition_of(schema: defs.OpSchema, node: NodeProto, opset: int, types: list[TypeProto]) -> FunctionProto | None:
    """The body with which ONNX itself defines an operator, if it has one."""
    plain, contextual = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not plain and not contextual:
        return None
    version = max((version for version in plain or contextual if version <= opset), default=min(plain or contextual))
    if plain:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        context = node.SerializeToString(), [given.SerializeToString() for given in types]
        body = schema.get_context_dependent_function_with_opset_version(version, *context)  # type: ignore[attr-defined]
    function = FunctionProto.FromString(body)
    function.attribute_proto.extend(
        item.default_value for item in schema.attributes.values() if item.default_value.type
    )
    return function if function.node else None


def body_for(function: FunctionProto, call: NodeProto) -> Sequence[NodeProto]:
    """The nodes of `function`, with the attributes of `call`, and without the inputs that it leaves out."""
    given: Mapping[str, AttributeProto] = {item.name: item for item in [*function.attribute_proto, *call.attribute]}
    absent = {name for position, name in enumerate(function.input) if not any(call.input[position : position + 1])}
    copy = FunctionProto()
    copy.CopyFrom(function)
    for node in list(all_nodes(copy.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for position, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given and reference:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                del node.attribute[position]
    return list(copy.node)
