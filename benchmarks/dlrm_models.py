"""A DLRM of 26 tables in Hetu, and in PyTorch over FBGEMM's tables or TorchRec's.

The tables learn by row-wise AdaGrad, which is FBGEMM's fastest rule with state, and the MLPs by SGD.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import hetu as ht
from hetu import nn

Array = NDArray[Any]
Step = Callable[[int], float]  # trains on the batch of that number, and returns its loss

DENSE, TABLES, RATE, EPS = 13, 26, 0.01, 1e-8


@dataclass(frozen=True)
class Size:
    batch: int
    width: int
    most_rows: int
    bag: int  # the mean count of ids in a bag; with 1, each table has one id for each example
    bottom: tuple[int, ...]
    top: tuple[int, ...]

    @property
    def rows(self) -> list[int]:
        """From tens of rows to `most_rows`, as in Criteo's logs."""
        return [int(count) for count in np.geomspace(20, self.most_rows, TABLES)]

    @property
    def layers(self) -> list[list[int]]:
        return [[DENSE, *self.bottom, self.width], [self.width + TABLES * (TABLES + 1) // 2, *self.top, 1]]


SIZES = {
    "small": Size(256, 16, 100_000, 1, (64,), (128, 64)),
    "one-hot": Size(2048, 32, 2_000_000, 1, (128, 64), (256, 128)),
    "bags": Size(1024, 64, 1_000_000, 8, (256,), (256, 128)),
    "kaggle": Size(2048, 16, 5_000_000, 1, (512, 256, 64), (512, 256)),
    # No kernel was tuned on these.
    "other-1": Size(700, 24, 300_000, 3, (96,), (200, 72)),
    "other-2": Size(3000, 48, 1_500_000, 1, (160,), (320,)),
    "other-3": Size(400, 128, 400_000, 20, (300,), (400, 100)),
}


@dataclass
class Batch:
    dense: Array
    labels: Array
    ids: list[Array]
    lengths: Array  # (tables, examples)


def make_batches(size: Size, count: int, seed: int) -> list[Batch]:
    """An id's frequency falls with its rank, by Zipf's law."""
    rng, batches = np.random.default_rng(seed), []
    for _ in range(count):
        lengths = rng.integers(1, 2 * size.bag, (TABLES, size.batch))
        ranks = [rows ** rng.random(own.sum()) for rows, own in zip(size.rows, lengths, strict=True)]
        ids = [each.astype(np.int64) * 1_000_003 % rows for each, rows in zip(ranks, size.rows, strict=True)]
        dense = rng.standard_normal((size.batch, DENSE), np.float32)
        batches.append(Batch(dense, (dense[:, :1] > 0.5).astype(np.float32), ids, lengths))
    return batches


def starts_of(lengths: Array) -> Array:
    return np.asarray(np.cumsum(lengths) - lengths)


def mlp(layers: Any, widths: Sequence[int], ends_in_relu: bool) -> Any:
    parts = [part for pair in itertools.pairwise(widths) for part in (layers.Linear(*pair), layers.ReLU())]
    return layers.Sequential(*(parts if ends_in_relu else parts[:-1]))


class HetuModel(nn.Module):
    """With `keys`, the ids are any integers: "hashed" into the tables, or the keys of "dynamic" ones."""

    def __init__(self, size: Size, keys: str | None = None) -> None:
        self.size, self.keys = size, keys
        self.bottom, self.top = mlp(nn, size.layers[0], True), mlp(nn, size.layers[1], False)
        self.tables = nn.ModuleList(
            nn.DynamicEmbedding(size.width) if keys == "dynamic" else nn.Embedding(rows, size.width)
            for rows in size.rows
        )

    def forward(self, dense: ht.Op, bags: Sequence[Sequence[ht.Op]]) -> ht.Op:
        features = [self.bottom(dense)]
        for table, rows, (ids, *offsets) in zip(self.tables, self.size.rows, bags, strict=True):
            ids = ht.hash_ids_op(ids, rows) if self.keys == "hashed" else ids
            features.append(ht.embedding_bag_op(table.weight, ids, offsets[0]) if offsets else table(ids))
        stacked = ht.concatenate_op(features, 1).reshape(-1, len(features), self.size.width)
        pairs = ht.tril_lookup_op(ht.batch_matmul_op(stacked, stacked, trans_B=True), -1)
        logits: ht.Op = self.top(ht.concatenate_op([features[0], pairs], 1))
        return logits

    def executor(self, dense: ht.Op, labels: ht.Op, bags: Sequence[Sequence[ht.Op]], **options: Any) -> ht.Executor:
        loss = ht.binarycrossentropy_op(ht.sigmoid_op(self(dense, bags)), labels).mean()
        sparse = ht.optim.RowWiseAdaGradOptimizer(RATE, eps=EPS).minimize(loss, self.tables.parameters())
        rest = ht.optim.SGDOptimizer(RATE).minimize(loss, [*self.bottom.parameters(), *self.top.parameters()])
        return ht.Executor([loss, sparse, rest], seed=0, ctx=ht.cpu(0), **options)


def columns_of(size: Size, batch: Batch) -> list[Array]:
    bags = [(ids, starts_of(own))[: 1 + (size.bag > 1)] for ids, own in zip(batch.ids, batch.lengths, strict=True)]
    return [batch.dense, batch.labels, *itertools.chain(*bags)]


def executor_for(model: HetuModel, inputs: Sequence[ht.Op], **options: Any) -> ht.Executor:
    parts = (len(inputs) - 2) // TABLES
    bags = [inputs[i : i + parts] for i in range(2, len(inputs), parts)]
    return model.executor(inputs[0], inputs[1], bags, **options)


def hetu_fed(size: Size, batches: Sequence[Batch], keys: str | None = None) -> tuple[ht.Executor, Step]:
    columns = [columns_of(size, batch) for batch in batches]
    inputs = [ht.Variable(f"input{i}") for i in range(len(columns[0]))]
    executor, feeds = executor_for(HetuModel(size, keys), inputs), [dict(zip(inputs, c, strict=True)) for c in columns]
    return executor, lambda i: float(executor.run(feed_dict=feeds[i % len(feeds)], convert_to_numpy_ret_vals=True)[0])


def hetu_streamed(size: Size, batches: Sequence[Batch], comm_mode: str) -> Step:
    """From an iterable, so that it knows the next batch's ids, as TorchRec does."""
    columns = [tuple(columns_of(size, batch)) for batch in batches]
    executor = executor_for(HetuModel(size), ht.iterable_op(columns, len(columns[0])), comm_mode=comm_mode)
    return lambda _: float(executor.run(convert_to_numpy_ret_vals=True)[0])


class TorchDense(torch.nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.bottom, self.top = mlp(torch.nn, size.layers[0], True), mlp(torch.nn, size.layers[1], False)
        rows, columns = torch.tril_indices(TABLES + 1, TABLES + 1, -1)
        self.pairs = rows * (TABLES + 1) + columns

    def forward(self, dense: Any, pooled: Any, labels: Any) -> Any:
        first = self.bottom(dense)
        stacked = torch.cat([first, pooled], 1).view(len(first), TABLES + 1, -1)
        pairs = torch.bmm(stacked, stacked.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        return torch.nn.functional.binary_cross_entropy_with_logits(self.top(torch.cat([first, pairs], 1)), labels)


def torch_step(loss_of: Callable[[int], Any], parameters: Any) -> Step:
    optimizer = torch.optim.SGD(parameters, RATE, fused=True)

    def step(i: int) -> float:
        optimizer.zero_grad()
        (loss := loss_of(i)).backward()
        optimizer.step()
        return float(loss.item())

    return step


def fbgemm(size: Size, batches: Sequence[Batch], weights: dict[str, Array]) -> Step:
    """It starts from the `weights` of a HetuModel."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched

    specs = [(rows, size.width, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU) for rows in size.rows]
    tables = batched.SplitTableBatchedEmbeddingBagsCodegen(
        specs, optimizer=batched.OptimType.EXACT_ROWWISE_ADAGRAD, learning_rate=RATE, eps=EPS
    )
    for number, table in enumerate(tables.split_embedding_weights()):
        table.copy_(torch.from_numpy(weights.pop(f"tables.{number}.weight")))
    rest = TorchDense(size)
    rest.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    arrays = [(b.dense, np.concatenate(b.ids), np.cumsum([0, *b.lengths.flat]), b.labels) for b in batches]
    tensors = [[torch.from_numpy(array) for array in batch] for batch in arrays]

    def loss_of(i: int) -> Any:
        dense, ids, offsets, labels = tensors[i % len(tensors)]
        return rest(dense, tables(ids, offsets), labels)

    return torch_step(loss_of, rest.parameters())


def torchrec_sharded(size: Size, batches: Sequence[Batch]) -> Step:
    """Its planner shards the tables. The next batch's ids travel while this one computes."""
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward

    names = [f"field{number}" for number in range(TABLES)]
    configs = [
        torchrec.EmbeddingBagConfig(rows, size.width, name, feature_names=[name])
        for rows, name in zip(size.rows, names, strict=True)
    ]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, bags.parameters(), {"lr": RATE, "eps": EPS})
    sharder = torchrec.distributed.embeddingbag.EmbeddingBagCollectionSharder()
    constraint = torchrec.distributed.planner.ParameterConstraints(["table_wise"], ["fused"])
    planner = torchrec.distributed.planner.EmbeddingShardingPlanner(
        torchrec.distributed.planner.Topology(torch.distributed.get_world_size(), "cpu"),
        size.batch,
        constraints=dict.fromkeys(names, constraint),
    )
    plan = planner.collective_plan(bags, [sharder], torch.distributed.group.WORLD)
    tables = torchrec.distributed.DistributedModelParallel(bags, plan=plan, sharders=[sharder]).module
    rest = torch.nn.parallel.DistributedDataParallel(TorchDense(size), gradient_as_bucket_view=True, static_graph=True)
    arrays = [(b.dense, np.concatenate(b.ids), b.lengths.ravel().astype(np.int32), b.labels) for b in batches]
    tensors = [[torch.from_numpy(array) for array in batch] for batch in arrays]
    features = [torchrec.KeyedJaggedTensor(names, ids, lengths=lengths) for _, ids, lengths, _ in tensors]

    def send_ids(i: int) -> tuple[Any, Any]:
        context = tables.create_context()
        return context, tables.input_dist(context, features[i % len(features)]).wait()

    ahead = [send_ids(0)]

    def loss_of(i: int) -> Any:
        context, ids = ahead.pop()
        pooled = tables.compute_and_output_dist(context, ids.wait()).wait().values()
        ahead.append(send_ids(i + 1))
        dense, _, _, labels = tensors[i % len(tensors)]
        return rest(dense, pooled, labels)

    return torch_step(loss_of, rest.parameters())
