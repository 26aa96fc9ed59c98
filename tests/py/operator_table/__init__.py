"""The operator table. A new operator adds a row to its family's file and inherits every check in test_operators.py."""

from . import (
    attention,
    comparisons,
    control,
    convolution,
    creation,
    elementwise,
    embeddings,
    experts,
    indexing,
    layers,
    losses,
    normalization,
    onnx_family,
    pooling,
    products,
    reductions,
    resizing,
    shapes,
)

FAMILIES = [
    elementwise,
    comparisons,
    creation,
    products,
    reductions,
    shapes,
    indexing,
    convolution,
    pooling,
    resizing,
    normalization,
    losses,
    embeddings,
    experts,
    attention,
    layers,
    control,
    onnx_family,
]
CASES = [case for family in FAMILIES for case in family.CASES]
