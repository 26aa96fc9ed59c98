"""The node class, and how the constructors make one."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from .. import _core
from .._arguments import Integers, Number, integer, integers, is_number, listed, refuse, scalar, text
from .._attributes import Guarded
from .._caller import user_line
from .._device import DLContext, to_device
from ..arrays._tensors import Array, from_dtype, to_tensor
from ..errors import HetuError, HetuTypeError, HetuValueError
from ._array_methods import ArrayMethods
from ._placement import DeviceGroup, Placement, group_for

Ctx: TypeAlias = "Placement | None"
Operand: TypeAlias = "Op | Number | Array"
Sizes: TypeAlias = "Integers | Op | Sequence[int | Op]"
Attribute: TypeAlias = "int | float | str | tuple[int, ...] | _core.DType | Op | None"

# These read a uint64's bits, so a number from 2 ** 63 on stays exact for them.
_TAKE_UNSIGNED = "equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor"


class Op(ArrayMethods, Guarded):
    """One value of a graph. Nodes never change.

    They have the operators `+ - * / // % @ ** == != < <= > >= & | ^ ~ << >>`, unary minus, `abs`, NumPy's indexing and
    its common methods. An operand may be a number or a NumPy array.
    A node has no truth value, but `a == b` and `a != b` of two nodes have: whether they are the same node.
    """

    # NumPy then leaves `scalar * node` to us; and indexing must not make a node an endless sequence.
    __array_ufunc__ = None
    __iter__ = None
    __hash__ = object.__hash__

    _observer: ClassVar["Callable[[Op], None] | None"] = None  # lets hetu.static see each new node
    _truth: bool | None = None

    _holds_strings = False  # since `hash_strings_op` reads it

    def __init__(self, handle: _core.Node, inputs: list["Op"], raw_ctx: DeviceGroup | None) -> None:
        self.handle = handle
        self.inputs = inputs
        self.raw_ctx = raw_ctx
        if Op._observer is not None:
            Op._observer(self)

    @property
    def id(self) -> int:
        """Counts the nodes of the process in creation order."""
        return self.handle.id

    @property
    def name(self) -> str:
        """A variable's given name, or else `op_type` and `id`."""
        return self.handle.name

    @property
    def op_type(self) -> str:
        return self.handle.op_type

    @property
    def operator_name(self) -> str:
        """The operator's name in the runtime's registry, and in errors."""
        return self.handle.operator_name

    @property
    def desc(self) -> str:
        return f"{self.name}({', '.join(node.name for node in self.inputs)})"

    @property
    def shape(self) -> tuple[Any, ...] | None:
        """It has None for a size that each run decides, and is None if it depends on a feed with no declared shape."""
        return self.handle.shape

    @property
    def ndim(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def dtype(self) -> Any:
        """A NumPy dtype, "bfloat16", or None while it is unknown. A feed with only a shape is taken for float32."""
        return None if self.handle.dtype is None else from_dtype(self.handle.dtype)

    @property
    def ctx(self) -> DLContext | None:
        """The node's own device. With none, it runs on the Executor's."""
        return None if self.raw_ctx is None else self.raw_ctx.local_device

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        shape = "" if self.shape is None else f" of shape {self.shape}"
        device = "" if self.raw_ctx is None else f" on {self.ctx or self.raw_ctx}"
        return f"<{self.op_type} {self.name!r}{shape}{device} from {self.handle.site}>"

    def _apply(self, operator: str, /, **attributes: Attribute) -> "Op":
        return apply(operator, None, [self], **attributes)

    def _combine(self, operator: str, a: Any, b: Any) -> "Op":
        return apply_binary(operator, None, a, b)

    def _sizes(self, value: Any, name: str) -> "tuple[int, ...] | Op":
        return sizes(value, name, None)

    def __matmul__(self, other: "Op | Array") -> "Op":
        return apply("dot", None, [self, beside(other, self, None)])

    def __rmatmul__(self, other: "Op | Array") -> "Op":
        return apply("dot", None, [beside(other, self, None), self])

    def __eq__(self, other: object) -> Any:
        return _equality("equal", self, other, self is other)

    def __ne__(self, other: object) -> Any:
        return _equality("not_equal", self, other, self is not other)

    def __bool__(self) -> bool:
        if (truth := object.__getattribute__(self, "_truth")) is not None:  # It must not wake an _Equality.
            return bool(truth)
        raise HetuTypeError(
            f'"{self.name}" has no value until it runs, so it is neither true nor false. Choose by it with ht.where_op '
            "or ht.cond, join masks with & and |, and test for a missing node with `is None`"
        )

    def __getitem__(self, index: Any) -> "Op":
        entries = index if isinstance(index, tuple) else (index,)
        kinds, starts, stops, steps = zip(*map(_index_entry, entries), strict=True) if entries else [()] * 4
        arrays = [_index_array(entry) for entry in entries if _is_array(entry)]
        bounds = {"starts": sizes(starts, "the index", None), "stops": sizes(stops, "the index", None)}
        return apply("index", None, [self, *arrays], kinds=kinds, steps=sizes(steps, "the index", None), **bounds)


class _Equality(Op):
    """`a == b` or `a != b` of two nodes, which enters the graph only when it is used as a node.

    Searching a list of nodes makes many of these, also of shapes that do not broadcast, and asks only for their truth.
    """

    def __init__(self, truth: bool, make: Callable[[], tuple[_core.Node, list[Op], DeviceGroup | None]]) -> None:
        self._truth, self._make = truth, make
        _unused.equalities[id(self)] = self

    def __getattribute__(self, name: str) -> Any:
        parts = object.__getattribute__(self, "_make")()
        _unused.equalities.pop(id(self), None)
        self.__class__ = Op  # type: ignore[assignment]
        del self._make
        Op.__init__(self, *parts)
        return getattr(self, name)


class _Unused(threading.local):
    def __init__(self) -> None:
        self.equalities: WeakValueDictionary[int, Op] = WeakValueDictionary()


_unused = _Unused()


def enter_equalities() -> None:
    """Before a branch or a loop is traced, which would otherwise own those that it is the first to use."""
    for equality in list(_unused.equalities.values()):
        with contextlib.suppress(HetuError):  # Whoever uses it as a node gets the error.
            handle_of(equality, "an equality")


def _equality(operator: str, a: Op, b: object, truth: bool) -> Any:
    if isinstance(b, Op):
        site, group = site_for(None)
        return _Equality(truth, lambda: (_core.apply_operator(operator, [a.handle, b.handle], {}, site), [a, b], group))
    # A list of numbers is refused, or else Python would answer for all its elements with one False.
    first = b
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return apply_binary(operator, None, a, b) if is_number(first) or hasattr(b, "__array__") else NotImplemented


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Op | list) or (isinstance(entry, np.ndarray) and entry.ndim > 0)


def _index_array(entry: Any) -> Op:
    if isinstance(entry, Op):
        return entry
    return constant(entry if len(entry) else np.zeros(np.shape(entry), np.int64), None)


def _index_entry(entry: Any) -> tuple[int, Any, Any, Any]:
    """The kind, which `Index::Kind` numbers, the start, the stop and the step."""
    far = 2**62
    if entry is None or entry is Ellipsis or _is_array(entry):
        return 2 if entry is None else 3 if entry is Ellipsis else 4, 0, 0, 1
    if isinstance(entry, bool):
        refuse(entry, "an index", "an integer, a slice, None, ..., or integers in a node or an array")
    if not isinstance(entry, slice):
        return 0, integer(entry, "an index"), 0, 1
    step = 1 if entry.step is None else integer(entry.step, "a slice's step")
    ends = (-far, far) if step > 0 else (far, -far)
    start, stop = (
        end if n is None else n if isinstance(n, Op) else max(-far, min(far, integer(n, "a slice's bound")))
        for n, end in zip((entry.start, entry.stop), ends, strict=True)
    )
    return 1, start, stop, step


def handle_of(node: object, name: str) -> _core.Node:
    if not isinstance(node, Op):
        refuse(node, name, "a node (for data, make one with ht.Variable)")
    return node.handle


def nodes_of(nodes: object, name: str) -> list[Op]:
    """A checked list of nodes. A lone node is a list of one."""
    items = [nodes] if isinstance(nodes, Op) else listed(nodes, name)
    for item in items:
        handle_of(item, f"each item of {name}")
    return items


def node_or_number(node: Op | None, node_name: str, value: Number | None, name: str) -> Op | float | None:
    """An operand that either of two arguments may give."""
    if node is None:
        return None if value is None else scalar(value, name)
    if value is not None:
        raise HetuValueError(f"both {node_name} and {name} are given; give one")
    handle_of(node, node_name)
    return node


def handles_of(nodes: Iterable[Op]) -> list[_core.Node]:
    return [node.handle for node in nodes]


def site_for(ctx: Ctx) -> tuple[_core.Site, DeviceGroup | None]:
    """The user's line and the device, and the group that a new node belongs to."""
    group = group_for(ctx)
    device = None if group is None else group.local_device
    file, line = user_line()
    site = _core.Site(text(file, "the file"), line, None if device is None else to_device(device))
    return site if group is None or device is not None else _core.placed_site(site, group.placement), group


def build(constructor: Callable[..., _core.Node], ctx: Ctx, inputs: list[Op], *arguments: object) -> Op:
    site, group = site_for(ctx)
    handles = [handle_of(node, f"an input of {constructor.__name__}") for node in inputs]
    return Op(constructor(*handles, *arguments, site), inputs, group)


def apply(operator: str, ctx: Ctx, operands: Sequence[Op], /, **attributes: Attribute) -> Op:
    """A node of any operator, as its signature in the runtime has it. An attribute that is None keeps its default."""
    site, group = site_for(ctx)
    inputs = list(operands)
    handles = [handle_of(node, f"an input of {operator}") for node in inputs]
    arguments: dict[str, Any] = {}
    for name, value in attributes.items():
        if isinstance(value, Op):
            inputs.append(value)
            arguments[name] = value.handle
        elif value is not None:
            arguments[name] = value
    return Op(_core.apply_operator(operator, handles, arguments, site), inputs, group)


def results_of(node: Op) -> list[Op]:
    """The node, and the further results of its operator."""
    further = _core.results_of(node.handle, node.handle.site)[1:]
    return [node, *(Op(handle, node.inputs, node.raw_ctx) for handle in further)]


def apply_binary(operator: str, ctx: Ctx, a: Any, b: Any, **attributes: Attribute) -> Op:
    """Either operand may be a number or a NumPy array."""
    node, other, first = (b, a, True) if isinstance(b, Op) and not isinstance(a, Op) else (a, b, False)
    if isinstance(other, int | np.uint64) and 2**63 <= int(other) < 2**64 and operator in _TAKE_UNSIGNED:
        other = constant(np.uint64(other), ctx)
    if is_number(other):
        value = scalar(other, f"an operand of {operator}")
        if isinstance(value, float) and isinstance(other, int | np.integer):
            attributes["past_int64"] = True
        return apply(operator, ctx, [node], constant=value, constant_first=first, **attributes)
    other = beside(other, node, ctx)
    return apply(operator, ctx, [other, node] if first else [node, other], **attributes)


def constant(value: Any, ctx: Ctx) -> Op:
    """An array, with its shape and dtype, as part of the graph. The runtime can use a small one as sizes."""
    tensor = to_tensor(value, "an array")
    array = tensor.numpy()
    if array.size > _core.MAX_RANK:
        site, group = site_for(ctx)
        return Op(_core.constant_op(tensor, site), [], group)
    bits = array.astype(np.float64).view(np.int64) if array.dtype.kind == "f" else array.astype(np.int64)
    return apply("constant", ctx, [], values=tuple(bits.ravel().tolist()), shape=array.shape, dtype=tensor.dtype)


def beside(operand: Any, node: Any, ctx: Ctx) -> Any:
    """A node for a NumPy array. One of floats takes the dtype that a Python float would beside `node`."""
    if not isinstance(operand, np.ndarray) or not isinstance(node, Op):
        return operand
    made = constant(operand, ctx)
    return apply("cast_like", ctx, [made, apply("div", ctx, [node], constant=1)]) if operand.dtype.kind == "f" else made


def size_of(value: Any, name: str) -> int | Op:
    return value if isinstance(value, Op) else integer(value, name)


def sizes(value: Any, name: str, ctx: Ctx) -> tuple[int, ...] | Op:
    """One size for each axis. Any of them may be a node, and so may all of them."""
    if isinstance(value, Op):
        return value
    if isinstance(value, list | tuple) and any(item is None for item in value):
        raise HetuTypeError(f"{name} holds None. For a size that each run decides, use x.size(axis)")
    if not isinstance(value, list | tuple) or not any(isinstance(item, Op) for item in value):
        return integers(value, name)
    parts = [
        apply("array_reshape", ctx, [item], shape=(1,))
        if isinstance(item, Op)
        else constant([integer(item, name)], ctx)
        for item in value
    ]
    return apply("concat", ctx, parts)


def find_topo_sort(node_list: Sequence[Op]) -> list[Op]:
    """Every node that `node_list` depends on, each after its inputs, depth first."""
    order: list[Op] = []
    seen: set[Op] = set()
    pending = [(node, False) for node in reversed(node_list)]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending.extend((source, False) for source in reversed(node.inputs))
    return order
