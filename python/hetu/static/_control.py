"""Branches and loops, whose assignments and callbacks run whenever they do."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._arguments import function, integer, is_number, listed
from ..errors import HetuValueError
from ..graph._node import Op
from ..ops import cond as cond_op
from ..ops import equal_op, full_op, sum_op, tensor_size_op
from ..ops import while_loop as while_loop_op
from ._program import Variable, default_main_program, variable_of


def _leaves(nest: Any) -> list[Any]:
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    return [leaf for item in nest for leaf in _leaves(item)] if isinstance(nest, list | tuple) else [nest]


def _refilled(nest: Any, leaves: Any) -> Any:
    """The same lists, tuples and dicts, with the next of `leaves` for all that is not None."""
    if isinstance(nest, dict):
        return {key: _refilled(nest[key], leaves) for key in sorted(nest)}
    if isinstance(nest, list | tuple):
        items = [_refilled(item, leaves) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return None if nest is None else next(leaves)


def _nodes(nest: Any) -> list[Variable]:
    def constant(value: Any) -> Op:
        return full_op([1], value, dtype={bool: "bool", int: "int64"}.get(type(value), "float32"))

    return [
        variable_of(constant(item) if is_number(item) else item, "a result")
        for item in _leaves(nest)
        if item is not None
    ]


def _outline(nest: Any) -> Any:
    return _refilled(nest, iter(lambda: "tensor", None))


class _Effects:
    """A branch's nodes run only if its results need them. So it returns one more, which needs all of its effects."""

    def __init__(self) -> None:
        self.any = False

    def traced(self, build: Callable[[], Any]) -> tuple[Any, Op]:
        ops = default_main_program().global_block().ops
        first = len(ops)
        returned = build()
        acting = [op for op in ops[first:] if op.has_effect]
        for op in acting:
            op.has_effect = False
        self.any |= bool(acting)
        return returned, sum_op([full_op([1], 0), *(tensor_size_op(op.node) for op in acting)])

    def keep(self, token: Op) -> None:
        op = variable_of(token).op
        assert op is not None
        op.has_effect = self.any


def cond(
    pred: Op,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: Any = None,
) -> Any:
    """What `true_fn()` returns if `pred` holds, else what `false_fn()` does: None, a variable, or a nest of them.

    Both are called once, now, and must return alike. A run computes only the branch that it takes.
    """
    effects, nests = _Effects(), []

    def branch(build: Callable[[], Any] | None, what: str) -> list[Op]:
        returned, token = effects.traced(lambda: None if build is None else function(build, what)())
        nests.append(returned)
        if _outline(nests[0]) != _outline(returned):
            raise HetuValueError(f"true_fn returns {_outline(nests[0])}, but false_fn returns {_outline(returned)}")
        return [token, *_nodes(returned)]

    pred = variable_of(pred, "pred")
    token, *results = cond_op(pred, lambda: branch(true_fn, "true_fn"), lambda: branch(false_fn, "false_fn"))
    effects.keep(token)
    return _refilled(nests[0], iter(results))


def case(
    pred_fn_pairs: Sequence[tuple[Op, Callable[[], Any]]],
    default: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """The function of the first predicate that holds; else `default`, or without one the last function."""
    pairs = listed(pred_fn_pairs, "pred_fn_pairs")
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise HetuValueError("pred_fn_pairs must be one or more pairs of a predicate and a function")
    otherwise = function(pairs.pop()[1] if default is None else default, "the default function")
    for pred, branch in reversed(pairs):
        otherwise = functools.partial(cond, pred, branch, otherwise)
    return otherwise()


def switch_case(
    branch_index: Op, branch_fns: Any, default: Callable[[], Any] | None = None, name: str | None = None
) -> Any:
    """The function with that key, from a dict, pairs or a list; else `default`, or without one the highest key's."""
    items = listed(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns, "branch_fns")
    pairs = [(key, item) if callable(item) else item for key, item in enumerate(items)]
    branches = {integer(key, "a branch's key"): branch for key, branch in pairs}
    if len(branches) != len(pairs):
        raise HetuValueError("two branches have the same key")
    index = variable_of(branch_index, "branch_index")
    return case([(variable_of(equal_op(index, key)), branches[key]) for key in sorted(branches)], default)


def while_loop(
    cond: Callable[..., Op],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Replaces `loop_vars` with `body(*loop_vars)` while `cond(*loop_vars)` holds, and returns the last ones.

    Each keeps its shape and dtype. The loop has no gradient, and changes no state.
    """
    nest, effects = listed(loop_vars, "loop_vars"), _Effects()
    if not (initial := _nodes(nest)):
        raise HetuValueError("there are no loop_vars")

    def arguments(variables: Sequence[Op]) -> list[Any]:
        values: list[Any] = _refilled(nest, map(variable_of, variables))
        return values

    def advance(_token: Op, *variables: Op) -> list[Op]:
        returned, token = effects.traced(lambda: function(body, "body")(*arguments(variables)))
        # Arithmetic widens an integer, but a variable keeps its dtype.
        nodes = _nodes(returned)
        pairs = zip(nodes, initial, strict=False)
        kept = [new if "float" in str(old.dtype) else new.astype(old.dtype) for new, old in pairs]
        return [token, *kept, *nodes[len(kept) :]]

    def goes_on(_token: Op, *variables: Op) -> Op:
        return variable_of(function(cond, "cond")(*arguments(variables)), "what cond returns")

    token, *results = while_loop_op(goes_on, advance, [0.0, *initial])
    effects.keep(token)
    return arguments(results)
