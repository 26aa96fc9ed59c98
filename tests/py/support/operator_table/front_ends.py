"""The operators that have no constructor of their own, and that front ends and migrations apply by name."""

import numpy as np

from hetu.graph._node import apply, constant

from .case import Call, Case
from .inputs import distinct, ids, mask, nonzero, normal, uniform, variable

UFUNCS = {"sum": np.add, "product": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def row(name, reference, calls, rejects=(), **options):
    def build(*inputs, **attributes):
        return apply(name, None, inputs, **attributes)

    return Case(f"apply.{name}", reference, calls, rejects, **{"build": build, **options})


def put(x, updates, places, fold):
    result = x.flatten()
    for place, update in zip(places.ravel(), updates.ravel(), strict=True):
        result[place] = update if fold == "replace" else UFUNCS[fold](result[place], update)
    return result.reshape(x.shape)


def packed_bytes(words, rows, columns):
    """With 8 bits, and scales of a half."""
    codes = np.ascontiguousarray(words.transpose(0, 3, 1, 2), np.int32).view(np.uint8)
    return (codes.reshape(16 * len(words), -1)[:rows, :columns] - 128.0) / 2


def dequantize(words, rows, columns):
    scales = constant(np.full((-(-rows // 16), -(-columns // 32), 16), 0.5), None).astype("float16")
    return apply("dequantize", None, [words, scales], rows=rows, columns=columns)


def cumulate(x, axis, fold):
    return UFUNCS[fold].accumulate(x, axis)


def pad(x, filler, before, after, mode, lenient):
    options = {"constant_values": filler} if mode == "constant" else {}
    return np.pad(x, list(zip(before, after, strict=True)), mode, **options)


def ragged_gru(x, weight, bias, lengths, h, cell, biased, ragged, reverse):
    outputs = np.zeros((len(x), *h.shape))
    (w_r, w_z, w_n), (b_r, b_z, b_n) = np.split(weight, 3), np.split(bias, 3)
    for time in range(len(x))[:: -1 if reverse else 1]:
        x_r, x_z, x_n = np.split(x[time], 3, 1)
        reset, update = (1 / (1 + np.exp(-gate)) for gate in (x_r + h @ w_r.T + b_r, x_z + h @ w_z.T + b_z))
        past = reset * (h @ w_n.T + b_n) if cell == "gru" else (reset * h) @ w_n.T + b_n
        running, new = (time < lengths)[:, None], (1 - update) * np.tanh(x_n + past) + update * h
        outputs[time], h = new * running, np.where(running, new, h)
    return outputs


CASES = [
    row(
        "ensure_shape",
        lambda x, shape: x,
        [Call(normal(2, 3), shape=(-1, 3))],
        [Call(normal(2, 3), shape=(-1, 4)), Call(normal(2, 3), shape=(-1,))],
    ),
    row(
        "traced_sizes",
        lambda x, shape, holds=1: x,
        [Call(normal(2, 3), shape=(-1, 3))],
        [Call(normal(2, 3), shape=(-1, 4)), Call(normal(2, 3), shape=(-1, 3), holds=0)],
    ),
    row("by_mode", lambda x: 2 * x, [Call(normal(2, 3))], build=lambda x: apply("by_mode", None, [2 * x, x * x])),
    row(
        "choose",
        lambda x: x.T if len(x) == 2 else x,
        [Call(normal(2, 3)), Call(normal(3, 4))],
        build=lambda x: apply("choose", None, [x.swapaxes(0, -1), x], first=x.size(0) == 2),
    ),
    row(
        "array_reshape",
        lambda x, shape, copies_zeros: x.reshape(2, -1, 2),
        [Call(normal(2, 6), shape=(0, -1, 2), copies_zeros=True)],
        [Call(normal(2, 6), shape=shape, copies_zeros=True) for shape in [(5, -1), (-1, -1), (2, 6, 0), (-2, -6)]],
    ),
    row(
        "expand",
        lambda x, shape: x * np.ones(shape),
        [Call(normal(3, 1), shape=(2, 1, 4))],
        [Call(normal(3), shape=(2,))],
    ),
    row(
        "slice_axes",
        lambda x, starts, ends, axes, steps: x[:, starts[0] : ends[0] : steps[0]],
        [
            Call(normal(2, 7), starts=(a,), ends=(b,), axes=(-1,), steps=(step,))
            for a, b, step in [(1, 2**63 - 1, 2), (-2, -(2**63), -3), (3, 1, 1)]
        ],
        [Call(normal(2, 7), starts=(0,), ends=(1,), steps=(0,)), Call(normal(2, 7), starts=(0,), ends=(1, 2))],
    ),
    row(
        "take",
        np.take,
        [Call(normal(3, 4, 2), ids(-3, 3, 2, 5), axis=axis) for axis in (0, -2)],
        [Call(normal(3), ids(-5, -3, 2), axis=0)],
        error=IndexError,
    ),
    row(
        "gather",
        lambda x, indices, axis, from_end: np.take_along_axis(x, indices, axis),
        [Call(normal(3, 4), ids(-4, 4, 3, 6), axis=1, from_end=True)],
    ),
    row(
        "gather_nd",
        lambda x, index: x[index[..., 0], index[..., 1]],
        [Call(normal(3, 4, 2), ids(-3, 3, 5, 2))],
        [Call(normal(3), ids(0, 3, 5, 2))],
    ),
    row(
        "pad",
        pad,
        [
            Call(normal(3, 4), normal(1), before=(1, 0), after=(5, 2), mode=mode, lenient=True)
            for mode in ("constant", "edge", "reflect", "wrap")
        ],
        build=lambda x, filler, **attributes: apply("pad", None, [x + filler * 0, filler], **attributes),
    ),
    row("trunc_div", lambda a, b: np.trunc(a / b), [Call(ids(-9, 9, 3, 1), ids(2, 5, 4))], dtype=np.int64),
    row("fmod", np.fmod, [Call(nonzero(3, 1), nonzero(4))]),
    row(
        "shift_left",
        np.left_shift,
        [Call(ids(-9, 9, 3, 1), ids(0, 40, 4))],
        [Call(ids(1, 9, 3), ids(63, 70, 3))],
        dtype=np.int64,
    ),
    row("shift_right", np.right_shift, [Call(ids(-999, 999, 3, 1), ids(0, 9, 4))], dtype=np.int64),
    row("cumulate", cumulate, [Call(distinct(2, 5), axis=1, fold=fold) for fold in UFUNCS]),
    row("put", put, [Call(normal(2, 3), normal(9), ids(0, 5, 9), fold=fold) for fold in ("replace", *UFUNCS)]),
    row(
        "recurrence",
        ragged_gru,
        [
            Call(
                normal(3, 2, 12),
                normal(12, 4),
                normal(12),
                ids(1, 4, 2),
                normal(2, 4),
                cell=cell,
                biased=True,
                ragged=True,
                reverse=reverse,
            )
            for cell, reverse in [("gru", False), ("gru_reset_first", True)]
        ],
    ),
    row(
        "additive_mask",
        lambda x, flags: np.where(flags != 0, np.exp(x), 0),
        [Call(normal(3, 4), mask(4))],
        build=lambda x, flags: apply("exp", None, [x + apply("additive_mask", None, [flags != 0], true_shows=True)]),
    ),
    row(
        "dequantize",
        packed_bytes,
        [Call(variable(ids(-(2**31), 2**31, 2, 3, 8, 16, dtype=np.int32)), *size) for size in [(32, 96), (17, 65)]],
        [Call(ids(0, 9, 2, 3, 8, 16, dtype=np.int32), 16, 96)],
        build=dequantize,
    ),
    row("cast_like", lambda x: x * [0.1, 0.2], [Call(normal(3, 2))], build=lambda x: x * np.array([0.1, 0.2])),
    row("constant", lambda: [[2**40, -1]], [Call()], build=lambda: constant([[2**40, -1]], None), dtype=np.int64),
    row("number", lambda value: [value], [Call(value=0.5)]),
    row("version_1_dtype", lambda x, role: x, [Call(ids(-9, 9, 3), role="operand")]),
    row("version_1_gradient", lambda x, factor: x, [Call(normal(3), ids(1, 2, 3))]),
    row(
        "version_1_binarycrossentropy",
        lambda p, y: -y * np.log(p + 1e-12) - (1 - y) * np.log(1 - p + 1e-12),
        [Call(uniform(0.05, 0.95, 3, 5), ids(0, 2, 3, 5))],
    ),
]
