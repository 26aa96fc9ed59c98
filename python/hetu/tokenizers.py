"""BERT's tokenizer with its classic interface, over the `tokenizers` library."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ._arguments import PathLike, checked_path, instance, integer, listed
from ._extras import needing
from .data._files import damaged, read_text
from .errors import HetuIndexError, HetuValueError

__all__ = ["BertTokenizer"]

_PACKAGES = "'tokenizers>=0.20,<1' huggingface_hub"
_UNKNOWN = "[UNK]"
_LONGEST_WORD = 100
_POSITIONS = 512
_PRETRAINED = [
    *(f"bert-{size}-{case}" for size in ("base", "large", "base-multilingual") for case in ("cased", "uncased")),
    "bert-base-chinese",
]


def _download_vocabulary(name: str, cache_dir: PathLike | None) -> str | None:
    with needing("text", _PACKAGES):
        from huggingface_hub import hf_hub_download
    try:
        return str(hf_hub_download(f"google-bert/{name}", "vocab.txt", cache_dir=cache_dir and os.fspath(cache_dir)))
    except OSError as error:
        import logging

        logging.getLogger(__name__).error(
            "cannot get the vocab.txt of %s; give a folder that holds it: %s", name, error
        )
        return None


class BertTokenizer:
    """Splits text at spaces and punctuation, and then into the WordPieces of `vocab_file`.

    That file has a token on each line, whose number from 0 is its id. `do_lower_case` also strips accents. A word of
    over 100 characters is `[UNK]`, and the tokens of `never_split` stay whole.
    """

    def __init__(
        self,
        vocab_file: PathLike,
        do_lower_case: bool = True,
        max_len: int | None = None,
        never_split: Sequence[str] = ("[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"),
    ) -> None:
        with needing("text", _PACKAGES):
            from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

        lines = read_text(Path(checked_path(vocab_file))).removesuffix("\n").split("\n")
        self.ids_to_tokens = {number: line.strip() for number, line in enumerate(lines)}
        self.vocab = {token: number for number, token in self.ids_to_tokens.items()}
        if _UNKNOWN not in self.vocab:
            raise damaged(vocab_file, f"it has no line {_UNKNOWN}, so it is no vocabulary of BERT's")
        self.max_len = None if max_len is None else integer(max_len, "max_len")

        tokenizer = Tokenizer(models.WordPiece(self.vocab, unk_token=_UNKNOWN, max_input_chars_per_word=_LONGEST_WORD))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=bool(do_lower_case))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        whole = [instance(token, str, "a token") for token in listed(never_split or (), "never_split")]
        tokenizer.add_tokens([AddedToken(token, normalized=False) for token in whole])
        self._tokenizer = tokenizer

    def tokenize(self, text: str) -> list[str]:
        """The tokens of `text`, all of which are in `vocab`."""
        encodable = instance(text, str, "text").encode(errors="ignore").decode()
        return [token if token in self.vocab else _UNKNOWN for token in self._tokenizer.encode(encodable).tokens]

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        """Refuses more than `max_len` tokens."""
        items = [instance(token, str, "a token") for token in listed(tokens, "tokens")]
        if self.max_len is not None and len(items) > self.max_len:
            raise HetuValueError(f"there are {len(items)} tokens, but max_len is {self.max_len}")
        if unknown := [token for token in items if token not in self.vocab]:
            raise HetuValueError(f"the token {unknown[0]!r} is not in the vocabulary")
        return [self.vocab[token] for token in items]

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        """The inverse of `convert_tokens_to_ids`."""
        numbers = [integer(number, "an id") for number in listed(ids, "ids")]
        if unknown := [number for number in numbers if number not in self.ids_to_tokens]:
            raise HetuIndexError(f"the id {unknown[0]} is not from 0 to {len(self.ids_to_tokens) - 1}")
        return [self.ids_to_tokens[number] for number in numbers]

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: PathLike, cache_dir: PathLike | None = None, *inputs: Any, **kwargs: Any
    ) -> "BertTokenizer | None":
        """From a vocabulary file, a folder with `vocab.txt`, or a name such as 'bert-base-uncased'; None if absent.

        A name is downloaded from Hugging Face into `cache_dir`, limits `max_len` to 512, and keeps the case if the
        model does. The other arguments go to the constructor.
        """
        name = os.fspath(checked_path(pretrained_model_name_or_path))
        path: str | None = os.path.join(name, "vocab.txt") if os.path.isdir(name) else name
        if name in _PRETRAINED and not inputs:
            kwargs.setdefault("do_lower_case", not name.endswith("-cased"))
            kwargs["max_len"] = min(kwargs.get("max_len") or _POSITIONS, _POSITIONS)
        if name in _PRETRAINED and not os.path.exists(name):
            path = _download_vocabulary(name, cache_dir)
        return cls(path, *inputs, **kwargs) if path and os.path.isfile(path) else None
