"""Replicas whose streams differ in length go on together until the longest ends."""

import numpy as np
import pytest

import hetu as ht
from jobs import ON_CPUS, rank, run_job
from parallel_models import assert_same, assert_same_state, cpus, draw, on, squared_error, weight

LENGTHS = [2, 5, 0]
MODES = [
    {},
    {"comm_mode": "AllReduce"},
    {"comm_mode": "Hybrid"},
    {"comm_mode": "Hybrid", "cstable_policy": "LRU", "cache_bound": 1},
    {"comm_mode": "PS"},
    {"comm_mode": "PS", "staleness": 1},
    {"comm_mode": "PS", "bsp": True},
]


def run_to_the_end(executor):
    count = 0
    with pytest.raises(ht.errors.EndOfData):
        while True:
            executor.run()
            count += 1
    return count


def counter(options):
    """Each batch names one row that no other does, which a step moves by 1."""
    with on(None if options else [ht.cpu(index) for index in range(3)]):
        ids = ht.iterable_op(iter([np.array([5 * rank() + step]) for step in range(LENGTHS[rank()])]))
        loss = ht.reduce_sum_op(ht.embedding_lookup_op(ht.init.zeros((15, 1), name="table"), ids), [0, 1])
        loss += ht.init.zeros((1,), name="w")
        seen = ht.Variable("seen", value=np.zeros(1), trainable=False)
        runs = ht.Variable("runs", value=np.zeros(1), trainable=False)
        tally = [ht.assign_op(seen, seen + ht.reduce_sum_op(ids + 1, [0])), ht.assign_op(runs, runs + 1)]
        step = ht.optim.SGDOptimizer(1).minimize(-loss)
        return ht.Executor([step, *tally], grad_reduce="sum", timeout=60, **options)


def count_and_save(folder):
    outcomes = []
    for options in MODES:
        executor = counter(options)
        count = run_to_the_end(executor)
        again = run_to_the_end(executor)
        executor.save_checkpoint(folder / "last")
        resumed = counter(options)
        resumed.load_checkpoint(folder / "last")
        outcomes.append((count, again, run_to_the_end(resumed), resumed.state_dict()))
    return outcomes


def test_every_batch_counts_once_and_the_last_save_works(tmp_path):
    by_rank = run_job(count_and_save, tmp_path, workers=3, servers=1, environment=ON_CPUS).values
    for own, outcomes in enumerate(by_rank):
        for options, (*counts, state) in zip(MODES, outcomes, strict=True):
            assert counts == [5, 0, 0], options
            assert state["table"][:, 0].tolist() == [1, 1, 0, 0, 0, *[1] * 5, *[0] * 5], options
            assert state["w"].item() == 7, options
            assert state["seen"].item() == sum(5 * own + step + 1 for step in range(LENGTHS[own])), options
            assert state["runs"].item() == 5, options


def adam_without_waiting():
    x = ht.iterable_op(iter([np.ones(1)] * (3 * rank())))
    step = ht.optim.AdamOptimizer(1).minimize(x * ht.init.zeros((1,), name="w"))
    executor = ht.Executor([step], comm_mode="PS")
    run_to_the_end(executor)
    executor.state_dict()
    executor.ps_comm.BarrierWorker()
    return executor.state_dict()["w"].item()


def test_a_worker_that_has_run_out_does_not_step_the_servers_optimizer():
    assert run_job(adam_without_waiting, servers=1, environment=ON_CPUS).values == [pytest.approx(-3, abs=1e-4)] * 2


def stages(placements, items):
    with on(placements[0]):
        x, target = ht.iterable_op(iter(items), outputs=2)
        hidden = ht.tanh_op(x @ weight("first", 3, 4))
    with on(placements[1]):
        loss = squared_error(hidden @ weight("second", 4, 2), target)
        executor = ht.Executor([ht.optim.AdamOptimizer(0.1, epsilon=1e-3).minimize(loss)], seed=0)
    return run_to_the_end(executor), executor.state_dict()


def items_of(replica):
    return [(draw(10 * replica + step, 4, 3), draw(50 + step, 4, 2)) for step in range(1 + 2 * replica)]


def two_stages_of_two_replicas():
    return stages([list(cpus(0, 1)), list(cpus(2, 3))], items_of(rank() % 2))


def test_replicas_of_several_workers():
    (short,), (first, *rest) = items_of(0), items_of(1)
    _, state = stages([None, None], [tuple(map(np.concatenate, zip(short, first, strict=True))), *rest])
    for count, own in run_job(two_stages_of_two_replicas, workers=4).values:
        assert count == 3
        assert_same_state(own, state)


def refused_then_evaluated():
    x, scale = (
        ht.iterable_op({name: iter([np.ones(1)] * (1 + rank())) for name in ("default", "test")}),
        ht.Variable("s"),
    )
    step = ht.optim.SGDOptimizer(1).minimize(x * scale * ht.init.zeros((1,), name="w"))
    executor, idle = ht.Executor({"default": [step], "test": [x]}, comm_mode="AllReduce"), []
    for _ in range(2):
        if rank() == 0:
            with pytest.raises(ValueError, match="not fed"):
                executor.run()
        executor.run(feed_dict={scale: [1.0]})
        idle.append(executor.ran_out())
    for _ in range(1 + rank()):
        executor.run("test")
    with pytest.raises(ht.errors.EndOfData):
        executor.run("test")
    return idle, executor.state_dict()["w"]


def test_a_refused_run_is_tried_again_and_inference_ends_by_itself():
    outcomes = run_job(refused_then_evaluated, environment=ON_CPUS).values
    assert [idle for idle, _ in outcomes] == [[False, True], [False, False]]
    assert_same([w for _, w in outcomes], [[-2], [-2]])
