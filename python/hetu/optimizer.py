"""Optimizers.

`learning_rate` is a number or a schedule. A dense gradient first becomes g + l2reg * p. An embedding's gradient gets
no l2reg, its repeated rows are summed, and but for momentum only those rows move.
An optimizer has its arguments as attributes, such as `momentum`. `learning_rate` can be assigned at any time, and the
others until the first `minimize`.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, Protocol, TypeAlias, cast

from . import _core
from ._arguments import Number, instance, integer, is_number, listed, number, refuse
from ._attributes import misspelling_of
from ._schedule_state import ScheduleState, is_built_in
from .errors import HetuValueError
from .graph._gradients import gradients
from .graph._node import Op, find_topo_sort, handle_of, handles_of, nodes_of, site_for
from .graph._variable import PlaceholderOp, is_frozen
from .lr_scheduler import FixedScheduler, Scheduler


class Schedule(Protocol):
    """Anything that gives the current learning rate."""

    def get(self) -> float: ...


LearningRate: TypeAlias = Number | Schedule


class _Rate:
    """Owns a schedule for the runtime, where the garbage collector could not see a cycle through it."""

    schedule: Schedule
    state: ScheduleState

    def follow(self, rate: LearningRate) -> _core.Scheduler:
        """Takes `rate`, and gives what the runtime reads it through."""
        schedule: Any = FixedScheduler(number(rate, "learning_rate")) if is_number(rate) else rate
        if not callable(getattr(schedule, "get", None)) or isinstance(schedule, dict):
            refuse(rate, "learning_rate", "a number or a schedule")
        if schedule is not getattr(self, "schedule", None):
            self.schedule, self.state = schedule, ScheduleState(schedule)
        if is_built_in(schedule):
            return cast(_core.Scheduler, schedule.handle)
        owner = weakref.proxy(self)
        return _core.CallbackScheduler(
            lambda: owner.state.rate(),
            lambda: owner.state.save(),
            lambda text: owner.state.load(text),
            getattr(schedule, "handle", None) if isinstance(schedule, Scheduler) else None,
        )


def _optional_number(value: Number | None, name: str) -> float | None:
    return None if value is None else number(value, name)


@dataclass(frozen=True)
class ParameterGroup:
    """Settings that replace an optimizer's for some of the variables that it trains.

    `lr_scale` multiplies the rate, the group's own or the optimizer's. `weight_decay` is AdamW's, with any optimizer.
    """

    params: Sequence[Op]
    learning_rate: LearningRate | None = None
    lr_scale: Number = 1
    weight_decay: Number | None = None
    l2reg: Number | None = None


def _group_handle(group: ParameterGroup, rate: _Rate) -> _core.ParameterGroup:
    return _core.ParameterGroup(
        handles_of(nodes_of(group.params, "a group's params")),
        None if group.learning_rate is None else _core.LearningRate(rate.follow(group.learning_rate)),
        number(group.lr_scale, "lr_scale"),
        _optional_number(group.weight_decay, "weight_decay"),
        _optional_number(group.l2reg, "l2reg"),
    )


def _without_frozen(groups: Sequence[ParameterGroup]) -> Iterator[ParameterGroup]:
    for item in listed(groups, "groups"):
        params = nodes_of(instance(item, ParameterGroup, "each item of groups").params, "a group's params")
        if (kept := [param for param in params if not is_frozen(param)]) or not params:
            yield replace(item, params=kept)


# What other optimizers, `minimize` or other libraries take, and a program would expect to act.
_FOREIGN_SETTINGS = (
    *("lr", "rate", "initial_lr", "base_lr", "schedule", "lr_scheduler", "lr_decay", "lr_scale", "param_groups"),
    *("groups", "defaults", "state", "var_list", "parameters", "handle", "weight_decay", "decay", "wd", "l2"),
    *("momentum", "nesterov", "dampening", "betas", "beta1", "beta2", "eps", "epsilon", "amsgrad", "maximize", "alpha"),
    *("rho", "centered", "initial_accumulator_value", "clip_norm", "clip_value", "grad_clip", "max_grad_norm"),
    *("accumulate", "l2reg", "clipnorm"),
)


class Optimizer:
    """The base of the optimizers."""

    l2reg: float

    def __init__(self, handle: _core.Optimizer, learning_rate: LearningRate) -> None:
        self.handle = handle
        vars(self).update(handle.hyperparameters())
        self._params: list[Op] | None = None
        self._params_are_new = False
        self._rate = _Rate()
        self.learning_rate = learning_rate

    def __setattr__(self, name: str, value: Any) -> None:
        settings = self.handle.hyperparameters() if "handle" in vars(self) else {}
        if name in settings:
            value = bool(value) if name == "nesterov" else number(value, name)
            self.handle.set_hyperparameter(name, value)
        # A subclass of the user's has uses of its own for attributes.
        elif settings and type(self).__module__ == __name__ and not name.startswith("_"):
            names = ["learning_rate", "lr_sched", "params", *settings]
            is_mistaken = name in _FOREIGN_SETTINGS or hasattr(type(self), name) or misspelling_of(name, names)
            if name not in names and is_mistaken:
                known = ", ".join(names)
                raise AttributeError(f"{name} cannot be assigned: the settings of {type(self).__name__} are {known}")
        super().__setattr__(name, value)

    @property
    def params(self) -> list[Op] | None:
        """The variables of the latest `minimize`. Assigned ones are trained by the next `OptimizerOp` or `minimize`."""
        return self._params

    @params.setter
    def params(self, variables: Sequence[Op] | None) -> None:
        self._params = None if variables is None else nodes_of(variables, "params")
        self._params_are_new = variables is not None

    @property
    def learning_rate(self) -> float:
        """The current rate. Assigning a number or a schedule also affects the training nodes made earlier."""
        return self.lr_sched.get()

    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None:
        if is_number(rate):
            self.handle.set_learning_rate(number(rate, "learning_rate"))
            if self.handle.rate_set_by_hand() is not None:
                return
        self.handle.set_schedule(self._rate.follow(rate))

    @property
    def lr_sched(self) -> Schedule:
        """The schedule. Assigning to it is assigning to `learning_rate`."""
        if (by_hand := self.handle.rate_set_by_hand()) is None:
            return self._rate.schedule
        fixed = FixedScheduler(0)
        fixed.handle = by_hand
        return fixed

    @lr_sched.setter
    def lr_sched(self, rate: LearningRate) -> None:
        self.learning_rate = rate

    @staticmethod
    def get_var_list(loss: Op | Sequence[Op]) -> list[Op]:
        """The trainable variables that `loss` depends on, depth first."""
        nodes = find_topo_sort(nodes_of(loss, "loss"))
        return [node for node in nodes if isinstance(node, PlaceholderOp) and node.trainable]

    def minimize(
        self,
        loss: Op,
        var_list: Sequence[Op] | None = None,
        clip_norm: Number | None = None,
        accumulate: int = 1,
        groups: Sequence[ParameterGroup] = (),
        weight: Op | None = None,
    ) -> "OptimizerOp":
        """The node that trains `var_list`; by default, every trainable variable that a gradient of `loss` reaches.

        It passes over frozen variables. Gradients whose global norm is above `clip_norm` are all scaled down to it.
        Every `accumulate` runs make one step, by the mean of their gradients. `groups` give some of the variables
        rates or decay of their own.
        `weight` is the node of one number, such as the batch's count of tokens, by which it counts in the mean over
        runs, replicas and micro-batches. Unequal batches then make the step of one large batch.
        """
        chosen = self._params if var_list is None and self._params_are_new else var_list
        if chosen is not None and not isinstance(chosen, Op | str) and not (chosen := listed(chosen, "var_list")):
            raise HetuValueError("minimize: var_list is empty. Leave it out to train all that the loss reaches")
        before = self._params, self._params_are_new
        try:
            node = _training_node(loss, self, chosen, clip_norm, accumulate, groups, weight)
        except BaseException:
            self._params, self._params_are_new = before
            raise
        self._params_are_new = False
        return node


class OptimizerOp(Op):
    """The node that moves each of `optimizer.params` against its entry of `grads`. Its value is None.

    The other arguments are those of `minimize`.
    """

    def __init__(
        self,
        grads: Sequence[Op],
        optimizer: Optimizer,
        clip_norm: Number | None = None,
        accumulate: int = 1,
        groups: Sequence[ParameterGroup] = (),
        weight: Op | None = None,
    ) -> None:
        self._optimizer = instance(optimizer, Optimizer, "optimizer")
        self._params = nodes_of(optimizer.params, "optimizer.params")
        self._grad_norm: Op | None = None
        inputs = nodes_of(grads, "grads")
        if (frozen := next(filter(is_frozen, self._params), None)) is not None:
            raise HetuValueError(f'"{frozen.name}" is frozen, so it is no trainable variable. Leave it out')
        self._groups = [(item, _Rate()) for item in _without_frozen(groups)]
        options = _core.StepOptions(
            _optional_number(clip_norm, "clip_norm"),
            integer(accumulate, "accumulate"),
            [_group_handle(item, rate) for item, rate in self._groups],
            None if weight is None else handle_of(weight, "weight"),
        )
        site, group = site_for(None)
        handle = optimizer.handle.apply_gradients(handles_of(inputs), handles_of(self.params), options, site)
        super().__init__(handle, inputs if weight is None else [*inputs, weight], group)
        for param in self._params:
            cast(PlaceholderOp, param)._training.trained = True
        optimizer._params_are_new = False

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that made it."""
        return self._optimizer

    @property
    def params(self) -> list[Op]:
        """The variables that it trains."""
        return [*self._params]

    @property
    def grad_norm(self) -> Op:
        """The node of the gradients' global norm before clipping; with `accumulate`, of their mean so far."""
        if self._grad_norm is None:
            site, group = site_for(self.raw_ctx)
            self._grad_norm = Op(_core.gradient_norm(self.handle, site), self.inputs, group)
        return self._grad_norm


@singledispatch
def _training_node(
    loss: Op,
    optimizer: Optimizer,
    var_list: Sequence[Op] | None,
    clip_norm: Number | None,
    accumulate: int,
    groups: Sequence[ParameterGroup],
    weight: Op | None,
) -> OptimizerOp:
    """`Optimizer.minimize`. A front end registers its own for its class of nodes."""
    if var_list is not None:
        candidates = nodes_of(var_list, "var_list")
        params = [param for param in candidates if not is_frozen(param)]
    else:
        candidates = find_topo_sort(nodes_of(loss, "loss"))
        by_id = {variable.id: variable for variable in optimizer.get_var_list(loss)}
        chosen = _core.variables_to_train(handles_of(nodes_of(loss, "loss")), site_for(None)[0])
        params = [by_id[handle.id] for handle in chosen if handle.id in by_id]
    if not params:
        raise HetuValueError("minimize: all of its variables are frozen, so there is no trainable variable")
    grads = gradients(loss, params)
    optimizer.params = params
    node = OptimizerOp(grads, optimizer, clip_norm, accumulate, groups, weight)
    for variable in filter(is_frozen, candidates):
        variable._training.left_out = True
    return node


class SGDOptimizer(Optimizer):
    """p -= lr * g."""

    def __init__(self, learning_rate: LearningRate = 0.01, l2reg: Number = 0) -> None:
        super().__init__(_core.SGDOptimizer(0, number(l2reg, "l2reg")), learning_rate)


class MomentumOptimizer(Optimizer):
    """v = momentum * v - lr * g; p += v. With `nesterov`, v = momentum * (v - lr * g); p += v - lr * g."""

    momentum: float

    def __init__(
        self, learning_rate: LearningRate = 0.01, momentum: Number = 0.9, nesterov: bool = False, l2reg: Number = 0
    ) -> None:
        handle = _core.MomentumOptimizer(0, number(momentum, "momentum"), bool(nesterov), number(l2reg, "l2reg"))
        super().__init__(handle, learning_rate)
        self.nesterov = bool(nesterov)


class AdaGradOptimizer(Optimizer):
    """a += g ** 2; p -= lr * g / (sqrt(a) + eps)."""

    initial_accumulator_value: float
    eps: float
    _native: type[_core.AdaGradOptimizer | _core.RowWiseAdaGradOptimizer] = _core.AdaGradOptimizer

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        initial_accumulator_value: Number = 0.0,
        eps: Number = 1e-7,
        l2reg: Number = 0,
    ) -> None:
        initial = number(initial_accumulator_value, "initial_accumulator_value")
        super().__init__(self._native(0, initial, number(eps, "eps"), number(l2reg, "l2reg")), learning_rate)


class RowWiseAdaGradOptimizer(AdaGradOptimizer):
    """AdaGrad with one accumulator for each row: a += mean(g ** 2) over the row. It suits large embedding tables."""

    _native = _core.RowWiseAdaGradOptimizer


class AdamOptimizer(Optimizer):
    """p -= lr * m / (sqrt(v) + epsilon), for the bias-corrected moving averages m of g and v of g ** 2."""

    beta1: float
    beta2: float
    epsilon: float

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


class AdamWOptimizer(Optimizer):
    """p *= 1 - lr * weight_decay, then Adam's step. Of an embedding, only the rows that move decay."""

    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        beta1: Number = 0.9,
        beta2: Number = 0.999,
        epsilon: Number = 1e-7,
        weight_decay: Number = 0.01,
        l2reg: Number = 0,
    ) -> None:
        betas = number(beta1, "beta1"), number(beta2, "beta2")
        decay = number(weight_decay, "weight_decay"), number(l2reg, "l2reg")
        super().__init__(_core.AdamWOptimizer(0, *betas, number(epsilon, "epsilon"), *decay), learning_rate)
