"""The leaves of a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard, TypeVar

from .. import _core
from .._arguments import declared_shape, refuse, text
from ..arrays._array import tensor_of
from ..arrays._tensors import Array, to_dtype
from ..errors import HetuValueError, ShapeError
from ._identifiers import pending_targets
from ._node import Ctx, Op, site_for
from ._placement import DeviceGroup

_Placeholder = TypeVar("_Placeholder", bound="PlaceholderOp")


@dataclass
class Training:
    """Whether `minimize` takes a variable, and what it has made of that so far."""

    frozen: bool = False
    trained: bool = False
    left_out: bool = False


class PlaceholderOp(Op):
    """A variable, or an input that each run feeds."""

    @cached_property
    def _training(self) -> Training:
        return Training()

    @property
    def _can_train(self) -> bool:
        return self.handle.trainable

    @property
    def _is_weight(self) -> bool:
        """Whether it is there to be trained, even if it is frozen."""
        return self.handle.trainable

    @property
    def trainable(self) -> bool:
        """Whether optimizers train it. Set it to False before `minimize` to freeze the variable.

        One that entered the graph as not trainable stays so.
        """
        return self._can_train and not self._training.frozen

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._check_trainable(bool(trainable))
        self._training.frozen = not trainable

    @property
    def requires_grad(self) -> bool:
        """PyTorch's name for `trainable`."""
        return self.trainable

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.trainable = requires_grad

    def requires_grad_(self: _Placeholder, requires_grad: bool = True) -> _Placeholder:
        """Sets `trainable`, and returns the variable."""
        self.trainable = requires_grad
        return self

    def _check_trainable(self, trainable: bool) -> None:
        if trainable == self.trainable:
            return
        if trainable and not self._can_train:
            reason = (
                "it entered the graph as not trainable, and nodes never change. Make it trainable before its first "
                "use, such as its module's first call. To train in stages, leave it trainable and give each minimize "
                "its var_list"
            )
            reason = "ht.gradients takes any node" if self.is_fed else reason
            self._refuse("trainable", f'no optimizer can train "{self.name}": {reason}')
        if self._training.trained or self._training.left_out:
            self._refuse(
                "trainable",
                f'a training node has been made that {"leaves out" if trainable else "trains"} "{self.name}", and '
                "nodes never change. Set it before minimize. To train in stages or in turns, give each minimize its "
                "var_list",
            )

    @property
    def tensor_value(self) -> Array | None:
        """The `value` that it was given, read-only. The current value belongs to an Executor."""
        if (value := self.handle.initial_value) is None:
            return None
        array = value.numpy()
        array.flags.writeable = False
        return array

    @property
    def is_fed(self) -> bool:
        return self.operator_name == "placeholder"


def new_variable(handle: _core.Node, group: DeviceGroup | None) -> PlaceholderOp:
    """A new variable, which remembers what the program calls it."""
    _core.set_identifiers(handle, pending_targets())
    return PlaceholderOp(handle, [], group)


def is_frozen(node: Op) -> TypeGuard[PlaceholderOp]:
    """Whether it is a weight that has been told not to train."""
    return isinstance(node, PlaceholderOp) and node._is_weight and not node.trainable


def Variable(
    name: str,
    value: Any = None,
    initializer: "PlaceholderOp | None" = None,
    trainable: bool = True,
    dtype: Any = None,
    ctx: Ctx = None,
    *,
    shape: Sequence[int | None] | None = None,
) -> PlaceholderOp:
    """A variable that starts from a copy of `value`, or as `initializer` (any of `ht.init`) would.

    With neither it is an input that each run feeds, and is never trainable. Its `shape`, with None for any size, lets
    the nodes that follow know theirs. Without a `dtype`, floats become float32, and integers and bools stay as they are
    unless they are trainable. Names need not be unique.
    """
    name, chosen = text(name, "a variable's name"), None if dtype is None else to_dtype(dtype)
    if value is not None and initializer is not None:
        raise HetuValueError(f'variable "{name}" has both a value and an initializer; give one')
    declared = None if shape is None else declared_shape(shape)
    site, group = site_for(ctx)
    if initializer is not None:
        if not isinstance(initializer, PlaceholderOp) or initializer.is_fed:
            refuse(initializer, f'the initializer of "{name}"', "a result of one of the functions in ht.init")
        handle = _core.variable_like(name, initializer.handle, bool(trainable), chosen, site)
    elif value is not None:
        handle = _core.variable(name, tensor_of(value, f'the value of "{name}"'), bool(trainable), chosen, site)
    else:
        handle = _core.placeholder(name, declared, chosen, site)
    if declared is not None and (value is not None or initializer is not None):
        own = handle.shape or ()
        if len(own) != len(declared or (1,)) or any(n not in (-1, m) for n, m in zip(declared, own, strict=False)):
            raise ShapeError(f'variable "{name}" starts with the shape {own}, but is declared with {shape}')
    return PlaceholderOp(handle, [], group) if initializer is None and value is None else new_variable(handle, group)


placeholder_op = Variable
