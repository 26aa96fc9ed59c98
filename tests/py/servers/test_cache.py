"""hetu.cstable, against real servers."""

import itertools

import numpy as np
import pytest

import hetu as ht
from hetu.cstable import CacheSparseTable
from jobs import ON_CPUS, rank, run_job

LENGTH, WIDTH = 50, 2
_next_id = itertools.count()


class Table:
    """A table of zeros on the servers, and a cache of it. Each row's elements are alike, so a number stands for it."""

    def __init__(self, limit, policy="LRU", bound=100, ptype=2):
        self.servers, self.id = ht.get_worker_communicate(), next(_next_id)
        self.servers.InitTensor(self.id, ptype, LENGTH, WIDTH, 0, 0, 0, 0, 0, [0.1], 1)
        self.cache = CacheSparseTable(limit, LENGTH, WIDTH, self.id, policy, bound)

    def read(self, *keys):
        rows = np.empty((len(keys), WIDTH), np.float32)
        self.cache.embedding_lookup(np.array(keys, np.uint64), rows).wait()
        return rows[:, 0].tolist()

    def add(self, *keys):
        self.cache.embedding_update(np.array(keys, np.uint64), np.ones((len(keys), WIDTH), np.float32), sync=True)

    def stored(self, *keys):
        rows = ht.empty((LENGTH, WIDTH))
        self.servers.Pull(self.id, rows.handle)
        self.servers.Wait(self.id)
        return rows.asnumpy()[list(keys), 0].tolist()

    def after(self, *keys):
        for key in keys:
            self.read(key)
        return self.cache.keys().tolist()


def policies_evict_as_they_say():
    assert Table(2, "LRU").after(1, 1, 1, 2, 3) == [2, 3]
    assert Table(2, "LRU").after(1, 2, 1, 3) == [1, 3]
    assert Table(2, "LFU").after(1, 1, 2, 3) == [1, 3]
    assert Table(2, "lfu").after(2, 1, 3) == [1, 3]
    assert Table(2, "LFU").after(*[1] * 11, *[2] * 12, 3) == [2, 3]
    assert Table(2, "LFUOpt").after(*[1] * 11, *[2] * 10, 3) == [1, 3]
    assert Table(2, "LFUOpt").after(*[1] * 11, *[2] * 11, 3) == [1, 2]
    assert Table(0).after(1) == []
    table = Table(2, "LRU")
    table.after(1, 2)
    table.add(1)
    assert table.after(3) == [1, 3]


def updates_wait_for_the_bound():
    table = Table(2, bound=3)
    table.read(1, 2)
    table.add(1, 1, 1, 2, 9)
    assert table.stored(1, 2, 9) == [0, 0, 1]
    assert (table.cache.count(1), table.cache.count(9), table.cache.lookup(9)) == (1, 0, None)
    row = table.cache.lookup(1)
    assert (row.version, row.updates, row.data.tolist(), row.grad.tolist()) == (0, 3, [3, 3], [3, 3])
    table.add(1)
    assert (table.stored(1, 2), table.cache.lookup(1).version) == ([4, 0], 4)
    # Row 2 is evicted. Its update waits for the next one, but is not lost to its reader meanwhile.
    assert (table.read(5), table.stored(2), table.read(2)) == ([0], [0], [1])
    table.add()
    assert table.stored(2) == [1]


def a_batch_may_exceed_the_cache():
    table = Table(3, "LFU")
    for step in range(3):
        assert table.read(*range(20), 4) == [step] * 21
        table.add(*range(20))
    table.cache.flush()
    assert table.stored(*range(20)) == [3] * 20


def push_pull_applies_an_update_once():
    table = Table(4, bound=0)
    keys, rows = ht.array([[1, 2, 1]]), ht.empty((1, 3, WIDTH))
    for step in (1, 2, 3):
        table.cache.embedding_push_pull(keys, rows, keys, ht.array(np.ones((3, WIDTH))), sync=True)
        assert rows.asnumpy()[0, :, 0].tolist() == [2 * step, step, 2 * step]
    assert table.stored(1, 2) == [6, 3]


def statistics_count_each_call():
    table = Table(3, bound=1)
    cache = table.cache
    table.read(0)
    assert (cache.limit, cache.width, cache.perf, cache.overall_miss_rate()) == (3, WIDTH, [], -1)
    cache.perf_enabled()
    table.read(0, 1, 1)
    table.read(0, 1, 2, 2)
    table.add(0, 0, 1, 7)
    names = ["type", "is_full", "num_all", "num_unique", "num_miss", "num_transfered"]
    assert [[call[name] for name in names] for call in cache.perf] == [
        ["Pull", False, 3, 2, 1, 1],
        ["Pull", True, 4, 3, 1, 1],
        ["Push", True, 4, 3, 1, 2],
    ]
    assert (cache.overall_miss_rate(), cache.overall_miss_rate(include_cold_start=True)) == (1 / 3, 2 / 5)
    assert (cache.overall_data_rate(), cache.overall_data_rate(include_cold_start=True)) == (3 / 8, 4 / 11)


def bypassing_goes_straight_to_the_servers():
    table = Table(3)
    table.read(1)
    table.add(1)
    table.cache.bypass()
    table.add(1)
    assert (table.stored(1), table.read(1, 2)) == ([2], [2, 0])
    table.cache.undobypass()
    assert table.after(3) == [1, 3]


def bad_calls_change_nothing():
    table = Table(3, bound=0)
    cache, keys, rows = table.cache, np.array([1, 2], np.uint64), np.ones((2, WIDTH), np.float32)
    refusals = {
        "out of range": lambda: cache.embedding_push_pull([1, LENGTH], rows, keys, rows),
        "need 2 rows": lambda: cache.embedding_update(keys, rows[:1]),
        "writes float32": lambda: cache.embedding_lookup(keys, rows.astype(float)),
        "writable, contiguous": lambda: cache.embedding_lookup(keys, rows.T),
        "ptype 2": lambda: Table(3, ptype=1),
        "policy": lambda: Table(3, "FIFO"),
        "negative": lambda: Table(-1),
        "the cache is for": lambda: CacheSparseTable(3, LENGTH + 1, WIDTH, table.id),
    }
    for cause, call in refusals.items():
        with pytest.raises(ht.HetuError, match=cause):
            call()
    assert (table.stored(1, 2), table.after()) == ([0, 0], [])


def saving_flushes_and_loading_forgets(folder):
    table = Table(3)
    table.read(1)
    table.add(1)
    table.servers.SaveParam(table.id, folder)
    assert np.fromfile(folder / f"{table.id}_0.dat", np.float32)[WIDTH] == 1
    table.add(1)
    table.servers.LoadParam(table.id, folder)
    table.cache.flush()
    assert (table.read(1), table.stored(1)) == ([1], [1])


def a_cache_may_outlive_its_table():
    forgotten, deleted = Table(3), Table(3)
    for table in (forgotten, deleted):
        table.read(1)
        table.add(1)
    forgotten.servers.Clear(forgotten.id)
    deleted.servers.ClearOnServer(deleted.id)
    forgotten.cache.flush(), deleted.cache.flush()
    forgotten.servers.InitTensor(forgotten.id, 2, LENGTH, WIDTH, 0, 0, 0, 0, 0, [0.1], 1)
    assert forgotten.stored(1) == [1]


def check_alone(folder):
    ht.worker_init()
    policies_evict_as_they_say()
    updates_wait_for_the_bound()
    a_batch_may_exceed_the_cache()
    push_pull_applies_an_update_once()
    statistics_count_each_call()
    bypassing_goes_straight_to_the_servers()
    bad_calls_change_nothing()
    saving_flushes_and_loading_forgets(folder)
    a_cache_may_outlive_its_table()
    ht.worker_finish()


def test_one_worker(tmp_path):
    run_job(check_alone, tmp_path, workers=1, servers=2)


def a_row_is_refreshed_past_the_bound():
    table = Table(4, bound=3)
    if rank() == 0:
        table.read(1)
        table.add(1)
    for others, seen in [(3, 1), (1, 5)]:
        table.servers.BarrierWorker()
        if rank() == 1:
            table.add(*[1] * others)
        table.servers.BarrierWorker()
        assert rank() == 1 or table.read(1) == [seen]


def no_update_is_lost_or_doubled():
    batches = np.random.default_rng(0).zipf(1.3, (2, 40, 12)) % LENGTH
    for policy, bound in [("LRU", 0), ("LFU", 4), ("LFUOpt", 100)]:
        table = Table(8, policy, bound)
        for batch in batches[rank()]:
            table.read(*batch)
            table.add(*batch)
        del table.cache
        table.servers.BarrierWorker()
        assert table.stored(*range(LENGTH)) == np.bincount(batches.ravel(), minlength=LENGTH).tolist()


def check_in_pairs():
    ht.worker_init()
    a_row_is_refreshed_past_the_bound()
    no_update_is_lost_or_doubled()
    # Finishing flushes. A barrier counts a worker that has finished as present.
    table = Table(4)
    if rank() == 1:
        table.read(3)
        table.add(3)
    else:
        table.servers.BarrierWorker()
        assert table.stored(3) == [1]
    ht.worker_finish()


def test_two_workers():
    run_job(check_in_pairs, workers=2, servers=1)


def evaluate_between_steps():
    """Worker 0 sees its own last step, and all that worker 1 did before the barrier."""
    ids, tried = np.array([7, 7, 8 + rank(), 500]), np.array([7, 8, 9, 500])
    optimizers = [ht.optim.SGDOptimizer(0.1), ht.optim.AdaGradOptimizer(0.1), ht.optim.AdamOptimizer(0.1)]
    for optimizer, loaded in itertools.product(optimizers, [False, True]):
        fed, table = ht.Variable("ids"), ht.init.zeros((1000, 1), name="table")
        loss = ht.reduce_mean_op(ht.square_op(ht.embedding_lookup_op(table, fed) - 1), [0, 1])
        tested = ht.dataloader_op([ht.Dataloader(np.tile(tried, 2), 4, "test")]) if loaded else fed
        groups = {"train": [optimizer.minimize(loss)], "test": [ht.embedding_lookup_op(table, tested)]}
        executor = ht.Executor(groups, ctx=ht.cpu(0), comm_mode="PS", cstable_policy="LFU")
        feeds = {} if loaded else {fed: tried}
        barrier = ht.wrapped_mpi_nccl_init().barrier if loaded else executor.ps_comm.BarrierWorker
        for _ in range(2):
            for _ in range(5):
                executor.run("train", feed_dict={fed: ids})
            barrier()
            if rank() == 1:
                barrier()
                continue
            executor.run("train", feed_dict={fed: ids})
            seen = [executor.run("test", feed_dict=feeds)[0].asnumpy() for _ in range(2)]
            stored = executor.state_dict()["table"][tried]
            assert stored.all()
            np.testing.assert_allclose(seen, [stored] * 2, rtol=1e-6)
            barrier()


def test_evaluation_reads_the_trained_rows_through_an_executors_cache():
    run_job(evaluate_between_steps, workers=2, servers=1, environment=ON_CPUS)


def evaluate_after_an_epoch():
    ids = np.array([7, 7, 8 + rank(), 500])
    fed, table = ht.Variable("ids"), ht.init.zeros((1000, 1), name="table")
    rows = ht.embedding_lookup_op(table, ht.dataloader_op([ht.Dataloader(np.tile(ids, 5), 4, "train")]))
    train = ht.optim.SGDOptimizer(1).minimize(-rows.sum())
    groups = {"train": [train], "test": [ht.embedding_lookup_op(table, fed)]}
    executor = ht.Executor(groups, ctx=ht.cpu(0), comm_mode="PS", cstable_policy="LFU", bsp=True)
    for _ in range(5):
        executor.run("train")
    if rank() == 0:
        assert executor.run("test", feed_dict={fed: [7, 8, 9]})[0].asnumpy().ravel().tolist() == [10, 2.5, 2.5]
    # No barrier holds the other worker, since that would push for it.
    executor.run("train")


def test_under_bsp_one_worker_evaluates_the_whole_epoch_of_all():
    run_job(evaluate_after_an_epoch, workers=2, servers=1)
