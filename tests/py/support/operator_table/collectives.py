"""The collectives in a world of one. test_collectives.py has them among several processes."""

from dataclasses import replace

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import normal, sparse


def same(x, *arguments, **keywords):
    return x


def in_branch(x):
    return ht.cond(ht.full_op((1,), 1.0), lambda: ht.gatherCommunicate_op(x), lambda: x)


def symmetric(size):
    def draw(rng):
        half = matrix.draw(rng)
        return half + half.T

    matrix = sparse(size, size)
    return replace(matrix, draw=draw)


def plain(signature, *arguments, rejects=()):
    return Case(signature, same, [Call(normal(4, 3), *arguments), Call(normal(0, 2), *arguments)], rejects)


CASES = [
    plain("allreduceCommunicate_op(node, comm)", None, rejects=[Call(normal(2), None, fusion=3)]),
    plain("groupallreduceCommunicate_op(node, group_comm)", "hccl_world_group", rejects=[Call(normal(2), "absent")]),
    plain("reduceCommunicate_op(node, comm, rank)", None, 0, rejects=[Call(normal(2), None, 1)]),
    plain("reducescatterCommunicate_op(node, comm)", None, rejects=[Call(normal(2), None, reduction="median")]),
    plain("broadcastCommunicate_op(node, comm, root)", None, 0, rejects=[Call(normal(2), None, -1)]),
    plain("allgatherCommunicate_op(node, comm)", None, rejects=[Call(normal(2), None, fusion=1)]),
    plain("scatterCommunicate_op(node, comm, root, axis)", None, 0, 1, rejects=[Call(normal(2), None, 0, -2)]),
    plain("gatherCommunicate_op(node, comm, root, axis)", None, 0, -1, rejects=[Call(normal(2), None, 1, 0)]),
    Case("gather in a branch", same, [Call(normal(2, 3))], build=in_branch),
    plain("alltoall_op(node, comm)", None),
    plain("halltoall_op(node, num_nodes, num_local_gpus, comm)", 1, 1, None, rejects=[Call(normal(2), 2, 1)]),
    Case(
        "alltoallv_op(node, send_counts, send_displacements, recv_counts, recv_displacements, comm)",
        lambda x, sent, start, received, place, comm: np.r_[np.zeros(place[0]), x.flat[start[0] :][: sent[0]]],
        [Call(normal(2, 3), [4], [1], [4], [2], None), Call(normal(5), [5], [0], [5], [0], None)],
        [
            Call(normal(2), [3], [0], [3]),
            Call(normal(2), [1], [0], [2]),
            Call(normal(2), [1, 1]),
            Call(normal(2), [[-1]]),
        ],
    ),
    Case(
        "distgcn_15d_op",
        lambda a, h, w, *counts: a @ h @ w,
        [Call(symmetric(5), normal(5, 3), normal(3, width), 5, 5, 1, 1) for width in (2, 4)],
        [Call(symmetric(5), normal(4, 3), normal(3, 2), 5, 5, 1, 1)],
    ),
]
