"""Comparisons and logic. Their exactness for large integers is tested in test_arithmetic.py."""

import operator

import numpy as np

from .case import Call, Case, in_torch
from .elementwise import FEW_PAIRS
from .inputs import ids, mask

CALLS = [
    *(Call(mask(*a), mask(*b)) for a, b in FEW_PAIRS),
    Call(ids(-2, 3, 3, 1), ids(-2, 3, 5, dtype=np.int32)),
    Call(ids(-2, 3, 3, 5), mask(5)),
    Call(mask(3, 5), 0.5),
    Call(ids(-2, 3, 3, 5), 1),
    Call(ids(-2, 3, 3, 5), 0.5),
]
REJECTS = [Call(mask(2, 3), mask(3, 2)), Call(ids(0, 3, 2, 3), ids(0, 3, 3, 2))]
CONDITIONS = [operator.eq, operator.lt, operator.gt, operator.le, operator.ge]


def comparison(name, short_name):
    return Case(f"{name}_op(a, b)", getattr(np, name), CALLS, REJECTS, dtype=np.bool_, torch=in_torch(short_name))


def in_python(symbol, function):
    return Case(f"a{symbol}b", function, CALLS, build=function, dtype=np.bool_)


def bitwise(name, symbol, function):
    def of_masks(a, b):
        return function(np.asarray(a, bool), np.asarray(b, bool))

    def of_integers(a, b):
        return function(np.asarray(a, np.int64), np.asarray(b, np.int64))

    masks = [*(Call(mask(*a), mask(*b)) for a, b in FEW_PAIRS), Call(mask(3, 5), True), Call(0, mask(5))]
    integers = [
        Call(ids(-99, 99, 3, 1), ids(0, 256, 5, dtype=np.uint8)),
        Call(ids(-99, 99, 37), -6),
        Call(9, ids(0, 99, 5)),
    ]
    rejects = [Call(ids(0, 3, 2, 3), ids(0, 3, 3, 2)), Call(ids(0, 3, 5), 0.5), Call(ids(0, 3, 5), 2**64)]
    return [
        Case(f"bitwise_{name}_op(a, b)", of_integers, integers, rejects, dtype=np.int64),
        Case(f"a{symbol}b", of_masks, masks, [Call(mask(5), ids(0, 3, 5))], function, TypeError, dtype=np.bool_),
    ]


def bool_reference(x, other=None, value=None, condition=0):
    if other is None and value is None:
        return x > 0
    return CONDITIONS[condition](x, value if other is None else other)


CASES = [
    comparison("equal", "eq"),
    comparison("not_equal", "ne"),
    comparison("greater", "gt"),
    comparison("greater_equal", "ge"),
    comparison("less", "lt"),
    comparison("less_equal", "le"),
    *map(in_python, ["==", "<", ">", "<=", ">=", "!="], [*CONDITIONS, operator.ne]),
    *bitwise("and", "&", operator.and_),
    *bitwise("or", "|", operator.or_),
    *bitwise("xor", "^", operator.xor),
    Case("bitwise_not_op(x)", np.invert, [Call(ids(-99, 99, 3, 5)), Call(ids(0, 1, 0, 5))], dtype=np.int64),
    Case("~bytes", np.invert, [Call(ids(0, 256, 37, dtype=np.uint8))], build=operator.invert, dtype=np.uint8),
    Case("~mask", np.logical_not, [Call(mask(3, 5))], build=operator.invert, dtype=np.bool_),
    Case(
        "bool_op(node, input, val, cond)",
        bool_reference,
        [
            Call(mask(3, 5)),
            Call(mask(0, 5)),
            *(Call(mask(5), mask(7, 1), None, condition) for condition in range(5)),
            *(Call(mask(37), None, 0.5, condition) for condition in range(5)),
        ],
        rejects=[Call(mask(3), None, 1, 5), Call(mask(3), mask(3), 1), Call(mask(3), mask(2))],
        dtype=np.bool_,
        torch=lambda torch, *arguments: bool_reference(*arguments),
    ),
]
