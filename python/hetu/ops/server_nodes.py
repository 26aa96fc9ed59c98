"""The classic nodes that talk to parameter servers. An Executor pushes and prefetches by itself, so few need them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import optimizer as optim
from .._arguments import instance, integer, listed, number
from ..errors import HetuValueError
from ..graph._node import Op, nodes_of
from .elementwise import stop_gradient_op

__all__ = ["parameterServerCommunicate_op", "parameterServerSparsePull_op"]

# By the classic type's number, with the count of arguments.
_OPTIMIZERS: dict[tuple[int, int], Callable[..., optim.Optimizer]] = {
    (0, 1): optim.SGDOptimizer,
    (1, 2): optim.MomentumOptimizer,
    (2, 2): partial(optim.MomentumOptimizer, nesterov=True),
    (3, 3): optim.AdaGradOptimizer,
    (4, 4): optim.AdamOptimizer,
}


def parameterServerCommunicate_op(node: Op, parameter: Op, optimizer: Sequence[Any]) -> Op:
    """The training node that pushes the gradient `node` of `parameter`, or applies it here if no server holds that.

    `optimizer` is (type, arguments, count of arguments), as in `InitTensor`.
    """
    parts = [getattr(part, "value", part) for part in listed(optimizer, "optimizer")]
    known = len(parts) == 3 and (key := (integer(parts[0], "its type"), integer(parts[2], "its count"))) in _OPTIMIZERS
    if not known or len(parts[1]) < key[1]:
        raise HetuValueError(
            f"optimizer is {optimizer!r}, but must be (type, arguments, count): 0 with the rate, 1 or 2 with the rate "
            "and momentum, 3 with AdaGrad's three arguments, or 4 with Adam's four"
        )
    made = _OPTIMIZERS[key](*(number(item, "an optimizer's argument") for item in parts[1][: key[1]]))
    made.params = [parameter]
    return optim.OptimizerOp([node], made)


def parameterServerSparsePull_op(parameter: Op, deps_node: Sequence[Op]) -> Op:
    """The rows of the lookup `parameter`. Any run that reads them fetches the next batch's, whatever `deps_node` is."""
    nodes_of(deps_node, "deps_node")
    return stop_gradient_op(instance(parameter, Op, "parameter"))
