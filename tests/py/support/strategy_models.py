"""Models that are written for one process, and a loop that trains them with any `parallel`."""

import numpy as np

import hetu as ht
from hetu import nn

VOCABULARY, WIDTH, LENGTH = 61, 32, 8


class Block(nn.Module):
    def __init__(self, experts, batch_first):
        self.first, self.second = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 4, dropout=0.1, batch_first=batch_first)
        self.dropout = nn.Dropout(0.1)
        self.experts = nn.MixtureOfExperts(WIDTH, 24, experts) if experts else None
        self.mlp = None if experts else nn.Sequential(nn.Linear(WIDTH, 64), nn.GELU(), nn.Linear(64, WIDTH))

    def forward(self, x, penalties):
        h = self.first(x)
        x = x + self.dropout(self.attention(h, h, h, is_causal=True)[0])
        if self.mlp is not None:
            return x + self.mlp(self.second(x))
        y, balance = self.experts(self.second(x))
        penalties.append(balance)
        return x + y


def transformer(experts=0, tied=True, batch_first=True):
    ids, targets = ht.Variable("ids"), ht.Variable("targets")
    embedding, penalties = nn.Embedding(VOCABULARY, WIDTH), []
    positions = ht.init.random_normal((LENGTH, WIDTH) if batch_first else (LENGTH, 1, WIDTH), name="positions")
    x = embedding(ids) * 0.3 + positions
    for _ in range(4):
        x = Block(experts, batch_first)(x, penalties)
    x = nn.LayerNorm(WIDTH)(x)
    logits = (x @ embedding.weight.T) * 0.2 if tied else nn.Linear(WIDTH, VOCABULARY)(x)
    loss = ht.softmaxcrossentropy_sparse_op(logits, targets).mean() + 0.01 * sum(penalties)

    def feeds(rng, rows):
        shape = (rows, LENGTH) if batch_first else (LENGTH, rows)
        return {ids: rng.integers(0, VOCABULARY, shape), targets: rng.integers(-1, VOCABULARY, shape)}

    return loss, logits, feeds


def ranker():
    """Bags of ids, and attention with a learned bias."""
    ids, weights, labels = ht.Variable("ids"), ht.Variable("weights"), ht.Variable("labels")
    table = ht.init.random_normal((20 * VOCABULARY, WIDTH), name="table")
    x = ht.embedding_bag_op(table, ids, mode="mean", padding_idx=0) + ht.embedding_bag_op(table, ids, weights=weights)
    bias = ht.init.random_normal((1, 4, LENGTH, LENGTH), name="bias")
    for _ in range(4):
        q, k, v = (nn.Linear(WIDTH, WIDTH)(x).reshape(-1, LENGTH, 4, WIDTH // 4).swapaxes(1, 2) for _ in range(3))
        heads = ht.attention_op(q, k, v, mask=bias, keep_prob=0.9)
        x = x + nn.Linear(WIDTH, WIDTH)(heads.swapaxes(1, 2).reshape(-1, LENGTH, WIDTH))
    logits = nn.Linear(WIDTH, 5)(x.mean(1))

    def feeds(rng, rows):
        shape = rows, LENGTH, 3
        return {ids: 150 * rng.integers(0, 9, shape), weights: rng.random(shape), labels: rng.integers(0, 5, rows)}

    return ht.softmaxcrossentropy_sparse_op(logits, labels).mean(), logits, feeds


def resnet():
    images, labels = ht.Variable("images"), ht.Variable("labels")

    def layer(channels_in, channels):
        return nn.Sequential(nn.Conv2d(channels_in, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels))

    x = nn.MaxPool2d(2)(ht.relu_op(layer(3, 8)(images)))
    for _ in range(3):
        x = ht.silu_op(x + layer(12, 8)(ht.silu_op(layer(8, 12)(x))))
    logits = nn.Linear(8, 5)(x.mean((2, 3)))

    def feeds(rng, rows):
        return {images: rng.standard_normal((rows, 3, 8, 8)), labels: rng.integers(0, 5, rows)}

    return ht.softmaxcrossentropy_sparse_op(logits, labels).mean(), logits, feeds


def llama():
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 8, "num_key_value_heads": 4}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=4, tie_word_embeddings=True, **sizes)
    example = torch.randint(VOCABULARY, (2, LENGTH))
    arguments = {"input_ids": example, "labels": example, "attention_mask": torch.ones_like(example)}
    nodes = {name: ht.Variable(name) for name in arguments}
    output = ht.from_torch(transformers.LlamaForCausalLM(config), kwargs=arguments)(**nodes)

    def feeds(rng, rows):
        ids = rng.integers(0, VOCABULARY, (rows, LENGTH))
        mask = np.arange(LENGTH) < rng.integers(3, LENGTH + 1, (rows, 1))
        return dict(zip(nodes.values(), (ids, np.where(mask, ids, -100), mask.astype(np.int64)), strict=True))

    return output.loss, output.logits, feeds


MODELS = {
    "transformer": transformer,
    "untied": lambda: transformer(tied=False, batch_first=False),
    "experts": lambda: transformer(experts=4),
    "ranker": ranker,
    "resnet": resnet,
    "llama": llama,
}


class Training:
    def __init__(self, model):
        self.loss, self.output, self.feeds = MODELS[model]()
        self.step = ht.optim.AdamWOptimizer(0.01, epsilon=1e-3).minimize(self.loss, clip_norm=1.0)
        self.groups = {"train": [self.loss, self.step.grad_norm, self.step], "test": [self.loss, self.output]}

    def executor(self, parallel, device="cpu", **options):
        return ht.Executor(self.groups, ctx=getattr(ht, device)(0), seed=3, parallel=parallel, **options)

    def run(self, executor, name, seed, rows):
        fed = self.feeds(np.random.default_rng(seed), rows)
        values = executor.run(name, feed_dict=fed, convert_to_numpy_ret_vals=True)
        return np.concatenate([value.ravel() for value in values if value is not None])

    def outcome(self, parallel, **options):
        """It evaluates before and after, and has batches that the workers cannot share evenly, or at all."""
        executor = self.executor(parallel, **options)
        runs = [("test", 8), ("train", 16), ("train", 16), ("train", 7), ("train", 10), ("test", 1), ("test", 8)]
        values = [self.run(executor, name, seed, rows) for seed, (name, rows) in enumerate(runs)]
        return np.concatenate(values), executor.state_dict()
