"""Seeded random graphs of integers, bools and mixed dtypes, against NumPy under the guide's rules of promotion."""

import operator
import os
import random

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate

DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]
ARITHMETIC = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.floordiv: np.floor_divide,
    operator.mod: np.mod,
    ht.max_op: np.maximum,
    ht.min_op: np.minimum,
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def is_float(array):
    return array.dtype.kind == "f"


def promoted(*arrays):
    floats = {array.dtype for array in arrays if is_float(array)}
    if not floats:
        return np.dtype("int64")
    return np.result_type(*floats, *(np.float32 for array in arrays if array.dtype.kind in "iu"))


class TypedGraph:
    """Floats stay small multiples of 1/4, which every dtype holds, so all results are exact. Integers grow large."""

    def __init__(self, seed):
        self.random, rng = random.Random(seed), np.random.default_rng(seed)
        rows, columns = self.random.choice([(3, 4), (1, 1), (5, 37), (130, 70), (2, 1500)])
        self.feeds, self.values = {}, []
        for dtype in self.random.choices(DTYPES, k=4):
            shape = self.random.choice([(rows, columns)] * 3 + [(rows, 1), (columns,), (1,)])
            most = 2**40 if dtype == "int64" and self.random.random() < 0.5 else 9
            array = rng.integers(0 if dtype in ("bool", "uint8") else -most, 2 if dtype == "bool" else most, shape)
            array = (array / 4 if "float" in dtype else array).astype(dtype)
            node = ht.Variable("x", dtype=dtype, shape=[self.random.choice([None, size]) for size in shape])
            self.feeds[node] = array
            self.values.append((node, array))
        growers = [self.arithmetic] * 4 + [
            self.comparison,
            self.logic,
            self.selection,
            self.reduction,
            self.move,
            self.cast,
        ]
        while len(self.values) < 24:
            self.random.choice(growers)(
                *(self.random.choice(self.values[-self.random.choice([2, 24]) :]) for _ in range(3))
            )

    def add(self, make, exact, dtype):
        """`exact` is in long doubles, which hold every int64."""
        fits = (abs(exact) < 200) & (exact * 4 % 1 == 0) if np.dtype(dtype).kind == "f" else abs(exact) < 2**62
        if np.all(fits):
            self.values.append((make(), np.asarray(exact).astype(dtype)))

    def arithmetic(self, first, second, _):
        (a, x), (b, y), (function, ufunc) = first, second, self.random.choice(list(ARITHMETIC.items()))
        keeps_bools = x.dtype == y.dtype == bool and ufunc in (np.multiply, np.maximum, np.minimum)
        dtype = np.dtype(bool) if keeps_bools else promoted(x, y)
        if self.random.random() < 0.3:
            b = self.random.choice([3, -7, 10_007, 2**31 + 1] if not is_float(x) else [2, -0.5])
            y, dtype = np.array(b), promoted(x)
        rounds = dtype.kind == "f" and max(abs(side.astype(float)).max() for side in (x, y)) > 2**20
        if not rounds and (ufunc not in (np.floor_divide, np.mod) or y.all()):
            self.add(lambda: function(a, b), ufunc(x.astype(np.longdouble), y.astype(np.longdouble)), dtype)

    def comparison(self, first, second, _):
        (a, x), (b, y), function = first, second, self.random.choice(COMPARISONS)
        self.values.append((function(a, b), function(x.astype(np.longdouble), y.astype(np.longdouble))))

    def logic(self, first, second, _):
        (a, x), (b, y), function = first, second, self.random.choice([operator.and_, operator.or_, operator.xor])
        if x.dtype == y.dtype == bool:
            self.values.append((~function(a, b), ~function(x, y)))
        elif not is_float(x) and not is_float(y):
            self.values.append((function(a, b), function(x.astype(np.int64), y.astype(np.int64))))

    def selection(self, first, second, third):
        (a, x), (b, y), (c, z) = first, second, third
        dtype = bool if x.dtype == y.dtype == bool else promoted(x, y)
        self.add(
            lambda: ht.where_op(c, a, b), np.where(z != 0, x.astype(np.longdouble), y.astype(np.longdouble)), dtype
        )

    def reduction(self, first, *_):
        (a, x), name, axis = first, self.random.choice(["sum", "max", "min", "cumsum"]), self.random.choice([0, -1])
        options = {} if name == "cumsum" else {"keepdims": True}
        self.add(
            lambda: getattr(a, name)(axis, **options),
            getattr(x.astype(np.longdouble), name)(axis, **options),
            bool if x.dtype == bool and name in ("max", "min") else promoted(x),
        )

    def move(self, first, *_):
        function = self.random.choice(
            [lambda x: x[::-1], lambda x: x[..., ::-1], lambda x: x.T[::-1].T, lambda x: x[..., :1]]
        )
        self.values.append((function(first[0]), function(first[1])))

    def cast(self, first, *_):
        (a, x), dtype = first, self.random.choice(DTYPES)
        exact = x.astype(np.longdouble)
        if "int" in dtype:
            exact = np.clip(np.trunc(exact), np.iinfo(dtype).min, np.iinfo(dtype).max)
        self.add(lambda: a.astype(dtype), exact, dtype)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HETU_TEST_GRAPHS", "150"))))
def test_typed_graphs_agree_with_numpy(seed, ctx, optimize):
    graph = TypedGraph(seed)
    # Few fetches leave long chains to fuse.
    wanted = [graph.values[-1], *graph.random.sample(graph.values, graph.random.choice([2, 20]))]
    results = evaluate([node for node, _ in wanted], ctx, graph.feeds, optimize=optimize)
    for (node, expected), result in zip(wanted, results, strict=True):
        assert node.dtype == result.dtype == expected.dtype, node.desc
        assert_equal(result, expected)
