"""Quantised operators. Their int32 results are made in float64, in which products of bytes and their sums are exact.

A matmul whose result is wanted as a float is made in float32, where the runtime multiplies the bytes themselves.
"""

import numpy as np

from ... import ops
from ..._frontend.dtypes import FLOAT32, FLOAT64
from ..._frontend.values import Value, arange, holder
from .rules import Node, rule
from .types import dtype_for
from .windows import conv

_INT32 = np.dtype("int32")


def _rounded(steps: Value, zero: Value | None, dtype: np.dtype) -> Value:
    steps = steps.map(ops.round_op) + (zero.cast(steps.dtype) if zero else 0)
    within = steps.maximum(np.iinfo(dtype).min).minimum(np.iinfo(dtype).max)
    return Value(ops.cast_op(within.op, holder(dtype).name), dtype)


def _centred(x: Value, zero: Value | None, dtype: np.dtype = FLOAT64) -> Value:
    y = x.cast(dtype)
    if zero is not None and (zero.array is None or zero.array.any()):
        y = y - zero.cast(dtype)
    y.declared = x.declared
    return y


def _by_rows(factor: Value) -> Value:
    return factor.unsqueeze([1]) if factor.rank == 1 and factor.sizes != [1] else factor


def _spread(node: Node, factor: Value, x: Value) -> Value:
    """A scale or a zero point, for all of `x`, for each place along an axis, or for each block of places."""
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    if block:
        return factor.gather(arange(0, x.dim(axis)) // block, axis)
    return factor.reshape([]) if factor.sizes in ([], [1]) else factor.along(axis, x)


@rule("QuantizeLinear")
def _quantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    node.ignore("saturate")  # of 8-bit floats
    dtype = dtype_for(node["output_dtype"] or 2)
    dtype = zero.dtype if zero else dtype
    scale = scale.cast(
        dtype_for(node["precision"]) if node["precision"] else scale.dtype if scale.floating else FLOAT64
    )
    steps = (x.cast(scale.dtype) / _spread(node, scale, x)).widened()
    return _rounded(steps, zero and _spread(node, zero, x), dtype)


@rule("DequantizeLinear")
def _dequantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    steps = x.cast(FLOAT32) - _spread(node, zero, x).cast(FLOAT32) if zero else x.cast(FLOAT32)
    y = steps * _spread(node, scale, x).widened()
    return y.cast(dtype_for(node["output_dtype"]) if node["output_dtype"] else scale.dtype)


@rule("MatMulInteger")
def _product(node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    exact, as_float = (
        _centred(a, a_zero and _by_rows(a_zero), dtype) @ _centred(b, b_zero, dtype) for dtype in (FLOAT64, FLOAT32)
    )
    sums = exact.cast(_INT32)
    sums.unrounded = as_float
    return sums


@rule("ConvInteger")
def _convolution(node: Node, x: Value, weight: Value, x_zero: Value | None = None, zero: Value | None = None) -> Value:
    return conv(node, _centred(x, x_zero), _centred(weight, zero and zero.along(0, weight))).cast(_INT32)


@rule("QLinearMatMul", "QLinearConv")
def _requantised(node: Node, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, *bias = inputs
    if node.operator == "QLinearMatMul":
        sums, a_scale = _product(node, a, b, a_zero, b_zero).cast(FLOAT32), _by_rows(a_scale)
    else:
        sums = _convolution(node, a, b, a_zero, b_zero)
        sums, b_scale = sum((term.along(1, sums) for term in bias if term), sums), b_scale.along(1, sums)
    return _rounded(sums.cast(FLOAT64) * (a_scale * b_scale / scale).cast(FLOAT64), zero, zero.dtype)
