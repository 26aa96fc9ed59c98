"""Settings of the whole process."""

from .. import _core
from .._arguments import integer, seed_bits

DEFAULT_GRAPH_SEED: int = _core.DEFAULT_GRAPH_SEED


def cuda_available() -> bool:
    """Whether a GPU can be used. `python -m hetu info` says why not."""
    return _core.cuda_available()


def get_num_threads() -> int:
    """The threads of a CPU kernel: at first OMP_NUM_THREADS, else the cores that we may use; 1 after a fork."""
    return _core.num_threads()


def set_num_threads(n: int) -> None:
    """Sets the threads of the CPU kernels of all later runs."""
    _core.set_num_threads(max(-(2**31), min(integer(n, "n"), 2**31 - 1)))


def set_random_seed(n: int) -> None:
    """Sets the seed of the executors that are made later without one of their own."""
    _core.set_random_seed(seed_bits(n))


def get_seed(op_seed: int | None) -> tuple[int, int] | tuple[None, None]:
    """Two seeds below 2**31 for a generator of your own: one from `set_random_seed`, and one from `op_seed`.

    `DEFAULT_GRAPH_SEED` stands in for the first and a new node's id for the second, unless both are missing.
    """
    return _core.get_seed(None if op_seed is None else integer(op_seed, "op_seed")) or (None, None)
