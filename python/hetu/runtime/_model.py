"""Models that were loaded from the files that `Executor.export` writes."""

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._arguments import Number, PathLike, byte_count, checked_path, number, seed_bits
from .._attributes import Guarded
from .._device import to_device
from .._precision import MixedPrecision, precision_of
from ..arrays._sparse import Fed, fed_of
from ..arrays._strings import as_string_feed
from ..arrays._tensors import Array, as_result
from ..errors import DeviceError
from ..graph._node import Ctx
from ..graph._placement import group_for


class Model(Guarded):
    """A graph and its state. Threads may share one: calls overlap, and training steps take turns."""

    def __init__(self, handle: _core.Model) -> None:
        self._handle = handle
        hashes = (node for node in _core.topological_order(handle.outputs()) if node.operator_name == "hash_strings")
        strings = {node.inputs[0].id for node in hashes}
        self._string_inputs = {place for place, node in enumerate(handle.inputs()) if node.id in strings}

    def _inputs(self, arrays: Sequence[Any]) -> list[Fed]:
        given = (as_string_feed(array) if i in self._string_inputs else array for i, array in enumerate(arrays))
        return [fed_of(array, f"input {i}") for i, array in enumerate(given)]

    def __call__(self, *arrays: Any) -> list[Array]:
        """The outputs that have a value, in inference mode. The inputs may have any sizes that the graph takes."""
        return [as_result(tensor.numpy()) for tensor in self._handle.infer(self._inputs(arrays))]

    def train(self, *arrays: Any) -> list[Array]:
        """The same outputs from one training step, as they were before its update."""
        return [as_result(tensor.numpy()) for tensor in self._handle.train(self._inputs(arrays))]

    @property
    def input_names(self) -> list[str]:
        return self._handle.input_names()

    @property
    def has_optimizer(self) -> bool:
        """Whether it was exported with a training node, which `train` and the learning rate need."""
        return self._handle.has_optimizer()

    @property
    def learning_rate(self) -> float:
        """That of the first training node. If it is assigned, the schedule goes on from there."""
        return self._handle.learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: Number) -> None:
        self._handle.set_learning_rate(number(rate, "learning_rate"))

    def step_schedules(self, metric: Number | None = None) -> None:
        """Calls `step` of each schedule. One that waits for a plateau needs `metric`."""
        self._handle.step_schedules(None if metric is None else number(metric, "metric"))

    def update(self, checkpoint: PathLike) -> None:
        """Takes the weights of a checkpoint of the program that exported it. Of deltas it reads only those it lacks.

        Calls on other threads go on meanwhile, and each sees the old weights or the new.
        """
        self._handle.update(checked_path(checkpoint))

    def state_dict(self) -> dict[str, Array]:
        """Copies of the variables and running statistics, by name."""
        return {name: tensor.numpy() for name, tensor in self._handle.state_dict().items()}

    def save(self, path: PathLike) -> None:
        """Exports it again, as it now is."""
        self._handle.save(checked_path(path))

    def __repr__(self) -> str:
        return f"<Model of ({', '.join(self.input_names)}){' with an optimizer' if self.has_optimizer else ''}>"


def load_model(
    path: PathLike,
    ctx: Ctx = None,
    *,
    seed: int | None = None,
    optimize: bool = True,
    amp: str | MixedPrecision | None = None,
    memory_limit: int | None = None,
) -> Model:
    """Opens a file that `Executor.export` wrote. All of it is checked, and no code from it runs.

    The options are those of an Executor. The seed is the file's unless one is given.
    """
    group, device = group_for(ctx), None
    if group is not None:
        if group.local_device is None:
            raise DeviceError(f"a loaded model runs on one device of this host, not on {group}")
        device = to_device(group.local_device)
    limit = None if memory_limit is None else byte_count(memory_limit, "memory_limit")
    bits, precision = None if seed is None else seed_bits(seed), precision_of(amp, None, False)
    return Model(_core.load_model(checked_path(path), device, bits, bool(optimize), precision, limit))
