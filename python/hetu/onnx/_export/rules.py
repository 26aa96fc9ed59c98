"""What a rule for one of Hetu's operators is, and what it sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._dtypes import FLOAT32, FLOAT64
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
    empty: list[bool]  # for each input: whether it is a constant without elements
    more_outputs: list[list[Tensor]]  # of each input

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def number(self, name: str) -> float:
        return float(self.arguments[name])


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
            return function(node, *(x if position in kept else x.cast(dtype) for position, x in enumerate(inputs)))

        RULES.update(dict.fromkeys(operators, converting))
        return function

    return enter
