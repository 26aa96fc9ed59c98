"""Roles that are started by hand on the two hosts of check_two_hosts.py, which are namespaces that it makes."""

import contextlib

import check_two_hosts
from roles_by_hand import Cluster
from two_hosts import ADDRESSES, CHIEF, SECOND, call

cluster = check_two_hosts.cluster

SECRET = "c4" * 32
WORKER = "ps = table(); print('joined'); input(); ps.Push(0, ones, None); print('total', total(ps))"


@contextlib.contextmanager
def job_on(hosts, **variables):
    """The worker is alone on the second host."""
    with Cluster(DMLC_PS_ROOT_URI=CHIEF, **variables) as job:
        job.scheduler(prefix=hosts.on(CHIEF)), job.server(prefix=hosts.on(CHIEF))
        worker = job.add(WORKER, prefix=hosts.on(SECOND))
        job.start()
        yield job, worker


def test_going_without_a_secret_takes_an_explicit_setting(cluster):
    with job_on(cluster, HETU_TIMEOUT=2) as (job, worker):
        worker.fails("Give every role the same HETU_JOB_SECRET")
        job.roles[0].fails("Roles on other hosts can join only if all have a HETU_JOB_SECRET")
    with job_on(cluster, HETU_PS_INSECURE=1, DMLC_INTERFACE="wire") as (job, worker):
        worker.proceed()
        assert "total 16" in worker.succeeds()


def test_a_chief_that_resolves_its_name_to_loopback_is_reached(cluster, tmp_path):
    (tmp_path / "hosts").write_text(f"127.0.1.1 {CHIEF}\n")
    call(*cluster.on(CHIEF), "mount", "--bind", tmp_path / "hosts", "/etc/hosts")
    try:
        with job_on(cluster, HETU_JOB_SECRET=SECRET) as (_, worker):
            worker.proceed()
            assert "total 16" in worker.succeeds()
    finally:
        call(*cluster.on(CHIEF), "umount", "/etc/hosts")


def test_a_route_that_fails_only_for_a_server_is_noticed(cluster):
    with job_on(cluster, HETU_JOB_SECRET=SECRET, HETU_TIMEOUT=3) as (job, worker):
        worker.wait_for("joined")
        places = [line.split()[3] for line in call(*cluster.on(CHIEF), "ss", "-Hltn").splitlines()]
        (place,) = set(places) - {f"{ADDRESSES[CHIEF]}:{port}" for port in (22, job.port)}
        rule = ["sport", place.split(":")[1], "blackhole"]
        call("ip", "-n", cluster.namespaces[CHIEF], "rule", "add", *rule)
        job.callback(call, "ip", "-n", cluster.namespaces[CHIEF], "rule", "delete", *rule)
        worker.proceed()
        for role in job.roles:
            assert "the connection to it broke" in role.fails("server 0")
