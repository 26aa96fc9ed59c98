"""The classic path of the communicators of `hetu.distributed`."""

from ..distributed._communicator import *
