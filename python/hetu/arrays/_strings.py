"""Strings as tensors of bytes."""

from typing import Any

import numpy as np

from .. import _core
from .._arguments import refuse
from ._tensors import Array


def encode_strings(strings: Any) -> Array:
    """Strings as `hash_strings_op` takes them: uint8, with one more axis for their UTF-8 bytes, padded with zeros.

    It takes an array or nested lists of str or bytes, in which None and NaN are empty. One may have 4,096 bytes.
    """
    items = np.asarray(strings, object)
    texts = [b"" if item is None or (isinstance(item, float) and np.isnan(item)) else item for item in items.flat]
    for wrong in (item for item in texts if not isinstance(item, str | bytes)):
        refuse(wrong, "each string", "a str, bytes or None")
    encoded = _core.encode_strings(
        [item.encode(errors="surrogatepass") if isinstance(item, str) else item for item in texts]
    ).numpy()
    return encoded.reshape(*items.shape, encoded.shape[1])


def as_string_feed(value: Any) -> Any:
    """What is fed to a node that holds strings. They may have been encoded already."""
    is_encoded = hasattr(value, "__dlpack__") and (not isinstance(value, np.ndarray) or value.dtype.kind not in "USOT")
    return value if is_encoded else encode_strings(value)
