"""Softmax, logarithms and the cross-entropies. As in the runtime, they work from the logits where a graph has those."""

import math
from collections.abc import Callable
from typing import TypeAlias

from onnx import NodeProto, helper, numpy_helper

from ..._frontend.dtypes import BOOL, INT64
from .builder import Tensor, where
from .formulas import primitive
from .rules import Node, arithmetic_dtype, rule

OfTensor: TypeAlias = Callable[[Tensor], Tensor]

# The operators that only move, join or choose elements, and the inputs that they take those from.
_EXTREMES = {"Max": slice(None), "Min": slice(None), "ReduceMax": slice(1), "ReduceMin": slice(1), "MaxPool": slice(1)}
_MOVES = dict.fromkeys(["Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Cast"], slice(1))
_MOVES |= dict.fromkeys(["Gather", "GatherElements", "GatherND", "Compress", "Trilu", "Pad", "Identity"], slice(1))
_MOVES |= {"Concat": slice(None), "Where": slice(1, 3), "If": slice(1, 3), **_EXTREMES}


class _Provenance:
    """Finds the elements of some probabilities that the operator `maker` made, behind all that only moved them."""

    def __init__(self, probabilities: Tensor, maker: str, as_logits: bool) -> None:
        """With `as_logits` it also looks behind 1 - p, which negates them."""
        self.as_logits = as_logits
        self.probabilities, self.maker, self.builder = probabilities, maker, probabilities.builder
        reached, pending = set(), [probabilities.name]
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += self._parts(name)
        # For each tensor that has such elements, in the graph's order: whether it has no others.
        self.found: dict[str, bool] = {}
        for name in (node.output[0] for node in self.builder.nodes if node.output[0] in reached):
            node, parts = self._maker_of(name), [self.found.get(part) for part in self._parts(name)]
            if node.op_type == maker:
                self.found[name] = True
            elif parts and (all(parts) if node.op_type in _EXTREMES else any(part is not None for part in parts)):
                self.found[name] = all(parts) and node.op_type not in ("Pad", "Trilu")

    def _maker_of(self, name: str) -> NodeProto:
        return self.builder.maker_of(name) or NodeProto()

    def _inputs(self, node: NodeProto) -> list[str]:
        branches = {item.name: item.g.node[0].input[0] for item in node.attribute if item.g.node}
        return [*node.input, *(branches[side] for side in sorted(branches))]

    def _is_one(self, name: str) -> bool:
        node = self._maker_of(name)
        while node.op_type in ("Cast", "Expand", "Reshape"):
            node = self._maker_of(node.input[0])
        return bool(node.op_type == "Constant" and numpy_helper.to_array(node.attribute[0].t).tolist() == 1)

    def _parts(self, name: str) -> list[str]:
        node = self._maker_of(name)
        if not self.builder.tensor(name).floating:
            return []
        if self.as_logits and node.op_type == "Sub" and self._is_one(node.input[0]):
            return [node.input[1]]
        if self.as_logits and node.op_type == "Add":
            for one, other in (node.input, node.input[::-1]):
                if self._is_one(one) and (term := self._maker_of(other)).op_type == "Neg":
                    return [term.input[0]]
        return self._inputs(node)[_MOVES.get(node.op_type, slice(0))]

    def _rebuilt(self, start: Callable[[Tensor, NodeProto], Tensor], complement: OfTensor) -> Tensor:
        """The same moves of `start(logits, their node)`. Other elements are zeros, and half precision is widened."""
        builder, made = self.builder, dict[str, Tensor]()
        for name in self.found:
            node, dtype = self._maker_of(name), arithmetic_dtype([builder.tensor(name)])
            parts = [
                made.get(part) or builder.constant(0, dtype).expand(builder.tensor(part).shape())
                for part in self._parts(name)
            ]
            if node.op_type == self.maker:
                made[name] = start(builder.tensor(node.input[0]), node)
            elif node.op_type in ("Add", "Sub"):
                made[name] = complement(parts[0])
            elif node.op_type == "Cast":
                made[name] = parts[0].cast(dtype)
            elif node.op_type == "If":
                made[name] = builder.either(builder.tensor(node.input[0]), parts[1], parts[0])
            else:
                inputs = [builder.tensor(item) if item else None for item in node.input]
                inputs[_MOVES[node.op_type]] = parts
                if node.op_type == "Pad" and len(inputs) > 2:
                    inputs[2] = None
                attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
                (made[name],) = builder.emit(node.op_type, inputs, [dtype], **attributes)
        return made[self.probabilities.name]

    def compute(self, source_of: Callable[[Tensor, NodeProto], Tensor], stable: OfTensor, plain: OfTensor) -> Tensor:
        p = self.probabilities
        if p.name not in self.found:
            return plain(p)
        result = stable(self._rebuilt(source_of, Tensor.__neg__))
        if self.found[p.name]:
            return result
        found = self._rebuilt(lambda x, _: x.like(1).expand(x.shape()), lambda x: x).cast(BOOL)
        return where(found, result, plain(where(found, p.like(0.5), p)))


def _from_sigmoids(probabilities: Tensor, of_logits: OfTensor, otherwise: OfTensor) -> Tensor:
    return _Provenance(probabilities, "Sigmoid", True).compute(lambda logits, _: logits, of_logits, otherwise)


def _log_softmax(x: Tensor, axis: int, of_masked_rows: float) -> Tensor:
    """ONNX makes NaN of a row that is all -inf."""
    masked = x.reduce("ReduceMax", [axis], True).equal(-math.inf)
    return where(masked, x.like(of_masked_rows), x.op("LogSoftmax", axis=axis))


def _softmax_log_odds(logits: Tensor, softmax: NodeProto) -> Tensor:
    """1 - p cancels only for the one class that may have most of a row, where it is the sum of the others."""
    axis = softmax.attribute[0].i
    logarithms = _log_softmax(logits, axis, -math.inf)
    leads = logarithms > math.log(0.75)
    others = where(leads, logits.like(-math.inf), logarithms)
    largest = others.reduce("ReduceMax", [axis], True)
    shift = where(largest > -math.inf, largest, 0)
    log_total = (others - shift).op("Exp").reduce("ReduceSum", [axis], True).op("Log") + shift
    return logarithms - where(leads, log_total, (1 - others.op("Exp")).op("Log"))


def _stable_log(probabilities: Tensor, of_masked_rows: float) -> Tensor:
    def log_softmax(logits: Tensor, softmax: NodeProto) -> Tensor:
        return _log_softmax(logits, softmax.attribute[0].i, of_masked_rows)

    def of_the_rest(p: Tensor) -> Tensor:
        return _Provenance(p, "Softmax", False).compute(log_softmax, lambda x: x, lambda x: x.op("Log"))

    return _from_sigmoids(probabilities, lambda logits: -primitive("BceLogit", -logits, logits.like(0)), of_the_rest)


@rule("softmax", "log_softmax")
def _softmax(node: Node, x: Tensor) -> Tensor:
    if node.operator == "log_softmax":
        return _log_softmax(x, node["axis"], -math.inf)
    # A row that is hidden throughout is zeros, where ONNX makes it NaN.
    plain = x.op("Softmax", axis=node["axis"])
    y = where(x.equal(-math.inf), x.like(0), plain)
    node.builder.alias(y, plain)
    return y


@rule("log")
def _log(node: Node, x: Tensor) -> Tensor:
    return node.formula() if node["eps"] else _stable_log(x, -math.inf)


@rule("binarycrossentropy", "version_1_binarycrossentropy")
def _binary_cross_entropy(node: Node, p: Tensor, labels: Tensor) -> Tensor:
    def of_logits(logits: Tensor) -> Tensor:
        return primitive("BceLogit", logits, labels)

    def of_the_rest(rest: Tensor) -> Tensor:
        if node.operator != "binarycrossentropy":
            return node.formula().cast(p.dtype)
        return _Provenance(rest, "Softmax", True).compute(
            _softmax_log_odds, of_logits, lambda x: primitive("Bce", x, labels)
        )

    return _from_sigmoids(p, of_logits, of_the_rest)


def _logarithms(node: Node, x: Tensor) -> Tensor:
    return _log_softmax(x, -1, 0) if node.operator.startswith("softmax") else _stable_log(x, 0)


@rule("softmaxcrossentropy", "crossentropy")
def _cross_entropy(node: Node, x: Tensor, labels: Tensor) -> Tensor:
    logarithms = _logarithms(node, x)
    return -(labels * where(labels.equal(0), logarithms.op("Relu"), logarithms)).reduce("ReduceSum", [x.rank - 1])


@rule("softmaxcrossentropy_sparse", "crossentropy_sparse", "nll_loss", exact=[1])
def _class_loss(node: Node, x: Tensor, labels: Tensor) -> Tensor:
    classes = labels.cast(INT64).reshape([x.shape(0, -1), 1])
    if node.operator == "nll_loss":
        return -x.op("GatherElements", classes, axis=-1).op("ReduceMean").reshape([1])
    ignored = classes.equal(node["ignored"])
    picked = _logarithms(node, x).op("GatherElements", where(ignored, classes.like(0), classes), axis=-1)
    return where(ignored, x.like(0), -picked).squeeze([-1])
