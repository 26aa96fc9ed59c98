"""A program's operators act in order, but a run of the graph reads all state before it writes any.

So what reads a variable after something has written it goes into a later run, as a moving average does.
"""

from collections import defaultdict
from collections.abc import Sequence

from .. import _core
from ..graph._node import Op

# Computing these a second time would not give the same value, or would act twice.
_UNREPEATABLE = {
    *("assign", "fill", "optimizer", "custom", "batch_normalization", "dataloader"),
    *("dropout", "dropout2d", "attention", "uniform_sample", "normal_sample"),
}


def written_by(node: _core.Node) -> list[int]:
    """The ids of the variables that a node overwrites."""
    kind = node.operator_name
    if kind == "optimizer":
        return [item.id for item in _core.inputs_of(node) if item.trainable]
    return [_core.inputs_of(node)[0].id] if kind in ("assign", "fill") else []


def in_stages(roots: Sequence[Op]) -> list[list[Op]]:
    """Divides `roots` among runs. One that also needs a value from before a write stays before it."""
    stages: dict[int, list[Op]] = defaultdict(list)
    writes: dict[int, list[tuple[int, int]]] = defaultdict(list)  # for each variable, the writers' ids and stages
    last_read: dict[int, int] = {}
    pinned: dict[int, int] = {}
    for root in sorted(roots, key=lambda node: node.id):
        order = _core.topological_order([root.handle])
        reads = [
            (node.id, item.id)
            for node in order
            if node.operator_name not in ("gradients", "optimizer")
            for item in _core.inputs_of(node)
            if item.operator_name == "variable"
        ]
        written = [(node.id, variable) for node in order if node.id not in pinned for variable in written_by(node)]
        shared = [pinned[node.id] for node in order if node.id in pinned]
        conflicts = [(writer < reader, stage) for reader, variable in reads for writer, stage in writes[variable]]
        after = [stage + 1 for follows, stage in conflicts if follows]
        earliest = max([0, *shared, *after, *(last_read.get(variable, 0) for _, variable in written)])
        stage = min([earliest, *shared, *(stage for follows, stage in conflicts if not follows)])

        stages[stage].append(root)
        for writer, variable in written:
            writes[variable].append((writer, stage))
        for _, variable in reads:
            last_read[variable] = max(last_read.get(variable, 0), stage)
        for node in order:
            if node.operator_name in _UNREPEATABLE:
                pinned.setdefault(node.id, stage)
    return [stages[stage] for stage in sorted(stages)]
