"""Tells a model's buffers from its weights, which ONNX stores alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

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
_STATISTICS = {("BatchNormalization", 3), ("BatchNormalization", 4)}
_ROTARY_TABLES = {("RotaryEmbedding", 1), ("RotaryEmbedding", 2)}
_INTEGERS = {TensorProto.INT32, TensorProto.INT64}
_WEIGHT_NAME = re.compile(r"(weight|bias|kernel|gamma|beta)\w*$", re.IGNORECASE)
_BUFFER_NAME = re.compile(
    r"(^|[._/])(inv_freq|freqs(_c[io]s|_sin)?|(running|moving)_(mean|var|variance)|(cos|sin)_cached?|position_ids"
    r"|causal_mask|alibi(_slopes)?)(:0)?$|(^|[./])(pe|cos|sin)$"
)
_MOMENT_NAME = re.compile(r"(^|[._/])(?<!log_)(mean|std)(:0)?$")


class Buffers:
    """Takes the exporter's word where there is one. Otherwise a tensor is a weight unless there is strong evidence."""

    def __init__(self, model: ModelProto, given: Collection[str] | None, read: Callable[[TensorProto], Array]) -> None:
        graph, self._read = model.graph, read
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._inputs = {
            info.name: info.type.tensor_type.elem_type for info in graph.input if info.name not in self._initializers
        }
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
        self._makers: dict[str, NodeProto] = {}
        for node in all_nodes(graph.node):
            self._makers |= dict.fromkeys(node.output, node)
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))

    def is_certain(self, name: str) -> bool:
        """Whether the caller has listed it, or it is a batch norm's statistic."""
        uses = {(node.op_type, position) for node, position in self._reading(name)}
        return name in (self._given or ()) or bool(uses & _STATISTICS)

    def is_likely(self, name: str, array: Array) -> bool:
        if self._given is not None:
            return False
        if self._is_marked or name in self._frozen:
            return name in self._frozen
        if name in self._kinds:
            return self._kinds[name] != "PARAMETER"
        readers = list(self._reading(name))
        uses = {(node.op_type, position) for node, position in readers}
        if any(operator in _LAYERS for operator, _ in uses):
            return False
        if _WEIGHT_NAME.search(name):  # GPT-2 calls its causal mask "bias".
            return name.endswith("bias") and array.squeeze().ndim > 1 and _is_mask(array)
        if _BUFFER_NAME.search(name) or uses & _ROTARY_TABLES or self._gives_angles(readers):
            return True
        if any(operator in ("MatMul", "Einsum") for operator, _ in uses):
            return False
        if _MOMENT_NAME.search(name) and uses <= {("Sub", 1), ("Div", 1)}:
            return all(self._is_scaled_input(node.input[0]) for node, _ in readers)
        return "Constant" in name or _is_mask(array) or _is_sinusoidal(array)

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
        """Whether it is only multiplied by positions, and that goes only to sines and cosines, and to both."""
        if any(node.op_type not in _PRODUCTS for node, _ in readers):
            return False
        following = {each.op_type for node, _ in readers for each, _ in self._reading("".join(node.output[:1]))}
        factors = (name for node, position in readers for n, name in enumerate(node.input) if n != position)
        return following == {"Sin", "Cos"} and all(map(self._is_position, factors))

    def _is_position(self, name: str) -> bool:
        """Whether it is computed from whole numbers, ranges and constants, and so from no features or weights."""
        seen, pending = {name, ""}, [name]
        while pending:
            if (node := self._makers.get(name := pending.pop())) is not None:
                if node.op_type not in ("Shape", "Size", "Range"):
                    sources = node.input[:1] if node.op_type == "CastLike" else node.input
                    pending += set(sources) - seen
                    seen.update(sources)
            elif (tensor := self._initializers.get(name)) is not None:
                if tensor.dims and (np.mod(self._read(tensor).astype(np.float64), 1) != 0).any():
                    return False
            elif self._inputs.get(name) not in _INTEGERS:
                return False
        return True

    def _is_scaled_input(self, name: str) -> bool:
        for _ in self._makers:  # A corrupt graph may have a cycle.
            node = self._makers.get(name)
            if node is None or not node.input or node.op_type not in _MOVES | {"Sub", "Div", "Mul"}:
                break
            name = node.input[0]
        return name in self._inputs


def _is_mask(array: Array) -> bool:
    """Of zeros and one other value: 1, or one that hides a score."""
    shown = array == 0
    rest = array[~shown].astype(np.float64) if shown.any() else np.empty(0)
    return rest.size > 0 and bool((rest == 1).all() or (rest <= -9984).all())  # -10000 in bfloat16


def _is_sinusoidal(array: Array) -> bool:
    """A row of angles, or their sines or cosines, for each position, of which the first is 0."""
    table = array.squeeze()
    if table.ndim != 2 or not np.isin(table[0], (0, 1)).all():
        return False
    values = table.astype(np.float64)
    # The first frequency is 1. That tells sines from a learnt table whose first row is for padding.
    waves = (wave(np.arange(len(values))) for wave in (np.sin, np.cos, np.positive))
    return any(np.allclose(values[:, 0], wave, atol=1e-2) for wave in waves)
