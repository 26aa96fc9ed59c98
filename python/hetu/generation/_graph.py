"""The graph that the runtime generates with: see "The model file" in docs/generation.md."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core, ops
from .._arguments import Number, instance, integer
from ..errors import HetuValueError
from ..graph._node import Op, handles_of
from ..graph._variable import Variable
from ..runtime._executor import Executor
from ..runtime._quantization import Exceptions, quantization_of, weight_format
from ._decoder import Decoder, stop_ids

Attend = Callable[..., Op]


def _integers(name: str, rank: int) -> Op:
    return Variable(name, dtype="int64", shape=(None,) * rank)


class DecoderGraph:
    """The inputs of a decoder, which gain two caches at each call of `attend`."""

    def __init__(self, weights: str) -> None:
        weight_format(weights)
        self.weights = weights
        self.ids, self.positions, self.wanted = _integers("ids", 2), _integers("positions", 2), _integers("wanted", 1)
        self._spans = _integers("starts", 1), _integers("lengths", 1)
        self._caches: list[Op] = []
        self._rows: list[Op] = []

    def attend(self, q: Op, k: Op, v: Op, scale: Number | None = None, window: int | None = None) -> Op:
        for fresh in k, v:
            shape = fresh.shape
            if shape is None or len(shape) != 4 or None in (shape[1], shape[3]):
                raise HetuValueError(
                    f"keys and values must be (batch, heads, length, width), with fixed heads and width: {fresh!r}"
                )
            dtype = "float32" if self.weights == "float32" else "float16"
            self._caches.append(Variable(f"cache.{len(self._caches)}", dtype=dtype, shape=(None, shape[1], shape[3])))
            self._rows.append(ops.transpose_op(fresh, (0, 2, 1, 3)))
        keys, values = self._caches[-2:]
        return ops.cached_attention_op(q, k, v, keys, values, *self._spans, scale=scale, window=window)

    def finish(
        self, logits: Op, executor: Executor, context: int, stop: Sequence[int], exceptions: Exceptions
    ) -> Decoder:
        if not self._caches:
            raise HetuValueError("the model never calls attend, so it would know nothing of earlier tokens")
        if integer(context, "context") < 1:
            raise HetuValueError(f"context is {context}, but must be at least 1")
        if logits.shape is None or len(logits.shape) != 3 or logits.shape[2] is None:
            raise HetuValueError(f"the logits must be (batch, length, vocabulary), with a fixed vocabulary: {logits!r}")
        settings = [
            Variable(name, np.array(numbers, np.int64), trainable=False, dtype="int64")
            for name, numbers in [("decoder.context", [context]), ("decoder.stop", stop)]
        ]
        inputs = [self.ids, self.positions, self.wanted, *self._spans, *self._caches]
        outputs = [logits.astype("float32"), *settings, *self._rows]
        quantization = quantization_of(self.weights, exceptions, True)
        return Decoder(_core.quantize(executor._executor, handles_of(inputs), handles_of(outputs), quantization))


def from_graph(
    body: Callable[[Op, Op, Attend], Op],
    head: Callable[[Op], Op],
    executor: Executor,
    context: int,
    weights: str = "float32",
    *,
    stop: Any = (),
    exceptions: Exceptions = None,
) -> Decoder:
    """A decoder of a model that is written in Hetu, with a copy of the weights that `executor` has now.

    `body(ids, positions, attend)` takes integers of shape (batch, length), and returns (batch, length, width). For its
    causal attention it calls `attend(q, k, v, scale=None, window=None)`, as it would `attention_op`. Nothing else in it
    may mix positions. `head` makes logits of some of those positions.
    """
    graph = DecoderGraph(weights)
    hidden = instance(body(graph.ids, graph.positions, graph.attend), Op, "the result of body")
    logits = instance(head(hidden[:, graph.wanted]), Op, "the result of head")
    return graph.finish(logits, instance(executor, Executor, "executor"), context, stop_ids(stop), exceptions)
