"""The node class, and how the constructors make one."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

from .. import _core
from .._arguments import Number, integer, is_number, listed, number, refuse, text
from .._caller import user_line
from .._device import DLContext, to_device
from ..errors import HetuError, HetuTypeError, HetuValueError
from ._placement import DeviceGroup, Placement, group_for

Ctx: TypeAlias = "Placement | None"
Operand: TypeAlias = "Op | Number"


class Op:
    """One value of a graph. Nodes never change.

    They have the operators `+ - * / // % @ ** == != < <= > >= & | ^ ~`, unary minus, `abs`, and NumPy's basic indexing.
    A node has no truth value, but `a == b` and `a != b` of two nodes have: whether they are the same node.
    """

    # NumPy then leaves `scalar * node` to us; and indexing must not make a node an endless sequence.
    __array_ufunc__ = None
    __iter__ = None
    __hash__ = object.__hash__

    _observer: ClassVar["Callable[[Op], None] | None"] = None  # lets hetu.static see each new node
    _truth: bool | None = None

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
    def shape(self) -> tuple[int, ...] | None:
        """None if it depends on a feed."""
        return self.handle.shape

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

    def __add__(self, other: Operand) -> "Op":
        return build_binary(_core.add_op, None, self, other)

    def __radd__(self, other: Number) -> "Op":
        return build_binary(_core.add_op, None, other, self)

    def __sub__(self, other: Operand) -> "Op":
        return build_binary(_core.minus_op, None, self, other)

    def __rsub__(self, other: Number) -> "Op":
        return build_binary(_core.minus_op, None, other, self)

    def __mul__(self, other: Operand) -> "Op":
        return build_binary(_core.mul_op, None, self, other)

    def __rmul__(self, other: Number) -> "Op":
        return build_binary(_core.mul_op, None, other, self)

    def __truediv__(self, other: Operand) -> "Op":
        return build_binary(_core.div_op, None, self, other)

    def __rtruediv__(self, other: Number) -> "Op":
        return build_binary(_core.div_op, None, other, self)

    def __floordiv__(self, other: Operand) -> "Op":
        return build_binary(_core.floor_div_op, None, self, other)

    def __rfloordiv__(self, other: Number) -> "Op":
        return build_binary(_core.floor_div_op, None, other, self)

    def __mod__(self, other: Operand) -> "Op":
        return build_binary(_core.mod_op, None, self, other)

    def __rmod__(self, other: Number) -> "Op":
        return build_binary(_core.mod_op, None, other, self)

    def __pow__(self, other: Operand) -> "Op":
        return build_binary(_core.pow_elementwise_op, None, self, other)

    def __rpow__(self, other: Number) -> "Op":
        return build_binary(_core.pow_elementwise_op, None, other, self)

    def __matmul__(self, other: "Op") -> "Op":
        return build(_core.dot_op, None, [self, other])

    def __rmatmul__(self, other: "Op") -> "Op":
        return build(_core.dot_op, None, [other, self])

    def __neg__(self) -> "Op":
        return build(_core.opposite_op, None, [self])

    def __abs__(self) -> "Op":
        return build(_core.abs_op, None, [self])

    def __and__(self, other: Operand) -> "Op":
        return build_binary(_core.bitwise_and_op, None, self, other)

    def __or__(self, other: Operand) -> "Op":
        return build_binary(_core.bitwise_or_op, None, self, other)

    def __xor__(self, other: Operand) -> "Op":
        return build_binary(_core.bitwise_xor_op, None, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> "Op":
        return build(_core.bitwise_not_op, None, [self])

    def __lt__(self, other: Operand) -> "Op":
        return Op(*_comparison(_core.less_op, self, other, *site_for(None)))

    def __le__(self, other: Operand) -> "Op":
        return Op(*_comparison(_core.less_equal_op, self, other, *site_for(None)))

    def __gt__(self, other: Operand) -> "Op":
        return Op(*_comparison(_core.greater_op, self, other, *site_for(None)))

    def __ge__(self, other: Operand) -> "Op":
        return Op(*_comparison(_core.greater_equal_op, self, other, *site_for(None)))

    def __eq__(self, other: object) -> Any:
        return _equality(_core.equal_op, self, other, self is other)

    def __ne__(self, other: object) -> Any:
        return _equality(_core.not_equal_op, self, other, self is not other)

    def __bool__(self) -> bool:
        if (truth := object.__getattribute__(self, "_truth")) is not None:  # It must not wake an _Equality.
            return bool(truth)
        raise HetuTypeError(
            f'"{self.name}" has no value until it runs, so it is neither true nor false. Choose by it with ht.where_op '
            "or ht.cond, join masks with & and |, and test for a missing node with `is None`"
        )

    def __getitem__(self, index: Any) -> "Op":
        entries = index if isinstance(index, tuple) else (index,)
        return build(_core.index_op, None, [self], [_index_entry(entry) for entry in entries])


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


def _comparison(
    compare: Callable[..., _core.Node], a: Op, b: Any, site: _core.Site, group: DeviceGroup | None
) -> tuple[_core.Node, list[Op], DeviceGroup | None]:
    """The arguments of an `Op` of bools."""
    name = f"an operand of {compare.__name__}"
    second = number(b, name) if is_number(b) else handle_of(b, name)
    if isinstance(b, Integral) and abs(int(b)) < 2**64 and second != int(b):
        raise HetuValueError(f"a float64 does not hold {b}. Compare with an int64 ht.Variable of that value")
    ones_and_zeros = Op(compare(a.handle, second, site), [a, b] if isinstance(b, Op) else [a], group)
    return _core.cast_op(ones_and_zeros.handle, _core.DType.bool, site), [ones_and_zeros], group


def _equality(compare: Callable[..., _core.Node], a: Op, b: object, truth: bool) -> Any:
    if isinstance(b, Op):
        return _Equality(truth, partial(_comparison, compare, a, b, *site_for(None)))
    # An array or a list of numbers is refused, or else Python would answer for all its elements with one False.
    first = b
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if is_number(first) or hasattr(b, "__array__"):
        return Op(*_comparison(compare, a, b, *site_for(None)))
    return NotImplemented


def _index_entry(entry: Any) -> _core.Index:
    if entry is None:
        return _core.Index(_core.IndexKind.NEW_AXIS)
    if entry is Ellipsis:
        return _core.Index(_core.IndexKind.ELLIPSIS)
    if isinstance(entry, bool):
        refuse(entry, "an index", "an integer, a slice, None or ...")
    if not isinstance(entry, slice):
        return _core.Index(_core.IndexKind.POSITION, integer(entry, "an index"))
    start, stop, step = (
        n if n is None else integer(n, "a slice's bound") for n in (entry.start, entry.stop, entry.step)
    )
    return _core.Index(_core.IndexKind.RANGE, start, stop, 1 if step is None else step)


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


def node_or_number(node: Op | None, node_name: str, value: Number | None, name: str) -> _core.Node | float | None:
    """An operand that either of two arguments may give."""
    if node is None:
        return None if value is None else number(value, name)
    if value is not None:
        raise HetuValueError(f"both {node_name} and {name} are given; give one")
    return handle_of(node, node_name)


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


def build_binary(constructor: Callable[..., _core.Node], ctx: Ctx, a: Operand, b: Operand) -> Op:
    """Either operand may be a number."""
    site, group = site_for(ctx)
    name = f"an operand of {constructor.__name__}"
    first = number(a, name) if is_number(a) else handle_of(a, name)
    second = number(b, name) if is_number(b) and not is_number(a) else handle_of(b, name)
    return Op(constructor(first, second, site), [node for node in (a, b) if isinstance(node, Op)], group)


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
