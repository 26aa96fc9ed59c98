"""The program of a scheduler or a server, as `DMLC_ROLE` says."""

import contextlib
import os
from collections.abc import Iterator

import hetu


@contextlib.contextmanager
def playing(role: str) -> Iterator[None]:
    """Joins the job, and finishes unless the body fails: the others should then see a fault."""
    getattr(hetu, f"{role}_init")()
    yield
    getattr(hetu, f"{role}_finish")()


if __name__ == "__main__":
    try:
        with playing(os.environ["DMLC_ROLE"]):
            pass
    except hetu.HetuError as error:
        raise SystemExit(f"{type(error).__name__}: {error.args[0]}") from None
