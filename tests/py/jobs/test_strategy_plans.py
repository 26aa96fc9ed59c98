"""What the plans of strategies send and keep, and what they refuse. No job is needed to see that."""

import pickle

import numpy as np
import pytest

import hetu as ht
from hetu import Parallel, nn

ROWS, LENGTH, WIDTH, HEADS, LAYERS, VOCABULARY, EXPERTS = 16, 64, 128, 8, 4, 1000, 4
ACTIVATION = 4 * ROWS * LENGTH * WIDTH


def language_model(experts=False, tied=True):
    ids, targets = ht.Variable("ids"), ht.Variable("targets")
    embedding = nn.Embedding(VOCABULARY, WIDTH)
    x = embedding(ids)
    for _ in range(LAYERS):
        h = nn.LayerNorm(WIDTH)(x)
        x = x + nn.MultiheadAttention(WIDTH, HEADS, 0.1, batch_first=True)(h, h, h, is_causal=True)[0]
        h = nn.LayerNorm(WIDTH)(x)
        if experts:
            x = x + nn.MixtureOfExperts(WIDTH, WIDTH, EXPERTS, 1, 1.0)(h)[0]
        else:
            x = x + nn.Linear(4 * WIDTH, WIDTH)(ht.gelu_op(nn.Linear(WIDTH, 4 * WIDTH)(h)))
    x = nn.LayerNorm(WIDTH)(x)
    logits = x @ embedding.weight.T if tied else nn.Linear(WIDTH, VOCABULARY)(x)
    loss = ht.softmaxcrossentropy_sparse_op(logits, targets).mean()
    return loss, {node: ht.TensorSpec((ROWS, LENGTH), np.int64) for node in (ids, targets)}


def plan(model, ranks, parallel, rank=0, **options):
    loss, feeds = model
    nodes = [loss, ht.optim.AdamWOptimizer(1e-3).minimize(loss)]
    return ht.explain(nodes, feeds, ranks, rank, ctx=ht.cpu(0), parallel=parallel, cluster=ht.Cluster(), **options)


def weight_bytes(model, axes=(1, 2, 3)):
    variables = ht.optim.SGDOptimizer(1).minimize(model[0]).params
    return sum(4 * np.prod(variable.shape) for variable in variables if len(variable.shape) in axes)


@pytest.mark.parametrize("ranks", [2, 4])
def test_each_strategy_sends_what_the_textbook_says_and_shares_the_arithmetic(ranks):
    model, with_experts = language_model(), language_model(experts=True)
    weights, others = weight_bytes(model), (ranks - 1) / ranks
    cases = [
        (model, Parallel(), 2 * weights * others),
        (model, Parallel(zero=1), 2 * weights * others),
        (model, Parallel(zero=3), 3 * weights * others),
        # Four allreduces in each layer, and one each for the lookup and the head.
        (model, Parallel(tensor=ranks), (4 * LAYERS + 2) * 2 * ACTIVATION * others),
        # An alltoall for queries, keys, values and results, in both passes.
        (model, Parallel(context=ranks), (2 * weights + 8 * LAYERS * ACTIVATION / ranks) * others),
        # The tied table goes to the head, and its gradient back.
        (model, Parallel(pipeline=ranks), ACTIVATION + 4 * VOCABULARY * WIDTH),
        (
            with_experts,
            Parallel(expert=ranks),
            (2 * weight_bytes(with_experts, (1, 2)) + 4 * LAYERS * ACTIVATION / ranks) * others,
        ),
    ]
    for model, parallel, textbook in cases:
        first, last = (plan(model, ranks, parallel, rank) for rank in (0, ranks - 1))
        alone = plan(model, 1, Parallel())
        for own in (first, last):
            assert 0.9 * textbook < own.bytes_sent < 1.05 * textbook, parallel
            assert own.flops == pytest.approx(alone.flops / ranks, rel=0.3 if parallel.pipeline > 1 else 0.02), parallel


def wide_model():
    x = ht.Variable("x")
    layers = [layer for _ in range(16) for layer in (nn.Linear(1024, 1024), nn.ReLU())]
    return ht.square_op(nn.Sequential(*layers)(x)).mean(), {x: ht.TensorSpec((32, 1024))}


@pytest.mark.parametrize(
    ("parallel", "copies"),
    [
        (Parallel(), 4),
        (Parallel(zero=1), 1 + 3 / 4),
        (Parallel(zero=2, micro_batches=4), 1 + 3 / 4),
        (Parallel(zero=3), 1),
        (Parallel(zero=3, micro_batches=8), 1),
        (Parallel(tensor=4), 1),
        (Parallel(pipeline=4, micro_batches=16), 1),
    ],
    ids=str,
)
def test_a_worker_keeps_its_share_of_weights_gradients_and_moments(parallel, copies):
    layer = 4 << 20
    assert copies * 16 * layer < plan(wide_model(), 4, parallel).peak_bytes < (copies * 16 + 5) * layer


def test_a_stage_keeps_the_activations_of_no_more_micro_batches_than_stages_follow():
    model = language_model()
    whole, first, last = (
        plan(model, 4, Parallel(pipeline=4, micro_batches=count), rank).arena_bytes
        for count, rank in [(1, 0), (16, 0), (16, 3)]
    )
    assert last < first < 0.5 * whole


def test_under_amp_weights_are_gathered_in_half_precision():
    full, half = (plan(wide_model(), 4, Parallel(zero=3), amp=amp).bytes_sent for amp in (None, "bf16"))
    assert half == pytest.approx(full * 2 / 3, rel=0.02)


def test_a_sparse_update_is_shared_out_with_its_table():
    model = language_model(tied=False)
    rows = [step for step in plan(model, 4, Parallel(zero=3)).steps if "merge_rows" in step or "assign_rows" in step]
    assert f"assign_rows f32[{VOCABULARY},{WIDTH // 4}]" in rows[-1]
    assert not any(
        f"allgather f32[4,1,1,{ACTIVATION // 16}]" in step for step in plan(model, 4, Parallel(zero=3)).steps
    )


def test_the_size_of_a_plan_does_not_depend_on_the_ranks():
    loss, feeds = language_model()
    model = loss, dict.fromkeys(feeds, ht.TensorSpec((4096, LENGTH), np.int64))
    few, many = (plan(model, ranks, Parallel(tensor=2, pipeline=2, zero=3)) for ranks in (16, 256))
    assert len(many.steps) == pytest.approx(len(few.steps), rel=0.05)
    assert many.flops == few.flops / 16


def test_auto_follows_the_cluster_and_the_memory():
    loss, feeds = language_model()
    nodes = [loss, ht.optim.AdamWOptimizer(1e-3).minimize(loss)]

    def chosen(**figures):
        cluster = ht.Cluster(flops=1e11, memory_bandwidth=1e11, latency=1e-6, overlaps=False, **figures)
        return ht.explain(nodes, feeds, 2, ctx=ht.cpu(0), parallel="auto", cluster=cluster)

    fast = chosen()
    assert fast.parallel.data == 2
    assert chosen(link_bandwidth=1e7).parallel.pipeline == 2
    assert chosen(memory=fast.peak_bytes // 3).peak_bytes <= fast.peak_bytes // 3
    with pytest.raises(MemoryError, match="The smallest memory_limit that would do is"):
        chosen(memory=1000)


def with_loop():
    x = ht.Variable("x")
    weight = ht.init.ones((64, 64))
    last, _ = ht.scan(lambda h, _: (ht.tanh_op(h @ weight), h), x, ht.arange_op(0, 5))
    return last.mean(), {x: ht.TensorSpec((8, 64))}


def with_one_layer():
    x = ht.Variable("x")
    return nn.Linear(8, 1)(x).mean(), {x: ht.TensorSpec((3, 8))}


@pytest.mark.parametrize(
    ("model", "ranks", "parallel", "cause"),
    [
        (
            language_model,
            16,
            Parallel(tensor=16),
            r'attention "Attention.*8 head\(s\) of keys are too few for tensor=16',
        ),
        (language_model, 16, Parallel(tensor=4, context=4), "too few for context=4 beside tensor"),
        (language_model, 2, Parallel(expert=2), "the model has no experts"),
        (lambda: language_model(experts=True), 8, Parallel(expert=8), "batch_matmul .* 4 experts are too few"),
        (language_model, 32, Parallel(), "cannot follow data=32"),
        (language_model, 2, Parallel(micro_batches=3), "must divide the batch of 16 row"),
        (with_loop, 2, Parallel(), r"test_strategy_plans.py:\d+.* cannot follow data=2"),
        (with_one_layer, 2, Parallel(tensor=2), "linear .* cannot follow tensor=2"),
        (with_one_layer, 2, Parallel(pipeline=2), "too few layers"),
        (with_one_layer, 3, Parallel(tensor=2), "multiple of 2 workers, but the job has 3"),
        (with_one_layer, 4, Parallel(data=2), "is for 2 workers, but the job has 4"),
        (with_one_layer, 2, Parallel(zero=4), "from 0 to 3"),
        (with_one_layer, 2, Parallel(tensor=0), "at least 1"),
        (with_one_layer, 2, "fastest", "'auto'"),
        (with_one_layer, 2, {"data": 2}, "Parallel"),
    ],
)
def test_what_cannot_be_followed_is_named(model, ranks, parallel, cause):
    with pytest.raises(ht.HetuError, match=cause):
        plan(model(), ranks, parallel)


@pytest.mark.parametrize(
    "option",
    [{"comm_mode": "AllReduce"}, {"pipeline": "1f1b"}, {"shard_optimizer": True}, {"grad_reduce": "sum"}],
    ids=str,
)
def test_the_other_modes_are_refused_beside_it(option):
    with pytest.raises(ValueError, match="parallel cannot be given beside"):
        plan(with_one_layer(), 2, Parallel(), **option)


def test_a_strategy_can_be_pasted_and_pickled():
    parallel = Parallel(data=2, tensor=4, zero=3, micro_batches=2)
    assert eval(repr(parallel)) == pickle.loads(pickle.dumps(parallel)) == parallel != Parallel()
    assert len({parallel, eval(repr(parallel))}) == 1
