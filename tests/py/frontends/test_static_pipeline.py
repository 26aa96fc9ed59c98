"""`hetu.static` over several stages or workers."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, refused
from hetu import static
from jobs import rank, run_job
from static_fixtures import Regression, fresh_programs, mean, started  # noqa: F401

FEED = {"x": np.sin(np.arange(48, dtype=np.float32)).reshape(16, 3)}


def two_stages(sharded):
    static.default_startup_program().random_seed = 1
    hidden = static.data("x", [None, 3])
    for index in range(2):
        layer = static.set_ipu_shard(static.nn.fc, index, index) if sharded else static.nn.fc
        hidden = layer(hidden, 4, activation="tanh")
    with static.ipu_shard_guard(*[1, 1] * sharded):
        loss = mean(ht.square_op(hidden - 1))
        ht.optim.SGDOptimizer(0.5).minimize(loss)
    return hidden, loss


def strategy(is_training):
    settings = static.IpuStrategy()
    settings.set_graph_config(2, is_training, micro_batch_size=4, enable_manual_shard=True)
    settings.set_pipelining_config(True, batches_per_step=2, enable_gradient_accumulation=True, accumulation_factor=2)
    return settings


def pipelined():
    """The losses of four micro-batches, twice, and then the outputs."""
    output, loss = two_stages(sharded=True)
    train, infer = (
        static.IpuCompiledProgram(ipu_strategy=strategy(mode)).compile(["x"], [loss.name]) for mode in (True, False)
    )
    executor = started()
    return [*(executor.run(train, FEED, loss)[0] for _ in range(2)), executor.run(infer, FEED, output)[0]]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pipeline_trains_as_whole_batches_do(workers, cpu):
    with static.program_guard(static.Program(), static.Program()), static.scope_guard(static.Scope()):
        *losses, outputs = run_job(pipelined, workers=workers).values[-1] if workers else pipelined()
    output, loss = two_stages(sharded=False)
    executor = started(cpu)
    expected = [executor.run(feed={"x": half}, fetch_list=loss)[0] for half in np.split(FEED["x"], 2) * 2]
    assert_close(np.reshape(losses, (4, 2)).mean(axis=1), np.ravel(expected))
    assert_close(outputs, executor.run(static.default_main_program().clone(for_test=True), FEED, output)[0])


def test_bad_pipelines(cpu):
    _, loss = two_stages(sharded=True)
    assert static.default_main_program().global_block().ops[0].attr("ipu_stage") == 0
    with refused(RuntimeError, "num_ipus"):
        static.IpuStrategy().set_graph_config(enable_manual_shard=True)
    with refused(RuntimeError, "enable_manual_shard"):
        static.IpuStrategy().set_pipelining_config(enable_pipelining=True)
    with refused(NotImplementedError, "vendor"):
        static.IpuStrategy().set_options({})
    with refused(RuntimeError, "device 1"):
        static.IpuCompiledProgram().compile(["x"], [loss.name])
    program = static.IpuCompiledProgram(ipu_strategy=strategy(True)).compile(["x"], [loss.name])
    with refused(ValueError, "4 times 4 rows"):
        started(cpu).run(program, {"x": FEED["x"][:8]}, loss)


def replicated(workers):
    """The state after some steps, in which each worker takes its share of the rows."""
    static.default_startup_program().random_seed = 1
    model, switches = Regression(ht.optim.MomentumOptimizer(0.05)), static.BuildStrategy()
    switches.sync_batch_norm, switches.reduce_strategy = True, switches.ReduceStrategy.Reduce
    program = static.CompiledProgram(static.default_main_program(), switches)
    executor = started(ht.cpu(0), **({"comm_mode": "AllReduce"} if workers > 1 else {}))
    for seed in range(3):
        share = rank() if workers > 1 else 0
        executor.run(program, {name: np.split(rows, workers)[share] for name, rows in model.feed(seed).items()})
    return static.default_main_program().state_dict("param")


def test_replicas_share_statistics_and_divide_the_optimizer(cpu):
    expected = replicated(1)
    for state in run_job(replicated, 2, workers=2).values:
        for name, value in expected.items():
            assert_close(state[name], value)
