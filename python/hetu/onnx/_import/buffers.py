"""Tells a model's buffers from its weights, which ONNX stores alike."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
from onnx import ModelProto, NodeProto

from ...arrays._tensors import Array
from .._files import FROZEN
from .structure import all_nodes

# What PyTorch's exporter notes of each initializer.
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_MOVES = {"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}
_PRODUCTS = {"MatMul", "Einsum", "Mul"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "PRelu", "RNN", "BatchNormalization", "GroupNormalization"}
_LAYERS |= {"InstanceNormalization", "LayerNormalization", "RMSNormalization"}
_STATE = {("BatchNormalization", 3), ("BatchNormalization", 4), ("RotaryEmbedding", 1), ("RotaryEmbedding", 2)}
_STATE |= {("Attention", 3), ("GRU", 5), ("LSTM", 5), ("LSTM", 6), ("RNN", 5), ("Clip", 1), ("Clip", 2)}
_WEIGHT_NAME = re.compile(r"(weight|bias|kernel|gamma|beta)\w*$", re.IGNORECASE)
_BUFFER_NAME = re.compile(
    r"(^|[._/])(inv_freq|freqs?(_c[io]s|_sin)?|(running|moving)_(mean|var|variance)|mean|std|mask|(cos|sin)(_cached?)?"
    r"|alibi|slopes)(:0)?$|Constant|_output_\d+$"
)


class Buffers:
    """Takes the exporter's word where there is one, and otherwise goes by a tensor's use, values and name."""

    def __init__(self, model: ModelProto, given: Collection[str] | None) -> None:
        graph = model.graph
        self._given, self._is_marked = given, model.producer_name == "hetu"
        self._kinds: dict[str, str] = {
            info.name: entry.value
            for info in (*graph.input, *graph.value_info, *graph.initializer)
            for entry in info.metadata_props
            if entry.key == _KIND
        }
        self._frozen = {
            tensor.name for tensor in graph.initializer if any(entry.key == FROZEN for entry in tensor.metadata_props)
        }
        self._readers = defaultdict[str, list[tuple[NodeProto, int]]](list)
        self._makers: dict[str, str] = {}
        for node in all_nodes(graph.node):
            self._makers |= dict.fromkeys(node.output, node.op_type)
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))

    def has(self, name: str, array: Array) -> bool:
        readers = list(self._reading(name))
        uses = {(node.op_type, position) for node, position in readers}
        if uses & {("BatchNormalization", 3), ("BatchNormalization", 4)}:
            return True
        if self._given is not None:
            return name in self._given
        if self._is_marked or name in self._frozen:
            return name in self._frozen
        if name in self._kinds:
            return self._kinds[name] != "PARAMETER"
        named_weight = _WEIGHT_NAME.search(name) is not None
        if not named_weight and (uses & _STATE or self._gives_angles(readers)):
            return True
        if any(operator in _LAYERS for operator, _ in uses):
            return False
        multiplies = any(operator in ("MatMul", "Einsum") for operator, _ in uses)
        if not multiplies and (_is_mask(array) or _is_sinusoidal(array)):
            return True
        if named_weight or self._is_bias(readers, array):
            return False
        if _BUFFER_NAME.search(name):
            return not (multiplies and re.search("Constant|_output_", name))  # a weight that was folded
        return not multiplies and (array.size == 1 or uses <= {("Sub", 1), ("Div", 1)})

    def _reading(self, name: str) -> Iterator[tuple[NodeProto, int]]:
        """The nodes that compute with a tensor, wherever it was moved to."""
        seen, pending = {name}, [name]
        while pending:
            for node, position in self._readers.get(pending.pop(), ()):
                if node.op_type == "Concat" or (node.op_type in _MOVES and position == 0):
                    pending += set(node.output) - seen
                    seen.update(node.output)
                elif node.op_type not in ("Shape", "Size", "CastLike"):
                    yield node, position

    def _gives_angles(self, readers: list[tuple[NodeProto, int]]) -> bool:
        """Whether it, or its product with positions, goes only to sines and cosines, and to both."""
        operators = set()
        for node, _ in readers:
            following = [(node, 0)] if node.op_type not in _PRODUCTS else self._reading("".join(node.output[:1]))
            operators |= {each.op_type for each, _ in following}
        return operators == {"Sin", "Cos"}

    def _is_bias(self, readers: list[tuple[NodeProto, int]], array: Array) -> bool:
        added_to = {self._makers.get(name) for node, _ in readers if node.op_type == "Add" for name in node.input}
        return array.ndim == 1 and bool(added_to & {"MatMul", "Conv", "ConvTranspose"})


def _is_mask(array: Array) -> bool:
    """Of zeros and one other value: 1, or one that hides a score."""
    shown = array == 0
    rest = array[~shown].astype(np.float64) if shown.any() else np.empty(0)
    return rest.size > 0 and bool((rest == 1).all() or (rest <= -9984).all())  # -10000 in bfloat16


def _is_sinusoidal(array: Array) -> bool:
    """A row of sines or cosines for each position, of which the first is 0."""
    table = array.squeeze()
    if table.ndim != 2 or not np.isin(table[0], (0, 1)).all():
        return False
    values = table.astype(np.float64)
    # The first frequency is 1. That tells sines from a learnt table whose first row is for padding.
    waves = (wave(np.arange(len(values))) for wave in (np.sin, np.cos))
    return any(np.allclose(values[:, 0], wave, atol=1e-2) for wave in waves)
