"""The operator table. A new operator adds a row to its family's file and inherits every check in test_operators.py."""

from . import (
    attention,
    control,
    convolution,
    elementwise,
    embeddings,
    experts,
    indexing,
    losses,
    normalization,
    pooling,
    products,
    reductions,
    shapes,
)

FAMILIES = [
    elementwise,
    products,
    reductions,
    shapes,
    indexing,
    convolution,
    pooling,
    normalization,
    losses,
    embeddings,
    experts,
    attention,
    control,
]
CASES = [case for family in FAMILIES for case in family.CASES]
