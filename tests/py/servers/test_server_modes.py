"""Executors whose variables lie on parameter servers, in jobs of real processes."""

import ctypes
import functools
import time

import numpy as np
import pytest

import hetu as ht
from jobs import ON_CPUS, rank, run_job, wait_until
from roles_by_hand import Cluster
from served_model import OPTIMIZERS, STEPS, Model, assert_same_state

CACHES = [{"cstable_policy": policy, "cache_bound": 0} for policy in ("LRU", "lfu", "LFUOpt")]
PLAIN = [(optimizer, {}) for optimizer in OPTIMIZERS]
CACHED = [(optimizer, CACHES[number % 3]) for number, optimizer in enumerate(OPTIMIZERS)]
VARIED = [
    ("adam", {"prefetch": False}),
    ("adam", {"use_sparse_pull": False}),
    ("adam", {"optimize": False, "check_nan": True}),
    ("momentum", {"fed": True}),
    ("adagrad", {"grouped": True}),
    ("sgd", {"grouped": True, **CACHES[0]}),
    ("sgd", {"fed": True, "prefetch": False, **CACHES[1]}),
]
CASES = [(mode, *case) for mode in ("PS", "Hybrid") for case in PLAIN + CACHED + VARIED]


def train_every_case(workers, device):
    common = {"ctx": getattr(ht, device)(0), "bsp": True}
    return [
        Model(optimizer, workers, rank(), comm_mode=mode, **common, **options).train()
        for mode, optimizer, options in CASES
    ]


@functools.cache
def train_locally(optimizer, workers, grouped):
    return Model(optimizer, workers, grouped=grouped, ctx=ht.cpu(0)).train()


@pytest.mark.parametrize(("workers", "servers"), [(1, 2), (2, 1), (3, 2)])
def test_bsp_matches_one_process(workers, servers, device):
    by_rank = run_job(train_every_case, workers, device, workers=workers, servers=servers).values
    for case, *outcomes in zip(CASES, *by_rank, strict=True):
        losses, state = train_locally(case[1], workers, "grouped" in case[2])
        mean_losses = np.mean([own_losses for own_losses, _ in outcomes], 0)
        np.testing.assert_allclose(mean_losses, losses, rtol=1e-4, err_msg=str(case))
        for _, own_state in outcomes:
            assert_same_state(own_state, state, case)


def traffic():
    return ht.get_worker_communicate().traffic()


def lookup_trainer(ids, shape, optimizer=None, **options):
    """Its loss is minus the sum of the rows that it looks up, so by default a step adds each id's count to its row."""
    table = ht.init.zeros(shape, name="table")
    rows = ht.embedding_lookup_op(table, ids)
    train = (optimizer or ht.optim.SGDOptimizer(1)).minimize(-ht.reduce_sum_op(rows, [0, 1]))
    return ht.Executor({"default": [rows, train], "read": [rows]}, ctx=ht.cpu(0), grad_reduce="sum", **options)


def loaded(ids, batch):
    return ht.dataloader_op([ht.Dataloader(ids, batch, name, drop_last=False) for name in ("default", "read")])


def one_worker_sees_its_own_updates():
    for options in [{}, {"staleness": 2}, {"shuffle": True}, {"cstable_policy": "LRU", "cache_bound": 5}]:
        losses, state = Model("sgd", comm_mode="PS", **options).train()
        local_losses, local_state = Model("sgd", shuffle="shuffle" in options).train()
        np.testing.assert_allclose(losses, local_losses, rtol=1e-4, err_msg=str(options))
        assert_same_state(state, local_state, options)


def a_step_is_one_message_to_each_server():
    for options in [{}, {"bsp": True}, {"cstable_policy": "LFU"}]:
        model = Model("adam", comm_mode="PS", **options)
        model.run(0)
        before = traffic().messages
        for step in range(1, STEPS):
            model.run(step)
        assert traffic().messages - before == 2 * (STEPS - 1), options


def repeated_ids_travel_once():
    executor = lookup_trainer(loaded(np.tile([3, 5, 8], 100), 150), (10, 2), comm_mode="PS", prefetch=False)
    before = traffic()
    executor.run()
    assert (traffic().rows_pulled - before.rows_pulled, traffic().rows_pushed - before.rows_pushed) == (3, 3)


def large_batches_are_fetched_early_and_stay_exact():
    ids = np.random.default_rng(0).integers(0, 5000, 4500)
    local, served = (lookup_trainer(loaded(ids, 2000), (5000, 128), comm_mode=mode) for mode in (None, "PS"))
    served.run(), local.run()
    before = traffic().messages
    for _ in range(3):
        np.testing.assert_array_equal(served.run()[0].asnumpy(), local.run()[0].asnumpy())
    # Before a whole batch the rows that the push leaves alone set out first. The short last one, and the batch after
    # it, have other shapes than the one before them, and are pulled when they are needed.
    assert traffic().messages - before == 2 * (1 + 2 + 3)


def large_ids_stay_distinct():
    ids = ht.Variable("ids")
    executor = lookup_trainer(ids, (2**24 + 3, 1), comm_mode="PS")
    executor.run(feed_dict={ids: np.array([2**24 + 1, 2**24 + 1, 2**24 + 2])})
    rows = executor.run("read", feed_dict={ids: 2**24 + np.arange(3)})[0].asnumpy()
    assert rows.ravel().tolist() == [0, 2, 1]


def repeated_ids_are_summed_before_the_update():
    for options in [{}, {"optimize": False}, {"cstable_policy": "LRU", "cache_bound": 0}]:
        ids = ht.Variable("ids")
        executor = lookup_trainer(ids, (4, 1), ht.optim.AdaGradOptimizer(0.1), comm_mode="PS", **options)
        kept = [executor.run(feed_dict={ids: np.array([1, 1])[::-1].astype(">i8")})[0] for _ in range(3)]
        # The accumulator is 4 and then 8, and each result keeps the row as its own run saw it.
        rows = [result.asnumpy()[0, 0] for result in kept]
        np.testing.assert_allclose(rows, [0, 0.1, 0.1 + 0.2 / 8**0.5], 1e-5, err_msg=str(options))


def a_refused_run_pushes_nothing():
    for options in [{}, {"cstable_policy": "LRU"}]:
        ids, others = ht.Variable("ids"), ht.Variable("others")
        table, scale = ht.init.ones((30, 2), name="table"), ht.init.ones((1,), name="scale")
        rows = ht.embedding_lookup_op(table, ids) * scale
        train = ht.optim.SGDOptimizer(1).minimize(ht.reduce_sum_op(rows, [0, 1]))
        late = ht.embedding_lookup_op(rows, others)
        executor = ht.Executor([train, late], comm_mode="PS", **options)
        for feeds in [{ids: [1, 30], others: [0]}, {ids: [1, -1], others: [0]}, {ids: [1, 2], others: [2]}]:
            with pytest.raises(IndexError, match="out of range"):
                executor.run(feed_dict=feeds)
        assert all((value == 1).all() for value in executor.state_dict().values())
        executor.run(feed_dict={ids: [1, 2], others: [1]})
        assert executor.state_dict()["table"][:4, 0].tolist() == [1, 0, 0, 1]


def ids_may_come_from_other_rows_and_tables_may_be_tied():
    def train(**options):
        ids = ht.Variable("ids")
        links = ht.Variable("links", value=np.arange(5.0)[::-1])
        table = ht.init.random_normal((5, 3), name="table")
        double = ht.Variable("double", value=np.ones((5, 1)), dtype=np.float64)
        rows = ht.embedding_lookup_op(table, ht.embedding_lookup_op(links, ids))
        scores = ht.matmul_op(rows * ht.embedding_lookup_op(double, ids), table, trans_B=True)
        step = ht.optim.AdamOptimizer(0.1).minimize(ht.reduce_sum_op(ht.tanh_op(scores), [0, 1]), [table, double])
        executor = ht.Executor([step, table], seed=1, **options)
        fetched = [executor.run(feed_dict={ids: batch})[1].asnumpy() for batch in ([0, 1], [1, 4, 4], [])]
        return executor.state_dict() | {"fetched": fetched}

    assert_same_state(train(comm_mode="PS"), train())


def half_width_products_train():
    (_, state), (_, local_state) = (Model("sgd", amp="bf16", comm_mode=mode).train() for mode in ("PS", None))
    assert_same_state(state, local_state)


def what_servers_cannot_do_is_refused():
    weight = ht.init.ones((2,), name="weight")
    loss, optimizer = ht.reduce_sum_op(weight * weight, 0), ht.optim.AdamOptimizer()
    refusals = {
        "amp='bf16'": ([optimizer.minimize(loss)], {"amp": "fp16"}),
        "Flexpoint": ([loss], {"numerics": "flex16"}),
        "another training node": ([optimizer.minimize(loss), optimizer.minimize(loss)], {}),
        "only an optimizer or a load": ([ht.fill_op(weight, 0)], {}),
        "hetpipe": ([loss], {"pipeline": "gpipe"}),
        "negative": ([loss], {"cache_bound": -1}),
    }
    for cause, (nodes, options) in refusals.items():
        with pytest.raises(ht.HetuError, match=cause):
            ht.Executor(nodes, comm_mode="PS", **options).run()


def the_classic_nodes_push_and_pull():
    ids, gradient = loaded(np.arange(4), 2), ht.Variable("gradient")
    table, weight = ht.init.ones((4, 1), name="table"), ht.init.zeros((2,), name="weight")
    rows = ht.embedding_lookup_op(table, ids)
    momentum = (ctypes.c_int(1), (ctypes.c_float * 2)(0.5, 0.5), ctypes.c_int(2))
    push = ht.parameterServerCommunicate_op(gradient, weight, momentum)
    groups = {"default": [weight, push], "read": [ht.parameterServerSparsePull_op(rows, [rows])]}
    executor = ht.Executor(groups, comm_mode="PS")
    runs = [executor.run(feed_dict={gradient: [1, 2]}, convert_to_numpy_ret_vals=True) for _ in range(3)]
    assert [(value.tolist(), pushed) for value, pushed in runs] == [
        ([0, 0], None),
        ([-0.5, -1], None),
        ([-1.25, -2.5], None),
    ]
    assert executor.run("read")[0].asnumpy().tolist() == [[1], [1]]
    with pytest.raises(ValueError, match="must be"):
        ht.parameterServerCommunicate_op(gradient, weight, (4, [0.1], 1))


def loads_are_recorded(folder):
    executor = lookup_trainer(loaded(np.arange(4), 2), (4, 1), comm_mode="Hybrid", log_path=folder)
    executor.run()
    before = (folder / "loads_0.txt").read_text()
    executor.recordLoads()
    assert len((folder / "loads_0.txt").read_text()) > len(before)


def check_alone(folder):
    the_classic_nodes_push_and_pull()
    loads_are_recorded(folder)
    one_worker_sees_its_own_updates()
    a_step_is_one_message_to_each_server()
    repeated_ids_travel_once()
    large_batches_are_fetched_early_and_stay_exact()
    large_ids_stay_distinct()
    repeated_ids_are_summed_before_the_update()
    a_refused_run_pushes_nothing()
    ids_may_come_from_other_rows_and_tables_may_be_tied()
    half_width_products_train()
    what_servers_cannot_do_is_refused()


def test_one_worker(tmp_path):
    run_job(check_alone, tmp_path, workers=1, servers=2)


def asynchronous_workers_take_unequal_steps():
    for options in [{}, {"cstable_policy": "LFU", "cache_bound": 7}]:
        ids = np.random.default_rng(rank()).zipf(1.5, 400 * (1 + rank())) % 100
        executor = lookup_trainer(loaded(ids, 10), (100, 2), comm_mode="PS", **options)
        for _ in range(len(ids) // 10):
            executor.run()
        executor.state_dict()  # flushes
        executor.ps_comm.BarrierWorker()
        everyone = np.concatenate([np.random.default_rng(each).zipf(1.5, 400 * (1 + each)) % 100 for each in (0, 1)])
        assert executor.state_dict()["table"][:, 0].tolist() == np.bincount(everyone, minlength=100).tolist()


def staleness_bounds_the_lead(folder):
    """Each worker counts its steps in its own row. Worker 1 starts only once worker 0 has got as far as it may."""
    for prefetch in (True, False):
        table = ht.init.zeros((2, 1), name="table")
        own = ht.embedding_lookup_op(table, ht.Variable("own", value=np.array([rank()]), trainable=False))
        train = ht.optim.SGDOptimizer(1).minimize(-ht.reduce_sum_op(own, [0, 1]))
        executor = ht.Executor([table, train], comm_mode="PS", staleness=2, grad_reduce="sum", prefetch=prefetch)
        progress = [folder / f"{prefetch}.{step}" for step in range(8)]
        if rank() == 1:
            assert wait_until(progress[2].exists)
            time.sleep(0.2)
            assert not progress[3].exists()
        for step in range(8):
            counts = executor.run()[0].asnumpy().ravel()
            assert counts[rank()] == step
            assert counts[1 - rank()] >= step - 2
            if rank() == 0:
                progress[step].touch()


def seeds_and_values_are_worker_zeros():
    given, drawn = ht.Variable("given", value=np.full(3, rank() + 1.0)), ht.init.random_normal((3,), name="drawn")
    frozen = ht.init.random_normal((3,), name="frozen", trainable=False)
    state = ht.Executor([given + drawn + frozen], comm_mode="PS", seed=5 + rank()).state_dict()
    assert_same_state(state, ht.Executor([given + drawn + frozen], seed=5).state_dict() | {"given": np.ones(3)})


def placements_choose_the_mode():
    """The table names a server, and the weight only workers. The loaders deal out their rows."""
    ids, labels = np.arange(8) % 5, np.linspace(-1, 1, 8).reshape(8, 1)

    def train(workers, with_server, batch, **options):
        with ht.context(workers):
            with ht.context(with_server):
                table = ht.init.random_normal((5, 2), name="table")
            fed_ids, fed_labels = (ht.dataloader_op([ht.Dataloader(data, batch)]) for data in (ids, labels))
            error = ht.embedding_lookup_op(table, fed_ids) @ ht.init.random_normal((2, 1), name="weight") - fed_labels
            step = ht.optim.AdaGradOptimizer(0.1, 0.1).minimize(ht.reduce_mean_op(error * error, [0, 1]))
            executor = ht.Executor([step], seed=2, **options)
        for _ in range(3):
            executor.run()
        return executor.comm_mode, executor.state_dict()

    _, local = train("cpu:0", "cpu:0", 4)
    for expected, workers in [("PS", "cpu:0,gpu:0,gpu:1"), ("Hybrid", "gpu:0,gpu:1")]:
        mode, state = train(workers, "cpu:0,gpu:0,gpu:1", 2, bsp=True)
        assert mode == expected
        assert_same_state(state, local, expected)


def dropping_an_executor_flushes_its_cache():
    ids = ht.Variable("ids")
    executor = lookup_trainer(ids, (40, 1), comm_mode="PS", cstable_policy="LRU")
    executor.run(feed_dict={ids: [7 + rank()]})
    servers = executor.ps_comm
    if rank() == 1:
        del executor
    servers.BarrierWorker()
    if rank() == 0:
        assert executor.state_dict()["table"][7:9, 0].tolist() == [1, 1]


def nobody_waits_for_an_executor_that_is_gone():
    for options in [{"bsp": True}, {"staleness": 1}]:
        executor = lookup_trainer(loaded(np.zeros(2), 1), (1, 1), comm_mode="PS", **options)
        for _ in range(2 + 5 * rank()):
            executor.run()
        if rank() == 1:
            assert executor.state_dict()["table"].item() == 2 + 7
        del executor
        ht.get_worker_communicate().BarrierWorker()


def check_in_pairs(folder):
    asynchronous_workers_take_unequal_steps()
    staleness_bounds_the_lead(folder)
    seeds_and_values_are_worker_zeros()
    placements_choose_the_mode()
    dropping_an_executor_flushes_its_cache()
    nobody_waits_for_an_executor_that_is_gone()


def test_two_workers(tmp_path):
    run_job(check_in_pairs, tmp_path, workers=2, servers=2, environment=ON_CPUS)


def test_a_job_of_servers_alone_needs_no_launcher_and_no_mpi(monkeypatch):
    monkeypatch.setenv("HETU_DEVICE_MAP", "cpu")
    worker = """
    weight = ht.init.zeros((1,), name="weight")
    train = ht.optim.SGDOptimizer(1).minimize(-weight * (1 + ht.get_worker_communicate().rank()))
    executor = ht.Executor([train], comm_mode="PS", bsp=True)
    for _ in range(4):
        executor.run()
    print(executor.config.nrank, executor.state_dict()["weight"].tolist(), "libmpi" in open("/proc/self/maps").read())
    try:
        ht.Executor([train], comm_mode="Hybrid")
    except ht.HetuError as error:
        print(error)
    """
    with Cluster(workers=2) as cluster:
        roles = [cluster.add(worker), cluster.add(worker), cluster.server(), cluster.scheduler()]
        cluster.start()
        outputs = [role.succeeds() for role in roles]
    assert all("2 [6.0] False" in output and "cannot all-reduce" in output for output in outputs[:2])
