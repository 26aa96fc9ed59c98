"""heturun: what its processes get, what it prints, and how a job ends. Most ranks are shells, which start quickly."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import hetu as ht
from hetu import heturun
from hetu.distributed._launch.cluster import Host, parse_hosts, read_cluster
from hetu.distributed._launch.plan import reserved_port
from jobs import Job, rank, run_job, wait_until

CORES = sorted(os.sched_getaffinity(0))
AWKWARD = ["two words", "$(touch made)", "`touch made`", "; touch made", "'\"\\", "line\nbreak", "", "-n", "naïve"]


def shell(script):
    return ["sh", "-c", script]


def ask(request):
    """A line of shell that sends a request to the process manager, and reads the reply."""
    return f'echo {request} >&$PMI_FD; read -r reply <&$PMI_FD; echo "$reply"'


def surroundings(*arguments):
    return {
        "rank": rank(),
        "arguments": list(arguments),
        "cores": os.sched_getaffinity(0),
        "threads": ht.get_num_threads(),
        "environment": dict(os.environ),
        "input": sys.stdin.read(),
    }


def test_workers_get_their_ranks_and_share_the_cores(tmp_path):
    (tmp_path / "input").write_text("typed")
    environment = {"OMP_NUM_THREADS": None, "PATH": os.defpath, "PASSED": "on", "OMPI_COMM_WORLD_SIZE": 7}
    options = ["--allow-run-as-root", "-np", 2, "-x", "SET=a=b", "-x", "PASSED"]
    with open(tmp_path / "input") as stdin:
        first, second = run_job(
            surroundings, workers=None, options=options, environment=environment, stdin=stdin
        ).values
    assert [(each["rank"], each["input"]) for each in (first, second)] == [(0, "typed"), (1, "")]
    assert first["threads"] == second["threads"] == max(len(CORES) // 2, 1)
    if len(CORES) > 1:
        assert len(first["cores"]) == len(CORES) // 2 and not first["cores"] & second["cores"]
    expected = {"PMI_SIZE": "2", "MPI_LOCALRANKID": "1", "HETU_HOST": "localhost", "SET": "a=b", "PASSED": "on"}
    assert expected.items() <= second["environment"].items()
    assert not {"DMLC_ROLE", "HETU_JOB_SECRET", "OMPI_COMM_WORLD_SIZE"} & second["environment"].keys()


def test_a_thread_count_of_the_users_stands():
    outcome = run_job(shell("echo $OMP_NUM_THREADS; env -u OMP_NUM_THREADS nproc"), environment={"OMP_NUM_THREADS": 3})
    assert outcome.lines(1) == ["3", str(len(CORES))]


def test_lines_stay_whole_and_on_their_streams(tmp_path):
    script = r"""printf 'half'; sleep 0.1; printf ' a line\n'; seq 20000; echo warning >&2; printf '\377 unfinished'"""
    with open(tmp_path / "errors", "w") as errors:
        outcome = run_job(shell(script), workers=3, stderr=errors)
    for each in range(3):
        assert outcome.lines(each) == ["half a line", *map(str, range(1, 20001)), "\ufffd unfinished"]
    assert sorted((tmp_path / "errors").read_text().splitlines()) == [f"[{each}] warning" for each in range(3)]


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("exit 7", 7, "rank 1 exited with code 7"),
        ("kill -KILL $$", 137, "rank 1 was killed by SIGKILL"),
        ("echo cmd=abort exitcode=9 >&$PMI_FD; sleep 100", 9, "rank 1 aborted the job with code 9"),
    ],
)
def test_the_first_failure_ends_the_job(ending, status, words):
    script = f"""
        if [ $PMI_RANK = 1 ]; then sleep 0.2; echo the cause >&2; {ending}; fi
        trap 'echo a consequence >&2; exit 1' TERM; setsid sleep 100 & wait"""
    output = run_job(["bash", "-c", script], workers=3, status=status).output
    assert output.endswith(f"heturun: {words}. Its last words:\n[1] the cause\n")


def test_a_rank_that_leaves_the_others_waiting_is_named():
    script = f"[ $PMI_RANK = 1 ] && exit; {ask('cmd=init')}; {ask('cmd=barrier_in')}"
    assert "rank 1 exited without joining the job" in run_job(["bash", "-c", script], status=1).output


def test_a_rank_that_never_joins_is_named():
    script = "[ $PMI_RANK = 1 ] && sleep 100; echo cmd=init >&$PMI_FD; exit 3"
    assert "while waiting for rank 1 to join" in run_job(["bash", "-c", script], status=3).output


def test_a_missing_program_is_named():
    assert "no-such-program" in run_job("no-such-program", status=127).output


def test_what_a_rank_leaves_running_is_ended():
    assert run_job(shell("setsid sleep 100 & echo done")).lines(1) == ["done"]


@pytest.mark.parametrize(("allowed", "status"), [(2, 0), (1, 5)])
def test_restarts(allowed, status):
    script = "[ $PMI_RANK = 0 ] && exit; echo try $HETU_RESTARTS; [ $HETU_RESTARTS = 2 ] || exit 5"
    outcome = run_job(shell(script), options=["--max-restarts", allowed], status=status)
    assert outcome.lines(1) == [f"try {each}" for each in range(allowed + 1)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_gives_the_workers_time_and_then_ends_them(number):
    script = """
        if [ $PMI_RANK = 0 ]; then trap 'sleep 0.2; echo saved; exit 1' TERM INT; else trap '' TERM INT; fi
        echo ready; sleep 100 & wait"""
    with Job(shell(script), options=["--grace", 2, "--max-restarts", 1]) as job:
        job.wait_for("ready", 2)
        os.killpg(job.process.pid, number)
        assert job.finish(128 + number, deadline=30).lines(0) == ["ready", "saved"]


def test_a_second_ctrl_c_does_not_wait():
    with Job(shell("trap '' INT; echo ready; sleep 100"), options=["--grace", 100]) as job:
        job.wait_for("ready", 2)
        job.process.send_signal(signal.SIGINT)
        job.wait_for("100 s to stop")
        job.process.send_signal(signal.SIGINT)
        job.finish(130, deadline=30)


def test_nothing_outlives_a_killed_heturun():
    with Job(shell("trap '' TERM HUP; setsid sleep 100 & echo ready; sleep 100")) as job:
        job.wait_for("ready", 2)
        os.killpg(job.process.pid, signal.SIGKILL)
        job.finish(-signal.SIGKILL)


def test_processes_that_do_not_end_are_named_and_given_up():
    impatient = "import hetu.heturun; hetu.distributed._launch.supervisor.TIME_TO_DIE = 1; exit(hetu.heturun.main())"
    with Job(
        shell("echo agent $PPID; exec sleep 100"), launcher=[sys.executable, "-c", impatient, "-n", 2, "--grace", 0]
    ) as job:
        job.wait_for("agent", 2)
        os.kill(int(job.output().split()[-1]), signal.SIGSTOP)
        job.process.terminate()
        job.wait_for("rank 0, rank 1 did not end within 1 s")
        assert job.process.wait(30) == 128 + signal.SIGTERM


def test_a_connection_that_breaks_within_an_order_ends_the_hosts_processes(two_hosts, tmp_path):
    (tmp_path / "ssh").write_text("""for last; do :; done; { head -n 1; printf '["sig'; } | sh -c "$last" """)
    run_job(["sleep", 100], workers=None, options=two_hosts, status=137, deadline=30)


def test_a_closed_output_ends_the_job():
    with Job(["yes"], stdout=subprocess.PIPE) as job:
        assert job.process.stdout.readline().endswith(b"] y\n")
        job.process.stdout.close()
        job.finish(128 + signal.SIGPIPE)


def join_and_die():
    """Prints this process's internet sockets and MPICH's shared memory."""
    world = ht.wrapped_mpi_nccl_init()
    world.barrier()
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    inodes = {line.split()[9] for table in tables if table.exists() for line in table.read_text().splitlines()}
    sockets = [
        each.name for each in Path("/proc/self/fd").iterdir() if each.exists() and str(each.stat().st_ino) in inodes
    ]
    shared = {word for word in Path("/proc/self/maps").read_text().split() if word.startswith("/dev/shm/mpich")}
    print(json.dumps([sockets, list(shared)]))
    world.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def test_mpi_on_one_host_opens_no_port_and_leaves_no_shared_memory():
    sockets, shared = json.loads(run_job(join_and_die, status=137).lines(0)[0])
    assert sockets == [] and shared and not any(map(os.path.exists, shared))


def test_launchers_side_by_side_take_different_ports():
    with reserved_port() as first, reserved_port() as second:
        assert first != second and {first, second} <= set(range(13100, 13200))


# ---------------------------------------------------------------------------------------------------- Several hosts


@pytest.fixture
def two_hosts(tmp_path):
    """The options for two hosts, with a stand-in for SSH that notes its arguments and runs a shell as sshd would."""
    (tmp_path / "key").touch()
    (tmp_path / "ssh").write_text(
        f"""printf '%s\\n' "$@" >{tmp_path}/arguments; for last; do :; done; echo Welcome; cd /
        exec env -i HETU_TEST_JOB="$HETU_TEST_JOB" sh -c "$last" """
    )
    (tmp_path / "cluster.yml").write_text(
        "nodes:\n- {host: far.away.invalid, workers: 2}\n- {host: near.invalid, workers: 1, chief: true}"
    )
    return ["-c", tmp_path / "cluster.yml", "-i", tmp_path / "key", "--ssh", f"sh {tmp_path}/ssh"]


def test_other_hosts_get_text_as_text_and_the_secret_on_no_command_line(two_hosts, tmp_path):
    folder = tmp_path / "a $(folder)"
    folder.mkdir()
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    options = [*two_hosts, "-x", "TEXT=$(touch made)"]
    settings = {"workers": None, "options": options, "environment": {"PRIVATE": 1}, "cwd": folder}
    outcome = run_job([sys.executable, "-Sc", program, *AWKWARD], **settings)
    arguments, folders, variables = zip(*(json.loads(outcome.lines(each)[0]) for each in range(3)), strict=True)
    assert arguments == (AWKWARD,) * 3 and set(folders) == {str(folder)} and not list(folder.iterdir())
    assert [each["HETU_HOST"] for each in variables] == ["near.invalid", "far.away.invalid", "far.away.invalid"]
    assert [each["MPI_LOCALRANKID"] for each in variables] == ["0", "0", "1"]
    assert [("PRIVATE" in each, each["TEXT"]) for each in variables[:2]] == [
        (x, "$(touch made)") for x in (True, False)
    ]
    (secret,) = {each["HETU_JOB_SECRET"] for each in variables}
    to_ssh = (tmp_path / "arguments").read_text()
    assert len(bytes.fromhex(secret)) == 32 and secret not in to_ssh
    assert f"-i\n{tmp_path}/key\n--\nfar.away.invalid\n" in to_ssh
    assert outcome.lines("far.away.invalid") == ["Welcome"]


def test_a_failure_names_its_host(two_hosts):
    outcome = run_job(shell("[ $PMI_RANK = 2 ] && exit 4; sleep 100"), workers=None, options=two_hosts, status=4)
    assert "rank 2 on far.away.invalid exited with code 4" in outcome.output


def test_a_host_that_cannot_be_reached_ends_the_job(two_hosts, tmp_path):
    (tmp_path / "ssh").write_text("echo Permission denied >&2; exit 255")
    output = run_job(["sleep", 100], workers=None, options=two_hosts, status=255).output
    assert "lost the host far.away.invalid" in output and output.endswith("[far.away.invalid] Permission denied\n")


def test_hosts_of_a_file(tmp_path):
    path = tmp_path / "cluster.yml"
    text = "nodes:\r\n- &usual {host: no, workers: '2', servers: 1}\r\n- {<<: *usual, host: 10.10, chief: Yes}\r\n"
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        path.write_text(text, encoding)
        assert read_cluster(path) == [Host("10.10", 2, 1, local=True), Host("no", 2, 1)]


@pytest.mark.parametrize(
    ("text", "workers", "expected"),
    [
        ("a:2,b:3", None, {"a": 2, "b": 3}),
        ("a:2,b:3", 3, {"a": 2, "b": 1}),
        ("a,b,a", None, {"a": 2, "b": 1}),
        ("a,b", 4, {"a": 2, "b": 2}),
    ],
)
def test_hosts_of_a_list(text, workers, expected):
    assert {host.name: host.workers for host in parse_hosts(text, workers, 0)} == expected


def test_this_host_needs_no_ssh():
    outcome = run_job(
        ["echo", "hi"], workers=None, options=["--ssh", "false", "-H", f"localhost,{socket.gethostname()}"]
    )
    assert outcome.lines(1) == ["hi"]


# -------------------------------------------------------------------------------------------------------- Bad input

CHIEF = "nodes:\n  - host: a\n    chief: true\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ("- host: a", 1, "must be a mapping"),
        ("nodes:\n  host: a", 2, "must be a list"),
        ("nodes:\n  - workers: 1", 2, "has no 'host'"),
        ("nodes:\n  - host: a\n    workers: 1", 2, "no host has 'chief: true'"),
        ("nodes:\n  - host: -oProxyCommand=x", 2, "no host name"),
        ("nodes:\n  - host: a;b", 2, "no host name"),
        ("nodes:\n  - host:", 2, "must be text"),
        ("nodes:\n  - host: a\n    chief: maybe", 3, "true or false"),
        ("nodes:\n\t- host: a", 2, "not tabs"),
        (CHIEF, 2, "no host has any 'workers'"),
        (CHIEF + "    worker: 1", 4, "did you mean 'workers'"),
        (CHIEF + "    workers: -1", 4, "whole number"),
        (CHIEF + "    workers: 1.5", 4, "whole number"),
        (CHIEF + "    servers: true", 4, "whole number"),
        (CHIEF + "    workers: 99999999999", 4, "to 4096"),
        (CHIEF + "    workers: !!python/object/apply:os.getpid []", 4, "whole number"),
        (CHIEF + "    host: b", 4, "appears twice"),
        (CHIEF + "   workers: 1", 4, "not valid YAML"),
        (CHIEF + "  - host: a", 4, "already listed on line 2"),
        (CHIEF + "  - host: b\n    chief: true", 5, "line 3 names another"),
        (CHIEF + "extra: 1", 4, "unknown key 'extra'"),
        (CHIEF + "    workers:\xa01\n    servers: 1", 5, "non-breaking space"),
        (CHIEF + "\0", 4, "UTF-8"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(text, line, cause, tmp_path, capfd):
    path = tmp_path / "cluster.yml"
    path.write_text(text)
    assert heturun.main(["-c", str(path), "--ssh", "false", "true"]) == 2
    message = capfd.readouterr().err
    assert message.startswith(f"heturun: {path}, line {line}: ") and cause in message and message.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("true", "how many workers"),
        ("-n 2", "no command"),
        ("-n 0 true", "at least one"),
        ("-n two true", "whole number"),
        ("-n 2 -c cluster.yml true", "leave out -n"),
        ("-c absent.yml true", "cannot read absent.yml"),
        ("-n 3 -H localhost:2 true", "2 slots"),
        ("-H localhost:x true", "HOST[:SLOTS]"),
        ("-n 1 -i absent.key true", "no SSH key"),
    ],
)
def test_bad_arguments(arguments, cause, capfd):
    with contextlib.suppress(SystemExit):
        assert heturun.main(arguments.split()) == 2
    assert cause in capfd.readouterr().err


def test_the_console_script_is_installed():
    script = Path(sys.executable).with_name("heturun")
    if not script.exists():
        pytest.skip("needs the wheel")
    assert run_job(["echo", "hi"], launcher=[script, "-n", 2]).lines(1) == ["hi"]


def test_output_waits_for_a_full_pipe_that_does_not_block():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading, "rb") as pipe, Job(shell("seq 50000"), workers=1, stdout=writing) as job:
        wait_until(lambda: not select.select([], [writing], [], 0)[1])
        with contextlib.suppress(subprocess.TimeoutExpired):  # time to try another write
            job.process.wait(0.5)
        os.close(writing)
        assert len(pipe.read().splitlines()) == 50000
        job.finish()
