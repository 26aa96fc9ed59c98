"""Memory over many steps and executors, and kills during saves. `scripts/check-all reliability` raises the counts."""

import gc
import os
import random
import resource
import signal
import time
from pathlib import Path

import numpy as np

import hetu as ht
from helpers import in_new_process, run, total

STEPS = int(os.environ.get("HETU_TEST_STEPS", "5000"))
EXECUTORS = int(os.environ.get("HETU_TEST_EXECUTORS", "100"))
KILLS = int(os.environ.get("HETU_TEST_KILLS", "10"))

# Over the whole counts, that is 11 bytes a step, or 1 KiB an executor.
MOST_GROWTH = 1 << 20


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def small_job():
    """A function that takes a step with a loader, feeds of changing shape, an embedding, dropout and Adam."""
    ids, data = ht.Variable("ids"), ht.dataloader_op([ht.Dataloader(np.ones((40, 8)), 4, shuffle=True)])
    rows = ht.embedding_lookup_op(ht.init.random_normal((1000, 8)), ids)
    loss = total(ht.tanh_op(rows)) + total(ht.dropout_op(ht.tanh_op(data @ ht.init.random_normal((8, 8))), 0.5))
    executor = ht.Executor([loss, ht.optim.AdamOptimizer().minimize(loss)], ctx=ht.cpu(0))
    return lambda step: run(executor, {ids: np.arange(1 + step % 3)})


def growth(what, count):
    work = small_job() if what == "steps" else lambda step: small_job()(step)
    # Pools and caches fill first.
    for step in range(50):
        work(step)
    before = resident_bytes()
    for step in range(count):
        work(step)
    return resident_bytes() - before


def check_flat(what, count):
    grown = in_new_process(growth, what, count)
    print(f"{count} {what}: {grown} more bytes resident")
    assert grown < MOST_GROWTH


def test_memory_is_flat_over_steps(cpu):
    check_flat("steps", STEPS)


def test_memory_is_flat_over_executors(cpu):
    check_flat("executors", EXECUTORS)


def growth_beside_a_branch_not_taken():
    x, taken = ht.static.data("x", [10000, 1]), ht.static.data("taken", [1], "bool")
    result = ht.static.nn.cond(taken, lambda: ht.matmul_op(ht.matmul_op(x, x, trans_B=True), x), lambda: x * 2)
    executor, before = ht.static.Executor(ht.cpu(0)), resident_bytes()
    executor.run(feed={"x": np.ones((10000, 1), np.float32), "taken": np.array([False])}, fetch_list=[result])
    return resident_bytes() - before


def test_a_branch_that_is_not_taken_occupies_no_memory(cpu):
    # Its product would take 400 MB.
    assert in_new_process(growth_beside_a_branch_not_taken, environment={"OMP_NUM_THREADS": "2"}) < 100 << 20


def kill_saves(path, kills):
    """Each child resumes, then trains and saves until it is killed."""
    counters = [ht.init.zeros((250_000,), name=name) for name in "ab"]
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(-total(counters[0] + counters[1]))], ctx=ht.cpu(0))
    executor.save_checkpoint(path)
    moments, count = random.Random(0), 0
    for _ in range(kills):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                while True:
                    executor.run()
                    executor.save_checkpoint(path)
                    os.write(writer, b".")
            finally:
                os._exit(1)
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            first = pipe.read(1)
            time.sleep(moments.uniform(0, 0.02))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            finished = count + len(first + pipe.read())
        executor.load_checkpoint(path)
        values = np.array(list(executor.state_dict().values()))
        count = int(values.max())
        assert values.min() == count and count in (finished, finished + 1)
    executor.save_checkpoint(path)


def test_a_kill_leaves_the_last_finished_save_or_the_next(cpu, tmp_path):
    in_new_process(kill_saves, tmp_path / "model.safetensors", KILLS)
    assert os.listdir(tmp_path) == ["model.safetensors"]
