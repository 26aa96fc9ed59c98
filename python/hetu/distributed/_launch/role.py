"""The program of a scheduler or a server, as `DMLC_ROLE` says."""

import contextlib
import os
from collections.abc import Iterator

from ...errors import HetuError
from .. import _servers


@contextlib.contextmanager
def playing(role: str) -> Iterator[None]:
    """Joins the job, and finishes unless the body fails: the others should then see a fault."""
    getattr(_servers, f"{role}_init")()
    yield
    getattr(_servers, f"{role}_finish")()


if __name__ == "__main__":
    try:
        with playing(os.environ["DMLC_ROLE"]):
            pass
    except HetuError as error:
        raise SystemExit(f"{type(error).__name__}: {error.args[0]}") from None
