"""Exports a module, once for each of its modes, with all the sizes free that its code allows."""

import contextlib
import inspect
import io
import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch.fx import Graph
from torch.fx.experimental import _config as shape_config
from torch.utils import _pytree

from .._caller import user_line
from .._frontend.errors import UnsupportedError
from ..errors import HetuTypeError
from ..nn._parts import joined
from . import _decompositions
from ._autograd import explicit_gradients, require_usual_gradients
from ._convert import LIBRARIES
from ._sizes import fixed_sizes
from ._whole import KeepWhole

_PLAIN = (type(None), bool, int, float, str)
_ASKS_FOR_A_SHORTCUT = os.path.join("transformers", "integrations", "sdpa_attention.py")  # that for a single query


def flat_arguments(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All that a call passes, by names such as "inputs[0]", which are the same however it was written."""
    try:
        arguments = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise HetuTypeError(f"the arguments do not fit the PyTorch module's forward: {error}") from None
    for name, parameter in signature.parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            arguments |= arguments.pop(name, {})
    return {
        name + _pytree.keystr(path): leaf
        for name, argument in arguments.items()
        for path, leaf in _pytree.tree_flatten_with_path(argument)[0]
    }


@dataclass
class Guard:
    """What the code has assumed of the sizes, and where."""

    condition: Any
    line: tuple[str, int] | None


@dataclass
class Trace:
    """A module's graph in one mode. It holds no weights."""

    graph: Graph
    inputs: list[tuple[str, Any]]  # for each placeholder: "state" and a path, "constant" and a tensor, or "argument"
    writes: list[str | None]  # for the first outputs, the paths of the buffers that they replace
    results: list[Any]  # the leaves of what the module returns, with `torch.Tensor` for each further output
    structure: Any
    guards: list[Guard]

    def __deepcopy__(self, memo: Any) -> "Trace":
        return self


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """A module as a function from tensors to tensors."""

    def __init__(self, module: Any, call: Callable[[], Any], note: Callable[..., None]) -> None:
        """These are functions since the exporter looks into all other attributes, and undoes changes to them."""
        super().__init__()
        self.module, self.call, self.note = module, call, note

    def forward(self, *tensors: Any) -> Any:
        remaining = iter(tensors)
        functions: dict[Any, Sequence[Any]] = {}
        args, kwargs = _pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), self.call())
        with (
            _keeping_changes(self.module, self.note),
            KeepWhole(),
            explicit_gradients(self.module, functions),
            _noting_reads_of_training(self.note),
        ):
            leaves, structure = _pytree.tree_flatten(self.module(*args, **kwargs))
        # Other objects, such as transformers' cache of keys and values, cannot hold nodes.
        kinds = [
            torch.Tensor if torch.is_tensor(leaf) else leaf if isinstance(leaf, _PLAIN) else None for leaf in leaves
        ]
        self.note(results=kinds, structure=structure, functions=functions)
        return tuple(filter(torch.is_tensor, leaves))


@contextlib.contextmanager
def _keeping_changes(module: Any, note: Any) -> Iterator[None]:
    """Makes an assignment to a buffer a write into it, which the exporter sees. Numbers that change are noted."""
    parts = [(path, part, dict(part._buffers), dict(vars(part))) for path, part in module.named_modules()]
    yield
    for path, part, buffers, attributes in parts:
        for name, old in buffers.items():
            new = part._buffers.get(name)
            if old is None or new is old:
                continue
            part._buffers[name] = old
            if new is not None and fixed_sizes(new.shape) == list(old.shape):
                old.copy_(new.detach())
            elif name not in part._non_persistent_buffers_set:
                raise UnsupportedError(f'the module gives its buffer "{joined(path, name)}" another shape')
        for name, old in attributes.items():
            if type(old) is type(new := vars(part).get(name)) in (bool, int, float) and repr(new) != repr(old):
                note(changes=joined(path, name))


@contextlib.contextmanager
def _noting_reads_of_training(note: Any) -> Iterator[None]:
    def read(module: Any) -> Any:
        note(reads_mode=True)
        return vars(module)["training"]

    flag = property(read, lambda module, mode: vars(module).update(training=mode))
    with mock.patch.object(torch.nn.Module, "training", flag, create=True):
        yield


@contextlib.contextmanager
def _in_mode(module: Any, training: bool) -> Iterator[None]:
    """Parts that were put in inference mode while the whole trains stay so."""
    before = {part: part.training for part in module.modules()}
    if module.training != training or not training:
        module.train(training)
    try:
        yield
    finally:
        for part, mode in before.items():
            part.training = mode


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own workings, and prints the graph so far when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _generators() -> Any:
    legacy: Any = np.random.get_state()
    return random.getstate(), legacy[1].tobytes(), legacy[2]


def _relaxed(condition: Any) -> Any:
    """PyTorch's own code asks about a bound only for a shortcut, or for strides. Its general way holds there too."""
    general = {sympy.Ne: lambda a, b: sympy.true, sympy.Lt: sympy.Le, sympy.Gt: sympy.Ge}
    if type(condition) in general:
        return general[type(condition)](*condition.args)
    return type(condition)(*map(_relaxed, condition.args)) if isinstance(condition, sympy.And | sympy.Or) else condition


def _guards_of(graph: Graph) -> list[Guard]:
    fakes = [node.meta.get("val") for node in graph.find_nodes(op="placeholder")]
    sizes = (size for fake in fakes if torch.is_tensor(fake) for size in fake.shape if isinstance(size, torch.SymInt))
    symbolic = next(sizes, None)
    if symbolic is None:
        return []
    environment, guards = symbolic.node.shape_env, {}
    assumed = [(guard.expr, guard.sloc.framework_loc) for guard in environment.guards]
    assumed += [(each.expr, None) for group in environment.deferred_runtime_asserts.values() for each in group]
    for expression, frame in assumed:
        file = getattr(frame, "filename", "<")
        is_users = not file.startswith(LIBRARIES) and not file.endswith(_ASKS_FOR_A_SHORTCUT)
        condition = environment.replace(expression if is_users else _relaxed(expression))
        if condition.free_symbols and (is_users or condition not in guards):
            guards[condition] = (file, frame.lineno) if is_users else None
    return [Guard(*each) for each in guards.items()]


def _squeezes_a_free_one(graph: Graph) -> bool:
    """The exporter keeps such an axis, where the example has lost it."""
    for node in graph.nodes:
        if str(node.target).startswith("aten.squeeze") and (shape := node.args[0].meta["val"].shape):
            axes = np.atleast_1d(node.args[1]) if node.args[1:] else range(len(shape))
            if any(isinstance(shape[axis], torch.SymInt) and shape[axis].node.hint == 1 for axis in axes):
                return True
    return False


def _fingerprint(program: Any) -> Any:
    code = [part.code for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    constants = [tensor.tolist() for tensor in program.constants.values() if torch.is_tensor(tensor)]
    return hash(repr([code, constants, [guard.condition for guard in _guards_of(program.graph)]]))


class Tracer:
    """Traces one call of a module. Modes that run the same code get the same `Trace`."""

    def __init__(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._notes: dict[str, Any] = {}
        self._flat = _Flat(module, lambda: (tuple(args), dict(kwargs)), lambda **facts: self._notes.update(facts))
        self._example = list(filter(torch.is_tensor, _pytree.tree_leaves(self._flat.call())))
        self._traces: dict[Any, Trace] = {}

    def trace(self, training: bool) -> Trace:
        if self._traces and not self._notes.get("reads_mode"):
            return next(iter(self._traces.values()))
        generators = _generators()
        with _in_mode(self._flat.module, training), _quietly():
            traced = self._export_freely()
            require_usual_gradients(self._notes.pop("functions"))
        if _generators() != generators:
            raise UnsupportedError("the module draws random numbers outside PyTorch, which would never change again")
        if name := self._notes.pop("changes", None):
            notice = (
                f'forward changes "{name}", a Python number, which the imported module never will. Make it a buffer'
            )
            warnings.warn_explicit(notice, UserWarning, *user_line())
        return traced

    def _export_freely(self) -> Trace:
        """A size of 1 is there to broadcast, unless it is a batch. And not all operators can work with symbols."""
        longer = [[axis for axis, size in enumerate(x.shape) if size > 1] for x in self._example]
        batches = [[0, *axes] if x.shape[:1] == (1,) else axes for x, axes in zip(self._example, longer, strict=True)]
        for free in [batches, longer][batches == longer :] if any(batches) else ():
            with contextlib.suppress(Exception):
                return self._export(free)
        try:
            return self._export([])
        except UnsupportedError:
            raise
        except Exception as error:
            raise UnsupportedError(f"torch.export cannot trace the module: {_summary(error)}") from error

    def _export(self, free: Sequence[Sequence[int]]) -> Trace:
        # Each gets memory of its own, or the exporter would take a tensor that is passed twice for one input.
        tensors = tuple(tensor.detach().clone() for tensor in self._example)
        sizes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free)
        # Otherwise a size of 1 would be fixed, and a branch that is only for that size would be passed over in silence.
        with shape_config.patch(backed_size_oblivious=True), torch.enable_grad():
            program = torch.export.export(self._flat, tensors, dynamic_shapes=(sizes,) if any(sizes) else None)
            if _squeezes_a_free_one(program.graph):
                raise ValueError("a size of 1 cannot be free")
            key = _fingerprint(program), repr(self._notes["results"]), repr(self._notes["structure"])
            if key not in self._traces:
                decomposed = program.run_decompositions(dict(_decompositions.for_export()))
                self._traces[key] = _unpacked(decomposed, self._notes)
        return self._traces[key]


def _summary(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return " ".join([lines[0], *(line for line in lines[1:] if line.startswith("Caused by"))])


def _unpacked(program: Any, notes: Mapping[str, Any]) -> Trace:
    inputs: list[tuple[str, Any]] = []
    for spec in program.graph_signature.input_specs:
        if spec.kind.name in ("PARAMETER", "BUFFER"):
            inputs.append(("state", spec.target.removeprefix("module.")))
        elif spec.kind.name == "CONSTANT_TENSOR":
            inputs.append(("constant", program.constants[spec.target].detach()))
        elif spec.kind.name == "USER_INPUT":
            inputs.append(("argument", None))
        else:
            raise UnsupportedError(f"the module has effects or objects that a graph cannot hold ({spec.kind.name})")
    # Feeds are never written, so what the module does to its inputs is lost.
    writes = [
        None if spec.kind.name == "USER_INPUT_MUTATION" else spec.target.removeprefix("module.")
        for spec in program.graph_signature.output_specs
        if spec.kind.name != "USER_OUTPUT"
    ]
    graph = Graph()
    graph.output(graph.graph_copy(program.graph, {}))
    return Trace(graph, inputs, writes, notes["results"], notes["structure"], _guards_of(graph))
