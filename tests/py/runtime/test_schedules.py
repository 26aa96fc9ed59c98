"""Learning-rate schedules. Rates are compared exactly: they are repeated products in double precision."""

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
    "flat-is-not-bad": ({"patience": 0}, [1, 1, 1.00001, 1], [0, 0, 0, 0]),
    "flat-resets-the-count": ({"patience": 1}, [1, 2, 1, 2, 1, 2, 2], [0, 0, 0, 0, 0, 0, 1]),
    "best-is-the-best-so-far": ({"patience": 0}, [3, 1, 2, 1.5], [0, 0, 1, 2]),
    "max": ({"patience": 0, "mode": "max"}, [1, 2, 2, 1.5, 3], [0, 0, 0, 1, 1]),
    "relative": ({"patience": 0, "threshold": 0.5}, [10, 19, 21], [0, 0, 1]),
    "relative-max": ({"patience": 0, "threshold": 0.5, "mode": "max"}, [10, 6, 4], [0, 0, 1]),
    "absolute": ({"patience": 0, "threshold": 0.5, "threshold_mode": "abs"}, [10, 10.5, 10.75], [0, 0, 1]),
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
