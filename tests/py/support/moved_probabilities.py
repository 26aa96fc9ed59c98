"""Ways to move, join or choose probabilities of shape (4, 6), each as a pair of functions for Hetu and PyTorch."""

import numpy as np
import pytest

import hetu as ht

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

MASK = np.arange(24).reshape(4, 6) % 3 == 0
IDS = np.array([[5, 0], [1, 1], [2, 4], [0, 3]])


def fixed(array):
    return ht.Variable("fixed", value=array, dtype=array.dtype, trainable=False)


def both(function):
    return function, function


MOVES = {
    "as they are": both(lambda p: p),
    "reshaped": both(lambda p: p.reshape(2, 12)),
    "transposed and sliced": both(lambda p: p.T[1:, ::2]),
    "cast": (lambda p: p.astype("float64").astype("float32"), lambda p: p),
    "joined": (lambda p: ht.concatenate_op([p[2:], p]), lambda p: torch.cat([p[2:], p])),
    "tiled": (lambda p: ht.tile_op(p, [2, 1]), lambda p: p.tile(2, 1)),
    "rolled": (lambda p: ht.roll_op(p, 1, 1), lambda p: p.roll(1, 1)),
    "chosen": (
        lambda p: ht.where_op(fixed(MASK), p, p[::-1]),
        lambda p: torch.where(torch.tensor(MASK), p, p.flip(0)),
    ),
    "gathered": (lambda p: ht.gather_op(p, 1, fixed(IDS)), lambda p: p.gather(1, torch.tensor(IDS))),
    "indexed": both(lambda p: p[[3, 0, 3]]),
    "looked up": (lambda p: ht.embedding_lookup_op(p, fixed(IDS[:, 0] % 4)), lambda p: p[IDS[:, 0] % 4]),
    "largest": (lambda p: p.max(0, keepdims=True), lambda p: p.amax(0, keepdim=True)),
    "smallest": (lambda p: p.min(0, keepdims=True), lambda p: p.amin(0, keepdim=True)),
    "smaller": (lambda p: ht.min_op(p[:2], p[2:]), lambda p: p[:2].minimum(p[2:])),
    "pooled": (
        lambda p: ht.max_pool2d_op(p.reshape(1, 1, 4, 6), 2, 2, 0, 2)[0, 0],
        lambda p: torch.nn.functional.max_pool2d(p[None], 2)[0],
    ),
    "from a branch": (lambda p: ht.cond(fixed(np.ones(1)) > 0, lambda: p[:2], lambda: p[2:]), lambda p: p[:2]),
}


def saturating_logits(rng):
    """In float32 most of their probabilities are 0 or 1."""
    return np.float32(rng.permutation(np.linspace(-290, 310, 24)).reshape(4, 6))
