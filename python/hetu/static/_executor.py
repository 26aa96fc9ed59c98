"""Runs programs on `ht.Executor`, and keeps its state in step with the scope."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from .. import _core
from .._arguments import PathLike, instance, listed, text
from .._attributes import Guarded
from ..arrays._array import NDArray, tensor_of
from ..drawing import draw
from ..errors import HetuTypeError, HetuValueError, ShapeError
from ..graph._node import Ctx, Op
from ..optimizer import OptimizerOp
from ..runtime._config import HetuConfig
from ..runtime._executor import Executor as GraphExecutor
from ._backward import Update
from ._program import (
    Family,
    Leaf,
    Program,
    Role,
    Variable,
    ancestors,
    default_main_program,
    state_names,
    variable_of,
    variables_named,
)
from ._scope import Clock, Entry, LossScaleCounts, Scope, chosen_scope, initialised, writable
from ._stages import in_stages
from ._strategy import CompiledProgram, program_of

_MAX_PLANS = 64


class _Store:
    """The one copy of a family's state that the runs with equal options share."""

    def __init__(self, roots: Sequence[Op], options: Mapping[str, Any], loss_scale: float | None = None) -> None:
        self.config = HetuConfig(roots, **options)
        self.slots: dict[tuple[int, int], _Slot] = {}
        self.writes, self.loss_scale = 0, loss_scale


class _Slot:
    """One tensor of a store, and the entry that it last agreed with."""

    def __init__(self, store: _Store, node: Op, index: int, name: str) -> None:
        self._store, self._handle, self._index, self._name = store, node.handle, index, name
        # A classic variable with a value that nothing trains is a constant, which needs no startup program.
        self._constant = None if isinstance(node, Variable) or node.handle.trainable else node.handle.initial_value
        self._entry: Entry | None = None
        self._version = (0, 0)

    @property
    def writes(self) -> int:
        return self._store.writes

    def read(self) -> _core.Tensor | None:
        return _core.state_value(self._store.config._state, self._handle, self._index)

    def fetch_from(self, scope: Scope) -> None:
        if self._constant is not None and scope.find_var(self._name) is None:
            scope.var(self._name).assign(self._constant)
        entry, old = initialised(scope, self._name), self._entry
        if entry.holder is self or (entry is old and entry.version == self._version):
            return
        if old is not None and old.holder is self:
            old.assign(self.read())
        value = None if entry.is_fresh else entry.value()
        if value is not None or entry.is_fresh:
            _core.set_state_value(self._store.config._state, self._handle, self._index, value)
        self._entry, self._version = entry, entry.version
        Clock.tick()

    def claim(self) -> None:
        if self._entry is not None and self._entry.holder is not self:
            self._entry.assign(holder=self)


def _in_scope(variable: Variable) -> bool:
    return isinstance(variable, Leaf) and not variable.is_fed


class _Plan:
    """What one list of fetches runs."""

    def __init__(self, store: _Store, roots: Sequence[Op], training: bool) -> None:
        self.store, self.training = store, training
        self.stages = [(stage, GraphExecutor(stage, store.config)) for stage in in_stages(roots)]
        nodes = ancestors(roots)
        self.inputs = [variable_of(node) for node in nodes if node.operator_name == "placeholder"]
        tracks = training and any(_core.properties_of(node.operator_name).tracks for node in nodes)
        self._writes = tracks or any(_core.written_by(node.handle) for node in nodes)
        self._draws = any(_core.properties_of(node.operator_name).random for node in nodes)
        self._slots = [
            store.slots.setdefault((node.id, index), _Slot(store, node, index, name))
            for node in nodes
            for index, name in enumerate(state_names(node))
        ]
        self._current: tuple[Scope, int] | None = None

    def fetch_state(self, scope: Scope) -> None:
        if self._current == (scope, Clock.time):
            return
        for slot in self._slots:
            slot.fetch_from(scope)
        for slot in self._slots if self._writes else ():
            slot.claim()
        self._current = scope, Clock.time

    def feeds(self, feed: Mapping[str, Any]) -> dict[Op, Any]:
        return {variable: _checked_feed(variable, feed) for variable in self.inputs}

    def run(self, feeds: Any, scope: Scope, as_numpy: bool) -> dict[Op, Any]:
        """For a list of feeds, which are micro-batches, each result is a list."""
        self.fetch_state(scope)
        if self._draws:
            scope._random_steps.hand_to(self.store.config._state)
        if self._writes:
            self.store.writes += 1
            self._current = scope, Clock.tick()
        results: dict[Op, Any] = {}
        for roots, executor in self.stages:
            run = partial(executor.run, convert_to_numpy_ret_vals=as_numpy, training=self.training)
            if not isinstance(feeds, list) or any(isinstance(root, OptimizerOp) for root in roots):
                values = run(feed_dict=feeds)
            else:
                # What follows a pipeline's update runs once, and not for each micro-batch.
                batches = [run(feed_dict=batch) for batch in (feeds[-1:] if results else feeds)]
                values = list(zip(*batches, strict=True))
            results.update(zip(roots, values, strict=True))
        return results


def _checked_feed(variable: Variable, feed: Mapping[str, Any]) -> Any:
    if variable.name not in feed:
        raise HetuValueError(f'the run needs "{variable.name}", but the feed has only {list(feed)}')
    value = feed[variable.name]
    if variable._declared is None or hasattr(value, "tocsr"):
        return value
    shape, dtype = variable._declared
    tensor = tensor_of(np.array(value) if isinstance(value, Entry) else value, f'the feed for "{variable.name}"')
    if len(tensor.shape) != len(shape) or any(n not in (-1, m) for n, m in zip(shape, tensor.shape, strict=True)):
        raise ShapeError(f'"{variable.name}" has the shape {shape}, but was fed {tensor.shape}')
    if "float" in tensor.dtype.name and "float" not in dtype.name:
        raise HetuTypeError(f'"{variable.name}" is {dtype.name}, but was fed {tensor.dtype.name}')
    if tensor.dtype != dtype and dtype.name in ("int32", "int8", "uint8") and (array := tensor.numpy()).size:
        limits = np.iinfo(dtype.name)
        if array.min() < limits.min or array.max() > limits.max:
            raise HetuValueError(f'"{variable.name}" is {dtype.name}, but was fed {array.min()} to {array.max()}')
    return value if type(value) is np.ndarray else NDArray(tensor)


def _check_names(feed: Mapping[str, Any], program: Program) -> None:
    """A feed that no run would read must not pass for one that it does."""
    for name in feed:
        variable = program.global_block().vars.get(text(name, "each key of the feed"))
        if variable is None:
            warnings.warn(f'the program has no variable "{name}" to feed', stacklevel=3)
        elif variable.operator_name != "placeholder":
            advice = "Use its set_value" if _in_scope(variable) else "Cut the program there with normalize_program"
            raise HetuValueError(f'"{name}" is no input, so it cannot be fed. {advice}')


def _flattened(fetch_list: Any) -> list[Any]:
    """Lists and pairs, as `minimize` and `append_backward` give them, stand for their items."""
    items: list[Any] = []
    pending = [fetch_list] if isinstance(fetch_list, str | Op) else listed(fetch_list, "fetch_list")[::-1]
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple):
            pending.extend(reversed(item))
        else:
            items.append(item)
    return items


class Executor(Guarded):
    """Runs programs on `place`: a device of Hetu's, or 'cpu' or 'gpu:N'. `options` are those of `ht.Executor`."""

    def __init__(self, place: Ctx = None, **options: Any) -> None:
        if place is not None and "ctx" in options:
            raise HetuValueError("both place and ctx are given; give one")
        self.place = f"{place}:0" if place in ("cpu", "gpu") else place
        self._options = options if place is None else {**options, "ctx": self.place}
        self._families: WeakSet[Family] | None = WeakSet()

    def close(self) -> None:
        """Frees its plans. The scopes keep their values, and it cannot run again."""
        for family in self._families or ():
            del family.caches[self]
        self._families = None

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Runs a program, by default the main one, and returns the values of `fetch_list`: variables or their names.

        Every update, assignment and callback runs, whatever is fetched. With `use_prune` only the updates and what
        the fetches need do, and if results of `minimize` are fetched, only those updates. Fetched state has its value
        from after the run. Plans are always cached.
        """
        source = program_of(program, default_main_program())
        scope = chosen_scope(scope or source._scope)
        feed = {} if feed is None else instance(feed, Mapping, "feed")  # type: ignore[type-abstract]
        _check_names(feed, source)
        plan, fetches, kept = self._plan(program, fetch_list, scope, use_prune)
        self._initialise(source, scope)
        if source._amp is not None and plan.training and plan.stages:
            entry = initialised(scope, source._amp[1])
            entry._counts = entry._counts or LossScaleCounts()
            entry._counts.hand_to(plan.store.config._state)
        if source._micro_batches is None:
            results = plan.run(plan.feeds(feed), scope, bool(return_numpy))
        else:
            results = source._micro_batches.run(feed, lambda some: plan.run([*map(plan.feeds, some)], scope, True))
        for variable in kept:
            writable(scope, variable.name).set(results[variable])
        if source._amp is not None and plan.training and plan.stages:
            scale = np.array([plan.stages[0][1].get_loss_scaling()], np.float32)
            if scale.item() != plan.store.loss_scale:
                initialised(scope, source._amp[1]).set(scale)
                plan.store.loss_scale = scale.item()

        def state(variable: Variable) -> Any:
            value = np.array(initialised(scope, variable.name))
            return value if return_numpy else NDArray(tensor_of(value, variable.name))

        return [state(variable) if _in_scope(variable) else results[variable] for variable in fetches]

    def explain(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Any = None,
    ) -> list[_core.Explanation]:
        """The plans that `run` would follow, one after the other."""
        plan = self._plan(program, fetch_list, chosen_scope(None), False)[0]
        return [executor.explain(feed_dict=plan.feeds(feed or {})) for _, executor in plan.stages]

    def export(self, path: PathLike, feed_vars: Any, fetch_vars: Any, program: Program | None = None) -> None:
        """Writes a file for `ht.load_model` and for native programs, with the global scope's values."""
        program, scope = program_of(program, default_main_program()), chosen_scope(None)
        inputs, outputs = (
            variables_named(feed_vars, program, "feed_vars"),
            variables_named(fetch_vars, program, "fetch_vars"),
        )
        plan = _Plan(_Store(outputs, self._options), outputs, False)
        plan.fetch_state(scope)
        GraphExecutor(outputs, plan.store.config).export(path, inputs, outputs)

    def _initialise(self, program: Program, scope: Scope) -> None:
        if program._initial:
            scope._random_steps.restart()
        nodes = {name: start for name, start in program._initial.items() if isinstance(start, Op)}
        if nodes:
            options = {"seed": program.random_seed or None, **self._options}
            values = GraphExecutor(list(nodes.values()), **options).run(convert_to_numpy_ret_vals=True)
            for name, value in zip(nodes, values, strict=True):
                scope.var(name).assign(None if value is None else tensor_of(value, name))
                scope.var(name)._counts = None
        for name, start in program._initial.items():
            if not isinstance(start, Op):
                scope.var(name).assign(fresh=start)

    def _plan(
        self, given: Program | CompiledProgram | None, fetch_list: Any, scope: Scope, prunes: bool
    ) -> tuple[_Plan, list[Variable], list[Variable]]:
        """The plan, the fetches that have a value, and the computed variables that the scope keeps."""
        if self._families is None:
            raise HetuValueError("the executor is closed")
        program = program_of(given, default_main_program())
        items = _flattened(() if fetch_list is None else fetch_list)
        strategy = given.build_strategy if isinstance(given, CompiledProgram) else None
        options = {"seed": program.random_seed or None, **self._options, **program._options}
        options |= strategy.executor_options() if strategy else {}
        cache = program._family.caches.setdefault(self, {"stores": {}, "plans": {}})
        self._families.add(program._family)
        ops, setting = program.global_block().ops, repr((options, program._amp))
        key = program.global_block(), len(ops), Program._revision, tuple(items), setting, bool(prunes)
        scale = None if program._amp is None else np.array(initialised(scope, program._amp[1])).item()
        if setting in cache["stores"] and cache["stores"][setting].loss_scale != scale:
            # A load or a startup program has set the scale, which a store takes only when it is made.
            stale = cache["stores"].pop(setting)
            cache["plans"] = {known: kept for known, kept in cache["plans"].items() if kept[0].store is not stale}
        if key in cache["plans"]:
            found: tuple[_Plan, list[Variable], list[Variable]] = cache["plans"][key]
            return found

        updates = [node for item in items if isinstance(item, Update) for node in item.nodes]
        named = variables_named([item for item in items if not isinstance(item, Update)], program, "fetch_list")
        fetches = [variable for variable in named if variable.operator_name != "optimizer"]
        updates += [variable.op.node for variable in named if variable.operator_name == "optimizer" and variable.op]  # type: ignore[misc]
        if updates and program._for_test:
            raise HetuValueError("a program that was cloned for testing has no updates to fetch")
        live = [] if updates else [op for op in ops if not _core.is_enclosed(op.node.handle)]
        live = [op for op in live if not prunes or op.role == Role.OPTIMIZE]
        kept = [variable for op in live for variable in op.outputs if variable.persistable]
        computed = [variable for variable in fetches if not _in_scope(variable)]
        roots = list(dict.fromkeys([*(op.node for op in live if op.has_effect), *updates, *kept, *computed]))

        if setting not in cache["stores"]:
            if program._amp is not None:
                options["amp"] = dataclasses.replace(program._amp[0], init_loss_scaling=scale)
            cache["stores"][setting] = _Store(roots, options, scale)
        plan = _Plan(cache["stores"][setting], roots, not program._for_test)
        if strategy and strategy.debug_graphviz_path:
            Path(strategy.debug_graphviz_path).write_bytes(draw(roots).render("dot"))
        if len(cache["plans"]) >= _MAX_PLANS:
            del cache["plans"][next(iter(cache["plans"]))]
        cache["plans"][key] = plan, fetches, kept
        return plan, fetches, kept
