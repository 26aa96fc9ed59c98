"""From an ONNX graph to Hetu's. Each module of rules enters its operators in `rules.RULES`."""

from . import arithmetic, layers, quantization, resize, shapes, windows

__all__ = ["arithmetic", "layers", "quantization", "resize", "shapes", "windows"]
