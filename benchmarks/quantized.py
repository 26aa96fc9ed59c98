"""Narrow weights outside generation. It downloads 400 MB.

    python benchmarks/quantized.py [onnx] [lora]

`onnx` times the public int8 MiniLM beside ONNX Runtime. `lora` measures the memory of LoRA on SmolLM2-135M: over 4-bit
weights in Hetu, and over bf16 weights in PyTorch.
"""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fine_tuning import LANGUAGE_MODEL
from harness import Process, Worker, load_libraries, memory_mb
from rounds import take_turns, time_ratio

ENCODER = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
ENCODER_SIZES = (1, 16), (1, 128), (32, 128)
LORA_BATCH, LORA_STEPS, LORA_RATE = (2, 256), 8, 1e-3
MEMORY_LIMIT = 224 << 20


def compare_encoders() -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    import hetu as ht

    path, options = hf_hub_download(*ENCODER), onnxruntime.SessionOptions()
    options.intra_op_num_threads = ht.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = ht.onnx.import_model(path)
    executor = ht.Executor(list(model.outputs.values()), ctx=ht.cpu())
    print("| Batch x tokens | Hetu, ms | ONNX Runtime, ms | Speed | Least cosine |")
    for shape in ENCODER_SIZES:
        ids = np.random.default_rng(0).integers(1000, 20000, shape)
        arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feeds = {model.inputs[name]: array for name, array in arrays.items()}
        runs: list[Callable[..., Any]] = [
            lambda feeds=feeds: executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[0],
            lambda arrays=arrays: session.run(None, arrays)[0],
        ]
        first, second = (
            vectors / np.linalg.norm(vectors, axis=1)[:, None] for vectors in (run().mean(1) for run in runs)
        )
        ours, theirs = take_turns(runs, seconds=0.4)
        times = f"{1e3 * statistics.median(ours):.2f} | {1e3 * statistics.median(theirs):.2f}"
        cosine = (first * second).sum(1).min()
        print(f"| {shape[0]} x {shape[1]} | {times} | {time_ratio(theirs, ours):.2f} | {cosine:.4f} |")


class LoraTrainer(Worker):
    def train(self, framework: str, recomputes: bool) -> tuple[float, float, list[float]]:
        """The peak in MB of the steps, above the imports and so with the weights; a step's seconds; and the losses."""
        import peft
        import torch
        import transformers

        for name in "torch", "hetu":
            load_libraries(name)
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        transformers.LlamaForCausalLM  # noqa: B018 (it loads on first use)
        imports = memory_mb("VmRSS")
        dtype = torch.float32 if framework == "hetu" else torch.bfloat16
        module = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=dtype, use_cache=False)
        module = peft.get_peft_model(module, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
        ids = torch.randint(100, 40000, LORA_BATCH)
        step = (self.in_hetu if framework == "hetu" else self.in_torch)(module, ids, recomputes)
        del module
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        self.watch_memory()
        losses = [step()]
        start = time.perf_counter()
        losses += [step() for _ in range(LORA_STEPS)]
        return memory_mb("VmHWM") - imports, (time.perf_counter() - start) / LORA_STEPS, losses

    @staticmethod
    def in_hetu(module: object, ids: object, recomputes: bool) -> Callable[[], float]:
        import hetu as ht

        fed = ht.Variable("ids")
        model = ht.from_torch(module, kwargs={"input_ids": ids, "labels": ids})
        (loss,) = ht.quantize_frozen([model(input_ids=fed, labels=fed).loss], "int4")
        train = ht.optim.AdamWOptimizer(LORA_RATE, epsilon=1e-8).minimize(loss)
        executor = ht.Executor(
            [loss, train], ctx=ht.cpu(), amp="bf16", memory_limit=MEMORY_LIMIT if recomputes else None
        )
        return lambda: float(executor.run(feed_dict={fed: ids})[0])

    @staticmethod
    def in_torch(module: Any, ids: object, recomputes: bool) -> Callable[[], float]:
        import torch

        if recomputes:
            module.train().gradient_checkpointing_enable({"use_reentrant": False})
        optimizer = torch.optim.AdamW([each for each in module.parameters() if each.requires_grad], LORA_RATE)

        def step() -> float:
            optimizer.zero_grad()
            loss = module(input_ids=ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            return float(loss.item())

        return step


def compare_lora() -> None:
    print("| LoRA | Peak, MB | Share | Seconds a step | First loss | Last loss |")
    contenders = {
        "PyTorch, bf16": ("torch", False),
        "Hetu, int4": ("hetu", False),
        "PyTorch with gradient checkpointing": ("torch", True),
        "Hetu with a `memory_limit`": ("hetu", True),
    }
    baseline = 0.0
    for name, settings in contenders.items():
        with Process(LoraTrainer, {}) as process:
            peak, seconds, losses = process.ask("train", *settings)
        baseline = baseline or peak
        print(
            f"| {name} | {peak:.0f} | {peak / baseline:.2f} | {seconds:.2f} | {losses[0]:.2f} | {losses[-1]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["onnx", "lora"]:
        {"onnx": compare_encoders, "lora": compare_lora}[part]()
