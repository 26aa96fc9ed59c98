"""The 1.5D graph convolution, against dense products."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate, refused
from jobs import run_job


def check_layer(comm, ctx, vertices, copies, width):
    """`width` is the output's, or None for no weight."""
    rng = np.random.default_rng(vertices)
    a = rng.normal(size=(vertices, vertices)) * (rng.random((vertices, vertices)) < 0.3)
    h = rng.normal(size=(vertices, 4))
    w = np.eye(4) if width is None else rng.normal(size=(4, width))
    g = rng.normal(size=(vertices, w.shape[1]))

    size, (i, j) = comm.nrank, divmod(comm.rank, copies)
    height = -(-vertices * copies // size)
    span = height * size // copies**2
    rows = slice(i * height, (i + 1) * height)
    part = a[rows, j * span : (j + 1) * span]
    row_groups = [ht.new_group_comm(list(range(first, first + copies))) for first in range(0, size, copies)]
    column_groups = [ht.new_group_comm(list(range(first, size, copies))) for first in range(copies)]
    groups = [row_groups, column_groups, column_groups][: 2 + (width == 2)] if copies > 1 else [None, None]

    nodes = ht.Variable("a"), ht.Variable("h"), ht.Variable("w", value=w)
    y = ht.distgcn_15d_op(*nodes, len(part), vertices, size, copies, comm.dev_id, comm, groups, width is not None)
    gradients = ht.gradients(y, nodes[1 : 3 if width else 2], insert_grad=ht.Variable("g", value=g[rows]))
    sparse = ht.sparse_array(part[part != 0], np.nonzero(part), part.shape, ctx=ctx)
    values = evaluate([y, *gradients], ctx, {nodes[0]: sparse, nodes[1]: h[rows]})
    for actual, expected in zip(values, [(a @ h @ w)[rows], (a.T @ g @ w.T)[rows], h.T @ a.T @ g], strict=False):
        assert_close(actual, expected, 1e-4)


def check_layers(replications, device):
    comm = ht.wrapped_mpi_nccl_init()
    ctx = getattr(ht, device)(0)
    for copies in replications:
        # Of four ranks, the last has no row of five.
        for vertices in (12, 11, 5):
            for width in (2, 6, None):
                check_layer(comm, ctx, vertices, copies, width)


@pytest.mark.parametrize(("workers", "replications"), [(3, [1]), (4, [1, 2])])
def test_matches_dense_products(workers, replications, device):
    run_job(check_layers, replications, device, workers=workers)


def aggregate_in_a_branch(device):
    comm, ctx = ht.wrapped_mpi_nccl_init(), getattr(ht, device)(0)
    a, h, taken = ht.Variable("a"), ht.Variable("h"), ht.Variable("taken")
    y = ht.cond(taken, lambda: ht.distgcn_15d_op(a, h, None, 1, 2, 2, 1, comm.dev_id, comm, need_W=False), lambda: h)
    feeds = {a: ht.sparse_array([1.0, 1.0], ([0, 0], [0, 1]), (1, 2), ctx=ctx), h: [[comm.rank + 1.0]]}
    return [evaluate([y], ctx, {**feeds, taken: [side]}, timeout=10)[0].item() for side in (0, 1)]


def test_no_rank_communicates_for_a_branch_that_is_skipped(device):
    assert run_job(aggregate_in_a_branch, device).values == [[1, 3], [2, 3]]


def test_world_of_one(ctx):
    check_layer(ht.wrapped_mpi_nccl_init(), ctx, 7, 1, 3)


def test_bad_partitions_are_refused(ctx):
    a, h = ht.Variable("a"), ht.Variable("h", value=np.ones((3, 2)))
    with refused(ValueError, "replication", "square"):
        ht.distgcn_15d_op(a, h, h, 3, 3, 1, 2)
    with refused(ValueError, "size is 2"):
        ht.distgcn_15d_op(a, h, h, 3, 3, 2, 1)
    with refused(ValueError, "node_Count_Self", "3 rows"):
        ht.distgcn_15d_op(a, h, h, 2, 3, 1, 1)
    y = ht.distgcn_15d_op(a, h, None, 3, 3, 1, 1, need_W=False)
    with refused(ValueError, "adjacency", "3 columns"):
        evaluate([y], ctx, {a: ht.sparse_array([1.0], ([0], [0]), (3, 4), ctx=ctx)})
