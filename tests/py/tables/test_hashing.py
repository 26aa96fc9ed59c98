"""Strings as ids, and padding among hashed ids."""

import numpy as np
import pytest

import hetu as ht
from hetu import nn
from operator_table.embeddings import splitmix


def test_a_string_has_one_key_however_it_is_given(tmp_path):
    words, strings = ["", "a", "naïve", "12345678", "123456789", "x" * 40], ht.Variable("strings")
    keys = ht.hash_strings_op(strings)
    executor = ht.Executor([keys])

    def hashed(value):
        return executor.run(feed_dict={strings: value})[0].asnumpy().tolist()

    expected = hashed(words)
    # Stored tables depend on these.
    assert expected[:3] == [-1, 5718913436695043505, -5287169423078973151] and len(set(expected)) == len(words)
    encoded = [word.encode() for word in words]
    for form in (np.array(words), np.array(words, object), encoded, np.array(encoded), ht.encode_strings(words)):
        assert hashed(form) == expected
    assert [hashed(word) for word in words] == expected
    assert hashed([[None, "a"]]) == [expected[:2]] and hashed([]) == []
    executor.export(tmp_path / "model", strings, keys)
    assert ht.load_model(tmp_path / "model")(words)[0].tolist() == expected
    for value, cause in [(["x" * 4097], "limit of 4096"), ([1, "a"], "a str"), (np.arange(3), "uint8")]:
        with pytest.raises(ht.HetuError, match=cause):
            hashed(value)


def test_similar_strings_do_not_collide():
    strings = ht.Variable("strings")
    words = [f"user-{number:012}{tail}" for number in range(30_000) for tail in ("", "a")]
    keys = ht.Executor([ht.hash_strings_op(strings)]).run(feed_dict={strings: words})[0].asnumpy()
    assert len(set(keys)) == len(words)
    assert np.abs(np.unpackbits(keys.view(np.uint8)).reshape(-1, 64).mean(0) - 0.5).max() < 0.01


def test_bags_of_strings_need_no_plan_for_each_length():
    strings, offsets = ht.Variable("strings"), ht.Variable("offsets")
    table = nn.DynamicEmbedding(1, padding_idx=-1, initializer=ht.init.ones((1,)))
    bags = table(ht.hash_strings_op(strings), offsets)
    executor = ht.Executor([bags, ht.optim.SGDOptimizer(0).minimize(bags.sum())])
    plans = set()
    for count in (3, 9, 20):
        feeds = {strings: ["", *map(str, range(count))], offsets: [0, 2]}
        assert executor.run(feed_dict=feeds)[0].asnumpy().tolist() == [[1], [count - 1]]
        plans.add(str(executor.explain(feed_dict=feeds)))
    assert len(plans) == 1 and table.num_rows(executor) == 20


@pytest.mark.parametrize("padding", [0, -1, 2**40])
def test_padding_survives_hashing(padding, ctx, optimize):
    ids, values = ht.Variable("ids"), np.array([[padding, *range(1, 20)], [padding] * 20])
    table, hashed = ht.Variable("table", np.arange(1.0, 6)[:, None]), ht.hash_ids_op(ids, 5)
    rows = ht.embedding_lookup_op(table, hashed[:, ::-1].T, padding_idx=padding)
    means = ht.embedding_bag_op(table, hashed, mode="mean", padding_idx=padding)
    executor = ht.Executor([rows, means, ht.optim.SGDOptimizer(1).minimize(rows.sum())], ctx=ctx, optimize=optimize)
    read, pooled, _ = executor.run(feed_dict={ids: values}, convert_to_numpy_ret_vals=True)
    buckets = splitmix(values, 5)
    np.testing.assert_array_equal(read[..., 0], np.where(values == padding, 0, buckets + 1)[:, ::-1].T)
    np.testing.assert_allclose(pooled[:, 0], [buckets[0, 1:].mean() + 1, 0], rtol=1e-6)
    np.testing.assert_array_equal(executor.state_dict()["table"][:, 0], np.arange(1, 6) - np.bincount(buckets[0, 1:]))


def test_the_padding_row_of_a_hashed_embedding_is_saved():
    ids, table = ht.Variable("ids"), nn.Embedding(5, 2, padding_idx=0)
    assert table.state_dict(ht.Executor([table(ht.hash_ids_op(ids, 5))]))["weight"][0].all()
