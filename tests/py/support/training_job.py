"""A small training job that has every kind of state, for tests that a history can be repeated."""

import numpy as np

import hetu as ht
from helpers import assert_same_state, run

ROWS, BATCH, TABLE_ROWS = 80, 16, 11

SCHEDULES = {
    "step": lambda: ht.lr.StepScheduler(0.02, step_size=2, gamma=0.5),
    "multi-step": lambda: ht.lr.MultiStepScheduler(0.02, [1, 4], gamma=0.5),
    "exponential": lambda: ht.lr.ExponentialScheduler(0.02, gamma=0.8),
}


class TrainingJob:
    """Shuffled loaders, convolution, batch norm, dropout, an embedding, optimizer state and a schedule."""

    def __init__(self, ctx, seed=1, optimizer="AdamOptimizer", schedule="step", classes=3, **options):
        rng = np.random.default_rng(0)
        images, ids, labels = (
            ht.dataloader_op([ht.Dataloader(data, BATCH, "train", shuffle=True), ht.Dataloader(data, BATCH, "test")])
            for data in (
                rng.normal(size=(ROWS, 2, 16, 16)),
                rng.integers(TABLE_ROWS, size=ROWS),
                np.eye(classes)[rng.integers(classes, size=ROWS)],
            )
        )
        y = ht.conv2d_op(images, ht.init.he_normal((16, 2, 3, 3), name="kernel"), padding=1)
        y = ht.batch_normalization_op(y, ht.init.ones((16,), name="scale"), ht.init.zeros((16,), name="bias"), 0.1)
        y = ht.array_reshape_op(ht.max_pool2d_op(ht.relu_op(y), 2, 2, 0, 2), (-1, 1024))
        y = ht.matmul_op(ht.dropout_op(y, 0.8), ht.init.random_normal((1024, classes), stddev=0.02, name="weight"))
        y = y + ht.embedding_lookup_op(ht.init.random_normal((TABLE_ROWS, classes), name="table"), ids)
        loss = ht.reduce_mean_op(ht.softmaxcrossentropy_op(y, labels), 0)

        self.schedule = SCHEDULES[schedule]()
        train = getattr(ht.optim, optimizer)(self.schedule).minimize(loss)
        self.executor = ht.Executor({"train": [loss, train], "test": [loss]}, ctx=ctx, seed=seed, **options)

    def train(self, steps):
        """The training loss, test loss and learning rate of each step."""
        history = []
        for _ in range(steps):
            losses = [run(self.executor, name=name)[0].item() for name in ("train", "test")]
            self.schedule.step()
            history.append([*losses, self.schedule.get()])
        return history

    def assert_continues_like(self, other):
        """Hidden state shows in the steps that follow."""
        assert self.train(3) == other.train(3)
        assert_same_state(self.executor.state_dict(), other.executor.state_dict())
