"""Differentiation."""

from collections.abc import Sequence

from .. import _core
from .._arguments import listed
from ._node import Op, handle_of, handles_of, nodes_of, site_for


def gradients(
    output_node: Op | Sequence[Op], node_list: Sequence[Op], insert_grad: Op | Sequence[Op | None] | None = None
) -> list[Op]:
    """The gradient of `output_node` for each of `node_list`. It is an error if none reaches one of them.

    The starting gradient is ones, or `insert_grad`. It and `output_node` may be parallel lists, whose gradients add.
    """
    outputs, targets = nodes_of(output_node, "output_node"), nodes_of(node_list, "node_list")
    seeds = (
        []
        if insert_grad is None
        else [insert_grad]
        if isinstance(insert_grad, Op)
        else listed(insert_grad, "insert_grad")
    )
    seed_handles = [None if seed is None else handle_of(seed, "insert_grad") for seed in seeds]
    site, group = site_for(None)
    handles = _core.gradients(handles_of(outputs), handles_of(targets), seed_handles, site)
    inputs = outputs + [seed for seed in seeds if seed is not None]
    return [Op(handle, inputs, group) for handle in handles]
