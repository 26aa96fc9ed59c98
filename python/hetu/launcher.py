"""The classic launcher: forks this host's share of a parameter-server job. `heturun` starts a whole job.

`python -m hetu.launcher FILE [-n SERVERS] [--sched]` runs servers, and the scheduler, for workers started elsewhere.
"""

import argparse
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from ._arguments import checked_path, refuse
from .distributed._launch.agent import die_with_parent
from .distributed._launch.config import Entry, count_argument, read_yaml
from .distributed._launch.role import playing
from .distributed._launch.supervisor import GRACE_AFTER_FAILURE, GRACE_AFTER_SIGTERM, describe_exit
from .errors import HetuError


def _shared_variables(shared: Entry) -> dict[str, str]:
    entries = shared.mapping()
    for name, entry in entries.items():
        if not name or "=" in name:
            entry.refuse(f"{name!r} cannot name an environment variable")
    return {name: entry.text() for name, entry in entries.items()}


def _play(role: str, number: int | None, work: Callable[[], object]) -> None:
    die_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ["DMLC_ROLE"] = role
    if number is not None:
        os.environ[f"DMLC_{role.upper()}_ID"] = str(number)
    with playing(role):
        if role == "worker":
            work()


def _join(processes: list[BaseProcess], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run_roles(counts: dict[str, int], work: Callable[[], object] = lambda: None) -> None:
    fork = multiprocessing.get_context("fork")
    running: list[BaseProcess] = []
    grace = GRACE_AFTER_FAILURE
    try:
        with _exiting_on_sigterm():
            for role, count in counts.items():
                # If other hosts have this role too, the scheduler must number them.
                all_here = os.environ.get(f"DMLC_NUM_{role.upper()}") == str(count)
                for number in range(count):
                    process = fork.Process(target=_play, args=(role, number if all_here else None, work), name=role)
                    process.start()
                    running.append(process)
            while running and not any(each.exitcode for each in running):
                running = [each for each in running if each.exitcode != 0]
                # The timeout is for a process whose own children keep its sentinel open.
                multiprocessing.connection.wait([each.sentinel for each in running], timeout=1 if running else 0)
        failed = next((each for each in running if each.exitcode), None)
    except SystemExit:
        grace = GRACE_AFTER_SIGTERM
        raise
    finally:
        workers = [each for each in running if each.name == "worker"]
        for worker in workers:
            worker.terminate()
        _join(workers, grace)
        for each in running:
            each.kill()
            each.join()
    if failed:
        how, code = describe_exit(failed.exitcode or 0)
        print(f"hetu.launcher: a {failed.name} (process {failed.pid}) {how}", file=sys.stderr)
        sys.exit(code)


def launch(target: Callable[[Any], object], args: Any) -> None:
    """Forks the roles that the YAML file `args.config` lists under `launch`, and runs `target(args)` in each worker.

    The file's `shared` goes into the environment. If a role fails, the others are stopped and this exits with its code.
    """
    if not callable(target):
        refuse(target, "the target", "a function")
    if getattr(args, "config", None) is None:
        refuse(args, "args", "an object whose `config` names the YAML file")
    sections = read_yaml(checked_path(args.config)).mapping(required=["shared", "launch"])
    roles = sections["launch"].mapping(["worker", "server", "scheduler"])
    counts = {role: int(entry.flag()) if role == "scheduler" else entry.count() for role, entry in roles.items()}
    os.environ.update(_shared_variables(sections["shared"]))
    args.num_local_worker = counts.get("worker", 0)
    _run_roles(counts, lambda: target(args))


def main() -> None:
    """Runs the servers that the command line asks for."""
    parser = argparse.ArgumentParser(prog="python -m hetu.launcher", description="Runs parameter servers.")
    parser.add_argument("config", metavar="FILE", help="a YAML file, whose `shared` holds the DMLC_* variables")
    parser.add_argument("-n", type=count_argument, default=1, metavar="SERVERS", help="how many (default: 1)")
    parser.add_argument("--sched", action="store_true", help="run the scheduler too")
    options = parser.parse_args()
    try:
        os.environ.update(_shared_variables(read_yaml(options.config).mapping(required=["shared"])["shared"]))
    except HetuError as error:
        parser.exit(2, f"hetu.launcher: {error.args[0]}\n")
    try:
        _run_roles({"server": options.n, "scheduler": int(options.sched)})
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
