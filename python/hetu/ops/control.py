"""Control flow and assignment.

A node that is made inside a branch or a loop can be used only there. Variables, placeholders and loaders are exempt.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _core
from .._arguments import Number, function, integer, is_number, listed, refuse, scalar
from ..errors import HetuValueError
from ..graph._node import (
    Ctx,
    Op,
    Operand,
    apply,
    constant,
    enter_equalities,
    handle_of,
    handles_of,
    nodes_of,
    site_for,
)
from .creation import full_op

__all__ = ["assign_op", "assign_rows_op", "cond", "fill_op", "scan", "while_loop"]


def _node_for(number: Any, name: str, ctx: Ctx) -> Op:
    if isinstance(number, bool):
        return constant([number], ctx)
    return apply("number", ctx, [], value=scalar(number, name))


def _as_nodes(given: Any, name: str, ctx: Ctx) -> list[Op]:
    """A node or a number is a list of one."""
    items = [given] if _is_single(given) else listed(given, name)
    return nodes_of([_node_for(item, name, ctx) if is_number(item) else item for item in items], name)


def _is_single(given: Any) -> bool:
    return isinstance(given, Op) or is_number(given)


def cond(pred: Op, true_fn: Callable[[], Any], false_fn: Callable[[], Any], ctx: Ctx = None) -> Any:
    """What `true_fn()` returns if the one element of `pred` is not zero, and otherwise what `false_fn()` returns.

    Both are called once, now, and return a node or a list of nodes, of equal shapes. A number takes the type of the
    other branch. A run computes only the branch that it takes, and so does the gradient.
    """
    site, group = site_for(ctx)
    inputs = [pred]
    is_single = []

    def traced(branch: Callable[[], Any], name: str) -> Callable[[], list[_core.Node]]:
        def trace() -> list[_core.Node]:
            returned = function(branch, name)()
            is_single.append(_is_single(returned))
            nodes = _as_nodes(returned, f"what {name} returns", ctx)
            inputs.extend(nodes)
            return handles_of(nodes)

        return trace

    enter_equalities()
    handles = _core.cond(handle_of(pred, "pred"), traced(true_fn, "true_fn"), traced(false_fn, "false_fn"), site)
    results = [Op(handle, inputs, group) for handle in handles]
    return results[0] if all(is_single) else results


def while_loop(
    cond_fn: Callable[..., Op], body_fn: Callable[..., Any], loop_vars: Op | Number | Sequence[Operand], ctx: Ctx = None
) -> Any:
    """Replaces the variables with `body_fn(*variables)` while `cond_fn(*variables)` is not zero, and gives the last.

    Both are called once, now. Each variable keeps its shape. A number starts one of shape (1,), in the dtype that the
    body gives it. The loop has no gradient, and changes no state.
    """
    site, group = site_for(ctx)
    initial = _as_nodes(loop_vars, "loop_vars", ctx)
    inputs = list(initial)
    enter_equalities()

    def trace(part: Callable[..., Any], name: str, handles: Sequence[_core.Node]) -> Any:
        return function(part, name)(*(Op(handle, [], group) for handle in handles))

    def condition(handles: Sequence[_core.Node]) -> _core.Node:
        inputs.append(trace(cond_fn, "cond_fn", handles))
        return handle_of(inputs[-1], "what cond_fn returns")

    def body(handles: Sequence[_core.Node]) -> list[_core.Node]:
        nodes = _as_nodes(trace(body_fn, "body_fn", handles), "what body_fn returns", ctx)
        inputs.extend(nodes)
        return handles_of(nodes)

    results = [Op(handle, inputs, group) for handle in _core.while_loop(condition, body, handles_of(initial), site)]
    return results[0] if _is_single(loop_vars) else results


def _leaves(tree: Any) -> list[Any]:
    """What nested lists, tuples and dictionaries hold, but for None."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in _leaves(item)]
    return [] if tree is None else [tree]


def _with_leaves(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _with_leaves(tree[key], leaves) for key in sorted(tree)}
    if isinstance(tree, list | tuple):
        items = [_with_leaves(item, leaves) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return None if tree is None else next(leaves)


def _outline(tree: Any) -> str:
    """The nesting, in which a list and a tuple are alike."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {_outline(tree[key])}" for key in sorted(tree)) + "}"
    if isinstance(tree, list | tuple):
        return "[" + ", ".join(map(_outline, tree)) + "]"
    return "None" if tree is None else "node"


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    ctx: Ctx = None,
) -> tuple[Any, Any]:
    """Computes `carry, y = step(carry, x)` for each `x` along the first axis of `xs`, from the last if `reverse`.

    Returns the final carry, and the `y` stacked in the order of `xs`. Each may be a node, None, or nested lists, tuples
    and dictionaries of those. Without `xs`, `length` counts the steps. `step` is called once, now. The carry keeps its
    types; a number starts one of rank 0, in the dtype that the step gives it. It has gradients, also for the nodes
    that `step` closes over, and changes no state.
    """
    site, group = site_for(ctx)
    first, scanned = _as_nodes(_leaves(initial), "initial", ctx), nodes_of(_leaves(xs), "xs")
    if length is not None:
        if not isinstance(length, Op) and integer(length, "length") < 0:
            raise HetuValueError(f"scan ({site}): length is {length}, but cannot be negative")
        scanned.append(full_op([length], 0, ctx))
    inputs = [*first, *scanned]
    returned: list[Any] = []
    enter_equalities()

    def rebuilt(tree: Any, handles: Sequence[_core.Node], sources: list[Op]) -> Any:
        return _with_leaves(tree, (Op(handle, sources, group) for handle in handles))

    def trace(carry: Sequence[_core.Node], x: Sequence[_core.Node]) -> tuple[list[_core.Node], list[_core.Node]]:
        pair = function(step, "step")(rebuilt(initial, carry, []), rebuilt(xs, x, []))
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            refuse(pair, "what step returns", "a pair: the next carry, and an output or None")
        if (got := _outline(pair[0])) != (wanted := _outline(initial)):
            raise HetuValueError(f"scan ({site}): the step turns the carry from {wanted} into {got}, but must keep it")
        returned.extend(pair)
        following, ys = (_as_nodes(_leaves(part), "what step returns", ctx) for part in pair)
        inputs.extend([*following, *ys])
        return handles_of(following), handles_of(ys)

    last, stacked = _core.scan(trace, handles_of(first), handles_of(scanned), bool(reverse), site)
    return rebuilt(initial, last, inputs), rebuilt(returned[1], stacked, inputs)


def assign_op(var: Op, value: Op, ctx: Ctx = None) -> Op:
    """`value`, broadcast to the shape of the variable, which it overwrites after all of the run's reads."""
    return apply("assign", ctx, [var, value])


def assign_rows_op(var: Op, ids: Op, rows: Op, ctx: Ctx = None) -> Op:
    """`rows`, which overwrite `var[ids]` in place after all of the run's reads. It costs what those rows do.

    The id -1 writes nothing, and of equal ids the last counts.
    """
    return apply("assign_rows", ctx, [var, ids, rows])


def fill_op(var: Op, value: Number, ctx: Ctx = None) -> Op:
    """`assign_op` of a number."""
    return apply("fill", ctx, [var], value=scalar(value, "value"))
