"""The work of many tables in few steps, and sums of gradients that visit only their rows."""

import numpy as np
import pytest
import torch

import hetu as ht

RULES = {
    "sgd": lambda: ht.optim.SGDOptimizer(0.1),
    "row_wise": lambda: ht.optim.RowWiseAdaGradOptimizer(0.1, 0.01),
    "adam": lambda: ht.optim.AdamOptimizer(0.01),
}


def click_model(tables, rule, width=20, **options):
    """Each third table has ragged bags, and the others one or two ids for each example."""
    ids, lists, offsets = ht.Variable("ids"), ht.Variable("lists"), ht.Variable("offsets")
    features = []
    for number in range(tables):
        table = ht.init.random_normal((50 + number, width), name=f"table{number}")
        if number % 3 == 0:
            features.append(ht.embedding_bag_op(table, ht.hash_ids_op(lists, 50, number), offsets))
        else:
            own = ids[:, number] if number % 3 == 1 else ids[:, number - 1 : number + 1]
            features.append(ht.embedding_lookup_op(table, own).reshape(-1, width * (number % 3)))
    loss = (ht.tanh_op(ht.concatenate_op(features, 1)) ** 2).mean()
    executor = ht.Executor([loss, RULES[rule]().minimize(loss)], seed=1, **options)

    def feeds(step, rows=300):
        rng = np.random.default_rng(step)
        starts = np.sort([0, *rng.integers(900, size=rows - 1)])
        return {ids: rng.integers(50, size=(rows, tables)), lists: rng.integers(999, size=900), offsets: starts}

    return executor, feeds


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("width", [1, 20, 128])
def test_joined_tables_train_as_they_do_one_by_one(rule, width, ctx):
    states = []
    for optimize in (True, False):
        executor, feeds = click_model(13, rule, width, optimize=optimize, ctx=ctx)
        for step, rows in enumerate([300, 1, 300]):
            executor.run(feed_dict=feeds(step, rows))
        states.append(executor.state_dict())
    for name, value in states[0].items():
        np.testing.assert_allclose(value, states[1][name], atol=1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_more_tables_take_no_more_steps(rule, cpu):
    counts = []
    for tables in (27, 54):
        executor, feeds = click_model(tables, rule, ctx=cpu)
        counts.append(len(executor.explain(feed_dict=feeds(0)).steps))
    assert counts[1] <= counts[0] < 30


def test_a_bad_id_names_its_own_table(cpu):
    ids = ht.Variable("ids")
    lookups = [ht.embedding_lookup_op(ht.init.zeros((10 + 10 * i, 2)), ids[:, i]) for i in range(8)]
    values = np.zeros((5000, 8), int)
    values[7, 5:] = 99
    with pytest.raises(IndexError, match=rf"{lookups[5].name}.*99.*60 rows"):
        ht.Executor(lookups, ctx=cpu).run(feed_dict={ids: values})


@pytest.mark.parametrize("ids", [2, [2, 0], [[2, 0, 1], [1, 1, 0]]], ids=str)
def test_a_lookup_writes_straight_into_a_concatenation(ids, rng, cpu):
    values, fed = rng.standard_normal((3, 4, 5)).astype(np.float32), ht.Variable("ids", shape=np.shape(ids), dtype=int)
    tables = [ht.Variable("table", values * scale) for scale in (1, 2)]
    joined = ht.concatenate_op([ht.embedding_lookup_op(table, fed) for table in tables], 1)
    result = ht.Executor([joined * 2], ctx=cpu).run(feed_dict={fed: ids})[0].asnumpy()
    np.testing.assert_array_equal(result, 2 * np.concatenate([values[ids], 2 * values[ids]], 1))


@pytest.mark.parametrize("level", ["baseline", "avx2", None])
@pytest.mark.parametrize("offset", [-1, 0])
@pytest.mark.parametrize("shape", [(3, 2, 1), (1, 27, 16), (70, 17, 37), (2, 50, 8)], ids=str)
def test_the_interaction_of_features_and_two_derivatives_follow_pytorch(shape, offset, level, rng, cpu, monkeypatch):
    if level:
        monkeypatch.setenv("HETU_SIMD", level)
    x, theirs = ht.Variable("x"), torch.tensor(values := rng.standard_normal(shape), requires_grad=True)
    pairs = ht.concatenate_op([x[:, 0], ht.tril_lookup_op(ht.batch_matmul_op(x, x, trans_B=True), offset)], 1)
    (first,) = ht.gradients(ht.sin_op(pairs).sum(), [x])
    executor = ht.Executor([pairs, first, *ht.gradients((first**2).sum(), [x])], ctx=cpu)
    assert "pair_products_gradient" in str(executor.explain(feed_dict={x: values}))

    rows, columns = torch.tril_indices(shape[1], shape[1], offset)
    expected = [torch.cat([theirs[:, 0], (theirs @ theirs.mT)[:, rows, columns]], 1)]
    expected += torch.autograd.grad(expected[0].sin().sum(), theirs, create_graph=True)
    expected += torch.autograd.grad((expected[1] ** 2).sum(), theirs)
    for actual, value in zip(executor.run(feed_dict={x: values}), expected, strict=True):
        np.testing.assert_allclose(actual.asnumpy(), value.detach(), atol=2e-5 * value.abs().max().item())


ROWS = 2**15


def accumulating(runs, clip_norm=None, rows=ROWS, **options):
    ids, table = ht.Variable("ids"), ht.Variable("table", np.linspace(-1, 1, rows * 8).reshape(rows, 8))
    loss = (ht.embedding_lookup_op(table, ids) ** 2).sum()
    update = ht.optim.AdaGradOptimizer(0.1, eps=1e-3).minimize(loss, accumulate=runs, clip_norm=clip_norm)
    return ht.Executor([loss, update], **options), ids, update


@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_accumulated_rows_follow_pytorch_through_a_checkpoint(clip_norm, ctx, optimize, rng, tmp_path):
    executor, ids, update = accumulating(3, clip_norm, ctx=ctx, optimize=optimize)
    table = torch.tensor(executor.state_dict()["table"], requires_grad=True)
    optimizer = torch.optim.Adagrad([table], 0.1, eps=1e-3)
    for run in range(1, 13):
        batch = rng.integers(40, size=rng.choice([1, 30, 700])) * rng.choice([1, 800])
        ((table[batch] ** 2).sum() / 3).backward()
        if run == 8:
            norm = executor.run(eval_node_list=[update.grad_norm], feed_dict={ids: batch})[0]
            np.testing.assert_allclose(norm.asnumpy(), table.grad.norm() * 3 / 2, rtol=1e-5)
        executor.run(feed_dict={ids: batch})
        if run % 3 == 0:
            torch.nn.utils.clip_grad_norm_([table], clip_norm or np.inf)
            optimizer.step()
            optimizer.zero_grad()
        if run == 4:
            executor.save_checkpoint(tmp_path / "within")
            executor, ids, update = accumulating(3, clip_norm, ctx=ctx, optimize=optimize)
            executor.load_checkpoint(tmp_path / "within")
        np.testing.assert_allclose(executor.state_dict()["table"], table.detach(), atol=1e-5)


def test_accumulating_moves_no_more_bytes_for_a_larger_table(cpu):
    def bytes_moved(rows):
        executor, ids, _ = accumulating(2, rows=rows, ctx=cpu)
        for _ in range(2):
            yield executor.explain(feed_dict={ids: [1, 2]}).bytes_moved
            executor.run(feed_dict={ids: [1, 2]})

    assert list(bytes_moved(ROWS)) == list(bytes_moved(4 * ROWS))
