"""A small click model that trains alike in one process and on the workers of a job."""

import numpy as np

import hetu as ht

ROWS, WIDTH, FIELDS, BATCH, STEPS = 61, 4, 3, 4, 6

OPTIMIZERS = {
    "sgd": lambda: ht.optim.SGDOptimizer(ht.lr.StepScheduler(0.5, 2, 0.5), l2reg=0.1),
    "momentum": lambda: ht.optim.MomentumOptimizer(0.2, 0.8, l2reg=0.01),
    "nesterov": lambda: ht.optim.MomentumOptimizer(0.2, 0.8, nesterov=True),
    "adagrad": lambda: ht.optim.AdaGradOptimizer(0.1, 0.1),
    "row_wise_adagrad": lambda: ht.optim.RowWiseAdaGradOptimizer(0.1, 0.1),
    "adam": lambda: ht.optim.AdamOptimizer(0.02, epsilon=1e-4, l2reg=0.01),
    "adamw": lambda: ht.optim.AdamWOptimizer(0.02, epsilon=1e-4, weight_decay=0.3),
}


def samples(workers, rank=None):
    """The ids and labels of one worker; or of all, so that each batch is the workers' batches end to end."""
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.3, (STEPS, workers, BATCH, FIELDS)) % ROWS
    labels = rng.random((STEPS, workers, BATCH, 1)).astype(np.float32)
    own = slice(None) if rank is None else rank
    return ids[:, own].reshape(-1, FIELDS), labels[:, own].reshape(-1, 1)


class Model:
    """Two tables, of which one has a padding row and is read twice, and a dense layer that starts from a value."""

    def __init__(self, optimizer, workers=1, rank=None, fed=False, shuffle=False, grouped=False, **options):
        self.data = samples(workers, rank)
        self.batch = len(self.data[0]) // STEPS
        self.ids, self.labels = (
            ht.Variable("input")
            if fed
            else ht.dataloader_op(
                [ht.Dataloader(data, self.batch, name, shuffle=shuffle) for name in ("train", "test")]
            )
            for data in self.data
        )
        self.fed = fed
        self.table = ht.init.random_normal((ROWS, WIDTH), stddev=0.5, name="table")
        wide = ht.Variable("wide", value=np.linspace(-1, 1, ROWS).reshape(ROWS, 1))
        self.weight = ht.Variable("weight", value=np.linspace(-1, 1, WIDTH).reshape(WIDTH, 1))
        bias = ht.init.constant((1,), 0.25, name="bias")
        rows = ht.reduce_sum_op(ht.embedding_lookup_op(self.table, self.ids, padding_idx=2), 1)
        rows = ht.tanh_op(rows + ht.embedding_bag_op(self.table, self.ids, mode="mean"))
        error = rows @ self.weight + bias + ht.embedding_bag_op(wide, self.ids) - self.labels
        self.loss = ht.reduce_mean_op(error * error, [0, 1])
        groups = [
            ht.optim.ParameterGroup([self.table], lr_scale=0.5, weight_decay=0.2),
            ht.optim.ParameterGroup([self.weight], learning_rate=0.01, l2reg=0.5),
        ]
        self.optimizer = OPTIMIZERS[optimizer]()
        train = self.optimizer.minimize(self.loss, groups=groups if grouped else ())
        self.executor = ht.Executor({"train": [self.loss, train], "test": [self.loss]}, **{"seed": 3} | options)

    def run(self, step, group="train"):
        batch = slice(step % STEPS * self.batch, (step % STEPS + 1) * self.batch)
        feeds = {self.ids: self.data[0][batch], self.labels: self.data[1][batch]} if self.fed else {}
        loss = float(self.executor.run(group, feed_dict=feeds)[0])
        if group == "train":
            self.optimizer.lr_sched.step()
        return loss

    def train(self, steps=range(STEPS)):
        """The losses of training, with an epoch of inference in the middle, and the state that it ends in."""
        losses = []
        for step in steps:
            losses.append(self.run(step))
            if step == 2:
                losses += [self.run(batch, "test") for batch in range(STEPS)]
        return losses, self.executor.state_dict()


def assert_same_state(actual, expected, label=""):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-4, atol=1e-5, err_msg=f"{label}: {name}")
