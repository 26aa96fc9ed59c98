"""A program's operators act in order, but a run of the graph reads all state before it writes any.

So what reads a variable after something has written it goes into a later run, as a moving average does.
"""

from collections import defaultdict
from collections.abc import Sequence

from .. import _core
from ..graph._node import Op


def _is_unrepeatable(node: _core.Node) -> bool:
    """Whether computing it a second time would give another value, or act twice."""
    properties = _core.properties_of(node.operator_name)
    return properties.has_effect or properties.random or properties.tracks or node.operator_name == "dataloader"


def _reads_values(node: _core.Node) -> bool:
    properties = _core.properties_of(node.operator_name)
    return not (properties.differentiates or properties.optimizes)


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
            if _reads_values(node)
            for item in node.inputs
            if item.operator_name == "variable"
        ]
        written = [(node.id, item.id) for node in order if node.id not in pinned for item in _core.written_by(node)]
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
            if _is_unrepeatable(node):
                pinned.setdefault(node.id, stage)
    return [stages[stage] for stage in sorted(stages)]
