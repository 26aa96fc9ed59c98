"""Exporting to ONNX: a graph in inference mode, with an executor's current weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from .. import _core
from .._arguments import PathLike, checked_path, instance, integer, text
from ..arrays._array import tensor_of
from ..errors import HetuValueError
from ..graph._node import Op, handle_of, nodes_of
from ..runtime import Executor
from ._export.exporter import Exporter, Port, Type
from ._files import write_model

__all__ = ["export"]

Ports: TypeAlias = Op | Sequence[Op] | Mapping[str, Op]


def _ports(given: Ports, what: str) -> list[Port]:
    if isinstance(given, Mapping):
        return [(text(name, f"a name in {what}"), handle_of(node, f"each of {what}")) for name, node in given.items()]
    return [(node.name, node.handle) for node in nodes_of(given, what)]


def _example(node: Op, value: Any) -> Type:
    tensor = tensor_of(value, f'the feed for "{node.name}"')
    return tensor.dtype, tensor.shape, False


def _declared(
    inputs: Sequence[Port], shapes: Mapping[int, tuple[int, ...]], dynamic_axes: Mapping[Op, Mapping[int, str]] | None
) -> dict[int, list[int | str]]:
    sizes: dict[int, list[int | str]] = {node.id: list(shapes[node.id]) for _, node in inputs}
    if dynamic_axes is None:
        batches: dict[int | str, str] = {}
        for shape in filter(None, sizes.values()):
            shape[0] = batches.setdefault(shape[0], f"batch{len(batches) or ''}")
        return sizes
    for node, axes in instance(dynamic_axes, Mapping, "dynamic_axes").items():  # type: ignore[type-abstract]
        if handle_of(node, "each key of dynamic_axes").id not in sizes:
            raise HetuValueError(f"dynamic_axes names {node!r}, which is not among the inputs")
        for axis, name in instance(axes, Mapping, "each value of dynamic_axes").items():  # type: ignore[type-abstract]
            if not -len(sizes[node.id]) <= integer(axis, "an axis") < len(sizes[node.id]):
                raise HetuValueError(f"dynamic_axes names axis {axis} of {node!r}, whose shape is {shapes[node.id]}")
            sizes[node.id][axis] = text(name, "the name of an axis")
    return sizes


def export(
    executor: Executor,
    inputs: Ports,
    outputs: Ports,
    onnx_save_dir: PathLike,
    job_name: str | None = None,
    *,
    dynamic_axes: Mapping[Op, Mapping[int, str]] | None = None,
    feed_dict: Mapping[Op, Any] | None = None,
    external_data: bool | None = None,
) -> None:
    """Writes the file `onnx_save_dir`, whose graph is called `job_name`. A dict of inputs or outputs names them.

    The inputs take their types from the executor's runs, or from the examples in `feed_dict`. Their first axes are
    free, unless `dynamic_axes`, such as `{ids: {0: "batch", 1: "length"}}`, says which are. With `external_data`, and
    by default past 2 GiB, the weights go to a second file whose name adds ".data".
    What ONNX cannot say raises one `UnsupportedError` with a list.
    """
    path = Path(checked_path(onnx_save_dir))
    name = text(job_name or "hetu", "job_name")
    sources, results = _ports(inputs, "the inputs"), _ports(outputs, "the outputs")
    if not results or len({node.id for _, node in sources}) < len(sources):
        raise HetuValueError("a model needs at least one output, and its inputs must be distinct")
    feeds = {} if feed_dict is None else instance(feed_dict, Mapping, "feed_dict")  # type: ignore[type-abstract]
    examples = {handle_of(node, "each key of feed_dict").id: _example(node, value) for node, value in feeds.items()}
    exporter = Exporter(instance(executor, Executor, "the executor")._executor, sources, results)
    fed = exporter.specialise(examples)
    shapes = {key: shape for key, (_, shape, _) in (exporter.types | fed).items()}
    model = exporter.model(name, _declared(sources, shapes, dynamic_axes))
    _core.refuse_overwriting(executor.config._state, path)
    write_model(model, exporter.builder.weights, path, external_data)
