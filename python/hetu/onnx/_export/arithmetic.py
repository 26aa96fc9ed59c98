"""Elementwise operators, reductions, products and losses."""

import functools
import math
import string
from collections.abc import Callable

from .._dtypes import BOOL, FLOAT64, INT64
from .._errors import Refusal
from .builder import Tensor, where
from .rules import Node, arithmetic_dtype, rule

_UNARY = {name.lower(): name for name in ("Sqrt", "Sigmoid", "Tanh", "Relu", "Abs", "Exp", "Sin", "Cos", "Erf")}
_UNARY |= {name.lower(): name for name in ("Floor", "Round", "Sign", "Reciprocal")}
_UNARY |= {"opposite": "Neg"}
_BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "pow": "Pow", "maximum": "Max", "minimum": "Min"}
_BINARY |= {"dot": "MatMul"}
_COMPARISONS = {"equal": "Equal", "not_equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_COMPARISONS |= {"greater": "Greater", "greater_equal": "GreaterOrEqual"}
_REDUCTIONS = {f"reduce_{name.lower()}": f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min")}
_REDUCTIONS |= {"reduce_mul": "ReduceProd"}

_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "log": lambda node, x: (x.op("Max", node["eps"]) if node["eps"] else x).op("Log"),
    "leaky_relu": lambda node, x: x.op("LeakyRelu", alpha=node["alpha"]),
    "conv2d_reducesum": lambda node, x: x.reduce("ReduceSum", [0, *range(2, x.rank)]),
    "cumsum_with_bias": lambda node, x: x.op("CumSum", node.builder.constant(node["axis"])) + node["bias"],
    "matrix_dot": lambda node, a, b: a * b.reshape([a.dim(0), 1]),
    "addmm": lambda node, a, b, c: a * node["beta"] + b @ c * node["alpha"],
    "baddbmm": lambda node, a, b, c: a * node["beta"] + b @ c * node["alpha"],
}
for _operator, _formula in _FORMULAS.items():
    rule(_operator)(_formula)


@rule(*_UNARY)
def _unary(node: Node, x: Tensor) -> Tensor:
    return x.op(_UNARY[node.operator]) if x.floating else node.formula()


@rule("softmax", "log_softmax")
def _softmax(node: Node, x: Tensor) -> Tensor:
    if node.operator == "log_softmax":
        return x.op("LogSoftmax", axis=node["axis"])
    # A row that is hidden throughout is zeros, where ONNX makes it NaN.
    return where(x.equal(-math.inf), x.like(0), x.op("Softmax", axis=node["axis"]))


def _operands(node: Node, a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor]:
    if b is not None:
        return a, b
    return (a.like(node["constant"]), a) if node["constant_first"] else (a, a.like(node["constant"]))


@rule(*_BINARY)
def _binary(node: Node, *inputs: Tensor) -> Tensor:
    if not inputs[0].floating:
        return node.formula()
    a, b = _operands(node, *inputs)
    return a.op(_BINARY[node.operator], b)


def _exact_operands(node: Node, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    """As int64 if both are whole, and otherwise as floats that hold them."""
    number = node.arguments.get("constant", 0.0)
    if not any(x.floating for x in inputs) and float(number).is_integer() and abs(number) < 2**63:
        return _operands(node, *(x.cast(INT64) for x in inputs))
    a, b = _operands(node, *(x if x.floating else x.cast(FLOAT64) for x in inputs))
    return a.cast(arithmetic_dtype([a, b])), b.cast(arithmetic_dtype([a, b]))


@rule(*_COMPARISONS, exact=True)
def _compare(node: Node, *inputs: Tensor) -> Tensor:
    a, b = _exact_operands(node, *inputs)
    holds = a.op(_COMPARISONS[node.operator], b, dtype=BOOL)
    return holds.op("Not") if node.operator == "not_equal" else holds


@rule("bitwise_and", "bitwise_or", "bitwise_xor", exact=True)
def _bitwise(node: Node, *inputs: Tensor) -> Tensor:
    name = node.operator.removeprefix("bitwise_").title()
    dtype = node.dtype
    a, b = _operands(node, *(x.cast(dtype) for x in inputs))
    return a.op(name if dtype == BOOL else f"Bitwise{name}", b)


@rule("bitwise_not", exact=True)
def _bitwise_not(node: Node, x: Tensor) -> Tensor:
    return x.cast(BOOL).op("Not") if node.dtype == BOOL else x.op("BitwiseNot")


@rule("clamp")
def _clamp(node: Node, x: Tensor, *bounds: Tensor) -> Tensor:
    if not x.floating:
        return node.formula()
    if node["low_is_node"] or node.arguments.get("low", -math.inf) > -math.inf:
        x = x.op("Max", bounds[0] if node["low_is_node"] else node["low"])
    if node["high_is_node"] or node.arguments.get("high", math.inf) < math.inf:
        x = x.op("Min", bounds[-1] if node["high_is_node"] else node["high"])
    return x


@rule("gelu")
def _gelu(node: Node, x: Tensor) -> Tensor:
    if node["approximate"]:
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


@rule("where", "where_const", exact=[0])
def _where(node: Node, condition: Tensor, a: Tensor, b: Tensor | None = None) -> Tensor:
    return where(condition.cast(BOOL), a, b or node["value"])


@rule("masked_fill", exact=[1])
def _masked_fill(node: Node, x: Tensor, mask: Tensor) -> Tensor:
    return where(mask.cast(BOOL), x.like(node["value"]), x)


def _reduced(node: Node, x: Tensor, reduce: Callable[[list[int]], Tensor]) -> Tensor:
    """`reduce` keeps the axes."""
    axes = [axis % x.rank for axis in node["axes"] or range(x.rank if node["all"] else 0)]
    keep = node.arguments.get("keep", [node["keepdims"]] * len(axes))
    dropped = [axis for axis, kept in zip(axes, keep, strict=True) if not kept]
    y = reduce(axes)
    return y.reshape([1] * node.rank) if len(dropped) == x.rank else y.squeeze(dropped)


@rule(*_REDUCTIONS)
def _reduce(node: Node, x: Tensor) -> Tensor:
    return _reduced(node, x, lambda axes: x.reduce(_REDUCTIONS[node.operator], axes, True))


@rule("logsumexp")
def _log_sum_exp(node: Node, x: Tensor) -> Tensor:
    def log_total(axes: list[int]) -> Tensor:
        largest = x.reduce("ReduceMax", axes, True)
        shift = where(largest.op("Abs") < math.inf, largest, 0)
        return (x - shift).op("Exp").reduce("ReduceSum", axes, True).op("Log") + shift

    return _reduced(node, x, log_total)


@rule("var")
def _variance(node: Node, x: Tensor) -> Tensor:
    def variance(axes: list[int]) -> Tensor:
        centred = x - x.reduce("ReduceMean", axes, True)
        count = functools.reduce(Tensor.__mul__, map(x.dim, axes), node.builder.vector([1])).cast(x.dtype).reshape([])
        return (centred * centred).reduce("ReduceSum", axes, True) / (count - node.number("correction")).op("Max", 0)

    return _reduced(node, x, variance)


@rule("cumulate")
def _cumulate(node: Node, x: Tensor) -> Tensor:
    if node["fold"] != 0:
        raise Refusal("any fold but a sum")
    return x.op("CumSum", node.scalar("axis"), exclusive=node["exclusive"], reverse=node["reverse"])


@rule("einsum")
def _einsum(node: Node, *operands: Tensor) -> Tensor:
    """ONNX does not broadcast ellipses of unequal ranks, so their axes get letters."""
    terms = [node["first"], *([node["second"]] if len(operands) > 1 else []), node["result"]]
    unused = "".join(letter for letter in string.ascii_letters if all(ord(letter) not in term for term in terms))
    spare = [x.rank - sum(label >= 0 for label in term) for x, term in zip(operands, terms, strict=False)]
    *given, result = (
        "".join(chr(label) if label >= 0 else unused[:count][::-1] for label in term)
        for term, count in zip(terms, [*spare, max(spare)], strict=True)
    )
    return operands[0].op("Einsum", *operands[1:], equation=f"{','.join(given)}->{result}")


@rule("norm")
def _norm(node: Node, x: Tensor) -> Tensor:
    def norm(axes: list[int]) -> Tensor:
        sizes = x.op("Abs")
        largest = sizes.reduce("ReduceMax", axes, True).op("Max", 0)
        if math.isinf(p := node["p"]):
            return largest
        # Powers of what is at most 1 cannot overflow.
        scale = where((largest > 0).op("And", largest < math.inf), largest, 1) if p > 1 else x.like(1)
        return (sizes / scale).op("Pow", p).reduce("ReduceSum", axes, True).op("Pow", 1 / p) * scale

    return _reduced(node, x, norm)


@rule("argmax", "argmin", exact=True)
def _arg_extreme(node: Node, x: Tensor) -> Tensor:
    operator, keys = "ArgMax" if node.operator == "argmax" else "ArgMin", _sort_keys(x)
    return _reduced(node, x, lambda axes: keys.op(operator, dtype=INT64, axis=axes[0]))


def _sort_keys(x: Tensor) -> Tensor:
    return x.cast(arithmetic_dtype([x]) if x.floating else INT64)


@rule("argsort", "topk_idx", "sort", exact=True)
def _sort(node: Node, x: Tensor) -> Tensor:
    keys, axis = _sort_keys(x), node.arguments.get("axis", -1)
    if node.arguments.get("k") == 0:  # which TopK refuses
        return x.slice([0], [0], [axis])
    count = node.scalar("k").reshape([1]) if node.operator == "topk_idx" else x.dim(axis)
    largest = node.arguments.get("descending", 1)
    values, places = node.builder.emit("TopK", [keys, count], [keys.dtype, INT64], axis=axis, largest=largest)
    return values if node.operator == "sort" else places


@rule("matmul", "batch_matmul", "linear")
def _matmul(node: Node, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    y = (a.swap(-1, -2) if node["trans_a"] else a) @ (b.swap(-1, -2) if node["trans_b"] else b)
    return y + bias if bias else y


@rule("tensordot")
def _tensordot(node: Node, a: Tensor, b: Tensor) -> Tensor:
    of_a, of_b = [axis % a.rank for axis in node["axes_a"]], [axis % b.rank for axis in node["axes_b"]]
    left = a.transpose([*(axis for axis in range(a.rank) if axis not in of_a), *of_a])
    right = b.transpose([*of_b, *(axis for axis in range(b.rank) if axis not in of_b)])
    kept, inner = a.rank - len(of_a), len(of_b)
    y = left.reshape([left.count(0, kept), left.count(kept)]) @ right.reshape([left.count(kept), right.count(inner)])
    return y.reshape([left.shape(0, kept), right.shape(inner)] if kept + b.rank > inner else [1])


def _softplus(x: Tensor) -> Tensor:
    return x.op("Relu") + ((-x.op("Abs")).op("Exp") + 1).op("Log")


def _weighted(weights: Tensor, terms: Tensor) -> Tensor:
    """A weight of zero adds nothing, even for an infinite term."""
    return where(weights.equal(0), terms.like(0), weights * terms)


@rule("softmaxcrossentropy", "crossentropy")
def _cross_entropy(node: Node, x: Tensor, labels: Tensor) -> Tensor:
    logarithms = x.op("Log" if node.operator == "crossentropy" else "LogSoftmax")
    return -_weighted(labels, logarithms).reduce("ReduceSum", [x.rank - 1])


@rule("binarycrossentropywithlogits")
def _logit_cross_entropy(node: Node, logits: Tensor, labels: Tensor) -> Tensor:
    return _weighted(labels, _softplus(-logits)) + _weighted(1 - labels, _softplus(logits))


@rule("binarycrossentropy")
def _binary_cross_entropy(node: Node, p: Tensor, labels: Tensor) -> Tensor:
    # As in the runtime, that of a sigmoid is computed from the logit.
    if (source := node.builder.source_of(p, ["Reshape"])) and source.op_type == "Sigmoid":
        return _logit_cross_entropy(node, Tensor(node.builder, source.input[0], p.dtype).reshape(p.shape()), labels)
    return -(labels * (p + 1e-12).op("Log") + (1 - labels) * (1 - p + 1e-12).op("Log"))


@rule("softmaxcrossentropy_sparse", "crossentropy_sparse", "nll_loss", exact=[1])
def _class_loss(node: Node, x: Tensor, labels: Tensor) -> Tensor:
    classes = labels.cast(INT64).reshape([x.shape(0, -1), 1])
    if node.operator == "nll_loss":
        return -x.op("GatherElements", classes, axis=-1).op("ReduceMean").reshape([1])
    ignored = classes.equal(node["ignored"])
    logarithms = x.op("Log" if node.operator == "crossentropy_sparse" else "LogSoftmax")
    picked = logarithms.op("GatherElements", where(ignored, classes.like(0), classes), axis=-1)
    return where(ignored, x.like(0), -picked).squeeze([-1])
