"""Elementwise operators, and the arithmetic operators of nodes."""

import math
import operator
from dataclasses import replace

import numpy as np

import hetu as ht

from .case import Call, Case, in_torch
from .inputs import LARGE, Input, between_integers, distinct, ids, mask, no_gradient, nonzero, normal, positive, uniform

SHAPES = [(3, 5), (1,), (37,), (2, 1, 3, 1, 2), (0, 3), LARGE]
BROADCASTS = [
    ((3, 5), (5,)),
    ((5,), (3, 5)),
    ((3, 5), (1,)),
    ((1,), (3, 5)),
    ((3, 1), (1, 5)),
    ((2, 1, 4, 1), (3, 1, 5)),
    ((0, 3), (3,)),
    ((2, 1), (2, 0)),
    (LARGE, LARGE[1:]),
    ((LARGE[0], 1), LARGE),
]
FEW_PAIRS = [((3, 5), (3, 5)), ((37,), (1,)), ((3, 1), (1, 5)), ((0, 3), (3,)), (LARGE, LARGE[1:])]
MISMATCHES = [((2, 3), (3, 2)), ((2, 3), (2,)), ((0, 3), (2, 3))]


def unary(signature, reference, values=normal, **options):
    return Case(signature, reference, [Call(values(*shape)) for shape in SHAPES], **options)


def with_slope(signature, slope, **options):
    """The row of a gradient operator."""
    calls = [Call(wide(*shape), normal(*shape)) for shape in SHAPES]
    return Case(signature, lambda x, g: g * slope(x), calls, [Call(normal(2, 3), normal(3, 2))], **options)


def binary(signature, reference, left=normal, right=normal, pairs=None, **options):
    pairs = pairs or [(shape, shape) for shape in SHAPES] + BROADCASTS
    return Case(
        signature,
        reference,
        [Call(left(*a), right(*b)) for a, b in pairs],
        rejects=[Call(left(*a), right(*b)) for a, b in MISMATCHES],
        **options,
    )


def number_second(values, *numbers):
    """The first number on every shape; the others, which tempt a simplifier, on one."""
    return [Call(values(*shape), numbers[0]) for shape in SHAPES] + [Call(values(3, 5), c) for c in numbers[1:]]


def number_first(values, *numbers):
    return [Call(*reversed(call.arguments)) for call in number_second(values, *numbers)]


def arithmetic(symbol, function, left=normal, right=normal):
    numbers = (0.3, 1, 2, np.float32(0.5), np.int64(3))
    return [
        binary(f"a{symbol}b", function, left, right, build=function),
        Case(f"a{symbol}number", function, number_second(left, *numbers), build=function),
        Case(f"number{symbol}b", function, number_first(right, *numbers), build=function),
    ]


def wide(*shape):
    return uniform(-12, 12, *shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def erf(x):
    return np.frompyfunc(math.erf, 1, 1)(x).astype(np.float64)


def gelu_tanh(x):
    return np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def gelu(x, approximate=False):
    return x * (1 + (gelu_tanh(x) if approximate else erf(x / np.sqrt(2)))) / 2


def gelu_slope(x):
    return (1 + erf(x / np.sqrt(2))) / 2 + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def approximate_gelu_slope(x):
    return (1 + gelu_tanh(x)) / 2 + x * (1 - gelu_tanh(x) ** 2) * np.sqrt(2 / np.pi) * (1 + 0.134145 * x * x) / 2


def fast_gelu_slope(x):
    return sigmoid(1.702 * x) * (1 + 1.702 * x * sigmoid(-1.702 * x))


def whole(*shape):
    """Whole numbers of both signs, whose multiples `between_integers` stays away from."""
    return Input(shape, lambda rng: rng.choice([-3.0, -1, 1, 2], shape))


def clamp(x, low_node=None, high_node=None, low=None, high=None):
    return np.clip(x, low if low_node is None else low_node, high if high_node is None else high_node)


def torch_clamp(torch, x, low_node=None, high_node=None, low=None, high=None):
    bounds = [number if node is None else node for node, number in ((low_node, low), (high_node, high))]
    return torch.clamp(x, *(None if bound is None else torch.as_tensor(bound) for bound in bounds))


def extremum(name):
    """Its elementwise form, and its reduction."""

    def reference(a, b=None, dim=0, keepdim=False):
        return getattr(np, name)(a, dim, keepdims=keepdim) if b is None else getattr(np, f"{name}imum")(a, b)

    def theirs(torch, a, b=None, dim=0, keepdim=False):
        return getattr(torch, f"a{name}")(a, dim, keepdim) if b is None else getattr(torch, f"{name}imum")(a, b)

    case = binary(f"{name}_op(a, b, dim, keepdim)", reference, between_integers, whole, FEW_PAIRS, torch=theirs)
    reductions = [Call(distinct(3, 5)), Call(distinct(2, 3, 4), None, -2, True)]
    return replace(case, calls=[*case.calls, *reductions], rejects=[*case.rejects, Call(normal(3, 5), None, 2)])


def division(name, symbol, function, theirs):
    """A row for floats, one for each of the node's operators, and one for integers."""
    integers = [Call(ids(-99, 99, *a), ids(1, 9, *b)) for a, b in FEW_PAIRS]
    return [
        binary(f"{name}(a, b)", function, between_integers, whole, FEW_PAIRS, torch=theirs),
        Case(f"a{symbol}number", function, [Call(between_integers(3, 5), n) for n in (2, -0.5)], build=function),
        Case(f"number{symbol}b", function, [Call(n, whole(3, 5)) for n in (7.25, -7.25)], build=function),
        Case(f"ids{symbol}ids", function, [*integers, Call(ids(-99, 99, 37), -7)], build=function, dtype=np.int64),
    ]


CASES = [
    binary("add_op(node_A, node_B)", np.add, torch=in_torch("add")),
    binary("mul_op(node_A, node_B)", np.multiply, torch=in_torch("mul")),
    binary("div_op(node_A, node_B)", np.divide, right=nonzero, torch=in_torch("div")),
    Case("addbyconst_op(node, const_val)", np.add, number_second(normal, 0.1, 0, -3)),
    Case("mul_byconst_op(node_A, const_val)", np.multiply, number_second(normal, 0.1, 0, 1, -1)),
    Case("div_const_op(const_val, node_A)", np.divide, number_first(nonzero, 0.1, 0, 1)),
    unary("opposite_op(node)", np.negative, torch=in_torch("neg")),
    unary("sqrt_op(node)", np.sqrt, positive, torch=in_torch("sqrt")),
    unary("rsqrt_op(node)", lambda x: x**-0.5, positive, torch=in_torch("rsqrt")),
    unary("sigmoid_op(node)", sigmoid, wide, torch=in_torch("sigmoid")),
    unary("tanh_op(node)", np.tanh, wide, torch=in_torch("tanh")),
    unary("oneslike_op(node)", np.ones_like, lambda *shape: no_gradient(normal(*shape))),
    unary("zeroslike_op(node)", np.zeros_like),
    unary("relu_op(node)", lambda x: np.maximum(x, 0), nonzero, torch=in_torch("relu")),
    Case(
        "relu_gradient_op(node_A, node_B)",
        lambda x, g: g * (x > 0),
        [Call(nonzero(*shape), normal(*shape)) for shape in SHAPES],
        rejects=[Call(normal(2, 3), normal(3, 2))],
    ),
    Case(
        "leaky_relu_op(node, alpha)",
        lambda x, alpha: np.where(x > 0, x, alpha * x),
        number_second(nonzero, 0.1, 0, 3, -0.5),
    ),
    Case(
        "leaky_relu_gradient_op(node_A, node_B, alpha)",
        lambda x, g, alpha: np.where(x < 0, alpha * g, g),
        [Call(nonzero(*shape), normal(*shape), 0.1) for shape in SHAPES],
        rejects=[Call(normal(2, 3), normal(3, 2), 0.1)],
    ),
    Case(
        "where_op(cond, node_A, node_B)",
        lambda condition, a, b: np.where(condition != 0, a, b),
        [Call(mask(*shape), normal(*shape), normal(*shape)) for shape in SHAPES],
        rejects=[Call(mask(2, 3), normal(2, 3), normal(3, 2)), Call(mask(4), normal(2, 3), normal(2, 3))],
    ),
    *arithmetic("+", operator.add),
    *arithmetic("-", operator.sub),
    *arithmetic("*", operator.mul),
    *arithmetic("/", operator.truediv, right=nonzero),
    *arithmetic("**", operator.pow, left=positive, right=nonzero),
    Case("signed**integer", operator.pow, number_second(nonzero, 2, 3, 0, -1, -2), build=operator.pow),
    unary("-a", operator.neg, build=operator.neg),
    # One node on both sides: each use must add its own gradient.
    unary("a*a", np.square, build=lambda a: a * a),
    unary("a*sigmoid", lambda x: x * sigmoid(x), build=lambda a: a * ht.sigmoid_op(a)),
    binary("minus_op(a, b)", np.subtract, pairs=FEW_PAIRS, torch=in_torch("sub")),
    binary("pow_elementwise_op(a, b)", np.power, positive, nonzero, FEW_PAIRS, torch=in_torch("pow")),
    Case(
        "minus_byconst_op(node, const_val)", lambda x, c: c - x, number_second(normal, 0.1, 0), torch=in_torch("rsub")
    ),
    Case("pow_op(x, eps)", np.power, number_second(positive, 0.3, 0, 1, 2, -1), torch=in_torch("pow")),
    Case("power_op(x, p)", np.power, number_second(nonzero, 3, 2), torch=in_torch("pow")),
    Case("const_pow_op(x, val)", lambda x, c: c**x, number_second(nonzero, 2.5, 1), torch=lambda torch, x, c: c**x),
    *division("floor_div_op", "//", operator.floordiv, lambda torch, a, b: torch.div(a, b, rounding_mode="floor")),
    *division("mod_op", "%", operator.mod, in_torch("remainder")),
    extremum("max"),
    extremum("min"),
    Case(
        "clamp_op(x, min_mat, max_mat, min, max)",
        clamp,
        [
            Call(between_integers(3, 5), uniform(-1.05, -0.95, 5), uniform(0.95, 1.05, 3, 1)),
            *(Call(between_integers(*shape), None, None, -1, 2) for shape in SHAPES),
            Call(between_integers(3, 5), whole(3, 5)),
            Call(between_integers(3, 5), None, whole(3, 5), -3),
            Call(between_integers(3, 5), None, None, None, 0),
        ],
        rejects=[
            Call(normal(3, 5)),
            Call(normal(3, 5), normal(3)),
            Call(normal(3, 5), normal(5), None, 0),
            Call(normal(3, 5), None, None, 1, 0),
            Call(normal(3, 5), None, None, np.nan),
        ],
        torch=torch_clamp,
    ),
    Case(
        "sum_op(node_list)",
        lambda *terms: sum(terms),
        [Call(normal(3, 5), normal(5), normal(3, 1)), Call(normal(7)), Call(normal(0, 3), normal(0, 3))],
        rejects=[Call(), Call(normal(3, 5), normal(5), normal(3))],
        build=lambda *terms: ht.sum_op(terms),
        torch=lambda torch, *terms: sum(terms),
    ),
    unary("abs_op(node)", np.abs, nonzero, torch=in_torch("abs")),
    unary("|a|", np.abs, nonzero, build=abs),
    unary("sign_op(node)", np.sign, mask, torch=in_torch("sign")),
    unary("floor_op(node)", np.floor, between_integers, torch=in_torch("floor")),
    unary("round_op(node)", np.rint, between_integers, torch=in_torch("round")),
    unary("square_op(node)", np.square, torch=in_torch("square")),
    unary("reciprocal_op(node)", np.reciprocal, nonzero, torch=in_torch("reciprocal")),
    unary("exp_op(node)", np.exp, torch=in_torch("exp")),
    Case(
        "log_op(x, eps)",
        lambda x, eps=0: np.log(np.maximum(x, eps)),
        [*(Call(positive(*shape)) for shape in SHAPES), Call(nonzero(3, 5), 1e-7), Call(between_integers(3, 5), 1)],
        rejects=[Call(positive(3), -1)],
        torch=lambda torch, x, eps=0: x.clamp(min=eps).log(),
    ),
    unary("sin_op(node)", np.sin, wide, torch=in_torch("sin")),
    unary("cos_op(node)", np.cos, wide, torch=in_torch("cos")),
    unary("erf_op(node)", erf, torch=in_torch("erf")),
    unary("silu_op(node)", lambda x: x * sigmoid(x), wide, torch=in_torch("nn.functional.silu")),
    Case(
        "gelu_op(node)",
        gelu,
        [*(Call(wide(*shape)) for shape in SHAPES), Call(normal(37))],
        torch=in_torch("nn.functional.gelu"),
    ),
    unary(
        "gelu-tanh",
        lambda x: gelu(x, approximate=True),
        wide,
        build=lambda x: ht.gelu_op(x, approximate=True),
        torch=lambda torch, x: torch.nn.functional.gelu(x, approximate="tanh"),
    ),
    unary(
        "fast_gelu_op(node)", lambda x: x * sigmoid(1.702 * x), wide, torch=lambda torch, x: x * (1.702 * x).sigmoid()
    ),
    with_slope("gelu_gradient_op(x, g)", gelu_slope, torch=lambda torch, x, g: torch.ops.aten.gelu_backward(g, x)),
    with_slope("gelu_gradient_tanh", approximate_gelu_slope, build=lambda x, g: ht.gelu_gradient_op(x, g, None, True)),
    with_slope("fast_gelu_gradient_op(x, g)", fast_gelu_slope),
    unary("stop_gradient_op(node)", lambda x: x, torch=in_torch("detach")),
    Case(
        "cast_op(node, dtype)",
        lambda x, dtype: x.astype(dtype),
        [Call(no_gradient(wide(*shape)), "int32") for shape in SHAPES] + [Call(ids(-99, 99, 3, 5), "int32")],
        rejects=[Call(normal(3), "complex64")],
        error=TypeError,
        dtype=np.int32,
        torch=lambda torch, x, dtype: x.to(getattr(torch, dtype)),
    ),
]
