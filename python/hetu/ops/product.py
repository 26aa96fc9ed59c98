"""Matrix products. A `trans` flag swaps the last two axes of its operand."""

from collections.abc import Iterable, Sequence

from .. import _core
from .._arguments import Integers, Number, integer, integers, listed, number, refuse
from ..graph._node import Ctx, Op, build

__all__ = [
    "addmm_op",
    "baddbmm_op",
    "batch_matmul_op",
    "csrmm_op",
    "csrmv_op",
    "linear_op",
    "matmul_op",
    "matrix_dot_op",
    "tensordot_op",
]


def matmul_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """The product of two matrices."""
    return build(_core.matmul_op, ctx, [node_A, node_B], bool(trans_A), bool(trans_B))


def batch_matmul_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """Products over the last two axes. The axes before those must be equal."""
    return build(_core.batch_matmul_op, ctx, [node_A, node_B], bool(trans_A), bool(trans_B))


def linear_op(a: Op, b: Op, bias: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """a @ b + bias, for a matrix b. a may have any axes before its last."""
    return build(_core.linear_op, ctx, [a, b, bias], bool(trans_A), bool(trans_B))


def addmm_op(a: Op, b: Op, c: Op, alpha: Number = 1.0, beta: Number = 1.0, ctx: Ctx = None) -> Op:
    """beta * a + alpha * (b @ c), for matrices b and c. a broadcasts."""
    return build(_core.addmm_op, ctx, [a, b, c], number(alpha, "alpha"), number(beta, "beta"))


def baddbmm_op(a: Op, b: Op, c: Op, alpha: Number = 1.0, beta: Number = 1.0, ctx: Ctx = None) -> Op:
    """beta * a + alpha * (b @ c), for equal batches of matrices b and c. a broadcasts."""
    return build(_core.baddbmm_op, ctx, [a, b, c], number(alpha, "alpha"), number(beta, "beta"))


def tensordot_op(a: Op, b: Op, axes: int | Sequence[Integers] = 2, ctx: Ctx = None) -> Op:
    """NumPy's tensordot. `axes` lists a's and b's axes to contract, or counts a's last and b's first."""
    if not isinstance(axes, Iterable):
        return build(_core.tensordot_op, ctx, [a, b], integer(axes, "axes"))
    if len(sides := listed(axes, "axes")) != 2:
        refuse(axes, "axes", "an integer, or a pair of lists of axes")
    return build(_core.tensordot_op, ctx, [a, b], *(integers(side, "axes") for side in sides))


def matrix_dot_op(node_A: Op, node_B: Op, axes: int = 0, ctx: Ctx = None) -> Op:
    """Scales row i of the matrix A by B[i]. `axes` is ignored."""
    return build(_core.matrix_dot_op, ctx, [node_A, node_B])


def csrmv_op(node_A: Op, node_B: Op, trans: bool = False, ctx: Ctx = None) -> Op:
    """A, which is fed a sparse matrix and gets no gradient, times the vector B."""
    return build(_core.csrmv_op, ctx, [node_A, node_B], bool(trans))


def csrmm_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """A, which is fed a sparse matrix and gets no gradient, times the matrix B."""
    return build(_core.csrmm_op, ctx, [node_A, node_B], bool(trans_A), bool(trans_B))
