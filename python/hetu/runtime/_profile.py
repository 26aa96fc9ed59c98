"""Where a run's time goes."""

from .. import _core
from .._arguments import PathLike, checked_path, integer
from .._attributes import Guarded


class Profile(Guarded):
    """The times of the steps that ran within `ht.profile()`. Print it for a table."""

    def __init__(self, handle: _core.Profile) -> None:
        self.handle = handle

    def __enter__(self) -> "Profile":
        return self

    def __exit__(self, *exception: object) -> None:
        self.handle.stop()

    @property
    def rows(self) -> list[_core.ProfileRow]:
        """For each step, the slowest first: `step`, `node`, `stream`, `calls`, `seconds`, `flops` and `bytes`."""
        return self.handle.rows()

    def table(self, limit: int = 30) -> str:
        """The time by primitive, then the `limit` slowest steps with the lines that made them."""
        return self.handle.table(max(integer(limit, "limit"), 0))

    def save(self, path: PathLike) -> None:
        """Writes a trace for Perfetto, with a lane for each stream. It holds the first million calls."""
        self.handle.save(checked_path(path))

    def __str__(self) -> str:
        return self.table()


def profile() -> Profile:
    """Times the steps of every run, on any thread, until the end of its `with` block.

    Meanwhile a GPU launches its kernels one by one.
    """
    return Profile(_core.Profile())
