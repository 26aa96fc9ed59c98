"""What a rule for one of Hetu's operators is, and what it sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..._frontend.dtypes import FLOAT32, FLOAT64, INT64, is_floating
from .builder import Builder, Tensor


@dataclass
class Node:
    """A node of Hetu's graph. Indexing gives its arguments."""

    operator: str
    arguments: dict[str, Any]
    dtype: np.dtype
    rank: int
    builder: Builder
    states: Callable[[], list[Tensor]]  # what the executor keeps for it, as initializers
    computed: dict[str, Tensor]  # the arguments that follow from sizes, until the rule takes them
    formula: Callable[..., Tensor]  # the result, as the runtime lowers it; `with_axes=True` allows reductions
    more_outputs: list[list[Tensor]]  # of each input

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def number(self, name: str) -> float:
        return float(self.arguments[name])

    def sizes(self, name: str) -> Any:
        """A list that may differ from run to run: a tuple, or else an int64 tensor."""
        if name not in self.computed:
            return self.arguments[name]
        given = self.computed.pop(name).cast(INT64)
        return given if given.rank == 1 else given.reshape([1])

    def scalar(self, name: str, dtype: np.dtype = INT64) -> Tensor:
        """A number that may differ from run to run."""
        if name not in self.computed:
            return self.builder.constant(self.arguments[name], dtype)
        return self.computed.pop(name).cast(dtype).reshape([])


# It takes the node, then its inputs. Its first result is cast to the node's dtype.
Rule: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)


def arithmetic_dtype(tensors: Sequence[Tensor]) -> np.dtype:
    return FLOAT64 if any(tensor.dtype == FLOAT64 for tensor in tensors) else FLOAT32


def rule(*operators: str, exact: bool | Sequence[int] = ()) -> Callable[[_R], _R]:
    """As in the runtime, the inputs that are not `exact` arrive in one arithmetic dtype."""

    def enter(function: _R) -> _R:
        def converting(node: Node, *inputs: Tensor) -> Tensor | Sequence[Tensor]:
            kept = range(len(inputs)) if exact is True else exact or ()
            dtype = arithmetic_dtype([x for position, x in enumerate(inputs) if position not in kept])
            dtype = dtype if is_floating(node.dtype) else INT64
            return function(node, *(x if position in kept else x.cast(dtype) for position, x in enumerate(inputs)))

        RULES.update(dict.fromkeys(operators, converting))
        return function

    return enter
