"""The functions of the runtime's exact integer operator."""

from enum import IntEnum, auto


class Integer(IntEnum):
    """`IntegerFunction` of primitives/integer.h."""

    COMPARE = 0
    FLOOR_DIVIDE = auto()
    MODULO = auto()
    DIVIDE = auto()
    REMAINDER = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    POWER = auto()
    LARGER = auto()
    SMALLER = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
