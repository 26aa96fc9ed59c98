"""How the front ends refuse."""

from collections.abc import Iterable

from ..errors import HetuValueError


class UnsupportedError(HetuValueError, NotImplementedError):
    """A model holds what cannot be converted. `problems` names each such operator, attribute or type once."""

    def __init__(self, subject: str, problems: Iterable[str] = ()) -> None:
        self.problems = sorted(set(problems))
        super().__init__(subject + "".join(f"\n  - {problem}" for problem in self.problems))


class Refusal(Exception):
    """What a rule raises for a node that it cannot convert. The walk goes on, to list them all."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Refusal(otherwise)
