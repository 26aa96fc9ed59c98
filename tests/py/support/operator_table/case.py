"""A row of the operator table, and the graph and reference values of one of its calls."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

import hetu as ht

from .inputs import Input


class Call:
    """An operator's arguments in their classic order. Each `Input` stands for a tensor."""

    def __init__(self, *arguments, **keywords):
        self.arguments = arguments
        self.keywords = keywords
        self.inputs = [argument for argument in arguments if isinstance(argument, Input)]

    def apply(self, function, tensors):
        remaining = iter(tensors)
        arguments = [next(remaining) if isinstance(argument, Input) else argument for argument in self.arguments]
        return function(*arguments, **self.keywords)

    def __str__(self):
        words = [*map(repr, self.arguments), *(f"{name}={value}" for name, value in self.keywords.items())]
        return ",".join(words).replace(" ", "")


@dataclass
class Case:
    signature: str  # "name_op(parameters without ctx)", or an expression such as "a-b"
    reference: Callable  # takes the same arguments, with float64 arrays for the tensors
    calls: Sequence
    rejects: Sequence = ()
    build: Callable | None = None  # by default, the function that the signature names
    error: type | tuple = ValueError
    training: bool = False
    float32_tolerance: float | None = None
    twice_differentiable: bool = True
    dtype: type | None = None  # of the result, if it does not follow the inputs'
    torch: Callable | None = None  # takes the module `torch`, then the same arguments, with float64 tensors

    @property
    def name(self):
        return self.signature.partition("(")[0]

    @property
    def parameters(self):
        return re.findall(r"\w+", self.signature.partition("(")[2])

    @property
    def differentiable(self):
        return "_gradient_" not in self.name

    def __str__(self):
        return self.name + ("-training" if self.training else "")


def in_torch(name):
    """A row's `torch`, where PyTorch has a function that takes the same arguments."""
    return lambda torch, *arguments: attrgetter(name)(torch)(*arguments)


class Sample:
    """One call of one row, with values drawn for its tensors."""

    def __init__(self, case, call):
        self.case = case
        self.call = call
        wanted = call.inputs if case.differentiable else []
        self.differentiable = [position for position, tensor in enumerate(wanted) if tensor.differentiable]

    def __str__(self):
        return f"{self.case}({self.call})"

    @cached_property
    def arrays(self):
        """Floats are float64 numbers that float32 holds exactly, so both precisions start from the same values."""
        rng = np.random.default_rng(zlib.crc32(str(self).encode()))
        drawn = [tensor.draw(rng) for tensor in self.call.inputs]
        return [array.astype(np.float32).astype(np.float64) if array.dtype.kind == "f" else array for array in drawn]

    def reference(self, arrays):
        return np.asarray(self.call.apply(self.case.reference, arrays), np.float64)

    @cached_property
    def expected(self):
        return self.reference(self.arrays)

    def result_dtype(self, dtype):
        if self.case.dtype:
            return self.case.dtype
        return dtype if any(tensor.follows_dtype for tensor in self.call.inputs) else np.float32

    def tolerance(self, dtype):
        return self.case.float32_tolerance if dtype == np.float32 else None

    def leaves(self, ctx, dtype, as_variables=False, declare=None):
        """The input nodes and their feeds. Variables have shapes at construction; placeholders only in a run.

        `declare` makes a placeholder's declared shape from the true one.
        """
        nodes, feeds = [], {}
        for position, (tensor, array) in enumerate(zip(self.call.inputs, self.arrays, strict=True)):
            name, node_dtype = f"input{position}", dtype if tensor.follows_dtype else None
            value = array.astype(dtype) if tensor.follows_dtype else array.copy()
            if tensor.is_sparse:
                node = ht.Variable(name)
                feeds[node] = ht.sparse_array(value[value != 0], np.nonzero(value), value.shape, ctx=ctx)
            elif as_variables or tensor.always_variable:
                node = ht.Variable(name, value=value, trainable=tensor.differentiable, dtype=node_dtype)
            else:
                node = ht.Variable(name, dtype=node_dtype, shape=declare and declare(value.shape))
                feeds[node] = value
            nodes.append(node)
        return nodes, feeds

    def build(self, nodes):
        return self.call.apply(self.case.build or getattr(ht, self.case.name), nodes)
