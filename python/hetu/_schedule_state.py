"""The state of a schedule that the user wrote, as JSON text. Loading it runs no code but `load_state_dict`."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arguments import number, refuse
from .errors import HetuOSError
from .lr_scheduler import Scheduler


def _encoded(value: Any) -> Any:
    """JSON's own objects would turn integer keys into strings, so here each object names a type."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": [value.ravel().tolist(), value.dtype.name, value.shape]}
    if isinstance(value, np.number | np.bool_) and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, Mapping):
        return {"dict": [[_encoded(key), _encoded(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encoded(item) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if value is not None and not isinstance(value, int | float | str):
        refuse(value, "each part of a schedule's state_dict", "a number, string, None, array, list, tuple or dict")
    return value


def _decoded(tagged: dict[str, Any]) -> Any:
    ((kind, content),) = tagged.items()
    if kind == "array":
        return np.array(content[0], content[1]).reshape(content[2])
    return {"dict": dict, "tuple": tuple}[kind](content)


def _has_state(schedule: object) -> bool:
    return all(callable(getattr(schedule, name, None)) for name in ("state_dict", "load_state_dict"))


def _is_plain(value: Any) -> bool:
    """Whether it comes back as what it is, which an enum or a named tuple would not."""
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biuf" and value.dtype.itemsize <= 8
    return value is None or type(value) in (bool, int, float, str)


def _attributes(schedule: object) -> dict[str, Any]:
    """Empty if a `state_dict` of its own says what to save."""
    saves_itself = _has_state(schedule) and getattr(type(schedule), "state_dict", None) is not Scheduler.state_dict
    return {} if saves_itself else getattr(schedule, "__dict__", {})


def _plain_attributes(schedule: object) -> dict[str, Any]:
    plain = {}
    for name, value in _attributes(schedule).items():
        with contextlib.suppress(RecursionError):  # It holds itself.
            if _is_plain(value):
                plain[name] = value
    return plain


def _text(value: Any) -> str:
    return json.dumps(_encoded(value))


def is_built_in(schedule: object) -> bool:
    """Whether the runtime's own schedule is all there is to it."""
    inherits = all(getattr(type(schedule), name, None) is getattr(Scheduler, name) for name in ("get", "state_dict"))
    return inherits and not _plain_attributes(schedule)


class ScheduleState:
    """Saves and loads a schedule. Attributes that change from now on are progress, and the others are settings."""

    def __init__(self, schedule: Any, outer: tuple[object, ...] = ()) -> None:
        self.schedule = schedule
        self.was_read = False  # Until a run reads the rate, the program may still be changing settings.
        self._given = {name: _text(value) for name, value in _plain_attributes(schedule).items()}
        self._inner = {
            name: ScheduleState(value, (*outer, schedule))
            for name, value in _attributes(schedule).items()
            if isinstance(value, Scheduler) and all(value is not each for each in (*outer, schedule))
        }

    def rate(self) -> float:
        """The current rate."""
        self.was_read = True
        return number(self.schedule.get(), "the schedule's rate")

    def _changed(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in _plain_attributes(self.schedule).items()
            if _text(value) != self._given.get(name)
        }

    def save(self) -> str:
        """Its class, any `state_dict`, the attributes that have changed, and the schedules that it holds."""
        state = self.schedule.state_dict() if _has_state(self.schedule) else None
        inner = {name: each.save() for name, each in self._inner.items()}
        return _text([type(self.schedule).__qualname__, state, self._changed(), inner])

    def load(self, text: str) -> None:
        """Goes on from what `save` gave, unless a schedule of another class saved it."""
        try:
            kind, state, changed, inner = json.loads(text, object_hook=_decoded)
            changed, inner = dict(changed), dict(inner)
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise HetuOSError(f"the saved state of a schedule is damaged: {error}") from None
        if kind != type(self.schedule).__qualname__:
            return
        if state is not None and _has_state(self.schedule):
            self.schedule.load_state_dict(state)
        for name in self._inner.keys() & inner.keys():
            self._inner[name].was_read = self.was_read
            self._inner[name].load(inner[name])
        attributes = _attributes(self.schedule)
        for name in self._changed() if self.was_read else ():  # A load may go back to before they changed.
            if name in self._given:
                attributes[name] = json.loads(self._given[name], object_hook=_decoded)
            else:
                del attributes[name]
        attributes.update(changed)
