"""What a rule for one ONNX operator is, and what it sees."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, defs, helper

from ..._frontend.values import Sizes, Value
from ...arrays._tensors import Array

# It takes the node, then its inputs, with None for one that is left out.
Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)


def rule(*operators: str) -> Callable[[_R], _R]:
    def enter(function: _R) -> _R:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return enter


class Scope(Protocol):
    """The graph that a node is in."""

    @property
    def taken(self) -> Value | None:
        """In a branch that the feeds' shapes decide on: whether they take it. Its shapes must work out even if not."""

    def tensor(self, tensor: TensorProto, name: str) -> Value:
        """A tensor that is no weight."""

    def array_of(self, value: Value) -> Array | None:
        """The elements of a constant. None if a second pass, or the user, must make it one."""

    def branch(self, condition: Value, if_true: GraphProto, if_false: GraphProto) -> list[Value]:
        """The outputs of one of two subgraphs."""


def _decoded(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in attribute.strings]
    return helper.get_attribute_value(attribute)


class Node:
    """A node of an ONNX graph. It notes which attributes its rule reads, so that none is ever ignored."""

    def __init__(self, proto: NodeProto, schema: defs.OpSchema, scope: Scope) -> None:
        self.operator = proto.op_type
        self.outputs = proto.output
        self.version = schema.since_version
        self.scope = scope
        self._given = {attribute.name: _decoded(attribute) for attribute in proto.attribute}
        self._defaults = {
            name: _decoded(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        }
        self._read: set[str] = set()
        self.refused: list[str] = []  # the attributes whose values are not supported

    def get(self, name: str, otherwise: Any = None) -> Any:
        """An attribute, else its default in this version of the operator, else `otherwise`."""
        self._read.add(name)
        return self._given.get(name, self._defaults.get(name, otherwise))

    __getitem__ = get

    def number(self, name: str, otherwise: float | None = None) -> float:
        return float(self.get(name, otherwise))

    def choice(self, name: str, options: Sequence[Any]) -> Any:
        """An attribute that is supported with these values only. The first is its default."""
        value = self.get(name, options[0])
        if value not in options:
            self.refused.append(f"{name}={value!r}")
        return value if value in options else options[0]

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result."""
        self._read.update(names)

    def listed(self, given: Value | None, name: str) -> Sizes:
        """An input that older versions had as an attribute."""
        return given or self.get(name, [])

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def ignored(self) -> Collection[str]:
        """The attributes that its rule did not read."""
        names = [name for name in self._given.keys() - self._read if self._given[name] != self._defaults.get(name)]
        return [f"the attribute {name}" for name in names]
