"""The moving average of parameters."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .. import ops
from .._arguments import Number, number
from .._attributes import Guarded
from ..arrays._tensors import Array
from ..errors import HetuValueError
from ..graph._node import Op
from . import unique_name
from ._executor import Executor
from ._program import Role, Variable, building, default_main_program, variable_of
from ._variables import create_global_var


class ExponentialMovingAverage(Guarded):
    """Keeps E = d * E + (1 - d) * parameter, from E = 0, for the parameters so far that have `do_model_average`.

    d is `decay`, or min(decay, (1 + s) / (10 + s)) if `thres_steps` is a variable s.
    """

    def __init__(self, decay: Number = 0.999, thres_steps: Op | None = None, name: str | None = None) -> None:
        self._limit = number(decay, "decay")
        if not 0 <= self._limit <= 1:
            raise HetuValueError(f"decay is {decay}, but must be from 0 to 1")
        self._threshold = None if thres_steps is None else variable_of(thres_steps, "thres_steps")

        def state(stem: str, shape: tuple[int, ...], value: float, dtype: object) -> Variable:
            return create_global_var(shape, value, dtype, True, name=unique_name.generate(f"{name or ''}{stem}"))

        self._steps, self._decay = (
            state("ema.steps", (1,), 0, "float64"),
            state("ema.decay", (1,), self._limit, "float64"),
        )
        self._averages = {
            param: state(f"{param.name}.ema", param.shape, 0, "float64" if param.dtype == "float64" else "float32")
            for param in default_main_program().all_parameters()
            if param.do_model_average
        }
        self._backup: dict[Variable, Array] = {}

    def update(self) -> None:
        """Adds the averaging to each run of the main program. Call it after `minimize`."""
        with building(role=Role.OPTIMIZE):
            ops.assign_op(self._steps, self._steps + 1)
            if self._threshold is not None:
                steps = self._threshold.astype("float64")
                ops.assign_op(self._decay, ops.clamp_op((1 + steps) / (10 + steps), max=self._limit))
            for param, average in self._averages.items():
                kept, taken = (ops.cast_op(share, average.dtype) for share in (self._decay, 1 - self._decay))
                ops.assign_op(average, average * kept + param * taken)

    @contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """Inside `with`, the parameters in the global scope are E / (1 - d ** steps). Before any step they stay."""
        steps, decay = self._steps.get_value().item(), self._decay.get_value().item()
        self._backup = {param: param.get_value() for param in self._averages}
        if (weight := 1 - decay**steps) > 0:
            for param, average in self._averages.items():
                param.set_value(np.asarray(average.get_value() / weight, self._backup[param].dtype))
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        """Gives the parameters the values that they had before the last `apply`."""
        if self._averages and not self._backup:
            raise HetuValueError("there is nothing to restore before the first apply")
        for param, value in self._backup.items():
            param.set_value(value)
