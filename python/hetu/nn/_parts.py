"""Who holds a layer or a parameter, and what the attributes of a module hold."""

import contextlib
import dis
import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeGuard

from ..errors import HetuValueError
from ..graph._node import Op
from ..graph._variable import PlaceholderOp

BOOKKEEPING = "_holders", "_derived", "_paths", "_called", "_first_owner"
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


class Held(NamedTuple):
    """A module or a variable, under its path from a module."""

    path: str
    item: Any
    direct: bool  # It is an attribute itself, and not inside one.


class Part:
    """A module or a parameter. It is named after the first module that has taken it and still holds it."""

    _holders: "tuple[Holder, ...]" = ()
    _first_owner: "tuple[Holder, str] | None" = None  # that had it as an attribute, by which older files name it

    def _first_owners(self) -> "Iterator[tuple[Holder, str]]":
        owner = self._first_owner
        while owner is not None:
            yield owner
            owner = owner[0]._first_owner

    def _lineage(self) -> "Iterator[tuple[Holder, str]]":
        """The modules around it from the innermost on, each with the name under which it holds the one before."""
        part, seen = self, {id(self)}
        while True:
            holders = (holder for holder in part._holders if id(holder) not in seen)
            owner = next(((each, path) for each in holders if (path := each._path_of(part)) is not None), None)
            if owner is None:
                return
            yield owner
            part = owner[0]
            seen.add(id(part))

    def _outermost(self) -> Any:
        return [self, *(holder for holder, _ in self._lineage())][-1]

    def _path(self) -> str:
        """Its path in the model that is being called, or else in the one around it."""
        if calls.model is not None and calls.model is not self._outermost():
            if id(self) not in calls.paths:
                calls.paths = {id(item): path for path, item in reversed(calls.model._walk())}
            if id(self) in calls.paths:
                return calls.paths[id(self)]
        return ".".join(reversed([name for _, name in self._lineage()]))


class Holder(Part):
    """A part that holds others in its attributes: directly, in containers, in functions, or in nodes made of them."""

    _called = False
    _derived: Mapping[int, dict[str, PlaceholderOp]] = {}  # the variables of such nodes, by the node's id
    _paths: Mapping[int, str] = {}  # of what it held when it last looked, by `id`, so that naming all is linear

    def _held(self) -> list[Held]:
        attributes = [(name, value) for name, value in vars(self).items() if name not in BOOKKEEPING]
        parts = [held for name, value in attributes for held in self._held_in(name, value)]
        self._paths = {id(held.item): held.path for held in sorted(reversed(parts), key=lambda held: held.direct)}
        return parts

    def _path_of(self, part: Part) -> str | None:
        if id(part) not in self._paths:
            self._held()
        return self._paths.get(id(part))

    def _held_in(self, name: str, value: object) -> Iterator[Held]:
        for path, item in contents(name, value):
            if isinstance(item, Holder) or is_variable(item := undispatched(item)):
                yield Held(path, item, item is undispatched(value))
                continue
            # What a module keeps once it has been called is a result, and no parameter.
            if not self._called and item.id not in self._derived:
                self._derive(item, None)
            for suffix, variable in self._derived.get(item.id, {}).items():
                yield Held(path + suffix, variable, False)

    def _derive(self, node: Op, replaced: PlaceholderOp | None) -> None:
        """A variable that is replaced by a function of itself keeps its name."""
        variables = variables_of(node) or []
        first = [variable for variable in variables if variable is replaced]
        weights = [variable for variable in variables if variable is not replaced and variable._is_weight]
        named = {"": first[0]} if first else {"": weights.pop()} if len(weights) == 1 else {}
        self._derived = {**self._derived, node.id: named | {f".{n}": weight for n, weight in enumerate(weights)}}

    def _take(self, parts: Iterable[Held]) -> None:
        new = [item for _, item, _ in parts if isinstance(item, Part) and id(self) not in map(id, item._holders)]
        # A layer may refer back to the model that holds it.
        around = {id(self), *(id(outer) for outer, _ in self._lineage())} if new else ()
        for item in new:
            if id(item) not in around:
                item._holders = (*item._holders, self)

    def _walk(self) -> list[tuple[str, Any]]:
        """Itself and all modules and variables within it. What an attribute names directly has no other path."""
        found, seen = [], {id(outer) for outer, _ in self._lineage()}
        pending: deque[tuple[Held, tuple[int, ...]]] = deque([(Held("", self, True), ())])
        while pending:
            (path, item, direct), outer = pending.pop()
            if id(item) in outer or (not direct and id(item) in seen):
                continue
            seen.add(id(item))
            found.append((path, item))
            if isinstance(item, Holder):
                item._take(parts := item._held())
                parts.sort(key=lambda held: isinstance(held.item, Holder))
                inner = [(held._replace(path=joined(path, held.path)), (*outer, id(item))) for held in parts]
                pending.extend(entry for entry in reversed(inner) if entry[0].direct)
                pending.extendleft(entry for entry in inner if not entry[0].direct)
        return found


class _Calls(threading.local):
    model: Holder | None = None  # around the outermost module that is being called
    paths: Mapping[int, str] = {}  # within that, by `id`, once some have been needed


calls = _Calls()


def is_variable(value: object) -> TypeGuard[PlaceholderOp]:
    return isinstance(value, PlaceholderOp) and not value.is_fed


def undispatched(value: Any) -> Any:
    while isinstance(value, Op) and not isinstance(value, PlaceholderOp) and value.operator_name == "dispatch":
        value = value.inputs[0]
    return value


def variables_of(node: Op) -> list[PlaceholderOp] | None:
    """The variables that a node is computed from, the oldest first; None if it needs a feed as well."""
    seen, pending = set[Op](), [node]
    while pending:
        if (item := pending.pop()) not in seen:
            if item.operator_name in ("placeholder", "dataloader"):
                return None
            seen.add(item)
            pending += item.inputs
    return sorted(filter(is_variable, seen), key=lambda variable: variable.id)


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path and name != "" else f"{path}{name}"


def contents(path: str, value: object, through_functions: bool = True) -> Iterator[tuple[str, Any]]:
    """The modules and nodes that a value is or has inside it, with their paths."""
    seen, pending = set[int](), [(path, value)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, Holder | Op):
            yield path, value
        elif id(value) not in seen and (through_functions or not isinstance(value, FunctionType)):
            seen.add(id(value))
            inner = [(joined(path, key), item) for key, item in _entries(path, value) if type(item) not in _PLAIN]
            pending += reversed(inner)


def _entries(path: str, value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, set | frozenset):
        if any(isinstance(item, Holder) for item in value):
            raise HetuValueError(f'"{path}" is a set of layers, which has no order to name them by. Use a list')
        return ()
    if isinstance(value, MethodType):
        return [("", value.__self__)]
    if isinstance(value, functools.partial):
        return [("", value.func), *enumerate(value.args), *value.keywords.items()]
    if isinstance(value, FunctionType):
        return _captured(value)
    is_plain = callable(value) or is_dataclass(value) or isinstance(value, SimpleNamespace)
    return getattr(value, "__dict__", {}).items() if is_plain and not isinstance(value, type | ModuleType) else ()


def _captured(function: FunctionType) -> Iterator[tuple[object, object]]:
    code, defaults = function.__code__, function.__defaults__ or ()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents
    yield from zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    for name in _globals_read(code):
        if isinstance(item := function.__globals__.get(name), Holder) or is_variable(item):
            yield name, item


@functools.lru_cache(256)
def _globals_read(code: Any) -> list[str]:
    return list(dict.fromkeys(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"))
