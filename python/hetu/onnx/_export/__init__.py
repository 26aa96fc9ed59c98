"""From Hetu's graph to an ONNX one. Each module of rules enters its operators in `rules.RULES`."""

from . import arithmetic, layers, probabilities, shapes

__all__ = ["arithmetic", "layers", "probabilities", "shapes"]
