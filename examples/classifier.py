"""Trains and tests any classifier of images."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hetu as ht
import training
from hetu.data import Images

BATCH_SIZE = 64


def argument_parser(description: str, epochs: int) -> argparse.ArgumentParser:
    parser = training.argument_parser(description, epochs=epochs)
    parser.add_argument("--export", type=Path, help="a model file to write, which maps pixels to logits")
    return parser


def train_and_test(
    model: Callable[[ht.Op], ht.Op],
    train: Images,
    test: Images,
    args: argparse.Namespace,
    classes: int = 10,
    rate: float = 0.002,
    prepare: Callable[[ht.Executor], object] = lambda executor: None,
) -> None:
    """`model` maps pixels from 0 to 255 to logits. Trains, and only then looks at the test set."""
    images = training.batches(train.images, test.images, BATCH_SIZE)
    logits = model(images)
    labels = ht.one_hot_op(training.batches(train.labels, test.labels, BATCH_SIZE), classes)
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_op(logits, labels), 0)
    schedule = ht.lr.ExponentialScheduler(rate, gamma=0.1 ** (1 / args.epochs))
    update = ht.optim.AdamOptimizer(schedule).minimize(loss)
    executor = training.make_executor({"train": [loss, update], "test": [logits]}, args)
    prepare(executor)

    epoch = training.steps_per_epoch(len(train.labels), BATCH_SIZE)

    def lower_the_rate(step: int, loss: float) -> None:
        if step % epoch == 0:
            schedule.step()

    seconds = training.train(executor, args, args.epochs * epoch, after_step=lower_the_rate)
    seen = args.epochs * epoch * min(BATCH_SIZE, len(train.labels))
    training.report(f"Trained for {seconds:.1f} s, at {seen / seconds:,.0f} images a second")
    accuracy = np.mean(training.predict(executor).argmax(axis=1) == test.labels)
    training.report(f"Held-out accuracy: {accuracy:.2%} of {len(test.labels):,} images")
    if args.export:
        executor.export(args.export, [images], [logits])
