"""The HET cache, for programs that look up and update rows themselves. An Executor has `cstable_policy` instead."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core
from ._arguments import Number, choice, integer, whole
from ._attributes import Guarded
from .arrays._array import NDArray, numpyasdlarrayhandle, tensor_of
from .arrays._tensors import Array

__all__ = ["CacheSparseTable", "CachedRow", "Transfer"]

_POLICIES = _core.CachePolicy.__members__


@dataclass(frozen=True)
class CachedRow:
    """A copy of a row of a cache. `grad` is the sum of the `updates` that the server has yet to see."""

    key: int
    version: int
    updates: int
    data: Array
    grad: Array


class Transfer(Guarded):
    """A call of a cache that may still be under way."""

    def __init__(self, table: _core.CacheSparseTable) -> None:
        self._table = table

    def wait(self) -> None:
        """Returns once the call is done."""
        self._table.wait()


def _destination(dest: NDArray | Array) -> _core.Tensor:
    return dest.handle if isinstance(dest, NDArray) else numpyasdlarrayhandle(dest)


class CacheSparseTable(Guarded):
    """Keeps up to `limit` rows of the table `node_id`, which `InitTensor` made with ptype 2. All workers construct it.

    `policy` is 'LRU', 'LFU' or 'LFUOpt'. A row is read anew once the server's is more than `bound` updates ahead, and
    its own updates are pushed once there are more than `bound`. Arrays are NumPy's, or NDArrays on the CPU.
    """

    def __init__(
        self, limit: Number, length: int, width: int, node_id: int, policy: str = "LRU", bound: Number = 100
    ) -> None:
        self.limit, self.width = whole(limit, "limit"), integer(width, "width")
        self._table = _core.CacheSparseTable(
            self.limit,
            integer(length, "length"),
            self.width,
            integer(node_id, "node_id"),
            _POLICIES[choice(policy, "policy", _POLICIES)],
            whole(bound, "bound"),
        )

    def _started(self, sync: bool) -> Transfer:
        if sync:
            self._table.wait()
        return Transfer(self._table)

    def embedding_lookup(self, keys: Any, dest: NDArray | Array, sync: bool = False) -> Transfer:
        """Writes the row of each key into `dest`."""
        self._table.exchange(tensor_of(keys, "keys"), _destination(dest), None, None)
        return self._started(sync)

    def embedding_update(self, keys: Any, grads: Any, sync: bool = False) -> Transfer:
        """Adds each row of `grads`, as it is, to that of its key."""
        self._table.exchange(None, None, tensor_of(keys, "keys"), tensor_of(grads, "grads"))
        return self._started(sync)

    def embedding_push_pull(
        self, pullkeys: Any, dest: NDArray | Array, pushkeys: Any, grads: Any, sync: bool = False
    ) -> Transfer:
        """An update and then a lookup, in one message to each server."""
        self._table.exchange(
            tensor_of(pullkeys, "pullkeys"),
            _destination(dest),
            tensor_of(pushkeys, "pushkeys"),
            tensor_of(grads, "grads"),
        )
        return self._started(sync)

    def flush(self) -> None:
        """Pushes every pending update, as dropping the cache or finishing the worker does."""
        self._table.flush()

    def keys(self) -> Array:
        """Those of the cached rows, sorted."""
        return np.array(self._table.cached_ids(), np.uint64)

    def count(self, key: int) -> int:
        """1 if the row is cached, and otherwise 0."""
        return int(self.lookup(key) is not None)

    def lookup(self, key: int) -> CachedRow | None:
        """The cached row, if there is one. It does not count as a use."""
        row = self._table.peek(key := whole(key, "key"))
        if row is None:
            return None
        return CachedRow(key, row.version, row.updates, np.array(row.value, "f"), np.array(row.pending, "f"))

    def bypass(self) -> None:
        """Flushes, and from now on sends every lookup and update to the servers."""
        self._table.set_bypassed(True)

    def undobypass(self) -> None:
        """Uses the cached rows again."""
        self._table.set_bypassed(False)

    def perf_enabled(self, enable: bool = True) -> None:
        """Starts or stops adding to `perf`."""
        self._table.set_recording(bool(enable))

    @property
    def perf(self) -> list[dict[str, Any]]:
        """A record of each lookup ('Pull') and update ('Push'). Its time is in milliseconds."""
        return [
            {
                "type": "Pull" if call.is_pull else "Push",
                "is_full": call.is_full,
                "num_all": call.ids,
                "num_unique": call.distinct,
                "num_miss": call.misses,
                "num_transfered": call.transferred,
                "time": call.milliseconds,
            }
            for call in self._table.calls()
        ]

    def _rate(self, part: str, total: str, types: tuple[str, ...], include_cold_start: bool) -> float:
        calls = [call for call in self.perf if call["type"] in types and (include_cold_start or call["is_full"])]
        count = sum(call[total] for call in calls)
        return sum(call[part] for call in calls) / count if count else -1

    def overall_miss_rate(self, include_cold_start: bool = False) -> float:
        """Misses over distinct keys in the lookups since the cache filled; -1 without records."""
        return self._rate("num_miss", "num_unique", ("Pull",), include_cold_start)

    def overall_data_rate(self, include_cold_start: bool = False) -> float:
        """Rows that travelled over all keys, since the cache filled; -1 without records."""
        return self._rate("num_transfered", "num_all", ("Pull", "Push"), include_cold_start)
