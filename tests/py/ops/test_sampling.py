"""The operators that draw random numbers in each run, and `get_seed`."""

import numpy as np
import pytest
from scipy import stats

import hetu as ht
from helpers import assert_equal, evaluate, in_new_process, run

MODULUS = 2**31 - 1
SAMPLERS = [ht.uniform_sample_op, ht.normal_sample_op]


@pytest.mark.parametrize(
    ("build", "distribution"),
    [
        (ht.uniform_sample_op, stats.uniform()),
        (ht.normal_sample_op, stats.norm()),
        (lambda shape: ht.uniform_sample_op(shape, -3, 5), stats.uniform(-3, 8)),
        (lambda shape: ht.normal_sample_op(shape, 10, 0.5), stats.norm(10, 0.5)),
    ],
)
def test_distribution(build, distribution, ctx):
    (sample,) = evaluate([build((101, 199))], ctx, seed=0)
    assert (sample.shape, sample.dtype) == ((101, 199), np.float32)
    assert stats.kstest(sample.ravel(), distribution.cdf).pvalue > 1e-3


def test_the_upper_bound_is_never_drawn(ctx):
    (sample,) = evaluate([ht.uniform_sample_op([1000], 2**23, 2**23 + 2)], ctx)
    assert set(sample) == {2**23, 2**23 + 1}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_node_and_run_draws_anew_and_a_seed_repeats_them(sampler, training, ctx):
    nodes = [sampler([4000]), sampler([4000])]

    def two_runs(**options):
        executor = ht.Executor(nodes, ctx=ctx, **options)
        return np.concatenate([run(executor, training=training) for _ in range(2)])

    draws = two_runs(seed=1)
    assert_equal(two_runs(seed=1), draws)
    correlations = np.corrcoef(np.concatenate([draws, two_runs(seed=2)]))
    assert abs(correlations - np.eye(8)).max() < 0.08


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_gradient_sees_the_sample_of_its_run(sampler, ctx, optimize):
    scale, noise = ht.init.ones((50,)), sampler([50])
    assert_equal(*evaluate([noise, *ht.gradients(scale * noise, [scale])], ctx, optimize=optimize))


def test_a_checkpoint_resumes_the_sequence(ctx, tmp_path):
    noise = ht.normal_sample_op([50])
    first, second = (ht.Executor([noise], ctx=ctx, seed=seed) for seed in (1, 2))
    run(first)
    first.save_checkpoint(tmp_path / "state")
    second.load_checkpoint(tmp_path / "state")
    assert_equal(run(second), run(first))


def seeds():
    pairs = [ht.get_seed(None), ht.get_seed(MODULUS + 5)]
    for graph_seed, op_seed in [(7, -1), (-2, 3), (MODULUS, 0)]:
        ht.set_random_seed(graph_seed)
        pairs.append(ht.get_seed(op_seed))
    ht.set_random_seed(7)
    return pairs, ht.init.zeros((1,)).id, ht.get_seed(None), ht.get_seed(None)


def test_get_seed():
    pairs, last_id, first, second = in_new_process(seeds)
    assert ht.DEFAULT_GRAPH_SEED == 87654321
    assert pairs == [[None, None], [87654321, 5], [7, MODULUS - 1], [MODULUS - 2, 3], [0, MODULUS]]
    assert [first, second] == [[7, last_id + 1], [7, last_id + 2]]
