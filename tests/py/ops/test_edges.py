"""Values and gradients at ties and at the edges of domains equal PyTorch's."""

import itertools

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused
from hetu.graph._node import apply

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional

INF = np.inf
SIZES = [0, 1e-30, 1e-10, 0.5, 1, 2, 3, 20, 80, 1e10, 1e30, INF]
EDGES = np.float32([*SIZES, *(-size for size in SIZES[1:])])


def compare(ours, theirs, arrays, ctx, optimize, rng):
    """An element is right if it is PyTorch's in float32 or in float64.

    Where PyTorch's gradient is NaN any will do, and the gradient of a NaN may be NaN.
    """
    nodes = [ht.Variable(f"x{i}") for i in range(len(arrays))]
    seed, y, references = ht.Variable("seed"), ours(*nodes), []
    upstream = None
    for dtype in (torch.float32, torch.float64):
        tensors = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
        result = theirs(*tensors)
        if upstream is None:
            upstream = rng.uniform(0.5, 2, tuple(result.shape)).astype(np.float32)
        gradients = torch.autograd.grad(result, tensors, torch.tensor(upstream, dtype=dtype))
        references.append([tensor.detach().float().numpy() for tensor in (result, *gradients)])
    feeds = {**dict(zip(nodes, arrays, strict=True)), seed: upstream}
    results = evaluate([y, *ht.gradients(y, nodes, seed)], ctx, feeds, optimize=optimize)
    for number, (got, single, double) in enumerate(zip(results, *references, strict=True)):
        assert got.shape == single.shape
        right = np.isnan(single) if number > 0 else np.zeros(got.shape, bool)
        if got.shape == upstream.shape:
            right |= np.isnan(got) & np.isnan(references[0][0])
        for expected in (single, double):
            right |= np.isclose(got, expected, rtol=2e-5, atol=1e-6, equal_nan=True)
        places = [array[~right] for array in arrays if array.shape == got.shape]
        assert right.all(), f"result {number} is {got[~right]}, not {single[~right]}, at {places}"


UNARY = {
    name: (getattr(ht, f"{name}_op"), getattr(torch, name))
    for name in "abs sqrt rsqrt log exp square reciprocal sigmoid tanh relu erf sin cos floor round".split()  # noqa: SIM905
} | {
    "silu": (ht.silu_op, F.silu),
    "gelu": (lambda x: ht.gelu_op(ht.clamp_op(x, max=1e30)), lambda x: F.gelu(x.clamp(max=1e30))),
    "tanh gelu": (lambda x: ht.gelu_op(x, approximate=True), lambda x: F.gelu(x, approximate="tanh")),
    "clamp": (lambda x: ht.clamp_op(x, min=-1, max=2), lambda x: x.clamp(-1, 2)),
    "clamp to a point": (lambda x: ht.clamp_op(x, min=1, max=1), lambda x: x.clamp(1, 1)),
    "log with eps": (lambda x: ht.log_op(x, 0.5), lambda x: x.clamp(min=0.5).log()),
    "max with a number": (lambda x: ht.max_op(x, 0), lambda x: x.maximum(torch.zeros_like(x))),
    "min with itself": (lambda x: ht.min_op(x, x), lambda x: x.minimum(x)),
    "log sigmoid": (lambda x: ht.log_op(ht.sigmoid_op(x)), F.logsigmoid),
    "log of 1 - sigmoid": (lambda x: ht.log_op(1 - ht.sigmoid_op(x)), lambda x: F.logsigmoid(-x)),
    **{f"x ** {p}": (lambda x, p=p: x**p, lambda x, p=p: x**p) for p in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, 0.25)},
    **{f"{b} ** x": (lambda x, b=b: b**x, lambda x, b=b: b**x) for b in (0.0, 1.0, 2.0, 0.5)},
}


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_operand(name, ctx, optimize, rng):
    compare(*UNARY[name], [EDGES], ctx, optimize, rng)


BINARY = {
    "max": (ht.max_op, torch.maximum),
    "min": (ht.min_op, torch.minimum),
    "mul": (ht.mul_op, torch.mul),
    "div": (ht.div_op, torch.div),
    "pow": (lambda a, b: a**b, torch.pow),
    "lower bound": (ht.clamp_op, torch.clamp),
    "upper bound": (lambda x, high: ht.clamp_op(x, None, high), lambda x, high: x.clamp(max=high)),
}


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_operands(name, ctx, optimize, rng):
    compare(*BINARY[name], list(np.float32(list(itertools.product(EDGES, EDGES))).T), ctx, optimize, rng)


def test_binary_cross_entropy(ctx, optimize, rng):
    pairs = itertools.product([0, 1e-40, 1e-30, 1e-13, 1e-7, 0.5, 1 - 1e-7, 1], [0, 0.25, 1])
    p, labels = np.float32(list(pairs)).T
    compare(
        lambda p: ht.binarycrossentropy_op(p, ht.Variable("labels", value=labels, trainable=False)),
        lambda p: F.binary_cross_entropy(p, torch.tensor(labels, dtype=p.dtype), reduction="none"),
        [p],
        ctx,
        optimize,
        rng,
    )


ROWS = {
    "max": (lambda x: ht.reduce_max_op(x, 1), lambda x: x.amax(1)),
    "min": (lambda x: x.min(0), lambda x: x.amin(0)),
    "max of all": (lambda x: x.max(keepdims=True), lambda x: x.max().reshape(1, 1)),
    "product": (lambda x: x.prod(1), lambda x: x.prod(1)),
    "var": (lambda x: x.var(1), lambda x: x.var(1, correction=0)),
    "logsumexp": (lambda x: ht.logsumexp_op(x, 1), lambda x: x.logsumexp(1)),
    "top-k": (
        lambda x: ht.topk_val_op(x, ht.topk_idx_op(x, 2)),
        lambda x: x.sort(dim=1, descending=True, stable=True)[0][:, :2],
    ),
    "max pooling": (
        lambda x: ht.max_pool2d_op(x.reshape(1, 1, -1, 4), 2, 2, 1, 1),
        lambda x: F.max_pool2d(x.reshape(1, 1, -1, 4), 2, 1, 1),
    ),
    **{
        f"{p}-norm": (lambda x, p=p: ht.norm_op(x, 1, p, False), lambda x, p=p: torch.linalg.vector_norm(x, p, 1))
        for p in (0.5, 1, 2, 3, INF)
    },
}
POOLS = {"ties": [-2, -1, 0, 0, 1, 2], "tiny": [0, 1e-9, -1e-9], "huge": [0, 1e9, -1e9, 2e9], "masked": [-INF, 0, 1]}


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("name", ROWS)
def test_functions_of_rows(name, pool, ctx, optimize, rng):
    x = rng.choice(np.float32(POOLS[pool]), (60, 4))
    x[: len(POOLS[pool])] = np.float32(POOLS[pool])[:, None]
    if (name, pool) == ("var", "masked"):
        x[np.isinf(x).any(1)] = -INF  # Beside finite elements the variance is NaN, and its gradient means nothing.
    compare(*ROWS[name], [x], ctx, optimize, rng)


@pytest.mark.parametrize(("fold", "reduce"), [("maximum", "amax"), ("minimum", "amin")])
def test_scattered_extremes(fold, reduce, ctx, optimize, rng):
    places = rng.integers(12, size=50)
    ids = ht.Variable("places", value=places, dtype="int64", trainable=False)
    compare(
        lambda x, updates: apply("put", None, [x, updates, ids], fold=fold),
        lambda x, updates: x.scatter_reduce(0, torch.tensor(places), updates, reduce),
        [rng.choice(np.float32([-INF, 0, 1, INF]), size) for size in (14, 50)],
        ctx,
        optimize,
        rng,
    )


def test_a_running_maximum_shares_as_a_maximum_does(ctx, optimize, rng):
    compare(
        lambda x: apply("cumulate", None, [x], axis=1, fold="maximum"),
        lambda x: torch.stack([x[:, : end + 1].amax(1) for end in range(11)], 1),
        [rng.choice(np.float32([-INF, -INF, 0, 1]), (20, 11))],
        ctx,
        optimize,
        rng,
    )


def test_ppo_learns_where_its_ratio_is_not_clipped(ctx):
    x, advantage = ht.Variable("x", value=np.float32([0, 0.1, -0.1])), np.float32([1, -2, 3])
    ratio = ht.exp_op(x)
    objective = ht.min_op(ratio * advantage, ht.clamp_op(ratio, min=0.8, max=1.2) * advantage)
    assert_close(evaluate(ht.gradients(objective, [x]), ctx)[0], np.exp([0, 0.1, -0.1]) * advantage)


def test_a_masked_row_of_logsumexp_has_no_gradient(ctx):
    x = ht.Variable("x", value=[[-INF, -INF], [0, 0]])
    y = ht.logsumexp_op(x, 1)
    assert_equal(evaluate(ht.gradients(y, [x]), ctx)[0], [[0, 0], [0.5, 0.5]])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_one_hot_refuses_an_id_out_of_range(dtype, ctx):
    ids = ht.Variable("ids")
    strict, lenient = ht.one_hot_op(ids, 2), ht.one_hot_op(ids, 2, out_of_range="zeros")
    assert_equal(evaluate([strict], ctx, {ids: dtype([1, -1])})[0], [[0, 1], [0, 0]])
    assert_equal(evaluate([lenient], ctx, {ids: dtype([1, 2, -2])})[0], [[0, 1], [0, 0], [0, 0]])
    for bad in (2, -2):
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            evaluate([strict], ctx, {ids: dtype([0, bad])})
    with pytest.raises(IndexError, match="index 2 is out of range"):
        ht.gpu_links.one_hot(ht.array(np.float32([2]), ctx), ht.empty((1, 2), ctx))
    with refused(ValueError, "out_of_range"):
        ht.one_hot_op(ids, 2, out_of_range="wrap")


def test_dropout_takes_the_later_keywords(ctx):
    x = ht.Variable("x", value=np.ones(64))
    plain, other = (
        evaluate([ht.dropout_op(x, 0.5, **options), x], ctx, training=True, seed=1)
        for options in ({}, {"recompute": False, "inplace": True})
    )
    assert_equal(other, plain)
    assert set(plain[0]) == {0, 2}
