"""Trains the GCN of gcn.py with the graph cut among workers: heturun -n 4 python gcn_15d.py --replication 2"""

import numpy as np

import hetu as ht
import training
from gcn import GCN, argument_parser, known_labels, normalised_edges, report_accuracy, training_loss, word_shares
from training import RANK, WORKERS


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--replication", type=training.positive, default=1, help="the workers that hold each node")
    args = parser.parse_args()
    copies = args.replication
    if WORKERS % copies**2:
        parser.error(f"the square of --replication must divide the count of workers, {WORKERS}")
    graph = ht.data.cora(args.data)

    # Workers form a grid. One row of it holds a block of nodes, and shares out the columns of their edges.
    nodes, (row, column) = len(graph.labels), divmod(RANK, copies)
    block = -(-nodes // (WORKERS // copies))
    span = block * WORKERS // copies**2
    own, reach = range(nodes)[row * block :][:block], range(nodes)[column * span :][:span]
    values, rows, columns = normalised_edges(graph)
    mine = np.isin(rows, own) & np.isin(columns, reach)
    indices = rows[mine] - own.start, columns[mine] - reach.start
    edges = ht.sparse_array(values[mine], indices, (len(own), len(reach)))

    # What differs between the workers is fed. Their variables are then equal, and one checkpoint serves them all.
    adjacency, features, labels = ht.Variable("adjacency"), ht.Variable("features"), ht.Variable("labels")
    feeds = {adjacency: edges, features: word_shares(graph)[own], labels: known_labels(graph)[own]}
    world = ht.wrapped_mpi_nccl_init()

    def convolve(x: ht.Op, weight: ht.Op) -> ht.Op:
        return ht.distgcn_15d_op(adjacency, x, weight, len(own), nodes, WORKERS, copies, comm=world)

    model = GCN(graph)
    logits = model(features, convolve)
    loss = training_loss(logits, labels, graph)
    whole_loss = ht.allreduceCommunicate_op(loss, world) / copies
    all_logits = ht.allreduceCommunicate_op(ht.pad_op(logits, [[own.start, nodes - own.stop], [0, 0]]), world)
    # The operator sums the weights' gradients itself, so there is no comm_mode.
    groups = {"train": [whole_loss, model.minimize(loss)], "test": [all_logits]}
    executor = training.make_executor(groups, args, comm_mode=None)
    training.train(executor, args, args.steps, lambda rng: feeds)
    report_accuracy(training.predict(executor, feeds), graph)


if __name__ == "__main__":
    training.run(main)
