"""Modules, which own parameters and other modules, and name them by their attributes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

from .. import _core
from .._arguments import function, instance, listed, text
from ..arrays._array import tensor_of
from ..arrays._tensors import Array
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op, site_for
from ..graph._variable import PlaceholderOp, Variable
from ..ops.control import assign_op
from ..runtime._executor import Executor

__all__ = ["Module", "ModuleList", "Parameter", "Sequential"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)
_Item = TypeVar("_Item")


class _Part:
    """What a module may own. The first module to hold it as an attribute does."""

    _owner: "tuple[Module, str] | None" = None

    def _lineage(self) -> Iterator["tuple[Module, str]"]:
        owner = self._owner
        while owner is not None:
            yield owner
            owner = owner[0]._owner


class Parameter(_Part, PlaceholderOp):
    """A variable that is named by its place among modules, such as "blocks.0.fc.weight".

    It starts as `initial` would: an array, or a result of one of the functions in `ht.init`.
    """

    def __init__(self, initial: Any, trainable: bool = True) -> None:
        source = {"initializer" if isinstance(initial, Op) else "value": initial}
        self._model = Variable("parameter", trainable=trainable, **source)
        self.inputs, self.raw_ctx = [], initial.raw_ctx if isinstance(initial, Op) else self._model.raw_ctx

    # Nodes never change, and a layer is made before its owners are. So the node waits for its first use.
    @cached_property
    def handle(self) -> _core.Node:  # type: ignore[override]
        site, self.raw_ctx = site_for(self.raw_ctx)
        return self._variable(self.name, site)

    def _variable(self, name: str, site: _core.Site) -> _core.Node:
        return _core.variable_like(name, self._model.handle, self.trainable, None, site)

    @property
    def name(self) -> str:
        if "handle" in vars(self):
            return self.handle.name
        return ".".join(reversed([name for _, name in self._lineage()])) or self._model.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._model.shape or ()

    @property
    def dtype(self) -> Any:
        return self._model.dtype

    @property
    def trainable(self) -> bool:
        return self._model.trainable

    @property
    def is_fed(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"<Parameter {self.name!r} of shape {self.shape}>"


class _HasForward(Protocol[_Arguments, _Result]):
    def forward(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...


class Module(_Part):
    """The base of layers and models. Assign layers and parameters as attributes, and build nodes in `forward`.

    Each call adds to the graph, over the same parameters. Their values belong to an Executor, and so does the mode.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        free = isinstance(value, _Part) and value._owner is None
        # A layer may refer back to the model that holds it.
        if free and value is not self and all(value is not module for module, _ in self._lineage()):
            value._owner = self, name
        super().__setattr__(name, value)

    def __call__(
        self: _HasForward[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        if not hasattr(self, "forward"):
            raise HetuValueError(f"{type(self).__name__} has no method forward, so it cannot be called")
        return self.forward(*args, **kwargs)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, with the path "", and those within it. One that is shared is listed at each of its paths."""
        found: list[tuple[str, Module]] = []
        pending: list[tuple[str, tuple[Module, ...]]] = [("", (self,))]
        while pending:
            path, lineage = pending.pop()
            found.append((path, lineage[-1]))
            for name, child in reversed(vars(lineage[-1]).items()):
                if isinstance(child, Module) and child not in lineage:
                    pending.append((_joined(path, name), (*lineage, child)))
        return found

    def _own_variables(self) -> dict[str, PlaceholderOp]:
        return {name: item for name, item in vars(self).items() if isinstance(item, PlaceholderOp) and not item.is_fed}

    def _variables(self) -> dict[str, PlaceholderOp]:
        return {
            _joined(path, name): variable
            for path, module in self.named_modules()
            for name, variable in module._own_variables().items()
        }

    def named_parameters(self) -> list[tuple[str, PlaceholderOp]]:
        """The trainable variables with their paths. One that is shared is listed once."""
        paths: dict[PlaceholderOp, str] = {}
        for path, variable in self._variables().items():
            paths.setdefault(variable, path)
        return [(path, variable) for variable, path in paths.items() if variable.trainable]

    def parameters(self) -> list[PlaceholderOp]:
        """The trainable variables, as `minimize` and `ParameterGroup` take them."""
        return [variable for _, variable in self.named_parameters()]

    def state_dict(self, executor: Executor) -> dict[str, Array]:
        """Copies of the values in `executor`, by their paths from this module. A shared one is there under each."""
        variables = self._variables()
        state = dict(zip(variables, _run(executor, list(variables.values()), {}), strict=True))
        unread = self._unread_rows()
        for path, variable in variables.items():
            if (row := unread.get(variable)) is not None:
                state[path][row] = 0  # PyTorch reads that row.
        return state

    def _unread_rows(self) -> dict[PlaceholderOp, int | None]:
        """The row that all holders of a variable take for zeros, within this module or the model that owns it."""
        rows = defaultdict[PlaceholderOp, set[int | None]](set)
        for root in self, *(owner for owner, _ in self._lineage()):
            for _, module in root.named_modules():
                for name, variable in module._own_variables().items():
                    rows[variable].add(module._padding_row(name))
        return {variable: each.pop() for variable, each in rows.items() if len(each) == 1}

    def _padding_row(self, name: str) -> int | None:
        """The row of the variable `name` in whose place this module reads zeros."""
        return None

    def load_state_dict(self, executor: Executor, state: Mapping[str, Any], strict: bool = True) -> None:
        """Sets the values in `executor`. With `strict`, the names must be those of `state_dict`.

        A shared variable needs only one of its names, and a batch norm's `num_batches_tracked` is ignored.
        """
        variables, values = self._variables(), {}
        for name, value in instance(state, Mapping, "the state dict").items():  # type: ignore[type-abstract]
            if (variable := variables.get(text(name, "a name in the state dict"))) is not None:
                values[variable] = array = tensor_of(value, repr(name)).numpy()
                if array.shape != variable.shape:
                    raise ShapeError(f'"{name}" has the shape {array.shape}, but the model needs {variable.shape}')
        missing = [name for name, variable in variables.items() if variable not in values]
        extra = [name for name in state if name not in variables and name.split(".")[-1] != "num_batches_tracked"]
        if strict and (missing or extra):
            raise HetuValueError(f"cannot load the state dict. Missing: {_some(missing)}. Unexpected: {_some(extra)}")
        inputs = {variable: Variable(variable.name, dtype=array.dtype) for variable, array in values.items()}
        feeds = {inputs[variable]: array for variable, array in values.items()}
        _run(executor, [assign_op(variable, fed) for variable, fed in inputs.items()], feeds)

    def __repr__(self) -> str:
        lines = []
        for path, module in self.named_modules():
            shapes = [f"{name}={item.shape}" for name, item in vars(module).items() if isinstance(item, Parameter)]
            label = f"{'  ' * (path.count('.') + 1)}{path.split('.')[-1]}: " if path else ""
            lines.append(f"{label}{type(module).__name__}({', '.join(shapes)})")
        return "\n".join(lines)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return (", ".join(f'"{name}"' for name in names[:5]) or "nothing") + more


def _run(executor: Executor, nodes: list[Op], feeds: Mapping[PlaceholderOp, Array]) -> list[Array]:
    """Goes by the nodes themselves, since two models of one executor may use the same names."""
    group = next(iter(instance(executor, Executor, "executor").eval_node_dict))
    return executor.run(group, nodes, feeds, convert_to_numpy_ret_vals=True) if nodes else []


class ModuleList(Module, Generic[_Item]):
    """Holds modules under the names "0", "1" and so on, or under the keys of a mapping."""

    def __init__(self, modules: Iterable[_Item] | Mapping[str, _Item] = ()) -> None:
        self._names: list[str] = []
        if isinstance(modules, Mapping):
            for name, module in modules.items():
                self._add(text(name, "a module's name"), module)
        else:
            for module in listed(modules, "modules"):
                self.append(module)

    def _add(self, name: str, module: _Item) -> None:
        if hasattr(self, name):
            raise HetuValueError(f'a {type(self).__name__} has an attribute "{name}" already: choose another name')
        setattr(self, name, function(module, f"each item of a {type(self).__name__}"))
        self._names.append(name)

    def append(self, module: _Item) -> None:
        self._add(str(len(self)), module)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[_Item]:
        return (getattr(self, name) for name in self._names)

    def __getitem__(self, index: int) -> _Item:
        return list(self)[index]


class Sequential(ModuleList[Callable[[Op], Op]]):
    """Applies modules or functions one after another. A single mapping gives them names."""

    def __init__(self, *layers: Any) -> None:
        super().__init__(layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else layers)

    def forward(self, x: Op) -> Op:
        for layer in self:
            x = layer(x)
        return x
