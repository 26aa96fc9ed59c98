"""The CPU's products leave out the rows of zeros at the end of a factor, and no result shows it."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate

FILLED = [0, 301, 100, 1, 299, 240]


@pytest.fixture(params=[("baseline", 2), ("avx2", 1), ("avx512", 1), ("avx512", 16)], ids=str)
def machine(request, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", request.param[0])
    before = ht._core.num_threads()
    ht.set_num_threads(request.param[1])
    yield
    ht.set_num_threads(before)


def queues(rng, width):
    values = rng.integers(-2, 3, (len(FILLED), 301, width)).astype(np.float32)
    values[np.arange(301) >= np.array(FILLED)[:, None]] = 0
    return values


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("amp", [None, "bf16", "fp16"])
@pytest.mark.parametrize("poison", [1, np.inf, np.nan])
def test_queues_with_free_places(poison, amp, cpu, rng):
    tokens, full = queues(rng, 97), rng.integers(-2, 3, (6, 301, 131)).astype(np.float32)
    weights = rng.integers(-2, 3, (6, 97, 131)).astype(np.float32)
    weights[2, -1, 5] = full[2, -1, 7] = poison
    x, w, y = (ht.Variable(name) for name in "xwy")
    nodes = [
        ht.relu_op(x @ w + y),
        ht.batch_matmul_op(x, y, trans_A=True),
        ht.batch_matmul_op(y, x, trans_A=True),
        ht.batch_matmul_op(x, ht.transpose_op(w, (0, 2, 1)) * 1, trans_B=True),
    ]
    with np.errstate(invalid="ignore"):
        product, across = np.einsum("bik,bkj->bij", tokens, weights), np.einsum("bki,bkj->bij", tokens, full)
        expected = [np.maximum(product + full, 0), across, across.swapaxes(1, 2), product]
    for actual, wanted in zip(evaluate(nodes, cpu, {x: tokens, w: weights, y: full}, amp=amp), expected, strict=True):
        assert_close(actual, wanted, 1e-6)
