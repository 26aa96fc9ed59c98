"""Logic, reductions and products. Other elementwise operators need no rule."""

import functools
import string
from collections.abc import Callable

from ..._frontend.dtypes import BOOL, INT64
from ..._frontend.errors import Refusal
from .builder import Tensor
from .rules import Node, arithmetic_dtype, rule

_REDUCTIONS = {f"reduce_{name.lower()}": f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min")}
_REDUCTIONS |= {"reduce_mul": "ReduceProd"}

_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "dot": lambda node, a, b: a @ b,
    "conv2d_reducesum": lambda node, x: x.reduce("ReduceSum", [0, *range(2, x.rank)]),
    "cumsum_with_bias": lambda node, x: x.op("CumSum", node.builder.constant(node["axis"])) + node["bias"],
    "matrix_dot": lambda node, a, b: a * b.reshape([a.dim(0), 1]),
    "addmm": lambda node, a, b, c: a * node["beta"] + b @ c * node["alpha"],
    "baddbmm": lambda node, a, b, c: a * node["beta"] + b @ c * node["alpha"],
}
for _operator, _formula in _FORMULAS.items():
    rule(_operator)(_formula)


def _operands(node: Node, a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor]:
    if b is not None:
        return a, b
    return (a.like(node["constant"]), a) if node["constant_first"] else (a, a.like(node["constant"]))


@rule("bitwise_and", "bitwise_or", "bitwise_xor", exact=True)
def _bitwise(node: Node, *inputs: Tensor) -> Tensor:
    name = node.operator.removeprefix("bitwise_").title()
    dtype = node.dtype
    a, b = _operands(node, *(x.cast(dtype) for x in inputs))
    return a.op(name if dtype == BOOL else f"Bitwise{name}", b)


@rule("bitwise_not", exact=True)
def _bitwise_not(node: Node, x: Tensor) -> Tensor:
    return x.cast(BOOL).op("Not") if node.dtype == BOOL else x.op("BitwiseNot")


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


@rule("logsumexp", "norm")
def _as_lowered(node: Node, x: Tensor) -> Tensor:
    return node.formula(with_axes=True)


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
