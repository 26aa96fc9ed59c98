"""Trains Kipf and Welling's graph convolutional network on Cora, with their settings."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hetu as ht
import training
from hetu import nn
from hetu.data import Graph


class GCN(nn.Module):
    def __init__(self, graph: Graph, hidden: int = 16) -> None:
        self.first = nn.Parameter(ht.init.xavier_uniform((graph.features.shape[1], hidden)))
        self.second = nn.Parameter(ht.init.xavier_uniform((hidden, graph.labels.max() + 1)))
        self.dropout = nn.Dropout(0.5)

    def forward(self, x: ht.Op, convolve: Callable[[ht.Op, ht.Op], ht.Op]) -> ht.Op:
        """`convolve(x, weight)` is adjacency @ x @ weight."""
        x = ht.relu_op(convolve(self.dropout(x), self.first))
        return convolve(self.dropout(x), self.second)

    def minimize(self, loss: ht.Op) -> ht.Op:
        return ht.optim.AdamOptimizer(0.01).minimize(loss, groups=[ht.optim.ParameterGroup([self.first], l2reg=5e-4)])


def word_shares(graph: Graph) -> NDArray[Any]:
    shares: NDArray[Any] = graph.features / np.maximum(graph.features.sum(axis=1, keepdims=True), 1)
    return shares


def normalised_edges(graph: Graph) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The values, rows and columns of D^-1/2 (A + I) D^-1/2."""
    nodes = np.arange(len(graph.labels))
    rows, columns = np.hstack([graph.edge_index, [nodes, nodes]])
    degrees = np.bincount(rows)
    return (degrees[rows] * degrees[columns]) ** -0.5, rows, columns


def known_labels(graph: Graph) -> NDArray[Any]:
    """All but the training nodes get the label -1, which has no loss."""
    known = np.full(len(graph.labels), -1)
    known[graph.train_idx] = graph.labels[graph.train_idx]
    return known


def training_loss(logits: ht.Op, labels: ht.Op, graph: Graph) -> ht.Op:
    return ht.reduce_sum_op(ht.softmaxcrossentropy_sparse_op(logits, labels), 0) / len(graph.train_idx)


def report_accuracy(logits: NDArray[Any], graph: Graph) -> float:
    correct = logits.argmax(axis=1) == graph.labels
    training.report(f"Validation accuracy: {correct[graph.val_idx].mean():.2%} of {len(graph.val_idx):,} nodes")
    training.report(f"Held-out accuracy: {correct[graph.test_idx].mean():.2%} of {len(graph.test_idx):,} nodes")
    return float(correct[graph.test_idx].mean())


def argument_parser(description: str, steps: int = 200) -> argparse.ArgumentParser:
    parser = training.argument_parser(description, steps=steps)
    parser.add_argument("--data", type=Path, help="Cora's folder, if not a download")
    return parser


def train_and_test(graph: Graph, args: argparse.Namespace) -> float:
    values, rows, columns = normalised_edges(graph)
    adjacency, features, labels = ht.Variable("adjacency"), ht.Variable("features"), ht.Variable("labels")
    edges = ht.sparse_array(values, (rows, columns), [len(graph.labels)] * 2)
    feeds = {adjacency: edges, features: word_shares(graph), labels: known_labels(graph)}
    model = GCN(graph)
    logits = model(features, lambda x, weight: ht.csrmm_op(adjacency, x @ weight))
    loss = training_loss(logits, labels, graph)
    executor = training.make_executor({"train": [loss, model.minimize(loss)], "test": [logits]}, args)
    training.train(executor, args, args.steps, lambda rng: feeds)
    return report_accuracy(training.predict(executor, feeds), graph)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--runs", type=training.positive, default=1, help="each with the next seed")
    args = parser.parse_args()
    graph = ht.data.cora(args.data)
    accuracies = []
    for _ in range(args.runs):
        accuracies.append(train_and_test(graph, args))
        args.seed += 1
    if args.runs > 1:
        training.report(f"Mean accuracy: {np.mean(accuracies):.2%}, with a deviation of {np.std(accuracies):.2%}")


if __name__ == "__main__":
    training.run(main)
