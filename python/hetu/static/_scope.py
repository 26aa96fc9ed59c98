"""State by name. A value stays in the executor that last wrote it, and is copied only when something else needs it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from .. import _core
from .._arguments import instance, listed, text
from .._attributes import Guarded
from ..arrays._array import tensor_of
from ..arrays._tensors import Array
from ..errors import HetuValueError


class Holder(Protocol):
    """A place in an executor."""

    @property
    def writes(self) -> int: ...

    def read(self) -> _core.Tensor | None: ...


class Clock:
    """Ticks whenever any scope's state changes, so that a run can see at a glance that nothing has."""

    time = 0

    @classmethod
    def tick(cls) -> int:
        cls.time += 1
        return cls.time


class Entry(Guarded):
    """One name's value in a scope. It is its own `get_tensor()`, and converts with `np.array`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._value: _core.Tensor | None = None
        self._fresh: _core.NodeState | None = None
        self._changed = 0
        self._counts: LossScaleCounts | None = None  # if it is a loss scale
        self.holder: Holder | None = None

    def get_tensor(self) -> "Entry":
        return self

    def set(self, array: Any, place: Any = None) -> None:
        """Takes a copy of `array`. Each run brings it to its own device, whatever `place` is."""
        tensor = tensor_of(array, f'the value of "{self._name}"')
        self.assign(tensor.copy_to(_core.cpu(0)))

    def shape(self) -> list[int]:
        return list(np.shape(self.__array__()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        tensor = self.value()
        if tensor is None:
            raise HetuValueError(f'"{self._name}" has no value in this process yet')
        return np.array(tensor.numpy(), dtype)

    def assign(
        self, value: _core.Tensor | None = None, *, holder: Holder | None = None, fresh: _core.NodeState | None = None
    ) -> None:
        """Its value is now a tensor, or what `holder` has, or what the state `fresh` starts from."""
        self._value, self.holder, self._fresh, self._changed = value, holder, fresh, Clock.tick()

    @property
    def is_set(self) -> bool:
        return self._changed > 0

    @property
    def is_fresh(self) -> bool:
        return self._fresh is not None

    @property
    def version(self) -> tuple[int, int]:
        return self._changed, 0 if self.holder is None else self.holder.writes

    def value(self) -> _core.Tensor | None:
        if self._fresh is not None and self._fresh.type is not None:
            shape, dtype = self._fresh.type
            return tensor_of(np.full(shape, self._fresh.fill, dtype.name), self._name)
        return self._value if self.holder is None else self.holder.read()


class RandomSteps:
    """The count of runs that have drawn random values. It stays in the executor that ran last, as values do."""

    def __init__(self) -> None:
        self._holder: _core.State | int | None = None

    @property
    def count(self) -> int:
        return _core.random_steps(self._holder) if isinstance(self._holder, _core.State) else self._holder or 0

    def restart(self, count: int | None = None) -> None:
        """With no `count`, the next executor goes on from its own."""
        self._holder = count

    def hand_to(self, state: _core.State) -> None:
        if self._holder is not None and self._holder is not state:
            _core.set_random_steps(state, self.count)
        self._holder = state


class LossScaleCounts:
    """The runs in a row without and with an overflow. They too stay in the executor that ran last."""

    def __init__(self, good: int = 0, bad: int = 0) -> None:
        self._holder: _core.State | tuple[int, int] = good, bad

    @property
    def counts(self) -> tuple[int, int]:
        return self._holder if isinstance(self._holder, tuple) else _core.loss_scale_counts(self._holder)

    def hand_to(self, state: _core.State) -> None:
        if self._holder is not state:
            _core.set_loss_scale_counts(state, *self.counts)
            self._holder = state


class Scope(Guarded):
    """Values by name, which programs share. A child also sees those of its parents."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._parent: Scope | None = None
        self._kids: list[Scope] = []
        self._random_steps = RandomSteps()

    def var(self, name: str) -> Entry:
        """This scope's own entry, which is made if there is none."""
        if text(name, "the name") not in self._entries:
            self._entries[name] = Entry(name)
            Clock.tick()
        return self._entries[name]

    def find_var(self, name: str) -> Entry | None:
        """The entry of this scope or of the nearest parent that has one."""
        scope: Scope | None = self
        while scope is not None and name not in scope._entries:
            scope = scope._parent
        return None if scope is None else scope._entries[name]

    def new_scope(self) -> "Scope":
        kid = Scope()
        kid._parent, kid._random_steps = self, self._random_steps
        self._kids.append(kid)
        return kid

    def drop_kids(self) -> None:
        """Drops the children, and their values."""
        pending, self._kids = self._kids, []
        while pending:
            kid = pending.pop()
            pending += kid._kids
            kid.erase(list(kid._entries))

    def erase(self, names: Iterable[str]) -> None:
        for name in listed(names, "names"):
            self._entries.pop(name, None)
        Clock.tick()

    def local_var_names(self) -> list[str]:
        return list(self._entries)


_scopes = [Scope()]


def global_scope() -> Scope:
    """The scope of the runs that name none."""
    return _scopes[-1]


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` the global one inside `with`."""
    _scopes.append(instance(scope, Scope, "scope"))
    try:
        yield
    finally:
        _scopes.pop()


def chosen_scope(scope: Scope | None) -> Scope:
    return global_scope() if scope is None else instance(scope, Scope, "scope")


def initialised(scope: Scope, name: str) -> Entry:
    entry = scope.find_var(name)
    if entry is None or not entry.is_set:
        raise HetuValueError(f'"{name}" has no value in the scope. Run the startup program first, or load one')
    return entry


def writable(scope: Scope, name: str) -> Entry:
    return scope.find_var(name) or scope.var(name)
