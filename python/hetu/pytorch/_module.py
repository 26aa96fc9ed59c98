"""A PyTorch module as one of Hetu's."""

import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from .. import _core, ops
from .._arguments import instance, refuse
from .._caller import at_line, user_line
from .._frontend.errors import Refusal, UnsupportedError
from .._frontend.values import Value, apply, holder
from ..arrays._tensors import to_tensor
from ..errors import HetuValueError
from ..graph import _node
from ..graph._eval_mode import in_eval_mode
from ..graph._node import Op
from ..graph._variable import PlaceholderOp, Variable
from ..nn.module import Module
from ..nn.parameter import Parameter
from ..runtime._executor import Executor
from ._convert import Converter
from ._rules.table import dtype_for, size_of
from ._sizes import Symbols, expression_of, fixed_sizes
from ._tracing import Guard, Trace, Tracer, flat_arguments


class Submodule(Module):
    """Holds the parameters and buffers of a part of an imported module, under their names."""


def _host(tensor: Any) -> Any:
    return tensor.detach().resolve_neg().cpu().contiguous()


def _as_parameter(tensor: Any, is_weight: bool) -> Parameter:
    dtype, trains = holder(dtype_for(tensor.dtype)).name, is_weight and tensor.is_floating_point()
    parameter = Parameter(Variable("parameter", _host(tensor), trainable=trains, dtype=dtype), trains)
    if trains:
        parameter.trainable = tensor.requires_grad
    return parameter


def constant_node(tensor: Any) -> Op:
    return Op(_core.constant_op(to_tensor(_host(tensor), "a constant"), _node.site_for(None)[0]), [], None)


def _shaped(node: Op, fake: Any) -> Value:
    """The classic constructors make a vector of a scalar."""
    value = Value(node, dtype_for(fake.dtype))
    return value if fake.ndim else value.reshape([])


def _checked(node: Op, fake: Any, symbols: Symbols, guards: list[Guard]) -> Value:
    """An argument, whose sizes give their symbols values. It takes the guards that can be decided from here on."""
    dtype, sizes = dtype_for(fake.dtype), fixed_sizes(fake.shape)
    shape = [-1 if size is None else size for size in sizes]
    x = apply("traced_sizes", dtype, _shaped(ops.cast_op(node, holder(dtype).name), fake), shape=shape)
    x.declared = sizes
    free = [(expression_of(fake.shape[axis]), axis) for axis, size in enumerate(sizes) if size is None]
    learned = []
    conditions: list[tuple[Value, tuple[str, int] | None]] = []
    for expression, axis in free:
        own: Any = size_of(x, axis)
        learned += (new := symbols.bind(expression, own))
        if not (new and expression.is_Symbol):
            conditions.append((own.equal(symbols.value(expression)), None))
    for guard in [guard for guard in guards if symbols.knows(guard.condition)]:
        guards.remove(guard)
        conditions.append((symbols.value(guard.condition), guard.line))
    for holds, line in conditions:
        with at_line(line):
            x = apply("traced_sizes", dtype, x, shape=shape, holds=holds.cast(dtype_for(torch.int64)))
    # What reads only its sizes must not escape the checks.
    x.declared = sizes
    symbols.forget(learned)
    for expression, axis in free:
        symbols.bind(expression, size_of(x, axis))  # type: ignore[arg-type]
    return x


def _build(traced: Trace, state: Mapping[str, Op], arguments: Sequence[Op], in_training: bool) -> list[Op]:
    """A node for each tensor that the module returns."""
    symbols, guards, remaining = Symbols(), list(traced.guards), iter(arguments)
    inputs, read = [], {}
    for placeholder, (kind, source) in zip(traced.graph.find_nodes(op="placeholder"), traced.inputs, strict=True):
        fake = placeholder.meta["val"]
        if kind == "argument":
            inputs.append(_checked(next(remaining), fake, symbols, guards))
        else:
            inputs.append(_shaped(state[source] if kind == "state" else constant_node(source), fake))
            read[source if kind == "state" else None] = inputs[-1]
    outputs = Converter(symbols, in_training).run(traced.graph, inputs)
    changed = [(path, new) for path, new in zip(traced.writes, outputs, strict=False) if path and new is not read[path]]
    writes = [ops.assign_op(state[path], new.op) for path, new in changed if not getattr(state[path], "is_fed", False)]
    results = [output.op for output in outputs[len(traced.writes) :]]
    if not writes:
        return results
    # A run that computes any result makes all the assignments.
    written = functools.reduce(lambda a, b: _node.apply("choose", None, [a, b], first=True), writes)
    return [_node.apply("choose", None, [result, written], first=True) for result in results]


def _require_convertible(traced: Trace, in_training: bool) -> None:
    """Builds nodes that nothing keeps, so that the import itself says what is unsupported."""
    state, arguments = {}, []
    for placeholder, (kind, source) in zip(traced.graph.find_nodes(op="placeholder"), traced.inputs, strict=True):
        fake = placeholder.meta["val"]
        node = Variable(placeholder.name, dtype=holder(dtype_for(fake.dtype)).name, shape=fixed_sizes(fake.shape))
        if kind == "state":
            state[source] = node
        elif kind == "argument":
            arguments.append(node)
    _build(traced, state, arguments, in_training)


def _traced_for_training(tracer: Tracer, in_inference: Trace, name: str) -> Trace | None:
    try:
        traced = tracer.trace(training=True)
        if (traced.results, traced.structure) != (in_inference.results, in_inference.structure):
            raise UnsupportedError("it returns other things than in inference. Wrap it in a module that picks the same")
        _require_convertible(traced, in_training=True)
    except UnsupportedError as error:
        remedy = "It can run in inference. To train it as it computes there, call eval() on the imported module"
        warnings.warn_explicit(
            f"{name} cannot be imported in training mode: {error}\n{remedy}", UserWarning, *user_line()
        )
        return None
    return traced


class ImportedModule(Module):
    """What `from_torch` makes. Call it as the PyTorch module was called, with nodes in the place of tensors."""

    def __init__(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], trains: bool = True) -> None:
        self._signature = inspect.signature(module.forward)
        example = flat_arguments(self._signature, args, kwargs)
        self._settings = {name: value for name, value in example.items() if not torch.is_tensor(value)}
        self._tensors = _names_in_order(self._signature, args, kwargs)
        tracer = Tracer(module, args, kwargs)
        self._in_inference = tracer.trace(training=False)
        _require_convertible(self._in_inference, in_training=False)
        name = type(module).__name__
        self._in_training = _traced_for_training(tracer, self._in_inference, name) if trains else self._in_inference
        self._constants: dict[str, Any] = {}
        self._adopt(module, trains)

    def _adopt(self, module: Any, trains: bool) -> None:
        written = {path for traced in (self._in_inference, self._in_training) if traced for path in traced.writes}
        made: dict[int, Parameter] = {}
        for prefix, part in module.named_modules(remove_duplicate=False):
            for name, tensor in {**part._parameters, **part._buffers}.items():
                path = f"{prefix}.{name}" if prefix else name
                if tensor is None:
                    continue
                if name in part._non_persistent_buffers_set and path not in written:
                    self._constants[path] = tensor.detach().clone()
                    continue
                if id(tensor) not in made:
                    made[id(tensor)] = _as_parameter(tensor, trains and name in part._parameters)
                setattr(self._submodule(prefix), name, made[id(tensor)])

    def _submodule(self, path: str) -> Module:
        owner: Module = self
        for name in path.split(".") if path else ():
            if name not in vars(owner):
                setattr(owner, name, Submodule())
            owner = vars(owner)[name]
        return owner

    def _nodes_among(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Op]:
        given = flat_arguments(self._signature, args, kwargs)
        nodes = [given.pop(name, None) for name in self._tensors]
        for name, node in zip(self._tensors, nodes, strict=True):
            if not isinstance(node, Op):
                refuse(node, f"{name}, which was a tensor in the example,", "a node (for data, use ht.Variable)")
        for name in {**self._settings, **given}:
            default = self._signature.parameters[name].default if name in self._signature.parameters else None
            value = given.get(name, default)
            if isinstance(value, Op) or value != self._settings.get(name, default):
                example = repr(self._settings[name]) if name in self._settings else "no such argument"
                raise HetuValueError(f"{name} is {value!r}, but the module was imported with {example}")
        return nodes

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._nodes_among(args, kwargs)
        state: dict[str, Op] = {path: constant_node(tensor) for path, tensor in self._constants.items()}
        state |= self._variables()
        inference, training = self._in_inference, self._in_training
        results = _build(inference, state, arguments, in_training=False)
        if training is inference or not self._trains or in_eval_mode():
            return _filled(inference, results)
        if training is None:
            return _filled(inference, [_node.apply("by_mode", None, [result]) for result in results])
        trained = _build(training, state, arguments, in_training=True)
        return _filled(inference, [_node.apply("by_mode", None, pair) for pair in zip(results, trained, strict=True)])

    def copy_to(self, module: Any, executor: Executor) -> None:
        """Writes the parameters and buffers that `executor` has into a PyTorch module like the imported one."""
        targets = instance(module, torch.nn.Module, "module").state_dict(keep_vars=True)
        variables = {path: each for path, each in self._variables_in(executor, to_read=True).items() if path in targets}
        if unfit := [
            path for path, target in targets.items() if path not in variables or not _fits(variables[path], target)
        ]:
            raise HetuValueError(f'"{unfit[0]}" of that module is not in the imported one, or has another shape there')
        # One at a time, so that there is never a second copy of all.
        for path, variable in {id(targets[path]): (path, each) for path, each in variables.items()}.values():
            (value,) = executor.run(next(iter(executor.eval_node_dict)), [variable])
            with torch.no_grad():
                targets[path].copy_(torch.from_dlpack(value).reshape(targets[path].shape))


def _fits(variable: PlaceholderOp, tensor: Any) -> bool:
    return bool(variable.shape in (tuple(tensor.shape), tuple(tensor.shape) or (1,)))


def _names_in_order(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """Of the tensors, in the order in which the trace takes them."""
    numbers = iter(range(len(_pytree.tree_leaves((args, kwargs)))))
    marked = _pytree.tree_map_only(torch.Tensor, lambda _: _Place(next(numbers)), (tuple(args), dict(kwargs)))
    places = {name: leaf for name, leaf in flat_arguments(signature, *marked).items() if isinstance(leaf, _Place)}
    return sorted(places, key=places.__getitem__)


class _Place(int):
    pass


def _filled(traced: Trace, nodes: Sequence[Op]) -> Any:
    remaining = iter(nodes)
    leaves = [next(remaining) if leaf is torch.Tensor else leaf for leaf in traced.results]
    return _pytree.tree_unflatten(leaves, traced.structure)


def from_torch(module: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> ImportedModule:
    """A `hetu.nn.Module` that computes as a PyTorch module does, with its parameters' names and a copy of their values.

    `args` and `kwargs` are an example of a call. Their tensors' sizes stay free wherever the module's code allows. The
    result follows each run's mode as the module follows `train()` and `eval()`.
    """
    instance(module, torch.nn.Module, "module")
    positional = (args,) if torch.is_tensor(args) else args
    if not isinstance(positional, list | tuple):
        refuse(args, "args", "a tuple of the module's arguments (pass a mapping of them as kwargs)")
    keywords = {} if kwargs is None else dict(instance(kwargs, Mapping, "kwargs"))  # type: ignore[type-abstract]
    try:
        return ImportedModule(module, positional, keywords)
    except Refusal as refusal:
        raise UnsupportedError(
            "cannot convert the PyTorch module. Hetu has no counterpart of:", [str(refusal)]
        ) from None
