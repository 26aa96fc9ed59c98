"""Sends and receives, and the hand-written pipelines that are made of them."""

import numpy as np

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run
from jobs import run_job

BATCHES = [3, 3, 5, 1, 3, 5]


def weight(stage):
    return ht.Variable(f"w{stage}", value=np.random.default_rng(stage).normal(size=(4, 4)))


def batch(step):
    return np.random.default_rng(step).normal(size=(BATCHES[step], 4))


def loss_of(y):
    return ht.reduce_mean_op(y * y, [0, 1])


def train_stage(ctx):
    """One layer of a pipeline whose batches change size. Only the first stage is told."""
    comm = ht.wrapped_mpi_nccl_init()
    rank, is_last, calls = comm.rank, comm.rank == comm.nrank - 1, []
    x = ht.pipeline_receive_op(rank - 1, comm) if rank else ht.Variable("x")
    w = weight(rank)
    y = ht.tanh_op(x @ w)
    fetches = [ht.custom_op(lambda y: calls.append(len(y)) or y, [y])]
    if is_last:
        dx, dw = ht.gradients(loss_of(y), [x, w])
    else:
        fetches.append(ht.pipeline_send_op(y, rank + 1, comm))
        dx, dw = ht.gradients(y, [x, w], insert_grad=ht.pipeline_receive_op(rank + 1, comm, tag=7))
    if rank:
        fetches.append(ht.pipeline_send_op(dx, rank - 1, comm, tag=7))
    executor = ht.Executor([*fetches, ht.assign_op(w, w - dw)], ctx=ctx)
    for step in range(len(BATCHES)):
        assert executor.run(feed_dict={} if rank else {x: batch(step)})[1] is None
    assert calls == BATCHES, "a run that starts anew repeats no effect"
    return executor.state_dict()[w.name]


def exchange(ctx):
    comm = ht.wrapped_mpi_nccl_init()
    after, before = (comm.rank + 1) % comm.nrank, (comm.rank - 1) % comm.nrank
    x = ht.Variable("x")

    # All send at once, far more than any buffer of MPI's holds, and receive in later runs and another order of tags.
    senders = [ht.Executor([ht.pipeline_send_op(x, after, comm, tag=tag)], ctx=ctx) for tag in (0, 2**40)]
    shapes = [(1_000_000,), (2, 1, 3, 1, 2), (0, 4), (1,)]
    for shape in shapes:
        run(senders[0], {x: np.full(shape, comm.rank, np.float32)})
        run(senders[1], {x: np.full(shape, comm.rank + 2**40, np.int64)})
    for tag, dtype in (2**40, np.int64), (0, np.float32):
        receiver = ht.Executor([ht.pipeline_receive_op(before, comm, tag=tag)], ctx=ctx)
        for shape in shapes:
            assert_equal(run(receiver)[0], np.full(shape, before + tag, dtype))

    # What is sent and what is made of the answer read one tensor, which must not tie them into one step.
    ring = [ht.pipeline_send_op(x * 2, after, comm), x * ht.pipeline_receive_op(before, comm, shape=(3,))]
    assert_equal(
        evaluate(ring, ctx, {x: np.full(3, comm.rank + 1.0)})[1],
        np.full(3, 2 * (before + 1) * (comm.rank + 1), np.float32),
    )

    # Only the last rank's length changes, which the others learn.
    gather = ht.Executor([ht.allreduceCommunicate_op(ht.gatherCommunicate_op(x, comm), comm)], ctx=ctx)
    for extra in (0, 2, 2, 0, 1):
        own = np.full(2 + extra * (after == 0), comm.rank, np.float32)
        assert list(run(gather, {x: own})[0]) == [*np.repeat(range(comm.nrank), 2), *[comm.nrank - 1] * extra]


def work(device):
    ctx = getattr(ht, device)(0)
    exchange(ctx)
    return train_stage(ctx)


def trained_alone(stages):
    x = y = ht.Variable("x")
    weights = [weight(stage) for stage in range(stages)]
    for w in weights:
        y = ht.tanh_op(y @ w)
    executor = ht.Executor([ht.optim.SGDOptimizer(1.0).minimize(loss_of(y))], ctx=ht.cpu())
    for step in range(len(BATCHES)):
        run(executor, {x: batch(step)})
    return [executor.state_dict()[w.name] for w in weights]


def test_hand_written_pipeline_matches_one_process(device):
    for actual, expected in zip(run_job(work, device, workers=3).values, trained_alone(3), strict=True):
        assert_close(actual, expected)


def test_world_of_one_sends_to_itself(ctx):
    exchange(ctx)


def test_a_receive_takes_a_message_only_if_its_branch_runs(ctx, optimize):
    x, taken = ht.Variable("x"), ht.Variable("taken")
    chosen = ht.cond(taken, lambda: ht.pipeline_receive_op(0, shape=(1,)), lambda: taken)
    _, summed = ht.while_loop(
        lambda i, y: ht.less_op(i, 2), lambda i, y: [i + 1, y + ht.pipeline_receive_op(0, shape=(1,))], [0, 0]
    )
    groups = {"send": [ht.pipeline_send_op(x, 0)], "branch": [chosen], "loop": [summed]}
    executor = ht.Executor(groups, ctx=ctx, optimize=optimize)
    for value in (10.0, 20.0, 30.0):
        executor.run("send", feed_dict={x: [value]})
    assert [run(executor, {taken: [side]}, "branch")[0].item() for side in (0.0, 1.0, 0.0)] == [0, 10, 0]
    assert run(executor, {}, "loop")[0].item() == 50


def test_bad_messages_are_refused(ctx):
    x = ht.Variable("x", value=np.ones(2))
    with refused(ValueError, "destination", "1 rank"):
        ht.pipeline_send_op(x, 1)
    with refused(ValueError, "tag"):
        ht.pipeline_receive_op(0, tag=-1)
    with refused(ValueError, "sent itself nothing"):
        evaluate([ht.pipeline_receive_op(0)], ctx)
    with refused(ValueError, "no value"):
        evaluate([ht.pipeline_send_op(x, 0) + 1], ctx)
    with refused(ValueError, "branch", "shape"):
        ht.cond(x[:1], lambda: ht.pipeline_receive_op(0), lambda: x)
