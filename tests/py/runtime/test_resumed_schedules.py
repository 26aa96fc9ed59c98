"""A checkpoint holds a schedule's progress, and the program its settings."""

import collections

import numpy as np
import pytest
from safetensors.numpy import load_file

import hetu as ht
from helpers import assert_equal, refused, run
from hetu import _core
from hetu.arrays._array import tensor_of
from jobs import ON_CPUS, run_job

lr = ht.lr
# Two schedules of each kind.
KINDS = {
    "fixed": (lambda: lr.FixedScheduler(0.5), lambda: lr.FixedScheduler(0.1)),
    "step": (lambda: lr.StepScheduler(0.5, 2, 0.5), lambda: lr.StepScheduler(0.2, 3, 0.7, ending=0.08)),
    "multi-step": (lambda: lr.MultiStepScheduler(0.5, [1, 4]), lambda: lr.MultiStepScheduler(0.5, [2, 6, 7, 9], 0.5)),
    "exponential": (lambda: lr.ExponentialScheduler(0.5), lambda: lr.ExponentialScheduler(0.3, 0.8)),
    "cosine": (lambda: lr.CosineScheduler(0.5, 6, 2), lambda: lr.CosineScheduler(0.5, 20, 2)),
    "plateau": (
        lambda: lr.ReduceOnPlateauScheduler(0.5, patience=1),
        lambda: lr.ReduceOnPlateauScheduler(0.2, patience=1, factor=0.5),
    ),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


class Trainer:
    """Its weight falls by the rate in each step, be that the optimizer's or a group's."""

    def __init__(self, schedule, grouped=False, **options):
        w = ht.Variable("w", value=np.zeros(1), dtype="float64")
        self.schedule, self.optimizer = schedule, ht.optim.SGDOptimizer(9 if grouped else schedule)
        groups = [ht.optim.ParameterGroup([w], schedule)] * grouped
        self.executor = ht.Executor([self.optimizer.minimize(w * 1, groups=groups)], **options)

    def rates(self, steps):
        seen = []
        for _ in range(steps):
            self.executor.load_state_dict({"w": np.zeros(1)})
            run(self.executor)
            seen.append(-self.executor.state_dict()["w"].item())
            if hasattr(self.schedule, "step"):
                self.schedule.step(*[3.0] * isinstance(self.schedule, lr.ReduceOnPlateauScheduler))
        return seen

    def saved(self, steps, path):
        self.rates(steps)
        self.executor.save_checkpoint(path)
        return self

    def loaded(self, path):
        self.executor.load_checkpoint(path)
        return self


@pytest.fixture
def path(tmp_path):
    return tmp_path / "c"


@every_kind
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("steps", [0, 3, 7])
def test_a_schedule_goes_on_along_the_programs_curve(kind, grouped, steps, path):
    same, other = KINDS[kind]
    first = Trainer(same(), grouped).saved(steps, path)
    assert Trainer(same(), grouped).loaded(path).rates(6) == first.rates(6)
    unbroken = Trainer(other(), grouped).rates(steps + 6)[steps:]
    assert Trainer(other(), grouped).loaded(path).rates(6) == pytest.approx(unbroken, rel=1e-12)


@every_kind
def test_another_kind_of_schedule_starts_afresh(kind, path):
    Trainer(KINDS[kind][0]()).saved(5, path)
    for make in [KINDS[other][1] for other in KINDS if other != kind]:
        assert Trainer(make()).loaded(path).rates(6) == Trainer(make()).rates(6)


@every_kind
@pytest.mark.parametrize("owner", ["schedule", "optimizer"])
def test_a_rate_set_by_hand_holds_while_the_schedule_is_the_same(kind, owner, path):
    same, other = KINDS[kind]
    first = Trainer(same())
    first.rates(2)
    getattr(first, owner).learning_rate = 0.03
    first.saved(1, path)
    second = Trainer(same()).loaded(path)
    assert second.optimizer.learning_rate == first.optimizer.learning_rate
    expected = first.rates(3)
    second.saved(0, path)
    assert Trainer(same()).loaded(path).rates(3) == expected != Trainer(same()).rates(6)[3:]
    assert Trainer(other()).loaded(path).rates(3) == pytest.approx(Trainer(other()).rates(6)[3:], rel=1e-12)


def test_a_load_undoes_a_rate_that_was_trained_with_but_not_one_that_was_just_set(path):
    trainer = Trainer(0.5).saved(1, path)
    trainer.optimizer.learning_rate = 0.25
    assert trainer.loaded(path).rates(1) == [0.25]
    assert trainer.loaded(path).rates(1) == [0.5]


def test_a_rate_assigned_before_minimize_is_a_setting(path):
    def optimizer_after_loading(rate, load):
        optimizer = ht.optim.SGDOptimizer()
        optimizer.learning_rate = rate
        executor = ht.Executor([optimizer.minimize(ht.init.ones((1,)) * 1)])
        (executor.load_checkpoint if load else executor.save_checkpoint)(path)
        return optimizer

    optimizer_after_loading(0.5, False)
    assert optimizer_after_loading(0.25, True).learning_rate == 0.25


def test_a_plateau_of_the_other_mode_forgets_the_best_value(path):
    Trainer(lr.ReduceOnPlateauScheduler(0.5, patience=0)).saved(1, path)
    schedule = lr.ReduceOnPlateauScheduler(0.5, "max", patience=0)
    Trainer(schedule).loaded(path)
    assert [schedule.step(value) for value in (0.1, 0.2)] == [0.5, 0.5]


class Own:
    def __init__(self):
        self.state = {"calls": 0}

    def get(self):
        return 1 / (1 + self.state["calls"])

    def step(self):
        self.state["calls"] += 1

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Renamed(Own):
    pass


class Doubled(lr.CosineScheduler):
    def get(self):
        return 2 * super().get()


class Plain:
    calls = 0

    def __init__(self, peak=1.0):
        self.peak, self.seen, self.sums, self.log = peak, [], np.zeros(2), print

    def get(self):
        return self.peak / (1 + self.calls + len(self.seen) + self.sums[0])

    def step(self):
        self.calls += 1
        self.seen.append(None)
        self.sums += 1


class Counted(lr.FixedScheduler):
    def __init__(self):
        super().__init__(1.0)
        self.calls = 0

    def step(self):
        self.calls += 1
        self.learning_rate /= 1 + self.calls


class Wrapper:
    def __init__(self):
        self.inner = lr.ExponentialScheduler(0.5)

    def get(self):
        return self.inner.get() / 2

    def step(self):
        self.inner.step()


def test_a_users_new_settings_hold_and_the_progress_resumes(path):
    Trainer(Plain()).saved(3, path)
    assert Trainer(Plain(4.0)).loaded(path).rates(3) == pytest.approx(Trainer(Plain(4.0)).rates(6)[3:])
    trainer = Trainer(late := Plain())
    late.peak = 4.0
    trainer.loaded(path)
    assert (late.peak, late.calls) == (4.0, 3)


@pytest.mark.parametrize("make", [Plain, Counted, Wrapper])
@pytest.mark.parametrize("steps", [0, 2])
def test_a_users_attributes_go_back_and_survive_a_second_resume(make, steps, path):
    first = Trainer(make()).saved(steps, path)
    rates = first.rates(3)
    assert first.loaded(path).rates(3) == rates
    Trainer(make()).loaded(path).saved(0, path)
    assert Trainer(make()).loaded(path).rates(3) == rates


@pytest.mark.parametrize("make", [Own, lambda: Doubled(0.5, 9), Plain, Counted, Wrapper])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_users_schedule_resumes(make, grouped, path):
    first = Trainer(make(), grouped).saved(3, path)
    assert Trainer(make(), grouped).loaded(path).rates(3) == first.rates(3)
    for other in (Renamed, KINDS["cosine"][0]):
        assert Trainer(other(), grouped).loaded(path).rates(3) == Trainer(other(), grouped).rates(3)


def test_a_users_state_keeps_its_types_or_is_refused(path):
    first, second = Own(), Own()
    plain = {"calls": np.int64(2), 3: (1.5, None), "best": [float("inf"), "é"], "seen": collections.Counter([4, 4])}
    first.state = plain | {"array": np.eye(2, dtype=np.float32)}
    trainer = Trainer(first).saved(0, path)
    Trainer(second).loaded(path)
    assert_equal(array := second.state.pop("array"), np.eye(2))
    assert second.state == plain and array.dtype == np.float32
    first.state["function"] = print
    with refused(TypeError, "state_dict"):
        trainer.saved(0, path)


def test_a_users_schedule_that_refuses_its_state_leaves_the_weights(path):
    class Strict(Own):
        def load_state_dict(self, state):
            raise KeyError("no")

    Trainer(Strict()).saved(1, path)
    second = Trainer(Strict())
    with pytest.raises(KeyError):
        second.loaded(path)
    assert_equal(second.executor.state_dict()["w"], [0])


def rewrite(path, entries):
    """Puts other entries for the rates into a checkpoint."""
    kept = {name: value for name, value in load_file(path).items() if "learning_rate" not in name}
    arrays = kept | {name: np.array(value, np.float64) for name, value in entries.items()}
    tensors = {name: tensor_of(value, name) for name, value in arrays.items()}
    _core.save_together([(path, tensors)], {"format": "hetu-checkpoint", "version": "1"}, [])


# The rate, the calls, the best value or factor, the bad calls and the cooldown after five steps, as released.
RELEASED = {
    "fixed": [0.5, 0, 0, 0, 0],
    "step": [0.125, 5, 0, 0, 0],
    "multi-step": [0.5 * 0.1 * 0.1, 5, 0, 0, 0],
    "exponential": [0.5 * 0.9**5, 0, 0, 0, 0],
    "cosine": [0.25 * (1 + np.cos(0.75 * np.pi)), 5, 1, 0, 0],
    "plateau": [0.5 * 0.1 * 0.1, 5, 3, 0, 0],
}


@every_kind
def test_a_released_entry_resumes_and_is_saved_anew(kind, path):
    same, other = KINDS[kind]
    first = Trainer(same()).saved(5, path)
    rewrite(path, {"hetu/schedule.0": RELEASED[kind]})
    second = Trainer(same()).loaded(path).saved(0, path)
    assert second.rates(4) == pytest.approx(first.rates(4), rel=1e-12)
    assert Trainer(other()).loaded(path).rates(4) == pytest.approx(Trainer(other()).rates(9)[5:], rel=1e-12)


def test_a_released_entry_reaches_a_subclass_with_attributes(path):
    Trainer(Counted()).saved(0, path)
    rewrite(path, {"hetu/schedule.0": [0.25, 0, 0, 0, 0]})
    Trainer(schedule := Counted()).loaded(path)
    assert schedule.get() == 0.25


@pytest.mark.parametrize(
    ("entry", "kind", "calls"),
    [([0, 6, 1, 0, 0], "cosine", 6), ([9, 0, 0, 0, 0], "cosine", 0), ([0, 6, 1, 0, 0], "step", 0)],
)
def test_a_released_entry_of_another_schedule_gives_no_wrong_rate(entry, kind, calls, path):
    make = KINDS[kind][1]
    Trainer(make()).saved(0, path)
    rewrite(path, {"hetu/schedule.0": entry})
    assert Trainer(make()).loaded(path).rates(4) == Trainer(make()).rates(calls + 4)[calls:]


@pytest.mark.parametrize(
    "entries",
    [
        {},
        {"hetu/schedule.0": [1, 2]},
        {"hetu/schedule.0": [np.nan, 0, 0, 0, 0]},
        {"hetu/learning_rate.0": [-1, 1]},
        {"hetu/learning_rate.0": [-1, 1, -0.5, 0, 0, 0, 0, 0, 0.5]},
        {"hetu/learning_rate.0": [[-1]]},
    ],
)
def test_a_damaged_entry_is_refused(entries, path):
    trainer = Trainer(0.5).saved(0, path)
    rewrite(path, entries)
    with refused(OSError, "hetu/"):
        trainer.loaded(path)
    assert trainer.rates(1) == [0.5]


def in_a_job(path, options):
    first = Trainer(lr.CosineScheduler(0.5, 4), **options).saved(4, path)
    extended = Trainer(lr.CosineScheduler(0.5, 8), **options).loaded(path).rates(1)
    Trainer(Own(), **options).saved(3, path)
    return first.rates(1) + extended + Trainer(Own(), **options).loaded(path).rates(1)


@pytest.mark.parametrize(("mode", "servers"), [("AllReduce", 0), ("PS", 1)])
def test_schedules_resume_in_a_job(mode, servers, path):
    options = {"comm_mode": mode, "grad_reduce": "mean"}
    for rates in run_job(in_a_job, path, options, workers=2 - servers, servers=servers, environment=ON_CPUS).values:
        assert rates == pytest.approx([0, 0.25, 0.25])
