"""Continues a text, or answers it, with a language model from the Hugging Face Hub."""

import time
from pathlib import Path

import numpy as np
import transformers

import hetu as ht
import training


def main() -> None:
    parser = training.basic_parser(__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn", help="the text to continue")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--weights", choices=["float32", "bf16", "int8", "int4"], help="by default the model's own")
    parser.add_argument("--chat", action="store_true", help="answer the text, through the model's chat template")
    parser.add_argument("--export", type=Path, help="also write a model file, for examples/cpp/generate.cpp")
    parser.add_argument("--tokens", type=training.positive, default=60, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    parser.add_argument("--top-k", type=training.positive, default=50, help="draw among so many tokens at most")
    parser.add_argument("--top-p", type=float, default=0.95, help="and among the fewest with this probability")
    args = parser.parse_args()

    decoder = ht.generation.load(args.model, args.weights, ctx=training.device(args))
    if args.export:
        decoder.export(args.export)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    prompt = tokenizer(args.prompt).input_ids
    if args.chat:
        messages = [{"role": "user", "content": args.prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    printer, start = transformers.TextStreamer(tokenizer, skip_special_tokens=True), time.perf_counter()
    printer.put(np.array(prompt))
    count = 0
    for token in decoder.generate(
        prompt, args.tokens, args.temperature, top_k=args.top_k, top_p=args.top_p, seed=args.seed
    ):
        printer.put(np.array([token]))
        count += 1
    printer.end()
    print(f"({count} tokens in {time.perf_counter() - start:.1f} s)")


if __name__ == "__main__":
    training.run(main)
