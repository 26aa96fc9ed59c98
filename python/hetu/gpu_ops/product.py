"""Matrix products. A `trans` flag swaps the last two axes of its operand."""

from .. import _core
from .._node import Ctx, Op, build

__all__ = ["batch_matmul_op", "csrmm_op", "csrmv_op", "matmul_op", "matrix_dot_op"]


def matmul_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """The product of two matrices."""
    return build(_core.matmul_op, ctx, [node_A, node_B], bool(trans_A), bool(trans_B))


def batch_matmul_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """Products over the last two axes. The axes before those must be equal."""
    return build(_core.batch_matmul_op, ctx, [node_A, node_B], bool(trans_A), bool(trans_B))


def matrix_dot_op(node_A: Op, node_B: Op, axes: int = 0, ctx: Ctx = None) -> Op:
    """Scales row i of the matrix A by B[i]. `axes` is ignored."""
    return build(_core.matrix_dot_op, ctx, [node_A, node_B])


def csrmv_op(node_A: Op, node_B: Op, trans: bool = False, ctx: Ctx = None) -> Op:
    """A, which is fed a sparse matrix and gets no gradient, times the vector B."""
    return build(_core.csrmv_op, ctx, [node_A, node_B], bool(trans))


def csrmm_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """A, which is fed a sparse matrix and gets no gradient, times the matrix B."""
    return build(_core.csrmm_op, ctx, [node_A, node_B], bool(trans_A), bool(trans_B))
