"""State dicts and files of weights, and what loading them reports."""

import os
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arguments import PathLike, checked_path, refuse, text
from ..arrays._array import tensor_of
from ..arrays._tensors import Array
from ..errors import HetuValueError
from ..graph._variable import PlaceholderOp


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` returns: the model's names that got no value, and the given ones that it lacks."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def annotated(state: dict[str, Array], **notes: Mapping[str, Any]) -> dict[str, Array]:
    """A state dict with `notes` beside its items, as PyTorch's has its metadata. Copies and pickles keep them."""
    if not any(notes.values()):
        return state
    state = OrderedDict(state)
    vars(state)["_hetu_notes"] = notes
    return state


def note_of(state: object, name: str) -> dict[str, Any]:
    """One of the notes of `annotated`, which is empty for any other mapping."""
    return dict(getattr(state, "_hetu_notes", {}).get(name, {}))


def read_weights(path: PathLike) -> dict[str, Array]:
    """The arrays of a safetensors file, or of a folder of shards with its index. bfloat16 becomes float32."""
    return {name: tensor.numpy() for name, tensor in _core.read_weights(checked_path(path))[0].items()}


def _tied_names(variables: Iterable[PlaceholderOp]) -> dict[str, str]:
    """The other paths at which modules hold these variables, each with the name that the executor knows."""
    own = dict.fromkeys(variables)
    counts = Counter(variable.name for variable in own)
    outermost = (variable._outermost() for variable in own if hasattr(variable, "_outermost"))
    ties: dict[str, str] = {}
    for model in {id(model): model for model in outermost if not isinstance(model, PlaceholderOp)}.values():
        paths = model._variables()
        ties |= {
            path: variable.name
            for path, variable in paths.items()
            if variable in own and counts[variable.name] == 1 and paths.get(variable.name) is variable
            if path not in counts
        }
    return ties


def _merge_ties(tensors: dict[str, _core.Tensor], ties: Mapping[str, str]) -> None:
    given = {name: name for name in tensors}
    for other, name in ties.items():
        if (value := tensors.pop(other, None)) is None:
            continue
        first = tensors.setdefault(name, value)
        if first is not value and not np.array_equal(first.numpy(), value.numpy(), equal_nan=True):
            raise HetuValueError(
                f'"{given[name]}" and "{other}" have different values, but are one tied weight in the model. '
                "Untie them, or leave one out"
            )
        given.setdefault(name, other)


def load_weights(
    executor: _core.Executor, state: _core.State, variables: Iterable[PlaceholderOp], source: object, strict: bool
) -> IncompatibleKeys:
    """`Executor.load_state_dict`."""
    ties = _tied_names(variables)
    if isinstance(source, Mapping):
        tensors = {text(name, "a name in the state dict"): tensor_of(item, repr(name)) for name, item in source.items()}
        uses, what = note_of(source, "uses"), "the state dict"
    elif not isinstance(source, str | os.PathLike):
        refuse(source, "the state dict", "a Mapping or a path")
    elif ties:
        (tensors, uses), what = _core.read_weights(checked_path(source)), os.fspath(source)
    else:
        return IncompatibleKeys(*_core.load_state_dict(executor, checked_path(source), strict))
    _core.refuse_swapped(uses, _core.uses_in(state), text(f"cannot load {what}", "the path"))
    _merge_ties(tensors, ties)
    return IncompatibleKeys(*_core.load_state_dict(executor, tensors, strict))


def may_save_in_background(wanted: object) -> bool:
    """A worker of `multiprocessing` ends without exit handlers, or is killed, as soon as its function has returned."""
    loaded = sys.modules.get("multiprocessing")
    return bool(wanted) and (loaded is None or loaded.parent_process() is None)
