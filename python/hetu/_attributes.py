"""Assignments that would have no effect raise."""

import difflib
import sys
from collections.abc import Collection
from types import FunctionType
from typing import Any, ClassVar, NoReturn

from .errors import HetuAttributeError


def is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == "hetu"


def is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, float, str, tuple) and repr(old) == repr(new))


def misspelling_of(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is too like to be meant as another."""
    name = name.lower()
    scrambled = [each for each in known if sorted(each) == sorted(name)]
    return next(iter(scrambled + difflib.get_close_matches(name, known, 1, 0.75)), None)


class Guarded:
    """The base of public classes, whose attributes mostly report what an object was made with.

    Code outside Hetu may assign properties, methods, names that start with an underscore, those in `_assignable`, and
    whatever its own subclass adds. Any other assignment, such as one to a misspelt name, raises.
    """

    __slots__ = ()

    _assignable: ClassVar[Collection[str]] = ()  # read anew wherever they are used

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not is_ours(sys._getframe(1).f_globals.get("__name__", "")):
            value = self._checked(name, value)
        type(self)._assign(self, name, value)

    _assign = object.__setattr__

    def _checked(self, name: str, value: Any) -> Any:
        """What to store for a user's assignment."""
        owner = next((kind for kind in type(self).__mro__ if name in vars(kind)), None)
        if name in self._assignable or (owner and isinstance(vars(owner)[name], property | FunctionType)):
            return value
        added = getattr(self, "_added", ())
        if name in added or (owner and not is_ours(owner.__module__)):
            return value
        if owner or name in getattr(self, "__dict__", ()):
            if not is_same(getattr(self, name, None), value):
                self._refuse(name, f"it is fixed when the {type(self).__name__} is made. Make a new one")
        elif is_ours(type(self).__module__) and (advice := self._objection(name)):
            self._refuse(name, f"there is no such attribute. {advice}")
        else:
            object.__setattr__(self, "_added", (*added, name))
        return value

    def _objection(self, name: str) -> str | None:
        """Advice against a new attribute, or None if a program may add it."""
        close = difflib.get_close_matches(name, [known for known in dir(self) if not known.startswith("_")], 1)
        return f"Did you mean {close[0]}?" if close else "Start a name of your own with an underscore"

    def _refuse(self, name: str, reason: str) -> NoReturn:
        raise HetuAttributeError(f"cannot set {type(self).__name__}.{name}: {reason}")
