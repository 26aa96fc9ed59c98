"""Matrix products. A `trans` flag swaps the last two axes of its operand."""

from collections.abc import Iterable, Sequence

from .. import _core
from .._arguments import Integers, Number, integer, integers, listed, number, refuse, text
from ..errors import HetuValueError
from ..graph._node import (
    Ctx,
    Op,
    apply,
    handles_of,
    nodes_of,
    site_for,
)

__all__ = [
    "addmm_op",
    "baddbmm_op",
    "batch_matmul_op",
    "csrmm_op",
    "csrmv_op",
    "einsum_op",
    "linear_op",
    "matmul_op",
    "matrix_dot_op",
    "tensordot_op",
]


def matmul_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """The product of two matrices."""
    return apply("matmul", ctx, [node_A, node_B], trans_a=bool(trans_A), trans_b=bool(trans_B))


def batch_matmul_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """Products over the last two axes. The axes before those must be equal."""
    return apply("batch_matmul", ctx, [node_A, node_B], trans_a=bool(trans_A), trans_b=bool(trans_B))


def linear_op(a: Op, b: Op, bias: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """a @ b + bias, for a matrix b. a may have any axes before its last."""
    return apply("linear", ctx, [a, b, bias], trans_a=bool(trans_A), trans_b=bool(trans_B))


def addmm_op(a: Op, b: Op, c: Op, alpha: Number = 1.0, beta: Number = 1.0, ctx: Ctx = None) -> Op:
    """beta * a + alpha * (b @ c), for matrices b and c. a broadcasts."""
    return apply("addmm", ctx, [a, b, c], alpha=number(alpha, "alpha"), beta=number(beta, "beta"))


def baddbmm_op(a: Op, b: Op, c: Op, alpha: Number = 1.0, beta: Number = 1.0, ctx: Ctx = None) -> Op:
    """beta * a + alpha * (b @ c), for equal batches of matrices b and c. a broadcasts."""
    return apply("baddbmm", ctx, [a, b, c], alpha=number(alpha, "alpha"), beta=number(beta, "beta"))


def tensordot_op(a: Op, b: Op, axes: int | Sequence[Integers] = 2, ctx: Ctx = None) -> Op:
    """NumPy's tensordot. `axes` lists a's and b's axes to contract, or counts a's last and b's first."""
    if not isinstance(axes, Iterable):
        if not 0 <= (count := integer(axes, "axes")) <= _core.MAX_RANK:
            raise HetuValueError(f"axes is {count}, but must be from 0 to {_core.MAX_RANK}")
        axes = range(-count, 0), range(count)
    if len(sides := listed(axes, "axes")) != 2:
        refuse(axes, "axes", "an integer, or a pair of lists of axes")
    return apply("tensordot", ctx, [a, b], axes_a=integers(sides[0], "axes"), axes_b=integers(sides[1], "axes"))


def matrix_dot_op(node_A: Op, node_B: Op, axes: int = 0, ctx: Ctx = None) -> Op:
    """Scales row i of the matrix A by B[i]. `axes` is ignored."""
    return apply("matrix_dot", ctx, [node_A, node_B])


def csrmv_op(node_A: Op, node_B: Op, trans: bool = False, ctx: Ctx = None) -> Op:
    """A, which is fed a sparse matrix and gets no gradient, times the vector B."""
    return apply("csrmv", ctx, [node_A, node_B], trans_a=bool(trans))


def csrmm_op(node_A: Op, node_B: Op, trans_A: bool = False, trans_B: bool = False, ctx: Ctx = None) -> Op:
    """A, which is fed a sparse matrix and gets no gradient, times the matrix B."""
    return apply("csrmm", ctx, [node_A, node_B], trans_a=bool(trans_A), trans_b=bool(trans_B))


def einsum_op(equation: str, *operands: Op, ctx: Ctx = None) -> Op:
    """NumPy's einsum, as in `einsum_op("bij,bjk->bik", a, b)`. Operands are contracted from left to right."""
    nodes = nodes_of(operands, "operands")
    site, group = site_for(ctx)
    return Op(_core.einsum_op(text(equation, "the equation"), handles_of(nodes), site), nodes, group)
