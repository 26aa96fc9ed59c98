"""Continues a text with a pretrained GPT-2."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import tqdm

import training
from gpt import GPT, Decoder, Sampler, Size, generate
from pretrained import model_file


def load_gpt2(name: str) -> tuple[GPT, dict[str, Any]]:
    config = json.loads(Path(model_file(name, "config.json")).read_text())
    if (config.get("model_type"), config.get("activation_function")) != ("gpt2", "gelu_new"):
        raise SystemExit(f"{name} does not have GPT-2's architecture")
    size = Size(*(config[key] for key in ("vocab_size", "n_positions", "n_layer", "n_head", "n_embd")))
    stored = load_file(model_file(name, "model.safetensors"))
    unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")  # Causal masks, and a copy of wte.
    return GPT(size), {key.removeprefix("transformer."): stored[key] for key in stored if not key.endswith(unused)}


def main() -> None:
    parser = training.basic_parser(__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn", help="the text to continue")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--tokens", type=training.positive, default=60, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    parser.add_argument("--top-k", type=training.positive, default=50, help="draw among so many tokens at most")
    parser.add_argument("--top-p", type=float, default=0.95, help="and among the fewest with this probability")
    args = parser.parse_args()
    if not (args.prompt and args.temperature >= 0 and 0 < args.top_p <= 1):
        parser.error("it needs a prompt, a --temperature of at least 0, and a --top-p above 0 and at most 1")

    tokenizer = Tokenizer.from_file(model_file(args.model, "tokenizer.json"))
    prompt, end = tokenizer.encode(args.prompt).ids, tokenizer.token_to_id("<|endoftext|>")
    decoder = Decoder(*load_gpt2(args.model), len(prompt) + args.tokens, training.device(args))
    sampler = Sampler(np.random.default_rng(args.seed % 2**64), args.temperature, args.top_k, args.top_p)
    start, added = time.perf_counter(), []
    for token in tqdm(generate(decoder, sampler, prompt, args.tokens), total=args.tokens, unit="token", leave=False):
        added.append(token)
        if token == end:
            break
    print(tokenizer.decode(prompt + added))
    print(f"({len(prompt) + len(added)} tokens in {time.perf_counter() - start:.1f} s)")


if __name__ == "__main__":
    training.run(main)
