"""Generates text with a decoder-only language model: one of Hugging Face's, or your own. See docs/generation.md."""

from ._decoder import Decoder
from ._graph import from_graph
from ._loading import load

__all__ = ["Decoder", "from_graph", "load"]
