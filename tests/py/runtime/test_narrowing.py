"""Layers compute only the token that a later slice keeps."""

import numpy as np
import pytest

import hetu as ht
from hetu import nn

LENGTH, WIDTH = 16, 24


def encoder():
    """Its input, what goes into its last MLP, and its output."""
    x = ht.Variable("x")
    h = nn.Linear(WIDTH, WIDTH)(x)
    mixed = nn.LayerNorm(WIDTH)(h + nn.MultiheadAttention(WIDTH, 2, batch_first=True)(h, h, h)[0])
    mlp = nn.Sequential(nn.Linear(WIDTH, 256), nn.GELU(), nn.Dropout(0.2), nn.Linear(256, WIDTH))
    return x, mixed, nn.RMSNorm(WIDTH)(mixed + mlp(mixed))


def share_of_flops(x, nodes, ctx):
    """Beside the plan without the pass, whose results it must have."""
    feeds = {x: np.random.default_rng(0).standard_normal((3, LENGTH, WIDTH))}
    executors = [ht.Executor(nodes, ctx=ctx, seed=1, disabled_passes=each) for each in ([], ["narrow_slices"])]
    values = [each.run(feed_dict=feeds, training=True, convert_to_numpy_ret_vals=True) for each in executors]
    for narrowed, whole in zip(*values, strict=True):
        np.testing.assert_allclose(narrowed, whole, rtol=1e-4, atol=1e-5)
    narrowed, whole = (each.explain(feed_dict=feeds).flops for each in executors)
    return narrowed / whole


@pytest.mark.parametrize("index", [0, -1, 5, slice(4, 6)], ids=str)
def test_both_passes_leave_out_the_other_tokens(index, ctx):
    x, _, y = encoder()
    loss = ht.tanh_op(y[:, index]).sum()
    assert share_of_flops(x, [loss, *ht.gradients(loss, ht.optim.SGDOptimizer(1).minimize(loss).params)], ctx) < 0.35


@pytest.mark.parametrize("other", ["fetched", "read later", "differentiated", "sliced again"])
def test_what_is_needed_whole_anyway_is_not_computed_twice(other, ctx):
    x, _, y = encoder()
    first = y[:, 0].sum()
    needs_all = {
        "fetched": y,
        "read later": y.mean(),
        "differentiated": ht.gradients(first, [y])[0],
        "sliced again": y[:, 1],
    }
    assert share_of_flops(x, [first, needs_all[other]], ctx) == 1


def test_it_stops_at_a_value_that_is_needed_whole(ctx):
    x, mixed, y = encoder()
    first = y[:, 0].sum()
    assert share_of_flops(x, [first, mixed, *ht.gradients(first, [mixed])], ctx) < 0.35
