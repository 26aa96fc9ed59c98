"""Batches with weights make the step of one large batch."""

import numpy as np
import pytest

import hetu as ht
from hetu import static
from parallel_models import OPTIMIZERS, assert_same, assert_same_state, draw, weight

ROWS = 6
COUNTS = [5, 0, 2]


def trainer(optimizer, weighted=True, accumulate=1, **options):
    """A mean over the rows that a mask keeps, which is NaN if it keeps none."""
    inputs = ids, mask = ht.Variable("ids"), ht.Variable("mask")
    rows = ht.embedding_lookup_op(weight("table", 30, 3), ids)
    count = ht.reduce_sum_op(mask, [0, 1])
    loss = ht.reduce_sum_op(ht.square_op(rows @ weight("w", 3, 1) - 1) * mask, [0, 1]) / count
    step = OPTIMIZERS[optimizer]().minimize(loss, None, 0.5, accumulate, weight=count if weighted else None)
    return ht.Executor([step.grad_norm, step], seed=1, **options), inputs, step


def batches(seed):
    rng = np.random.default_rng(seed)
    # A batch that counts for nothing still looks rows up, which must not move.
    return [(rng.integers(0, 30, count or ROWS), np.full((count or ROWS, 1), count > 0, "f")) for count in COUNTS]


def large_batches(optimizer):
    executor, inputs, _ = trainer(optimizer, weighted=False)
    norms = []
    for seed in range(3):
        whole = map(np.concatenate, zip(*(batch for batch in batches(seed) if batch[1].any()), strict=True))
        norms.append(float(executor.run(feed_dict=dict(zip(inputs, whole, strict=True)))[0]))
    return norms, executor.state_dict()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("options", [{"accumulate": 3}, {"accumulate": 3, "optimize": False}, {"pipeline": "1f1b"}])
def test_unequal_batches_make_the_step_of_one_large_batch(optimizer, options):
    executor, inputs, _ = trainer(optimizer, **options)
    norms = []
    for seed in range(3):
        feeds = [dict(zip(inputs, batch, strict=True)) for batch in batches(seed)]
        if "pipeline" in options:
            norms.append(float(executor.run(feed_dict=feeds)[0][-1]))
        else:
            norms.append([float(executor.run(feed_dict=each)[0]) for each in feeds][-1])
    expected_norms, state = large_batches(optimizer)
    assert_same(norms, expected_norms)
    assert_same_state(executor.state_dict(), state)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_step_with_no_weight_at_all_changes_nothing(accumulate):
    (executor, inputs, _), (plain, plain_inputs, _) = (trainer("adam", accumulate=accumulate) for _ in range(2))
    full, empty, _ = batches(0)
    for batch in (full, empty, full):
        for _ in range(accumulate):
            executor.run(feed_dict=dict(zip(inputs, batch, strict=True)))
    for _ in range(2 * accumulate):
        plain.run(feed_dict=dict(zip(plain_inputs, full, strict=True)))
    np.testing.assert_equal(executor.state_dict(), plain.state_dict())


def test_a_checkpoint_and_a_model_file_keep_the_weights_so_far(tmp_path):
    (executor, inputs, step), (resumed, resumed_inputs, _) = (trainer("adam", accumulate=3) for _ in range(2))
    first, *rest = batches(0)
    executor.run(feed_dict=dict(zip(inputs, first, strict=True)))
    executor.save_checkpoint(tmp_path / "checkpoint")
    executor.export(tmp_path / "model", inputs, [step.grad_norm, step])
    resumed.load_checkpoint(tmp_path / "checkpoint")
    model = ht.load_model(tmp_path / "model")
    for batch in [*rest, first]:
        norm = float(executor.run(feed_dict=dict(zip(inputs, batch, strict=True)))[0])
        assert float(resumed.run(feed_dict=dict(zip(resumed_inputs, batch, strict=True)))[0]) == norm
        assert float(model.train(*batch)[0]) == pytest.approx(norm)


def test_a_model_file_keeps_the_weight_of_a_single_run(tmp_path):
    executor, inputs, step = trainer("sgd")
    executor.export(tmp_path / "model", inputs, [step.grad_norm, step])
    assert float(ht.load_model(tmp_path / "model").train(*batches(0)[1])[0]) == 0


@pytest.mark.parametrize("bad", [[-1], [-0.5], [np.nan], [np.inf], [1, 2]], ids=str)
def test_a_bad_weight_refuses_the_run(bad):
    count = ht.Variable("count")
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(ht.init.zeros((1,), name="w"), weight=count)])
    with pytest.raises(ht.HetuError, match="count"):
        executor.run(feed_dict={count: bad})
    executor.run(feed_dict={count: [0.25]})
    assert executor.state_dict()["w"].item() == -1


def test_a_static_program_takes_a_weight():
    main, startup, rows = static.Program(), static.Program(), draw(0, 5, 1)
    with static.program_guard(main, startup):
        x, count = static.data("x", [None, 1]), static.data("count", [1])
        w = static.create_parameter([1], "float32", name="w")
        ht.optim.SGDOptimizer(1).minimize(ht.reduce_mean_op(x * w, [0, 1]), accumulate=2, weight=count)
    executor = static.Executor()
    executor.run(startup)
    seen = [executor.run(main, {"x": part, "count": [len(part)]}, [w])[0] for part in (rows[:4], rows[4:], rows)]
    assert_same(seen[0] - seen[2], rows.mean())
