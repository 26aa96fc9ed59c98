"""Elementwise operators, and the arithmetic operators of nodes."""

import operator

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, mask, no_gradient, nonzero, normal, positive, uniform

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
MISMATCHES = [((2, 3), (3, 2)), ((2, 3), (2,)), ((0, 3), (2, 3))]


def unary(signature, reference, values=normal, **options):
    return Case(signature, reference, [Call(values(*shape)) for shape in SHAPES], **options)


def binary(signature, reference, left=normal, right=normal, **options):
    pairs = [(shape, shape) for shape in SHAPES] + BROADCASTS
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


CASES = [
    binary("add_op(node_A, node_B)", np.add),
    binary("mul_op(node_A, node_B)", np.multiply),
    binary("div_op(node_A, node_B)", np.divide, right=nonzero),
    Case("addbyconst_op(node, const_val)", np.add, number_second(normal, 0.1, 0, -3)),
    Case("mul_byconst_op(node_A, const_val)", np.multiply, number_second(normal, 0.1, 0, 1, -1)),
    Case("div_const_op(const_val, node_A)", np.divide, number_first(nonzero, 0.1, 0, 1)),
    unary("opposite_op(node)", np.negative),
    unary("sqrt_op(node)", np.sqrt, positive),
    unary("rsqrt_op(node)", lambda x: x**-0.5, positive),
    unary("sigmoid_op(node)", sigmoid, wide),
    unary("tanh_op(node)", np.tanh, wide),
    unary("oneslike_op(node)", np.ones_like, lambda *shape: no_gradient(normal(*shape))),
    unary("zeroslike_op(node)", np.zeros_like),
    unary("relu_op(node)", lambda x: np.maximum(x, 0), nonzero),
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
]
