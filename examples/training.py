"""What the examples share: their common flags, and a training loop with a progress bar, checkpoints and a loss plot."""

import argparse
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import hetu as ht

# Under heturun, every worker runs the same script.
RANK, WORKERS = ht.get_rank_id(), ht.get_rank_size()

# The Executor's options for each.
PRECISIONS: dict[str, dict[str, Any]] = {
    "float32": {},
    "bf16": {"amp": "bf16"},
    "fp16": {"amp": "fp16"},
    "flex16": {"numerics": "flex16"},
}

_when_done = ExitStack()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def basic_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto", help="auto takes a GPU if it can")
    parser.add_argument("--seed", type=int, default=0, help="of everything that is random")
    return parser


def argument_parser(description: str, **lengths: int) -> argparse.ArgumentParser:
    """The flags of an example that trains. `lengths` has the default for --epochs or --steps."""
    parser = basic_parser(description)
    for name, default in lengths.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help="how long to train")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="of the arithmetic")
    parser.add_argument("--output", type=Path, default=Path("runs", Path(sys.argv[0]).stem), help="for what it writes")
    parser.add_argument("--save-every", type=positive, default=1000, help="the steps between checkpoints")
    return parser


def run(main: Callable[[], None]) -> None:
    """Calls `main`. Its checkpoints stay until it has returned, so a failure after training loses nothing."""
    try:
        main()
    except (ht.HetuError, OSError) as error:
        _when_done.pop_all()
        sys.exit(str(error))  # These name their cause, and need no traceback.
    _when_done.close()


def report(line: str) -> None:
    if RANK == 0:
        tqdm.write(line)


def device(args: argparse.Namespace) -> Any:
    return {"auto": None, "cpu": ht.cpu(0), "gpu": ht.gpu(ht.get_local_rank_id())}[args.device]


def make_executor(groups: Mapping[str, Sequence[ht.Op]], args: argparse.Namespace, **options: Any) -> ht.Executor:
    """Several workers average their gradients, unless `options` say otherwise."""
    if WORKERS > 1:
        options = {"comm_mode": "AllReduce"} | options
    return ht.Executor(groups, ctx=device(args), seed=args.seed, **PRECISIONS[args.precision], **options)


def batches(train: NDArray[Any], test: NDArray[Any], batch_size: int) -> ht.Op:
    """A node that yields rows for the group that runs. Workers share a training batch; each tests on all rows."""
    own = ht.Dataloader(train, max(batch_size // WORKERS, 1), "train", shuffle=True)
    return ht.dataloader_op([own, ht.Dataloader(test, 250, "test")])


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return max(rows // WORKERS // max(batch_size // WORKERS, 1), 1)


def predict(executor: ht.Executor, feeds: Mapping[Any, Any] | None = None) -> NDArray[Any]:
    """The first node of the group "test", for these feeds or for all rows of its loaders."""
    count = executor.get_batch_num("test") or 1
    return np.concatenate([executor.run("test", feed_dict=feeds)[0].asnumpy() for _ in range(count)])


def name_of_run(args: argparse.Namespace) -> str:
    """Only a run with the same settings may resume another."""
    free = "device", "output", "save_every", "export"
    settings = {name: value for name, value in vars(args).items() if name not in free}
    return f"{zlib.crc32(repr([settings, WORKERS]).encode()):08x}"


def train(
    executor: ht.Executor,
    args: argparse.Namespace,
    steps: int,
    feeds: Callable[[np.random.Generator], Mapping[Any, Any]] | None = None,
    after_step: Callable[[int, float], object] = lambda step, loss: None,
) -> float:
    """Runs the group "train", whose first node is the loss, and returns the seconds that the steps took.

    Ctrl-C or SIGTERM saves and exits, and the same command goes on from there. `feeds` gets a generator that depends
    only on the seed, the step and the rank, so a run that was resumed draws what an unbroken one would.
    """
    folder = args.output / f"unfinished-{name_of_run(args)}"
    with ht.Checkpoints(
        executor, folder, every=args.save_every, keep=2, background=True, on_interrupt=True
    ) as checkpoints:
        done, history = checkpoints.resume()
        if done:
            report(f"Resuming after step {done:,} from {folder}")
        losses, seconds = history.get("losses", []), float(history.get("seconds", 0))
        start = time.perf_counter() - seconds
        with tqdm(initial=done, total=steps, unit="step", disable=RANK > 0) as progress:
            for step in range(done + 1, steps + 1):
                fed = feeds(np.random.default_rng([args.seed % 2**64, step, RANK])) if feeds else {}
                losses.append(float(executor.run("train", feed_dict=fed)[0]))
                after_step(step, losses[-1])
                progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
                progress.update()
                seconds = time.perf_counter() - start
                history = {"losses": losses, "seconds": seconds}
                if checkpoints.after_step(step, history):
                    sys.exit(f"Stopped after step {step:,}. Run the same command again to go on")
        checkpoints.save(steps, history)
    executor.save_checkpoint(args.output / "final.safetensors")
    if RANK == 0:
        plot(losses, args.output / "loss.png")
        _when_done.callback(shutil.rmtree, folder)
    return seconds


def plot(losses: Sequence[float], path: Path) -> None:
    steps, window = np.arange(1, len(losses) + 1), max(len(losses) // 50, 1)
    axes = Figure(layout="constrained").subplots()
    axes.plot(steps, losses, color="lightsteelblue", linewidth=0.5)
    axes.plot(steps[window - 1 :], np.convolve(losses, np.ones(window) / window, "valid"))
    axes.set(xlabel="step", ylabel="training loss", title=Path(sys.argv[0]).name)
    axes.figure.savefig(path)
    report(f"The loss plot and the final checkpoint are in {path.parent}")
