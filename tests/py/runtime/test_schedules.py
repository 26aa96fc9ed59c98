"""Learning-rate schedules. Rates are compared exactly: they are repeated products in double precision."""

import numpy as np
import pytest

import hetu as ht


def decayed(rate, factor, times, ending=0.0):
    for _ in range(times):
        rate = max(rate * factor, ending)
    return rate


def test_fixed():
    schedule = ht.lr.FixedScheduler(learning_rate=0.3)
    assert [schedule.get(), schedule.step(), schedule.step(), schedule.get()] == [0.3] * 4


@pytest.mark.parametrize(
    ("options", "gamma", "ending"), [({}, 0.1, 1e-8), ({"gamma": 0.7, "ending": 0.05}, 0.7, 0.05)], ids=str
)
@pytest.mark.parametrize("step_size", [1, 3])
def test_step(step_size, options, gamma, ending):
    schedule = ht.lr.StepScheduler(0.3, step_size, **options)
    assert schedule.get() == 0.3
    for k in range(40):
        assert schedule.step() == schedule.get() == decayed(0.3, gamma, k // step_size, ending)
    assert schedule.get() == ending


@pytest.mark.parametrize(("options", "gamma"), [({}, 0.1), ({"gamma": 0.7}, 0.7)], ids=str)
@pytest.mark.parametrize("milestones", [[2, 3, 7], (1,), [0, 4]], ids=str)
def test_multi_step(milestones, options, gamma):
    schedule = ht.lr.MultiStepScheduler(0.3, milestones=milestones, **options)
    for k in range(12):
        assert schedule.step() == schedule.get() == decayed(0.3, gamma, sum(m <= k for m in milestones))


@pytest.mark.parametrize(
    ("options", "gamma", "ending"), [({}, 0.9, 1e-8), ({"gamma": 0.7, "ending": 0.05}, 0.7, 0.05)], ids=str
)
def test_exponential_get_is_one_factor_ahead(options, gamma, ending):
    schedule = ht.lr.ExponentialScheduler(0.3, **options)
    assert schedule.get() == 0.3
    for k in range(200):
        assert schedule.step() == decayed(0.3, gamma, k, ending)
        assert schedule.get() == decayed(0.3, gamma, k + 1, ending)
    assert schedule.get() == ending


# Options, the values given to step(), and how many reductions each call has seen.
PLATEAUS = {
    "improving": ({"patience": 0}, [5, 4, 3, 2], [0, 0, 0, 0]),
    "default-patience": ({}, [1] + [2] * 12, [0] * 11 + [1, 1]),
    "patience": ({"patience": 1}, [1, 2, 2, 2, 2, 2], [0, 0, 1, 1, 2, 2]),
    "flat-is-bad": ({"patience": 0}, [1, 1, 0.99999, 0.9], [0, 1, 2, 2]),
    "small-gains-add-up": ({"patience": 2, "threshold": 0.1}, [1, 0.95, 0.91, 0.87, 0.83], [0] * 5),
    "best-is-the-best-so-far": ({"patience": 0}, [3, 1, 2, 1.5], [0, 0, 1, 2]),
    "max": ({"patience": 0, "mode": "max"}, [1, 2, 2, 1.5, 3], [0, 0, 1, 2, 2]),
    "negative": ({"patience": 0, "threshold": 0.1}, [-1, -1.05, -1.1, -0.5], [0, 0, 0, 1]),
    "absolute": ({"patience": 0, "threshold": 0.5, "threshold_mode": "abs"}, [10, 9.5, 9.25], [0, 1, 1]),
    "cooldown": ({"patience": 0, "cooldown": 2}, [1, 2, 2, 2, 2, 2], [0, 1, 1, 1, 2, 2]),
    "best-moves-in-cooldown": ({"patience": 0, "cooldown": 1}, [5, 6, 1, 2], [0, 1, 1, 2]),
    "ending": ({"patience": 0, "factor": 0.5, "ending": 0.1}, [1, 2, 2, 2, 2], [0, 1, 2, 3, 4]),
}


@pytest.mark.parametrize(("options", "values", "reductions"), PLATEAUS.values(), ids=PLATEAUS)
def test_reduce_on_plateau(options, values, reductions):
    schedule = ht.lr.ReduceOnPlateauScheduler(0.3, **options)
    for value, times in zip(values, reductions, strict=True):
        expected = decayed(0.3, options.get("factor", 0.1), times, options.get("ending", 1e-8))
        assert schedule.step(value) == schedule.get() == expected


@pytest.mark.parametrize("seed", range(4))
def test_the_plateau_schedule_equals_pytorchs(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    for _ in range(50):
        options = {
            "mode": str(rng.choice(["min", "max"])),
            "factor": float(rng.choice([0.1, 0.5])),
            "patience": int(rng.integers(4)),
            "threshold": float(rng.choice([0, 1e-4, 0.1])),
            "threshold_mode": str(rng.choice(["rel", "abs"])),
            "cooldown": int(rng.integers(3)),
        }
        ours = ht.lr.ReduceOnPlateauScheduler(1.0, **options, ending=1e-6)
        optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
        theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, **options, min_lr=1e-6, eps=0)
        values = np.round(rng.choice([-3, 0, 3]) + np.cumsum(rng.normal(0, 0.15, 40)), 1)
        values[rng.random(40) < 0.05] = rng.choice([np.nan, np.inf, -np.inf])
        for value in values:
            theirs.step(value)
            assert ours.step(value) == optimizer.param_groups[0]["lr"], (options, values)


def test_only_the_rate_of_a_schedule_can_be_assigned():
    schedule = ht.lr.StepScheduler(0.3, 2)
    for name in ("gamma", "step_size", "lr"):
        with pytest.raises(AttributeError, match=name):
            setattr(schedule, name, 1)
    schedule.learning_rate = 0.5
    assert schedule.step() == 0.5
