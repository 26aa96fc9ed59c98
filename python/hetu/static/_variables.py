"""Inputs, parameters and other state."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from .. import initializers, ops
from .._arguments import Number, declared_shape, integer, integers, is_number, number, refuse, text
from .._attributes import Guarded
from ..arrays._tensors import from_dtype, to_dtype
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op
from ..graph._variable import PlaceholderOp
from ..graph._variable import Variable as classic_variable
from . import unique_name
from ._program import (
    Leaf,
    Parameter,
    Variable,
    default_main_program,
    default_startup_program,
    rename,
    variable_of,
)

_Leaf = TypeVar("_Leaf", bound=Leaf)


def data(name: str, shape: Any, dtype: Any = None, lod_level: int = 0) -> Variable:
    """An input that runs feed by `name`. None or -1 in `shape` is any size, and `dtype` is float32 by default."""
    if integer(lod_level, "lod_level") != 0:
        raise HetuValueError("Hetu has no LoD tensors. Pad sequences, or give offsets to ht.embedding_bag_op")
    block = default_main_program().global_block()
    if block.has_var(text(name, "the name")):
        raise HetuValueError(f'the program already has a variable "{name}"')
    variable = block.create_var(name, shape, "float32" if dtype is None else dtype)
    variable.stop_gradient = True
    return variable


class InputSpec(Guarded):
    """Describes an input: `static.data(spec.name, spec.shape, spec.dtype)` makes it."""

    _assignable = ("shape", "dtype", "name", "stop_gradient")

    def __init__(
        self, shape: Any, dtype: Any = "float32", name: str | None = None, stop_gradient: bool = False
    ) -> None:
        self.shape, self.dtype = declared_shape(shape), from_dtype(to_dtype(dtype))
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> "InputSpec":
        if not hasattr(tensor, "shape") or not hasattr(tensor, "dtype"):
            refuse(tensor, "tensor", "a static variable or an array")
        return cls(tensor.shape, tensor.dtype, name or getattr(tensor, "name", None))

    @classmethod
    def from_numpy(cls, ndarray: Any, name: str | None = None) -> "InputSpec":
        return cls.from_tensor(ndarray, name)

    def batch(self, batch_size: Any) -> "InputSpec":
        """Prepends an axis, in place."""
        sizes = list(batch_size) if isinstance(batch_size, list | tuple) else [batch_size]
        if len(sizes) != 1:
            raise HetuValueError(f"batch_size is {batch_size}, but must be one integer")
        self.shape = declared_shape([*sizes, *self.shape])
        return self

    def unbatch(self) -> "InputSpec":
        """Drops the first axis, in place."""
        if not self.shape:
            raise ShapeError("the shape has no axis to drop")
        self.shape = self.shape[1:]
        return self

    def _key(self) -> tuple[object, ...]:
        return self.shape, str(self.dtype), self.name, self.stop_gradient

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return "InputSpec(shape={}, dtype={}, name={}, stop_gradient={})".format(*self._key())


@dataclass
class ParamAttr(Guarded):
    """How a parameter is named, started and trained.

    `initializer` is a number, an array, or a function of the shape such as `ht.init.he_normal`. `learning_rate`
    multiplies the optimizer's. `regularizer` is an L2 coefficient, in place of the optimizer's `l2reg`.
    """

    _assignable: ClassVar[Collection[str]] = (
        "name",
        "initializer",
        "learning_rate",
        "regularizer",
        "trainable",
        "do_model_average",
        "need_clip",
    )

    name: str | None = None
    initializer: Any = None
    learning_rate: Number = 1.0
    regularizer: Number | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


class WeightNormParamAttr(ParamAttr):
    """Makes the weight g * v / |v|, with the norm over all axes but `dim`, and trains `<name>_g` and `<name>_v`."""

    _assignable = (*ParamAttr._assignable, "dim")

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: Number = 1.0,
        regularizer: Number | None = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip)
        self.dim = None if dim is None else integer(dim, "dim")


def _xavier_uniform(shape: tuple[int, ...]) -> PlaceholderOp:
    fans = (shape[0] + shape[min(1, len(shape) - 1)]) * math.prod(shape[2:])
    limit = math.sqrt(6 / max(fans, 1))
    return initializers.random_uniform(shape, -limit, limit)


def _state(kind: type[_Leaf], name: str, shape: tuple[int, ...], dtype: Any, initializer: Any, learns: bool) -> _Leaf:
    """A variable of the main program, which the startup program initialises."""
    start = initializer(shape) if callable(initializer) else initializer
    if is_number(start):
        # An array, since the initializers' numbers are float32.
        start = np.broadcast_to(np.asarray(start).reshape(()), shape)
    source = {"initializer" if isinstance(start, Op) else "value": start}
    node = classic_variable(name, trainable=learns, dtype=dtype, **source)
    if node.shape != shape:
        raise ShapeError(f'"{name}" has the shape {shape}, but its initializer gives {node.shape}')
    variable = kind(node.handle, [], node.raw_ctx)
    default_main_program()._declare(variable, name, None if dtype is None else (shape, to_dtype(dtype)))
    startup = default_startup_program()
    startup._initial[name] = startup.global_block().vars[name] = variable
    return variable


def _parameter(
    name: str, shape: tuple[int, ...], dtype: Any, attr: ParamAttr, initializer: Any, learns: bool = True
) -> Parameter:
    known = default_main_program().global_block().vars.get(name)
    if known is not None:
        if not isinstance(known, Parameter) or known._type() != (
            shape,
            to_dtype(known.dtype if dtype is None else dtype),
        ):
            raise ShapeError(f'the program has a variable "{name}" that is no parameter of this shape and dtype')
        return known
    rate = number(attr.learning_rate, "learning_rate")
    regularizer = None if attr.regularizer is None else number(attr.regularizer, "regularizer")
    parameter = _state(Parameter, name, shape, dtype, initializer, learns)
    parameter.learning_rate, parameter.regularizer, parameter.trainable = rate, regularizer, bool(attr.trainable)
    parameter.do_model_average, parameter.need_clip = bool(attr.do_model_average), bool(attr.need_clip)
    return parameter


def frozen_parameter(name: str, shape: tuple[int, ...], dtype: Any, value: float) -> Parameter:
    """One that can never be trained, such as a running statistic."""
    return _parameter(name, shape, dtype, ParamAttr(trainable=False), value, learns=False)


def _normalised_weight(
    name: str, shape: tuple[int, ...], dtype: Any, attr: WeightNormParamAttr, initializer: Any
) -> Variable:
    if attr.dim is not None and not -len(shape) <= attr.dim < len(shape):
        raise ShapeError(f"dim is {attr.dim}, but the weight has the shape {shape}")
    axes = [axis for axis in range(len(shape)) if attr.dim is None or axis != attr.dim % len(shape)]
    is_new = not default_main_program().global_block().has_var(f"{name}_g")
    direction = _parameter(f"{name}_v", shape, dtype, attr, initializer)
    norm = ops.norm_op(direction, axes)
    length = _parameter(f"{name}_g", variable_of(norm).shape, dtype, attr, 1)
    if is_new:
        default_startup_program()._initial[length.name] = norm
    return rename(variable_of(direction * (length / norm)), name)


def create_parameter(
    shape: Any,
    dtype: Any,
    name: str | None = None,
    attr: ParamAttr | str | None = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Variable:
    """A parameter. It starts by `attr`'s initializer, else by the default one, else Xavier uniform, or 0 for a bias.

    A name that the program already has gives that parameter.
    """
    attr = ParamAttr(name) if attr is None else attr
    return layer_parameter(unique_name.generate("create_parameter"), shape, dtype, attr, is_bias, default_initializer)


def layer_parameter(
    layer: str, shape: Any, dtype: Any, attr: Any, is_bias: bool = False, default: Any = None
) -> Variable:
    """`attr` may also be a name, an initializer, or None or True for the defaults."""
    if attr is False:
        raise HetuValueError("this parameter cannot be left out, so its attr cannot be False")
    if not isinstance(attr, ParamAttr):
        attr = ParamAttr(attr) if isinstance(attr, str) else ParamAttr(initializer=None if attr is True else attr)
    name = unique_name.generate(layer + (".b" if is_bias else ".w")) if attr.name is None else text(attr.name, "name")
    choices = attr.initializer, default, 0 if is_bias else _xavier_uniform
    make: Callable[..., Variable] = _normalised_weight if isinstance(attr, WeightNormParamAttr) else _parameter
    return make(name, integers(shape, "shape") or (1,), dtype, attr, next(item for item in choices if item is not None))


def create_global_var(
    shape: Any, value: Number, dtype: Any, persistable: bool = False, force_cpu: bool = False, name: str | None = None
) -> Variable:
    """State that the startup program fills, and that no optimizer trains. `ht.assign_op` changes it."""
    from ._places import device_guard

    name = unique_name.generate("global_var") if name is None else text(name, "the name")
    sizes = integers(shape, "shape") or (1,)
    if not is_number(value) or min(sizes) < 0:
        raise HetuValueError(f"got the value {value!r} and the shape {sizes}; give a number, and sizes from 0 up")
    if force_cpu:
        with device_guard("cpu"):
            return create_global_var(sizes, value, dtype, persistable, name=name)
    variable = _state(Leaf, name, sizes, dtype, value, False)
    variable.persistable, variable.stop_gradient = bool(persistable), True
    return variable


def is_persistable(var: Op) -> bool:
    """Whether it is `persistable`, and no input."""
    variable = variable_of(var, "var")
    return bool(variable.persistable) and variable.operator_name not in ("placeholder", "dataloader")


def _flat(x: Op) -> Op:
    return ops.flatten_op(x[None])


def _places(x: Op) -> Op:
    """The row-major number of each element, as float64."""
    ones = ops.oneslike_op(ops.cast_op(_flat(x), "float64"))
    return ops.reshape_to_op(ops.cumsum_with_bias_op(ones), x)


def setitem(x: Op, index: Any, value: Any) -> Variable:
    """A new tensor that is `x` after `x[index] = value`, by NumPy's rules. It has gradients for `x` and `value`.

    Lists, arrays and variables in `index` are worked out by a Python callback.
    """
    x, entries = variable_of(x, "x"), index if isinstance(index, tuple) else (index,)
    if not isinstance(value, Op):
        constant = np.asarray(value)
        value = ops.cast_op(classic_variable("constant", constant, trainable=False, dtype=constant.dtype), x.dtype)
    value = ops.cast_op(value, x.dtype)

    def sources_on_host(old: Any, new: Any, *fed: Any) -> Any:
        arrays = iter(fed)
        sources = np.arange(old.size).reshape(old.shape)
        chosen = tuple(next(arrays) if isinstance(entry, Op) else entry for entry in entries)
        sources[chosen] = old.size + np.arange(new.size).reshape(() if new.size == 1 else new.shape)
        return sources

    # Each element of the result is picked from those of `x` followed by those of `value`.
    if all(entry is None or entry is ... or isinstance(entry, slice) or type(entry) is int for entry in entries):
        own = _places(x)
        targets = own[entries]
        moves = ops.broadcastto_op(_places(value) + ops.tensor_size_op(x), targets[None])
        sources = ops.scatter_add_op(_flat(own), 0, _flat(targets), _flat(moves - targets))
    else:
        fed = [x, value, *(entry for entry in entries if isinstance(entry, Op))]
        sources = _flat(ops.custom_op(sources_on_host, list(map(ops.stop_gradient_op, fed)), dtype="int64"))
    pool = ops.concat_op(_flat(x), _flat(value))
    return variable_of(ops.reshape_to_op(ops.gather_op(pool, 0, ops.cast_op(sources, "int64")), x))
