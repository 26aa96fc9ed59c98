"""A decoder that is ready to generate."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arguments import Number, PathLike, checked_path, integer, listed, number, refuse, seed_bits
from .._attributes import Guarded
from ..arrays._tensors import Array, as_result


def token_ids(given: Any, name: str) -> list[int]:
    """Of a sequence, an array or a tensor, which may be a batch of one, as a tokenizer returns it."""
    ids = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(ids, str | bytes | int) or hasattr(given, "input_ids"):
        refuse(given, name, "a list of token ids, such as tokenizer(text).input_ids")
    ids = listed(ids, name)
    if len(ids) == 1 and isinstance(ids[0], list):
        ids = ids[0]
    return [integer(each, f"each token of {name}") for each in ids]


def stop_ids(given: Any) -> list[int]:
    """One token or several. A list among them would be a phrase, which is not looked for."""
    ids = given.tolist() if hasattr(given, "tolist") else given
    return [integer(each, "each stop token") for each in listed([ids] if isinstance(ids, int) else ids, "stop")]


class Decoder(Guarded):
    """What `load` and `from_graph` return. Threads may share one, since each generation has a cache of its own."""

    def __init__(self, model: _core.Model) -> None:
        self._handle = _core.Decoder(model)

    @property
    def context(self) -> int:
        """The most tokens of a sequence, its prompt included."""
        return self._handle.context()

    @property
    def vocabulary(self) -> int:
        return self._handle.vocabulary()

    @property
    def stop_tokens(self) -> list[int]:
        return self._handle.stop_tokens()

    def generate(self, ids: Any, max_new_tokens: int, temperature: Number = 1, **sampling: Any) -> Iterator[int]:
        """Yields the ids that follow a prompt, each as it is computed. The options are those of `generate_many`."""
        return (token for _, token in self.generate_many([ids], max_new_tokens, temperature, **sampling))

    def generate_many(
        self,
        prompts: Sequence[Any],
        max_new_tokens: int,
        temperature: Number = 1,
        *,
        top_k: int | None = None,
        top_p: Number = 1,
        min_p: Number = 0,
        repetition_penalty: Number = 1,
        stop: Any = None,
        seed: int | None = None,
    ) -> Iterator[tuple[int, int]]:
        """Continues prompts of any lengths together, without padding. It yields a prompt's number and its next id.

        A temperature of 0 takes the likeliest token. A sequence ends after a token of `stop`, by default of the model's
        own, or when it has filled the context. With one `seed`, the same prompts get the same tokens.
        """
        sampling = _core.Sampling(
            number(repetition_penalty, "repetition_penalty"),
            number(temperature, "temperature"),
            0 if top_k is None else integer(top_k, "top_k"),
            number(top_p, "top_p"),
            number(min_p, "min_p"),
            None if seed is None else seed_bits(seed),
            None if stop is None else stop_ids(stop),
        )
        each = [token_ids(prompt, "a prompt") for prompt in listed(prompts, "prompts")]
        return iter(self._handle.generate(each, integer(max_new_tokens, "max_new_tokens"), sampling).next, None)

    def logits(self, ids: Any) -> Array:
        """Of the token that follows each of `ids`, as (length, vocabulary). Perplexity is computed from these."""
        return np.asarray(as_result(self._handle.logits(token_ids(ids, "ids")).numpy()))

    def export(self, path: PathLike) -> None:
        """Writes a model file for `load`, and for C++. Neither needs PyTorch to generate from it."""
        self._handle.save(checked_path(path))

    def __repr__(self) -> str:
        return f"<Decoder of {self.vocabulary} tokens with a context of {self.context}>"
