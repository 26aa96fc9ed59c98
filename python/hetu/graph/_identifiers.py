"""What the user's program calls a value that is being made. It tells variables with equal names apart in a load."""

import dis
import functools
import itertools
import sys
from dataclasses import dataclass
from types import CodeType, FrameType

from .._caller import is_ours

_MOST_FRAMES = 16
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_ENDS = ("JUMP", "FOR_ITER", "RETURN", "YIELD", "RAISE")


@dataclass(frozen=True)
class _LoopVariable:
    """That of a dict comprehension, whose value is taken for the key."""

    name: str


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


@functools.lru_cache(maxsize=1024)
def _target(code: CodeType, offset: int) -> str | _LoopVariable | None:
    """The name, attribute or key that gets the result of the call at `offset`, or what is made of it."""
    above = 0  # the count of items over that result on the interpreter's stack
    loop = None
    for before, each in itertools.pairwise(_instructions(code)):
        if each.offset <= offset:
            if before.opname == "FOR_ITER" and each.opname.startswith(_STORES):
                loop = _LoopVariable(each.argval[0] if isinstance(each.argval, tuple) else each.argval)
            continue
        constant = before.argval if before.opname == "LOAD_CONST" else None
        name = each.opname
        if name.startswith(_STORES):
            # One instruction may store two.
            targets = each.argval[: name.count("STORE")] if isinstance(each.argval, tuple) else [each.argval]
            if above < len(targets):
                return str(targets[above])
        if name == "STORE_ATTR" and above == 1:
            return str(each.argval)
        if name == "STORE_SUBSCR" and above == 2:
            return constant if isinstance(constant, str) else None
        if name == "BUILD_CONST_KEY_MAP" and constant and 0 < above <= len(constant):
            return str(constant[-above])
        if name == "MAP_ADD" and above == 0:
            return loop
        if any(end in name for end in _ENDS) or (above == 0 and name in ("POP_TOP", "UNPACK_SEQUENCE")):
            return None
        if name in ("SWAP", "ROT_TWO"):
            other = (each.arg or 2) - 1
            above = {0: other, other: 0}.get(above, above)
        elif name == "ROT_THREE" and above < 3:
            above = (above - 1) % 3
        else:
            above = max(above + dis.stack_effect(each.opcode, each.arg), 0)
    return None


def pending_targets() -> list[str]:
    """The targets of the user's assignments under way: "teacher" and "fc" within `teacher = Net()` and `self.fc = ...`.

    It reads the code, and not the locals if it can, since a look at those keeps their values alive.
    """
    targets: list[object] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(targets) < _MOST_FRAMES:
        if not is_ours(frame):
            target = _target(frame.f_code, frame.f_lasti)
            targets.append(frame.f_locals.get(target.name) if isinstance(target, _LoopVariable) else target)
        frame = frame.f_back
    return [target.encode(errors="replace").decode() for target in targets if isinstance(target, str)]
