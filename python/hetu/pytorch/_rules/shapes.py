"""Operators that make tensors, or rearrange their elements."""

import itertools
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._frontend.dtypes import FARTHEST, FLOAT32, FLOAT64, INT64
from ..._frontend.errors import require
from ..._frontend.values import Operand, Size, Sizes, Value, apply, arange, concat, holder
from .._sizes import fixed_sizes
from .table import Call, along_axis, as_value, densely, rule, size_of

_PAD_MODES = {"reflection": "reflect", "replication": "edge"}

rule("alias", "clone", "lift_fresh_copy", "contiguous", "_conj", "resolve_conj", "resolve_neg")(lambda call, x, *_: x)
rule("detach")(lambda call, x: x.map(ops.stop_gradient_op))
rule("permute", "permute_copy")(lambda call, x, order: x.transpose([axis % x.rank for axis in order]))
rule("expand")(lambda call, x, *_: x if call.shape_of(0) == call.shape else x.expand(call.shape))
rule("copy.default")(lambda call, x, source, *_: source.expand(call.shape))
rule("repeat")(lambda call, x, counts: apply("tile", x.dtype, x, counts=counts) if counts else x)
rule("tril", "triu")(lambda call, x, k: apply("triangle", x.dtype, x, diagonal=k, upper=call.name == "triu"))

# Sizes are read from their symbols.
rule("sym_size", "sym_numel", "sym_stride", "sym_storage_offset")(lambda call, *_: call.node.meta["val"])


@rule("view.default", "view_copy.default", "_unsafe_view", "squeeze")
def reshaped(call: Call, x: Value, *_: Any) -> Value:
    sizes = fixed_sizes(call.result.shape)
    if sizes.count(None) == 1 and 0 not in sizes:  # which is planned sooner
        return x.reshape([-1 if size is None else size for size in sizes])
    return x.reshape(call.shape)


rule("unsqueeze")(lambda call, x, axis: x.unsqueeze([axis]))


@rule("slice.Tensor")
def sliced(call: Call, x: Value, axis: int, start: Size | None, end: Size | None, step: Size) -> Value:
    if not start and (end is None or end == FARTHEST) and step == 1:
        return x
    return x.slice([start or 0], [FARTHEST if end is None else end], [axis], [step])


@rule("select.int")
def _select(call: Call, x: Value, axis: int, index: Size) -> Value:
    if isinstance(index, Value):
        return densely(x).gather(index, axis)
    return Value(x.op[(*[slice(None)] * (axis % x.rank), index)], x.dtype)


@rule("split_with_sizes")
def _split(call: Call, x: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    bounds: list[Size] = [0]
    for size in sizes:
        bounds.append(bounds[-1] + size)
    return [x.slice([start], [end], [axis]) for start, end in itertools.pairwise(bounds)]


@rule("cat")
def _concatenate(call: Call, parts: Sequence[Value], axis: int) -> Value:
    # An empty vector may stand beside tensors of any rank.
    kept = [part.cast(call.dtype) for part in parts if part.sizes != [0]]
    return concat(kept, axis) if len(kept) > 1 else (kept or parts)[0]


@rule("flip")
@along_axis
def _flip(call: Call, x: Value, axes: Sequence[int]) -> Value:
    return x.slice([-1] * len(axes), [-FARTHEST] * len(axes), axes, [-1] * len(axes)) if axes else x


@rule("roll")
def _roll(call: Call, x: Value, shifts: Sequence[Size], axes: Sequence[int]) -> Value:
    for number, shift in enumerate(shifts):
        x = apply("roll", x.dtype, x, shifts=[shift], axes=axes[number : number + 1])
    return x.reshape(call.shape) if not axes else x


def _sides(pads: Sequence[Size]) -> dict[str, Any]:
    """PyTorch lists the last axis first."""
    return {"before": pads[-2::-2], "after": pads[::-2], "lenient": True}


@rule("constant_pad_nd")
def _pad(call: Call, x: Value, pads: Sequence[Size], value: Operand) -> Value:
    if x.floating and not isinstance(value, Value):
        return apply("pad", x.dtype, x, constant=value, **_sides(pads)) if pads else x
    return apply("pad", x.dtype, x, as_value(value, x.dtype), **_sides(pads)) if pads else x


@rule(*(f"{kind}_pad{rank}d" for kind in _PAD_MODES for rank in (1, 2, 3)))
def _pad_by_edges(call: Call, x: Value, pads: Sequence[Size]) -> Value:
    # It crops after it has padded, where the runtime would crop first.
    wide = [pad.maximum(0) if isinstance(pad, Value) else max(pad, 0) for pad in pads]
    x = apply("pad", x.dtype, x, mode=_PAD_MODES[call.name.partition("_")[0]], **_sides(wide))
    if wide == list(pads):
        return x
    return apply("pad", x.dtype, x, **_sides([pad - kept for pad, kept in zip(pads, wide, strict=True)]))


def full(shape: Sizes, value: Operand, dtype: Any) -> Value:
    if isinstance(value, Value) or shape == [] or (dtype.kind in "iu" and dtype != INT64):
        return as_value(value, dtype).expand(shape)
    return apply(
        "full", dtype, shape=shape, value=value if dtype.kind != "b" else int(bool(value)), dtype=holder(dtype)
    )


rule("full.default", "full_like")(lambda call, _, value, *rest: full(call.shape, value, call.dtype))
rule("scalar_tensor")(lambda call, value, *_: as_value(value, call.dtype))
rule("empty", "empty_strided", "empty_permuted", "_efficientzerotensor")(
    lambda call, *_: full(call.shape, 0, call.dtype)
)


@rule("arange.start_step")
def _arange(call: Call, start: Operand, end: Operand, step: Operand, *_: Any) -> Value:
    places = arange(0, call.symbols.number(call.result.shape[0]))  # type: ignore[arg-type]
    if start == 0 and step == 1:
        return places
    dtype = INT64 if call.dtype.kind in "iu" else FLOAT64
    return places.cast(dtype) * as_value(step, dtype) + as_value(start, dtype)


def uniform(shape: Sizes) -> Value:
    return apply("uniform_sample", FLOAT32, shape=shape)


rule("rand", "rand_like")(lambda call, *_: uniform(call.shape))
rule("uniform")(lambda call, x, low, high, generator: uniform(call.shape) * (high - low) + low)
rule("randn", "randn_like")(lambda call, *_: apply("normal_sample", FLOAT32, shape=call.shape))
rule("bernoulli.p")(lambda call, x, p, generator: uniform(call.shape) < p)
rule("bernoulli.default")(lambda call, p, generator: uniform(call.shape) < p)


@rule("randint.low", "randint.default")
def _draw_integers(call: Call, *arguments: Any) -> Value:
    low, high = arguments[:2] if call.node.target._overloadname == "low" else (0, arguments[0])
    digits = uniform(call.shape).cast(FLOAT64) + uniform(call.shape).cast(FLOAT64) * 2.0**-24
    return (digits * as_value(high - low, FLOAT64)).cast(INT64) + as_value(low, INT64)


def diagonal(x: Value, offset: int, first: int, second: int, length: Size) -> Value:
    first, second = first % x.rank, second % x.rank
    others = [axis for axis in range(x.rank) if axis not in (first, second)]
    places = arange(0, length)
    rows, columns = places + max(-offset, 0), places + max(offset, 0)
    return Value(x.transpose([*others, first, second]).op[..., rows.op, columns.op], x.dtype)


@rule("diagonal.default")
def _diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    return diagonal(x, offset, first, second, call.symbols.number(call.result.shape[-1]))  # type: ignore[arg-type]


@rule("unfold")
@along_axis
def _unfold(call: Call, x: Value, axis: int, size: int, step: int) -> Value:
    axis %= x.rank
    starts = arange(0, size_of(x, axis) - (size - 1), step)
    windows = densely(x).gather(starts.unsqueeze([1]) + arange(0, size), axis)
    return windows.transpose([*(each for each in range(x.rank + 1) if each != axis + 1), axis + 1])


def strided_places(call: Call, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Value:
    """Strides speak of memory, which is known only for a tensor that fills it in order."""
    fake, is_input = call.fake(0), call.sources[0].op == "placeholder"
    require(
        fake.is_contiguous() and fake.storage_offset() == 0 and (offset is None or not is_input), "a view as its input"
    )
    places = as_value(offset or 0, INT64)
    for size, stride in zip(sizes, strides, strict=True):
        places = places.unsqueeze([-1]) + arange(0, size) * stride
    return places


rule("as_strided", "as_strided_copy")(lambda call, x, *view: x.reshape([-1]).gather(strided_places(call, *view)))
