"""Dynamic and half-precision tables on servers, with clipping, accumulation, deltas and prefetching."""

import resource
from functools import partial

import numpy as np
import pytest

import hetu as ht
import jobs
from click_tables import Clicks, Trainer, assert_same_state, batch_at
from dictionary_table import WIDTH, Dictionary, Program, assert_same_rows, batch_of
from hetu import nn
from jobs import ON_CPUS, rank

run_job = partial(jobs.run_job, environment=ON_CPUS)
BSP = {"bsp": True, "grad_reduce": "sum"}
RULES = {"min_count": 2, "max_age": 11, "padding_idx": 0}


def follow_a_dictionary(steps, workers, folder, options):
    program, expected = Program(RULES, comm_mode="PS", **BSP, **options), Dictionary(**RULES)
    if steps.start > 0:
        program.train(*batch_of(999))
        program.executor.load_checkpoint(max((folder / "run").glob("*.safetensors")))
    checkpoints = ht.Checkpoints(program.executor, folder / "run", every=5, deltas=3, background=True)
    for step in range(steps.stop):
        keys, gradients = batch_of(step)
        own = slice(rank(), None, workers)
        if step in steps:
            np.testing.assert_allclose(program.read(keys), expected.read(keys), atol=1e-5)
            rows = program.train(keys[own], gradients[own])
            np.testing.assert_allclose(rows, expected.read(keys[own], training=True), atol=1e-5)
            checkpoints.after_step(step + 1)
        expected.train(keys, gradients)
    assert_same_rows(program.state(), expected.rows)
    assert program.table.num_rows(program.executor) == len(expected.rows)
    checkpoints.close()


def test_a_dynamic_table_follows_a_dictionary_on_any_number_of_servers(tmp_path):
    cached = {"cstable_policy": "LRU", "cache_bound": 0}
    for steps, workers, servers, options in [
        (range(20), 2, 3, {}),
        (range(20, 35), 1, 2, cached),
        (range(35, 50), 3, 1, cached),
    ]:
        run_job(follow_a_dictionary, steps, workers, tmp_path, options, workers=workers, servers=servers)
    program, expected = Program(RULES), Dictionary(**RULES)
    assert ht.Checkpoints(program.executor, tmp_path / "run", on_sigterm=False).resume()[0] == 50
    for step in range(60):
        expected.train(*batch_of(step))
        if step >= 50:
            program.train(*batch_of(step))
    assert_same_rows(program.state(), expected.rows)


def cached_and_capped():
    table = {"max_rows": 400, "initializer": ht.init.random_normal((WIDTH,))}
    options = {"optimizer": ht.optim.SGDOptimizer(1), "seed": 4}
    served, local = (
        Program(table, comm_mode="PS", cstable_policy="LFU", cache_bound=7, **options),
        Program(table, **options),
    )
    for step in range(80):
        keys, ones = [-1, 5, *range(10 * step + 10, 10 * step + 20)], np.ones((12, WIDTH))
        np.testing.assert_allclose(served.train(keys, ones), local.train(keys, ones), atol=1e-4)
    state = served.state()
    assert 350 < len(state) <= 400
    np.testing.assert_allclose(state[-1], local.state()[-1], atol=1e-4)
    assert served.executor.ps_comm.traffic().rows_pushed < 80 * 11


def test_a_cache_holds_back_the_updates_of_hot_keys_which_servers_do_not_evict():
    run_job(cached_and_capped, workers=1, servers=2)


def cached_and_aged(policy, folder):
    table, rule = {"max_age": 5}, ht.optim.SGDOptimizer(1)
    served, local = Program(table, None, rule, comm_mode="PS", cstable_policy=policy), Program(table, None, rule)
    checkpoints = ht.Checkpoints(served.executor, folder, deltas=9)
    for step in range(60):
        keys = [1, 100 + step, 101 + step, *[2] * (step % 20 < 4)]
        ones = np.ones((len(keys), WIDTH))
        np.testing.assert_allclose(served.train(keys, ones), local.train(keys, ones))
        if step % 25 == 9:
            checkpoints.save(step)
            assert_same_rows(served.state(), local.state())
    local.executor.load_checkpoint(checkpoints.paths[59])
    assert_same_rows(served.state(), local.state())


@pytest.mark.parametrize("policy", ["LRU", "LFU"])
def test_gradients_that_a_cache_holds_bring_no_evicted_key_back(policy, tmp_path):
    run_job(cached_and_aged, policy, tmp_path, workers=1, servers=2)


def clip_beside_waiting_keys():
    settings = {"min_count": 3}, {"clip_norm": 1.0}
    served, local = Program(*settings, comm_mode="Hybrid", bsp=True, grad_reduce="sum"), Program(*settings)
    for step in range(12):
        keys, gradients = batch_of(step)
        served.train(keys[rank() :: 2], gradients[rank() :: 2])
        local.train(keys, gradients)
    assert_same_rows(served.state(), local.state(), 1e-4)


def test_the_norm_leaves_out_keys_that_wait_for_admission():
    run_job(clip_beside_waiting_keys, workers=2, servers=2)


STEP = {"accumulate": 3, "clip_norm": 0.1}


def clipped_half(mode, steps, folder):
    trainer = Trainer(Clicks(max_age=3), STEP, comm_mode=mode, bsp=True, seed=3 + steps.start)
    checkpoints = ht.Checkpoints(trainer.executor, folder, deltas=5)
    checkpoints.resume()
    for step in steps:
        trainer.train([step], slice(rank(), None, 2))
        checkpoints.save(step + 1)
    return dict(trainer.executor.state_dict())


@pytest.mark.parametrize("mode", ["PS", "Hybrid"])
def test_clipping_and_accumulating_give_what_one_process_does_through_a_restart_within_a_step(mode, tmp_path):
    run_job(clipped_half, mode, range(7), tmp_path, workers=2, servers=2)
    served = run_job(clipped_half, mode, range(7, 15), tmp_path, workers=2, servers=1).values[0]
    local = Trainer(Clicks(max_age=3), STEP)
    local.train(range(15))
    assert_same_state(served, local.executor.state_dict(), 1e-4)
    local.executor.load_checkpoint(max(tmp_path.glob("*.safetensors")))
    assert_same_state(served, local.executor.state_dict())


def clip_alone():
    program = Program(step={"clip_norm": 1.0}, optimizer=ht.optim.SGDOptimizer(1), comm_mode="PS", grad_reduce="sum")
    program.train([rank()], np.full((1, WIDTH), 5.0 + rank()))
    program.executor.ps_comm.BarrierWorker()
    np.testing.assert_allclose(program.read([0, 1]), 0.5 - WIDTH**-0.5, rtol=1e-5)


def test_an_asynchronous_worker_clips_its_own_gradient():
    run_job(clip_alone, workers=2, servers=1)


def half_rows(dtype, folder):
    for dynamic, options in [(False, {}), (True, {}), (False, {"cstable_policy": "LRU", "cache_bound": 0})]:
        ids, start = ht.Variable("ids"), ht.init.ones((64,) if dynamic else (100, 64))
        table = (
            nn.DynamicEmbedding(64, initializer=start, dtype=dtype).weight
            if dynamic
            else ht.Variable("weight", initializer=start, dtype=dtype)
        )
        rows = ht.cast_op(ht.embedding_lookup_op(table, ids), np.float32)
        # Each step is far below the spacing of the values.
        update = ht.optim.AdamOptimizer(1e-4).minimize(rows.sum())
        executor = ht.Executor([rows, update], comm_mode="Hybrid", **options)
        before, feeds = executor.ps_comm.traffic().bytes_received, {ids: np.arange(100)}
        for _ in range(200):
            executor.run(feed_dict=feeds)
        assert executor.ps_comm.traffic().bytes_received - before < 200 * 100 * 64 * 2.2
        trained = executor.evaluate(rows, feeds)
        np.testing.assert_allclose(trained.mean(), 0.98, atol=1e-3)
        executor.save_checkpoint(folder / "half")
        executor.run(feed_dict=feeds)
        executor.load_checkpoint(folder / "half")
        np.testing.assert_array_equal(executor.evaluate(rows, feeds), trained)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_rows_travel_narrow_and_small_steps_add_up(dtype, tmp_path):
    run_job(half_rows, dtype, tmp_path, workers=1, servers=2)


def messages_of_hashed_and_streamed_ids():
    def batches():
        for step in range(10**6):
            keys = np.random.default_rng(step).integers(99, size=9 + step % 5)
            yield ht.encode_strings([str(key) for key in keys]), [0, 3], keys[:8].reshape(2, 4)

    results = []
    for options in ({}, {"comm_mode": "PS"}):
        strings, offsets, fields = ht.iterable_op(batches, outputs=3, prefetch=64)
        loaded = ht.dataloader_op([ht.Dataloader(np.arange(400).reshape(-1, 2), 2)])
        fixed = [ht.hash_ids_op(ids, 50) for ids in (fields[:, 1], loaded[:, 0] + 7)]
        rows = nn.DynamicEmbedding(2)(ht.hash_strings_op(strings), offsets) + sum(
            nn.Embedding(50, 2)(ids) for ids in fixed
        )
        executor = ht.Executor([rows, ht.optim.SGDOptimizer(0.1).minimize((rows**2).sum())], seed=0, **options)
        results.append([executor.run()[0].asnumpy() for _ in range(5)])
        before = executor.ps_comm.traffic().messages if options else 0
        results[-1] += [executor.run()[0].asnumpy() for _ in range(20)]
    np.testing.assert_allclose(*results, atol=1e-6)
    assert executor.ps_comm.traffic().messages - before == 20


def test_hashed_and_streamed_ids_are_fetched_with_the_push_before():
    run_job(messages_of_hashed_and_streamed_ids, workers=1, servers=1)


def export_large(folder):
    trainer = Trainer(Clicks(rows=4_000_000), comm_mode="Hybrid", rule=ht.optim.SGDOptimizer)
    checkpoints = ht.Checkpoints(trainer.executor, folder / "run", deltas=1)
    trainer.train(range(3))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    checkpoints.save(0)
    trainer.executor.export(folder / "model", trainer.inputs, trainer.scores, "int8")
    trainer.train(range(3, 6))
    checkpoints.save(1)
    assert (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 < 4_000_000 * 64 / 3
    return trainer.run("read", batch_at(5))


def test_an_export_streams_served_tables_and_takes_their_deltas(tmp_path):
    expected = run_job(export_large, tmp_path, workers=1, servers=2).values[0]
    model, delta = ht.load_model(tmp_path / "model"), max((tmp_path / "run").glob("*.safetensors"))
    assert sum(file.stat().st_size for file in (tmp_path / "run").glob(f"{delta.name}.shards/*/*")) < 50_000
    model.update(delta)
    np.testing.assert_allclose(model(*batch_at(5))[0], expected, atol=0.02)


def without_servers():
    with pytest.raises(ValueError, match="only on parameter servers"):
        Program(comm_mode="AllReduce")


def test_replicas_need_servers_for_a_dynamic_table():
    run_job(without_servers, workers=2)


def bags_of(worker, step):
    rng = np.random.default_rng([worker, step])
    lengths = rng.integers(4, size=rng.integers(1, 6))
    return rng.integers(30, size=lengths.sum()), np.cumsum(lengths) - lengths, rng.random(lengths.sum(), np.float32)


def train_ragged_bags(mode, **options):
    """One process joins the bags that two workers get."""
    nodes = [ht.Variable(name) for name in ("ids", "offsets", "weights")]
    table = ht.Variable("table", np.linspace(-1, 1, 90, dtype=np.float32).reshape(30, 3))
    bags = ht.embedding_bag_op(
        table, *nodes[:2], "mean" if mode == "mean" else "sum", nodes[2] if mode == "weights" else None
    )
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize(ht.sin_op(bags).sum())], **options)
    for step in range(8):
        (ids, offsets, weights), (more_ids, more_offsets, more_weights) = bags_of(0, step), bags_of(1, step)
        joined = np.r_[ids, more_ids], np.r_[offsets, len(ids) + more_offsets], np.r_[weights, more_weights]
        feeds = dict(zip(nodes, bags_of(rank(), step) if options else joined, strict=True))
        executor.run(feed_dict={node: feeds[node] for node in nodes[: 2 + (mode == "weights")]})
    return executor.state_dict()["table"]


def ragged_bags_in_each_mode(comm_mode):
    options = {"comm_mode": comm_mode, "grad_reduce": "sum"} | ({"bsp": True} if comm_mode == "Hybrid" else {})
    return [train_ragged_bags(mode, **options) for mode in ("sum", "mean", "weights")]


@pytest.mark.parametrize("comm_mode", ["AllReduce", "Hybrid"])
def test_workers_with_unequal_counts_of_bags_and_ids_train_as_one_process(comm_mode):
    expected = [train_ragged_bags(mode) for mode in ("sum", "mean", "weights")]
    for tables in run_job(ragged_bags_in_each_mode, comm_mode, workers=2, servers=1).values:
        np.testing.assert_allclose(tables, expected, atol=1e-5)
