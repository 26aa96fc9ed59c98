"""Generates with a model of Llama's architecture from Hugging Face, beside llama.cpp.

    python benchmarks/generation.py [MODEL] [--folder FOLDER] [--text FILE]

Each has a process of its own for each format of the weights, and they take turns. A turn is a prompt of 128 tokens and
64 greedy tokens after it. With a text, it also measures the perplexity of its first windows of 512 tokens.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from harness import Process, Worker, load_libraries, memory_mb

FORMATS = "bf16", "int8", "int4"
PROMPT, NEW_TOKENS, ROUNDS = 128, 64, 7
NEW_LENGTHS = 121, 135, 150
WINDOW, WINDOWS = 512, 16
LARGE_CACHE = 8000


class Generator(Worker):
    def tokens(self, prompt: list[int], count: int) -> Iterator[int]:
        raise NotImplementedError

    def logits(self, ids: list[int]) -> np.ndarray:
        raise NotImplementedError

    def turn(self, length: int = PROMPT, room: int = NEW_TOKENS + 1) -> tuple[float, float]:
        """The tokens a second of a prompt, and of decoding."""
        start = time.perf_counter()
        tokens = self.tokens(list(range(1000, 1000 + length)), room)
        next(tokens)
        middle = time.perf_counter()
        for _ in range(NEW_TOKENS):
            next(tokens)
        return length / (middle - start), NEW_TOKENS / (time.perf_counter() - middle)

    def losses(self, windows: np.ndarray) -> np.ndarray:
        """The mean of each window."""
        means = []
        for ids in windows:
            logits = self.logits(ids.tolist())[:-1]
            shifted = logits - logits.max(1, keepdims=True)
            means.append(np.mean(np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(shifted)), ids[1:]]))
        return np.array(means)


class Hetu(Generator):
    def open(self, path: Path) -> tuple[float, float]:
        """The seconds to the first token, and the peak in MB above the imports."""
        load_libraries("hetu")
        import hetu as ht

        self.watch_memory()
        start = time.perf_counter()
        self.decoder = ht.generation.load(path, ctx=ht.cpu())
        next(self.tokens(list(range(PROMPT)), 1))
        seconds = time.perf_counter() - start
        self.turn()
        return seconds, (memory_mb("VmHWM") - self.resident_mb) * 2**20 / 1e6

    def tokens(self, prompt: list[int], count: int) -> Iterator[int]:
        return self.decoder.generate(prompt, count, temperature=0, stop=[])

    def logits(self, ids: list[int]) -> np.ndarray:
        return self.decoder.logits(ids)


class Peer(Generator):
    def open(self, path: Path, threads: int) -> None:
        from with_llama_cpp import LlamaCpp

        self.model = LlamaCpp(path, WINDOW, threads)
        self.turn()

    def tokens(self, prompt: list[int], count: int) -> Iterator[int]:
        token = int(self.model.read(prompt).argmax())
        for position in range(len(prompt), len(prompt) + count):
            yield token
            token = int(self.model.read([token], position).argmax())

    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model.read(ids, all_logits=True)


def convert(name: str, folder: Path) -> None:
    """Keeps the files that are there."""
    import transformers

    import hetu as ht
    import with_llama_cpp

    module = transformers.AutoModelForCausalLM.from_pretrained(name)
    for weights in FORMATS:
        if not (folder / f"{weights}.hetu").exists():
            ht.generation.load(module, weights).export(folder / f"{weights}.hetu")
        if (folder / f"{weights}.gguf").exists():
            continue
        if weights == "bf16":
            with_llama_cpp.write_bf16(module, folder / "bf16.gguf")
        else:
            with_llama_cpp.quantize(folder / "bf16.gguf", folder / f"{weights}.gguf", weights)


def read_bandwidth(threads: int) -> float:
    """The most bytes a second that the threads read of 1 GB."""
    parts = np.array_split(np.ones(1 << 27, np.int64), threads)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return (1 << 30) / min(times)


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def compare_speed(folder: Path, pairs: dict[str, tuple[Process, Process]], threads: int) -> None:
    bandwidth = read_bandwidth(threads)
    print(f"The threads read {bandwidth / 1e9:.0f} GB/s.")
    row("Weights", "Decoding", "llama.cpp", "Ratio", "Of the bandwidth", "Prompt", "llama.cpp", "Ratio")
    for weights, pair in pairs.items():
        ours, theirs = np.median([[each.ask("turn") for each in pair] for _ in range(ROUNDS)], axis=0)
        share = ours[1] * (folder / f"{weights}.hetu").stat().st_size / bandwidth
        decoding, prompt = ([round(ours[i]), round(theirs[i]), float(ours[i] / theirs[i])] for i in (1, 0))
        row(weights, *decoding, f"{share:.0%}", *prompt)


def compare_with_itself(ours: Process) -> None:
    first = [ours.ask("turn", length)[0] for length in NEW_LENGTHS]
    known = [statistics.median(ours.ask("turn", length)[0] for _ in range(3)) for length in NEW_LENGTHS]
    print(f"A prompt of a new length takes {statistics.median(np.divide(known, first)):.2f} times as long.")
    small, large = (
        statistics.median(ours.ask("turn", PROMPT, room)[1] for _ in range(ROUNDS))
        for room in (NEW_TOKENS + 1, LARGE_CACHE)
    )
    print(f"With a cache for {LARGE_CACHE} tokens, a token takes {small / large:.2f} times as long.")


def compare_perplexity(ids: Sequence[int], pairs: dict[str, tuple[Process, Process]]) -> None:
    windows = np.reshape(ids[: WINDOW * WINDOWS], (WINDOWS, WINDOW))
    losses = {weights: [each.ask("losses", windows) for each in pair] for weights, pair in pairs.items()}
    row("Weights", "Perplexity", "llama.cpp", "Error of their difference")
    for weights, (ours, theirs) in losses.items():
        perplexity = float(np.exp(ours.mean()))
        row(weights, perplexity, float(np.exp(theirs.mean())), float(perplexity * np.std(ours - theirs) / WINDOWS**0.5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--folder", type=Path, help="where the converted models are kept for the next run")
    parser.add_argument("--text", type=Path)
    args = parser.parse_args()
    import transformers

    import hetu as ht

    with ExitStack() as stack:
        folder = args.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        convert(args.model, folder)
        threads, pairs = ht.get_num_threads(), {}
        row("Weights", "File, MB", "llama.cpp's", "Peak above the imports, MB", "Seconds to the first token")
        for weights in FORMATS:
            ours, theirs = pairs[weights] = (
                stack.enter_context(Process(Hetu, {})),
                stack.enter_context(Process(Peer, {})),
            )
            files = [folder / f"{weights}.{suffix}" for suffix in ("hetu", "gguf")]
            seconds, peak = ours.ask("open", files[0])
            theirs.ask("open", files[1], threads)
            row(weights, *(round(file.stat().st_size / 1e6) for file in files), round(peak), seconds)
        compare_speed(folder, pairs, threads)
        compare_with_itself(pairs["int8"][0])
        if args.text:
            tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
            compare_perplexity(tokenizer(args.text.read_text()[: 20 * WINDOW * WINDOWS]).input_ids, pairs)


if __name__ == "__main__":
    main()
