"""Reading YAML files so that every complaint has a line."""

import argparse
import difflib
import os
from collections.abc import Sequence
from typing import NoReturn

import yaml

from ...errors import HetuOSError, HetuValueError

LARGEST_FILE = 1 << 20
MOST_PROCESSES = 4096
_BOOLEANS = yaml.SafeLoader.bool_values
_NULL = "tag:yaml.org,2002:null"


class Entry:
    """A value in a file. Scalars stay text until their reader says what they are, so a host may be called `no`."""

    def __init__(self, path: str, name: str, node: yaml.Node) -> None:
        self.path, self.name, self.node = path, name, node
        self.line = node.start_mark.line + 1

    def refuse(self, cause: str) -> NoReturn:
        raise HetuValueError(f"{self.path}, line {self.line}: {cause}")

    def _expected(self, what: str) -> NoReturn:
        kinds: dict[type, str] = {yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list"}
        found = kinds.get(type(self.node)) or (repr(self.node.value) if self.node.value else "nothing")
        self.refuse(f"{self.name} must be {what}, but is {found}")

    def mapping(self, keys: Sequence[str] | None = None, required: Sequence[str] = ()) -> dict[str, "Entry"]:
        """The entries by key. With `keys`, any other is an error."""
        if not isinstance(self.node, yaml.MappingNode):
            self._expected(f"a mapping with the keys {', '.join(keys)}" if keys else "a mapping")
        own = [key for key, _ in self.node.value]
        for position, node in enumerate(own):
            key = Entry(self.path, "a key", node)
            if any(other.value == key.text() for other in own[:position]):
                key.refuse(f"'{key.text()}' appears twice; is a '-' missing before it?")
        try:
            yaml.SafeLoader("").flatten_mapping(self.node)  # Resolves `<<: *defaults`.
        except yaml.MarkedYAMLError as error:
            self.refuse(str(error.problem))
        entries = {}
        for key_node, node in self.node.value:
            key = Entry(self.path, "a key", key_node)
            if keys and key.text() not in keys:
                guess = difflib.get_close_matches(key.text().lower(), keys, 1)
                advice = f"did you mean '{guess[0]}'?" if guess else f"the keys are {', '.join(keys)}"
                key.refuse(f"unknown key {key.text()!r}; {advice}")
            entries[key.text()] = Entry(self.path, f"'{key.text()}'", node)
        for name in required:
            if name not in entries:
                self.refuse(f"{self.name} has no '{name}'")
        return entries

    def items(self) -> list["Entry"]:
        if not isinstance(self.node, yaml.SequenceNode):
            self._expected("a list, with a '-' before each item")
        return [Entry(self.path, f"an item of {self.name}", node) for node in self.node.value]

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or self.node.tag == _NULL or "\0" in self.node.value:
            self._expected("text")
        return str(self.node.value)

    def count(self) -> int:
        text = str(self.node.value) if isinstance(self.node, yaml.ScalarNode) else ""
        if not is_count(text):
            self._expected(f"a whole number from 0 to {MOST_PROCESSES}")
        return int(text)

    def flag(self) -> bool:
        text = str(self.node.value).lower() if isinstance(self.node, yaml.ScalarNode) else ""
        if text not in (flags := _BOOLEANS | {"0": False, "1": True}):
            self._expected("true or false")
        return flags[text]


def is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and int(text) <= MOST_PROCESSES


def count_argument(text: str) -> int:
    if not is_count(text):
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 to {MOST_PROCESSES}, but is {text!r}")
    return int(text)


def read_yaml(file: str | os.PathLike[str]) -> Entry:
    """The file's one document. Nothing in it is ever constructed or run."""
    path = os.fspath(file)
    try:
        with open(path, "rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise HetuOSError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise HetuValueError(f"{path} is larger than {LARGEST_FILE} bytes, so it describes no cluster")
    try:
        root = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        advice = " (indent with spaces, not tabs)" if "'\\t'" in str(error.problem) else ""
        if "\N{NO-BREAK SPACE}".encode() in data:
            advice += " (the file has a non-breaking space, which does not count as a space)"
        raise HetuValueError(f"{path}, line {line}: not valid YAML: {error.problem}{start}{advice}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise HetuValueError(f"{path}, line {line}: {error.reason}; save it as UTF-8 text") from None
    except RecursionError:
        raise HetuValueError(f"{path} is nested too deeply") from None
    if root is None:
        raise HetuValueError(f"{path}, line 1: the file is empty")
    return Entry(path, "the file", root)
