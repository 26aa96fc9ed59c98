"""From an ONNX graph to Hetu's. Each module of rules enters its operators in `rules.RULES`."""

from . import arithmetic, layers, resize, shapes, windows

__all__ = ["arithmetic", "layers", "resize", "shapes", "windows"]
