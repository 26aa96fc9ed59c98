"""Importing ONNX models. One imported graph serves every size that the model leaves free, and can be trained."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from onnx import ModelProto

from .._arguments import PathLike, checked_path, instance, listed, text
from ..graph._node import Op
from ._files import read_model
from ._import.importer import ImportedModel, import_graph

__all__ = ["ImportedModel", "from_onnx", "import_model", "load_onnx"]

Trainable: TypeAlias = bool | Callable[[str], bool]


def import_model(
    model: ModelProto | PathLike,
    *,
    inputs: Mapping[str, Any] | None = None,
    trainable: Trainable = True,
    buffers: Iterable[str] | None = None,
) -> ImportedModel:
    """The inputs, outputs and weights of a model or its file, each a dict by name.

    `inputs` may give, by name, a node to use in place of a new placeholder, or an array that fixes an input for good.
    With `trainable=True` all weights train but buffers, such as masks and rotary frequencies, which are recognised
    unless `buffers` lists them. A function of a weight's name decides in place of that guess. What Hetu lacks raises
    one `UnsupportedError` with a list.
    """
    given = {} if inputs is None else instance(inputs, Mapping, "inputs")  # type: ignore[type-abstract]
    names = None if buffers is None else {text(name, "a buffer's name") for name in listed(buffers, "buffers")}
    if isinstance(model, ModelProto):
        return import_graph(model, None, given, trainable, names)
    path = Path(checked_path(model))
    return import_graph(read_model(path), path, given, trainable, names)


def _classic(model: ImportedModel) -> tuple[Any, Any]:
    def nodes(named: Mapping[str, Op]) -> Op | list[Op]:
        return next(iter(named.values())) if len(named) == 1 else list(named.values())

    return nodes(model.inputs), nodes(model.outputs)


def from_onnx(
    onnx_model: ModelProto,
    *,
    inputs: Mapping[str, Any] | None = None,
    trainable: Trainable = True,
    buffers: Iterable[str] | None = None,
) -> tuple[Any, Any]:
    """The model's input and its output. Either is a list if there is not just one. See `import_model`."""
    return _classic(
        import_model(
            instance(onnx_model, ModelProto, "onnx_model"), inputs=inputs, trainable=trainable, buffers=buffers
        )
    )


def load_onnx(
    onnx_path: PathLike | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    trainable: Trainable = True,
    buffers: Iterable[str] | None = None,
) -> tuple[Any, Any]:
    """`from_onnx` of a file. Its external data must lie in its folder."""
    return _classic(import_model(checked_path(onnx_path), inputs=inputs, trainable=trainable, buffers=buffers))
