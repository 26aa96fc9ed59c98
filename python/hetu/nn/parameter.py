"""Variables that are named by their place among modules."""

import copy
from functools import cached_property
from typing import Any

from .. import _core
from ..graph._node import Op, site_for
from ..graph._variable import PlaceholderOp, Training, Variable, new_variable
from ._parts import Part, calls

__all__ = ["Parameter"]


class Parameter(Part, PlaceholderOp):
    """A variable that is named by its place among modules, such as "blocks.0.fc.weight".

    It starts as `initial` would: an array, or a result of one of the functions in `ht.init`. With `trainable=False` it
    is a buffer, which state dicts have and `parameters()` does not.
    """

    _named_early = False  # It was read before any model was called, so its path may yet grow.
    _is_copy = False

    def __init__(self, initial: Any, trainable: bool = True) -> None:
        source = {"initializer" if isinstance(initial, Op) else "value": initial}
        self._model = Variable("parameter", trainable=trainable, **source)
        self._training.frozen = not self._model.trainable
        self.inputs, self.raw_ctx = [], initial.raw_ctx if isinstance(initial, Op) else self._model.raw_ctx

    # Nodes never change, and a layer is made before its owners are. So the node waits for its first use.
    @cached_property
    def handle(self) -> _core.Node:  # type: ignore[override]
        site, self.raw_ctx = site_for(self.raw_ctx)
        self._named_early = calls.model is None
        handle = self._variable(self.name, site)
        if not self._is_copy:
            self._former_name = ".".join(reversed([name for _, name in self._first_owners()])) or self._model.name
            _core.set_former_name(handle, self._former_name)
        return handle

    def _variable(self, name: str, site: _core.Site) -> _core.Node:
        return _core.variable_copy(name, self._model.handle, not self._training.frozen, site)

    def _settle_name(self) -> None:
        if self._named_early:
            self._named_early = False
            _core.rename_variable(self.handle, self._path())

    @property
    def name(self) -> str:
        return self.handle.name if "handle" in vars(self) else self._path() or self._model.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._model.shape or ()

    @property
    def dtype(self) -> Any:
        return self._model.dtype

    @property
    def _can_train(self) -> bool:
        return self.handle.trainable if "handle" in vars(self) else "float" in str(self.dtype)

    @property
    def _is_weight(self) -> bool:
        return self._model.trainable or self.trainable

    @property
    def is_fed(self) -> bool:
        return False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Parameter":
        twin = copy.copy(self)
        for name in ("handle", "_holders", "_first_owner", "_former_name", "_named_early", "_stand_in"):
            vars(twin).pop(name, None)
        # A declaration of its own, whose place tells it from the original when they have one name.
        model = _core.variable_copy("parameter", self._model.handle, self._model.trainable, site_for(None)[0])
        twin._model = new_variable(model, None)
        twin._is_copy = True
        twin._training = Training(self._training.frozen)
        return twin

    def __repr__(self) -> str:
        return f"<Parameter {self.name!r} of shape {self.shape}>"
