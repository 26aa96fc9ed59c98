"""Updates at the edges of their types: huge and tiny gradients, overflows, half precision and subnormal moments."""

import contextlib

import numpy as np
import pytest
from safetensors.numpy import load_file

import hetu as ht
from helpers import assert_equal, assert_same_state, run, total
from hetu import gpu_links, static
from jobs import ON_CPUS, run_job
from static_fixtures import fresh_programs, started  # noqa: F401

HALVES = ["float16", "bfloat16"]
RULES = [getattr(ht.optim, f"{name}Optimizer") for name in ("SGD", "Momentum", "AdaGrad", "RowWiseAdaGrad", "Adam")]


def all_rows(table, sparse, order=None):
    ids = np.arange(table.shape[0]) if order is None else order
    return ht.embedding_lookup_op(table, ht.Variable("ids", value=ids, trainable=False)) if sparse else table


def floats(executor, name="w"):
    return np.asarray(executor.state_dict()[name], np.float64)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 1e-30), ("float32", 1e20), ("float32", 1e37), ("float64", 1e-200), ("float64", 1e200)],
)
def test_the_norm_of_huge_and_tiny_gradients(ctx, optimize, dtype, size, sparse, rng):
    w, x = ht.Variable("w", value=np.zeros((9, 7)), dtype=dtype), ht.Variable("x", dtype=dtype)
    direction, limit = rng.normal(size=(9, 7)), min(size / 2, 1e-4)
    train = ht.optim.SGDOptimizer(1).minimize(total(all_rows(w, sparse) * x), clip_norm=limit)
    executor = ht.Executor([train.grad_norm, train], ctx=ctx, optimize=optimize)
    norm, _ = run(executor, {x: direction * size})
    np.testing.assert_allclose(norm, [np.linalg.norm(direction) * size], rtol=1e-6)
    np.testing.assert_allclose(floats(executor), -direction / np.linalg.norm(direction) * limit, rtol=1e-6)


@pytest.mark.parametrize("count", [1, 33, 300_001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_norm_of_any_count_of_elements(ctx, count, dtype, rng):
    values = rng.normal(size=count).astype(np.float32)
    w, other = ht.Variable("w", value=values), ht.Variable("other", value=np.zeros(2), dtype=dtype)
    train = ht.optim.SGDOptimizer().minimize(total(w * w) + total(other * other))
    (norm,) = run(ht.Executor([train.grad_norm], ctx=ctx))
    np.testing.assert_allclose(norm, [2 * np.linalg.norm(values.astype(float))], rtol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "make", [lambda: ht.optim.AdamOptimizer(0.1, 0.8, 0.8), lambda: ht.optim.MomentumOptimizer(0.1, 0.8)]
)
def test_moments_decay_to_zero_and_are_never_subnormal(ctx, make, dtype, sparse, tmp_path):
    tiny = np.finfo(dtype).tiny
    w, x = ht.Variable("w", value=np.zeros((2, 2)), dtype=dtype), ht.Variable("x", dtype=dtype)
    executor = ht.Executor([make().minimize(total(all_rows(w, sparse) * x))], ctx=ctx)
    run(executor, {x: np.array([[1e3 * tiny, 1e2 * np.sqrt(tiny)]] * 2)})
    for _ in range(12):
        for _ in range(5):
            run(executor, {x: np.zeros((2, 2))})
        executor.save_checkpoint(tmp_path / "c")
        slots = [value for name, value in load_file(tmp_path / "c").items() if name.startswith("hetu/w.")]
        assert slots and all(((slot == 0) | (abs(slot) >= tiny)).all() for slot in slots)
    assert not any(slot[:, 0].any() for slot in slots) and np.isfinite(floats(executor)).all()


@pytest.mark.parametrize("make", [ht.optim.AdamOptimizer, ht.optim.AdaGradOptimizer])
def test_a_flushed_square_makes_no_huge_step(ctx, make):
    optimizer = make(1e-3, **{"epsilon" if make is ht.optim.AdamOptimizer else "eps": 1e-30})
    executor = ht.Executor([optimizer.minimize(ht.init.zeros((1,), name="w") * 1e-20)], ctx=ctx)
    assert -1e-3 <= after(1, executor).item() < 0


def decayed_moments(path, **options):
    """Dense and row-sparse ones, through a checkpoint that one process writes anew."""
    w, table, x = ht.init.zeros((2, 2), name="w"), ht.init.zeros((2, 2), name="table"), ht.Variable("x")
    train = ht.optim.AdamOptimizer(0.1, 0.8, 0.8).minimize(total((w + all_rows(table, True)) * x))
    executor = ht.Executor([train], **options)
    if not options:
        executor.load_checkpoint(path)
    for step in range(40 * bool(options)):
        run(executor, {x: np.full((2, 2), 1e-35 * (step == 0))})
    executor.save_checkpoint(path)


def decayed_on_servers(path):
    decayed_moments(path, comm_mode="PS")


def test_a_servers_moments_are_never_subnormal(tmp_path):
    run_job(decayed_on_servers, tmp_path / "c", workers=1, servers=1, environment=ON_CPUS)
    decayed_moments(tmp_path / "c")
    moments = [value for name, value in load_file(tmp_path / "c").items() if ".adam." in name]
    assert len(moments) == 4 and not np.any(moments)


def test_a_links_moments_are_never_subnormal(ctx):
    p, g, m, v = (ht.array(np.full(4, value, np.float32), ctx=ctx) for value in (1, 0, 1e-37, 1e-37))
    for _ in range(30):
        gpu_links.adam_update(p, g, m, v, 0.1, 0.9, 0.9, 0.5, 0.5, 1e-7)
    assert not m.asnumpy().any() and not v.asnumpy().any()


def half_trainer(dtype, optimizer, ctx=None, sparse=False, order=None, shape=(64, 32), seed=0, **options):
    w = ht.Variable("w", value=np.ones(shape), dtype=dtype)
    loss = total(ht.cast_op(all_rows(w, sparse, order), "float32"))
    return ht.Executor([optimizer.minimize(loss)], ctx=ctx, seed=seed, **options)


def after(steps, executor):
    for _ in range(steps):
        run(executor)
    return floats(executor)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rule", RULES)
def test_half_precision_variables_follow_float32_on_average(ctx, rule, dtype, sparse):
    half, full = (1 - after(200, half_trainer(each, rule(2e-5), ctx, sparse)) for each in (dtype, "float32"))
    spacing = 2.0**-11 if dtype == "float16" else 2.0**-8
    assert abs(half.mean() - full.mean()) < 4 * np.sqrt(full.mean() * spacing / half.size) < full.mean() / 3


@pytest.mark.parametrize("shape", [(4096,), (4096, 1), (1, 4096), (16, 16, 16)])
def test_the_elements_round_apart(ctx, shape):
    """Each goes down by a binomial count of spacings."""
    counts = (1 - after(100, half_trainer("bfloat16", ht.optim.SGDOptimizer(2.0**-10), ctx, shape=shape))) * 2**8
    assert counts.mean() == pytest.approx(25, abs=0.3) and counts.var() == pytest.approx(18.75, rel=0.2)


@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_depends_only_on_the_seed_the_step_and_the_place(ctx, cpu, dtype, rng, tmp_path):
    def trainer(ctx=ctx, **options):
        return half_trainer(dtype, ht.optim.SGDOptimizer(2.0**-13), ctx, shape=(700, 96), **options)

    expected = after(6, trainer(cpu))
    assert_equal(after(6, trainer(optimize=False)), expected)
    assert_equal(after(6, trainer(sparse=True, order=rng.permutation(700))), expected)
    assert (after(6, trainer(seed=1)) != expected).any()
    first, second = trainer(), trainer(seed=1)
    after(2, first)
    first.save_checkpoint(tmp_path / "c")
    second.load_checkpoint(tmp_path / "c")
    assert_equal(after(4, second), expected)


def test_rounding_keeps_what_a_type_holds(ctx):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    w = ht.Variable("w", value=values, dtype="float16")
    executor = ht.Executor([ht.optim.SGDOptimizer(0).minimize(total(w))], ctx=ctx)
    run(executor)
    assert_equal(executor.state_dict()["w"], values)


def test_a_link_keeps_small_steps(ctx):
    p, g = (ht.array(np.ones(2048), ctx, np.float16) for _ in range(2))
    for _ in range(100):
        gpu_links.sgd_update(p, g, 1e-4)
    assert p.asnumpy().astype(float).mean() == pytest.approx(0.99, abs=3e-4)


def test_a_scaled_gradient_is_not_narrowed_for_its_half_precision_variable(ctx):
    w = ht.Variable("w", value=np.ones(4), dtype="float16")
    train = ht.optim.SGDOptimizer(2.0**28).minimize(total(ht.cast_op(w, "float32")) * 2.0**-30)
    assert_equal(after(1, ht.Executor([train], ctx=ctx, amp="fp16")), [0.75] * 4)


def in_a_job(options):
    """Half precision steps, and a clipped huge gradient."""
    rounded = after(6, half_trainer("bfloat16", ht.optim.SGDOptimizer(2.0**-10), **options))
    w = ht.init.zeros((8, 2), name="w")
    train = ht.optim.MomentumOptimizer(1).minimize(total(w * 1e25), clip_norm=2)
    moved = after(6, half_trainer("bfloat16", ht.optim.MomentumOptimizer(2.0**-10, 0.5), **options))
    return rounded, moved, after(1, ht.Executor([train], **options))


@pytest.mark.parametrize("shard", [False, True])
def test_replicas_round_and_clip_as_one_process(shard):
    options = {"comm_mode": "AllReduce", "grad_reduce": "mean", "shard_optimizer": shard}
    alone = in_a_job({})
    np.testing.assert_allclose(alone[2], -0.5, rtol=1e-6)
    for values in run_job(in_a_job, options, environment=ON_CPUS).values:
        for actual, expected in zip(values, alone, strict=True):
            assert_equal(actual, expected)


def divided(parts):
    """A half-precision table and matrix, whose shards round as the whole does. The second run overflows."""
    with ht.context((ht.cpu(0), ht.cpu(1))) if parts else contextlib.nullcontext():
        w, table = (ht.Variable(name, value=np.ones((8, 8)), dtype="bfloat16") for name in ("w", "table"))
        matrix, rows = (ht.dispatch(each, parts) if parts else each for each in (w, table))
        x, sums = ht.Variable("x"), state("sums", 8)
        h = x @ ht.cast_op(matrix, "float32")
        loss = total(h) + total(ht.cast_op(all_rows(rows, True, np.array([6, 1, 3])), "float32"))
        nodes = [ht.optim.SGDOptimizer(2.0**-10).minimize(loss), ht.assign_op(sums, sums + ht.reduce_sum_op(h, 0))]
        executor = ht.Executor(nodes, seed=0, amp=ht.MixedPrecision(init_loss_scaling=2))
    for value in (1, 4e4, 1, 1):
        run(executor, {x: np.full((1, 8), value)})
    return executor.state_dict()


@pytest.mark.parametrize("parts", [(2, 1), (1, 2)])
def test_shards_round_and_skip_as_one_process(parts):
    alone = divided(None)
    assert (alone["w"] != 1).any() and (alone["table"] != 1).any()
    for values in run_job(divided, parts).values:
        np.testing.assert_allclose(values.pop("sums"), 24, rtol=0.01)
        assert_same_state(values, {name: alone[name] for name in ("w", "table", "ids")})


def state(name, size, dtype="float32"):
    return ht.Variable(name, value=np.zeros(size, dtype), dtype=dtype, trainable=False)


@pytest.mark.parametrize("loss_of", ["h", "w", None])
@pytest.mark.parametrize("in_branch", [False, True])
def test_an_overflow_skips_all_assignments(ctx, optimize, loss_of, in_branch):
    """Whether or not a gradient shows it."""
    x, w = ht.Variable("x"), ht.init.ones((4, 4), name="w")
    h, sums, count = x @ w, state("sums", 4), state("count", 1, "int64")

    def add():
        return ht.assign_op(sums, sums + ht.reduce_mean_op(h, 0))

    nodes = [ht.cond(count >= 0, add, lambda: sums) if in_branch else add(), ht.assign_op(count, count + 1)]
    if loss_of:
        nodes.append(ht.optim.SGDOptimizer(0).minimize(total({"h": h * h, "w": w}[loss_of]) * 1e-3))
    executor = ht.Executor(nodes, ctx=ctx, optimize=optimize, amp="fp16")
    for value in (1, 3e4, 2):
        run(executor, {x: np.full((2, 4), value)})
    assert_same_state(executor.state_dict(), {"w": np.ones((4, 4)), "sums": np.full(4, 12), "count": [2]})


def sums_of_micro_batches():
    found = []
    for schedule in ("gpipe", "1f1b", "pipedream"):
        with ht.context(ht.cpu(0)):
            x, sums = ht.Variable("x"), state("sums", 4)
            h = x @ ht.init.ones((4, 4))
            add = ht.assign_op(sums, sums + ht.reduce_mean_op(h, 0))
        with ht.context(ht.cpu(1)):
            train = ht.optim.SGDOptimizer(0).minimize(total(h @ ht.init.ones((4, 4))))
        executor = ht.Executor([add, train], amp=ht.MixedPrecision(init_loss_scaling=2), pipeline=schedule)
        executor.run(feed_dict=[{x: np.full((1, 4), value)} for value in (1, 3e4, 2)], batch_num=3)
        found.append(executor.state_dict()["sums"])
    return found


def test_an_overflow_skips_the_assignment_of_only_its_micro_batch():
    assert_equal(run_job(sums_of_micro_batches).values, np.full((2, 3, 4), 12))


def test_an_infinity_that_is_no_overflow_is_assigned(ctx):
    x, scores = ht.Variable("x"), state("scores", 2)
    masked = ht.reduce_sum_op(x @ ht.init.ones((2, 2)), 0) + ht.Variable("m", value=[0, -np.inf], trainable=False)
    executor = ht.Executor([ht.assign_op(scores, masked)], ctx=ctx, amp="fp16")
    run(executor, {x: np.ones((1, 2))})
    assert_equal(executor.state_dict()["scores"], [2, -np.inf])


def test_an_overflow_leaves_a_static_programs_average_finite(ctx):
    x, average = static.data("x", [None, 4]), static.create_global_var([4], 0, "float32", persistable=True)
    h = x @ static.create_parameter([4, 4], "float32", attr=static.ParamAttr(initializer=1))
    ht.assign_op(average, average + ht.reduce_mean_op(h, 0))
    static.amp.decorate(ht.optim.SGDOptimizer(0), init_loss_scaling=4).minimize(total(h * h))
    executor = started(ctx)
    for value in (1, 3e4, 2):
        executor.run(feed={"x": np.full((2, 4), value, np.float32)})
    assert_equal(average.get_value(), [12] * 4)
