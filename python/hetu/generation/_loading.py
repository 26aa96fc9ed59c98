"""Decoders by name, by folder, by module or by model file."""

import os
from typing import Any

from .._extras import needing
from ..errors import HetuValueError
from ..graph._node import Ctx
from ..runtime._model import load_model
from ..runtime._quantization import weight_format
from ._decoder import Decoder


def load(name_or_folder: Any, weights: str | None = None, *, ctx: Ctx = None) -> Decoder:
    """A decoder of a causal language model of transformers, or of a file that `Decoder.export` wrote.

    The model is given by its name on the Hugging Face Hub, by its folder, or as a module, which is left as it is.
    `weights` is "float32", "bf16", "int8" or "int4". None keeps bf16, and makes float32 of any other.
    """
    if weights is not None:
        weight_format(weights)
    is_path = isinstance(name_or_folder, str | os.PathLike)
    if is_path and (os.path.isfile(name_or_folder) or os.fspath(name_or_folder).endswith(".hetu")):
        if weights is not None:
            raise HetuValueError("a model file has its weights' format already. Load the original model for another")
        return Decoder(load_model(name_or_folder, ctx)._handle)
    with needing("generation", "torch transformers"):
        from ._transformers import decoder_of
    return decoder_of(name_or_folder, weights, ctx)
