"""Trains Wide & Deep, DeepFM or DCN on Adult or Criteo, alone, with all-reduce, or with parameter servers."""

import argparse
import sys
from pathlib import Path

import numpy as np

import hetu as ht
import training
from hetu import metrics, nn
from hetu.data import Table

HIDDEN = 64


def table(rows: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(rows, width)
    embedding.weight = nn.Parameter(ht.init.random_normal((rows, width), stddev=0.01))
    return embedding


def mlp(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())


def side_by_side(dense: ht.Op, vectors: ht.Op) -> ht.Op:
    return ht.concat_op(dense, ht.flatten_op(vectors, 1), 1)


class WideAndDeep(nn.Module):
    """A logistic regression, plus an MLP over the numbers and the categories' vectors."""

    def __init__(self, numbers: int, fields: int, rows: int, width: int) -> None:
        self.weights, self.vectors = table(rows, 1), table(rows, width)
        self.linear = nn.Linear(numbers, 1)
        self.deep = nn.Sequential(mlp(numbers + fields * width), nn.Linear(HIDDEN, 1))

    def interactions(self, dense: ht.Op, vectors: ht.Op) -> ht.Op:
        return self.deep(side_by_side(dense, vectors))

    def forward(self, dense: ht.Op, ids: ht.Op) -> ht.Op:
        wide = self.linear(dense) + ht.reduce_sum_op(self.weights(ids), 1)
        return wide + self.interactions(dense, self.vectors(ids))


class DeepFM(WideAndDeep):
    """Adds the dot products of all pairs of vectors."""

    def interactions(self, dense: ht.Op, vectors: ht.Op) -> ht.Op:
        pairs = (ht.square_op(ht.reduce_sum_op(vectors, 1)) - ht.reduce_sum_op(ht.square_op(vectors), 1)) / 2
        return super().interactions(dense, vectors) + ht.reduce_sum_op(pairs, 1, keepdims=True)


class DCN(nn.Module):
    """Deep & Cross: beside the MLP, each cross layer raises the degree of the features' products by one."""

    def __init__(self, numbers: int, fields: int, rows: int, width: int) -> None:
        inputs = numbers + fields * width
        self.vectors = table(rows, width)
        self.cross = nn.ModuleList(nn.Linear(inputs, inputs) for _ in range(3))
        self.deep = mlp(inputs)
        self.out = nn.Linear(inputs + HIDDEN, 1)

    def forward(self, dense: ht.Op, ids: ht.Op) -> ht.Op:
        crossed = x = side_by_side(dense, self.vectors(ids))
        for layer in self.cross:
            crossed = x * layer(crossed) + crossed
        return self.out(ht.concat_op(crossed, self.deep(x), 1))


MODELS: dict[str, type[WideAndDeep | DCN]] = {"wdl": WideAndDeep, "deepfm": DeepFM, "dcn": DCN}


def read(args: argparse.Namespace) -> tuple[Table, Table]:
    if args.dataset == "adult":
        return ht.data.adult(args.data)
    if args.data is None:
        sys.exit("Criteo's logs cannot be downloaded for you: give --data one of their files")
    log = ht.data.criteo(args.data, rows=args.rows)
    cut = len(log.labels) * 4 // 5  # The log is in order of time, so its end is held out.
    train, test = zip(*(np.split(column, [cut]) for column in (log.dense, log.sparse, log.labels)), strict=True)
    return Table._make([*train, log.field_sizes]), Table._make([*test, log.field_sizes])


def main() -> None:
    parser = training.argument_parser(__doc__, epochs=5)
    parser.add_argument("--model", choices=MODELS, default="wdl", help="wdl is Wide & Deep")
    parser.add_argument("--dataset", choices=["adult", "criteo"], default="adult", help="the table")
    parser.add_argument("--data", type=Path, help="Adult's folder, if not a download; or a file of Criteo's")
    parser.add_argument("--rows", type=training.positive, help="read only so many of Criteo's")
    parser.add_argument("--width", type=training.positive, default=8, help="of each category's vector")
    parser.add_argument("--batch-size", type=training.positive, default=128, help="of all workers together")
    parser.add_argument("--comm-mode", choices=["AllReduce", "PS", "Hybrid"], help="the last two need heturun -s")
    parser.add_argument("--bsp", action="store_true", help="servers keep the workers in step")
    parser.add_argument("--cache", choices=["LRU", "LFU", "LFUOpt"], help="workers cache the servers' rows")
    parser.add_argument("--cache-bound", type=int, default=100, help="the updates by which a cached row may lag")
    args = parser.parse_args()
    if (args.bsp or args.cache) and args.comm_mode not in ("PS", "Hybrid"):
        parser.error("--bsp and --cache need --comm-mode PS or Hybrid")

    train, test = read(args)
    dense = training.batches(train.dense, test.dense, args.batch_size)
    ids = training.batches(train.sparse, test.sparse, args.batch_size)
    labels = training.batches(train.labels, test.labels, args.batch_size)
    model = MODELS[args.model](train.dense.shape[1], train.sparse.shape[1], train.table_rows, args.width)
    logits = model(dense, ids)[:, 0]
    loss = ht.reduce_mean_op(ht.binarycrossentropywithlogits_op(logits, labels), 0)
    steps = args.epochs * training.steps_per_epoch(len(train.labels), args.batch_size)
    schedule = ht.lr.CosineScheduler(0.003, steps)
    update = ht.optim.AdamOptimizer(schedule).minimize(loss)
    mode = {"comm_mode": args.comm_mode, "bsp": args.bsp, "cstable_policy": args.cache, "cache_bound": args.cache_bound}
    groups = {"train": [loss, update], "test": [logits]}
    executor = training.make_executor(groups, args, **(mode if args.comm_mode else {}))

    seconds = training.train(executor, args, steps, after_step=lambda step, loss: schedule.step())
    training.report(f"Trained for {seconds:.1f} s, at {steps * args.batch_size / seconds:,.0f} rows a second")
    scores = training.predict(executor)
    training.report(f"Held-out accuracy: {np.mean((scores > 0) == test.labels):.2%} of {len(scores):,} rows")
    training.report(f"Held-out AUC: {metrics.exact_auc(test.labels, scores):.4f}")


if __name__ == "__main__":
    training.run(main)
