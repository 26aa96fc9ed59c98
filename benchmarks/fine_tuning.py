"""Fine-tunes unmodified models from Hugging Face, by both of Hetu's routes and in PyTorch. It downloads 900 MB.

    python benchmarks/fine_tuning.py [MODEL ...] [--bf16] [--contenders torch,inductor,from_torch,backend]
    python benchmarks/fine_tuning.py --memory

Each contender trains with AdamW in a process of its own, on the same batches and without dropout. The first is the
reference for the losses. `backend` is torch.compile(backend="hetu"), which like `inductor` keeps PyTorch's optimizer.
A step's time is the mean over all batches, whose lengths differ for DistilBERT.
"""

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from typing import Any

import numpy as np

from harness import Process, Worker, fair_pytorch, load_libraries, memory_mb, time_in_turns

RATE = 2e-5
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = "smollm2", "smollm2-lora", "distilbert", "vit"

Batch = dict[str, Any]


def load(name: str) -> tuple[Any, list[Batch]]:
    import peft
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if name == "vit":
        model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
        return model, [{"pixel_values": torch.randn(4, 3, 224, 224), "labels": torch.randint(1000, (4,))}]
    if name == "distilbert":
        rates = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
        classifier = transformers.AutoModelForSequenceClassification
        batches = []
        for length in (41, 96, 67):
            mask = torch.arange(length) < torch.randint(length // 2, length + 1, (16, 1))
            ids = torch.randint(1000, 30000, mask.shape) * mask
            batches.append({"input_ids": ids, "attention_mask": mask.long(), "labels": torch.randint(2, (16,))})
        return classifier.from_pretrained("distilbert/distilbert-base-uncased", **rates), batches
    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32, use_cache=False)
    if name == "smollm2-lora":
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    ids = torch.randint(100, 40000, (2, 256))
    return model, [{"input_ids": ids, "labels": ids}]


def hetu_step(module: Any, example: Batch, bf16: bool) -> Callable[[Batch], float]:
    import hetu as ht

    nodes = {name: ht.Variable(name) for name in example}
    loss = ht.from_torch(module, kwargs=example)(**nodes).loss
    train = ht.optim.AdamWOptimizer(RATE, epsilon=1e-8, weight_decay=0.01).minimize(loss)
    executor = ht.Executor([loss, train], ctx=ht.cpu(0), amp="bf16" if bf16 else None)
    return lambda batch: float(executor.run(feed_dict={nodes[name]: batch[name] for name in nodes})[0])


def torch_step(module: Any, contender: str, bf16: bool) -> Callable[[Batch], float]:
    import torch

    optimizer = torch.optim.AdamW([weight for weight in module.parameters() if weight.requires_grad], RATE, fused=True)
    backend = {"backend": "hetu"}.get(contender, contender)
    forward = module.train() if contender == "torch" else torch.compile(module.train(), backend=backend)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = forward(**batch).loss
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


class FineTuning(Worker):
    def start(self, contender: str, name: str, bf16: bool) -> dict[str, Any]:
        for framework in ("torch", "hetu"):
            load_libraries(framework)
        module, batches = load(name)
        # Reading the weights makes them resident, if they are mapped from their file.
        weights_mb = sum(weight.nbytes + 0 * float(weight.detach().sum()) for weight in module.parameters()) / 2**20
        trained_mb = sum(weight.nbytes for weight in module.parameters() if weight.requires_grad) / 2**20
        imports_mb, began = memory_mb("VmRSS") - weights_mb, time.perf_counter()
        step = hetu_step(module, batches[0], bf16) if contender == "from_torch" else torch_step(module, contender, bf16)
        del module
        gc.collect()
        losses = [step(batches[0])]
        first_step = time.perf_counter() - began
        self.watch_memory()
        losses += [step(batch) for _, batch in zip(range(3), cycle([*batches[1:], batches[0]]), strict=False)]
        self.call = lambda: [step(batch) for batch in batches]
        extra_mb = memory_mb("VmHWM") - imports_mb - weights_mb - 3 * trained_mb
        return {"losses": losses, "first_step": first_step, "extra_mb": extra_mb, "batches": len(batches)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--contenders", default="torch,inductor,from_torch,backend")
    parser.add_argument("--bf16", action="store_true", help="autocast, and amp")
    parser.add_argument("--memory", action="store_true", help="runs PyTorch as it installs, as memory figures need")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    contenders = args.contenders.split(",")
    print(f"{'':26}{'ms/step':>9}{'first s':>9}{'+MB':>7}  losses")
    for name in args.models:
        with ExitStack() as stack:
            cache = {"TORCHINDUCTOR_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())}
            fair = {} if args.memory else stack.enter_context(fair_pytorch())
            processes = [
                stack.enter_context(Process(FineTuning, cache | ({} if each == "from_torch" else fair)))
                for each in contenders
            ]
            starts = [each.ask("start", who, name, args.bf16) for each, who in zip(processes, contenders, strict=True)]
            times = time_in_turns(processes, 0 if args.memory else args.rounds, 0)
        for contender, start, seconds in zip(contenders, starts, times, strict=True):
            agrees = np.allclose(start["losses"], starts[0]["losses"], 3e-2 if args.bf16 else 1e-3, 1e-4)
            step_ms = 1e3 * statistics.median(seconds or [0]) / start["batches"]
            figures = f"{step_ms:9.0f}{start['first_step']:9.1f}{start['extra_mb']:7.0f}"
            losses = " ".join(f"{loss:.4f}" for loss in start["losses"])
            print(f"{name:14}{contender:12}{figures}  {losses}{'' if agrees else ' DIFFER'}", flush=True)


if __name__ == "__main__":
    main()
