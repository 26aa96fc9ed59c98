"""BERT's tokenizer."""

import sys
from pathlib import Path

import pytest

import hetu as ht
from helpers import refused
from hetu.tokenizers import BertTokenizer

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "un", "##want", "##ed", "cafe", ",", "中", "a", "##a", "Café", "[", "cls", "]"]


@pytest.fixture
def vocabulary(tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_bytes(("\ufeff" + "\r\n".join(TOKENS) + "\r\n").encode())
    return path


def test_words_become_pieces(vocabulary):
    tokenizer = ht.BertTokenizer(vocabulary)
    tokens = tokenizer.tokenize("[CLS] UNwanted,\tCafé中\0 unknown [SEP]")
    assert tokens == ["[CLS]", "un", "##want", "##ed", ",", "cafe", "中", "[UNK]", "[UNK]"]
    assert tokenizer.convert_tokens_to_ids(tokens) == [2, 3, 4, 5, 7, 6, 8, 1, 1]
    assert tokenizer.convert_ids_to_tokens(range(len(TOKENS))) == list(tokenizer.vocab) == TOKENS
    assert (len(tokenizer.tokenize("a" * 100)), tokenizer.tokenize("a" * 101)) == (100, ["[UNK]"])
    assert tokenizer.tokenize("") == []


def test_options(vocabulary):
    assert BertTokenizer(vocabulary, do_lower_case=False).tokenize("Café") == ["Café"]
    assert BertTokenizer(vocabulary, never_split=()).tokenize("[CLS]") == ["[", "cls", "]"]
    with refused(ValueError, "max_len", 3):
        BertTokenizer(vocabulary, max_len=2).convert_tokens_to_ids(["a"] * 3)
    with refused(IndexError, 99):
        BertTokenizer(vocabulary).convert_ids_to_tokens([99])
    vocabulary.write_text("a\n")
    with refused(OSError, "vocab.txt", "[UNK]"):
        BertTokenizer(vocabulary)


def test_from_pretrained(vocabulary, monkeypatch):
    def download(repository, name, cache_dir):
        if repository != "google-bert/bert-base-cased":
            raise FileNotFoundError(repository)
        return str(vocabulary.with_name(name))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for place in (vocabulary, vocabulary.parent):
        assert BertTokenizer.from_pretrained(place).tokenize("Café") == ["cafe"]
    named = BertTokenizer.from_pretrained("bert-base-cased")
    assert (named.tokenize("Café"), named.max_len) == (["Café"], 512)
    assert BertTokenizer.from_pretrained("bert-base-chinese") is None
    assert BertTokenizer.from_pretrained(vocabulary.with_name("absent")) is None


def test_the_missing_library_is_asked_for_in_the_versions_of_every_extra(vocabulary, monkeypatch):
    project = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    (requirement,) = {text for text in project.split('"') if text.startswith("tokenizers")}
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=f"pip install '{requirement}'"):
        BertTokenizer(vocabulary)


def test_a_whole_token_that_the_vocabulary_lacks_is_unknown(vocabulary):
    vocabulary.write_text("[UNK]\na\na\nb\n")
    assert BertTokenizer(vocabulary).tokenize("[SEP] a b") == ["[UNK]", "a", "b"]


@pytest.mark.parametrize(
    ("name", "settings", "token"),
    [
        ("tokenizer_config.json", '{"do_lower_case": false, "strip_accents": null}', "Café"),
        ("tokenizer_config.json", '{"do_lower_case": true, "strip_accents": false}', "[UNK]"),
        ("tokenizer_config.json", '{"model_max_length": 512}', "cafe"),
        ("tokenizer.json", '{"normalizer": {"type": "BertNormalizer", "lowercase": false}}', "Café"),
    ],
)
def test_a_model_s_own_settings(name, settings, token, vocabulary):
    vocabulary.with_name(name).write_text(settings)
    for tokenizer in (BertTokenizer(vocabulary), *map(BertTokenizer.from_pretrained, (vocabulary, vocabulary.parent))):
        assert tokenizer.tokenize("Café") == [token]
    assert BertTokenizer(vocabulary, do_lower_case=True).do_lower_case


@pytest.mark.parametrize("settings", ["{", "[]", '{"do_lower_case": "false"}'])
def test_damaged_settings_are_refused(settings, vocabulary):
    vocabulary.with_name("tokenizer_config.json").write_text(settings)
    with refused(OSError, "tokenizer_config.json"):
        BertTokenizer(vocabulary)


def test_a_name_with_an_owner(vocabulary, monkeypatch):
    asked = set()

    def download(repository, name, cache_dir):
        asked.add(repository)
        if (repository, name) == ("someone/ner", "tokenizer_config.json"):
            vocabulary.with_name(name).write_text('{"do_lower_case": false}')
        elif name != "vocab.txt":
            raise FileNotFoundError(name)
        return str(vocabulary.with_name(name))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    names = {"google-bert/bert-base-uncased": "cafe", "google-bert/bert-base-cased": "Café", "someone/ner": "Café"}
    for name, token in names.items():
        assert BertTokenizer.from_pretrained(name).tokenize("Café") == [token]
    assert BertTokenizer.from_pretrained("absent/vocab.txt") is None
    assert asked == set(names)
