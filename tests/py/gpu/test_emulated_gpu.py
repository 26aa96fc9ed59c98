"""What only the emulated GPU can show: the plugin's calls of CUDA, planted faults, and NCCL among several GPUs."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from collective_checks import check_everything
from helpers import assert_close, assert_same_state, in_new_process, refused, run
from jobs import DEADLINE_SECONDS, FAILURE, rank, run_job
from strategy_models import Training
from test_gpu import why_there_is_no_gpu

PLUGIN = os.environ.get("HETU_CUDA_PLUGIN", "")
STRICT = {"HETU_CUDA_GRAPHS": "require", "HETU_CUDA_FALLBACKS": "error"}

pytestmark = pytest.mark.skipif("emulator" not in PLUGIN, reason="needs the emulated GPU, which scripts/test uses")


def calls(name):
    count = ctypes.CDLL(PLUGIN).emulated_calls
    count.restype = ctypes.c_int64
    return count(name.encode())


def train_the_quick_start(device, steps, batch, amp=None):
    """The losses of the quick start's CNN, on images whose class is the place of a bright band."""
    sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))
    from convnet import CLASSES, SIDE, classify

    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=steps * batch).astype(np.uint8)
    band = np.arange(SIDE)[:, None] // 2 == labels[:, None, None]
    images = (rng.integers(64, size=(len(labels), SIDE, SIDE)) + 190 * band).astype(np.uint8)
    x, y = (ht.dataloader_op([ht.Dataloader(data, batch, "default", shuffle=True)]) for data in (images, labels))
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_op(classify(x), ht.one_hot_op(y, CLASSES)), 0)
    train = ht.optim.AdamOptimizer(0.002).minimize(loss)
    executor = ht.Executor([loss, train], ctx=getattr(ht, device)(0), seed=0, amp=amp)
    losses = [float(executor.run()[0]) for _ in range(steps)]
    names = "cudaStreamEndCapture", "cudaGraphLaunch", "cudnnConvolutionBackwardFilter", "cublasLtMatmul"
    return losses, {name: calls(name) for name in names}


@pytest.mark.parametrize(("amp", "tolerance"), [(None, 1e-4), ("bf16", 3e-2)])
def test_the_quick_start_trains_through_replayed_graphs(amp, tolerance):
    steps = 8
    losses, counts = in_new_process(train_the_quick_start, "gpu", steps, 16, amp, environment=STRICT)
    expected, _ = in_new_process(train_the_quick_start, "cpu", steps, 16, amp)
    assert_close(losses, expected, tolerance)
    assert losses[-1] < 0.7 * losses[0]
    assert counts["cudaGraphLaunch"] == (steps - 1) * counts["cudaStreamEndCapture"] > 0
    # Each of the two filters' gradients is launched in the first step, captured in the second, and then only replayed.
    assert counts["cudnnConvolutionBackwardFilter"] == 4
    assert counts["cublasLtMatmul"] > 0


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("missing-wait", "no event orders the two"),
        ("short-workspace", "pass the kernel's operands and workspace"),
        ("synchronisation", "CUDA could not capture a step"),
    ],
)
def test_a_planted_fault_is_caught(fault, complaint):
    planted = STRICT | {"HETU_EMULATOR_QUIRKS": f"planted-{fault}"}
    outcome = run_job(train_the_quick_start, "gpu", 3, 2, workers=1, environment=planted, status=FAILURE)
    assert complaint in outcome.output


def test_the_ladder_notices_a_replay_that_does_nothing():
    command = [Path(PLUGIN).with_name("hetu_cuda_tests"), "--gtest_filter=Ladder.*"]
    planted = os.environ | STRICT | {"HETU_EMULATOR_QUIRKS": "planted-empty-replay"}
    output = subprocess.run(command, env=planted, capture_output=True, text=True, timeout=4 * DEADLINE_SECONDS).stdout
    assert re.findall(r"OK \] Ladder\.(\w+)", output) == ["Copy", "SparseProduct", "Nccl"]  # These are never captured.
    assert "FAILED TESTS" in output


def test_steps_that_cannot_be_captured_still_train():
    planted = {"HETU_CUDA_GRAPHS": None, "HETU_EMULATOR_QUIRKS": "planted-synchronisation"}
    outcome = run_job(train_the_quick_start, "gpu", 3, 2, workers=1, environment=planted)
    losses, counts = outcome.values[0]
    assert_close(losses, in_new_process(train_the_quick_start, "cpu", 3, 2)[0], 1e-4)
    assert counts["cudaGraphLaunch"] == 0
    assert outcome.output.count("runs as single launches") == 1


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        ({"HETU_EMULATOR_QUIRKS": "no-driver"}, "no NVIDIA driver"),
        ({"HETU_EMULATOR_QUIRKS": "old-gpu"}, "compute capability 8.0"),
        ({"HETU_EMULATED_GPUS": "0"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_host_without_a_usable_gpu_says_why(environment, reason):
    assert reason in in_new_process(why_there_is_no_gpu, environment=environment)


def losses_on(first, second):
    x, w = (ht.init.random_normal(shape, ctx=first) for shape in [(4, 5), (5, 6)])
    hidden = ht.tanh_op(ht.matmul_op(x, w, ctx=first), ctx=first)
    loss = ht.reduce_mean_op((hidden @ ht.init.random_normal((6, 2))) ** 2, [0, 1])
    executor = ht.Executor([loss, ht.optim.AdamOptimizer(0.1).minimize(loss)], ctx=second, seed=1)
    return [float(executor.run()[0]) for _ in range(4)]


def train_on_two_gpus():
    return losses_on(ht.gpu(0), ht.gpu(1)), losses_on(ht.cpu(0), ht.cpu(0))


def test_one_process_trains_across_two_gpus():
    assert_close(*in_new_process(train_on_two_gpus, environment=STRICT | {"HETU_EMULATED_GPUS": "2"}), 1e-5)


def check_collectives(folder, gpus):
    check_everything(folder, gpus)
    return [calls(f"nccl{name}") for name in ["AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "Send"]]


def communicators_in(folder):
    return list(folder.glob("hetu-nccl-*"))


def test_collectives_use_nccl_and_destroy_their_communicators_at_exit(tmp_path):
    outcome = run_job(
        check_collectives, tmp_path, 3, workers=3, environment={"HETU_EMULATED_GPUS": 3, "TMPDIR": tmp_path}
    )
    assert all(min(counts) > 0 for counts in outcome.values)
    assert not communicators_in(tmp_path)


def all_reduce(gpus, then_quirks=None):
    x = ht.Variable("x", value=[1.0, 2.0])
    executor = ht.Executor([ht.allreduceCommunicate_op(x)], ctx=ht.gpu(rank() % gpus))
    assert run(executor)[0].tolist() == [2, 4]
    if then_quirks and rank() == 0:
        os.environ["HETU_EMULATOR_QUIRKS"] = then_quirks
    try:
        run(executor)
    finally:
        if then_quirks and rank() > 0:  # The launcher would end the first rank as soon as this one had ended.
            time.sleep(DEADLINE_SECONDS)


@pytest.mark.parametrize(("quirks", "start"), [("broken-network", "hetu."), ("broken-network,stuck-abort", "hetu: ")])
def test_a_failed_collective_raises_or_if_the_abort_hangs_ends_the_rank(quirks, start, tmp_path):
    environment = {"HETU_EMULATED_GPUS": 2, "TMPDIR": tmp_path}
    outcome = run_job(all_reduce, 2, quirks, environment=environment, status=FAILURE)
    last_words = outcome.lines(0) + outcome.lines(1)
    assert any(line.startswith(start) and "NCCL could not move data" in line for line in last_words), outcome.output


def classifier(ctx, **options):
    """Its table is dense, so that replicas all-reduce every gradient."""
    ids, labels = ht.Variable("ids", dtype=np.int64), ht.Variable("labels", dtype=np.int64)
    table = ht.init.random_normal((10, 16), name="table")
    hidden = ht.tanh_op(ht.embedding_lookup_op(table * 1.5, ids) @ ht.init.xavier_normal((16, 16), name="first"))
    logits = hidden @ ht.init.xavier_normal((16, 8), name="second")
    loss = ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, labels), 0)
    executor = ht.Executor([loss, ht.optim.AdamOptimizer(0.05).minimize(loss)], ctx=ctx, seed=2, **options)

    def step(seed, first_id=0):
        drawn = np.random.default_rng(seed).integers(8, size=24)
        return float(run(executor, {ids: np.append(first_id, drawn[1:]), labels: drawn})[0])

    return executor, step


def calls_during(action):
    names = "cudaGraphLaunch", "cudaStreamSynchronize", "cudaEventSynchronize", "cudaLaunchKernel", "ncclAllReduce"
    before = {name: calls(name) for name in names}
    action()
    return {name: calls(name) - before[name] for name in names if calls(name) > before[name]}


ONE_GRAPH_AND_ONE_WAIT = {"cudaGraphLaunch": 1, "cudaStreamSynchronize": 1}


@pytest.mark.parametrize("amp", [None, "bf16", "fp16"])
def test_a_step_is_one_graph_and_bad_data_in_it_changes_nothing(amp):
    (executor, step), (untroubled, same_step) = (classifier(ht.gpu(0), amp=amp) for _ in range(2))
    assert [step(seed) for seed in range(3)] == [same_step(seed) for seed in range(3)]
    with refused(IndexError, 10, or_at="test_emulated_gpu.py"):
        step(3, first_id=10)
    assert_same_state(executor.state_dict(), untroubled.state_dict())
    assert [step(seed) for seed in range(3)] == [same_step(seed) for seed in range(3)]
    assert calls_during(lambda: step(4)) == ONE_GRAPH_AND_ONE_WAIT


def test_weights_that_are_loaded_reach_their_copies_in_half_precision(tmp_path):
    executor, step = classifier(ht.gpu(0), amp="bf16")
    start = executor.state_dict()
    executor.save_checkpoint(tmp_path / "start")
    losses = [step(seed) for seed in range(4)]
    executor.load_state_dict(start)
    assert step(0) == losses[0]
    executor.load_checkpoint(tmp_path / "start")
    assert [step(seed) for seed in range(4)] == losses


def test_batches_that_are_uploaded_ahead_follow_the_loader(tmp_path):
    def batches(ctx):
        x = ht.dataloader_op([ht.Dataloader(np.arange(11.0), 3, "default", shuffle=True)])
        executor = ht.Executor([ht.exp_op(x * 0.1) + ht.reduce_sum_op(x, 0)], ctx=ctx, seed=1)
        seen = [run(executor)[0] for _ in range(2)]
        executor.save_checkpoint(tmp_path / "position")
        seen += [run(executor)[0] for _ in range(7)]
        executor.load_checkpoint(tmp_path / "position")
        return np.concatenate(seen + [run(executor)[0] for _ in range(3)])

    assert_close(batches(ht.gpu(0)), batches(ht.cpu(0)))


def train_replicas(device, options):
    _, step = classifier(getattr(ht, device)(rank()), comm_mode="AllReduce", **options)
    return [step(10 * seed + rank()) for seed in range(6)], calls_during(lambda: step(rank()))


@pytest.mark.parametrize("options", [{}, {"grad_dtype": "bf16"}, {"shard_optimizer": True}])
def test_replicas_replay_their_collectives_within_one_graph(options, tmp_path):
    environment = STRICT | {"HETU_EMULATED_GPUS": 2, "TMPDIR": tmp_path}
    on_gpus = run_job(train_replicas, "gpu", options, environment=environment).values
    for (losses, counts), (expected, _) in zip(on_gpus, run_job(train_replicas, "cpu", options).values, strict=True):
        assert_close(losses, expected, 5e-3 if "grad_dtype" in options else 1e-5)
        assert counts == ONE_GRAPH_AND_ONE_WAIT
    assert not communicators_in(tmp_path)


def train_sharded(model, parallel):
    training = Training(model)
    executor = training.executor(parallel, "cpu" if parallel is None else "gpu")
    return np.concatenate([training.run(executor, "train", seed, 4) for seed in range(3)])


@pytest.mark.parametrize(
    ("model", "parallel"),
    [
        ("transformer", ht.Parallel(zero=1)),
        ("transformer", ht.Parallel(zero=3)),
        ("transformer", ht.Parallel(tensor=2)),
        ("transformer", ht.Parallel(pipeline=2, micro_batches=2)),
        ("transformer", ht.Parallel(context=2)),
        ("experts", ht.Parallel(expert=2)),
    ],
    ids=str,
)
def test_a_strategy_on_two_gpus_equals_one_process(model, parallel, tmp_path):
    environment = {"HETU_EMULATED_GPUS": 2, "TMPDIR": tmp_path}
    expected = train_sharded(model, None)
    for values in run_job(train_sharded, model, parallel, environment=environment).values:
        assert_close(values, expected, 1e-4)


def meet_bad_data_in_one_replica(steps):
    executor, step = classifier(ht.gpu(rank()), comm_mode="AllReduce")
    for seed in range(steps):
        step(seed)
    before = executor.state_dict()
    try:
        step(0, first_id=10 * rank())
    finally:
        after = executor.state_dict()
        print(
            "unchanged" if all(np.array_equal(after[name], before[name]) for name in before) else "changed", flush=True
        )


@pytest.mark.parametrize("steps", [0, 3])
def test_one_replicas_bad_data_reaches_no_weights(steps, tmp_path):
    environment = {"HETU_EMULATED_GPUS": 2, "TMPDIR": tmp_path}
    outcome = run_job(meet_bad_data_in_one_replica, steps, environment=environment, status=FAILURE)
    assert "unchanged" in outcome.lines(1), outcome.output
    assert "changed" not in outcome.lines(0), outcome.output
    assert "embedding_lookup" in outcome.output


def trade_tensors(gpus):
    comm, own, peer = ht.wrapped_mpi_nccl_init(), ht.gpu(rank() % gpus), 1 - rank()
    sent = ht.pipeline_send_op(ht.Variable("x", value=np.arange(6.0) + rank()) * 2, peer, comm)
    executor = ht.Executor([sent, ht.pipeline_receive_op(peer, comm) + 1], ctx=own)
    for _ in range(3):
        assert_close(run(executor)[1], 2 * (np.arange(6) + peer) + 1)
    return calls("ncclRecv")


@pytest.mark.parametrize(("gpus", "receives"), [(2, 3), (1, 0)])
def test_messages_use_nccl_between_gpus(gpus, receives, tmp_path):
    environment = {"HETU_EMULATED_GPUS": gpus, "TMPDIR": tmp_path}
    assert run_job(trade_tensors, gpus, environment=environment).values == [receives] * 2
    assert not communicators_in(tmp_path)


def test_ranks_that_share_a_gpu_are_a_fallback():
    run_job(all_reduce, 1, environment={"HETU_CUDA_FALLBACKS": None})
    assert "a GPU of its own for each rank" in run_job(all_reduce, 1, environment=STRICT, status=FAILURE).output
