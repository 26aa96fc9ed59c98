"""The life of a process: threads, fork, Ctrl-C, exit, thread counts and repeatability.

A test that would hang or crash the interpreter if it failed runs in a process of its own.
"""

import gc
import json
import math
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, in_new_process, run, total
from jobs import wait_until
from training_job import TrainingJob

CORES = sorted(os.sched_getaffinity(0))


def in_threads(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


def infer_from_threads(device):
    x, weight = ht.Variable("x"), np.random.default_rng(0).normal(size=(64, 64)) / 8
    w = ht.Variable("w", value=weight)
    executor = ht.Executor([ht.tanh_op(x @ w) @ w], ctx=getattr(ht, device)(0))

    def infer(seed):
        rng = np.random.default_rng(seed)
        for rows in [1, 600, 7, 64] * 10:
            value = rng.normal(size=(rows, 64))
            assert_close(run(executor, {x: value})[0], np.tanh(value @ weight) @ weight)

    in_threads(*(partial(infer, seed) for seed in range(4)))


def test_threads_share_an_executor_for_inference(device):
    in_new_process(infer_from_threads, device)


def two_counters(ctx):
    """Each "train" run lowers every element of both variables by 1."""
    a, b = (ht.init.zeros((100_000,), name=name) for name in "ab")
    return ht.Executor({"train": [ht.optim.SGDOptimizer(1).minimize(total(a + b))], "read": [a, b]}, ctx=ctx)


def read_count(executor):
    counters = np.array(run(executor, name="read"))
    assert counters.min() == counters.max(), "saw a half-finished update"
    return -int(counters[0, 0])


def train_and_read_from_threads(device):
    executor = two_counters(getattr(ht, device)(0))

    def train():
        for _ in range(50):
            executor.run("train")

    def read():
        counts = [read_count(executor) for _ in range(50)]
        assert counts == sorted(counts)

    in_threads(train, read, train, read)
    return read_count(executor)


def test_concurrent_runs_are_transactions(device):
    assert in_new_process(train_and_read_from_threads, device) == 100


def train_one_job_per_thread():
    def train():
        return TrainingJob(ht.cpu(0)).train(4)

    return [train(), *in_threads(train, train, train)]


def test_threads_build_and_train_jobs_of_their_own(cpu):
    alone, *concurrent = in_new_process(train_one_job_per_thread)
    for history in concurrent:
        assert_close(history, alone, 1e-4)


def multiply_on_hundreds_of_threads(log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    ht.set_num_threads(300)
    x = ht.Variable("x", np.ones((300, 400, 400)), dtype=np.float64)
    return np.unique(run(ht.Executor([ht.batch_matmul_op(x, x)], ctx=ht.cpu(0)))[0][:, 0]).tolist()


def test_more_threads_than_openblas_has_buffers_for(cpu, tmp_path):
    assert in_new_process(multiply_on_hundreds_of_threads, tmp_path / "log") == [400]
    assert (tmp_path / "log").read_text() == ""


def fork_while_a_thread_reads_an_initial_value():
    w = ht.Variable("w", value=np.ones((2000, 2000), np.float32))
    done = threading.Event()
    borrower = ht.Executor([w.sum()], ctx=ht.cpu(0))
    borrower.run()

    def read():
        return float(ht.Executor([w.sum()], ctx=ht.cpu(0)).run()[0].asnumpy())

    def keep_reading():
        while not done.is_set():
            read()

    thread = threading.Thread(target=keep_reading)
    thread.start()
    statuses = []
    for _ in range(12):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(read() != 4e6)
        statuses.append(os.waitpid(child, 0)[1])
    done.set()
    thread.join()
    return statuses


def test_forked_child_reads_an_initial_value_that_a_thread_was_reading(cpu):
    assert in_new_process(fork_while_a_thread_reads_an_initial_value) == [0] * 12


def train_on_both_sides_of_a_fork():
    job = TrainingJob(ht.cpu(0), optimizer="SGDOptimizer")
    job.train(2)
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            fresh = TrainingJob(ht.cpu(0), optimizer="SGDOptimizer").train(4)[2:]
            os.write(writer, json.dumps([ht.get_num_threads(), job.train(2), fresh]).encode())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writer)
    assert os.waitpid(child, 0)[1] == 0
    with os.fdopen(reader) as pipe:
        return [job.train(2), *json.load(pipe)]


def test_forked_child_computes_on_one_thread(cpu):
    parent, threads, inherited, fresh = in_new_process(
        train_on_both_sides_of_a_fork, environment={"OMP_NUM_THREADS": "2"}
    )
    assert threads == 1
    assert_close(inherited, parent, 1e-4)
    assert_close(fresh, parent, 1e-4)


def a_large_variable_leaves_no_thread():
    before = len(os.listdir("/proc/self/task"))
    ht.Variable("table", value=np.ones(2**20, np.float32))
    return wait_until(lambda: len(os.listdir("/proc/self/task")) == before, 10)


def test_building_a_graph_leaves_no_thread_that_a_forked_child_would_miss():
    assert in_new_process(a_large_variable_leaves_no_thread, environment={"OMP_NUM_THREADS": "2"})


def press_ctrl_c_during(work, seconds):
    # A process started in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        work()
    timer.join()


def interrupt_a_run_of_many_minutes():
    y = x = ht.Variable("x")
    for _ in range(5000):
        y = ht.matmul_op(y, x)
    weight = ht.init.zeros((1,), name="weight")
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(total(y) * weight)], ctx=ht.cpu(0))
    feeds = {x: np.eye(2048, dtype=np.float32)}
    executor.explain("default", feeds)
    press_ctrl_c_during(lambda: run(executor, feeds), seconds=0.5)
    interrupted = executor.state_dict()["weight"].item()
    run(executor, {x: np.eye(3)})
    return interrupted, executor.state_dict()["weight"].item()


def test_ctrl_c_stops_a_long_run_before_its_writes(cpu):
    assert in_new_process(interrupt_a_run_of_many_minutes) == [0, -3]


def interrupt_training_at_many_moments(device):
    executor = two_counters(getattr(ht, device)(0))

    def train_forever():
        while True:
            executor.run("train")

    executor.run("train")  # so that the interrupts fall in replays, not in planning
    for milliseconds in range(5, 25):
        press_ctrl_c_during(train_forever, milliseconds / 1000)
        read_count(executor)
    before = read_count(executor)
    executor.run("train")
    return read_count(executor) - before


def test_ctrl_c_never_lands_among_the_writes(device):
    assert in_new_process(interrupt_training_at_many_moments, device) == 1


KEPT_UNTIL_EXIT = []


def exit_with_live_objects(device):
    job = TrainingJob(getattr(ht, device)(0))
    KEPT_UNTIL_EXIT.extend([job, job.executor.run("train"), ht.from_dlpack(np.ones(3))])
    return "finished"


def test_exit_with_a_prefetch_in_flight(device):
    assert in_new_process(exit_with_live_objects, device) == "finished"


def thread_count():
    return ht.get_num_threads()


@pytest.mark.parametrize("threads", sorted({1, min(2, len(CORES))}))
def test_omp_num_threads_is_respected(threads):
    assert in_new_process(thread_count, environment={"OMP_NUM_THREADS": str(threads)}) == threads


def test_affinity_is_respected():
    prelude = f"import os; os.sched_setaffinity(0, [{CORES[-1]}])"
    assert in_new_process(thread_count, environment={"OMP_NUM_THREADS": None}, prelude=prelude) == 1


def train_with_each_thread_count():
    outcomes = []
    for threads in (1, 2, 3):
        ht.set_num_threads(threads)
        assert ht.get_num_threads() == threads
        noise = ht.dropout_op(ht.init.truncated_normal((100_003,)), 0.5)
        (values,) = evaluate([noise], ht.cpu(0), training=True, seed=1)
        outcomes.append((values, TrainingJob(ht.cpu(0), optimizer="SGDOptimizer").train(3)))
    for values, history in outcomes[1:]:
        assert_equal(values, outcomes[0][0])
        assert_close(history, outcomes[0][1], 1e-4)


def test_thread_count_changes_no_random_value_and_only_rounds_differently(cpu):
    in_new_process(train_with_each_thread_count)


def seeded_history():
    return TrainingJob(ht.cpu(0)).train(6)


def test_cpu_training_repeats_bit_for_bit(cpu):
    threads = {"OMP_NUM_THREADS": str(ht.get_num_threads())}
    assert seeded_history() == seeded_history() == in_new_process(seeded_history, environment=threads)


def multiply_with_both_libraries():
    import torch

    value = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)
    x = ht.Variable("x")
    for _ in range(2):
        assert_close(evaluate([x @ x], ht.cpu(0), {x: value})[0], (torch.tensor(value) @ torch.tensor(value)).numpy())


@pytest.mark.parametrize("prelude", ["import torch, hetu", "import hetu, torch"])
def test_pytorch_in_the_same_process(prelude, cpu):
    pytest.importorskip("torch")
    in_new_process(multiply_with_both_libraries, prelude=prelude)


CHAIN_LINKS, CHAIN_GAIN = 100_000, 1.00001


def run_and_free_a_long_chain(device):
    y = x = ht.Variable("x", dtype=np.float64)
    for _ in range(CHAIN_LINKS):
        y = ht.tanh_op(y * CHAIN_GAIN)
    results = [result.item() for result in evaluate([y, *ht.gradients(y, [x])], getattr(ht, device)(0), {x: 0.5})]
    del x, y
    gc.collect()
    return results


def test_chain_of_200_000_nodes(device):
    value, slope = 0.5, 1.0
    for _ in range(CHAIN_LINKS):
        value = math.tanh(value * CHAIN_GAIN)
        slope *= CHAIN_GAIN * (1 - value**2)
    assert in_new_process(run_and_free_a_long_chain, device) == pytest.approx([value, slope], rel=1e-8, abs=0)
