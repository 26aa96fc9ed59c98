"""nn.MixtureOfExperts against a loop over the tokens in PyTorch."""

import math

import numpy as np
import pytest
import torch

import hetu as ht

WIDTH, HIDDEN, EXPERTS = 6, 10, 4


def token_by_token(x, router, gate, up, down, top_k, capacity_factor):
    length = x.shape[1]
    capacity = length if capacity_factor is None else math.ceil(capacity_factor * length * top_k / EXPERTS)
    outputs, balances = [], []
    for sequence in x:
        probabilities, load = (sequence @ router.T).softmax(-1), torch.zeros(EXPERTS)
        for token, weights, experts in zip(sequence, *probabilities.topk(top_k), strict=True):
            total = 0 * token
            for weight, expert in zip(weights / weights.sum() if top_k > 1 else weights, experts, strict=True):
                load[expert] += 1
                if load[expert] <= capacity:
                    total = (
                        total
                        + weight
                        * (torch.nn.functional.silu(token @ gate[expert]) * (token @ up[expert]))
                        @ down[expert]
                    )
            outputs.append(total)
        balances.append(EXPERTS * (load / load.sum() * probabilities.mean(0)).sum())
    return torch.stack(outputs).reshape(x.shape), torch.stack(balances).mean()


@pytest.mark.parametrize(("top_k", "capacity_factor"), [(1, 1.0), (2, 1.25), (2, 0.5), (3, None), (4, 9.0)])
def test_values_and_gradients(top_k, capacity_factor, ctx):
    layer, x = ht.nn.MixtureOfExperts(WIDTH, HIDDEN, EXPERTS, top_k, capacity_factor), ht.Variable("x")
    y, balance = layer(x)
    weights = [layer.router.weight, layer.gate_weight, layer.up_weight, layer.down_weight]
    gradients = ht.gradients(ht.sin_op(y).sum() + balance, [x, *weights])
    executor = ht.Executor([y, balance, *gradients], ctx=ctx, seed=top_k)
    for shape in [(3, 7, WIDTH), (1, 1, WIDTH)]:
        fed = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
        given = [torch.tensor(value, requires_grad=True) for value in (fed, *executor.evaluate(weights))]
        expected = token_by_token(*given, top_k, capacity_factor)
        expected += torch.autograd.grad(expected[0].sin().sum() + expected[1], given)
        for actual, wanted in zip(
            executor.run(feed_dict={x: fed}, convert_to_numpy_ret_vals=True), expected, strict=True
        ):
            np.testing.assert_allclose(actual, wanted.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arguments", [(4, 4, 2, 3), (4, 4, 0), (4, 4, 2, 1, 0), (4, 4, 2, 1, math.nan)], ids=str)
def test_bad_settings_are_refused(arguments):
    with pytest.raises(ValueError, match=r"must|only"):
        ht.nn.MixtureOfExperts(*arguments)
