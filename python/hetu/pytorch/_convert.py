"""Builds nodes for a graph of ATen's operators."""

import operator
import os
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils import _pytree

from .._caller import at_line
from .._frontend.errors import Refusal, UnsupportedError
from .._frontend.values import Value
from ..errors import HetuError
from ._rules import rule_for
from ._rules.table import Call, dtype_for
from ._sizes import SYMBOLIC, Symbols, fixed_sizes

_FRAME = re.compile(r'File "(.+)", line (\d+)')
LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")

_REFUSED = object()  # stands for a result that could not be made


def line_of(node: Node) -> tuple[str, int] | None:
    """The innermost line outside PyTorch."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return next(((file, int(line)) for file, line in reversed(frames) if not file.startswith(LIBRARIES)), None)


def _place_of(node: Node) -> str:
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    path, kind = modules[-1] if modules else ("", "")
    path, kind = path.removeprefix("module").removeprefix("."), getattr(kind, "__name__", kind).rpartition(".")[2]
    line = line_of(node)
    module = f'in "{path}" ({kind})' if path else "in the module itself"
    return f"{module}, at {os.path.basename(line[0])}:{line[1]}" if line else module


def _arguments_of(node: Node) -> list[Any]:
    """All of them, in the order of the operator's schema."""
    later = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in later)]


class Converter:
    """`in_training` says that only runs in training mode will hold the nodes."""

    def __init__(self, symbols: Symbols, in_training: bool) -> None:
        self.symbols, self.in_training = symbols, in_training
        self.values: dict[Node, Any] = {}
        self.problems: dict[str, list[str]] = {}

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """The graph's outputs. If it cannot make them, one error lists all that stands in the way."""
        self.values |= dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node, value in self.values.items():
            if isinstance(value, Value) and isinstance(node.meta.get("val"), torch.Tensor):
                value.declared = fixed_sizes(node.meta["val"].shape)
        for node in graph.nodes:
            if node.op == "call_function":
                self.values[node] = self._attempt(node)
        if self.problems:
            more = {what: f", and {len(at) - 1} more times" * (len(at) > 1) for what, at in self.problems.items()}
            listed = [f"{what}: {places[0]}{more[what]}" for what, places in self.problems.items()]
            raise UnsupportedError("cannot convert the PyTorch module. Hetu has no counterpart of:", listed)
        return list(self._given(graph.output_node().args[0]))

    def _given(self, arguments: Any) -> Any:
        return torch.fx.node.map_arg(arguments, self.value_of)

    def value_of(self, node: Node) -> Any:
        meta = node.meta.get("val")
        return self.symbols.number(meta) if isinstance(meta, SYMBOLIC) else self.values.get(node)

    def _attempt(self, node: Node) -> Any:
        try:
            with at_line(line_of(node)):
                return self._convert(node)
        except (Refusal, HetuError) as error:
            name = str(getattr(node.target, "overloadpacket", node.target))
            reason = str(error).rpartition("): ")[2] if isinstance(error, HetuError) else str(error)
            self.problems.setdefault(f"{name} with {reason}" if reason else name, []).append(_place_of(node))
            return _REFUSED

    def _convert(self, node: Node) -> Any:
        meta = node.meta.get("val")
        is_operator = isinstance(node.target, torch._ops.OpOverload)
        if isinstance(meta, (*SYMBOLIC, int, float)) and not is_operator and node.target is not operator.getitem:
            return meta
        if node.target is operator.getitem:
            results = self.values[node.args[0]]
            return results if results is _REFUSED else results[node.args[1]]
        if str(node.target).startswith(("aten._assert", "aten.sym_constrain_range")):
            return None  # What tracing has assumed is checked on the inputs.
        rule = rule_for(node.target) if is_operator else None
        if rule is None:
            raise Refusal()
        if any(self.values.get(source) is _REFUSED for source in node.all_input_nodes):
            return _REFUSED
        for tensor in filter(torch.is_tensor, _pytree.tree_leaves(meta)):
            if not all(isinstance(size, int) or self.symbols.knows(size.node.expr) for size in tensor.shape):
                raise Refusal("a size that depends on data")
        sources = _arguments_of(node)
        results = rule(Call(node, sources, self.symbols, self.in_training, self.values), *self._given(sources))
        if isinstance(meta, list | tuple):
            return [self._typed(result, each) for result, each in zip(results, meta, strict=False)]
        return self._typed(results, meta)

    @staticmethod
    def _typed(value: Any, meta: Any) -> Any:
        if not isinstance(value, Value) or not isinstance(meta, torch.Tensor):
            return value
        # The classic constructors make a vector of a scalar.
        value = value if meta.ndim or value.op.shape == () else value.reshape([])
        sizes, own = fixed_sizes(meta.shape), value.op.shape
        if own is not None and not (
            len(own) == len(sizes) and all(None in pair or pair[0] == pair[1] for pair in zip(own, sizes, strict=True))
        ):
            raise Refusal(f"a result of shape {tuple(sizes)}")
        value = value.cast(dtype_for(meta.dtype))
        value.declared = sizes
        return value
