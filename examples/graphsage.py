"""Trains GraphSAGE on Cora. A step sees a batch of nodes and a sample of their neighbours, never the whole graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import hetu as ht
import training
from gcn import argument_parser, report_accuracy, word_shares
from hetu import nn
from hetu.data import Graph

BATCH_SIZE = 32
FAN_OUT = 10


class Neighbours:
    def __init__(self, graph: Graph) -> None:
        # A node with no neighbour stands in for one.
        lonely = np.setdiff1d(np.arange(len(graph.labels)), graph.edge_index[0])
        sources, targets = np.hstack([graph.edge_index, [lonely, lonely]])
        self.targets, self.degrees = targets[np.argsort(sources, kind="stable")], np.bincount(sources)
        self.starts = np.cumsum(self.degrees) - self.degrees

    def with_sample(self, nodes: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Adds an axis, which has each node and then some of its neighbours."""
        nodes = nodes[..., None]
        picks = rng.integers(self.degrees[nodes], size=(*nodes.shape[:-1], FAN_OUT))
        return np.concatenate([nodes, self.targets[self.starts[nodes] + picks]], axis=-1)


class GraphSAGE(nn.Module):
    """Each layer reads a node's vector beside the mean of its neighbours'."""

    def __init__(self, graph: Graph, hidden: int = 32) -> None:
        self.features = nn.Parameter(word_shares(graph), trainable=False)
        self.first = nn.Sequential(nn.Dropout(0.5), nn.Linear(2 * graph.features.shape[1], hidden), nn.ReLU())
        self.second = nn.Sequential(nn.Dropout(0.5), nn.Linear(2 * hidden, graph.labels.max() + 1))

    def forward(self, tree: ht.Op) -> ht.Op:
        """`tree` holds ids, of shape (batch, 1 + FAN_OUT, 1 + FAN_OUT)."""
        own = ht.embedding_lookup_op(self.features, tree[..., 0])
        x = self.first(ht.concat_op(own, ht.embedding_bag_op(self.features, tree[..., 1:], mode="mean"), -1))
        return self.second(ht.concat_op(x[:, 0], ht.reduce_mean_op(x[:, 1:], 1), -1))


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    graph = ht.data.cora(args.data)
    neighbours = Neighbours(graph)
    tree, labels = ht.Variable("tree"), ht.Variable("labels")
    logits = GraphSAGE(graph)(tree)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, labels), 0)
    update = ht.optim.AdamOptimizer(0.01, l2reg=5e-4).minimize(loss)
    executor = training.make_executor({"train": [loss, update], "test": [logits]}, args)

    def feeds(nodes: NDArray[Any], rng: np.random.Generator) -> dict[ht.Op, NDArray[Any]]:
        return {tree: neighbours.with_sample(neighbours.with_sample(nodes, rng), rng), labels: graph.labels[nodes]}

    share = max(BATCH_SIZE // training.WORKERS, 1)
    training.train(executor, args, args.steps, lambda rng: feeds(rng.choice(graph.train_idx, share), rng))
    rng, parts = np.random.default_rng(0), np.array_split(np.arange(len(graph.labels)), len(graph.labels) // 128 + 1)
    report_accuracy(np.concatenate([training.predict(executor, feeds(part, rng)) for part in parts]), graph)


if __name__ == "__main__":
    training.run(main)
