"""Runs a job's processes on one host, and ends them all when its standard input closes.

`heturun` starts this file as a script, directly or through SSH or srun, so it imports the standard library alone. Both
directions carry a JSON value a line. The first order describes the processes, and the others are
`["pmi", name, reply]` and `["signal", number, delay]`. Reports are `[kind, name, value]`: "stdout", "stderr" and
"pmi" bring whole lines, as Latin-1, "exit" a status that is negative for a signal, and "terminated" that the agent
itself has had SIGTERM.
"""

import contextlib
import ctypes
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from typing import Any

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
LONGEST_LINE = 1 << 20

prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def report(kind: str, name: str, value: str | int) -> None:
    sys.stdout.write(json.dumps([kind, name, value]) + "\n")
    sys.stdout.flush()


def read_file(path: str) -> str:
    """Empty for what the kernel does not show, or no longer does."""
    with contextlib.suppress(OSError), open(path, encoding="latin-1") as file:
        return file.read()
    return ""


def kill_children() -> None:
    for entry in filter(str.isdigit, os.listdir("/proc")):
        if read_file(f"/proc/{entry}/stat").rpartition(")")[2].split()[1:2] == [str(os.getpid())]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(entry), signal.SIGKILL)


def kill_descendants() -> None:
    """Orphans become this process's children, so it reaches one generation after another."""
    with contextlib.suppress(ChildProcessError):
        while True:
            kill_children()
            os.wait()


def usable_cores() -> list[int]:
    """With the hardware threads of one core side by side, so that ranks do not share it."""

    def first_sibling(core: int) -> int:
        siblings = read_file(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return int(siblings.replace("-", ",").split(",")[0] or core)

    return sorted(sorted(os.sched_getaffinity(0)), key=first_sibling)


class Agent:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.running: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}
        self.pmi: dict[str, socket.socket] = {}
        self.unfinished_lines: dict[int, bytes] = {}

    def start_all(self, order: dict[str, Any]) -> None:
        roles = [process["role"] for process in order["processes"]]
        workers, busy = roles.count("worker"), len(roles) - roles.count("scheduler")
        cores = usable_cores()
        share = len(cores) // max(busy, 1)
        environment = {name: value for name, value in os.environ.items() if not name.startswith(tuple(order["drop"]))}
        environment |= order["environment"]
        # A server's load comes in bursts on several threads, so nothing is bound on its host.
        bind = order["bind"] and share > 0 and workers == busy > 1 and "OMP_NUM_THREADS" not in environment
        for position, process in enumerate(order["processes"]):
            own = cores[position * share : (position + 1) * share] if bind and position < workers else cores
            try:
                self.start(process, order["folder"], environment | process["environment"], own)
            except OSError as error:
                report("stderr", process["name"], ascii(f"Cannot start in {order['folder']}: {error}")[1:-1] + "\n")
                report("exit", process["name"], 127 if isinstance(error, FileNotFoundError) else 126)

    def start(self, process: dict[str, Any], folder: str, environment: dict[str, str], cores: list[int]) -> None:
        def prepare() -> None:
            die_with_parent()
            os.sched_setaffinity(0, cores)
            if not is_worker:  # A batch system may signal all processes, and a last checkpoint needs the servers.
                signal.signal(signal.SIGTERM, signal.SIG_IGN)

        name, is_worker = process["name"], process["role"] == "worker"
        ours, theirs = socket.socketpair()
        with theirs:
            child = subprocess.Popen(
                process["command"],
                cwd=folder,
                env=environment | ({"PMI_FD": str(theirs.fileno())} if is_worker else {}),
                stdin=process.get("stdin", subprocess.DEVNULL),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()] * is_worker,
                start_new_session=True,
                preexec_fn=prepare,
            )
        self.running[child.pid] = name, child
        assert child.stdout and child.stderr
        self.selector.register(child.stdout, selectors.EVENT_READ, ("stdout", name))
        self.selector.register(child.stderr, selectors.EVENT_READ, ("stderr", name))
        if is_worker:
            self.pmi[name] = ours
            self.selector.register(ours, selectors.EVENT_READ, ("pmi", name))

    def obey(self) -> None:
        """On a thread of its own, so that a reader who is slow to take the output cannot keep processes alive."""
        # A connection that breaks may cut the last order short.
        with contextlib.suppress(json.JSONDecodeError, OSError), open(0, closefd=False) as orders:
            for line in orders:
                match json.loads(line):
                    case ["pmi", name, reply]:
                        with contextlib.suppress(OSError):
                            self.pmi[name].sendall(reply.encode("latin-1"))
                    case ["signal", number, delay]:
                        timer = threading.Timer(delay, self.send_signal, [number])
                        timer.daemon = True
                        timer.start()
        kill_children()

    def send_signal(self, number: int) -> None:
        """SIGKILL is for all, and the rest for the workers alone: they may need the servers for a last checkpoint."""
        if number == signal.SIGKILL:
            kill_children()
        for pid, (name, _) in list(self.running.items()):
            if name in self.pmi:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, number)

    def relay(self, key: selectors.SelectorKey) -> None:
        try:
            fresh = os.read(key.fd, LONGEST_LINE)
        except ConnectionResetError:
            fresh = b""
        data = self.unfinished_lines.pop(key.fd, b"") + fresh
        if not fresh:
            self.selector.unregister(key.fileobj)
        elif len(data) < LONGEST_LINE:
            # Progress bars end a line with a carriage return; a last one may yet be followed by a line feed.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            data, self.unfinished_lines[key.fd] = data[:end], data[end:]
        if data:
            report(key.data[0], key.data[1], data.decode("latin-1"))

    def relay_ready(self, timeout: float | None) -> bool:
        ready = self.selector.select(timeout)
        for key, _ in ready:
            if key.data:
                self.relay(key)
            elif signal.SIGTERM in os.read(key.fd, 4096):
                report("terminated", "", 0)
        return bool(ready)

    def reap(self) -> None:
        while self.running:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid in self.running:
                name, child = self.running.pop(pid)
                child.returncode = os.waitstatus_to_exitcode(status)
                self.relay_ready(0)
                report("exit", name, child.returncode)

    def serve(self, order: dict[str, Any]) -> None:
        wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.selector.register(wakeups, selectors.EVENT_READ)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        # A batch system signals this process, and perhaps no other. heturun decides what follows from that.
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self.start_all(order)
        threading.Thread(target=self.obey, daemon=True).start()
        while self.running:
            self.relay_ready(None)
            self.reap()
        kill_descendants()
        while self.relay_ready(0):
            pass


def main() -> None:
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    with open(0, "rb", buffering=0, closefd=False) as orders:
        order = json.loads(orders.readline())
    try:
        Agent().serve(order)
    except BrokenPipeError:
        sys.stdout = sys.stderr  # heturun is gone, and nothing is to be flushed to it.
    finally:
        kill_descendants()


if __name__ == "__main__":
    main()
