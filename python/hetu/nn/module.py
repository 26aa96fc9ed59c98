"""Modules, which own parameters and other modules, and name them by their attributes."""

import functools
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from .. import _core
from .._arguments import PathLike, function, instance, listed, text
from .._attributes import Guarded, is_ours, is_same, misspelling_of
from ..arrays._array import tensor_of
from ..arrays._tensors import Array
from ..errors import HetuAttributeError, HetuValueError, ShapeError
from ..graph._eval_mode import in_eval_mode, module_mode
from ..graph._node import Op, find_topo_sort
from ..graph._variable import PlaceholderOp, Variable
from ..ops.control import assign_op
from ..ops.creation import shape_op
from ..runtime._executor import Executor
from ..runtime._weights import IncompatibleKeys, read_weights
from ._copying import copy_module
from ._parts import BOOKKEEPING, Holder, Part, calls, is_variable, undispatched
from .parameter import Parameter

__all__ = ["Module", "ModuleList", "Sequential"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)
_Item = TypeVar("_Item")
_Module = TypeVar("_Module", bound="Module")

# Settings that layers have in PyTorch or elsewhere, and that a program would expect to act.
_FOREIGN_SETTINGS = (
    *("w", "b", "kernel", "weight", "bias", "gamma", "beta", "frozen", "freeze", "stop_gradient", "is_training"),
    *("device", "dtype", "inplace", "p", "prob", "rate", "drop_rate", "drop_prob", "keep_prob", "dropout", "eps"),
    *("epsilon", "momentum", "affine", "elementwise_affine", "track_running_stats", "stride", "padding", "dilation"),
    *("groups", "padding_mode", "ceil_mode", "count_include_pad", "divisor_override", "return_indices", "max_norm"),
    *("norm_type", "scale_grad_by_freq", "sparse", "proj_size", "nonlinearity", "activation", "batch_first"),
    *("add_zero_attn", "bias_k", "bias_v", "is_causal", "lr", "learning_rate"),
)


class _HasForward(Protocol[_Arguments, _Result]):
    def forward(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...


def _constructing(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def construct(self: "Module", /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        self._take(self._held())  # what was appended to a list after that was assigned

    return construct


def _building(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def build(self: "Module", /, *args: Any, **kwargs: Any) -> Any:
        outer = calls.model
        try:
            if outer is None:
                calls.model, calls.paths = self._outermost(), {}
                for _, item in () if self._called else self._walk():
                    if isinstance(item, Parameter):
                        item._settle_name()
            self._called = True
            with module_mode(self._trains):
                return forward(self, *args, **kwargs)
        finally:
            calls.model = outer

    return build


def _mentions(code: CodeType, name: str) -> bool:
    return name in code.co_names or any(_mentions(each, name) for each in code.co_consts if isinstance(each, CodeType))


class Module(Holder, Guarded):
    """The base of layers and models. Assign layers and parameters as attributes, and build nodes in `forward`.

    They may also be in lists, tuples and dicts, or wrapped in functions. Each call adds to the graph, over the same
    parameters, whose values belong to an Executor. `copy.deepcopy` gives weights of its own, which start alike.
    """

    _trains = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, wrap in ("__init__", _constructing), ("forward", _building):
            if isinstance(method := inspect.getattr_static(cls, name, None), FunctionType) and (
                name in vars(cls) or not hasattr(method, "__wrapped__")
            ):
                setattr(cls, name, wrap(method))

    @classmethod
    def _uses_training(cls) -> bool:
        """Whether the program's own methods read or assign `training`."""
        members = [item for kind in cls.__mro__ if not is_ours(kind.__module__) for item in vars(kind).values()]
        members = [item.fget if isinstance(item, property) else item for item in members]
        methods = [inspect.unwrap(item) for item in members if isinstance(item, FunctionType)]
        return any(_mentions(method.__code__, "training") for method in methods if isinstance(method, FunctionType))

    def _checked(self, name: str, value: Any) -> Any:
        if name in ("requires_grad", "trainable") and isinstance(value, bool):
            self.requires_grad_(value)
        return value

    def _assign(self, name: str, value: Any) -> None:
        if name in BOOKKEEPING:
            return object.__setattr__(self, name, value)
        if isinstance(node := undispatched(value), Op) and not isinstance(node, PlaceholderOp) and not self._called:
            replaced = {held.path: held.item for held in self._held_in(name, vars(self).get(name))}
            self._derive(node, replaced.get(name))
        parts = list(self._held_in(name, value))
        is_free = isinstance(value, Part) and value._first_owner is None and value is not self
        if is_free and all(value is not owner for owner, _ in self._first_owners()):
            value._first_owner = self, name
        object.__setattr__(self, name, value)
        self._paths = {}
        return self._take(parts)

    def __call__(
        self: _HasForward[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        if not hasattr(self, "forward"):
            raise HetuValueError(f"{type(self).__name__} has no method forward, so it cannot be called")
        return self.forward(*args, **kwargs)

    def __deepcopy__(self: _Module, memo: dict[int, Any]) -> _Module:
        return copy_module(self, memo)

    @property
    def training(self) -> bool:
        """False after `eval()`. Otherwise each run decides its mode, so `forward` cannot read it.

        A subclass whose methods use it may assign it, and it is then a plain flag, which its layers do not follow.
        """
        if "training" in vars(self):
            return cast(bool, vars(self)["training"])
        if not self._trains or in_eval_mode():
            return False
        if calls.model is not None or sys._getframe(1).f_locals.get("self") is self:
            raise HetuAttributeError(
                f"{type(self).__name__}.training is not known while nodes are built: the same nodes serve runs that "
                "train and runs that do not. Use nn.Dropout or ht.dropout_op, which follow each run's mode. Or give "
                "forward an argument, and call the module once for training and once for evaluation"
            )
        return True

    @training.setter
    def training(self, mode: bool) -> None:
        if self._uses_training():
            vars(self)["training"] = mode
        else:
            Module.train(self, mode)

    def train(self: _Module, mode: bool = True) -> _Module:
        """Undoes `eval()`, or with `mode=False` does it. Returns the module."""
        modules = [module for _, module in self.named_modules()]
        if any(module._called and module._trains != bool(mode) for module in modules):
            self._refuse(
                "training",
                "it has been called, and the nodes that it made never change. To evaluate, run a group with no "
                "optimizer, or pass training=False. For one more call in inference mode, use `with ht.eval_mode():`",
            )
        for module in modules:
            module._trains = bool(mode)
            if isinstance(vars(module).get("training"), bool):
                vars(module)["training"] = bool(mode)
        return self

    def eval(self: _Module) -> _Module:
        """Keeps its dropout and batch norms in inference mode, even in runs that train. Call it before the module."""
        return self.train(False)

    def requires_grad_(self: _Module, requires_grad: bool = True) -> _Module:
        """Freezes all of its parameters, or lets them train again. Call it before `minimize`.

        What is frozen at the module's first call stays so. To train in stages, give each `minimize` its `var_list`.
        """
        parameters = Module.named_parameters(self)
        for _, parameter in parameters:
            parameter._check_trainable(bool(requires_grad))
        for _, parameter in parameters:
            parameter.trainable = requires_grad
        return self

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, with the path "", and those within it. One that is shared is listed at each of its paths."""
        return [(path, item) for path, item in self._walk() if isinstance(item, Module)]

    def _own_variables(self) -> dict[str, PlaceholderOp]:
        return {held.path: held.item for held in self._held() if is_variable(held.item)}

    def _variables(self) -> dict[str, PlaceholderOp]:
        return {path: item for path, item in self._walk() if is_variable(item)}

    def named_parameters(self) -> list[tuple[str, PlaceholderOp]]:
        """The weights with their paths: frozen ones too, but no buffers. One that is shared is listed once."""
        paths: dict[PlaceholderOp, str] = {}
        for path, variable in self._variables().items():
            paths.setdefault(variable, path)
        return [(path, variable) for variable, path in paths.items() if variable._is_weight]

    def parameters(self) -> list[PlaceholderOp]:
        """The weights, for `minimize` and `ParameterGroup`, which pass over the frozen ones."""
        return [variable for _, variable in self.named_parameters()]

    def _variables_in(self, executor: Executor, to_read: bool) -> dict[str, PlaceholderOp]:
        """An executor may lack some, as of a head that is not used, but not those that another one trains."""
        variables, graph = self._variables(), set(instance(executor, Executor, "executor").topo_order)
        lacked = {
            path: variable
            for path, variable in variables.items()
            if variable not in graph
            and not ("handle" in vars(variable) and executor.config._state.holds(variable.handle))
        }
        if len(lacked) < len(variables):
            lacked = {path: variable for path, variable in lacked.items() if to_read and variable._training.trained}
        if lacked:
            raise HetuValueError(
                f"the executor has no {_some(list(lacked))} of this {type(self).__name__}. Values belong to an "
                "executor: pass the one whose graph has this module"
            )
        return variables

    def state_dict(self, executor: Executor) -> dict[str, Array]:
        """Copies of the values in `executor`, by their paths from this module. A shared one is there under each."""
        variables = self._variables_in(executor, to_read=True)
        fixed = {path: variable for path, variable in variables.items() if not _is_dynamic(variable)}
        state = dict(zip(fixed, _run(executor, list(fixed.values()), {}), strict=True))
        everything = executor.state_dict() if len(fixed) < len(variables) else {}
        for path, name in _names_of_tables(variables, executor).items():
            state[path] = everything[name]
        unread = self._unread_rows()
        for path, variable in variables.items():
            if (row := unread.get(variable)) is not None and not _is_read(variable, row, executor):
                state[path][row] = 0  # PyTorch reads that row.
        return state

    def _unread_rows(self) -> dict[PlaceholderOp, int | None]:
        """The row that all holders of a variable take for zeros, within this module or the model that owns it."""
        rows = defaultdict[PlaceholderOp, set[int | None]](set)
        for _, module in self._outermost().named_modules():
            for name, variable in module._own_variables().items():
                rows[variable].add(module._padding_row(name))
        return {variable: each.pop() for variable, each in rows.items() if len(each) == 1}

    def _padding_row(self, name: str) -> int | None:
        """The row of the variable `name` in whose place this module reads zeros."""
        return None

    def load_state_dict(
        self, executor: Executor, state: Mapping[str, Any] | PathLike, strict: bool = True
    ) -> IncompatibleKeys:
        """Sets the values in `executor`, from a dict, a safetensors file or a folder of shards.

        With `strict`, the names must be those of `state_dict`; else one must match, and the result lists the rest.
        A shared variable needs only one of its names, and a batch norm's `num_batches_tracked` is ignored.
        """
        variables = self._variables_in(executor, to_read=False)
        state = read_weights(state) if isinstance(state, str | os.PathLike) else state
        tables = _names_of_tables(variables, executor)
        instance(state, Mapping, "the state dict")  # type: ignore[type-abstract]
        rows = {name: state[path] for path, name in tables.items() if path in state}
        variables = {path: variable for path, variable in variables.items() if path not in tables}
        values: dict[PlaceholderOp, Array] = {}
        names: dict[PlaceholderOp, str] = {}
        for name, value in state.items():
            if (variable := variables.get(text(name, "a name in the state dict"))) is not None:
                array = tensor_of(value, repr(name)).numpy()
                array = array.reshape(1) if (array.shape, variable.shape) == ((), (1,)) else array
                if array.shape != variable.shape:
                    raise ShapeError(f'"{name}" has the shape {array.shape}, but the model needs {variable.shape}')
                if variable in values and not np.array_equal(values[variable], array, equal_nan=True):
                    raise HetuValueError(
                        f'"{names[variable]}" and "{name}" have different values, but are one tied weight in the '
                        "model. Untie them, or leave one out"
                    )
                values[variable], names[variable] = array, name
        missing = [name for name, variable in variables.items() if variable not in values]
        missing += [path for path, name in tables.items() if name not in rows]
        known = {*variables, *tables}
        extra = [name for name in state if name not in known and name.split(".")[-1] != "num_batches_tracked"]
        if (missing or extra) and (strict or not (values or rows)):
            fault = "cannot load the state dict" if values or rows else "no name of the state dict is the model's"
            raise HetuValueError(f"{fault}. Missing: {_some(missing)}. Unexpected: {_some(extra)}")
        if rows:
            executor.load_state_dict(rows, strict=False)
        inputs = {variable: Variable(variable.name, dtype=array.dtype) for variable, array in values.items()}
        feeds = {inputs[variable]: array for variable, array in values.items()}
        # Fetching an assignment itself would copy its value.
        _run(executor, [shape_op(assign_op(variable, fed)) for variable, fed in inputs.items()], feeds)
        return IncompatibleKeys(missing, extra)

    def __repr__(self) -> str:
        lines = []
        for path, module in self.named_modules():
            shapes = [f"{name}={item.shape}" for name, item in module._own_variables().items()]
            label = f"{'  ' * (path.count('.') + 1)}{path.split('.')[-1]}: " if path else ""
            lines.append(f"{label}{type(module).__name__}({', '.join(shapes)})")
        return "\n".join(lines)


class Layer(Module):
    """One of Hetu's own. Its parts and its `_settings` can be replaced until it is called."""

    _settings: ClassVar[Mapping[str, Callable[[Any, str], Any]]] = {}  # each with its check

    def _checked(self, name: str, value: Any) -> Any:
        if name in ("requires_grad", "trainable"):
            return super()._checked(name, bool(value))
        old = vars(self).get(name, False)
        if name in self._settings:
            value = self._settings[name](value, name)
        elif name in getattr(self, "_added", ()) or not self._is_part(name, value):
            return Guarded._checked(self, name, value)
        elif (old is None or isinstance(old, Op)) and not (value is None or isinstance(value, Op)):
            self._refuse(name, f"it must be a node or None, not a {type(value).__name__}. Use nn.Parameter(...)")
        elif isinstance(old, Module) and not callable(value):
            self._refuse(name, f"it must be a module or a function, not a {type(value).__name__}")
        if self._called and not is_same(old, value):
            self._refuse(name, "the layer has been called, and the nodes that it made never change. Set it before that")
        return value

    def _objection(self, name: str) -> str | None:
        own = [each for each in vars(self) if not each.startswith("_") and each not in getattr(self, "_added", ())]
        if close := misspelling_of(name, [*own, "training", "trainable", "requires_grad"]):
            return f"Did you mean {close}?"
        return "This layer has no such setting, so it would not act" if name in _FOREIGN_SETTINGS else None

    def _is_part(self, name: str, value: object) -> bool:
        return name in vars(self) and (vars(self)[name] is None or isinstance(vars(self)[name], Op | Module))


def _is_read(table: PlaceholderOp, row: int, executor: Executor) -> bool:
    """Whether a node computes with a row of the table, as a tied head does."""
    for node in executor.topo_order:
        for position, source in enumerate(node.inputs):
            if undispatched(source) is not table:
                continue
            kind = node.operator_name
            if kind == "dispatch" or _core.properties_of(kind).reads_types:
                continue
            arguments: dict[str, Any] = _core.arguments_of(node.handle)
            skips_row = arguments.get("padded") and arguments["padding"] % (table.shape or (1,))[0] == row
            if skips_row and any(each.operator_name == "hash_ids" for each in find_topo_sort(node.inputs[1:2])):
                return True  # Its padding is an id before hashing.
            if position > 0 or not (kind == "assign" or skips_row):
                return True
    return False


def _is_dynamic(variable: PlaceholderOp) -> bool:
    return None in (variable.shape or ())


def _names_of_tables(variables: Mapping[str, PlaceholderOp], executor: Executor) -> dict[str, str]:
    """What the executor calls the rows and the keys of each dynamic table, by their paths."""
    names = {path: executor.config._state.name_of(each.handle) for path, each in variables.items() if _is_dynamic(each)}
    return {path + suffix: name + suffix for path, name in names.items() for suffix in ("", ".keys")}


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return (", ".join(f'"{name}"' for name in names[:5]) or "nothing") + more


def _run(executor: Executor, nodes: list[Op], feeds: Mapping[PlaceholderOp, Array]) -> list[Array]:
    """Goes by the nodes themselves, since two models of one executor may use the same names."""
    group = next(iter(instance(executor, Executor, "executor").eval_node_dict))
    return executor.run(group, nodes, feeds, convert_to_numpy_ret_vals=True) if nodes else []


class ModuleList(Layer, Generic[_Item]):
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
        if self._called:
            self._refuse(name, "it has been called, and the nodes that it made never change. Append before that")
        if hasattr(self, name):
            raise HetuValueError(f'a {type(self).__name__} has an attribute "{name}" already: choose another name')
        setattr(self, name, function(module, f"each item of a {type(self).__name__}"))
        self._names.append(name)

    def _is_part(self, name: str, value: object) -> bool:
        return name in vars(self).get("_names", ()) or isinstance(value, Op | Module)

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
