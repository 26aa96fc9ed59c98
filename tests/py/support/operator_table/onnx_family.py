"""The operators that only imported graphs hold. ONNX's own node tests cover their integers and their corner cases."""

import numpy as np

from hetu import _core
from hetu.graph._node import Op, handles_of, site_for

from .case import Call, Case
from .inputs import distinct, ids, mask, normal, positive

SUM, PRODUCT, MAXIMUM, MINIMUM, MEAN, REPLACE = range(6)
UFUNCS = [np.add, np.multiply, np.maximum, np.minimum]


def apply(name, *inputs, **arguments):
    """A list among the inputs becomes a constant."""
    nodes = [
        item if isinstance(item, Op) else apply("constant", values=item, shape=[len(item)], dtype=5) for item in inputs
    ]
    return Op(_core.onnx_op(name, handles_of(nodes), arguments, site_for(None)[0]), nodes, None)


def row(name, reference, calls, rejects=(), **options):
    def build(*inputs, **arguments):
        return apply(name, *inputs, **arguments)

    return Case(f"onnx.{name}", reference, calls, rejects, **{"build": build, **options})


def pad(x, pads, value, axes, mode):
    widths = np.reshape(pads, (2, -1)).T
    return np.pad(
        x, widths, ["constant", "edge", "reflect", "wrap"][mode], **({} if mode else {"constant_values": value})
    )


def scatter(x, updates, places, function):
    result = x.flatten()
    for place, update in zip(places.ravel(), updates.ravel(), strict=True):
        result[place] = update if function == REPLACE else UFUNCS[function](result[place], update)
    return result.reshape(x.shape)


def reduce(x, axes, function, keepdims, noop_with_empty_axes):
    return [np.sum, np.prod, np.max, np.min, np.mean][function](x, tuple(axes) or None, keepdims=bool(keepdims))


def scan(x, axis, function, exclusive, reverse):
    turned = x[:, ::-1] if reverse else x
    sums = UFUNCS[function].accumulate(np.insert(turned, 0, function, 1), 1)
    sums = sums[:, :-1] if exclusive else sums[:, 1:]
    return sums[:, ::-1] if reverse else sums


def recurrent(x, w, r, b, h, c, p, lengths, cell, peepholes, ragged):
    outputs = []
    for time, step in enumerate(x):
        running = (time < lengths)[:, None]
        new = np.tanh(step @ w.T + h @ r.T + b.reshape(2, -1).sum(0))
        outputs.append(new * running)
        h = np.where(running, new, h)
    return np.stack([*outputs, h, c])


CASES = [
    row(
        "declared",
        lambda x, shape: x,
        [Call(normal(2, 3), shape=[-1, 3])],
        [Call(normal(2, 3), shape=[-1, 4]), Call(normal(2, 3), shape=[-1])],
    ),
    row("shape", np.shape, [Call(ids(0, 2, 4, 0, 3))], dtype=np.int64),
    row(
        "choose",
        lambda x, sizes: x.T if sizes[0] else x,
        [Call(normal(2, 3), [1]), Call(normal(2, 3), [0])],
        build=lambda x, which: apply("choose", apply("swap_axes", x, first=0, second=-1), x, which),
    ),
    row(
        "reshape",
        lambda x, sizes, allowzero: x.reshape(2, -1, 2),
        [Call(normal(2, 6), [0, -1, 2], allowzero=0)],
        [Call(normal(2, 6), sizes, allowzero=0) for sizes in ([5, -1], [-1, -1], [2, 6, 0], [-2, -6], ids(12, 13, 1))],
    ),
    row("expand", lambda x, sizes: x * np.ones(sizes), [Call(normal(3, 1), [2, 1, 4])], [Call(normal(3), [2])]),
    row(
        "squeeze", lambda x, axes: x.squeeze(), [Call(normal(3, 1), [-1]), Call(normal(1), [])], [Call(normal(3), [0])]
    ),
    row("unsqueeze", np.expand_dims, [Call(normal(3), [-1, 0])], [Call(normal(3), [1, 1])]),
    row(
        "slice",
        lambda x, starts, ends, axes, steps: x[:, starts[0] : ends[0] : steps[0]],
        [
            Call(normal(2, 7), [a], [b], [-1], [step])
            for a, b, step in [(1, 2**63 - 1, 2), (-2, -(2**63), -3), (3, 1, 1)]
        ],
        [Call(normal(2, 7), [0], [1], [], [0]), Call(normal(2, 7), [0], [1, 2], [], [])],
    ),
    row(
        "range",
        lambda *bounds: np.arange(*np.ravel(bounds)),
        [Call([9], [-3], [-4])],
        [Call([0], [1], [0])],
        dtype=np.int64,
    ),
    row(
        "gather",
        np.take,
        [Call(normal(3, 4, 2), ids(-3, 3, 2, 5), axis=axis) for axis in (0, -2)],
        [Call(normal(3), ids(-5, -3, 2), axis=0)],
        error=IndexError,
    ),
    row("gather_elements", np.take_along_axis, [Call(normal(3, 4), ids(-4, 4, 3, 6), axis=1)]),
    row(
        "gather_nd",
        lambda x, index, batch_dims: x[index[..., 0], index[..., 1]],
        [Call(normal(3, 4, 2), ids(-3, 3, 5, 2), batch_dims=0)],
        [Call(normal(3), ids(0, 3, 5, 2), batch_dims=0)],
    ),
    row("pad", pad, [Call(normal(3, 4), [1, 0, 5, 2], [7], [], mode=mode) for mode in range(4)]),
    row("tile", np.tile, [Call(normal(2, 3), [2, 3]), Call(normal(2, 3), [1, 0])], [Call(normal(2), [-1])]),
    row("integer", lambda a, b, function: a * b, [Call(ids(-9, 9, 3, 1), ids(-9, 9, 4), function=7)], dtype=np.int64),
    row("log", np.log, [Call(positive(3, 5))]),
    row("where", lambda a, b, condition: np.where(condition, a, b), [Call(normal(3, 1), normal(5), mask(3, 5))]),
    row(
        "reduce",
        reduce,
        [
            Call(distinct(3, 2, 5), axes, function=function, keepdims=function % 2, noop_with_empty_axes=0)
            for function, axes in enumerate([[0, -1], [2], [], [1], [0]])
        ],
    ),
    row(
        "scan", scan, [Call(normal(2, 5), [1], function=f, exclusive=e, reverse=f ^ e) for f in (0, 1) for e in (0, 1)]
    ),
    row(
        "scatter",
        scatter,
        [Call(normal(2, 3), normal(9), ids(0, 5, 9), function=f) for f in (REPLACE, SUM, PRODUCT, MAXIMUM, MINIMUM)],
    ),
    row(
        "recurrent",
        recurrent,
        [
            Call(
                *(normal(*shape) for shape in [(3, 2, 4), (5, 4), (5, 5), (10,), (2, 5), (2, 5)]),
                *([], ids(1, 4, 2)),
                cell=0,
                peepholes=0,
                ragged=1,
            )
        ],
    ),
]
