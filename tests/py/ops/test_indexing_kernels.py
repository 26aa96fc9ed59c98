"""The CPU's sorts, running sums, picks along an axis and sums of rows, at the sizes where they change their method."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused, run, total


@pytest.fixture
def everywhere(cpu, monkeypatch):
    """Evaluates nodes at each SIMD level, and with several counts of threads, none of which may change a bit."""

    def results(nodes, feeds, steps=(), without=()):
        for level, counts in [("baseline", [2]), ("avx2", [1]), ("avx512", [1, 3, 16])]:
            monkeypatch.setenv("HETU_SIMD", level)
            found = []
            for count in counts:
                ht.set_num_threads(count)
                executor = ht.Executor(nodes, ctx=cpu)
                found.append(run(executor, feeds))
                for first, last in zip(found[0], found[-1], strict=True):
                    assert_equal(last, first)
            yield found[0]
        plan = str(executor.explain(feed_dict=feeds))
        assert all(step in plan for step in steps), plan
        assert not any(step in plan for step in without), plan

    before = ht._core.num_threads()
    yield results
    ht.set_num_threads(before)


def fed(*arrays):
    nodes = [ht.Variable(f"x{i}", dtype=array.dtype) for i, array in enumerate(arrays)]
    return *nodes, dict(zip(nodes, arrays, strict=True))


def with_ties(rng, shape, dtype):
    if dtype == "int64":
        return rng.choice(np.r_[rng.integers(-(2**63), 2**63, 300), 2**63 - 1, -(2**63), 0:9], shape)
    if dtype == "int32":
        return rng.integers(-50, 5000, shape, dtype)
    return rng.choice(np.r_[rng.normal(size=2000), 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], shape).astype(dtype)


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, -1, kind="stable")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", [(5, 1), (1031, 7), (33, 64), (37, 65), (3, 3001), (2, 40009)], ids=str)
def test_sorts_are_stable(shape, dtype, everywhere, rng):
    values = with_ties(rng, shape, dtype)
    values[-1, shape[1] // 3 :] = values[-1, 0]
    x, feeds = fed(values)
    counts = sorted({max(count, 1) for count in (1, min(3, shape[1]), shape[1] // 16, shape[1] // 15)})
    nodes = [ht.argsort_op(x), ht.argsort_op(x, 1, True), *(ht.topk_idx_op(x, count) for count in counts)]
    falling = stable_order(values, True)
    expected = [stable_order(values, False), falling, *(falling[:, :count] for count in counts)]
    for results in everywhere(nodes, feeds):
        for actual, wanted in zip(results, expected, strict=True):
            assert_equal(actual, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(7, 301, 10), (50, 65), (70001,)], ids=str)
def test_argmax_is_one_search(shape, dtype, everywhere, rng):
    values = with_ties(rng, shape, dtype)
    x, feeds = fed(values)
    for largest, least in everywhere([ht.argmax_op(x, -1), ht.argmin_op(x, -1)], feeds, ["argsort"], ["iota"]):
        assert_equal(largest, np.atleast_1d(values.argmax(-1)).astype(largest.dtype))
        assert_equal(least, np.atleast_1d(values.argmin(-1)).astype(least.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 9, 1), (103, 1001, 1), (5, 999, 19), (2, 37, 1100)], ids=str)
def test_running_sums_take_their_terms_in_order(shape, dtype, everywhere, rng):
    values, seed = rng.normal(size=(2, *shape)).astype(dtype)
    x, g, feeds = fed(values, seed)
    y = ht.cumsum_with_bias_op(x, 0, 1)
    for sums, gradient in everywhere([y, *ht.gradients(y, [x], g)], feeds):
        assert_equal(sums, values.cumsum(1, np.float64).astype(dtype))
        assert_equal(gradient, seed[:, ::-1].cumsum(1, np.float64)[:, ::-1].astype(dtype))


def added_along(shape, indices, terms):
    sums = np.zeros(shape)
    outer, _, inner = np.indices(indices.shape, sparse=True)
    np.add.at(sums, (outer, indices, inner), terms)
    return sums


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("outer", "extent", "count", "inner"),
    [(3001, 8, 2, 1), (67, 300, 701, 1), (1, 50, 2001, 37), (3, 11, 5, 3), (1, 9001, 20011, 2), (1, 50021, 9001, 1)],
)
def test_picks_along_an_axis(outer, extent, count, inner, dtype, everywhere, rng):
    values, indices = rng.normal(size=(outer, extent, inner)), rng.integers(extent, size=(outer, count, inner))
    terms = rng.normal(size=indices.shape).astype(dtype)
    x, index, v, feeds = fed(values.astype(dtype), indices, terms)
    nodes = [ht.gather_op(x, 1, index), ht.scatter_add_op(x, 1, index, v)]
    for picked, sums in everywhere(nodes, feeds, ["gather_along"]):
        assert_equal(picked, np.take_along_axis(feeds[x], indices, 1))
        assert_close(sums, values + added_along(values.shape, indices, terms))


@pytest.mark.parametrize("dtype", ["bool", "float16", "int32", "int64"])
def test_elements_of_any_size_are_picked(dtype, cpu, rng):
    values, indices = rng.integers(2, size=(9, 7)).astype(dtype), rng.integers(7, size=(9, 5), dtype=np.int32)
    x, index, feeds = fed(values, indices)
    assert_equal(evaluate([ht.gather_op(x, 1, index)], cpu, feeds)[0], np.take_along_axis(values, indices, 1))


def test_a_triangle_is_picked_without_transposing(everywhere, rng):
    values, seed = rng.normal(size=(301, 9, 9)).astype("f"), rng.normal(size=(301, 36)).astype("f")
    x, g, feeds = fed(values, seed)
    y, slopes, below = ht.tril_lookup_op(x, -1), np.zeros_like(values), np.tri(9, k=-1, dtype=bool)
    slopes[:, below] = seed
    for picked, gradient in everywhere([y, *ht.gradients(y, [x], g)], feeds, ["gather_along", "scatter_along"]):
        assert_equal(picked, values[:, below])
        assert_equal(gradient, slopes)


@pytest.mark.parametrize("extent", [2, 20000, 3000000])
def test_many_terms_in_one_place_do_not_drift(extent, cpu, optimize):
    x, index, v, feeds = fed(np.zeros(extent, "f"), np.ones(600000, int), np.full(600000, 0.1, "f"))
    assert evaluate([ht.scatter_add_op(x, 0, index, v)], cpu, feeds, optimize=optimize)[0][1] == pytest.approx(
        6e4, 1e-4
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda x, index: ht.gather_op(x, 0, index),
        lambda x, index: ht.scatter_add_op(x, 0, index, ht.cast_op(index, "float32")),
        ht.embedding_bag_op,
        ht.embedding_lookup_op,
    ],
    ids=["gather", "scatter_add", "bag", "lookup"],
)
@pytest.mark.parametrize("bad", [-1, 50, 2**62])
def test_the_first_bad_index_is_named(use, bad, cpu, rng):
    indices = rng.integers(50, size=(2000, 40))
    indices[990, 39], indices[991:, 0] = bad, 77
    x, index, feeds = fed(np.ones((50, 40), "f"), indices)
    with refused(IndexError, str(bad), "out of range"):
        evaluate([use(x, index)], cpu, feeds)


@pytest.mark.parametrize(("weighted", "padding"), [(False, None), (True, None), (False, 3), (True, 3)])
@pytest.mark.parametrize(("width", "dtype"), [(1, "f4"), (19, "f4"), (150, "f4"), (19, "f8"), (3, "f2"), (40, "f2")])
def test_bags_read_their_rows_from_the_table(width, dtype, weighted, padding, everywhere, rng):
    values, ids = rng.normal(size=(701, width)).astype(dtype), rng.zipf(1.3, 9001) % 701
    offsets = np.sort(np.r_[0, rng.integers(8000, size=999)])
    factors = rng.normal(size=9001).astype("f") if weighted else np.ones(9001, "f")
    table, index, starts, weights, feeds = fed(values, ids, offsets, factors)
    if not weighted:
        del feeds[weights]
    y = ht.embedding_bag_op(table, index, starts, weights=weights if weighted else None, padding_idx=padding)
    expected, bag_of = np.zeros((1000, width)), np.searchsorted(offsets, np.arange(9001), "right") - 1
    np.add.at(expected, bag_of, values[ids].astype(float) * (factors * (ids != padding))[:, None])
    for (sums,) in everywhere([y], feeds, ["sum_bags"], ["gather_rows"]):
        assert_close(sums, expected, 1e-3 if dtype == "f2" else None)


@pytest.mark.parametrize(("width", "dtype"), [(1, "f4"), (37, "f4"), (5, "f8")])
def test_the_gradient_of_weights_reads_both_rows_in_place(width, dtype, everywhere, rng):
    values, seed = rng.normal(size=(2, 301, width)).astype(dtype)
    table, index, weights, g, feeds = fed(values, rng.integers(301, size=(301, 9)), np.ones((301, 9), dtype), seed)
    y = ht.embedding_bag_op(table, index, weights=weights, padding_idx=4)
    expected = np.einsum("bd,bkd->bk", seed, values[feeds[index]]) * (feeds[index] != 4)
    for _, slopes in everywhere(
        [y, *ht.gradients(y, [weights], g)], feeds, *[["dot_rows"], ["gather_rows"]] * (width > 1)
    ):
        assert_close(slopes, expected)


def test_a_half_precision_table_trains_as_it_does_unfused(cpu, rng):
    index, feeds = fed(rng.integers(97, size=(61, 7)))
    table = ht.Variable("table", value=rng.normal(size=(97, 20)), dtype="float16")
    train = ht.optim.SGDOptimizer(0.1).minimize(total(ht.tanh_op(ht.embedding_bag_op(table, index))))
    fused, plain = (ht.Executor([train], ctx=cpu, optimize=optimize, seed=0) for optimize in (True, False))
    for executor in (fused, plain):
        run(executor, feeds)
    assert_close(fused.state_dict()["table"], plain.state_dict()["table"], 1e-3)
    assert str(fused.explain(feed_dict=feeds)).count("gather_rows") == 1  # of the distinct rows that it updates


@pytest.mark.parametrize("rows", [40, 30011])
def test_messages_are_summed_without_being_stored(rows, everywhere, rng):
    values, (sources, ids) = rng.normal(size=(40, 21)).astype("f"), rng.zipf(1.2, (2, 20001)) % [[40], [rows]]
    x, source, index, weights, feeds = fed(values, sources, ids, rng.normal(size=(20001, 1)).astype("f"))
    y = ht.embedding_lookup_gradient_op(ht.embedding_lookup_op(x, source) * weights, index, (rows, 21)) + 0
    expected = np.zeros((rows, 21))
    np.add.at(expected, ids, values[sources] * feeds[weights])
    for (sums,) in everywhere([y], feeds, ["scatter_rows"], ["gather_rows"]):
        assert_close(sums, expected)


@pytest.mark.parametrize("clip", [None, 0.5])
@pytest.mark.parametrize("kind", ["sum", "mean", "weighted"])
def test_bags_train_without_a_row_for_each_id(kind, clip, cpu, rng):
    index, weights, feeds = fed(rng.zipf(1.2, (301, 70)) % 997, rng.normal(size=(301, 70)).astype("f"))
    table = ht.Variable("table", value=rng.normal(size=(997, 64)))
    options = {"weights": weights} if kind == "weighted" else {"mode": kind}
    feeds = feeds if kind == "weighted" else {index: feeds[index]}
    bags = ht.embedding_bag_op(table, index, padding_idx=2, **options)
    loss = total(ht.tanh_op(ht.concat_op(bags, ht.oneslike_op(bags), 1) * 0.1))
    optimizer = ht.optim.AdamOptimizer(0.1, epsilon=0.1)
    optimizer.params = [table]
    train = ht.optim.OptimizerOp(ht.gradients(loss, [table]), optimizer, clip)
    fused, plain = (ht.Executor([train], ctx=cpu, optimize=optimize) for optimize in (True, False))
    for executor in (fused, plain) * 2:
        run(executor, feeds)
    assert_close(fused.state_dict()["table"], plain.state_dict()["table"])
    assert "gather_rows" not in str(fused.explain(feed_dict=feeds))


def test_an_update_reads_the_rows_from_before_it(cpu, rng):
    table, (left, right, feeds) = (
        ht.Variable("table", value=rng.normal(size=(9, 20))),
        fed(*rng.integers(9, size=(2, 99))),
    )
    rows = ht.stop_gradient_op(ht.embedding_lookup_op(table, right))
    train = ht.optim.SGDOptimizer(0.1).minimize(total(ht.embedding_lookup_op(table, left) * rows))
    executor = ht.Executor([train], ctx=cpu)
    expected = executor.state_dict()["table"].astype(float)
    np.subtract.at(expected, feeds[left], 0.1 * expected[feeds[right]])
    run(executor, feeds)
    assert_close(executor.state_dict()["table"], expected)


@pytest.mark.parametrize("width", [3, 20])
def test_a_thin_matrix_is_multiplied_as_its_transpose(width, everywhere, rng):
    rows, columns, values = rng.integers(50000, size=70001), rng.integers(40009, size=70001), rng.normal(size=70001)
    x, feeds = fed(rng.normal(size=(50021, width)).astype("f"))
    a, expected = ht.Variable("a"), np.zeros((40009, width))
    feeds[a] = ht.sparse_array(values.astype("f"), (rows, columns), (50021, 40009))
    np.add.at(expected, columns, feeds[x][rows] * values[:, None])
    for (product,) in everywhere([ht.csrmm_op(a, x, trans_A=True)], feeds):
        assert_close(product, expected)
