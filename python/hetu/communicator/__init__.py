"""The processes of a job: communicators, and groups by name."""

from .groups import *
from .mpi_nccl_comm import *
