"""The process manager's side of PMI-1, by which the ranks of MPICH and its relatives find each other.

MPICH's own launchers either listen on every interface or lose the ranks' exit codes, and neither starts servers.
"""

import os
from collections.abc import Callable, Sequence


class ProcessManager:
    """A key-value store and a barrier. `send(rank, line)` delivers a reply."""

    def __init__(self, ranks_by_host: Sequence[int], send: Callable[[int, str], None]) -> None:
        self._size = sum(ranks_by_host)
        self._send = send
        self._name = f"hetu_{os.urandom(8).hex()}"
        self._values = {"PMI_process_mapping": _process_mapping(ranks_by_host)}
        self._waiting: set[int] = set()
        self.joined: set[int] = set()

    def awaited(self) -> list[int]:
        """The ranks that keep others waiting: in the barrier, or to join."""
        present = self._waiting or self.joined
        return sorted(set(range(self._size)) - present) if present else []

    def _send_to_all(self, reply: str) -> None:
        for rank in range(self._size):
            self._send(rank, f"cmd={reply}\n")

    def handle(self, rank: int, line: str) -> int | None:
        """Answers a request. Returns an exit code if it is to abort the job."""
        fields = dict(word.partition("=")[::2] for word in line.split())
        match fields:
            case {"cmd": "abort"}:
                return int(fields.get("exitcode", 1))
            case {"cmd": "barrier_in"}:
                self._waiting.add(rank)
                if len(self._waiting) == self._size:
                    self._waiting = set()
                    self._send_to_all("barrier_out rc=0")
                return None
            case {"cmd": "init"}:
                # MPICH makes its files in /dev/shm next, which a rank that was killed while it waited would leave.
                self.joined.add(rank)
                if len(self.joined) == self._size:
                    self._send_to_all("response_to_init pmi_version=1 pmi_subversion=1 rc=0")
                return None
            case {"cmd": "get_maxes"}:
                reply = "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"
            case {"cmd": "get_appnum"}:
                reply = "appnum rc=0 appnum=0"
            case {"cmd": "get_universe_size"}:
                reply = f"universe_size rc=0 size={self._size}"
            case {"cmd": "get_my_kvsname"}:
                reply = f"my_kvsname rc=0 kvsname={self._name}"
            case {"cmd": "put", "key": key, "value": value}:
                self._values[key] = value
                reply = "put_result rc=0"
            case {"cmd": "get", "key": key} if key in self._values:
                reply = f"get_result rc=0 value={self._values[key]}"
            case {"cmd": "get"}:
                reply = "get_result rc=-1 msg=key_not_found"
            case {"cmd": "finalize"}:
                reply = "finalize_ack rc=0"
            case _:
                reply = "error rc=-1 msg=heturun_does_not_offer_this"
        self._send(rank, f"cmd={reply}\n")
        return None


def _process_mapping(ranks_by_host: Sequence[int]) -> str:
    """Blocks of (first host, hosts, ranks on each)."""
    blocks: list[list[int]] = []
    for host, ranks in enumerate(filter(None, ranks_by_host)):
        if blocks and blocks[-1][2] == ranks:
            blocks[-1][1] += 1
        else:
            blocks.append([host, 1, ranks])
    return "(vector," + ",".join("({},{},{})".format(*block) for block in blocks) + ")"
