"""Predicts clicks with a program in Paddle's style: train, average, evaluate, save, and load for inference."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import hetu as ht
from hetu import static

USERS, FEATURES, BATCH = 50, 8, 128


def batches(count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Made-up visits, in which each user has a taste for some features."""
    tastes, rng = np.random.default_rng(0).normal(0.5, 1, (USERS, FEATURES)), np.random.default_rng(seed)
    for _ in range(count):
        users, features = rng.integers(0, USERS, BATCH), rng.normal(size=(BATCH, FEATURES)).astype(np.float32)
        clicked = (tastes[users] * features).sum(axis=1) + rng.logistic(size=BATCH) > 0
        yield {"user": users, "features": features, "label": clicked.astype(np.int64)[:, None]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    steps = parser.parse_args().steps

    program, startup = static.Program(), static.Program()
    startup.random_seed = 1
    with static.program_guard(program, startup):
        user = static.data("user", [None], "int64")
        features = static.data("features", [None, FEATURES])
        label = static.data("label", [None, 1], "int64")
        taste = static.nn.embedding(user, [USERS, FEATURES], is_sparse=True)
        hidden = static.nn.fc(ht.concat_op(taste * features, features, axis=1), 32, activation="relu")
        logits = static.nn.fc(ht.dropout_op(hidden, 0.9), 2)
        probabilities = ht.softmax_op(logits)
        loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, label[:, 0]), [0])
        auc, _, auc_state = static.auc(probabilities, label)
        ht.optim.AdamOptimizer(0.02).minimize(loss)
        average = static.ExponentialMovingAverage(0.99)
        average.update()
    test_program = program.clone(for_test=True)

    executor = static.Executor()
    executor.run(startup)
    for step, feed in enumerate(batches(steps, seed=1)):
        loss_value, auc_value = executor.run(program, feed, [loss, auc])
        if step % 100 == 0:
            print(f"step {step:4}  loss {float(loss_value):.3f}  AUC so far {float(auc_value):.3f}")

    with average.apply(executor), tempfile.TemporaryDirectory() as folder:
        for state in auc_state:
            state.set_value(np.zeros(state.shape, state.dtype))
        for feed in batches(20, seed=2):
            expected, auc_value = executor.run(test_program, feed, [probabilities, auc])
        print(f"test AUC {float(auc_value):.3f}")

        prefix = Path(folder, "clicks")
        static.save_inference_model(prefix, [user, features], [probabilities], executor, program=program)
        with static.scope_guard(static.Scope()):
            loaded, feed_names, fetch_vars = static.load_inference_model(prefix, executor)
            (served,) = executor.run(loaded, {name: feed[name] for name in feed_names}, fetch_vars)
    print(f"the loaded model differs by {np.abs(served - expected).max():g}")


if __name__ == "__main__":
    main()
