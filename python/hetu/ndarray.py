"""The classic path of `hetu.arrays`."""

from .arrays import *
