"""Hetu as a back end of `torch.compile`. PyTorch traces both passes, and each becomes a graph with its own executor."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from .. import _core
from .._device import cpu, gpu
from .._frontend.dtypes import INT64
from .._frontend.values import Value, holder
from ..graph._node import Op
from ..graph._variable import Variable
from ..runtime._executor import Executor
from . import _decompositions
from ._convert import Converter
from ._module import constant_node
from ._rules.gradients import drop_unread
from ._rules.table import as_value, dtype_for, size_of
from ._sizes import Symbols, expression_of, fixed_sizes

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")


def _memory_order(fake: Any) -> list[int]:
    """Its axes, from the outermost in memory to the innermost."""
    strides = [size if isinstance(size, int) else size.node.hint or 0 for size in fake.stride()]
    sizes = fixed_sizes(fake.shape)
    moving = [axis for axis in range(fake.ndim) if sizes[axis] != 1 and strides[axis] != 0]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(by_stride) if axis in moving else axis for axis in range(fake.ndim)]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _is_view(node: Node) -> bool:
    """One that PyTorch can make of a result, whatever the sizes, and with no copy."""
    aten = torch.ops.aten
    return node.target in (aten.permute.default, aten.unsqueeze.default, aten.alias.default, aten.detach.default)


class CompiledGraph:
    """Feeds and results are shared with PyTorch, and have the order of axes in memory that it has traced."""

    def __init__(self, module: GraphModule, example: Sequence[Any]) -> None:
        self._boxed_call = True  # PyTorch then passes one list, which it lets us empty.
        graph = module.graph
        self._placeholders = graph.find_nodes(op="placeholder")
        self._outputs = list(graph.output_node().args[0])
        self._feeds: list[tuple[int, Op, list[int] | None]] = []
        symbols = Symbols()
        inputs = [self._input(position, symbols) for position in range(len(self._placeholders))]
        for position, node in enumerate(self._placeholders):
            self._bind_number(position, node.meta.get("val"), symbols)
        converter = Converter(symbols, in_training=True)
        for node in graph.find_nodes(op="get_attr"):
            if torch.is_tensor(tensor := getattr(module, node.target)):
                with unset_fake_temporarily():
                    converter.values[node] = Value(constant_node(tensor), dtype_for(tensor.dtype)).reshape(tensor.shape)
        converter.run(graph, inputs)
        bases = (self._base_of(output) for output in self._outputs if isinstance(output, Node))
        self._computed = list(dict.fromkeys(base for base in bases if base.op != "placeholder"))
        fetches = [self._fetch(node, converter.value_of(node)) for node in self._computed]
        fakes = [node.meta.get("val") for node in graph.nodes]
        gpus = [fake.device for fake in fakes if torch.is_tensor(fake) and fake.device.type == "cuda"]
        context = gpu(gpus[0].index or 0) if gpus else cpu(0)
        self._executor = Executor(fetches, ctx=context, seed=0, amp=_precision_of(graph)) if fetches else None
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            and "attention" not in str(node.target)
            for node in graph.nodes
        )

    def _input(self, position: int, symbols: Symbols) -> Value | None:
        node = self._placeholders[position]
        if not torch.is_tensor(fake := node.meta.get("val")):
            return None
        order, dtype, sizes = _memory_order(fake), dtype_for(fake.dtype), fixed_sizes(fake.shape)
        fed = Variable(node.name, dtype=holder(dtype).name, shape=[sizes[axis] for axis in order])
        self._feeds.append((position, fed, order))
        x = Value(fed, dtype).reshape([]) if not order else Value(fed, dtype)
        x = x if order == sorted(order) else x.transpose(_inverse(order))
        x.declared = sizes
        for axis, size in enumerate(fake.shape):
            if not symbols.knows(expression_of(size)):
                symbols.assume(expression_of(size), size_of(x, axis))  # type: ignore[arg-type]
        return x

    def _bind_number(self, position: int, number: Any, symbols: Symbols) -> None:
        """An integer that is no tensor's size arrives as that of an empty one, so that it can shape others."""
        if isinstance(number, torch.SymInt) and not symbols.knows(expression_of(number)):
            fed = Variable(self._placeholders[position].name, shape=[0, None, None])
            self._feeds.append((position, fed, None))
            symbols.assume(expression_of(number), Value(fed.size(1) - fed.size(2), INT64))

    @staticmethod
    def _base_of(node: Node) -> Node:
        while _is_view(node):
            node = node.args[0]
        return node

    @staticmethod
    def _fetch(node: Node, value: Any) -> Op:
        fake = node.meta["val"]
        if not torch.is_tensor(fake):
            return (value if isinstance(value, Value) else as_value(value, INT64)).op
        return value.transpose(_memory_order(fake)).op if fake.ndim > 1 else value.op  # type: ignore[no-any-return]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        known = dict(zip(self._placeholders, inputs, strict=True))
        feeds = {fed: _shared(inputs[position], order) for position, fed, order in self._feeds}
        inputs.clear()
        if self._executor is not None:
            if self._draws:  # so that torch.manual_seed decides, and activation checkpointing draws the same again
                _core.set_random_steps(self._executor.config._state, int(torch.randint(2**52, ())))
            for node, result in zip(self._computed, self._executor.run(feed_dict=feeds, training=True), strict=True):
                known[node] = _as_traced(torch.from_dlpack(result), node.meta["val"])
        return [_viewed(output, known) for output in self._outputs]


def _shared(value: Any, order: list[int] | None) -> Any:
    if order is None:
        return torch.empty(0, max(value, 0), max(-value, 0))
    return value.detach().permute(order).contiguous()


def _as_traced(tensor: Any, fake: Any) -> Any:
    if not torch.is_tensor(fake):
        return tensor.item()
    tensor = tensor.permute(_inverse(_memory_order(fake))) if fake.ndim else tensor.reshape(())
    return tensor.to(fake.device, fake.dtype)


def _viewed(output: Any, known: dict[Node, Any]) -> Any:
    if not isinstance(output, Node):
        return output
    return known[output] if output in known else output.target(_viewed(output.args[0], known), *output.args[1:])


def _precision_of(graph: Any) -> str | None:
    """Under autocast all products are in half precision, and then Hetu may multiply in that too."""
    products = [node for node in graph.nodes if getattr(node.target, "__name__", "").partition(".")[0] in _PRODUCTS]
    factors = [node.all_input_nodes[-1].meta["val"] for node in products]
    summing = [fake for fake in factors if fixed_sizes(fake.shape)[-2:-1] != [1] or fake.ndim > 3]
    return "bf16" if {fake.dtype for fake in summing} == {torch.bfloat16} else None


def _partition(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    drop_unread(joint)
    return min_cut_rematerialization_partition(joint, *arguments, **options)


def compile_backend(module: GraphModule, example: Sequence[Any]) -> Callable[..., Any]:
    """What `torch.compile(module, backend="hetu")` calls for each graph that it has captured."""
    compiler = aot_autograd(
        fw_compiler=CompiledGraph, partition_fn=_partition, decompositions=_decompositions.for_compile()
    )
    return compiler(module, example)  # type: ignore[no-any-return]
