"""Exchanging what the workers of a job have counted."""

import os

from ..arrays._tensors import Array, to_tensor
from ..distributed._groups import Group, handle_for
from ..errors import CommunicationError


def gathered(own: Array, group: Group) -> list[Array]:
    """The vector of each member, by rank. Their lengths may differ."""
    members, workers = handle_for(group), os.environ.get("DMLC_NUM_WORKER", "1")
    if group is None and members.size == 1 and workers != "1" and os.environ.get("DMLC_ROLE") == "worker":
        raise CommunicationError(
            f"the job has {workers} workers, but only servers are between them. To merge metrics, start it with heturun"
        )
    return [own] if members.size == 1 else [each.numpy() for each in members.all_gather_each(to_tensor(own, "counts"))]
