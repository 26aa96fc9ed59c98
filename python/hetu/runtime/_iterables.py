"""Nodes that yield the batches of any Python iterable."""

import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from .. import _core
from .._arguments import integer, refuse, text
from .._caller import user_location
from ..arrays._array import tensor_of
from ..arrays._sparse import Fed, csr_of
from ..errors import EndOfData, HetuError, HetuValueError
from ..graph._node import Op, find_topo_sort, site_for
from ..optimizer import OptimizerOp
from ._bookmarks import Bookmark, Failure, Reader, decode_bookmarks, is_iterable, length_of
from ._config import HetuConfig
from ._dealing import RowReader, SeekableRows
from ._row_marks import RowMark

Batches: TypeAlias = Iterable[Any] | Callable[[], Iterable[Any]]
Feeds: TypeAlias = list[tuple[_core.Node, Fed]]
_Mark: TypeAlias = Bookmark | RowMark

_SECONDS_TO_STOP = 2
_HOST = _core.cpu(0)

# A forked child keeps these, since dropping one would run the clean-up of a generator that its parent still reads.
_inherited: "list[_Prefetcher]" = []


@dataclass(eq=False)
class Source:
    """The arguments of one `iterable_op` or `parquet_op`."""

    by_group: dict[str, Batches | SeekableRows]
    outputs: int | None
    prefetch: int
    site: str
    maker: str = "iterable_op"
    kind: str = "iterable"

    def title(self, group: str) -> str:
        return f'the {self.kind} "{group}" ({self.site})'


class IterableOp(Op):
    """One part of each batch of an `iterable_op` or a `parquet_op`."""

    def __init__(self, source: Source, part: int, name: str) -> None:
        site, group = site_for(None)
        super().__init__(_core.placeholder(name, None, None, site), [], group)
        self.source, self.part = source, part


@overload
def iterable_op(batches: Batches | Mapping[str, Batches], outputs: None = None, prefetch: int = 2) -> Op: ...
@overload
def iterable_op(batches: Batches | Mapping[str, Batches], outputs: int, prefetch: int = 2) -> list[Op]: ...
def iterable_op(
    batches: Batches | Mapping[str, Batches], outputs: int | None = None, prefetch: int = 2
) -> Op | list[Op]:
    """A node that yields, in each run, the next item of an iterable, or of the one named like the run's group.

    An item is anything that can be fed. With `outputs` it is a tuple of that many, and there is a node for each. A
    thread keeps `prefetch` items ready. An iterable that ends is iterated again, and a function that returns one is
    called again; the end of an iterator raises `ht.errors.EndOfData`. Replicas that train all raise it once the last of
    their iterators has ended.
    """
    named = batches if isinstance(batches, Mapping) else {"default": batches}
    by_group = {text(name, "a group's name"): iterable for name, iterable in named.items()}
    for iterable in by_group.values():
        if isinstance(iterable, str | bytes) or not (callable(iterable) or is_iterable(iterable)):
            refuse(iterable, "the batches", "an iterable, or a function that returns one")
    count, depth = None if outputs is None else integer(outputs, "outputs"), integer(prefetch, "prefetch")
    if depth < 0 or (count is not None and count < 1):
        raise HetuValueError(f"outputs is {outputs} and prefetch {prefetch}, but they must be at least 1 and 0")
    source = Source(dict(by_group), count, depth, user_location())
    if count is None:
        return IterableOp(source, 0, "batch")
    return [IterableOp(source, part, f"batch[{part}]") for part in range(count)]


class _Wiring:
    """Which part of which source feeds each of some nodes. A group has it ready, since there may be hundreds."""

    def __init__(self, nodes: Sequence[IterableOp]) -> None:
        self.nodes, self.by_id = nodes, {node.id: node for node in nodes}
        self.parts: dict[Source, list[tuple[_core.Node, int]]] = {}
        for node in nodes:
            self.parts.setdefault(node.source, []).append((node.handle, node.part))


class _Batch(NamedTuple):
    parts: Sequence[Any]  # each Fed
    bookmark: bytes  # of the place behind it


def _own_copy(value: Any, name: str) -> Fed:
    """An iterable may fill the same arrays again while these wait."""

    def copy(tensor: _core.Tensor) -> _core.Tensor:
        return tensor.copy_to(tensor.device)

    if type(value) is np.ndarray and (borrowed := _core.Tensor.borrow(value)) is not None:
        return borrowed.copy_to(_HOST)
    if matrix := csr_of(value, name):
        rows, columns = value.shape
        return _core.CsrMatrix(rows, columns, *map(copy, (matrix.row_starts, matrix.column_indices, matrix.values)))
    return copy(tensor_of(value, name))


class _Bell:
    """Wakes one thread. Unlike a Condition it is whole after Ctrl-C at any moment, since no lock is held in Python."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self) -> None:
        self._rings.get()


class _Prefetcher:
    """A thread that reads one iterable from batch `first` on. Asking for a batch consumes nothing."""

    def __init__(
        self, source: Source, group: str, reader: Reader | RowReader, start: _Mark | None, position: _core.DataPosition
    ) -> None:
        self.source, self.group, self.reader, self.process = source, group, reader, os.getpid()
        self.wanted, self.loads = position.batches, position.loads
        self.error: BaseException | None = None  # that ended the reading
        self._raised: int | None = None  # the batch whose error a run has seen
        self._ready: dict[int, _Batch | Failure] = {}
        self._items: Generator[tuple[int, Any, Callable[[], _Mark]], None, None] = reader.items(start, self.wanted)
        self._next = 0
        self._stopped = False
        self._for_run, self._for_thread = _Bell(), (bell := _Bell())
        arguments = weakref.ref(self, lambda _: bell.ring()), bell
        # A daemon, so that an iterable that waits for ever does not keep the process from ending.
        self._thread = threading.Thread(target=_work, args=arguments, name="hetu-prefetch", daemon=True)
        self._thread.start()

    def batch(self, number: int) -> _Batch:
        self.wanted = number
        for earlier in list(self._ready):
            if earlier < number:
                del self._ready[earlier]
        if self._next <= number + self._ahead()[0]:
            self._for_thread.ring()
        while number not in self._ready and self.error is None:
            self._for_run.wait()
        ready = self._ready.get(number)
        if isinstance(ready, _Batch):
            return ready
        error = self.error if ready is None else ready.error
        assert error is not None
        self._raised = number
        if isinstance(error, HetuError):
            error.location = user_location()
        raise error

    def following(self) -> _Batch | None:
        """The batch after the one that was asked for last, if it is ready."""
        ready = self._ready.get(self.wanted + 1)
        return ready if isinstance(ready, _Batch) else None

    def serves(self, position: _core.DataPosition) -> bool:
        """It starts again for a batch that failed, and after a load if that is sure to give the same batches."""
        if self.process != os.getpid() or position.batches < self.wanted or self._stopped:
            return False
        failed = self._raised == position.batches or (self._raised is not None and self.error is not None)
        again = failed or (position.loads != self.loads and self.reader.rewinds)
        return not again or isinstance(self.source.by_group[self.group], Iterator)

    def stop(self) -> None:
        """It waits a little, since a daemon that is inside an extension when Python ends can crash the process."""
        if self.process != os.getpid():
            _inherited.append(self)
            return
        self._stopped = True
        self._for_thread.ring()
        if self._thread is not threading.current_thread():
            self._thread.join(_SECONDS_TO_STOP)

    def _ahead(self) -> tuple[int, int]:
        """With fewer batches ready than the first count, the thread wakes and makes them up to the second.

        Batches that are slices of a decoded window are made many at a time, so that most runs wake no thread.
        """
        if isinstance(self.reader, RowReader):
            return self.reader.prefetch, 2 * self.reader.prefetch
        return self.source.prefetch, self.source.prefetch

    def _parts(self, item: Any, number: int) -> Sequence[Any]:
        if isinstance(self.reader, RowReader):
            return list(map(_core.Tensor.borrow, item))
        name, count = f"batch {number} of {self.source.title(self.group)}", self.source.outputs
        if count is None and isinstance(item, tuple):
            refuse(item, name, f"an array, unless iterable_op is given outputs={len(item)}")
        if count is not None and not (isinstance(item, tuple | list) and len(item) == count):
            refuse(item, name, f"a tuple of {count} arrays")
        return [_own_copy(part, name) for part in ([item] if count is None else item)]

    def _prepare(self, number: int, item: Any, bookmark: Callable[[], _Mark]) -> _Batch | Failure:
        try:
            return item if isinstance(item, Failure) else _Batch(self._parts(item, number), bookmark().encode())
        except Exception as error:
            return Failure(error)

    def catch_up(self) -> bool:
        """Makes the batches that are due, and says whether more can follow."""
        try:
            while not self._stopped and self._next <= self.wanted + self._ahead()[1]:
                number, item, bookmark = next(self._items)
                self._next = number + 1
                if number >= self.wanted:
                    self._ready[number] = self._prepare(number, item, bookmark)
                    self._for_run.ring()
            if not self._stopped:
                return True
            self._items.close()
        except BaseException as error:
            self.error = error
            self._for_run.ring()
        return False


def _work(reference: "weakref.ref[_Prefetcher]", bell: _Bell) -> None:
    """Asleep it lets go of the prefetcher, whose iterable may be a method of the object that holds the executor."""
    while (prefetcher := reference()) is not None and prefetcher.catch_up():
        del prefetcher
        bell.wait()


def _stop_all(prefetchers: Iterable[_Prefetcher]) -> None:
    for prefetcher in list(prefetchers):
        prefetcher.stop()


def _distinct_among_ranks(own: Sequence[int]) -> set[tuple[int, ...]]:
    gathered = _core.Communicator.world().all_gather_each(tensor_of(np.array(own, np.int64), "what ranks compare"))
    return {tuple(each.numpy().tolist()) for each in gathered}


class IterableFeeds:
    """One executor's reading of its iterables.

    The runtime counts a group's batches as part of each run's transaction, and checkpoints hold that count with the
    iterables' bookmarks. Here we only look up the batch with that number.
    """

    def __init__(
        self,
        executor: _core.Executor,
        groups: Mapping[str, Sequence[Op]],
        all_nodes: Iterable[Op],
        config: HetuConfig,
    ) -> None:
        self._executor, self._config = executor, config
        self.ran_out: set[str] = set()
        self._last: dict[str, Feeds] = {}  # the latest batch, which stands in once a replica's stream has ended
        self._prefetchers: dict[tuple[Source, str], _Prefetcher] = {}
        self._turns: dict[tuple[int, str], threading.RLock] = {}  # also by process: a child cannot use its parent's
        self._started: weakref.WeakSet[_Prefetcher] = weakref.WeakSet()
        weakref.finalize(self, _stop_all, self._started)
        self._longest_epochs: dict[str, int] = {}  # where the replicas' differ
        has_any = any(isinstance(node, IterableOp) for node in all_nodes)
        self.of_group = {name: self.among(find_topo_sort(roots), name) for name, roots in groups.items() if has_any}
        self._wirings = {name: _Wiring(nodes) for name, nodes in self.of_group.items()}
        self._sources = {name: list(wiring.parts) for name, wiring in self._wirings.items()}
        self._training = {name for name in self.of_group if any(isinstance(node, OptimizerOp) for node in groups[name])}
        self._divided: set[tuple[Source, str]] = set()  # by the program, so that each replica's loader is another
        if config.replicas > 1:
            self._compare_loaders()

    def among(self, nodes: Sequence[Op], group: str) -> list[IterableOp]:
        """Those of `nodes` to feed when they run as `group`."""
        found = [node for node in nodes if isinstance(node, IterableOp)]
        for node in found:
            if group not in node.source.by_group:
                raise HetuValueError(
                    f'the {node.source.maker} ({node.source.site}) has no {node.source.kind} named "{group}", like the '
                    f'group that uses it. Give it {{"{group}": batches}}'
                )
        if found:
            self._executor.position(group)  # from now on, checkpoints hold it
        return found

    def batch_num(self, group: str) -> int | None:
        """The length of the group's iterables, if they have one and agree on it."""
        if group in self._longest_epochs:
            return self._longest_epochs[group]
        lengths = {self._length(source, group) for source in self._sources.get(group, ())}
        return lengths.pop() if len(lengths) == 1 else None

    def _length(self, source: Source, group: str) -> int | None:
        reader = self._row_reader(source, group)
        return length_of(source.by_group[group]) if reader is None else reader.batch_num

    def _row_reader(self, source: Source, group: str) -> RowReader | None:
        """None for an iterable that cannot seek."""
        data, trains, config = source.by_group[group], group in self._training, self._config
        if not isinstance(data, SeekableRows):
            return None
        deals = trains and (source, group) not in self._divided if data.shard is None else data.shard
        return RowReader(data, trains, config.seed, *((config.replica, config.replicas) if deals else ()))

    def _compare_loaders(self) -> None:
        """Finds those that the program has divided. Workers that have only servers between them cannot compare."""
        for group in sorted(self._training):
            for source in self._sources[group]:
                data = source.by_group[group]
                if isinstance(data, SeekableRows) and data.shard is None:
                    own = RowReader(data, True, self._config.seed).identity()
                    if len(_distinct_among_ranks(own)) > 1:
                        self._divided.add((source, group))

    def agree_on_batch_nums(self) -> None:
        """Replicas that train in step must make equally many runs, so the longest iterable counts. All call it."""
        for group in sorted(name for name in self._training if self.of_group[name]):
            if len(counts := _distinct_among_ranks([self.batch_num(group) or 0])) > 1:
                self._longest_epochs[group] = max(counts)[0]

    def add(self, group: str, feeds: Feeds, nodes: Sequence[IterableOp] | None = None) -> Feeds:
        """`feeds`, and the next batch for `nodes`, which by default are the group's."""
        nodes = self.of_group.get(group, ()) if nodes is None else nodes
        with self._turn(group):
            return feeds + self._next(group, feeds, nodes)[0] if nodes else feeds

    def run(
        self,
        nodes: Sequence[IterableOp],
        group: str,
        feeds: Feeds,
        fetches: Sequence[_core.Node],
        training: bool | None,
        on_host: bool,
    ) -> Any:
        """The runtime's `run`, with the next batch. No two threads take the same one."""
        with self._turn(group):
            agrees = self._config.replicas > 1
            batch, bookmark = self._agreed(nodes, group, feeds, fetches) if agrees else self._next(group, feeds, nodes)
            upcoming = self._upcoming(group, nodes) if self._config.ps_comm is not None else []
            return self._executor.run(group, feeds + batch, fetches, training, on_host, bookmark, upcoming)

    def _upcoming(self, group: str, nodes: Sequence[IterableOp]) -> Feeds:
        """What is ready of the batch after the one that was just taken, so that servers can send its rows ahead."""
        readers = {source: self._prefetchers.get((source, group)) for source in self._sources.get(group, ())}
        ready = {source: each.following() for source, each in readers.items() if each is not None}
        return [(node.handle, batch.parts[node.part]) for node in nodes if (batch := ready.get(node.source))]

    def skip(self, group: str) -> list[int]:
        """The runtime's `skip_batch`, between other threads' runs."""
        with self._turn(group):
            return self._executor.skip_batch(group)

    def _next(self, group: str, feeds: Feeds, nodes: Sequence[IterableOp]) -> tuple[Feeds, bytes]:
        """The feeds of `nodes`, and the group's bookmark behind them: empty unless all its iterables are read."""
        wiring = self._wirings.get(group)
        wiring = wiring if wiring is not None and wiring.nodes is nodes else _Wiring(nodes)
        for handle, _ in feeds:
            if (node := wiring.by_id.get(handle.id)) is not None:
                maker, site, kind = node.source.maker, node.source.site, node.source.kind
                raise HetuValueError(f"a node of the {maker} ({site}) cannot be fed: its {kind} does that")
        position, own = self._executor.position(group), self._sources.get(group, ())
        batches = {source: self._batch(source, group, position) for source in wiring.parts}
        bookmark = b"".join(batches[source].bookmark for source in own) if batches.keys() >= set(own) else b""
        fed = [(handle, parts[part]) for source, (parts, _) in batches.items() for handle, part in wiring.parts[source]]
        return fed, bookmark

    def _agreed(
        self, nodes: Sequence[IterableOp], group: str, feeds: Feeds, fetches: Sequence[_core.Node]
    ) -> tuple[Feeds, bytes]:
        """As `_next`, but training goes on while any replica has a batch."""
        try:
            batch, bookmark = self._next(group, feeds, nodes)
        except EndOfData as end:
            # An iterator's end is one error, whose traceback would grow with every run.
            end.__traceback__ = None
            batch = self._last.get(group, [])
            if not self._executor.any_replica_has_batch(group, feeds + batch, [node.handle for node in nodes], fetches):
                raise
            self.ran_out.add(group)
            return batch, b""
        self._executor.any_replica_has_batch(group, feeds + batch, [], fetches)
        self.ran_out.discard(group)
        self._last[group] = batch
        return batch, bookmark

    def _turn(self, group: str) -> "threading.RLock":
        return self._turns.setdefault((os.getpid(), group), threading.RLock())

    def _batch(self, source: Source, group: str, position: _core.DataPosition) -> _Batch:
        prefetcher = self._prefetchers.get((source, group))
        if prefetcher is not None and prefetcher.serves(position):
            return prefetcher.batch(position.batches)
        batches, title = source.by_group[group], source.title(group)
        # One that seeks is made anew, since a load may have changed the seed.
        reader: Reader | RowReader | None = self._row_reader(source, group)
        if prefetcher is None:
            rank = self._config.rank or 0
            reader = reader or Reader(batches, title, source.outputs is not None, group in self._training, rank)
        elif isinstance(batches, Iterator):
            raise HetuValueError(
                f"{title} is an iterator, which cannot start again at batch {position.batches} after a load or a "
                "fork. Give a function that makes it"
            )
        else:
            prefetcher.stop()
            reader = reader or prefetcher.reader
        own, marks = self._sources.get(group, ()), decode_bookmarks(position.bookmark)
        start = marks[own.index(source)] if source in own and len(marks) == len(own) else None
        prefetcher = self._prefetchers[source, group] = _Prefetcher(source, group, reader, start, position)
        self._started.add(prefetcher)
        return prefetcher.batch(position.batches)
