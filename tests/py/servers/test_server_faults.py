"""How the roles of a job with servers start, wait and fail, with no launcher to step in."""

import os
import signal
import time
from pathlib import Path

import pytest

import hetu as ht
from jobs import ON_CPUS, rank, run_job
from roles_by_hand import Cluster

TIMEOUT = 2
LONGER = 1.5 * TIMEOUT

KEEP_BUSY = """
    ps = table()
    print("joined")
    while True:
        ps.Push(0, ones, None)
        total(ps)
        time.sleep(0.02)
"""


def busy_job(cluster):
    roles = {
        "the scheduler": cluster.scheduler(),
        "server 0": cluster.server(),
        "worker 1": cluster.add(KEEP_BUSY, DMLC_WORKER_ID=1),
        "worker 0": cluster.add(KEEP_BUSY),
    }
    cluster.start()
    for role in roles.values():
        role.wait_for("joined")
    return roles


@pytest.mark.parametrize("victim", ["worker 1", "server 0", "the scheduler"])
@pytest.mark.parametrize("frozen", [False, True], ids=["killed", "frozen"])
def test_a_role_that_is_lost_is_named_and_all_fail(victim, frozen):
    """A process that has died needs no timeout: its connections close."""
    with Cluster(workers=2, HETU_TIMEOUT=TIMEOUT if frozen else 300) as cluster:
        roles = busy_job(cluster)
        lost = roles.pop(victim)
        os.kill(lost.pid, signal.SIGSTOP if frozen else signal.SIGKILL)
        name = f"{victim} at 127.0.0.1:{cluster.port}" if "scheduler" in victim else f"{victim} (pid {lost.pid} on "
        for role in roles.values():
            assert (f"has sent no heartbeat for {TIMEOUT} s" if frozen else " died") in role.fails(name)


@pytest.mark.parametrize("absent", ["worker 1", "server 1"])
def test_a_role_that_never_joins_is_named(absent):
    """The worker's timeout holds for all, as an executor's does."""
    with Cluster(workers=1 + (absent == "worker 1"), servers=1 + (absent == "server 1")) as cluster:
        first = [cluster.scheduler(), cluster.server()]
        worker = cluster.add("ht.worker_init()", HETU_TIMEOUT=TIMEOUT)
        cluster.start(*first)
        first[1].wait_for("a server waits for worker 0")
        cluster.start(worker)
        for role in cluster.roles:
            assert "TimeoutError" in role.fails(f"{absent} did not join within {TIMEOUT} s")
        assert f"the scheduler waits for {absent} to join" in first[0].output()


def test_a_scheduler_that_never_appears_is_named():
    with Cluster(HETU_TIMEOUT=0.5) as cluster:
        cluster.server(), cluster.add("ht.worker_init()")
        cluster.start()
        for role in cluster.roles:
            role.fails(f"the scheduler at 127.0.0.1:{cluster.port} did not appear within 0.5 s")


def test_a_worker_that_raises_fails_one_that_has_finished():
    with Cluster(workers=2) as cluster:
        others = [cluster.scheduler(), cluster.server(), cluster.add("table()")]
        failing = cluster.add("table(); 1 / 0", DMLC_WORKER_ID=0)
        cluster.start()
        failing.fails("ZeroDivisionError")
        for role in others:
            assert "exited with status 1" in role.fails(f"worker 0 (pid {failing.pid}")


def test_a_refused_push_that_nobody_waits_for_fails_the_job():
    with Cluster() as cluster:
        cluster.scheduler(), cluster.server()
        cluster.add("ps = table(); ps.ClearOnServer(0); ps.Push(0, ones, None)")
        cluster.start()
        for role in cluster.roles:
            role.fails("server 0: it has no tensor 0")


def test_a_broken_connection_is_never_made_again():
    """The server here is the test's own, and goes on living. A push that was sent again might be applied twice."""
    wire = pytest.importorskip("server_wire")
    with Cluster() as cluster:
        scheduler = cluster.scheduler()
        worker = cluster.add("table()")
        cluster.start()
        endpoint = f"ipc://@{cluster.socket_name}-server"
        server = cluster.enter_context(wire.zmq.Context.instance().socket(wire.zmq.ROUTER))
        server.bind(endpoint)
        member = wire.Connection(cluster, f"ipc://@{cluster.socket_name}")
        member.send(wire.JOIN, 1, wire.signed(0), 1, 1, 300.0, "a test", endpoint)
        for kind in [wire.HELLO, wire.REQUEST]:
            assert server.poll(60_000) and wire.Reader(server.recv_multipart()[1]).kind == kind
        server.close(linger=0)
        for role in [worker, scheduler]:
            role.fails("server 0 (a test) died, or the connection to it broke")


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def test_idling_finishing_early_and_suspension_are_no_faults():
    with Cluster(workers=2, HETU_TIMEOUT=TIMEOUT) as cluster:
        scheduler, server = cluster.scheduler(), cluster.server()
        early = cluster.add("ps = table(); ps.Push(0, ones, None); ht.worker_finish()", DMLC_WORKER_ID=0)
        late = cluster.add("""
            ps = table()
            ps.BarrierWorker()
            print("idle")
            input()
            for _ in range(5):
                ps.Push(0, ones, None)
            print("total", total(ps))
        """)
        cluster.start()
        late.wait_for("idle")
        before = cpu_ticks(server.pid)
        time.sleep(LONGER)
        assert cpu_ticks(server.pid) - before <= 0.02 * LONGER * os.sysconf("SC_CLK_TCK")
        early.wait_for("worker 0 waits for worker 1 to finish")

        for number, pause in [(signal.SIGSTOP, LONGER), (signal.SIGCONT, 0)]:
            for role in cluster.roles:
                os.kill(role.pid, number)
            time.sleep(pause)
        late.proceed()
        assert "total 96" in late.succeeds()
        for role in [scheduler, server, early]:
            role.succeeds()


@pytest.mark.parametrize(
    ("servers", "options", "cause"),
    [
        (1, "bsp=True", "worker 0 waits for worker 1 to take a step"),
        (2, "staleness=1", "worker 0 waits for worker 1 to take a step"),
        (1, "", "worker 0 waits for worker 1 to reach a barrier"),
        (0, "", "did not reach a barrier"),
    ],
)
def test_a_wait_for_a_stuck_worker_ends_and_names_it(servers, options, cause):
    code = f"""
        ps = ht.get_worker_communicate()
        if {servers}:
            weight = ht.init.zeros((1,))
            update = ht.optim.SGDOptimizer().minimize(weight * weight)
            executor = ht.Executor([update], ctx=ht.cpu(0), comm_mode="PS", {options})
        if ps.rank() == 1:
            input()
        for _ in range(5 if {servers} else 0):
            executor.run()
        ps.BarrierWorker()
    """
    with Cluster(workers=2, servers=servers, HETU_TIMEOUT=TIMEOUT) as cluster:
        cluster.scheduler(), [cluster.server() for _ in range(servers)]
        waiting = cluster.add(code, DMLC_WORKER_ID=0)
        cluster.add(code, DMLC_WORKER_ID=1)
        cluster.start()
        output = waiting.fails(cause)
        assert "HetuTimeoutError" in output and "worker 1" in output


def test_a_worker_that_goes_on_working_is_waited_for_past_the_timeout():
    code = f"""
        ps, end = table(), time.monotonic() + {LONGER}
        while ps.rank() == 1 and time.monotonic() < end:
            total(ps)
            time.sleep(0.05)
        ps.BarrierWorker()
    """
    with Cluster(workers=2, HETU_TIMEOUT=TIMEOUT) as cluster:
        cluster.scheduler(), cluster.server(), cluster.add(code), cluster.add(code)
        cluster.start()
        for role in cluster.roles:
            role.succeeds()


def test_a_job_without_servers_has_ranks_and_a_barrier_but_no_tensors(tmp_path):
    code = f"""
        ps, mark = ht.get_worker_communicate(), {str(tmp_path / "mark")!r}
        if ps.rank() == 1:
            time.sleep(0.2)
            os.mkdir(mark)
        ps.BarrierWorker()
        print("marked", os.path.exists(mark), "of", ps.nrank())
        try:
            table()
        except ValueError as error:
            print(error)
    """
    with Cluster(workers=2, servers=0) as cluster:
        scheduler, workers = cluster.scheduler(), [cluster.add(code), cluster.add(code)]
        cluster.start()
        for output in [worker.succeeds() for worker in workers]:
            assert "marked True of 2" in output and "DMLC_NUM_SERVER is 0" in output
        scheduler.succeeds()


def outlast_the_other_rank():
    servers = ht.get_worker_communicate()
    ht.wrapped_mpi_nccl_init()
    if rank() == 1:
        servers.BarrierWorker()


def test_a_worker_that_exits_finishes_at_the_servers_before_it_waits_for_the_other_ranks():
    run_job(outlast_the_other_rank, workers=2, servers=1, environment=ON_CPUS)


def test_the_bundled_zeromq_is_opened_by_its_path(tmp_path):
    """A search by name would find the decoy here, and under a sanitizer nothing."""
    library = next(word for word in Path("/proc/self/maps").read_text().split() if "/libhetu.so" in word)
    bundled = list(Path(library).parent.glob("libzmq*"))
    if not bundled:
        pytest.skip("this build uses the system's ZeroMQ")
    (tmp_path / bundled[0].name).write_text("no library")
    with Cluster(LD_LIBRARY_PATH=f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', tmp_path)}") as cluster:
        cluster.scheduler(), cluster.server(), cluster.add("table()")
        cluster.start()
        for role in cluster.roles:
            role.succeeds()


def test_roles_start_in_any_order_and_strangers_are_turned_away():
    with Cluster(DMLC_PS_VAN_TYPE="p3") as cluster:
        worker = cluster.add("ps = table(); input(); ps.Push(0, ones, None); print('total', total(ps))")
        server, scheduler = cluster.server(DMLC_PS_VAN_TYPE="ibverbs"), cluster.scheduler()
        extra = cluster.add("ht.worker_init()")
        miscounting = cluster.add("ht.server_init()", DMLC_NUM_SERVER=2)
        cluster.start(worker, server)
        worker.wait_for(f"a worker waits for the scheduler at 127.0.0.1:{cluster.port}")
        cluster.start(scheduler)
        scheduler.wait_for("joined")
        second = cluster.scheduler()
        cluster.start(extra, miscounting, second)
        extra.fails("the job has its 1 workers already")
        miscounting.fails("has 1 workers and 1 servers, not 1 and 2")
        second.fails("Address already in use")
        worker.proceed()
        assert "total 16" in worker.succeeds()
        server.succeeds(), scheduler.succeeds()


def test_workers_that_disagree_are_told_so_and_a_forked_child_changes_nothing():
    code = """
        ps = ht.get_worker_communicate()
        try:
            ps.InitTensor(0, 0, 5 + ps.rank(), 1, 0, 0, 0, 0, 0, [0.1], 1)
        except ht.HetuError as error:
            print(error)
        table()
        if os.fork() == 0:
            try:
                ps.Push(0, ones, None)
            except ht.HetuError as error:
                sys.exit(str(error))
        os.wait()
        print("total", total(ps))
    """
    with Cluster(workers=2) as cluster:
        workers = [cluster.add(code), cluster.add(code)]
        cluster.scheduler(), cluster.server()
        cluster.start()
        for output in [worker.succeeds() for worker in workers]:
            assert "worker 0 has f32[5,1]" in output and "worker 1 has f32[6,1]" in output
            assert "a forked child cannot use the servers" in output and "total 0" in output


def test_ctrl_c_ends_a_wait_and_with_it_the_job():
    with Cluster(workers=2) as cluster:
        roles = busy_job(cluster)
        server = roles.pop("server 0")
        os.kill(server.pid, signal.SIGINT)
        server.fails("KeyboardInterrupt")
        for role in roles.values():
            role.fails("server 0")


def test_bad_variables_are_named():
    cases = {
        "DMLC_NUM_WORKER is not set": {"DMLC_NUM_WORKER": ""},
        'DMLC_NUM_SERVER is "-1"': {"DMLC_NUM_SERVER": "-1"},
        'DMLC_PS_ROOT_PORT is "70000"': {"DMLC_PS_ROOT_PORT": "70000"},
        "HETU_JOB_SECRET must be 64 hex digits": {"HETU_JOB_SECRET": "abc"},
    }
    with Cluster() as cluster:
        role = cluster.add(f"""
            good = dict(os.environ)
            for variables in {list(cases.values())}:
                os.environ.clear()
                os.environ.update(good | variables)
                try:
                    ht.worker_init()
                except ValueError as error:
                    print(error)
        """)
        cluster.start()
        assert [text for text in cases if text not in role.succeeds()] == []
