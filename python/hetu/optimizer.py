"""Optimizers.

`learning_rate` is a number or a schedule. A dense gradient first becomes g + l2reg * p. An embedding's gradient gets
no l2reg, its repeated rows are summed, and but for momentum only those rows move.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from . import _core
from ._arguments import Number, instance, is_number, number, refuse
from ._gradients import gradients
from ._node import Op, find_topo_sort, handles_of, nodes_of, site_for
from ._variable import PlaceholderOp
from .errors import HetuValueError
from .lr_scheduler import FixedScheduler, Scheduler


class Schedule(Protocol):
    """Anything that gives the current learning rate."""

    def get(self) -> float: ...


LearningRate: TypeAlias = Number | Schedule


class Optimizer:
    """The base of the optimizers. `params` are the variables of the latest `minimize`, and `lr_sched` the schedule."""

    def __init__(self, handle: _core.Optimizer, learning_rate: LearningRate) -> None:
        self.handle = handle
        self.params: list[Op] | None = None
        self.learning_rate = learning_rate

    @property
    def learning_rate(self) -> float:
        """The current rate. Assigning a number or a schedule also affects the training nodes made earlier."""
        return self.lr_sched.get()

    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None:
        schedule: Any = FixedScheduler(number(rate, "learning_rate")) if is_number(rate) else rate
        if not callable(getattr(schedule, "get", None)) or isinstance(schedule, dict):
            refuse(rate, "learning_rate", "a number or a schedule")
        if getattr(type(schedule), "get", None) is Scheduler.get:
            self.handle.set_schedule(schedule.handle)
        else:
            self.handle.set_schedule(_core.CallbackScheduler(lambda: number(schedule.get(), "the schedule's rate")))
        self.lr_sched: Schedule = schedule

    @staticmethod
    def get_var_list(loss: Op | Sequence[Op]) -> list[Op]:
        """The trainable variables that `loss` depends on, depth first."""
        nodes = find_topo_sort(nodes_of(loss, "loss"))
        return [node for node in nodes if isinstance(node, PlaceholderOp) and node.trainable]

    def minimize(self, loss: Op, var_list: Sequence[Op] | None = None) -> "OptimizerOp":
        """The node that trains `var_list`; by default, every trainable variable that a gradient of `loss` reaches."""
        params = [] if var_list is None else nodes_of(var_list, "var_list")
        if not params:
            candidates = self.get_var_list(loss)
            reached = _core.reached_by_gradient(handles_of(nodes_of(loss, "loss")), handles_of(candidates))
            ids = {handle.id for handle in reached}
            params = [variable for variable in candidates if variable.id in ids]
        if not params:
            raise HetuValueError(f"no gradient of {loss!r} reaches a trainable variable")
        grads = gradients(loss, params)
        self.params = params
        return OptimizerOp(grads, self)


class OptimizerOp(Op):
    """The node that moves each of `optimizer.params` against its entry of `grads`. Its value is None."""

    def __init__(self, grads: Sequence[Op], optimizer: Optimizer) -> None:
        self.optimizer = instance(optimizer, Optimizer, "optimizer")
        self.params = nodes_of(optimizer.params, "optimizer.params")
        inputs = nodes_of(grads, "grads")
        site, group = site_for(None)
        super().__init__(
            optimizer.handle.apply_gradients(handles_of(inputs), handles_of(self.params), site), inputs, group
        )


class SGDOptimizer(Optimizer):
    """p -= lr * g."""

    def __init__(self, learning_rate: LearningRate = 0.01, l2reg: Number = 0) -> None:
        super().__init__(_core.SGDOptimizer(0, number(l2reg, "l2reg")), learning_rate)


class MomentumOptimizer(Optimizer):
    """v = momentum * v - lr * g; p += v. With `nesterov`, v = momentum * (v - lr * g); p += v - lr * g."""

    def __init__(
        self, learning_rate: LearningRate = 0.01, momentum: Number = 0.9, nesterov: bool = False, l2reg: Number = 0
    ) -> None:
        handle = _core.MomentumOptimizer(0, number(momentum, "momentum"), bool(nesterov), number(l2reg, "l2reg"))
        super().__init__(handle, learning_rate)


class AdaGradOptimizer(Optimizer):
    """a += g ** 2; p -= lr * g / (sqrt(a) + eps)."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        initial_accumulator_value: Number = 0.0,
        eps: Number = 1e-7,
        l2reg: Number = 0,
    ) -> None:
        initial = number(initial_accumulator_value, "initial_accumulator_value")
        super().__init__(_core.AdaGradOptimizer(0, initial, number(eps, "eps"), number(l2reg, "l2reg")), learning_rate)


class AdamOptimizer(Optimizer):
    """p -= lr * m / (sqrt(v) + epsilon), for the bias-corrected moving averages m of g and v of g ** 2."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        beta1: Number = 0.9,
        beta2: Number = 0.999,
        epsilon: Number = 1e-7,
        l2reg: Number = 0,
    ) -> None:
        betas = number(beta1, "beta1"), number(beta2, "beta2")
        super().__init__(
            _core.AdamOptimizer(0, *betas, number(epsilon, "epsilon"), number(l2reg, "l2reg")), learning_rate
        )
