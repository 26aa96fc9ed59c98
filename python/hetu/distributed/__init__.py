"""The processes of a job: communicators, groups by name, and the roles of a job with parameter servers."""

from ._communicator import *
from ._groups import *
from ._servers import *
