"""Learning-rate schedules. An optimizer only reads `get()`; the program calls `step()`, which returns a rate.

A rate that has fallen to `ending` stays there. A checkpoint holds a schedule's progress, and the program its settings.
Any object with a `get()` method can serve as a schedule too. A checkpoint holds those of its plain attributes that have
changed since the optimizer got it, or else its `state_dict()` if it has that and `load_state_dict`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from . import _core
from ._arguments import Number, choice, integer, listed, number, refuse, whole
from .arrays._array import NDArray

_Handle = TypeVar("_Handle", bound=_core.Scheduler)


class Scheduler(Generic[_Handle]):
    """The base of the schedules."""

    handle: _Handle

    def get(self) -> float:
        """The current rate."""
        return self.handle.get()

    @property
    def learning_rate(self) -> float:
        """The current rate. If it is assigned, the schedule goes on from there."""
        return self.handle.get()

    @learning_rate.setter
    def learning_rate(self, rate: Number) -> None:
        self.handle.set(number(rate, "learning_rate"))

    def __setattr__(self, name: str, value: object) -> None:
        # A subclass of the user's has uses of its own for attributes.
        if type(self).__module__ == __name__ and name not in ("handle", "learning_rate") and not name.startswith("_"):
            raise AttributeError(
                f"{name} cannot be assigned: of a {type(self).__name__} only learning_rate can. Make a new schedule"
            )
        super().__setattr__(name, value)

    def state_dict(self) -> dict[str, Any]:
        """Its progress, as a checkpoint holds it."""
        return {"progress": self.handle.progress()} if hasattr(self, "handle") else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state_dict`: along its own curve if its settings differ, and not at all if its kind does."""
        if not hasattr(self, "handle"):
            return
        if not isinstance(state, Mapping) or "progress" not in state:
            refuse(state, "state", "a schedule's state_dict")
        self.handle.resume([number(item, "each item of progress") for item in listed(state["progress"], "progress")])


class FixedScheduler(Scheduler[_core.FixedScheduler]):
    """Always the same rate."""

    def __init__(self, learning_rate: Number) -> None:
        self.handle = _core.FixedScheduler(number(learning_rate, "learning_rate"))

    def step(self) -> float:
        return self.get()


class StepScheduler(Scheduler[_core.StepScheduler]):
    """Call k of `step`, from 0, gives learning_rate * gamma ** (k // step_size)."""

    def __init__(self, learning_rate: Number, step_size: int, gamma: Number = 0.1, ending: Number = 1e-8) -> None:
        self.handle = _core.StepScheduler(
            number(learning_rate, "learning_rate"),
            integer(step_size, "step_size"),
            number(gamma, "gamma"),
            number(ending, "ending"),
        )

    def step(self) -> float:
        return self.handle.step()


class MultiStepScheduler(Scheduler[_core.MultiStepScheduler]):
    """Call k of `step`, from 0, gives learning_rate * gamma ** (the count of milestones up to k)."""

    def __init__(self, learning_rate: Number, milestones: Sequence[Number], gamma: Number = 0.1) -> None:
        calls = [
            whole(np.ceil(number(milestone, "a milestone")), "a milestone")
            for milestone in listed(milestones, "milestones")
        ]
        self.handle = _core.MultiStepScheduler(number(learning_rate, "learning_rate"), calls, number(gamma, "gamma"))

    def step(self) -> float:
        return self.handle.step()


class ExponentialScheduler(Scheduler[_core.ExponentialScheduler]):
    """Call k of `step`, from 0, gives learning_rate * gamma ** k, and leaves `get` one factor ahead."""

    def __init__(self, learning_rate: Number, gamma: Number = 0.9, ending: Number = 1e-8) -> None:
        self.handle = _core.ExponentialScheduler(
            number(learning_rate, "learning_rate"), number(gamma, "gamma"), number(ending, "ending")
        )

    def step(self) -> float:
        return self.handle.step()


class CosineScheduler(Scheduler[_core.CosineScheduler]):
    """Rises in `warmup_steps` equal steps to `learning_rate`, then falls along half a cosine wave to `ending`.

    Call `total_steps` of `step`, from 0, gives `ending`. Each call leaves `get` at the next one's rate.
    """

    def __init__(self, learning_rate: Number, total_steps: int, warmup_steps: int = 0, ending: Number = 0) -> None:
        self.handle = _core.CosineScheduler(
            number(learning_rate, "learning_rate"),
            integer(total_steps, "total_steps"),
            integer(warmup_steps, "warmup_steps"),
            number(ending, "ending"),
        )

    def step(self) -> float:
        return self.handle.step()


class ReduceOnPlateauScheduler(Scheduler[_core.ReduceOnPlateauScheduler]):
    """Applies `factor` after patience + 1 bad values in a row, and does not count the next `cooldown` values.

    A value is bad unless it beats the best so far by more than the threshold, by the rule of PyTorch's
    ReduceLROnPlateau. `ending` is its `min_lr`.
    """

    def __init__(
        self,
        learning_rate: Number,
        mode: str = "min",
        factor: Number = 0.1,
        patience: int = 10,
        threshold: Number = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        ending: Number = 1e-8,
    ) -> None:
        options = _core.PlateauOptions(
            choice(mode, "mode", ("min", "max")) == "max",
            number(factor, "factor"),
            integer(patience, "patience"),
            number(threshold, "threshold"),
            choice(threshold_mode, "threshold_mode", ("rel", "abs")) == "rel",
            integer(cooldown, "cooldown"),
            number(ending, "ending"),
        )
        self.handle = _core.ReduceOnPlateauScheduler(number(learning_rate, "learning_rate"), options)

    def step(self, value: Number) -> float:
        return self.handle.step(number(value.asnumpy() if isinstance(value, NDArray) else value, "value"))
