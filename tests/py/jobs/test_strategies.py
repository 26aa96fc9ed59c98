"""With any `parallel`, a job computes what one process does."""

import importlib.util
import os

import numpy as np
import pytest

import hetu as ht
from hetu import Parallel
from jobs import ON_CPUS, rank, run_job
from parallel_models import assert_same, assert_same_state, error_of
from strategy_models import MODELS, Training

ANY_MODEL = {
    1: [Parallel(micro_batches=4)],
    2: [Parallel(), Parallel(zero=1), Parallel(zero=3), Parallel(tensor=2), Parallel(pipeline=2), "auto"],
    3: [Parallel(zero=3), Parallel(zero=1, micro_batches=2), Parallel(tensor=3)],
    4: [
        Parallel(zero=3),
        Parallel(tensor=4),
        Parallel(pipeline=4),
        Parallel(zero=2, micro_batches=2),
        Parallel(tensor=2, zero=3),
        Parallel(pipeline=2, zero=1),
    ],
    8: [Parallel(data=2, tensor=2, pipeline=2, zero=3)],
}
WITH_ATTENTION = {
    2: [Parallel(context=2)],
    4: [Parallel(context=4, zero=1)],
    8: [Parallel(tensor=2, context=2, zero=3)],
}
WITH_EXPERTS = {
    2: [Parallel(expert=2)],
    4: [Parallel(expert=4), Parallel(expert=2, zero=3)],
    8: [Parallel(expert=2, tensor=2, pipeline=2), Parallel(expert=2, context=2, zero=1)],
}
EXHAUSTIVE = os.environ.get("HETU_TEST_TORCH") == "all"
HAS_TRANSFORMERS = importlib.util.find_spec("transformers") is not None


def strategies(model, workers):
    more = [] if model == "resnet" else WITH_ATTENTION.get(workers, [])
    return ANY_MODEL[workers] + more + (WITH_EXPERTS.get(workers, []) if model == "experts" else [])


def train_in_every_way(model, workers):
    training = Training(model)
    return [training.outcome(parallel) for parallel in strategies(model, workers)]


@pytest.mark.parametrize("workers", ANY_MODEL)
@pytest.mark.parametrize("model", MODELS)
def test_each_strategy_equals_one_process(model, workers):
    if model == "llama" and not HAS_TRANSFORMERS:
        pytest.skip("needs transformers")
    if model == "llama" and workers != 2 and not EXHAUSTIVE:
        pytest.skip("each worker imports PyTorch: set HETU_TEST_TORCH=all to run it")
    values, state = Training(model).outcome(None)
    for outcomes in run_job(train_in_every_way, model, workers, workers=workers, deadline=600).values:
        for parallel, (own_values, own_state) in zip(strategies(model, workers), outcomes, strict=True):
            assert_same(own_values, values, parallel)
            assert_same_state(own_state, state, parallel)


OPTIONS = [{"amp": "bf16"}, {"amp": "fp16"}, {"optimize": False}, {"memory_limit": 1_000_000}]
BESIDE_OPTIONS = [Parallel(zero=3), Parallel(tensor=2), Parallel(pipeline=2)]


def train_with_options():
    training = Training("transformer")
    return [[training.outcome(parallel, **options)[0] for parallel in BESIDE_OPTIONS] for options in OPTIONS]


def test_strategies_go_with_precisions_and_memory_limits():
    training = Training("transformer")
    for options, outcomes in zip(OPTIONS, run_job(train_with_options).values[1], strict=True):
        expected, _ = training.outcome(None, amp=options.get("amp"))
        for values in outcomes:
            np.testing.assert_allclose(values, expected, atol=0.1 if "amp" in options else 1e-4, err_msg=str(options))


RESUMED = [Parallel(tensor=2, zero=3), Parallel(pipeline=2, zero=1), Parallel(tensor=4), Parallel(expert=2), "auto"]


def resume_in_turn(path):
    """Each strategy takes a step from the checkpoint of the one before, and the first from one process's."""
    training = Training("experts")
    for seed, parallel in enumerate(RESUMED, 1):
        executor = training.executor(parallel)
        if seed % 2:
            training.run(executor, "train", 99, 8)  # Then the file is read into the strategy's own shards.
        executor.load_checkpoint(path)
        training.run(executor, "train", seed, 8)
        executor.save_checkpoint(path)
    executor = training.executor(Parallel(tensor=2))
    training.run(executor, "train", 99, 8)
    executor.load_checkpoint(path)
    executor.export(path.with_suffix(".hetu"), list(training.feeds(np.random.default_rng(), 1))[:1], training.output)


def test_a_checkpoint_loads_under_any_other_strategy(tmp_path):
    path, training = tmp_path / "state.safetensors", Training("experts")
    alone, resumed = training.executor(None), training.executor(None)
    training.run(alone, "train", 0, 8)
    alone.save_checkpoint(path)
    run_job(resume_in_turn, path, workers=4)
    for seed in range(1, len(RESUMED) + 1):
        training.run(alone, "train", seed, 8)
    resumed.load_checkpoint(path)
    assert_same_state(resumed.state_dict(), alone.state_dict())
    ids = next(iter(training.feeds(np.random.default_rng(7), 2).values()))
    assert_same(ht.load_model(path.with_suffix(".hetu"))(ids)[0].ravel(), training.run(alone, "test", 7, 2)[1:])
    assert_same(training.run(resumed, "train", 9, 8), training.run(alone, "train", 9, 8))


def train_from_loaders(parallel):
    rows = np.random.default_rng(0).standard_normal((50, 6))
    x = ht.dataloader_op([ht.Dataloader(rows, 8, shuffle=True, drop_last=False)])
    model = ht.nn.Sequential(ht.nn.Linear(6, 16), ht.nn.Tanh(), ht.nn.Linear(16, 16), ht.nn.Tanh(), ht.nn.Linear(16, 6))
    loss = ht.square_op(model(x) - x).mean()
    step = ht.optim.MomentumOptimizer(0.1).minimize(loss, accumulate=2)
    executor = ht.Executor([loss, step], seed=1, parallel=parallel)
    return [float(executor.run()[0]) for _ in range(2 * executor.batch_num)]


def train_from_loaders_in_every_way():
    return [train_from_loaders(parallel) for parallel in ANY_MODEL[2]]


def test_loaders_give_the_batches_of_one_process():
    for losses in run_job(train_from_loaders_in_every_way, environment=ON_CPUS).values[1]:
        assert_same(losses, train_from_loaders(None))


def look_at_shards():
    training, seen = Training("transformer"), {}
    for parallel in (Parallel(zero=3), Parallel(tensor=2), Parallel(pipeline=2), "auto"):
        executor = training.executor(parallel)
        before = executor.parallel, error_of(lambda: executor.config.placeholder_to_arr_map)  # noqa: B023
        training.run(executor, "train", 0, 16)
        held = sum(np.prod(array.shape) for array in executor.config.placeholder_to_arr_map.values())
        whole = sum(array.size for array in executor.state_dict().values())
        feeds = training.feeds(np.random.default_rng(0), 16)
        planned = ht.explain(training.groups["train"], feeds, 2, rank(), ctx=ht.cpu(0), parallel=executor.parallel)
        real = executor.explain("train", feeds)
        assert (planned.bytes_sent, planned.peak_bytes, planned.flops) == (real.bytes_sent, real.peak_bytes, real.flops)
        seen[str(parallel)] = *before, executor.parallel, held / whole
    return seen


def test_each_worker_holds_its_share_and_all_agree_on_the_choice():
    outcome = run_job(look_at_shards)
    first, second = outcome.values
    assert first["auto"][0] is None and first["auto"][2] == second["auto"][2]
    assert f"chose parallel=ht.{first['auto'][2]!r}" in outcome.output
    assert first["Parallel(zero=3)"][0] == Parallel(data=2, zero=3)
    for seen in (first, second):
        for name in ("Parallel(zero=3)", "Parallel(tensor=2)", "Parallel(pipeline=2)"):
            assert "before the first run that trains" in seen[name][1]
            assert 0.4 < seen[name][3] < 0.6


def wide_step():
    x = ht.Variable("x")
    loss = ht.square_op(ht.nn.Sequential(*(ht.nn.Linear(512, 512) for _ in range(16)))(x)).mean()
    return [loss, ht.optim.AdamOptimizer(1e-3).minimize(loss)], {x: np.ones((8, 512))}


def train_within(parallel, limit):
    nodes, feeds = wide_step()
    executor = ht.Executor(nodes, ctx=ht.cpu(0), parallel=parallel, memory_limit=limit)
    return error_of(lambda: executor.run(feed_dict=feeds))


def train_within_limits():
    return train_within("auto", 40 << 20), train_within(Parallel(pipeline=2), 1 << 20)


def test_what_does_not_fit_one_process_trains_on_two():
    refusal = train_within("auto", 40 << 20)
    assert "no strategy fits 1 worker(s)" in refusal
    assert train_within("auto", int(refusal.split("would do is ")[1].split(",")[0])) == "no error"
    first, second = run_job(train_within_limits).values
    assert first == second and first[0] == "no error" and "The smallest that would do" in first[1]


def feed_unlike():
    nodes, feeds = wide_step()
    executor = ht.Executor(nodes, ctx=ht.cpu(0), parallel=Parallel())
    return error_of(lambda: executor.run(feed_dict={x: value * (1 + rank()) for x, value in feeds.items()}))


def test_workers_that_are_fed_their_own_batches_are_told():
    assert all("fed different values" in error for error in run_job(feed_unlike).values)


def peaks_of_shorter_batches():
    x = ht.Variable("x")
    loss = ht.nn.Sequential(ht.nn.Linear(16, 64), ht.nn.GELU(), ht.nn.Linear(64, 64), ht.nn.GELU())(x).mean()
    nodes, peaks = [loss, ht.optim.AdamOptimizer(1e-3).minimize(loss)], []
    for parallel in (Parallel(), Parallel(micro_batches=8), Parallel(pipeline=2, micro_batches=4)):
        executor = ht.Executor(nodes, ctx=ht.cpu(0), parallel=parallel)
        executor.run(feed_dict={x: np.ones((32, 128, 16))})
        feeds = ({x: np.ones((rows, 128, 16))} for rows in range(32, 0, -1))
        peaks.append([executor.explain(feed_dict=fed).peak_bytes for fed in feeds])
    return peaks


def test_a_short_batch_needs_no_more_memory_than_a_full_one():
    # The largest of all workers' peaks, by strategy and batch.
    for full, *shorter in np.max(run_job(peaks_of_shorter_batches, workers=4).values, 0):
        assert max(shorter) <= 1.05 * full


def start_unlike():
    nodes, feeds = wide_step()
    executor = ht.Executor(nodes, ctx=ht.cpu(0), parallel=Parallel())
    state = executor.state_dict()
    name = next(name for name, value in state.items() if value.ndim == 2)
    executor.load_state_dict({name: state[name] + rank()}, strict=False)
    loaded = error_of(lambda: executor.run(feed_dict=feeds))
    executor.load_state_dict(state)
    mended = error_of(lambda: executor.run(feed_dict=feeds))
    # Here one stage has nothing to load.
    executor = ht.Executor(nodes, ctx=ht.cpu(0), parallel=Parallel(pipeline=2))
    for values in (state, {name: state[name]}, state):
        executor.load_state_dict(values, strict=False)
        executor.run(feed_dict=feeds)
    scaled = nodes[0] * np.linspace(0, rank(), 16)
    return loaded, mended, error_of(lambda: ht.Executor([scaled], parallel=Parallel()).run(feed_dict=feeds))


def test_workers_that_have_other_weights_or_constants_are_told():
    for loaded, mended, constant in run_job(start_unlike).values:
        assert "have loaded different values" in loaded
        assert mended == "no error"
        assert "different values of this constant" in constant
