"""Loaders over memory maps, and over any Python iterable."""

import gc
import itertools
import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import hetu as ht
from helpers import assert_equal, in_new_process, refused, run
from hetu.errors import EndOfData
from jobs import wait_until


def take(executor, count, name="default"):
    return [run(executor, name=name)[0].item() for _ in range(count)]


def counting(limit=None):
    return ([number] for number in itertools.islice(itertools.count(), limit))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8", "bool"])
def test_a_memory_map_is_read_in_place(ctx, tmp_path, dtype, shuffle):
    written = np.lib.format.open_memmap(tmp_path / "data.npy", "w+", dtype, (9, 2))
    node = ht.dataloader_op([ht.Dataloader(np.asarray(np.load(written.filename, "r"))[1:], 4, shuffle=shuffle)])
    gc.collect()
    written[:] = np.arange(18).reshape(9, 2) % 5
    copied = ht.dataloader_op([ht.Dataloader(np.array(written[1:]), 4, shuffle=shuffle)])
    executor = ht.Executor([node, copied], ctx=ctx)
    for _ in range(3):
        mapped, expected = run(executor)
        assert_equal(mapped, expected)
        assert mapped.dtype == expected.dtype


def test_a_memory_map_that_must_be_copied_says_so(tmp_path):
    with pytest.warns(UserWarning, match="copies its memory-mapped uint16"):
        ht.Dataloader(np.memmap(tmp_path / "tokens", np.uint16, "w+", shape=8), 4)


def test_groups_epochs_and_shapes(ctx):
    pairs = [(np.ones((rows, 2)), np.arange(rows)) for rows in (3, 1)]
    x, y = ht.iterable_op({"train": pairs, "test": lambda: iter(pairs[::-1])}, outputs=2)
    size = ht.reduce_sum_op(x, [0, 1]) + ht.reduce_sum_op(y, 0)
    executor = ht.Executor({"train": [size], "test": [size]}, ctx=ctx)
    assert executor.explain("train").steps
    assert (take(executor, 3, "train"), take(executor, 3, "test")) == ([9, 2, 9], [2, 9, 2])
    assert_equal(run(executor, name="train", eval_node_list=[y])[0], [0])
    assert (executor.get_batch_num("train"), executor.get_batch_num("test")) == (2, None)


def test_items_are_copied_and_may_be_sparse(ctx):
    def reusing():
        dense, sparse = np.zeros((1, 1), np.float32), scipy.sparse.csr_matrix(np.ones((1, 1), np.float32))
        for number in range(5):
            dense[:] = sparse.data[:] = number
            yield sparse, dense

    executor = ht.Executor([ht.csrmm_op(*ht.iterable_op(reusing(), 2, prefetch=4))], ctx=ctx)
    assert take(executor, 5) == [0, 1, 4, 9, 16]
    for _ in range(2):
        with refused(EndOfData, 5, "ended"):
            executor.run()


@pytest.mark.parametrize("prefetch", [0, 3])
def test_a_thread_reads_so_far_ahead_and_ends_with_its_executor(cpu, prefetch):
    threads = []

    def batches():
        for item in counting():
            threads.append(threading.current_thread())
            yield item

    executor = ht.Executor([ht.iterable_op(batches, prefetch=prefetch)], ctx=cpu)
    assert take(executor, 2) == [0, 1]
    assert wait_until(lambda: len(threads) >= 2 + prefetch, 30)
    del executor
    gc.collect()
    assert wait_until(lambda: not threads[0].is_alive(), 30)
    assert len(threads) == 2 + prefetch


def test_an_exception_surfaces_in_its_own_run_and_the_next_tries_again(ctx):
    failures = [KeyError("mine")]

    def batches():
        yield [0]
        if failures:
            raise failures.pop()
        yield [1]

    executor = ht.Executor([ht.iterable_op(batches)], ctx=ctx)
    assert take(executor, 1) == [0]
    with pytest.raises(KeyError, match="mine") as caught:
        executor.run()
    assert caught.traceback[-1].name == "batches"
    assert take(executor, 2) == [1, 0]


def test_a_refused_run_consumes_nothing(ctx):
    index = ht.Variable("index")
    row = ht.embedding_lookup_op(ht.iterable_op(counting())[None], index)
    executor = ht.Executor([row], ctx=ctx)
    for expected in range(3):
        with refused(IndexError):
            run(executor, {index: [7]})
        assert run(executor, {index: [0]})[0].item() == expected


@pytest.mark.parametrize("beside_arrays", [False, True])
@pytest.mark.parametrize("batches", [lambda: counting(5), list(counting(5))], ids=["function", "list"])
def test_checkpoints_hold_the_batches_consumed(ctx, tmp_path, batches, beside_arrays):
    def make():
        arrays = [ht.dataloader_op([ht.Dataloader(range(5), 1)])] * beside_arrays
        return ht.Executor([ht.iterable_op(batches, prefetch=3), *arrays], ctx=ctx)

    first, second = make(), make()
    take(first, 7)
    first.save_checkpoint(tmp_path / "model")
    take(first, 2)
    for executor in (first, second):
        executor.load_checkpoint(tmp_path / "model")
        assert take(executor, 4) == [2, 3, 4, 0]


def test_an_iterator_skips_ahead_but_cannot_go_back(ctx, tmp_path):
    first, second = (ht.Executor([ht.iterable_op(counting())], ctx=ctx) for _ in range(2))
    take(first, 3)
    first.save_checkpoint(tmp_path / "model")
    second.load_checkpoint(tmp_path / "model")
    assert take(second, 3) == [3, 4, 5]
    second.load_checkpoint(tmp_path / "model")
    with refused(ValueError, "iterator", "function"):
        second.run()


def test_threads_get_distinct_batches(ctx):
    executor = ht.Executor([ht.iterable_op(counting())], ctx=ctx)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(itertools.chain(*pool.map(take, [executor] * 4, [25] * 4))) == list(range(100))


def interrupt_often():
    total, runs = (ht.Variable(name, [0.0], trainable=False, dtype=np.float64) for name in ("total", "runs"))
    nodes = [ht.assign_op(total, total + ht.iterable_op(counting())), ht.assign_op(runs, runs + 1)]
    executor = ht.Executor(nodes, ctx=ht.cpu(0))
    executor.run()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for moment in range(300):
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-5 * (20 + moment))
            for _ in range(1000):
                executor.run()
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            pass
    return [executor.state_dict()[name].item() for name in ("total", "runs")]


def test_ctrl_c_neither_loses_nor_repeats_a_batch(cpu):
    total, runs = in_new_process(interrupt_often)
    assert total == runs * (runs - 1) / 2 > 0


def test_bad_input(ctx):
    with refused(TypeError, "iterable"):
        ht.iterable_op(3)
    with refused(ValueError, '"train"'):
        ht.Executor({"train": [ht.iterable_op([[0]])]}, ctx=ctx)
    for batches, outputs, word in [([], None, "ended"), ([([0], [1])], None, "outputs=2"), ([([0],)], 2, "tuple of 2")]:
        with refused(Exception, word):
            ht.Executor(ht.iterable_op(batches, outputs), ctx=ctx).run()
    node = ht.iterable_op([["text"]])
    with refused(TypeError, "batch 0", "numbers"):
        ht.Executor([node], ctx=ctx).run()
    with refused(ValueError, "cannot be fed"):
        ht.Executor([node], ctx=ctx).run(feed_dict={node: [1]})


ALIVE_AT_EXIT = []


def fork_and_exit():
    def stalling():
        yield [0]
        time.sleep(1000)

    def in_child():
        assert take(executor, 2) == [2, 3]

    executor, stalled = (ht.Executor([ht.iterable_op(each)], ctx=ht.cpu(0)) for each in (counting, stalling))
    ALIVE_AT_EXIT.extend([executor, stalled])
    take(executor, 2)
    take(stalled, 1)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    return [child.exitcode, take(executor, 1)]


def test_fork_and_exit_are_clean(cpu):
    assert in_new_process(fork_and_exit) == [0, [2]]


def test_an_iterable_whose_len_raises_has_no_length(ctx):
    class Stream:
        def __iter__(self):
            return counting(3)

        def __len__(self):
            raise TypeError("the data set has no len()")

    executor = ht.Executor([ht.iterable_op(Stream())], ctx=ctx)
    assert executor.get_batch_num() is None
    assert take(executor, 4) == [0, 1, 2, 0]
