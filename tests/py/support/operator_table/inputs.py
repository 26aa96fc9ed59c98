"""Descriptions of a row's tensor arguments: a shape and the values that suit the operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

# Enough to be split over threads, with a tail for every vector width.
LARGE = (257, 263)


@dataclass(frozen=True)
class Input:
    shape: tuple
    draw: Callable
    differentiable: bool = True
    follows_dtype: bool = True  # False: fed as drawn, whichever precision is under test
    always_variable: bool = False
    is_sparse: bool = False

    def __repr__(self):
        return "x".join(map(str, self.shape))


def normal(*shape):
    return Input(shape, lambda rng: rng.normal(size=shape))


def uniform(low, high, *shape):
    return Input(shape, lambda rng: rng.uniform(low, high, shape))


def positive(*shape):
    return uniform(0.5, 2, *shape)


def nonzero(*shape):
    """Both signs, away from a kink or pole at zero."""
    return Input(shape, lambda rng: rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape))


def distinct(*shape):
    """Evenly spaced and shuffled, so that a finite difference never changes which is the largest."""
    return Input(shape, lambda rng: rng.permutation(np.linspace(-2, 2, math.prod(shape))).reshape(shape))


def between_integers(*shape):
    """Away from the steps of rounding, whether down or to the nearest."""
    return Input(
        shape, lambda rng: rng.integers(-4, 4, shape) + rng.uniform(0.1, 0.4, shape) + rng.choice([0, 0.5], shape)
    )


def mask(*shape):
    return Input(shape, lambda rng: rng.choice([0, 0, 1, -2, 0.5], shape), differentiable=False)


def ids(low, high, *shape, dtype=np.int64):
    """Values in [low, high). With a floating `dtype` they have fractions to truncate."""

    def draw(rng):
        return (rng.integers(low, high, shape) + rng.choice([0, 0.75], shape) * (dtype == np.float32)).astype(dtype)

    return Input(shape, draw, differentiable=False, follows_dtype=False)


def sparse(*shape, density=0.3):
    def draw(rng):
        return rng.normal(size=shape) * (rng.random(shape) < density)

    return Input(shape, draw, differentiable=False, follows_dtype=False, is_sparse=True)


def no_gradient(tensor):
    return replace(tensor, differentiable=False)


def variable(tensor):
    return replace(tensor, always_variable=True)
