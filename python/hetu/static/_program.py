"""Programs, which list ordinary nodes in the order of their making, and the variables that stand for those."""

import copy
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from .. import _core
from .._arguments import choice, declared_shape, instance, listed, refuse, text
from .._attributes import Guarded, is_same
from .._precision import MixedPrecision
from ..arrays._array import tensor_of
from ..arrays._tensors import Array, from_dtype, to_dtype
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op, find_topo_sort, handle_of, site_for
from ..graph._variable import PlaceholderOp
from ..runtime._weights import annotated, note_of
from . import unique_name
from ._scope import LossScaleCounts, Scope, chosen_scope, initialised, writable

Type = tuple[tuple[int, ...], _core.DType]

_RANDOM_STEPS, _LOSS_SCALE_COUNTS = "random_steps", "loss_scale_counts"


class Role(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    OPTIMIZE = 2


class Variable(Op):
    """A symbolic tensor of a program, and a node that all of Hetu's operators take. Its `shape` has -1 for any size."""

    program: "Program"
    op: "Operator | None" = None
    stop_gradient = False
    _assignable: ClassVar[Collection[str]] = ("stop_gradient",)
    _settled: tuple[str, ...] = ()  # those that operators of its program already rest on
    _persistable = False
    _name: str
    _declared: Type | None = None

    def _checked(self, name: str, value: Any) -> Any:
        if name in self._settled and not is_same(getattr(self, name), value):
            self._refuse(name, f'the program already has operators that rest on it. Set it when "{self.name}" is made')
        return super()._checked(name, value)

    @property
    def name(self) -> str:
        return self._name

    @property
    def persistable(self) -> bool:
        """Whether state is saved with its program; for a computed variable, whether each run leaves it in the scope."""
        return self._persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        if self.op is not None and bool(persistable) != self._persistable:
            Program._revision += 1
        self._persistable = bool(persistable)

    @property
    def block(self) -> "Block":
        return self.program.global_block()

    def _type(self) -> Type | None:
        if self._declared is not None:
            return self._declared
        shape, dtype = self.handle.shape, self.handle.dtype
        return None if shape is None or dtype is None else (declared_shape(shape), dtype)

    def _known_type(self) -> Type:
        if (known := self._type()) is None:
            raise ShapeError(f'the type of "{self.name}" is unknown until it runs. Make its inputs with static.data')
        return known

    @property
    def shape(self) -> tuple[int, ...]:
        return self._known_type()[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """A NumPy dtype, or "bfloat16"."""
        return from_dtype(self._known_type()[1])

    def astype(self, dtype: Any) -> "Variable":
        return variable_of(super().astype(dtype))

    def get_value(self, scope: Scope | None = None) -> Array:
        """A copy of its value in the scope."""
        return np.array(initialised(chosen_scope(scope), self.name))

    def set_value(self, value: Any, scope: Scope | None = None) -> None:
        set_values({self.name: self._type()}, {self.name: value}, chosen_scope(scope))

    def __repr__(self) -> str:
        return f"<{'Parameter' if isinstance(self, Parameter) else 'Variable'} {self.name!r} from {self.handle.site}>"


class Leaf(Variable, PlaceholderOp):
    """An input, or a variable whose value is in the scope."""


class Parameter(Leaf):
    """A persistent variable that optimizers train, unless it is not `trainable`."""

    _persistable = True
    learning_rate = 1.0
    regularizer: float | None = None
    do_model_average = True
    need_clip = True

    _assignable = "learning_rate", "regularizer", "do_model_average", "need_clip"

    @property
    def stop_gradient(self) -> bool:
        """The opposite of `trainable`."""
        return not self.trainable

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        self.trainable = not stops and self._can_train

    def _checked(self, name: str, value: Any) -> Any:
        if name == "stop_gradient":
            self._check_trainable(not value)
        return super()._checked(name, value)


@dataclass(eq=False)
class Operator(Guarded):
    """One node of a program."""

    type: str
    node: Op
    inputs: list[Variable]
    outputs: list[Variable]
    role: Role
    tags: dict[str, Any]
    has_effect: bool = False

    @property
    def input_arg_names(self) -> list[str]:
        return [variable.name for variable in self.inputs]

    @property
    def output_arg_names(self) -> list[str]:
        return [variable.name for variable in self.outputs]

    def all_attrs(self) -> dict[str, Any]:
        return {**_core.arguments_of(self.node.handle), "op_role": int(self.role), **self.tags}

    def attr(self, name: str) -> Any:
        if name not in (attributes := self.all_attrs()):
            raise HetuValueError(f"{self.type} has no attribute {name!r}. It has {', '.join(attributes)}")
        return attributes[name]

    def __repr__(self) -> str:
        return f"{', '.join(self.output_arg_names) or '_'} = {self.type}({', '.join(self.input_arg_names)})"


@dataclass(eq=False)
class Block(Guarded):
    """A program's operators in order, and its variables by name. Those of branches and loops are among them."""

    program: "Program" = field(repr=False)
    ops: list[Operator] = field(default_factory=list)
    vars: dict[str, Variable] = field(default_factory=dict)

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def var(self, name: str) -> Variable:
        if text(name, "the name") not in self.vars:
            raise HetuValueError(f'the program has no variable "{name}"')
        return self.vars[name]

    def all_parameters(self) -> list[Parameter]:
        return [variable for variable in self.vars.values() if isinstance(variable, Parameter)]

    def create_var(self, name: str | None = None, shape: Any = (), dtype: Any = "float32") -> Variable:
        """Declares a variable, to be fed or to be the `out` of `py_func`."""
        name = unique_name.generate("tmp") if name is None else text(name, "the name")
        site, group = site_for(None)
        sizes, kind = declared_shape(shape), to_dtype(dtype)
        return self.program._declare(
            Leaf(_core.placeholder(name, sizes or (1,), kind, site), [], group), name, (sizes, kind)
        )


class Program(Guarded):
    """Nodes in the order of their making. One that takes a static variable joins the default main program.

    `random_seed`, unless it is 0, keys a startup program's initial values and a main program's dropout.
    """

    _assignable = ("random_seed",)
    _revision = 0  # counts the changes, other than new operators, that outdate what an executor has planned

    def __init__(self) -> None:
        self.random_seed = 0
        self._block = Block(self)
        self._initial: dict[str, Op | _core.NodeState] = {}  # what running it puts in the scope
        self._startup: Program | None = None
        self._for_test = False
        self._amp: tuple[MixedPrecision, str] | None = None  # with the name of the loss scale
        self._options: dict[str, Any] = {}  # for ht.Executor
        self._micro_batches: Any = None  # divides a run's feeds
        self._feeds: list[Variable] = []  # of one that was loaded
        self._fetches: list[Variable] = []
        self._scope: Scope | None = None  # in place of the global one
        self._family = Family()

    def global_block(self) -> Block:
        return self._block

    current_block = global_block

    @property
    def blocks(self) -> list[Block]:
        return [self._block]

    def list_vars(self) -> list[Variable]:
        return list(self._block.vars.values())

    def all_parameters(self) -> list[Parameter]:
        return self._block.all_parameters()

    def clone(self, for_test: bool = False) -> "Program":
        """A program with the same names, and so the same weights, which grows apart from this one.

        `for_test` drops the backward pass and the updates, turns dropout off, and freezes batch norm's statistics.
        """
        twin = copy.copy(self)
        ops = [op for op in self._block.ops if not for_test or op.role == Role.FORWARD]
        dropped = {variable for op in self._block.ops for variable in op.outputs} - {
            v for op in ops for v in op.outputs
        }
        twin._block = Block(twin, ops, {name: v for name, v in self._block.vars.items() if v not in dropped})
        twin._initial, twin._for_test = dict(self._initial), self._for_test or bool(for_test)
        return twin

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Array]:
        """Copies of the persistent state: "param" is what the model needs, "opt" the optimizers', and "all" both."""
        mode, scope = choice(mode, "mode", ["param", "opt", "all"]), chosen_scope(scope)
        entries = [(name, initialised(scope, name)) for name in self._state_types(mode)]
        state = {name: np.array(tensor.numpy()) for name, entry in entries if (tensor := entry.value()) is not None}
        return annotated(state, uses=self._uses(), schedules={} if mode == "param" else self._schedules(scope))

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Sets the state that is named. Shapes and dtypes must be right, and it must have one of the names."""
        given, types = instance(state_dict, Mapping, "the state dict"), self._state_types()  # type: ignore[type-abstract]
        if given and not any(name in types for name in given):
            raise HetuValueError(f"the program has none of the names {list(given)[:5]}. Its own are {list(types)[:5]}")
        with self._loading(given, "cannot load the state dict", given.keys() >= self._state_types("opt").keys(), scope):
            set_values(types, {name: value for name, value in given.items() if name in types}, chosen_scope(scope))
        if unknown := [str(name) for name in given if name not in types]:
            warnings.warn(f"the program has no use for {', '.join(unknown)}", stacklevel=2)

    @contextmanager
    def _loading(
        self, state: Mapping[str, Any], source: str, with_schedules: bool, scope: Scope | None = None
    ) -> Iterator[None]:
        """Checks what a state dict has beside its values before those are set, and sets the schedules afterwards."""
        uses = {key: note for key, note in note_of(state, "uses").items() if key.removeprefix("use.") in state}
        _core.refuse_swapped(uses, self._uses(), source)
        schedules = {name: tensor_of(array, name) for name, array in note_of(state, "schedules").items()}
        steps, counts = (
            _take_counts(schedules, _RANDOM_STEPS, 1, source),
            _take_counts(schedules, _LOSS_SCALE_COUNTS, 2, source),
        )
        training = self._training_nodes() if with_schedules and schedules else []
        _core.load_schedule_state(training, schedules, only_check=True)
        yield
        _core.load_schedule_state(training, schedules)
        if with_schedules and steps:
            chosen_scope(scope)._random_steps.restart(*steps)
        if with_schedules and self._amp is not None:
            writable(chosen_scope(scope), self._amp[1])._counts = LossScaleCounts(*counts)

    def _training_nodes(self) -> list[_core.Node]:
        return [op.node.handle for op in self._block.ops if op.type == "optimizer"]

    def _schedules(self, scope: Scope | None = None) -> dict[str, Array]:
        """With the counts of random steps and of a loss scale, the other progress that no variable holds."""
        state = {name: tensor.numpy() for name, tensor in _core.schedule_state(self._training_nodes()).items()}
        if self._amp is not None and (counts := initialised(chosen_scope(scope), self._amp[1])._counts):
            state[_LOSS_SCALE_COUNTS] = np.array(counts.counts, np.int64)
        count = chosen_scope(scope)._random_steps.count
        return state | ({_RANDOM_STEPS: np.array([count], np.int64)} if count and self._training_nodes() else {})

    def _ends(self) -> list[Variable]:
        """What has an effect, or is read by nothing."""
        ops = [op for op in self._block.ops if not _core.is_enclosed(op.node.handle)]
        read = {variable for op in self._block.ops for variable in op.inputs}
        return [variable for op in ops for variable in op.outputs if op.has_effect or variable not in read]

    def _uses(self) -> dict[str, str]:
        """Notes on the parameters that are numbered, by which a load notices that they were made in another order."""
        numbered = [
            (variable.handle, name, name.stem)
            for variable in self.all_parameters()
            if isinstance(name := variable.name, unique_name.Numbered)
        ]
        return _core.describe_uses([end.handle for end in self._ends()], numbered)

    def _state_types(self, mode: str = "all") -> dict[str, Type | None]:
        types = {
            name: variable._type()
            for name, variable in self._block.vars.items()
            if variable.persistable and isinstance(variable, Leaf) and not variable.is_fed
            if mode == "all" or isinstance(variable, Parameter) == (mode == "param")
        }
        for op in self._block.ops:
            if mode == "all" or (op.role == Role.FORWARD) == (mode == "param"):
                states = zip(state_names(op.node), _core.node_states(op.node.handle), strict=True)
                types |= {name: state.type for name, state in states}
        return types

    def _declare(self, variable: Variable, name: str, declared: Type | None = None) -> Variable:
        variable.program, variable._name, variable._declared = self, name, declared
        self._block.vars[name] = variable
        return variable

    def __str__(self) -> str:
        return "\n".join(map(repr, self._block.ops))


def _take_counts(tensors: dict[str, _core.Tensor], name: str, length: int, source: str) -> list[int]:
    """Removes that entry, and returns its numbers; none if it is absent."""
    if (tensor := tensors.pop(name, None)) is None:
        return []
    if tensor.shape != (length,) or tensor.dtype != _core.DType.int64 or tensor.numpy().min() < 0:
        raise HetuValueError(f"{source}: its {name} is no count")
    return [int(count) for count in tensor.numpy()]


class Family:
    """What a program and its clones have in common: executors keep one copy of their state."""

    def __init__(self) -> None:
        self.caches: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()  # by executor


@dataclass
class _Current:
    main: Program
    startup: Program
    role: Role = Role.FORWARD
    tags: dict[str, Any] = field(default_factory=lambda: {"op_namescope": "/"})


_current = [_Current(Program(), Program())]


@contextmanager
def building(tags: Mapping[str, Any] | None = None, **changes: Any) -> Iterator[None]:
    """Changes where new nodes go, or how they are marked."""
    now = _current[-1]
    _current.append(_Current(**{**vars(now), "tags": {**now.tags, **(tags or {})}, **changes}))
    try:
        yield
    finally:
        _current.pop()


def current_tags() -> Mapping[str, Any]:
    return _current[-1].tags


def default_main_program() -> Program:
    """The program that new nodes join."""
    return _current[-1].main


def default_startup_program() -> Program:
    """The program that initialises new variables."""
    return _current[-1].startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Makes these the default programs inside `with`. None keeps the startup program."""
    startup = default_startup_program() if startup_program is None else startup_program
    main = instance(main_program, Program, "main_program")
    main._startup = instance(startup, Program, "startup_program")
    with building(main=main, startup=startup):
        yield


@contextmanager
def within_program_of(variable: Variable, role: Role) -> Iterator[None]:
    """For what extends a variable's program even outside its guard. A current program that has it comes first."""
    main, startup = default_main_program(), default_startup_program()
    if main._block.vars.get(variable.name) is not variable:
        main, startup = variable.program, variable.program._startup or startup
    with building(main=main, startup=startup, role=role):
        yield


def set_values(types: Mapping[str, Type | None], values: Mapping[str, Any], scope: Scope) -> None:
    """Sets all of `values` or, if one has the wrong type, none."""
    tensors = {name: tensor_of(value, f'the value of "{name}"') for name, value in values.items()}
    for name, tensor in tensors.items():
        shape, dtype = types[name] or (tensor.shape, tensor.dtype)
        # NumPy has no bfloat16, so it travels as float32. Stored state may have int8 and uint64 in other integers.
        widened = (dtype, tensor.dtype) == (_core.DType.bfloat16, _core.DType.float32)
        if (dtype.name, tensor.dtype.name) in (("int8", "int32"), ("uint64", "int64")):
            narrow = tensor.numpy().astype(dtype.name)
            tensor = tensor_of(narrow, name) if (narrow == tensor.numpy()).all() else tensor
        if (tensor.shape or (1,)) != (shape or (1,)) or (tensor.dtype != dtype and not widened):
            raise ShapeError(f'"{name}" is {dtype.name}{list(shape)}, but got {tensor.dtype.name}{list(tensor.shape)}')
        tensors[name] = tensor.reshaped(shape)
    for name, tensor in tensors.items():
        writable(scope, name).set(tensor.numpy())


def state_names(node: Op) -> list[str]:
    """The names in the scope of the node's `node_states`."""
    variable = _stand_in(node)
    if isinstance(variable, Leaf) and not variable.is_fed:
        return [variable.name]
    names: list[str] = vars(node).get("_state_names", [])
    return names


def _stand_in(node: Op) -> Variable | None:
    return node if isinstance(node, Variable) else vars(node).get("_stand_in")


def variable_of(node: object, name: str = "the input") -> Variable:
    """The static variable of any node. One that was made without static inputs joins the main program now."""
    handle_of(node, name)
    assert isinstance(node, Op)
    if _stand_in(node) is None:
        pending, unseen = [node], set[Op]()
        while pending:
            if _stand_in(item := pending.pop()) is None and item not in unseen:
                unseen.add(item)
                pending += item.inputs
        for item in sorted(unseen, key=lambda item: item.id):
            _adopt(item)
    variable = _stand_in(node)
    assert variable is not None
    return variable


def _adopt(node: Op) -> None:
    main, startup, role = default_main_program(), default_startup_program(), _current[-1].role
    kind, states = node.operator_name, _core.node_states(node.handle)
    if kind in ("variable", "placeholder"):
        leaf = vars(node)["_stand_in"] = (Parameter if node.handle.trainable else Leaf)(node.handle, [], node.raw_ctx)
        leaf.persistable = kind == "variable"
        if isinstance(node, PlaceholderOp):
            leaf._training = node._training
        # Classic names need not be unique, but those in a scope must be.
        name = vars(node).get("_former_name", node.name)  # Saved states go by it.
        main._declare(leaf, unique_name.generate(name) if kind == "variable" else name)
        if kind == "variable":
            startup._initial[leaf.name] = leaf
        return

    inputs = [variable_of(item) for item in node.inputs]
    if type(node) is Op:
        node.__class__ = Variable
    else:
        vars(node)["_stand_in"] = Variable(node.handle, [node], node.raw_ctx)
    variable = variable_of(node)
    properties = _core.properties_of(kind)
    if kind == "output" and _core.properties_of(node.handle.inputs[0].operator_name).differentiates:
        kind, role = "gradients", max(role, Role.BACKWARD)
    role = Role.OPTIMIZE if properties.optimizes else max([role, *(item.op.role for item in inputs if item.op)])
    stem = unique_name.generate(kind)
    main._declare(variable, f"{stem}.tmp_0")
    for item in inputs:
        main._block.vars.setdefault(item.name, item)
    tags = {**current_tags(), "op_device": "" if node.raw_ctx is None else str(node.raw_ctx[0])}
    variable.op = Operator(kind, node, inputs, [variable], role, tags, properties.has_effect)
    main._block.ops.append(variable.op)

    if states:
        leaves = [*inputs, *map(variable_of, getattr(node, "params", []))]
        owners: dict[int | None, str] = {leaf.id: leaf.name for leaf in leaves}
        names = [unique_name.generate(owners.get(state.variable, stem) + state.suffix) for state in states]
        vars(node)["_state_names"] = names
        startup._initial |= dict(zip(names, states, strict=True))


def _observe(node: Op) -> None:
    if not isinstance(node, Variable) and any(_stand_in(item) is not None for item in node.inputs):
        variable_of(node)


def rename(variable: Variable, name: str) -> Variable:
    variables = variable.program._block.vars
    variables.pop(variable.name, None)
    variable._name, variables[name] = name, variable
    return variable


def variables_named(items: Any, program: Program, name: str) -> list[Variable]:
    """From a variable or a name, or a list of those."""
    items = [items] if isinstance(items, str | Op) else listed(items, name)
    for item in items:
        if not isinstance(item, str | Op):
            refuse(item, f"each item of {name}", "a variable or its name")
    with building(main=program, startup=program._startup or default_startup_program()):
        return [program._block.var(item) if isinstance(item, str) else variable_of(item) for item in items]


def ancestors(nodes: Sequence[Op]) -> list[Op]:
    """With the variables that training nodes move."""
    return find_topo_sort([*nodes, *(item for node in find_topo_sort(nodes) for item in getattr(node, "params", []))])


Op._observer = _observe
