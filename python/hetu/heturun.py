"""`heturun`, also `python -m hetu.heturun`: runs a command once for each worker of a job."""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Sequence

from .distributed._launch import slurm
from .distributed._launch.cluster import Host, parse_hosts, read_cluster
from .distributed._launch.config import count_argument
from .distributed._launch.plan import Job
from .distributed._launch.supervisor import Supervisor, say
from .errors import HetuError

# Without a terminal nobody could answer a question, and a host that falls silent is given up after a minute.
_SSH_OPTIONS = ["-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=15", "-oServerAliveCountMax=4"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="heturun",
        description="Runs a command once for each worker of a job, and starts its parameter servers.",
        epilog="Example: heturun -n 2 python train.py",
        allow_abbrev=False,
    )
    add, count = parser.add_argument, count_argument
    add("-n", "-np", "--np", "-w", "--workers", dest="workers", type=count, metavar="N", help="the count of workers")
    add("-s", "--servers", type=count, metavar="N", help="the count of parameter servers (default: none)")
    add("-c", "--config", metavar="FILE", help="a YAML file that lists hosts with their workers and servers")
    add("-H", "-host", "--host", dest="hosts", action="append", metavar="HOST[:SLOTS],...", help="the hosts to fill")
    add("-i", "--identify", metavar="KEY", help="the private key for SSH")
    add("--ssh", default="ssh", metavar="COMMAND", help="the SSH client and its options, such as 'ssh -p 2222'")
    add("-x", dest="exports", action="append", default=[], metavar="NAME[=VALUE]", help="a variable for all processes")
    add("--max-restarts", type=count, default=0, metavar="K", help="how often a failed job is started again")
    add("--grace", type=count, metavar="SECONDS", help="the time to stop after SIGTERM (30) or Ctrl-C (5)")
    add("--bind-to", choices=["core", "none"], default="core", help="whether ranks keep to their share of the cores")
    # Open MPI needs these for what heturun does anyway.
    add("--allow-run-as-root", "--oversubscribe", "--tag-output", action="store_true", help=argparse.SUPPRESS)
    add("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    return parser


def _job(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Job:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("no command to run, as in: heturun -n 2 python train.py")
    if command[0].endswith(".py") and not (os.sep in command[0] and os.access(command[0], os.X_OK)):
        command = [sys.executable, *command]
    if options.workers == 0:
        parser.error("a job needs at least one worker")

    slurm.require_one_task()
    if "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        parser.error(
            "RANK and WORLD_SIZE say that each rank of a job runs this command. Leave out heturun, or unset them"
        )
    if options.config is not None:
        if options.workers or options.hosts or options.servers is not None:
            parser.error("the file of -c gives the hosts and the counts, so leave out -n, -s and -H")
        hosts = read_cluster(options.config)
    elif options.hosts:
        hosts = parse_hosts(",".join(options.hosts), options.workers, options.servers or 0)
    elif slurm.in_allocation():
        hosts = slurm.allocated_hosts(options.workers, options.servers or 0)
    elif options.workers:
        hosts = [Host("localhost", options.workers, options.servers or 0, local=True)]
    else:
        parser.error("say how many workers to start: -n N, -H HOSTS or -c FILE")

    exports = {}
    for export in options.exports:
        name, equals, value = export.partition("=")
        if not name:
            parser.error(f"-x {export} names no variable")
        if equals or name in os.environ:
            exports[name] = value if equals else os.environ[name]
        else:
            say(f"-x {name} is ignored, since that variable is not set")

    try:
        ssh = [*(shlex.split(options.ssh) or ["ssh"]), *_SSH_OPTIONS]
    except ValueError as error:
        parser.error(f"--ssh: {error}")
    if options.identify:
        key = os.path.expanduser(options.identify)
        if not os.path.isfile(key):
            parser.error(f"there is no SSH key {key}")
        ssh += ["-i", key]
    return Job(hosts, command, exports, ssh, options.bind_to == "core", options.grace)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the job that the command line describes, and returns its exit code."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        return Supervisor(_job(parser, options), options.max_restarts).run()
    except HetuError as error:
        say(error.args[0])
        return 2
    except BrokenPipeError:
        return 128 + signal.SIGPIPE


if __name__ == "__main__":
    sys.exit(main())
