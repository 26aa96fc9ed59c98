"""Checkpoints for long runs."""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _core
from .._arguments import PathLike, checked_path, instance, integer
from .._attributes import Guarded
from ._executor import Executor
from ._metadata import Metadata, decode_metadata, encode_metadata
from ._weights import may_save_in_background


def checkpoint_metadata(path: PathLike) -> dict[str, Any]:
    """The metadata of a checkpoint, such as the sizes to build its model with. It reads no tensor."""
    return decode_metadata(_core.checkpoint_metadata(checked_path(path)))


def wait_for_checkpoint() -> None:
    """Waits for a save in the background, and raises its error. So does every later save and load of a checkpoint."""
    _core.wait_for_checkpoint()


class Checkpoints(Guarded):
    """A run's folder of checkpoints, numbered by the count of steps done, of which the last `keep` stay.

    `after_step` saves at the multiples of `every`, with `background` on another thread. Until `close` or the end of a
    `with` block, SIGTERM does not end the process, but makes `after_step` save and return True. With `on_interrupt` so
    does the first Ctrl-C.

    Each full checkpoint is followed by up to `deltas` that have only the rows which have changed. A delta needs the
    files before it, back to a full one, and those stay too.
    """

    def __init__(
        self,
        executor: Executor,
        folder: PathLike,
        *,
        every: int | None = None,
        keep: int = 3,
        deltas: int = 0,
        background: bool = False,
        on_sigterm: bool = True,
        on_interrupt: bool = False,
    ) -> None:
        self._checkpoints = _core.Checkpoints(
            instance(executor, Executor, "the executor")._executor,
            checked_path(folder),
            0 if every is None else integer(every, "every"),
            integer(keep, "keep"),
            may_save_in_background(background),
            [number for number, wanted in ((signal.SIGTERM, on_sigterm), (signal.SIGINT, on_interrupt)) if wanted],
            integer(deltas, "deltas"),
        )

    def resume(self) -> tuple[int, dict[str, Any]]:
        """Loads the newest checkpoint, and returns its step and metadata; `(0, {})` if there is none."""
        step, metadata = self._checkpoints.resume()
        return step, decode_metadata(metadata)

    def save(self, step: int, metadata: Metadata | None = None) -> None:
        """Saves now. A step below the folder's newest is refused, since that would be another run's."""
        self._checkpoints.save(integer(step, "the step"), encode_metadata(metadata))

    def after_step(self, step: int, metadata: Metadata | Callable[[], Metadata] | None = None) -> bool:
        """Call it after each step, with the count of those done. It reads or calls `metadata` only if it saves.

        True means that a signal asks the program to stop, and that the checkpoint is on the disk.
        """
        return self._checkpoints.after_step(
            integer(step, "the step"), lambda: encode_metadata(metadata() if callable(metadata) else metadata)
        )

    @property
    def paths(self) -> dict[int, Path]:
        """The folder's checkpoints by step, the oldest first."""
        return {step: self._checkpoints.path_of(step) for step in self._checkpoints.steps()}

    def close(self) -> None:
        """Waits for a save in the background, and gives the signals back. One that has had no answer then acts."""
        self._checkpoints.close()

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
