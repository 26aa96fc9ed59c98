"""A dynamic table in one process, beside a dictionary."""

import numpy as np
import pytest
from scipy import stats

import hetu as ht
from dictionary_table import FIRST, ODD_KEYS, WIDTH, Dictionary, Program, assert_same_rows, batch_of, by_key
from hetu import nn

RULES = [{}, {"padding_idx": -1}, {"min_count": 3}, {"max_age": 4}, {"min_count": 2, "max_age": 19, "padding_idx": 0}]


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_it_follows_a_dictionary_through_admission_eviction_and_a_checkpoint(rules, optimize, ctx, tmp_path):
    program, expected = Program(rules, optimize=optimize, ctx=ctx), Dictionary(**rules)
    for step in range(60):
        keys, gradients = batch_of(step)
        np.testing.assert_allclose(program.read(keys), expected.read(keys), atol=1e-5)
        np.testing.assert_allclose(program.train(keys, gradients), expected.read(keys, training=True), atol=1e-5)
        expected.train(keys, gradients)
        assert_same_rows(program.state(), expected.rows)
        if step == 31:
            program.executor.save_checkpoint(tmp_path / "half")
            program = Program(rules, optimize=optimize, ctx=ctx)
            program.executor.load_checkpoint(tmp_path / "half")
    assert program.table.num_rows(program.executor) == len(expected.rows)


def test_many_keys_keep_their_own_rows_while_it_grows_and_shrinks(rng):
    program = Program({"max_age": 3}, optimizer=ht.optim.SGDOptimizer(1))
    batches = rng.integers(-(2**63), 2**63 - 1, (8, 50_000))
    values = (batches % 1000)[..., None].repeat(WIDTH, 2).astype(np.float32)
    for step, keys in enumerate(batches):
        program.train(keys, -values[step])
        alive = (np.arange(8) <= step) & (np.arange(8) > step - 3)
        np.testing.assert_array_equal(program.read(batches), (values + FIRST) * alive[:, None, None])
    for _ in range(3):
        program.train(batches[0, :1], values[0, :1])
    assert program.state().keys() == {batches[0, 0]}


def first_values(keys, seed, **table):
    program = Program({"initializer": ht.init.random_normal((WIDTH,)), **table}, seed=seed)
    return np.concatenate([program.train(part, np.zeros((len(part), WIDTH))) for part in np.array_split(keys, 3)])


def test_a_first_value_depends_only_on_the_seed_and_the_key():
    keys = np.array([*ODD_KEYS, *range(10, 3000)])
    values = first_values(keys, 5)
    np.testing.assert_array_equal(first_values(keys[::-1], 5, max_rows=10), values[::-1])
    assert len(np.unique(values, axis=0)) == len(keys)
    assert not (first_values(keys, 6) == values).any()
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(values.T) - np.eye(WIDTH)).max() < 0.08


def test_two_tables_start_a_key_differently():
    keys, tables = ht.Variable("keys"), [nn.DynamicEmbedding(4), nn.DynamicEmbedding(4)]
    rows = [table(keys) for table in tables]
    executor = ht.Executor([*rows, ht.optim.SGDOptimizer(0).minimize((rows[0] * rows[1]).sum())])
    first, second, _ = executor.run(feed_dict={keys: [7]}, convert_to_numpy_ret_vals=True)
    assert (first != second).all() and first.all()


@pytest.mark.parametrize("cap", [{"max_rows": 64}, {"max_bytes": 64 * (24 + 2 * 4 * WIDTH)}], ids=str)
def test_past_a_cap_the_least_recently_used_keys_go_with_their_state(cap):
    program, ones = Program(cap), np.ones((11, WIDTH))
    for step in range(30):
        program.train([-5, *range(10 * step, 10 * step + 10)], ones)
        kept = program.state()
        assert len(kept) <= 64 and kept.keys() >= {-5, *range(max(0, 10 * step - 40), 10 * step + 10)}
    program.train(range(11), ones)
    np.testing.assert_array_equal(program.state()[0], kept[299])


def test_a_refused_run_and_inference_add_no_row():
    table, keys, ids = nn.DynamicEmbedding(2, min_count=2), ht.Variable("keys"), ht.Variable("ids")
    loss = (table(keys) * ht.embedding_lookup_op(ht.init.ones((3, 2)), ids)).sum()
    executor = ht.Executor([loss, ht.optim.SGDOptimizer(1).minimize(loss)])
    executor.run(feed_dict={keys: [1], ids: [0]})
    with pytest.raises(IndexError):
        executor.run(feed_dict={keys: [1, 2], ids: [0, 3]})
    executor.evaluate(loss, {keys: [1, 2], ids: [0, 0]})
    executor.run(eval_node_list=[loss], feed_dict={keys: [1, 2], ids: [0, 0]}, training=True)
    assert table.num_rows(executor) == 0
    executor.run(feed_dict={keys: [1, 2], ids: [0, 0]})
    assert executor.state_dict()["weight.keys"].tolist() == [1]


OPTIMIZERS = {
    "sgd": lambda: ht.optim.SGDOptimizer(0.1),
    "row_wise": lambda: ht.optim.RowWiseAdaGradOptimizer(0.1, 0.2),
    "adamw": lambda: ht.optim.AdamWOptimizer(0.05, weight_decay=0.1),
}


@pytest.mark.parametrize("mode", ["sum", "mean", "weighted"])
@pytest.mark.parametrize(
    ("rule", "step"),
    [("sgd", {}), ("row_wise", {}), ("adamw", {"clip_norm": 0.3}), ("row_wise", {"accumulate": 3})],
    ids=str,
)
def test_its_bags_train_as_those_of_a_fixed_table(mode, rule, step, ctx):
    pool = np.array([*ODD_KEYS, 11, 12, 13])

    def train(table, keys_of):
        ids, offsets, weights, other = (ht.Variable(name) for name in ("ids", "offsets", "weights", "other"))
        padding = int(keys_of(2))
        bags = ht.embedding_bag_op(
            table, ids, offsets, mode.replace("weighted", "sum"), weights if mode == "weighted" else None, padding
        )
        scale = ht.init.ones((WIDTH,), name="scale")
        loss = ((bags * scale - 1) ** 2).mean() + ht.embedding_lookup_op(table, other).sum()
        executor, rng = (
            ht.Executor([loss, OPTIMIZERS[rule]().minimize(loss, **step)], ctx=ctx),
            np.random.default_rng(0),
        )
        for count in rng.integers(5, 400, 7):
            feeds = {ids: keys_of(rng.integers(9, size=count)), offsets: [0, 0, 2, count], other: keys_of([[3, 8]])}
            yield executor.run(feed_dict={**feeds, weights: rng.random(count)})[0].asnumpy()
        assert len(executor.state_dict().get("weight.keys", range(8))) == 8

    dynamic = nn.DynamicEmbedding(WIDTH, initializer=ht.init.constant((WIDTH,), FIRST)).weight
    fixed = ht.init.constant((len(pool), WIDTH), FIRST)
    np.testing.assert_allclose([*train(dynamic, pool.__getitem__)], [*train(fixed, np.array)], rtol=1e-4)


def test_a_key_without_a_row_counts_in_a_mean_and_padding_does_not():
    table, keys = nn.DynamicEmbedding(1, padding_idx=2**64 - 1, mode="mean"), ht.Variable("keys")
    executor = ht.Executor([table(keys)])
    table.load_state_dict(executor, {"weight": [[6.0]], "weight.keys": [4]})
    assert executor.run(feed_dict={keys: np.array([[4, 5, 2**64 - 1]], np.uint64)})[0].asnumpy() == 3


def test_a_module_and_a_model_file_hold_it(tmp_path):
    program = Program({"initializer": ht.init.random_normal((WIDTH,)), "min_count": 2, "max_age": 6})
    for step in range(10):
        program.train(*batch_of(step))
    assert program.table.weight.shape == (None, WIDTH) and "parameters" in repr(program.executor)
    other = Program()
    other.table.load_state_dict(other.executor, program.table.state_dict(program.executor))
    assert_same_rows(other.state(), program.state(), 0)

    program.executor.export(tmp_path / "model", [program.keys, program.gradients], [program.rows, program.update])
    model = ht.load_model(tmp_path / "model")
    for step in range(10, 20):
        np.testing.assert_array_equal(model.train(*batch_of(step))[0], program.train(*batch_of(step)))
    assert_same_rows(by_key(model.state_dict()), program.state(), 0)


MISUSES = {
    "only lookups": lambda table, keys: table.sum(),
    "only lookups,": lambda table, keys: table[keys],
    "only lookups, bags": lambda table, keys: ht.assign_rows_op(table, keys, ht.init.ones((2,))),
    "as it is": lambda table, keys: ht.embedding_lookup_op(table * 2, keys),
    "outside cond": lambda table, keys: ht.cond(keys.sum(), *2 * [lambda: ht.embedding_lookup_op(table, keys)]),
    "cannot be fetched": lambda table, keys: table,
    "its gradient cannot": lambda table, keys: ht.gradients(ht.embedding_lookup_op(table, keys).sum(), [table])[0],
    "momentum": lambda table, keys: ht.optim.MomentumOptimizer().minimize(ht.embedding_lookup_op(table, keys).sum()),
    "Give integers": lambda table, keys: ht.embedding_lookup_op(table, keys * 1.0),
    "hash_strings_op": lambda table, keys: ht.embedding_lookup_op(table, ht.cast_op(keys, np.uint8)),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_what_it_cannot_do_is_an_error(cause, optimize):
    keys = ht.Variable("keys")
    with pytest.raises(ht.HetuError, match=cause):
        ht.Executor([MISUSES[cause](nn.DynamicEmbedding(2).weight, keys)], optimize=optimize).run(feed_dict={keys: [1]})


def test_bad_settings_and_state_are_errors_that_change_nothing(tmp_path):
    for name in ("min_count", "max_age", "max_rows", "max_bytes"):
        with pytest.raises(ValueError, match=name):
            nn.DynamicEmbedding(2, **{name: 0})
    with pytest.raises(TypeError, match="one row"):
        nn.DynamicEmbedding(2, initializer=ht.init.zeros((5, 2)))
    program = Program()
    program.train(*batch_of(0))
    before, rows = program.state(), np.ones((2, WIDTH))
    for state, cause in [
        ({"weight.keys": [1]}, "need the shape"),
        ({"weight.keys": [1.0, 2.0]}, "integers"),
        ({}, "keys"),
    ]:
        with pytest.raises(ht.HetuError, match=cause):
            program.executor.load_state_dict({"weight": rows, **state})
    with pytest.raises(ValueError, match="save_checkpoint"):
        program.executor.save(tmp_path)
    assert_same_rows(program.state(), before, 0)


@pytest.mark.parametrize(
    "options", [{"amp": "bf16"}, {"amp": "fp16"}, {"check_nan": True}, {"memory_limit": 10**6}], ids=str
)
def test_it_trains_under_other_options(options, ctx):
    program, expected = Program(ctx=ctx, **options), Dictionary()
    for step in range(3):
        program.train(*batch_of(step))
        expected.train(*batch_of(step))
    assert_same_rows(program.state(), expected.rows)
