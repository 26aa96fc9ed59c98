"""Deep copies of modules."""

import copy
from typing import Any, TypeVar

from .. import _core
from ..errors import HetuValueError
from ..graph._node import Op, apply, find_topo_sort, site_for
from ..graph._variable import PlaceholderOp, new_variable
from ._parts import BOOKKEEPING, Holder, contents, is_variable, variables_of
from .parameter import Parameter

_Holder = TypeVar("_Holder", bound=Holder)


def copy_module(module: _Holder, memo: dict[int, Any]) -> _Holder:
    twin = memo[id(module)] = object.__new__(type(module))
    state = {name: value for name, value in vars(module).items() if name not in BOOKKEEPING}
    for name, value in state.items():
        copied = {id(item) for _, item in contents(name, value, through_functions=False)}
        for path, item in contents(name, value):
            if id(item) not in copied and (isinstance(item, Holder) or is_variable(item)):
                raise HetuValueError(
                    f'cannot copy "{path}" of a {type(module).__name__}: a function refers to it, and would go on '
                    "using the original. Use a Module, a method or functools.partial in place of the function"
                )
            if isinstance(item, Op) and id(item) not in memo:
                _copy_node(item, memo)
    vars(twin).update(copy.deepcopy(state, memo))
    nodes = [item for name, value in state.items() for _, item in contents(name, value) if isinstance(item, Op)]
    twin._derived = {
        memo[id(node)].id: {suffix: memo[id(variable)] for suffix, variable in module._derived[node.id].items()}
        for node in nodes
        if not isinstance(node, PlaceholderOp) and node.id in module._derived
    }
    twin._take(twin._held())
    return twin


def _copy_node(root: Op, memo: dict[int, Any]) -> None:
    """A function of variables is made anew from their copies. Feeds, and what follows from them, are shared."""
    if not is_variable(root) and not variables_of(root):
        memo[id(root)] = root
        return
    for node in find_topo_sort([root]):
        if id(node) in memo:
            continue
        inputs = [memo[id(source)] for source in node.inputs]
        if isinstance(node, Parameter):
            copy.deepcopy(node, memo)
        elif is_variable(node):
            site, group = site_for(node.raw_ctx)
            twin = new_variable(_core.variable_copy(node.name, node.handle, node.handle.trainable, site), group)
            twin._training.frozen, memo[id(node)] = node._training.frozen, twin
        elif all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
            memo[id(node)] = node
        else:
            computed = _core.computed_arguments(node.handle)
            count = len(inputs) - len(computed)
            arguments: dict[str, Any] = _core.arguments_of(node.handle) | dict(
                zip(computed, inputs[count:], strict=True)
            )
            memo[id(node)] = apply(node.operator_name, node.raw_ctx, inputs[:count], **arguments)
