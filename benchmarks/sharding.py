"""What `parallel=` costs and saves. Each command starts the jobs that it needs, with one thread for each rank.

python benchmarks/sharding.py memory    each strategy's peak and bytes sent, beside what ht.explain says
python benchmarks/sharding.py fsdp      zero=3 beside PyTorch's FSDP2 over Gloo
python benchmarks/sharding.py auto      what "auto" chooses, beside all strategies as they are timed
python benchmarks/sharding.py plans     Llama 3 on clusters of H100s, as a build with CUDA plans it anywhere
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import hetu as ht
from harness import fair_pytorch, memory_mb
from hetu import Parallel, nn
from large_models import BottleneckResNet, Llama, LlamaSize

MIB = 2**20
WIDE = (10, 2048, 32)  # Layers, width and rows: 160 MiB of weights.
SMALL_LLAMA = LlamaSize(4096, 128, 4, 8, 512, 4, 1408)


@dataclass
class Step:
    nodes: list[ht.Op]
    feeds: dict[ht.Op, Any]

    def start(self, parallel: Parallel | str | None, **options: Any) -> tuple[ht.Executor, Callable[[], float]]:
        executor = ht.Executor(self.nodes, ctx=ht.cpu(0), seed=0, parallel=parallel, **options)
        return executor, lambda: float(executor.run(feed_dict=self.feeds)[0])


def training(loss: ht.Op, feeds: dict[ht.Op, Any]) -> Step:
    return Step([loss, ht.optim.AdamWOptimizer(1e-4).minimize(loss)], feeds)


def wide() -> Step:
    layers, width, rows = WIDE
    x = ht.Variable("x")
    model = nn.Sequential(*(each for _ in range(layers) for each in (nn.Linear(width, width), nn.ReLU())))
    return training(ht.square_op(model(x) - x).mean(), {x: np.random.default_rng(0).random((rows, width), np.float32)})


def llama(size: LlamaSize = SMALL_LLAMA, rows: int = 8) -> Step:
    ids, targets = ht.Variable("ids"), ht.Variable("targets")
    tokens = np.random.default_rng(0).integers(0, size.vocabulary, (2, rows, size.context))
    loss = ht.softmaxcrossentropy_sparse_op(Llama(size)(ids), targets).mean()
    return training(loss, {ids: tokens[0], targets: tokens[1]})


def resnet() -> Step:
    images, labels = ht.Variable("images"), ht.Variable("labels")
    logits = BottleneckResNet([1, 1, 1, 1], [32, 64, 128, 256], 10)(images)
    pixels = np.random.default_rng(0).random((32, 3, 64, 64), np.float32)
    loss = ht.softmaxcrossentropy_sparse_op(logits, labels).mean()
    return training(loss, {images: pixels, labels: np.arange(32) % 10})


MODELS: dict[str, Callable[[], Step]] = {"wide": wide, "llama": llama, "resnet": resnet}


def say(text: str) -> None:
    if ht.get_rank_id() == 0:
        print(text, flush=True)


def of_all_ranks(*numbers: float) -> Any:
    """A row for each rank."""
    own = ht.Variable("own")
    executor = ht.Executor([ht.allgatherCommunicate_op(own)], ctx=ht.cpu(0))
    return executor.run(feed_dict={own: [numbers]}, convert_to_numpy_ret_vals=True)[0]


def seconds_in_turns(steps: list[Callable[[], float]], rounds: int = 5) -> list[float]:
    times: list[list[float]] = [[] for _ in steps]
    for _, (step, own) in itertools.product(range(rounds), zip(steps, times, strict=True)):
        step()
        start = time.perf_counter()
        step()
        step()
        own.append((time.perf_counter() - start) / 2)
    return list(of_all_ranks(*map(statistics.median, times)).max(0))


def memory(model: str, strategy: str) -> None:
    parallel = Parallel(**{name: int(value) for name, value in (each.split("=") for each in strategy.split(","))})
    step = MODELS[model]()
    ht.cuda_available()
    of_all_ranks(0)
    before = memory_mb("VmRSS")
    executor, run = step.start(parallel)
    (seconds,) = seconds_in_turns([run], 2)
    peak = memory_mb("VmHWM") - before
    planned = ht.explain(step.nodes, step.feeds, ht.get_rank_size(), ht.get_rank_id(), ctx=ht.cpu(0), parallel=parallel)
    assert planned.bytes_sent == executor.explain(feed_dict=step.feeds).bytes_sent
    most = of_all_ranks(peak, planned.peak_bytes / MIB, planned.bytes_sent / MIB).max(0)
    say(f"{model:7}{ht.get_rank_size()} {strategy:20}{most[0]:8.0f}{most[1]:10.0f}{most[2]:9.1f}{1e3 * seconds:8.0f}")


def fsdp() -> None:
    import torch
    from torch.distributed.fsdp import fully_shard

    from replicas import join_torch

    join_torch("cpu")
    layers, width, rows = WIDE
    blocks = [torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.ReLU()) for _ in range(layers)]
    model = torch.nn.Sequential(*blocks)
    for module in [*blocks, model]:
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    x = torch.rand(rows // ht.get_rank_size(), width)

    def theirs() -> float:
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    hetu, pytorch = seconds_in_turns([wide().start(Parallel(zero=3))[1], theirs], 7)
    say(f"Hetu {1e3 * hetu:.0f} ms, FSDP2 {1e3 * pytorch:.0f} ms: {pytorch / hetu:.2f} times as fast")
    torch.distributed.destroy_process_group()


def auto(model: str) -> None:
    step, ranks = MODELS[model](), ht.get_rank_size()
    strategies = [Parallel(zero=zero, micro_batches=count) for zero in (0, 1, 3) for count in (1, 2)]
    strategies += [Parallel(tensor=ranks), Parallel(context=ranks, zero=1)]
    strategies += [Parallel(pipeline=ranks, micro_batches=count) for count in (2, 4, 8)]

    def peak_of(parallel: Parallel) -> int:
        plans = (
            ht.explain(step.nodes, step.feeds, ranks, rank, ctx=ht.cpu(0), parallel=parallel) for rank in range(ranks)
        )
        return max(plan.peak_bytes for plan in plans)

    choices: list[Parallel | str] = ["auto", *strategies]
    for limit in (None, int(0.65 * peak_of(Parallel()))):
        runs = {}
        for parallel in choices:
            try:
                executor, run = step.start(parallel, memory_limit=limit)
                run()
                runs["auto" if parallel == "auto" else repr(parallel)] = run, executor.explain(feed_dict=step.feeds)
            except ht.HetuError:
                continue
        times = dict(zip(runs, seconds_in_turns([run for run, _ in runs.values()]), strict=True))
        say(f"{model}, memory_limit={limit}: auto takes {times['auto'] / min(times.values()):.2f} of the best time")
        for name, (_, plan) in runs.items():
            chosen = f"auto: {plan.parallel}" if name == "auto" else name
            say(f"  {chosen:50}{1e3 * times[name]:7.0f} ms, estimated {1e3 * plan.seconds:.0f}")


def plans() -> None:
    small, large = LlamaSize(128256, 8192, 32, 32, 4096, 8, 14336), LlamaSize(128256, 8192, 80, 64, 8192, 8, 28672)
    for name, size, ranks, rows, published in [
        ("8B", small, 8, 16, Parallel(zero=3)),
        ("8B", small, 128, 256, Parallel(zero=3)),
        ("70B", large, 1024, 1024, Parallel(tensor=8, pipeline=8, zero=1, micro_batches=64)),
        ("70B", large, 256, 512, Parallel(tensor=8, zero=3, micro_batches=16)),
    ]:
        step = llama(size, rows)
        for parallel in (published, "auto"):
            start = time.perf_counter()
            plan = ht.explain(
                step.nodes, step.feeds, ranks, ctx=ht.gpu(0), amp="bf16", parallel=parallel, cluster=ht.Cluster()
            )
            figures = (
                f"{plan.peak_bytes / 2**30:.0f} GiB, {rows * size.context / ranks / plan.seconds:.0f} tokens/s a GPU"
            )
            cost = f"planned in {time.perf_counter() - start:.1f} s, by now within {memory_mb('VmHWM'):.0f} MiB"
            print(f"{name} on {ranks}, {'auto: ' * (parallel == 'auto')}{plan.parallel}: {figures}; {cost}", flush=True)


def start_job(ranks: int, *arguments: str, environment: dict[str, str] | None = None) -> None:
    command = [sys.executable, "-m", "hetu.heturun", "-n", str(ranks), sys.executable, __file__, "--worker", *arguments]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["memory", "fsdp", "auto", "plans"])
    parser.add_argument("arguments", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker or options.command == "plans":
        globals()[options.command](*options.arguments)
    elif options.command == "memory":
        print(f"{'':33}{'peak MiB':>8}{'explained':>10}{'sent MiB':>9}{'ms':>8}", flush=True)
        on_two = ["zero=0", "zero=1", "zero=3", "tensor=2", "pipeline=2"]
        jobs = [(1, "wide", "zero=0"), *((2, "wide", each) for each in on_two), (4, "wide", "zero=3")]
        for ranks, *arguments in [*jobs, *((2, "llama", each) for each in [*on_two, "context=2"])]:
            start_job(ranks, "memory", *arguments)
    elif options.command == "fsdp":
        with fair_pytorch() as fair:
            start_job(2, "fsdp", environment=fair)
    else:
        for model in MODELS:
            start_job(2, "auto", model)


if __name__ == "__main__":
    main()
