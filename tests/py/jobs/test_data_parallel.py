"""Replicas compute what one process computes on their joint batch."""

import json

import numpy as np
import pytest

import hetu as ht
from jobs import ON_CPUS, rank, run_job
from parallel_models import OPTIMIZERS, assert_same, assert_same_state, block, draw, on, squared_error, weight

STEPS = 4
CASES = [
    *[{"optimizer": name} for name in OPTIMIZERS],
    *[{"optimizer": name, "shard_optimizer": True} for name in OPTIMIZERS],
    {"optimizer": "adam", "clip_norm": 0.3},
    {"optimizer": "adam", "clip_norm": 0.3, "accumulate": 2, "shard_optimizer": True},
    {"optimizer": "sgd", "optimize": False},
    {"optimizer": "sgd", "check_nan": True},
]


def train(replica, replicas, placement, optimizer, clip_norm=None, accumulate=1, **options):
    """A convolution, a batch norm and a table."""
    with on(placement):
        images, ids, target = (ht.Variable(name) for name in ("images", "ids", "target"))
        features = ht.conv2d_op(images, weight("filter", 12, 2, 3, 3))
        features = ht.batch_normalization_op(features, ht.init.ones((12,), name="scale"), weight("shift", 12))
        features = ht.array_reshape_op(ht.relu_op(features), (-1, 48))
        rows = ht.array_reshape_op(ht.embedding_lookup_op(weight("table", 50, 3), ids), (-1, 6))
        y = ht.linear_op(ht.concat_op(features, rows, axis=1), weight("w", 54, 5), weight("b", 5))
        loss = squared_error(y, target)
        step = OPTIMIZERS[optimizer]().minimize(loss, clip_norm=clip_norm, accumulate=accumulate)
        executor = ht.Executor([loss, step.grad_norm, step], seed=3, sync_batch_norm=True, **options)
    history = []
    for seed in range(STEPS):
        batch = {
            images: draw(seed, 12, 2, 4, 4),
            ids: np.random.default_rng(seed).integers(0, 50, (12, 2)),
            target: draw(100 + seed, 12, 5),
        }
        feeds = {node: block(value, replica, replicas) for node, value in batch.items()}
        history.append([float(value) for value in executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[:2]])
    return np.array(history), executor.state_dict()


def train_all(workers, explicit):
    placement = None if explicit else [ht.cpu(index) for index in range(workers)]
    mode = {"comm_mode": "AllReduce", "ctx": ht.cpu()} if explicit else {}
    return [train(rank(), workers, placement, **mode, **case) for case in CASES]


@pytest.mark.parametrize(("workers", "explicit"), [(2, True), (3, False), (4, False)])
def test_replicas_match_one_process(workers, explicit):
    outcomes = run_job(train_all, workers, explicit, workers=workers).values
    for case, *ranks in zip(CASES, *outcomes, strict=True):
        history, state = train(0, 1, None, ctx=ht.cpu(), **case)
        assert_same(np.mean([own[:, 0] for own, _ in ranks], axis=0), history[:, 0], case)
        for own_history, own_state in ranks:
            assert_same(own_history[:, 1], history[:, 1], case)
            assert_same_state(own_state, state, case)


def classic_rules(folder):
    seen = {}
    both = [ht.cpu(0), ht.cpu(1)]

    w = ht.Variable("w", value=np.full(3, 10.0 * (1 + rank())))
    own = ht.Variable("own", value=np.full(3, 1.0 + rank()), trainable=False)
    data = ht.dataloader_op([ht.Dataloader(np.arange(9.0)[:, None], 2)])
    step = ht.optim.SGDOptimizer(1.0).minimize(ht.reduce_sum_op(w * own, [0]))
    executor = ht.Executor([w, data, step], comm_mode="allreduce", grad_reduce="sum")
    first, batch, _ = executor.run(convert_to_numpy_ret_vals=True)
    seen["explicit"] = (
        first[0],
        executor.run(convert_to_numpy_ret_vals=True)[0][0],
        list(batch[:, 0]),
        executor.batch_num,
    )
    seen["attributes"] = executor.comm_mode, executor.rank, executor.local_rank, executor.config.nrank

    with ht.context(both):
        data = ht.dataloader_op([ht.Dataloader(np.arange(9.0)[:, None], 2)])
        mask = ht.dropout_op(ht.init.ones((64,)), 0.5)
        executor = ht.Executor([data, mask, weight("drawn", 4)])
    batch, mask, drawn = executor.run(convert_to_numpy_ret_vals=True, training=True)
    seen["placed"] = list(batch[:, 0]), executor.batch_num, executor.comm_mode
    seen["mask"], seen["drawn"] = list(mask), list(drawn)

    for name, first, second in [("replicas", both, both), ("stages", *both)]:
        with ht.context(first):
            start = ht.init.ones((1,))
        with ht.context(second):
            product = start * ht.GNNDataLoaderOp(np.atleast_1d)
        for _ in range(2):
            ht.GNNDataLoaderOp.step(5.0 + rank())
        (value,) = ht.Executor([ht.datad2h_op(product)]).run(convert_to_numpy_ret_vals=True)
        seen[name] = None if value is None else float(value)

    table, ids = ht.init.zeros((6, 1), name="table"), ht.Variable("ids")
    step = ht.optim.SGDOptimizer(1.0).minimize(ht.reduce_sum_op(ht.embedding_lookup_op(table, ids), [0]))
    executor = ht.Executor([step], comm_mode="AllReduce", grad_reduce="sum")
    for fed in [([0], [1, 1, 2]), ([3, 3, 3, 0], [5]), ([], [4])]:
        executor.run(feed_dict={ids: np.array(fed[rank()], np.int64)})
    seen["uneven"] = list(-executor.state_dict()["table"][:, 0])

    x = hidden = ht.Variable("x")
    for layer in range(6):
        hidden = ht.relu_op(ht.matmul_op(hidden, weight(f"w{layer}", 600, 600)))
    executor = ht.Executor(
        [ht.optim.SGDOptimizer(0).minimize(ht.reduce_mean_op(hidden, [0, 1]))], comm_mode="AllReduce"
    )
    seen["steps"] = executor.explain(feed_dict={x: draw(0, 8, 600)}).steps
    with ht.profile() as profile:
        executor.run(feed_dict={x: draw(0, 8, 600)})
    profile.save(folder / f"trace{rank()}.json")
    return seen


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("replicas")


@pytest.fixture(scope="module")
def seen(folder):
    return run_job(classic_rules, folder, environment=ON_CPUS).values


def test_an_explicit_mode_can_sum_gradients_and_deals_out_the_data(seen):
    assert [each["explicit"] for each in seen] == [(10, 7, [0, 1], 2), (10, 7, [2, 3], 2)]
    assert [each["attributes"] for each in seen] == [("AllReduce", 0, 0, 2), ("AllReduce", 1, 1, 2)]


def test_a_context_deals_out_the_loaders(seen):
    assert [each["placed"] for each in seen] == [([0, 1], 3, "AllReduce"), ([2, 3], 3, "AllReduce")]


def test_host_memory_is_every_workers_own(seen):
    assert [(each["replicas"], each["stages"]) for each in seen] == [(5, None), (6, 6)]


def test_unseeded_replicas_start_equal_and_drop_out_differently(seen):
    assert seen[0]["drawn"] == seen[1]["drawn"]
    assert seen[0]["mask"] != seen[1]["mask"]


def test_replicas_may_look_up_unequally_many_rows(seen):
    assert [each["uneven"] for each in seen] == [[2, 2, 1, 3, 1, 1]] * 2


def test_gradients_leave_before_the_backward_pass_ends(seen, folder):
    steps = seen[0]["steps"]
    reductions = [place for place, step in enumerate(steps) if "allreduce" in step]
    products = [place for place, step in enumerate(steps) if "matmul" in step]
    assert reductions[0] < products[-1]
    events = [event for event in json.loads((folder / "trace0.json").read_text())["traceEvents"] if event["ph"] == "X"]
    lanes = [{event["tid"] for event in events if name in event["name"]} for name in ("allreduce", "matmul")]
    assert lanes[0] and lanes[0].isdisjoint(lanes[1])


def test_a_job_of_one_is_ordinary_training():
    history, state = train(0, 1, None, "adam", ctx=ht.cpu(), comm_mode="AllReduce", shard_optimizer=True)
    plain_history, plain_state = train(0, 1, None, "adam", ctx=ht.cpu())
    assert_same(history, plain_history)
    assert_same_state(state, plain_state)


def test_replicas_in_one_process_are_refused():
    with pytest.raises(ht.errors.DeviceError, match="heturun -n 2"):
        train(0, 1, [ht.cpu(0), ht.cpu(1)], "sgd")


@pytest.mark.parametrize("option", ["comm_mode", "grad_reduce", "pipeline", "cstable_policy"])
def test_an_unknown_choice_lists_the_known_ones(option):
    with pytest.raises(ValueError, match=f"{option} is 'ring', but must be None or one of '"):
        ht.Executor([weight("w", 2)], **{option: "ring"})
