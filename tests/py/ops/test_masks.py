"""Python's comparisons and logic on nodes, which must also stay usable as keys and in lists."""

import operator

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, evaluate, refused, run, total
from hetu import static


def test_comparisons_mask_losses_and_their_gradients(ctx):
    losses, labels = ht.Variable("losses"), ht.Variable("labels")
    kept, rest = losses * (labels != 0), losses * ((labels == 0) & ~(losses <= 1))
    executor = ht.Executor([kept, rest, *ht.gradients(total(kept), [losses])], ctx=ctx)
    results = run(executor, {losses: [1.0, 2.0, 3.0], labels: [0, 5, 0]})
    assert [each.tolist() for each in results] == [[0, 2, 0], [0, 0, 3], [0, 1, 0]]


def test_a_number_may_come_first(ctx):
    x = ht.Variable("x", value=[1.0, 2.0, 3.0])
    results = evaluate([operator.lt(2, x), np.float32(2) == x, np.int64(2) != x, True & (x > 2)], ctx)
    assert [each.tolist() for each in results] == [[0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 1]]


def test_bits_of_large_ids_are_exact(ctx):
    values = np.array([2**62 + 5, -(2**63), 2**24 + 1])
    ids = ht.Variable("ids", value=values, trainable=False)
    for got, expected in zip(
        evaluate([ids & 0xFF, ids | 2, ~ids], ctx), [values & 0xFF, values | 2, ~values], strict=True
    ):
        assert_equal(got, expected)


@pytest.mark.parametrize("make", [lambda x: x, lambda x: x > 0, lambda x: x == 0, lambda x: ht.greater_op(x, 0)])
def test_a_node_is_neither_true_nor_false(make):
    with pytest.raises(TypeError, match="no value until it runs"):
        bool(make(ht.Variable("x")))


def test_searching_a_list_compares_identities_and_makes_no_nodes():
    nodes = [ht.init.ones((size,)) for size in (2, 3, 3)]
    before = ht.Variable("before")
    assert [nodes.index(node) for node in nodes] == [0, 1, 2]
    assert before not in [*nodes, None, "before"]
    assert nodes[1] != nodes[2]
    assert ht.Variable("after").id == before.id + 1


def test_an_equality_from_outside_serves_both_branches_and_keeps_its_truth(ctx):
    a, b = ht.Variable("a", value=[1.0, 2.0]), ht.Variable("b", value=[1.0, 0.0])
    same, unrelated = a == b, a == ht.init.ones((3,))
    (result,) = evaluate([ht.cond(b[1:] > 0, lambda: same * 2, lambda: same * 3) + same], ctx)
    assert result.tolist() == [4, 0]
    assert not same
    assert not unrelated


def test_an_equality_of_shapes_that_do_not_broadcast_is_refused_when_it_is_used():
    a, b = ht.init.ones((2,)), ht.init.ones((3,))
    with refused(ValueError, "equal"):
        ht.opposite_op(a == b)


def test_what_cannot_be_compared_is_refused():
    ids = ht.Variable("ids")
    for numbers in [0], [(0, 1)]:
        with pytest.raises(TypeError, match="must be a node"):
            operator.ne(ids, numbers)


def test_static_variables_compare_too(ctx):
    with static.program_guard(program := static.Program(), static.Program()):
        a, b = static.data("a", [None], "int64"), static.data("b", [None], "int64")
        assert a in [b, a]
        assert not program.global_block().ops
        assert (a == b).shape == (-1,)
        (result,) = static.Executor(ctx).run(feed={"a": [1, 2, 3], "b": [1, 0, 3]}, fetch_list=[(a == b) & (a != 3)])
    assert_equal(result, np.array([True, False, False]))
