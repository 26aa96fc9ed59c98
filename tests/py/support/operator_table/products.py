"""Matrix products, dense and sparse."""

import itertools
import operator

import numpy as np

from .case import Call, Case, in_torch
from .inputs import LARGE, normal, sparse

FLAGS = list(itertools.product([False, True], repeat=2))


def product(a, b, trans_A=False, trans_B=False):
    return (a.swapaxes(-1, -2) if trans_A else a) @ (b.swapaxes(-1, -2) if trans_B else b)


def every_transposition(m, k, n, batch=(), left=normal):
    return [
        Call(left(*batch, *((k, m) if ta else (m, k))), normal(*batch, *((n, k) if tb else (k, n))), ta, tb)
        for ta, tb in FLAGS
    ]


def pairs(*shapes):
    return [Call(normal(*a), normal(*b)) for a, b in shapes]


def added_product(name, *batch):
    def call(added, m, k, n, *factors):
        return Call(normal(*added), normal(*batch, m, k), normal(*batch, k, n), *factors)

    return Case(
        f"{name}_op(a, b, c, alpha, beta)",
        lambda a, b, c, alpha=1, beta=1: beta * a + alpha * (b @ c),
        [
            call((*batch, 2, 4), 2, 3, 4, 0.5, -2),
            call((4,), 2, 3, 4),
            call((2, 1), 2, 3, 4, 1, 0),
            call((2, 4), 2, 0, 4),
            call((4,), 0, 3, 4),
            call((67, 131), 67, 33, 131),
        ],
        rejects=[call((3,), 2, 3, 4), call((2, 4), 1, 3, 4), Call(normal(4), normal(2, 2, 3), normal(3, 4))],
        torch=lambda torch, a, b, c, alpha=1, beta=1: getattr(torch, name)(a, b, c, alpha=alpha, beta=beta),
    )


def linear(a, b, bias, *flags):
    return product(a, b, *flags) + bias


CASES = [
    Case(
        "matmul_op(node_A, node_B, trans_A, trans_B)",
        product,
        [
            *every_transposition(2, 3, 4),
            *every_transposition(1, 7, 5),
            *every_transposition(5, 7, 1),
            *every_transposition(257, 67, 131),
            *pairs(((1, 1), (1, 1)), ((5, 1), (1, 7)), ((3, 1031), (1031, 5)), ((1, 257), LARGE)),
            *pairs(((0, 3), (3, 2)), ((2, 0), (0, 3)), ((2, 3), (3, 0))),
        ],
        rejects=[*pairs(((2, 3), (4, 5)), ((3,), (3, 2))), Call(normal(2, 3), normal(3, 4), True, False)],
    ),
    Case(
        "batch_matmul_op(node_A, node_B, trans_A, trans_B)",
        product,
        [
            *every_transposition(2, 3, 4, batch=(5,)),
            *every_transposition(33, 17, 35, batch=(7, 9)),
            *pairs(((2, 3), (3, 4)), ((1, 2, 1, 3), (1, 2, 3, 1)), ((0, 2, 3), (0, 3, 4)), ((2, 3, 0), (2, 0, 4))),
        ],
        rejects=pairs(((2, 3, 4), (2, 5, 6)), ((2, 3, 4), (3, 4, 5)), ((3,), (3,))),
    ),
    Case(
        "matrix_dot_op(node_A, node_B, axes)",
        lambda a, b, axes=0: a * b,
        [
            Call(normal(3, 5), normal(3, 1), 1),
            *pairs(((4, 4), (4, 1)), ((1, 1), (1, 1)), ((0, 3), (0, 1)), (LARGE, (LARGE[0], 1))),
        ],
        rejects=pairs(((3, 5), (4, 1))),
    ),
    Case(
        "csrmv_op(node_A, node_B, trans)",
        lambda a, b, trans=False: (a.T if trans else a) @ b,
        [
            Call(sparse(5, 7), normal(7)),
            Call(sparse(5, 7), normal(5), True),
            Call(sparse(1, 1, density=1), normal(1)),
            Call(sparse(4, 3, density=0), normal(3)),
            Call(sparse(0, 3), normal(3)),
            Call(sparse(509, 263), normal(263), False),
            Call(sparse(509, 263), normal(509), True),
        ],
        rejects=[Call(sparse(5, 7), normal(5)), Call(sparse(5, 7), normal(7), True)],
    ),
    Case(
        "csrmm_op(node_A, node_B, trans_A, trans_B)",
        product,
        [
            *every_transposition(5, 7, 3, left=sparse),
            *every_transposition(509, 131, 67, left=sparse),
            Call(sparse(9, 8, density=0.1), normal(8, 1)),
            Call(sparse(4, 3, density=0), normal(3, 2)),
            Call(sparse(0, 3), normal(3, 2)),
            Call(sparse(4, 3), normal(3, 0)),
        ],
        rejects=[Call(sparse(5, 7), normal(5, 3)), Call(sparse(5, 7), normal(7, 3), False, True)],
    ),
    Case(
        "a@b",
        np.matmul,
        [
            *pairs(((2, 3), (3, 4)), ((3,), (3,)), ((3,), (3, 4)), ((2, 3), (3,))),
            *pairs(((5, 2, 3), (3,)), ((3,), (5, 3, 4)), ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4))),
            *pairs(((2, 1, 2, 3), (3, 3, 4)), ((1, 2, 3), (4, 3, 1)), ((0, 2, 3), (3, 4)), ((0,), (0,))),
            *pairs(((7, 67, 33), (33, 131)), ((5, 1, 37, 19), (7, 19, 41))),
        ],
        rejects=pairs(((2, 3), (4, 5)), ((3,), (4,)), ((2, 2, 3), (3, 3, 4))),
        build=operator.matmul,
    ),
    Case(
        "linear_op(a, b, bias, trans_A, trans_B)",
        linear,
        [
            *(Call(*call.inputs, normal(4), *call.arguments[2:]) for call in every_transposition(2, 3, 4)),
            *(Call(normal(*a), normal(3, 4), normal(4)) for a in [(3,), (5, 2, 3), (0, 3), (2, 0, 3)]),
            Call(normal(5, 2, 3), normal(3, 4), normal(2, 1)),
            Call(normal(7, 67, 33), normal(131, 33), normal(131), False, True),
        ],
        rejects=[
            Call(normal(2, 3), normal(4, 4), normal(4)),
            Call(normal(2, 3), normal(3, 4), normal(3)),
            Call(normal(2, 3), normal(3, 1), normal(4)),
            Call(normal(2, 3), normal(3), normal(1)),
            Call(normal(3), normal(3, 4), normal(4), True),
        ],
        torch=lambda torch, *arguments: linear(*arguments),
    ),
    added_product("addmm"),
    added_product("baddbmm", 3),
    Case(
        "tensordot_op(a, b, axes)",
        lambda a, b, axes=2: np.atleast_1d(np.tensordot(a, b, axes)),
        [
            Call(normal(2, 3, 4), normal(4, 5, 2), ([0, -1], [2, 0])),
            Call(normal(2, 3, 4), normal(3, 4, 5)),
            Call(normal(2, 3), normal(2, 3), 2),
            Call(normal(2, 3), normal(4), 0),
            Call(normal(2, 0), normal(0, 3), 1),
            Call(normal(0, 3), normal(3, 2), (1, 0)),
            Call(normal(19, 23, 7), normal(31, 23), ([1], [1])),
        ],
        rejects=[
            Call(normal(2, 3), normal(3, 2), 2),
            Call(normal(2, 3), normal(3, 2), 3),
            Call(normal(2, 3), normal(3, 2), -1),
            Call(normal(3, 3), normal(3, 3), ([0, 1], [0])),
            Call(normal(3, 3), normal(3, 3), ([0, -2], [0, 1])),
        ],
        torch=in_torch("tensordot"),
    ),
    Case(
        "einsum_op",
        np.einsum,
        [
            Call("bij,bjk->bik", normal(2, 3, 4), normal(2, 4, 5)),
            Call("ij, jk", normal(3, 4), normal(4, 2)),
            Call("...i,...i->...", normal(2, 3, 4), normal(3, 4)),
            Call("i,j->ji", normal(3), normal(4)),
            Call("ab,bc,cd->da", normal(2, 3), normal(3, 4), normal(4, 5)),
            Call("ijk->kj", normal(2, 3, 4)),
            Call("ii->i", normal(3, 3)),
            Call("ij->", normal(3, 2)),
        ],
        rejects=[
            Call("ij,jk", normal(3, 4), normal(3, 2)),
            Call("ij->k", normal(3, 4)),
            Call("i,j", normal(3)),
            Call("i1", normal(3, 1)),
        ],
        torch=in_torch("einsum"),
    ),
]
