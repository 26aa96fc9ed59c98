"""What every rank of a job checks of the collectives, on any device."""

import json

import numpy as np

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run

REDUCERS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "prod": np.prod}


def of_each(size, *shape, seed=0, dtype=np.float32):
    """A tensor for each rank, which all of them know."""
    return np.random.default_rng(seed).normal(size=(size, *shape)).astype(dtype)


def constant(value):
    return ht.Variable("constant", value=value, trainable=False, dtype=np.asarray(value).dtype)


def cut(whole, size, axis=0):
    return np.split(whole, np.arange(1, size) * (whole.shape[axis] // size), axis)


def linear_collectives(comm):
    """Each constructor, the shape of each rank's input, and every rank's result from all inputs."""
    n = comm.nrank
    last, even, counts = n - 1, [(2 * n, 3)] * n, (np.arange(n * n).reshape(n, n) * 2) % 3

    def at(root, value):
        return [value * (rank == root) for rank in range(n)]

    def dealt(blocks):
        return [np.concatenate([sent[rank] for sent in blocks]) for rank in range(n)]

    return [
        (lambda x: ht.allreduceCommunicate_op(x, comm), even, lambda xs: [sum(xs)] * n),
        (lambda x: ht.allreduceCommunicate_op(x, comm, reduction="mean"), even, lambda xs: [sum(xs) / n] * n),
        (lambda x: ht.allreduceCommunicate_op(x, comm), [(0, 2)] * n, lambda xs: [sum(xs)] * n),
        (lambda x: ht.reduceCommunicate_op(x, comm, last), even, lambda xs: at(last, sum(xs))),
        (lambda x: ht.broadcastCommunicate_op(x, comm, last), even, lambda xs: [xs[last]] * n),
        (lambda x: ht.allgatherCommunicate_op(x, comm), even, lambda xs: [np.concatenate(xs)] * n),
        (lambda x: ht.reducescatterCommunicate_op(x, comm), even, lambda xs: cut(sum(xs), n)),
        (lambda x: ht.scatterCommunicate_op(x, comm, last, 1), [(2, 2 * n + 1)] * n, lambda xs: cut(xs[last], n, 1)),
        (lambda x: ht.scatterCommunicate_op(x, comm), [(1, 2)] * n, lambda xs: cut(xs[0], n)),
        (
            lambda x: ht.gatherCommunicate_op(x, comm, last, 1),
            [(2, r) for r in range(n)],
            lambda xs: at(last, np.hstack(xs)),
        ),
        (lambda x: ht.gatherCommunicate_op(x, comm, 0, 2), even, lambda xs: at(0, sum(xs) / n)),
        (lambda x: ht.alltoall_op(x, comm), even, lambda xs: dealt([cut(x, n) for x in xs])),
        (lambda x: ht.halltoall_op(x, 1, n, comm), even, lambda xs: dealt([cut(x, n) for x in xs])),
        (
            lambda x: ht.alltoallv_op(x, counts, comm=comm),
            [(row.sum(),) for row in counts],
            lambda xs: dealt([np.split(x, row.cumsum()[:-1]) for x, row in zip(xs, counts, strict=True)]),
        ),
    ]


def check_values_and_gradients(comm, ctx, **options):
    rng = np.random.default_rng(1)
    for build, shapes, reference in linear_collectives(comm):
        inputs = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
        outputs = reference(inputs)
        weights = [rng.normal(size=output.shape).astype(np.float32) for output in outputs]
        # They are linear, so an element's gradient is the objective of a one in its place.
        expected = np.zeros(shapes[comm.rank])
        for index in np.ndindex(expected.shape):
            basis = [np.zeros(shape) for shape in shapes]
            basis[comm.rank][index] = 1
            expected[index] = sum((y * w).sum() for y, w in zip(reference(basis), weights, strict=True))
        x = ht.Variable("x")
        y = build(x)
        (gradient,) = ht.gradients(y, [x], insert_grad=constant(weights[comm.rank]))
        value, slope = evaluate([y, gradient], ctx, {x: inputs[comm.rank]}, **options)
        assert_close(value, outputs[comm.rank])
        assert_close(slope, expected)


def check_reductions(comm, ctx):
    n = comm.nrank
    floats = of_each(n, n, 5)
    floats[-1, 0, 0] = floats[0, 0, 1] = np.nan
    for values in (floats, floats.astype(np.float64), (of_each(n, n, 5) * 9).astype(np.int64)):
        x = constant(values[comm.rank])
        for name, reducer in REDUCERS.items():
            kinds = ht.allreduceCommunicate_op, ht.reduceCommunicate_op, ht.reducescatterCommunicate_op
            everywhere, at_root, block = evaluate([kind(x, comm, reduction=name) for kind in kinds], ctx)
            expected = reducer(values, 0)
            assert everywhere.dtype == (np.float32 if name == "mean" and values.dtype == np.int64 else values.dtype)
            np.testing.assert_allclose(everywhere, expected, 1e-5, 1e-6)
            np.testing.assert_allclose(at_root, expected if comm.rank == 0 else 0, 1e-5, 1e-6)
            np.testing.assert_allclose(block[0], expected[comm.rank], 1e-5, 1e-6)
    bytes_ = constant(np.array([255 * (comm.rank == 0), 127 + (comm.rank == 1)], np.uint8))
    least, largest = evaluate(
        [ht.allreduceCommunicate_op(bytes_, comm, reduction=name) for name in ("min", "max")], ctx
    )
    assert (least.tolist(), largest.tolist()) == ([0, 127], [255, 128])
    halves = of_each(n, 7, dtype=np.float16)
    (total,) = evaluate([ht.allreduceCommunicate_op(constant(halves[comm.rank]), comm)], ctx)
    assert_equal(total, halves.astype(np.float32).sum(0).astype(np.float16))
    x = ht.Variable("x", value=np.ones(2))
    with refused(ValueError, "max", "gradient"):
        evaluate(ht.gradients(ht.allreduceCommunicate_op(x, comm, reduction="max"), [x]), ctx)
    with refused(ValueError, f"{n} ranks"):
        ht.reducescatterCommunicate_op(constant(np.ones(n + 1)), comm)


def transfers(executor, feeds=None):
    names = {"allreduce", "reduce_to_root", "broadcast_from_root", "allgather", "reduce_scatter", "alltoall"}
    return [step for step in executor.explain(feed_dict=feeds).steps if step.split()[0] in names]


def check_fusion(comm, ctx):
    n = comm.nrank
    xs = [
        constant(of_each(n, *shape, seed=seed)[comm.rank])
        for seed, shape in enumerate([(n, 3), (2 * n,), (n, 1, 5)] * 2)
    ]
    for kind in (
        ht.allreduceCommunicate_op,
        ht.reduceCommunicate_op,
        ht.broadcastCommunicate_op,
        ht.allgatherCommunicate_op,
        ht.reducescatterCommunicate_op,
        ht.alltoall_op,
    ):
        expected = evaluate([kind(x * 2, comm) + 1 for x in xs], ctx)
        # Ranks need not agree on optimising.
        fused = [kind(x * 2, comm, fusion=2, fusion_id=i % 2) + 1 for i, x in enumerate(xs)]
        executor = ht.Executor(fused, ctx=ctx, optimize=comm.rank == 0)
        assert len(transfers(executor)) == 2
        # The second run keeps what it computed from constants.
        for actual, wanted in zip(run(executor) + run(executor), expected * 2, strict=True):
            assert_close(actual, wanted)

    counts = np.arange(n * n).reshape(n, n) % 2
    results = [evaluate([ht.alltoallv_op(x, counts, comm=comm, fusion=fusion) for x in xs], ctx) for fusion in (0, 2)]
    for alone, merged in zip(*results, strict=True):
        assert_equal(merged, alone)

    first = ht.allreduceCommunicate_op(xs[0], comm, fusion=2)
    others = [ht.allreduceCommunicate_op(x, comm, fusion=2) for x in (first, xs[1])]
    executor = ht.Executor([*others, ht.allreduceCommunicate_op(xs[1], comm, reduction="max", fusion=2)], ctx=ctx)
    assert len(transfers(executor)) == 3
    assert_close(run(executor)[0], of_each(n, n, 3).sum(0) * n)


def check_buckets(comm, ctx, trace):
    """A hand-written data parallelism, whose ranks have batches of different sizes."""
    x = y = ht.Variable("x")
    weights = [ht.Variable(f"w{i}", value=of_each(1, 64, 64, seed=i)[0] / 8) for i in range(4)]
    for weight in weights:
        y = ht.tanh_op(y @ weight)
    gradients = ht.gradients(ht.reduce_sum_op(y, [0, 1]), weights[::-1])
    batches = [of_each(1, 1 + 40 * rank, 64, seed=rank)[0] for rank in range(comm.nrank)]
    expected = evaluate(gradients, ctx, {x: np.concatenate(batches)})
    feeds = {x: batches[comm.rank]}
    for strategy, argument, count in [
        (None, None, 1),
        (ht.set_split_strategy_by_idx, [0, 1, 3], 3),
        (ht.set_split_strategy_by_size, [50, 50], 2),
    ]:
        if strategy:
            strategy(argument, comm)
        executor = ht.Executor(
            [*(ht.allreduceCommunicate_op(g, comm, fusion=1) for g in gradients), gradients[0]], ctx=ctx
        )
        assert len(transfers(executor, feeds)) == count
        with ht.profile() as profile:
            *totals, own = run(executor, feeds)
        for actual, wanted in zip(totals, expected, strict=True):
            assert_close(actual, wanted, 1e-4)
        assert_close(own, evaluate(gradients[:1], ctx, feeds)[0])
    steps = [step.split()[0] for step in executor.explain(feed_dict=feeds).steps]
    assert "matmul" in " ".join(steps[steps.index("allreduce") :]), "the first bucket leaves during the backward pass"
    profile.save(trace)
    events = json.loads(trace.read_text())["traceEvents"]
    (lane,) = [event["tid"] for event in events if event["args"].get("name", "").endswith(" communication")]
    assert [event["name"].split()[0] for event in events if event["tid"] == lane and event["ph"] == "X"] == [
        "allreduce"
    ] * 2


def check_recomputation(comm, ctx):
    """One rank is short of memory. It repeats other steps, but no collective."""
    x = y = ht.Variable("x", value=of_each(comm.nrank, 64, 64)[comm.rank])
    for layer in range(12):
        y = ht.tanh_op((ht.allreduceCommunicate_op(y, comm, reduction="mean") if layer % 6 == 3 else y) @ x / 8)
    gradients = ht.gradients(y, [x])
    usual = ht.Executor(gradients, ctx=ctx)
    lean = ht.Executor(gradients, ctx=ctx, memory_limit=usual.explain().arena_bytes * 7 // 8)
    assert len(lean.explain().steps) > len(usual.explain().steps)
    assert_close(run(usual if comm.rank else lean)[0], run(usual)[0])


def check_order(comm, ctx):
    """No pass drops, merges, repeats or swaps collectives, though each rank runs other passes."""
    n = comm.nrank
    options = [{}, {"optimize": False}, {"amp": "bf16"}, {"check_nan": True}][comm.rank % 4]
    x, flag = ht.Variable("x", value=np.full(3, comm.rank + 1.0)), ht.Variable("flag")
    total = n * (n + 1) / 2
    twins = [ht.allreduceCommunicate_op(x, comm) for _ in range(2)]
    branch = ht.cond(flag, lambda: ht.allreduceCommunicate_op(x * 2, comm), lambda: ht.broadcastCommunicate_op(x, comm))
    loop = ht.while_loop(
        lambda _, left: left, lambda y, left: [ht.allreduceCommunicate_op(y, comm), left - 1], [x, flag * 3]
    )
    many = [ht.allreduceCommunicate_op(x + i, comm) for i in range(150)]
    executor = ht.Executor([*twins, branch, loop[0], *many], ctx=ctx, **options)
    for taken in (1, 0, 1):
        values = [value[0] for value in run(executor, {flag: [taken]})]
        chosen = [2 * total, total * n * n] if taken else [1, comm.rank + 1]
        assert values == [total, total, *chosen, *(total + n * i for i in range(150))]


def check_groups(world, ctx):
    n, rank = world.nrank, world.rank
    assert (ht.get_rank_size(), ht.get_rank_id(), ht.get_local_rank_size(), ht.get_local_rank_id()) == (n, rank) * 2
    own = constant(np.array([rank]))
    ends = [n - 1, 0]
    by_device = [ht.new_group_comm(ht.DeviceGroup([device(i) for i in ends])) for device in (ht.gpu, ht.cpu)]
    for group in [ht.new_group_comm(ends), *by_device]:
        assert (group.nrank, group.rank) == (2, ends.index(rank) if rank in ends else -1)
        if rank in ends:
            assert list(evaluate([ht.allgatherCommunicate_op(own, group)], ctx)[0]) == ends
        else:
            with refused(ValueError, "no member"):
                ht.allgatherCommunicate_op(own, group)
    alike = list(range(rank % 2, n, 2))
    ht.create_group("alike", len(alike), alike)
    assert evaluate([ht.allreduceCommunicate_op(own, "alike")], ctx)[0] == sum(alike)
    assert ht.get_world_rank_from_group_rank("alike", rank // 2) == rank
    assert ht.get_group_rank_from_world_rank(rank, "alike") == ht.get_rank_id("alike") == rank // 2
    ht.destroy_group("alike")


def check_classic_calls(comm, ctx):
    from hetu.communicator.mpi_nccl_comm import ncclDataType_t, ncclRedOp_t

    n, rank, kind = comm.nrank, comm.rank, ncclDataType_t.ncclFloat32
    assert (comm.myRank.value, comm.nRanks.value, comm.localRank.value, comm.device_id.value) == (rank, n, rank, rank)
    assert comm.getRankFromDevice("localhost", n - 1) == n - 1
    values = of_each(n, 300, 500)
    own, out, everyone = ht.array(values[rank], ctx), ht.empty((300, 500), ctx), ht.empty((n, 300, 500), ctx)
    comm.dlarrayBroadcast(own, out, kind, 1)
    assert_equal(out.asnumpy(), values[1])
    comm.dlarrayAllGather(own, everyone, kind, ht.stream.create_stream_handle(ctx))
    assert_equal(everyone.asnumpy(), values)
    comm.dlarraySend(own, kind, (rank + 1) % n)
    comm.dlarrayNcclAllReduce(own, own, kind, ncclRedOp_t.ncclMax)
    comm.dlarrayRecv(out, kind, (rank - 1) % n)
    comm.stream.sync()
    assert_equal(own.asnumpy(), values.max(0))
    assert_equal(out.asnumpy(), values[rank - 1])


def check_arrays_that_overlap(comm):
    n, values = comm.nrank, of_each(comm.nrank, 100_000)
    everyone = values * (np.arange(n) == comm.rank)[:, None]
    comm.dlarrayAllGather(ht.from_dlpack(everyone[comm.rank]), ht.from_dlpack(everyone))
    assert_equal(everyone, values)
    own = values[comm.rank].copy()
    comm.dlarrayNcclAllReduce(ht.from_dlpack(own[:-1]), ht.from_dlpack(own[1:]))
    assert_close(own[1:], values.sum(0)[:-1])


def check_everything(folder, gpus):
    world, device = ht.mpi_nccl_init()
    ctx = ht.gpu(device % gpus) if gpus else ht.cpu()
    check_values_and_gradients(world, ctx)
    check_values_and_gradients(ht.new_group_comm(list(range(world.nrank))[::-1]), ctx, optimize=False)
    check_reductions(world, ctx)
    check_fusion(world, ctx)
    check_buckets(world, ctx, folder / f"trace{world.rank}.json")
    check_recomputation(world, ctx)
    check_order(world, ctx)
    check_groups(world, ctx)
    check_classic_calls(world, ctx)
    check_arrays_that_overlap(world)
    evaluate([ht.system_init_op(), ht.system_shutdown_op(), ht.system_shutdown_op()], ctx)
    ht.mpi_nccl_finish(world)
    return world.rank
