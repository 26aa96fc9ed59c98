"""Tables in int8 rank real data as well as the trained ones."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import hetu as ht
from hetu import nn

REAL = Path(__file__).parents[4] / "shared" / "data"
WIDTH = 16


def adult(rng):
    train, test = ht.data.adult(REAL)
    return (train.sparse, train.labels), (test.sparse, test.labels)


def movielens(rng):
    ratings = ht.data.movielens(REAL)
    order = rng.permutation(len(ratings.users))
    ids, liked = np.stack([ratings.users, -1 - ratings.items], 1)[order], ratings.ratings[order] >= 4
    return (ids[:80_000], liked[:80_000]), (ids[80_000:], liked[80_000:])


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the real data sets in ../shared/data")
@pytest.mark.parametrize(("read", "least"), [(adult, 0.87), (movielens, 0.76)])
def test_int8_tables_keep_the_auc(read, least, rng, cpu, tmp_path):
    (train_ids, train_labels), (test_ids, test_labels) = read(rng)
    ids, labels = (
        ht.dataloader_op([ht.Dataloader(rows, 256, shuffle=True)]) for rows in (train_ids, train_labels.astype("f"))
    )
    head = nn.Sequential(nn.Linear(train_ids.shape[1] * WIDTH, 64), nn.ReLU(), nn.Linear(64, 1))
    logits = head(ht.flatten_op(nn.DynamicEmbedding(WIDTH)(ids), 1))[:, 0]
    loss = ht.binarycrossentropywithlogits_op(logits, labels).mean()
    executor = ht.Executor([ht.optim.AdamOptimizer(0.003).minimize(loss)], ctx=cpu, seed=0)
    for _ in range(3 * executor.batch_num):
        executor.run()
    scores = {}
    for tables in (None, "int8"):
        executor.export(tmp_path / "model", ids, logits, tables)
        scores[tables] = roc_auc_score(test_labels, ht.load_model(tmp_path / "model")(test_ids)[0])
    print(scores)
    assert scores[None] > least and 0 < abs(scores["int8"] - scores[None]) < 0.001
