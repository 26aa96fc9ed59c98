"""The metadata of a checkpoint, to and from the text that its file holds."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .._arguments import refuse, text
from ..arrays._array import NDArray
from ..errors import HetuTypeError

Metadata: TypeAlias = Mapping[str, Any]


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic | NDArray):
        return np.asarray(value).tolist()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def encode_metadata(metadata: Metadata | None) -> dict[str, str]:
    """Each value as JSON."""
    if metadata is not None and not isinstance(metadata, Mapping):
        refuse(metadata, "the metadata", "a dict")
    encoded = {}
    for key, value in (metadata or {}).items():
        name = text(key, "a key of the metadata")
        try:
            encoded[name] = json.dumps(value, default=_plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise HetuTypeError(f"cannot save the metadata {key!r}: {error}") from None
    return encoded


def _decoded(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value  # a C++ program may store any text


def decode_metadata(metadata: Mapping[str, str]) -> dict[str, Any]:
    return {key: _decoded(value) for key, value in metadata.items()}
