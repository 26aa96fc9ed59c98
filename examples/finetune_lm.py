"""Fine-tunes an unmodified language model of transformers on a text, and saves it for transformers and for C++."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hetu as ht
import training


def main() -> None:
    parser = training.argument_parser(__doc__, steps=100)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
    parser.add_argument("--data", type=Path, help="a text file; by default, Tiny Shakespeare")
    parser.add_argument("--batch", type=training.positive, default=4, help="windows in a step, over all workers")
    parser.add_argument("--context", type=training.positive, default=128, help="tokens in a window")
    args = parser.parse_args()
    text = args.data.read_text(encoding="utf-8") if args.data else ht.data.tiny_shakespeare()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = np.array(tokenizer(text, verbose=False)["input_ids"])
    windows = tokens[: len(tokens) // args.context * args.context].reshape(-1, args.context)
    if len(windows) < args.batch + 2:
        parser.error(f"the text has {len(windows)} windows, but a batch and the test need {args.batch + 2}")

    module = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    example = torch.from_numpy(windows[:2])
    model = ht.from_torch(module, kwargs={"input_ids": example, "labels": example, "use_cache": False})
    ids = training.batches(windows[:-2], windows[-2:], args.batch)
    output = model(input_ids=ids, labels=ids, use_cache=False)
    train = ht.optim.AdamWOptimizer(5e-5).minimize(output.loss, clip_norm=1)
    executor = training.make_executor({"train": [output.loss, train], "test": [output.loss]}, args)

    training.train(executor, args, args.steps)
    training.report(f"Held-out loss: {float(executor.run('test')[0]):.3f}")
    executor.export(args.output / "model.hetu", [ids], [output.logits])
    model.copy_to(module, executor)
    if training.RANK == 0:
        module.save_pretrained(args.output / "model")
        tokenizer.save_pretrained(args.output / "model")
    training.report(f"For transformers: {args.output / 'model'}. For hetu::load_model: {args.output / 'model.hetu'}")


if __name__ == "__main__":
    training.run(main)
