"""Narrower weights for a trained graph."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from .. import _core
from .._arguments import instance, refuse
from ..graph._node import Op, handle_of, handles_of, nodes_of
from ..graph._variable import PlaceholderOp

Exceptions: TypeAlias = Mapping[Op, str | None] | None


def weight_format(name: object) -> _core.WeightFormat:
    formats = _core.WeightFormat.__members__
    if not isinstance(name, str) or name not in formats:
        refuse(name, "the weights' format", f"one of {', '.join(map(repr, formats))}")
    return formats[name]


def quantization_of(weights: str, exceptions: Exceptions, round_inputs: bool) -> _core.Quantization:
    given = {} if exceptions is None else instance(exceptions, Mapping, "exceptions")  # type: ignore[type-abstract]
    listed = [
        (handle_of(variable, "each key of exceptions"), None if name is None else weight_format(name))
        for variable, name in given.items()
    ]
    return _core.Quantization(weight_format(weights), listed, bool(round_inputs))


def quantize_frozen(
    nodes: Op | Sequence[Op], weights: str = "int4", *, exceptions: Exceptions = None, round_inputs: bool = True
) -> list[Op]:
    """`nodes` made anew, with narrow copies of their frozen weights, as for QLoRA. Gradients pass through those.

    The copies are of the values that the weights start from. Inputs and all other variables are those of the old graph.
    The options are those of `Executor.quantize`.
    """
    wanted = nodes_of(nodes, "nodes")
    made: dict[int, Op] = {}
    pending = list(wanted)
    while pending:
        node = pending.pop()
        if node.id not in made:
            made[node.id] = node
            pending += node.inputs
    trained: dict[Op, str | None] = {
        node: None for node in made.values() if isinstance(node, PlaceholderOp) and node.trainable
    }
    quantization = quantization_of(weights, {**trained, **(exceptions or {})}, round_inputs)
    results = _core.quantize_frozen(handles_of(wanted), quantization)
    for handle in _core.topological_order(results):
        if handle.id not in made:
            kind = PlaceholderOp if handle.operator_name == "variable" else Op
            made[handle.id] = kind(handle, [made[each.id] for each in handle.inputs], None)
    return [made[handle.id] for handle in results]
