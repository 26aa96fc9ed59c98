"""The numbers that the runtime's ONNX operators take as arguments."""

from enum import IntEnum, auto


class Fold(IntEnum):
    """How a reduction, a scan or a scatter joins two elements."""

    SUM = 0
    PRODUCT = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MEAN = auto()
    REPLACE = auto()


class Cell(IntEnum):
    """The step of a recurrent layer."""

    TANH = 0
    RELU = auto()
    GRU = auto()
    GRU_LINEAR_BEFORE_RESET = auto()
    LSTM = auto()


PAD_MODES = ["constant", "edge", "reflect", "wrap"]
REDUCTIONS = ["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"]  # by Fold
SCATTER_REDUCTIONS = ["add", "mul", "max", "min", "mean", "none"]  # by Fold

# The key, in an initializer's metadata, that marks a variable which is not trainable.
FROZEN = "hetu.frozen"
