"""Variables of which each replica has its own, as experts are."""

import numpy as np
import pytest

import hetu as ht
from hetu import static
from jobs import ON_CPUS, rank, run_job
from parallel_models import OPTIMIZERS, assert_same, cpus, draw, error_of, on, squared_error, weight

STEPS = 3
CASES = [
    {"optimizer": "sgd", "comm_mode": "AllReduce"},
    {"optimizer": "adam", "clip_norm": 0.2},
    {"optimizer": "momentum", "clip_norm": 0.2, "accumulate": 3, "shard_optimizer": True},
    {"optimizer": "adagrad", "comm_mode": "PS", "bsp": True},
    {"optimizer": "sgd", "comm_mode": "Hybrid", "bsp": True},
    {"optimizer": "adam", "clip_norm": 0.2, "masked": True},
    {"optimizer": "sgd", "listed": True},
]


def batch(step, own):
    """With a mask, rank 0 has no row that counts in the second step."""
    mask = np.ones((4, 1), np.float32)
    mask[: [[1, 3], [4, 0], [0, 2]][step][own]] = 0
    return draw(10 * step + own, 4, 4), draw(100 + 10 * step + own, 4, 4), mask


def model(own, optimizer, clip_norm=None, accumulate=1, masked=False, listed=False, **options):
    """Two layers, in which each half of a rank's rows visits one expert. With `own` None one process has both."""
    with on(None if own is None or "comm_mode" in options else list(cpus(0, 1))):
        inputs = hidden, target, mask = [ht.Variable(name) for name in ("x", "target", "mask")]
        experts = []
        for layer in range(2):
            hidden = ht.tanh_op(hidden @ ht.Variable(f"dense{layer}", value=draw(layer, 4, 4)))
            values = np.stack([draw(5 + 2 * layer + each, 4, 4) for each in range(2)])
            experts.append(ht.Variable(f"expert{layer}", value=values if own is None else values[own]))
            if own is None:
                mixed = ht.array_reshape_op(ht.array_reshape_op(hidden, (2, 2, 2, 4)) @ experts[-1], (8, 4))
            else:
                mixed = ht.alltoall_op(ht.alltoall_op(hidden) @ experts[-1])
            hidden += ht.tanh_op(mixed)
        count = ht.reduce_sum_op(mask, [0, 1]) if masked else None
        errors = ht.square_op(hidden - target)
        loss = ht.reduce_sum_op(errors * mask, [0, 1]) / count if masked else squared_error(hidden, target)
        step = OPTIMIZERS[optimizer]().minimize(
            loss, clip_norm=clip_norm, accumulate=accumulate, weight=None if own is None else count
        )
        options = {} if own is None else options | {"per_rank": experts if listed else None}
        return ht.Executor([step.grad_norm, step], **options), inputs


def train(own, **case):
    executor, inputs = model(own, **case)
    norms = []
    for step in range(STEPS):
        both = map(np.concatenate, zip(batch(step, 0), batch(step, 1), strict=True))
        feeds = dict(zip(inputs, both if own is None else batch(step, own), strict=True))
        norms.append(float(executor.run(feed_dict=feeds)[0]))
    return executor, norms


def train_every_case():
    return [(norms, executor.state_dict()) for executor, norms in (train(rank(), **case) for case in CASES)]


def test_experts_on_two_ranks_equal_one_process_that_has_both():
    by_rank = run_job(train_every_case, servers=1, environment=ON_CPUS).values
    for case, *outcomes in zip(CASES, *by_rank, strict=True):
        executor, norms = train(None, **case)
        for own, (own_norms, state) in enumerate(outcomes):
            assert_same(own_norms, norms, case)
            for name, value in executor.state_dict().items():
                assert_same(state[name], value[own] if "expert" in name else value, (case, name))


def own_weights(ranks, listed=True):
    with ht.context(list(cpus(*range(ranks)))):
        own, common = weight("own", 2), weight("common", 2)
        step = ht.optim.AdamOptimizer(0.1).minimize(ht.reduce_sum_op(ht.square_op(own - common), [0]))
        return ht.Executor([step], per_rank=[own] if listed else None)


def save_and_load(folder):
    saved, resumed, loaded = (own_weights(2) for _ in range(3))
    saved.run()
    before = saved.state_dict()
    saved.save_checkpoint(folder / "checkpoint"), saved.save(folder)
    resumed.load_checkpoint(folder / "checkpoint"), loaded.load(folder)
    states = [before, loaded.state_dict()]
    saved.run(), resumed.run(), loaded.run()
    loaded.load_state_dict({"own": np.full(2, rank())}, strict=False)
    loaded.run()
    common = error_of(lambda: own_weights(2, listed=False).load_checkpoint(folder / "checkpoint"))
    return [*states, saved.state_dict(), resumed.state_dict()], common


def load_on_three(folder):
    executor = own_weights(3)
    return error_of(lambda: executor.load_checkpoint(folder / "checkpoint")), error_of(lambda: executor.load(folder))


def test_each_rank_draws_saves_and_loads_its_own(tmp_path):
    (first, _), (second, _) = outcomes = run_job(save_and_load, tmp_path).values
    assert (first[0]["own"] != second[0]["own"]).all()
    assert (first[0]["common"] == second[0]["common"]).all()
    for (saved, loaded, unbroken, resumed), common in outcomes:
        np.testing.assert_equal(loaded, saved)
        np.testing.assert_equal(resumed, unbroken)
        assert '"own' in common
    for errors in run_job(load_on_three, tmp_path, workers=3).values:
        assert all("own" in error for error in errors)


def unclear():
    x, w = ht.Variable("x"), weight("w", 2, 2)
    step = ht.optim.SGDOptimizer(1).minimize(ht.reduce_mean_op(ht.alltoall_op(x) @ w, [0, 1]))
    error = error_of(lambda: ht.Executor([step], comm_mode="AllReduce"))
    executor = ht.Executor([step], comm_mode="AllReduce", per_rank=[])
    executor.run(feed_dict={x: draw(rank(), 2, 2)})
    return error, executor.state_dict()["w"]


def test_a_variable_that_may_be_an_expert_must_be_declared():
    (error, first), (_, second) = run_job(unclear, environment=ON_CPUS).values
    assert '"w"' in error and "per_rank" in error
    assert (first == second).all()


def test_only_variables_can_be_listed():
    x = ht.Variable("x")
    with pytest.raises(ValueError, match=r"per_rank lists .* no variable"):
        ht.Executor([x], per_rank=[x])


def overflow_on_one_rank():
    x, own, common = ht.Variable("x"), ht.init.ones((1, 1), name="own"), ht.init.ones((1,), name="common")
    step = ht.optim.SGDOptimizer(1).minimize(ht.reduce_sum_op(x @ own + common, [0, 1]) / 1024)
    executor = ht.Executor([step], comm_mode="AllReduce", per_rank=[own], amp="fp16")
    for value in (6e4 if rank() else 1, 1):
        executor.run(feed_dict={x: [[value]]})
    return [value.item() for value in executor.state_dict().values()]


def test_an_overflow_in_one_ranks_variable_skips_the_step_everywhere():
    assert run_job(overflow_on_one_rank, environment=ON_CPUS).values == [[1 - 1 / 1024, 1 - 1 / 2048]] * 2


def static_experts(listed):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        x = static.data("x", [2, 1])
        expert = static.create_parameter([1, 1], "float32", name="expert", default_initializer=ht.init.zeros((1, 1)))
        ht.optim.SGDOptimizer(1).minimize(ht.reduce_sum_op(ht.alltoall_op(ht.alltoall_op(x) @ expert), [0, 1]))
    executor = static.Executor(comm_mode="AllReduce", per_rank=[expert] if listed else None)
    executor.run(startup)
    return [executor.run(main, {"x": [[1.0], [2.0 + 2 * rank()]]}, [expert])[0].item() for _ in range(2)]


@pytest.mark.parametrize("listed", [False, True])
def test_a_static_program_has_experts(listed):
    assert run_job(static_experts, listed, environment=ON_CPUS).values == [[-1, -2], [-3, -6]]


def divided_replicas(folder):
    def make():
        with ht.context([cpus(0, 1), cpus(2, 3)]):
            own = weight("own", 2, 4)
            loss = ht.reduce_sum_op(ht.square_op(ht.dispatch(own, (1, 2))), [0, 1])
            return ht.Executor([ht.optim.MomentumOptimizer(0.1).minimize(loss)], per_rank=[own]), own

    (saved, own), (resumed, _), (loaded, _) = (make() for _ in range(3))
    saved.run()
    saved.save_checkpoint(folder / "checkpoint"), saved.save(folder)
    resumed.load_checkpoint(folder / "checkpoint"), loaded.load(folder)
    shard = saved.config.placeholder_to_arr_map[own].asnumpy()
    return shard, [executor.state_dict()["own"] for executor in (saved, resumed, loaded)]


def test_a_divided_replica_has_its_own_too(tmp_path):
    outcomes = run_job(divided_replicas, tmp_path, workers=4).values
    wholes = [np.hstack([outcomes[first][0], outcomes[first + 1][0]]) for first in (0, 2)]
    assert (wholes[0] != wholes[1]).all()
    for worker, (_, states) in enumerate(outcomes):
        np.testing.assert_equal(states, [wholes[worker // 2]] * 3)
