"""Trains a GPT on the characters of a text, logs to TensorBoard, and writes a sample."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tensorboardX import SummaryWriter

import hetu as ht
import training
from gpt import GPT, Size


def main() -> None:
    parser = training.argument_parser(__doc__, steps=2000)
    parser.add_argument("--data", type=Path, help="a text file, or Tiny Shakespeare's folder, if not a download")
    # These sizes, and the optimizer's settings, are nanoGPT's for a CPU.
    for name, default in {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch-size": 12}.items():
        parser.add_argument(f"--{name}", type=training.positive, default=default, help="a size")
    parser.add_argument("--sample", type=training.positive, default=300, help="the characters to write")
    args = parser.parse_args()
    if args.width % args.heads:
        parser.error("--heads must divide --width")

    is_file = args.data and args.data.is_file()
    text = args.data.read_text("utf-8-sig", "replace") if is_file else ht.data.tiny_shakespeare(args.data)
    if len(text) // 10 <= args.context:
        sys.exit(f"The last tenth of the text is held out, and must be longer than the context of {args.context}")
    alphabet, ids = np.unique(np.frombuffer(text.encode("utf-32-le"), np.uint32), return_inverse=True)
    train, held_out = (sliding_window_view(part, args.context + 1) for part in np.split(ids, [len(ids) * 9 // 10]))

    model = GPT(Size(len(alphabet), args.context, args.layers, args.heads, args.width))
    windows = ht.Variable("windows")
    logits = model(windows[:, :-1], ht.arange_op(0, args.context))
    losses = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, windows[:, 1:]), 1)
    loss = ht.reduce_mean_op(losses, 0)
    schedule = ht.lr.CosineScheduler(1e-3, args.steps, warmup_steps=args.steps // 20, ending=1e-4)
    vectors = ht.optim.ParameterGroup([p for p in model.parameters() if len(p.shape or ()) == 1], weight_decay=0)
    optimizer = ht.optim.AdamWOptimizer(schedule, beta2=0.99, weight_decay=0.1)
    update = optimizer.minimize(loss, clip_norm=1, groups=[vectors])
    executor = training.make_executor({"train": [loss, update], "test": [losses]}, args)

    def validation_loss(stride: int) -> float:
        parts = np.array_split(held_out[::stride], len(held_out) // stride // 64 + 1)
        return float(np.concatenate([training.predict(executor, {windows: part}) for part in parts]).mean())

    def random_windows(rng: np.random.Generator) -> dict[ht.Op, NDArray[Any]]:
        return {windows: train[rng.integers(len(train), size=max(args.batch_size // training.WORKERS, 1))]}

    logs = args.output / "tensorboard"
    with SummaryWriter(str(logs / training.name_of_run(args)), write_to_disk=training.RANK == 0) as board:

        def after_step(step: int, loss: float) -> None:
            schedule.step()
            board.add_scalar("loss/train", loss, step)
            if step % 250 == 0:
                board.add_scalar("loss/validation", validation_loss(stride=16 * args.context), step)

        training.train(executor, args, args.steps, random_windows, after_step)
    training.report(f"To see the curves: pip install tensorboard; tensorboard --logdir {logs}")
    training.report(f"Validation loss: {validation_loss(stride=args.context):.4f} nats a character")

    decoder = ht.generation.from_graph(model.body, model.head, executor, args.context)
    sample = [int(ids[0])]
    while (missing := args.sample + 1 - len(sample)) > 0 and args.context > 1:
        # Once the context is full, it goes on from the later half of it.
        seed = args.seed + len(sample)
        sample += decoder.generate(sample[-(args.context // 2) :], missing, temperature=0.8, seed=seed)
    training.report("".join(chr(alphabet[token]) for token in sample))


if __name__ == "__main__":
    training.run(main)
