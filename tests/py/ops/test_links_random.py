"""The links that draw random numbers."""

import ctypes

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, in_new_process, refused
from hetu import gpu_links as links

SHAPE = (50, 40, 2, 3)


def drop(kind, x, out, rate=0.25):
    """Runs a dropout, and returns the function that applies its mask to a gradient."""
    if kind == "CuDNN_Dropout":
        reserve = ctypes.c_int(), ctypes.c_void_p()
        links.CuDNN_Dropout(x, rate, out, *reserve, 1)
    else:
        reserve = (ctypes.c_ulonglong(),)
        getattr(links, kind)(x, rate, out, *reserve)
    return lambda g, dx: getattr(links, f"{kind}_gradient")(g, rate, dx, *reserve)


@pytest.mark.parametrize("kind", ["dropout", "dropout2d", "CuDNN_Dropout"])
def test_each_call_has_its_own_mask_which_its_gradient_rebuilds(ctx, kind):
    ones, first, second, dx = (ht.array(np.ones(SHAPE), ctx) for _ in range(4))
    gradient = drop(kind, ones, first)
    drop(kind, ones, second)
    gradient(ones, dx)
    kept, other = first.asnumpy() != 0, second.asnumpy() != 0
    assert_close(first.asnumpy(), kept / 0.75)
    assert_equal(dx.asnumpy(), first.asnumpy())
    assert kept.mean() == pytest.approx(0.75, abs=0.06)
    assert (kept & other).mean() == pytest.approx(0.75**2, abs=0.07)
    assert (kept == kept[..., :1, :1]).all() == (kind == "dropout2d")


def seeds_after_seeding():
    ht.set_random_seed(3)
    x, seeds = ht.array(np.ones(4)), [ctypes.c_ulonglong(), ctypes.c_ulonglong()]
    for seed in seeds:
        links.dropout(x, 0.5, x, seed)
    return [seed.value for seed in seeds]


def test_a_seeded_program_repeats_its_masks():
    seeds = in_new_process(seeds_after_seeding)
    assert seeds[0] != seeds[1]
    assert seeds == in_new_process(seeds_after_seeding)


def test_bad_dropout_arguments_write_nothing(ctx):
    x, seed = ht.array(np.ones(4), ctx), ctypes.c_ulonglong(5)
    with refused(ValueError, "dropout", "rate"):
        links.dropout(x, 1.5, x, seed)
    with refused(TypeError, "dropout", "seed"):
        links.dropout(x, 0.5, x, 5)
    with refused(ValueError, "CuDNN_Dropout_gradient", "no mask"):
        links.CuDNN_Dropout_gradient(x, 0.5, x, ctypes.c_int(), ctypes.c_void_p())
    assert seed.value == 5
    assert_equal(x.asnumpy(), np.ones(4))


@pytest.mark.parametrize(
    ("name", "mean", "deviation", "reach"),
    [("normal_init", 1, 3, np.inf), ("truncated_normal_init", 1, 3 * 0.8796, 6), ("uniform_init", 2, 3**-0.5, 1)],
)
def test_neighbouring_seeds_give_independent_values(ctx, name, mean, deviation, reach):
    def draw(seed):
        array = ht.empty((200, 200), ctx)
        getattr(links, name)(array, 1, 3, seed)
        return array.asnumpy().ravel()

    values, others = draw(7), draw(8)
    assert_equal(draw(7), values)
    assert values.mean() == pytest.approx(mean, abs=0.06)
    assert values.std() == pytest.approx(deviation, rel=0.02)
    assert np.abs(values - mean).max() <= reach
    for shift in (-1, 0, 1):
        assert abs(np.corrcoef(values, np.roll(others, shift))[0, 1]) < 0.03
