"""Models to and from ONNX, through the `onnx` package."""

from .._extras import needing
from .._frontend.errors import UnsupportedError

with needing("onnx", "onnx"):
    from . import backend, hetu2onnx, onnx2hetu
    from .hetu2onnx import export
    from .onnx2hetu import ImportedModel, from_onnx, import_model, load_onnx

__all__ = [
    "ImportedModel",
    "UnsupportedError",
    "backend",
    "export",
    "from_onnx",
    "hetu2onnx",
    "import_model",
    "load_onnx",
    "onnx2hetu",
]
