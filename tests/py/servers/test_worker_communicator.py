"""The classic worker communicator, on real processes. Each job checks many things, since starting one takes a while."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hetu as ht
from jobs import run_job

DENSE, TABLE, VERSIONED = range(3)
CONSTANT, UNIFORM, NORMAL, TRUNCATED = range(4)


def init(id, kind, length, width, how=CONSTANT, a=0, b=0, seed=1):
    rates = (ctypes.c_float * 1)(0.1)
    ht.get_worker_communicate().InitTensor(id, kind, length, width, how, a, b, seed, 0, rates, 1)


def pulled(id, shape, ids=None):
    ps, out = ht.get_worker_communicate(), ht.empty(shape)
    if ids is None:
        ps.Pull(id, out.handle)
    else:
        ps.SparsePull(id, ht.array(ids, data_type=np.asarray(ids).dtype).handle, out.handle)
    ps.Wait(id)
    return out.asnumpy()


def pointer(values):
    return np.array(values, np.int64).ctypes.data_as(ctypes.POINTER(ctypes.c_long))


def integer_pushes(rank, thread):
    random = np.random.default_rng([rank, thread])
    for _ in range(60):
        ids = random.zipf(1.3, 40) % 101
        yield random.integers(-9, 10, (7, 3)), ids, random.integers(-9, 10, (40, 5))


def push_concurrently():
    ps = ht.get_worker_communicate()
    init(0, DENSE, 21, 1)
    init(1, TABLE, 101, 5)

    def push(thread):
        for step, (whole, ids, rows) in enumerate(integer_pushes(ps.rank(), thread)):
            ps.Push(0, ht.array(whole).handle, None)
            ps.SparsePush(1, ht.array(ids).handle, ht.array(rows).handle, None)
            ps.WaitData(ps.PushData(pointer([5]), 1, ht.array([1, 2]).handle, pointer([2])))
            if step % 7 == 0:
                ps.Wait(1)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(push, range(4)))
    ps.BarrierWorker()
    record = ht.empty((2,))
    ps.WaitData(ps.PullData(pointer([5]), 1, record.handle, pointer([2])))
    return ps.rank(), ps.nrank(), pulled(0, (7, 3)), pulled(1, (101, 5)), record.asnumpy()


@pytest.mark.parametrize(("workers", "servers"), [(3, 2), (2, 1)])
def test_concurrent_integer_pushes_add_up_exactly(workers, servers):
    dense, table = np.zeros((7, 3)), np.zeros((101, 5))
    for rank, thread in np.ndindex(workers, 4):
        for whole, ids, rows in integer_pushes(rank, thread):
            dense += whole
            np.add.at(table, ids, rows)
    for rank, value in enumerate(run_job(push_concurrently, workers=workers, servers=servers).values):
        assert value[:2] == (rank, workers)
        for got, expected in zip(value[2:], [dense, table, np.array([1, 2]) * workers * 240], strict=True):
            assert_array_equal(got, expected)


def check_transfers(ps):
    c_int, c_double = ctypes.c_int, ctypes.c_double
    adam = (ctypes.c_float * 4)(0.1, 0.9, 0.99, 1e-7)
    ps.InitTensor(*map(c_int, (3, TABLE, 10, 2, CONSTANT)), c_double(1), c_double(0), ctypes.c_ulonglong(7), 4, adam, 4)
    model, out, rows = np.ones((10, 2)), ht.empty((20,)), ht.empty((2, 2, 2))
    values = np.arange(20.0).reshape(10, 2)

    stream, event = ht.stream.create_stream_handle(ht.cpu()), ht.stream.create_event_handle(ht.cpu())
    late = ht.empty((10, 2))
    late.async_h2d(values, stream, event)
    ps.DDPushPull(c_int(3), late.handle, out.handle, event.handle)
    ps.Wait(3)
    model += values
    assert_array_equal(out.asnumpy(), model.ravel())

    ids = [9, 0, 9]
    ps.SDPushPull(3, ht.array(ids).handle, ht.array(values[:3]).handle, out.handle, None)
    ps.Wait(3)
    np.add.at(model, ids, values[:3])
    assert_array_equal(out.asnumpy(), model.ravel())

    wanted = [[9, 1], [9, 0]]
    before = ps.traffic()
    ps.SSPushPull(3, ht.array(ids).handle, ht.array(values[:3]).handle, ht.array(wanted).handle, rows.handle, None)
    ps.Wait(3)
    after = ps.traffic()
    np.add.at(model, ids, values[:3])
    assert_array_equal(rows.asnumpy(), model[wanted])
    assert (after.rows_pushed - before.rows_pushed, after.rows_pulled - before.rows_pulled) == (2, 3)
    assert after.messages - before.messages <= 3
    assert pulled(3, (0, 2), np.zeros(0)).shape == (0, 2)
    return model


def check_refusals(ps, model):
    row = ht.array([[1, 1], [1, 1]])
    for bad in [10, -1, np.nan]:
        with pytest.raises(IndexError, match="out of range for tensor 3, which has 10 rows"):
            ps.SparsePush(3, ht.array([0, bad]), row, None)
    with pytest.raises(ValueError, match="must have 20 elements"):
        ps.Push(3, row, None)
    with pytest.raises(ValueError, match="must have 20 elements"):
        ps.SDPushPull(3, ht.array([0, 1]), row, row, None)
    with pytest.raises(TypeError, match="NDArray or its handle"):
        ps.Pull(3, np.zeros(20))
    with pytest.raises(ValueError, match="not initialised a tensor 44"):
        ps.Pull(44, row)
    with pytest.raises(ValueError, match="ptype is 3"):
        init(4, 3, 1, 1)
    with pytest.raises(ValueError, match="exists already"):
        init(3, TABLE, 11, 2)
    with pytest.raises(MemoryError):
        init(4, TABLE, 2**40, 2**10)
    assert_array_equal(pulled(3, (10, 2)), model)


def check_files(ps, model, folder):
    ps.SaveParam(3, bytes(folder))
    shards = [np.fromfile(folder / f"3_{shard}.dat", np.float32) for shard in range(3)]
    assert [len(shard) for shard in shards] == [8, 6, 6]
    assert_array_equal(np.concatenate(shards), model.ravel())

    ps.startRecord(ctypes.c_char_p(bytes(folder)))
    ps.Push(3, ht.array(model), None)
    ps.Wait(3)
    ps.getLoads()
    assert re.fullmatch(
        r"tensor 3: \d+ bytes sent, .* 10 rows pushed, 0 rows pulled\n\n", (folder / "loads_0.txt").read_text()
    )
    ps.LoadParam(3, str(folder))
    assert_array_equal(pulled(3, (10, 2)), model)

    ps.Push(3, ht.array(model), None)
    (folder / "3_2.dat").write_bytes(b"short")
    with pytest.raises(OSError, match=r"3_2\.dat"):
        ps.LoadParam(3, folder)
    assert_array_equal(pulled(3, (10, 2)), 2 * model)


def check_records(ps):
    query = ps.PushData(pointer([7, -3, 2**40]), 3, ht.array(np.arange(6)).handle, pointer([1, 2, 3]))
    ps.WaitData(query)
    ps.WaitData(query)
    out = ht.empty((4,))
    ps.WaitData(ps.PullData([2**40, 7], 2, out.handle, [3, 1]))
    assert_array_equal(out.asnumpy(), [3, 4, 5, 0])
    with pytest.raises(IndexError, match="no record 8"):
        ps.WaitData(ps.PullData([8], 1, out, [1]))
    with pytest.raises(ValueError, match="has the length 1, not 2"):
        ps.WaitData(ps.PushData([7], 1, out, [2]))
    with pytest.raises(ValueError, match="4 of the array's elements are left"):
        ps.PullData([7], 1, out, [5])


def check_clearing(ps):
    ps.ClearOnServer(3)
    ps.ClearOnServer(3)
    with pytest.raises(ValueError, match="has no tensor 3"):
        pulled(3, (10, 2))
    ps.Clear(3)
    init(3, DENSE, 2, 1, a=5)
    assert_array_equal(pulled(3, (2,)), [5, 5])


def use_every_method(folder):
    ht.worker_init()
    ht.worker_init()
    ps = ht.get_worker_communicate()
    model = check_transfers(ps)
    check_refusals(ps, model)
    check_files(ps, model, folder)
    check_records(ps)
    check_clearing(ps)
    ht.worker_finish()
    ht.worker_finish()
    with pytest.raises(ht.errors.CommunicationError, match="has finished"):
        ps.BarrierWorker()


def test_every_method(tmp_path):
    run_job(use_every_method, tmp_path, workers=1, servers=3)


def draw_and_spread():
    ps = ht.get_worker_communicate()
    variables = [
        ht.init.random_uniform((1001, 3), -1, 2),
        ht.init.random_normal((1001, 3), 1, 2),
        ht.init.truncated_normal((1001, 3), 1, 2),
    ]
    local = ht.Executor(variables, ctx=ht.cpu(), seed=9).run(convert_to_numpy_ret_vals=True)
    for number, (kind, how, a) in enumerate([(TABLE, UNIFORM, -1), (DENSE, NORMAL, 1), (VERSIONED, TRUNCATED, 1)]):
        init(number, kind, 1001, 3, how, a, 2, seed=9)
        assert_array_equal(pulled(number, (1001, 3)), local[number])

    # One message goes to each server that has any of the ids.
    for hot in [np.arange(4), np.arange(8) * 2, np.arange(8) * 64]:
        before = ps.traffic().messages
        assert_array_equal(pulled(0, (len(hot), 3), hot), local[0][hot])
        assert ps.traffic().messages - before == 2


def test_servers_draw_what_one_process_would_and_share_hot_ids():
    run_job(draw_and_spread, workers=1, servers=2)


def move_large_tensors():
    ps = ht.get_worker_communicate()
    rows = 2**24 + 2**20
    init(0, TABLE, rows, 1)
    values = np.arange(rows, dtype=np.float32) % 1000
    before = ps.traffic().messages
    ps.Push(0, ht.array(values), None)
    assert ps.traffic().messages - before == 2
    assert_array_equal(pulled(0, (rows,)), values)

    ids = np.array([2**24, 2**24 + 1])
    ps.SparsePush(0, ht.array(ids, data_type=np.int64), ht.array([0.25, 0.5]), None)
    assert_array_equal(pulled(0, (2,), ids), values[ids] + [0.25, 0.5])
    with pytest.raises(IndexError, match="too large for f32"):
        ps.SparsePush(0, ht.array(ids), ht.array([0.25, 0.5]), None)

    init(1, TABLE, 17, 2**20)
    ids = np.array([*range(17), 0, 16])
    ps.SparsePush(1, ht.array(ids), ht.array(np.broadcast_to(ids[:, None] + 1, (19, 2**20))), None)
    assert_array_equal(pulled(1, (19, 2**20), ids)[:, ::4099].T, [(ids + 1) * np.bincount(ids)[ids]] * 256)


def test_tensors_over_the_message_limit_are_split_and_large_ids_stay_distinct():
    run_job(move_large_tensors, workers=1, servers=1)
