"""With default options, synchronous replicas with a mean loss equal one process on the same global batches.

The one process takes each step's rows as a single batch, so it knows nothing of weights, streams or replicas.
"""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import hetu as ht
from jobs import ON_CPUS, rank, run_job
from parallel_models import OPTIMIZERS, assert_same, assert_same_state, cpus, draw, on, squared_error, weight

STEPS = 4
MODES = {
    "contexts": {},
    "AllReduce": {"comm_mode": "AllReduce"},
    "sharded": {"comm_mode": "AllReduce", "shard_optimizer": True},
    "1f1b": {"pipeline": "1f1b"},
    "PS": {"comm_mode": "PS", "bsp": True},
    "Hybrid": {"comm_mode": "Hybrid", "bsp": True},
}
KINDS = ["equal", "weighted", "streams", "weighted streams", "loaders"]


@dataclass(frozen=True)
class Case:
    mode: str
    kind: str
    optimizer: str
    seed: int
    accumulate: int = 1
    clip_norm: float | None = None
    batch_norm: bool = False

    @property
    def parts(self):
        """The batches of each replica in one step."""
        return 3 if self.mode == "1f1b" else self.accumulate


def cases(workers):
    rng, found = random.Random(workers), []
    for mode in MODES:
        for kind in KINDS[:2] if mode == "1f1b" else KINDS:
            local = mode not in ("PS", "Hybrid")
            accumulates = local and mode != "1f1b" and kind in ("equal", "weighted")
            for optimizer in rng.sample(list(OPTIMIZERS), 2):
                accumulate = rng.choice([1, 2]) if accumulates else 1
                clip_norm = rng.choice([None, 0.3]) if local else None
                norms = local and mode != "1f1b" and accumulate == 1 and rng.random() < 0.5
                found.append(Case(mode, kind, optimizer, rng.randrange(1000), accumulate, clip_norm, norms))
    return found


def rows_of(seed, count):
    return np.random.default_rng(seed).integers(0, 20, (count, 2)), draw(seed, count, 3), draw(seed + 1, count, 2)


def batches(case, workers):
    """[step][replica][part], where a stream that has run out has None."""
    rng = np.random.default_rng(case.seed)
    sizes = np.full((STEPS, workers, case.parts), 4)
    if "weighted" in case.kind:
        sizes = rng.integers(0, 6, sizes.shape)
        sizes[:, -1, -1] += 2
    lengths = [*rng.integers(0, STEPS, workers - 1), STEPS] if "streams" in case.kind else [STEPS] * workers
    return [
        [
            [rows_of(rng.integers(1000), size) for size in sizes[step, replica]] if step < lengths[replica] else None
            for replica in range(workers)
        ]
        for step in range(STEPS)
    ]


def joined(parts):
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def loss_of(case, ids, x, target):
    hidden = x @ weight("w", 3, 6)
    if case.batch_norm:
        hidden = ht.batch_normalization_op(hidden, ht.init.ones((6,), name="scale"), weight("shift", 6))
    hidden = ht.tanh_op(hidden) + ht.reduce_sum_op(ht.embedding_lookup_op(weight("table", 20, 6), ids), [1])
    return squared_error(hidden @ weight("out", 6, 2) + weight("b", 2), target)


def loaded(case, batch_size, workers):
    """The last global batch is short, and may have fewer rows than there are replicas."""
    arrays = rows_of(case.seed, 4 * workers + (2 if case.batch_norm else 1) + case.seed % 5)
    return [ht.dataloader_op([ht.Dataloader(rows, batch_size, shuffle=True, drop_last=False)]) for rows in arrays]


def one_process(case, workers):
    inputs = loaded(case, 4 * workers, workers) if case.kind == "loaders" else [ht.Variable(name) for name in "ixy"]
    step = OPTIMIZERS[case.optimizer]().minimize(loss_of(case, *inputs), clip_norm=case.clip_norm)
    executor, norms = ht.Executor([step.grad_norm, step], seed=case.seed, ctx=ht.cpu()), []
    for replicas in batches(case, workers):
        whole = joined([part for parts in replicas if parts for part in parts])
        feeds = {} if case.kind == "loaders" else dict(zip(inputs, whole, strict=True))
        norms.append(float(executor.run(feed_dict=feeds)[0]))
    return norms, executor.state_dict()


def replica(case, workers):
    own = [replicas[rank()] for replicas in batches(case, workers)]
    options = MODES[case.mode] | ({"sync_batch_norm": True} if case.batch_norm else {})
    with on(None if "comm_mode" in options else [ht.cpu(index) for index in range(workers)]):
        if case.kind == "loaders":
            inputs = loaded(case, 4, workers)
        elif "streams" in case.kind:
            inputs = ht.iterable_op(iter([parts[0] for parts in own if parts]), outputs=3)
        else:
            inputs = [ht.Variable(name) for name in "ixy"]
        rows = ht.reduce_sum_op(ht.oneslike_op(inputs[2]), [0, 1]) if "weighted" in case.kind else None
        step = OPTIMIZERS[case.optimizer]().minimize(
            loss_of(case, *inputs), clip_norm=case.clip_norm, accumulate=case.accumulate, weight=rows
        )
        fetches = [step] if case.mode == "PS" else [step.grad_norm, step]
        executor, norms = ht.Executor(fetches, seed=case.seed, timeout=60, **options), []
    for parts in own:
        feeds = [dict(zip(inputs, part, strict=True)) for part in parts] if case.kind in KINDS[:2] else [{}]
        if case.mode == "1f1b":
            norms.append(executor.run(feed_dict=feeds)[0][-1])
        else:
            norms.append([executor.run(feed_dict=each)[0] for each in feeds][-1])
    if "streams" in case.kind:
        with pytest.raises(ht.errors.EndOfData):
            executor.run()
    if executor.ps_comm is not None:
        executor.ps_comm.BarrierWorker()
    return [float(norm) for norm in norms if norm is not None], executor.state_dict()


def every_case(workers):
    outcomes = []
    for case in cases(workers):
        print(case, flush=True)
        outcomes.append(replica(case, workers))
    return outcomes


@pytest.mark.parametrize("workers", [2, 3])
def test_replicas_equal_one_process(workers):
    by_rank = run_job(every_case, workers, workers=workers, servers=1, environment=ON_CPUS).values
    for case, *outcomes in zip(cases(workers), *by_rank, strict=True):
        norms, state = one_process(case, workers)
        for own_norms, own_state in outcomes:
            assert_same_state(own_state, state, case)
            assert_same(own_norms, [] if case.mode == "PS" else norms, case)


LAYOUTS = {
    "stages": ([0, 1], [2, 3], "1f1b"),
    "weight on the first stage": ([0, 1], [2, 3], "1f1b"),
    "stages without a schedule": ([0, 1], [2, 3], None),
    "tensor": ([(0, 2), (1, 3)], [(0, 2), (1, 3)], None),
}


def divided_model(layout=None):
    """Two replicas of two workers, which take three weighted batches for each step."""
    *stages, schedule = LAYOUTS.get(layout, (None, None, None))
    first, last = (stage and [cpus(*m) if layout == "tensor" else ht.cpu(m) for m in stage] for stage in stages)
    with on(first):
        x, up = ht.Variable("x"), weight("up", 3, 4)
        hidden = ht.tanh_op(x @ (ht.dispatch(up, (1, 2)) if layout == "tensor" else up) + weight("b", 1))
    with on(first if layout == "weight on the first stage" else last):
        count = ht.Variable("count")
    with on(last):
        target = ht.Variable("target")
        loss = squared_error(hidden @ weight("down", 4, 2), target)
        options = {"weight": count, "accumulate": 1 if schedule else 3} if layout else {}
        executor = ht.Executor(
            [OPTIMIZERS["adam"]().minimize(loss, clip_norm=0.3, **options)], seed=0, pipeline=schedule
        )
    for replicas in batches(Case("1f1b", "weighted", "adam", 0), 2):
        parts = replicas[rank() % 2] if layout else [joined([*replicas[0], *replicas[1]])]
        feeds = [{x: rows, target: wanted, count: [len(rows)]} for _, rows, wanted in parts]
        for each in [feeds] if schedule else feeds:
            executor.run(feed_dict=each)
    return executor.state_dict()


def every_layout():
    return [divided_model(layout) for layout in LAYOUTS]


def test_weights_reach_every_worker_of_a_divided_model():
    expected = divided_model()
    for states in run_job(every_layout, workers=4).values:
        for layout, state in zip(LAYOUTS, states, strict=True):
            assert_same_state(state, expected, layout)


def by_classic_sums():
    """Rank r has the gradient r + 1, and the weight 3 - 2 r."""
    moved = []
    for mode in ("AllReduce", "Hybrid", "PS"):
        for weighted in (False, True):
            x, count = ht.Variable("x"), ht.Variable("count")
            row = ht.embedding_lookup_op(ht.init.zeros((1, 1), name="table"), ht.Variable("id", [0], trainable=False))
            loss = ht.reduce_sum_op((row + ht.init.zeros((1,), name="w")) * x, [0, 1])
            step = ht.optim.SGDOptimizer(1).minimize(loss, weight=count if weighted else None)
            executor = ht.Executor([step], comm_mode=mode, bsp=mode != "AllReduce", grad_reduce="sum")
            executor.run(feed_dict={x: [rank() + 1.0], count: [3 - 2 * rank()]})
            moved.append([-value.item() for name, value in executor.state_dict().items() if name != "id"])
    return moved


def test_a_sum_is_the_mean_times_the_count_of_replicas():
    assert run_job(by_classic_sums, servers=1, environment=ON_CPUS).values == [[[3, 3], [2.5, 2.5]] * 3] * 2
