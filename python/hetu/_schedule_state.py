"""The state of a schedule that the user wrote, as JSON text. Loading it runs no code but `load_state_dict`."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arguments import refuse
from .errors import HetuOSError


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


def save_state(schedule: Any) -> str:
    """The name of its class and its `state_dict`; empty if it has none."""
    return json.dumps([type(schedule).__qualname__, _encoded(schedule.state_dict())]) if _has_state(schedule) else ""


def load_state(schedule: Any, text: str) -> None:
    """Hands the state to `load_state_dict`, unless a schedule of another class saved it."""
    try:
        kind, state = json.loads(text, object_hook=_decoded)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise HetuOSError(f"the saved state of a schedule is damaged: {error}") from None
    if kind == type(schedule).__qualname__ and _has_state(schedule):
        schedule.load_state_dict(state)
