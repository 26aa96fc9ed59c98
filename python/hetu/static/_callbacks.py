"""Operators that call Python."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import ops
from .._arguments import choice, declared_shape, function, instance, integer, listed
from .._attributes import Guarded
from ..arrays._tensors import Array, from_dtype, to_dtype
from ..errors import HetuValueError, ShapeError
from ..graph._node import Op
from ..ops.custom import UnknownSize
from ._program import Leaf, Variable, default_main_program, rename, variable_of, variables_named

_Shape = tuple[int, ...]


def _as_list(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def _call_host(
    kind: str,
    forward: Callable[..., Sequence[Any]],
    backward: Callable[..., Sequence[Any]] | None,
    inputs: Sequence[Variable],
    shapes: Callable[..., Sequence[_Shape]],
    dtypes: Sequence[Any],
) -> list[Variable]:
    """Its functions take and give lists. A first output stands for the call itself, which may have no others."""

    def counted(results: Sequence[Any], count: int, what: str) -> tuple[Any, ...]:
        if len(results) != count:
            raise HetuValueError(f"the function of {kind} gave {len(results)} {what}, but must give {count}")
        return tuple(results)

    def run_backward(*arrays: Array) -> tuple[Any, ...]:
        assert backward is not None
        given, rest = arrays[: len(inputs)], arrays[len(inputs) :]
        return counted(backward(given, rest[1 : 1 + len(dtypes)], rest[2 + len(dtypes) :]), len(inputs), "gradients")

    def run_forward(*arrays: Array) -> tuple[Any, ...]:
        return np.zeros(1), *counted(forward(arrays), len(dtypes), "results")

    several = bool(dtypes)
    nodes = ops.custom_op(
        run_forward,
        inputs,
        backward and run_backward,
        (lambda *given: [(1,), *shapes(*given)]) if several else (1,),
        ["float32", *dtypes] if several else "float32",
        1 + len(dtypes),
        kind,
    )
    call, *outputs = map(variable_of, _as_list(nodes))
    assert call.op is not None
    call.op.type = kind
    return outputs


def _become(declared: Variable, result: Variable) -> None:
    """Makes a variable stand for another node from now on."""
    rename(result, declared.name)
    assert result.op is not None
    declared.__class__, result.op.outputs = Variable, [declared]
    declared.handle, declared.inputs, declared.op = result.handle, result.inputs, result.op
    declared.program.global_block().vars[declared.name] = declared


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Makes `func(*x)`, which gets NumPy arrays, the value of `out`, and returns that.

    `out` is None, or one or more results of `block.create_var`. A -1 in a shape takes its size from the first input
    that has -1 on that axis, or else on any. `backward_func(*x, *out, *dout)`, less the skipped variables, returns a
    gradient or None for each of `x`. The `dout` of an output that the loss does not use is zeros.
    """
    program = default_main_program()
    inputs, outputs = variables_named(x, program, "x"), variables_named(() if out is None else out, program, "out")
    unwanted = () if skip_vars_in_backward_input is None else skip_vars_in_backward_input
    skipped = variables_named(unwanted, program, "skip_vars_in_backward_input")
    function(func, "func")
    for variable in skipped:
        if variable not in (*inputs, *outputs):
            raise HetuValueError(f'"{variable.name}" is to be skipped, but is neither an input nor an output')
    for variable in outputs:
        if not isinstance(variable, Leaf) or not variable.is_fed:
            raise HetuValueError(f'"{variable.name}" already has a value. Declare `out` with block.create_var')
    declared = [variable.shape for variable in outputs]
    free = []
    if any(-1 in shape for shape in declared):
        free = [(i, axis) for i, item in enumerate(inputs) for axis, size in enumerate(item.shape) if size == -1]
        if not free:
            raise ShapeError("an output has -1 in its shape, but no input has, so nothing decides that size")

    def shapes(*given: _Shape) -> list[_Shape]:
        def size_at(axis: int) -> int:
            i, source = next((pair for pair in free if pair[1] == axis), free[0])
            return given[i][source]

        return [tuple(size_at(axis) if n == -1 else n for axis, n in enumerate(shape)) for shape in declared]

    def forward(arrays: Sequence[Array]) -> list[Any]:
        returned = func(*arrays)
        return _as_list(returned) if outputs else []

    def backward(given: Sequence[Array], results: Sequence[Array], gradients: Sequence[Array]) -> list[Any]:
        assert backward_func is not None
        values = [
            array for item, array in zip((*inputs, *outputs), (*given, *results), strict=True) if item not in skipped
        ]
        return _as_list(backward_func(*values, *gradients))

    dtypes = [variable.dtype for variable in outputs]
    results = _call_host("py_func", forward, backward_func and backward, inputs, shapes, dtypes)
    for variable, result in zip(outputs, results, strict=True):
        _become(variable, result)
        variable.stop_gradient = backward_func is None
    return out


class MetaTensor(Guarded):
    """A tensor's shape and dtype, for the `infer_meta` of `register_op`."""

    _assignable = ("shape", "dtype")

    def __init__(self, shape: Any = (), dtype: Any = "float32") -> None:
        self.set_shape(shape)
        self.set_dtype(dtype)

    def set_shape(self, shape: Any) -> None:
        self.shape = [n if isinstance(n, UnknownSize) else declared_shape([n])[0] for n in listed(shape, "shape")]

    def set_dtype(self, dtype: Any) -> None:
        self.dtype = from_dtype(to_dtype(dtype))

    def __repr__(self) -> str:
        return f"MetaTensor(shape={self.shape}, dtype={self.dtype})"


def register_op(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    infer_meta: Callable[..., Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    inplace_map: Mapping[str, str] | None = None,
) -> Callable[..., Any]:
    """A decorator that turns a function of NumPy arrays into an operator without a gradient.

    Arguments that are variables become its inputs, and the others are constants. `infer_meta` takes the same arguments
    with MetaTensors for variables. `inplace_map` gives, for an input's name, the output that overwrites it.
    """
    if infer_meta is None or input_names is None or output_names is None:
        raise HetuValueError("register_op needs infer_meta, input_names and output_names")
    infer, sources, targets = function(infer_meta, "infer_meta"), listed(input_names, "input_names"), list(output_names)
    for source, target in (inplace_map or {}).items():
        if source not in sources or target not in targets:
            raise HetuValueError(f"inplace_map has {source!r}: {target!r}, which are no input and output")

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function(fn, "fn"))

        @functools.wraps(fn)
        def operator(*arguments: Any, **keywords: Any) -> Any:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            given = [*bound.args, *bound.kwargs.values()]
            inputs = [variable_of(item) for item in given if isinstance(item, Op)]
            if not inputs:
                return fn(*arguments, **keywords)
            if len(inputs) != len(sources):
                raise HetuValueError(f"{fn.__name__} has the inputs {sources}, but got {len(inputs)} variables")

            def call(callee: Callable[..., Any], tensors: Sequence[Any]) -> list[Any]:
                rest = iter(tensors)
                values = [next(rest) if isinstance(item, Op) else item for item in given]
                count = len(bound.args)
                return _as_list(callee(*values[:count], **dict(zip(bound.kwargs, values[count:], strict=True))))

            def metas(*shapes: _Shape) -> list[MetaTensor]:
                found = call(infer, [MetaTensor(shape, item.dtype) for shape, item in zip(shapes, inputs, strict=True)])
                if len(found) != len(targets):
                    raise HetuValueError(f"infer_meta gave {len(found)} results for the outputs {targets}")
                return [instance(meta, MetaTensor, "what infer_meta returns") for meta in found]

            outputs = _call_host(
                name or fn.__name__,
                functools.partial(call, fn),
                None,
                inputs,
                lambda *shapes: [tuple(meta.shape) for meta in metas(*shapes)],
                [meta.dtype for meta in metas(*(variable.shape for variable in inputs))],
            )
            for output in outputs:
                output.stop_gradient = True
            for source, target in (inplace_map or {}).items():
                old, new = inputs[sources.index(source)], outputs[targets.index(target)]
                if isinstance(old, Leaf) and not old.is_fed:
                    ops.assign_op(old, new)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return operator

    return decorate if fn is None else decorate(fn)


def Print(
    input: Op,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """The input, which its first `first_n` runs print, `summarize` elements of it; -1 is all of either.

    `print_phase` is 'forward', 'backward' for the gradient of the returned variable, or 'both'.
    """
    variable, phase = variable_of(input, "input"), choice(print_phase, "print_phase", ["forward", "backward", "both"])
    runs, elements, counts = integer(first_n, "first_n"), integer(summarize, "summarize"), {"forward": 0, "backward": 0}

    def show(now: str, name: str, array: Array) -> Array:
        counts[now] += 1
        if phase in (now, "both") and (runs <= 0 or counts[now] <= runs):
            shown = array.ravel()[: None if elements < 0 else elements]
            lines = [
                (print_tensor_name, f"Variable: {name}"),
                (message, f"  - message: {message}"),
                (print_tensor_lod, "  - lod: {}"),
                (print_tensor_shape, f"  - shape: {list(array.shape)}"),
                (print_tensor_layout, "  - layout: NCHW"),
                (print_tensor_type, f"  - dtype: {array.dtype}"),
                (True, f"  - data: [{' '.join(f'{n:g}' if isinstance(n, float) else str(n) for n in shown.tolist())}]"),
            ]
            print("\n".join(line for wanted, line in lines if wanted), flush=True)
        return array

    def backward(_input: Array, _output: Array, gradient: Array) -> Array:
        return show("backward", f"{variable.name}@GRAD", gradient)

    result = variable_of(
        ops.custom_op(functools.partial(show, "forward", variable.name), variable, backward, name="print")
    )
    assert result.op is not None
    result.op.type = "print"
    return result
