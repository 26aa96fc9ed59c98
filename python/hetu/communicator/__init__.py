"""The classic path of the communicators and groups of `hetu.distributed`."""

from ..distributed._groups import *
from .mpi_nccl_comm import *
