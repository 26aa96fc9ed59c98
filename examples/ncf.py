"""Trains neural collaborative filtering on MovieLens, and ranks each user's latest film among 99 unrated ones."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hetu as ht
import training
from clicks import table
from hetu import metrics, nn
from hetu.data import Ratings

BATCH_SIZE = 256
NEGATIVES = 4
CANDIDATES = 100


class NeuMF(nn.Module):
    """Matrix factorisation beside an MLP. Each takes half of a user's and of an item's vector."""

    def __init__(self, users: int, items: int, width: int = 16) -> None:
        self.width = width
        self.users, self.items = table(users, 2 * width), table(items, 2 * width)
        self.mlp = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width), nn.ReLU())
        self.out = nn.Linear(2 * width, 1)

    def forward(self, users: ht.Op, items: ht.Op) -> ht.Op:
        user, item = self.users(users), self.items(items)
        product = user[..., : self.width] * item[..., : self.width]
        mixed = self.mlp(ht.concat_op(user[..., self.width :], item[..., self.width :], -1))
        return self.out(ht.concat_op(product, mixed, -1))[..., 0]


def split(ratings: Ratings, held_out: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The training rows; the users who have some; and their candidates, of which the first is the film held out."""
    rng = np.random.default_rng(0)
    in_time = np.lexsort((rng.random(len(ratings.users)), ratings.timestamps, ratings.users))
    train, users, candidates = [], [], []
    for rows in np.split(in_time, np.flatnonzero(np.diff(ratings.users[in_time])) + 1):
        unrated = np.setdiff1d(np.arange(len(ratings.item_ids)), ratings.items[rows])
        if len(rows) > held_out and len(unrated) >= CANDIDATES - 1:
            train.append(rows[:-held_out])
            users.append(ratings.users[rows[0]])
            candidates.append([ratings.items[rows[-held_out]], *rng.choice(unrated, CANDIDATES - 1, replace=False)])
    if not users:
        sys.exit(f"No user has rated more than {held_out} films and left {CANDIDATES - 1} unrated")
    return np.concatenate(train), np.array(users), np.array(candidates)


def main() -> None:
    parser = training.argument_parser(__doc__, epochs=10)
    parser.add_argument("--data", type=Path, help="the folder of ratings.csv, if not a download")
    parser.add_argument("--validate", action="store_true", help="test on each user's last film but one, to tune on")
    args = parser.parse_args()
    ratings = ht.data.movielens(args.data)
    train, test_users, candidates = split(ratings, held_out=1 + args.validate)
    item_count = len(ratings.item_ids)
    rated = np.unique(ratings.users[train] * item_count + ratings.items[train])

    users, items, labels = ht.Variable("users"), ht.Variable("items"), ht.Variable("labels")
    logits = NeuMF(len(ratings.user_ids), item_count)(ht.broadcastto_op(users[:, None], items), items)
    loss = ht.reduce_mean_op(ht.binarycrossentropywithlogits_op(logits, labels), [0, 1])
    steps = args.epochs * training.steps_per_epoch(len(train), BATCH_SIZE)
    schedule = ht.lr.CosineScheduler(0.003, steps)
    update = ht.optim.AdamOptimizer(schedule).minimize(loss)
    executor = training.make_executor({"train": [loss, update], "test": [logits]}, args)

    def rated_and_random_films(rng: np.random.Generator) -> dict[ht.Op, NDArray[Any]]:
        rows = rng.choice(train, max(BATCH_SIZE // training.WORKERS, 1))
        films = np.column_stack([ratings.items[rows], rng.integers(item_count, size=(len(rows), NEGATIVES))])
        pairs = ratings.users[rows, None] * item_count + films
        is_rated = rated.take(np.searchsorted(rated, pairs), mode="clip") == pairs
        return {users: ratings.users[rows], items: films, labels: is_rated}

    training.train(executor, args, steps, rated_and_random_films, lambda step, loss: schedule.step())
    ncf = training.predict(executor, {users: test_users, items: candidates})
    popularity = np.bincount(ratings.items[train], minlength=item_count)[candidates]
    first = np.zeros(len(candidates), int)
    for name, scores in {"NCF": ncf, "Most popular": popularity}.items():
        hits, gain = metrics.hit_rate(scores, first), metrics.ndcg(scores, first)
        training.report(f"{name} hit rate at 10: {hits:.3f}, NDCG {gain:.3f}")


if __name__ == "__main__":
    training.run(main)
