"""BERT's tokenizer with its classic interface, over the `tokenizers` library."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ._arguments import PathLike, checked_path, instance, integer, listed
from ._attributes import Guarded
from ._extras import needing
from .data._files import damaged, read_text
from .errors import HetuIndexError, HetuValueError

__all__ = ["BertTokenizer"]

_PACKAGES = "'tokenizers>=0.20,<1' huggingface_hub"
_UNKNOWN = "[UNK]"
_LONGEST_WORD = 100
_POSITIONS = 512
_SETTINGS = "lowercase", "strip_accents", "handle_chinese_chars"
_SETTINGS_FILES = {
    "tokenizer_config.json": ("do_lower_case", "strip_accents", "tokenize_chinese_chars"),
    "tokenizer.json": _SETTINGS,
}
_PRETRAINED = [
    *(f"bert-{size}-{case}" for size in ("base", "large", "base-multilingual") for case in ("cased", "uncased")),
    "bert-base-chinese",
]


def _repository(name: PathLike) -> str | None:
    """The model on Hugging Face that `name` stands for, unless it is a path."""
    if not isinstance(name, str) or os.path.exists(name):
        return None
    if name in _PRETRAINED:
        return f"google-bert/{name}"
    is_path = name.endswith(".txt") or os.path.isdir(os.path.dirname(name))
    return name if not is_path and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) else None


def _download_vocabulary(repository: str, cache_dir: PathLike | None) -> str | None:
    """The settings, if the model has any, arrive beside it."""
    with needing("text", _PACKAGES):
        from huggingface_hub import hf_hub_download
    download = partial(hf_hub_download, repository, cache_dir=cache_dir and os.fspath(cache_dir))
    try:
        path = str(download("vocab.txt"))
    except OSError as error:
        import logging

        logging.getLogger(__name__).error(
            "cannot get the vocab.txt of %s; give a folder that holds it: %s", repository, error
        )
        return None
    for name in _SETTINGS_FILES:
        if "lowercase" not in _settings(Path(path).parent):
            with contextlib.suppress(OSError):
                download(name)
    return path


def _settings(folder: Path) -> dict[str, bool]:
    """Arguments of the normalizer, from the first of a model's files that tells its case."""
    found: dict[str, bool] = {}
    for name, keys in _SETTINGS_FILES.items():
        if "lowercase" in found or not (path := folder / name).is_file():
            continue
        try:
            content = json.loads(read_text(path))
            content = (content.get("normalizer") or {}) if name == "tokenizer.json" else content
            given = {setting: content.get(key) for setting, key in zip(_SETTINGS, keys, strict=True)}
        except (ValueError, AttributeError) as error:
            raise damaged(path, f"it is no JSON object of settings: {error}") from None
        if any(value is not None and not isinstance(value, bool) for value in given.values()):
            raise damaged(path, f"each of {', '.join(keys)} must be true, false or null")
        found = {setting: value for setting, value in given.items() if value is not None} | found
    return found


class BertTokenizer(Guarded):
    """Splits text at spaces and punctuation, and then into the WordPieces of `vocab_file`.

    That file has a token on each line, whose number from 0 is its id. `do_lower_case` also strips accents. By default
    it is what a `tokenizer_config.json` or `tokenizer.json` beside that file says, and else True. A word of over 100
    characters is `[UNK]`, and the tokens of `never_split` stay whole.
    """

    _assignable = ("max_len",)

    def __init__(
        self,
        vocab_file: PathLike,
        do_lower_case: bool | None = None,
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

        settings = {"lowercase": True} | _settings(Path(vocab_file).parent)
        self.do_lower_case = settings["lowercase"] = bool(
            settings["lowercase"] if do_lower_case is None else do_lower_case
        )

        tokenizer = Tokenizer(models.WordPiece(self.vocab, unk_token=_UNKNOWN, max_input_chars_per_word=_LONGEST_WORD))
        tokenizer.normalizer = normalizers.BertNormalizer(**settings)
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

        A name, which may have an owner as in 'google-bert/bert-base-cased', is downloaded from Hugging Face into
        `cache_dir` with its settings. Google's limit `max_len` to 512. The other arguments go to the constructor.
        """
        name = os.fspath(checked_path(pretrained_model_name_or_path))
        path: str | None = os.path.join(name, "vocab.txt") if os.path.isdir(name) else name
        if repository := _repository(pretrained_model_name_or_path):
            path = _download_vocabulary(repository, cache_dir)
        if not path or not os.path.isfile(path):
            return None
        is_cased = "cased" in re.split("[-_]", os.path.basename(os.path.normpath(name)))
        if is_cased and not inputs and "lowercase" not in _settings(Path(path).parent):
            kwargs.setdefault("do_lower_case", False)
        if name.removeprefix("google-bert/") in _PRETRAINED and len(inputs) < 2:
            kwargs["max_len"] = min(kwargs.get("max_len") or _POSITIONS, _POSITIONS)
        return cls(path, *inputs, **kwargs)
