"""Runs a link as a small graph, which is planned once for each combination of types and arguments.

The function that builds the graph is part of the cache's key, so it must be a module's, not a lambda or a closure.
So are its arguments after the nodes, which must be plain values: `compute` keys on their `repr`, to tell -0.0 from 0.0.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .. import _core
from .._arguments import Number, number
from .._device import DLContext, to_context, to_device
from ..arrays._sparse import ND_Sparse_Array, csr_of
from ..arrays._tensors import to_tensor
from ..errors import DeviceError
from ..graph._gradients import gradients
from ..graph._node import Op, build, site_for
from ..graph._placement import context
from ._calling import Arr, handle

MAX_GRAPHS = 512
MAX_ARENA_BYTES = 256 << 20

_NARROW_FLOATS = (_core.DType.float32, _core.DType.float16, _core.DType.bfloat16)


@dataclass(frozen=True)
class Scalar:
    """A number that is fed from the host, so that a new value needs no new plan."""

    tensor: _core.Tensor


@dataclass(frozen=True)
class Sparse:
    """Marks the one input that is a sparse matrix."""

    matrix: ND_Sparse_Array


Input: TypeAlias = Arr | Scalar | Sparse
_Fed: TypeAlias = _core.Tensor | _core.CsrMatrix


def scalar(value: Number, name: str, like: Arr | None = None) -> Scalar:
    """A float64, unless that would widen the arithmetic on `like`."""
    tensor = to_tensor(np.array([number(value, name)]), name)
    narrow = like is not None and handle(like).dtype in _NARROW_FLOATS
    return Scalar(tensor.to_dtype(_core.DType.float32) if narrow else tensor)


def compute(
    graph: Callable[..., Op | Sequence[Op]], inputs: Sequence[Input], outputs: Sequence[Arr], *arguments: object
) -> None:
    """Writes the values of `graph(*nodes for the inputs, *arguments)` to `outputs`, once all of them are known."""
    targets = [handle(output) for output in outputs]

    def fetches(nodes: list[Op]) -> list[_core.Node]:
        made = graph(*nodes, *arguments)
        pairs = zip([made] if isinstance(made, Op) else made, targets, strict=True)
        return [build(_core.link_fitted, None, [node], target).handle for node, target in pairs]

    for target, result in zip(targets, _run((graph, repr(arguments)), fetches, inputs, targets), strict=True):
        assert isinstance(result, _core.Tensor)
        if _core.address_of(result) != _core.address_of(target):
            target.copy_from(result)


def update_in_place(
    graph: Callable[..., _core.Node], inputs: Sequence[Input], arrays: Sequence[Arr], *arguments: object
) -> None:
    """Runs `graph(nodes for the inputs, handles of the arrays, *arguments)`, which assigns to `arrays`."""
    targets = [handle(array) for array in arrays]
    # The plan holds their addresses without owning them, so it may serve only arrays that lie there now.
    key = graph, arguments, *map(_core.address_of, targets)
    _run(key, lambda nodes: [graph(nodes, targets, *arguments)], inputs, targets)


def gradient_for(node: Op, output: Op, output_gradient: Op) -> Op:
    """`output` itself is not computed, and `node` is not read if only its shape matters."""
    return gradients(output, [node], output_gradient)[0]


def _device_of(arrays: Sequence[Arr]) -> DLContext:
    """The one device that `arrays` are on."""
    devices = [handle(array).device for array in arrays]
    if len({(device.is_cpu, device.index) for device in devices}) > 1:
        names = " and ".join(sorted({str(to_context(device)) for device in devices}))
        raise DeviceError(f"its arrays are on {names}, but must all be on one device. Move them with copyto")
    return to_context(devices[0])


class _Graph:
    def __init__(self, fetches: Callable[[list[Op]], list[_core.Node]], fed: list[_Fed], device: DLContext) -> None:
        with context(device):
            site, group = site_for(None)
            dtypes = [value.dtype if isinstance(value, _core.Tensor) else None for value in fed]
            self._placeholders = [_core.placeholder("input", None, dtype, site) for dtype in dtypes]
            nodes = fetches([Op(placeholder, [], group) for placeholder in self._placeholders])
        self._executor = _core.Executor(_core.State(nodes, to_device(device), seed=0), {"": nodes})
        self.arena_bytes = self._executor.explain("", self._feeds(fed)).arena_bytes

    def _feeds(self, fed: list[_Fed]) -> list[tuple[_core.Node, _Fed]]:
        return list(zip(self._placeholders, fed, strict=True))

    def run(self, fed: list[_Fed], targets: list[_core.Tensor]) -> Sequence[object]:
        return self._executor.run_into("", self._feeds(fed), targets)


class _Cache:
    """The most recently used graphs, within both limits but for the newest."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self.graphs: OrderedDict[Hashable, _Graph] = OrderedDict()

    def find(self, key: Hashable) -> _Graph | None:
        with self._lock:
            if key in self.graphs:
                self.graphs.move_to_end(key)
            return self.graphs.get(key)

    def add(self, key: Hashable, graph: _Graph) -> _Graph:
        with self._lock:
            self.graphs[key] = graph
            held = sum(each.arena_bytes for each in self.graphs.values())
            while len(self.graphs) > MAX_GRAPHS or (held > MAX_ARENA_BYTES and len(self.graphs) > 1):
                held -= self.graphs.popitem(last=False)[1].arena_bytes
        return graph


CACHE = _Cache()
# Another thread may be within the lock, or within a graph, and the child does not have that thread.
os.register_at_fork(after_in_child=CACHE.reset)


def _run(
    identity: Hashable,
    fetches: Callable[[list[Op]], list[_core.Node]],
    inputs: Sequence[Input],
    targets: list[_core.Tensor],
) -> Sequence[object]:
    fed: list[_Fed] = []
    placed: list[Arr] = [*targets]
    types: list[Hashable] = [(target.shape, target.dtype) for target in targets]
    for item in inputs:
        if isinstance(item, Sparse):
            matrix = csr_of(item.matrix, "the sparse matrix")
            assert matrix is not None
            fed.append(matrix)
            placed += matrix.values, matrix.row_starts, matrix.column_indices
            types.append((repr(item.matrix.shape), matrix.values.dtype))
        else:
            tensor = item.tensor if isinstance(item, Scalar) else handle(item)
            fed.append(tensor)
            placed += [] if isinstance(item, Scalar) else [tensor]
            types.append((tensor.shape, tensor.dtype))
    device = _device_of(placed)
    key = identity, device, *types
    return (CACHE.find(key) or CACHE.add(key, _Graph(fetches, fed, device))).run(fed, targets)
