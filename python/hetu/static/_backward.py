"""Gradients and updates that respect a program's flags."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _core, ops
from .._arguments import Number, function, instance, listed
from ..errors import HetuValueError
from ..graph._node import Op, find_topo_sort, handles_of, site_for
from ..graph._variable import is_frozen
from ..optimizer import Optimizer, OptimizerOp, ParameterGroup, _training_node
from ._program import (
    Leaf,
    Parameter,
    Role,
    Variable,
    default_main_program,
    rename,
    variable_of,
    variables_named,
    within_program_of,
)

Pairs = list[tuple[Parameter, Variable]]


def _reached(outputs: Sequence[Op], candidates: Sequence[Variable], stops: Sequence[Variable]) -> list[Variable]:
    ids = {node.id for node in _core.reached_up_to(handles_of(outputs), handles_of(candidates), handles_of(stops))}
    return [candidate for candidate in candidates if candidate.id in ids]


def _is_floating(variable: Variable) -> bool:
    known = variable._type()
    return known is None or "float" in known[1].name


def gradients(
    targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None
) -> list[Variable | None]:
    """The gradient of the sum of `targets` for each of `inputs`, or None where none reaches.

    `target_gradients` weight the targets, with None for ones. No gradient reaches or passes a variable that has
    `stop_gradient` or is in `no_grad_set`.
    """
    outputs = variables_named(targets, default_main_program(), "targets")
    if not outputs:
        raise HetuValueError("there are no targets")
    with within_program_of(outputs[0], Role.BACKWARD):
        program = default_main_program()
        wanted = variables_named(inputs, program, "inputs")
        given = [target_gradients] if isinstance(target_gradients, Op) else target_gradients
        weights = [None] * len(outputs) if given is None else listed(given, "target_gradients")
        if len(weights) != len(outputs):
            raise HetuValueError(f"there are {len(outputs)} targets, but {len(weights)} target_gradients")

        upstream = [variable_of(node) for node in find_topo_sort(outputs)]
        blocked = set(variables_named(() if no_grad_set is None else no_grad_set, program, "no_grad_set"))
        blocked |= {variable for variable in upstream if variable.stop_gradient}
        stops = [variable for variable in upstream if variable in blocked and not isinstance(variable, Leaf)]
        stops = [stop for stop in _reached(outputs, stops, stops) if _is_floating(stop)]
        reached = _reached(outputs, [item for item in dict.fromkeys(wanted) if item not in blocked], stops)
        reached = [variable for variable in reached if _is_floating(variable)]
        if not reached:
            return [None] * len(wanted)

        seeds = [
            ops.oneslike_op(output) if weight is None else variable_of(weight, "a target's gradient")
            for output, weight in zip(outputs, weights, strict=True)
        ]
        site, group = site_for(None)
        handles = _core.gradients_up_to(*map(handles_of, (outputs, reached, seeds, stops)), site)  # type: ignore[call-arg, arg-type]
        found = {}
        for variable, handle in zip(reached, handles, strict=True):
            name = f"{variable.name}@GRAD"
            while program.global_block().has_var(name):
                name += "@GRAD" if variable.op and variable.op.role != Role.FORWARD else "_"
            found[variable] = rename(variable_of(Op(handle, [*outputs, *seeds], group)), name)
        return [found.get(variable) for variable in wanted]


def append_backward(
    loss: Op,
    parameter_list: Any = None,
    no_grad_set: Any = None,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    checkpoints: Any = None,
    distop_context: Any = None,
) -> Pairs:
    """Adds the gradients of `loss`, and returns each trainable parameter that gets one, with it.

    Each of `callbacks` is called as `callback(block=, context={gradient's name: parameter's name})`.
    """
    loss = variable_of(loss, "loss")
    if distop_context is not None:
        raise HetuValueError("distop_context must be None: Hetu distributes a graph by its nodes' contexts")
    hooks = [function(item, "a callback") for item in listed(() if callbacks is None else callbacks, "callbacks")]
    with within_program_of(loss, Role.BACKWARD):
        program = default_main_program()
        if checkpoints is not None and variables_named(checkpoints, program, "checkpoints"):
            warnings.warn("Hetu chooses what to recompute by itself: give the Executor a memory_limit", stacklevel=2)
        chosen = (
            program.all_parameters()
            if parameter_list is None
            else variables_named(parameter_list, program, "parameter_list")
        )
        params = [item for item in dict.fromkeys(chosen) if isinstance(item, Parameter) and item.trainable]
        found = zip(params, gradients(loss, params, None, no_grad_set), strict=True)
        pairs = [(param, gradient) for param, gradient in found if gradient is not None]
        for node in find_topo_sort([loss]):
            if not isinstance(variable := variable_of(node), Leaf):
                variable._settled = ("stop_gradient",)
            elif is_frozen(variable) and variable in chosen:
                variable._training.left_out = True
        for param, gradient in pairs:
            for hook in hooks:
                hook(block=program.global_block(), context={gradient.name: param.name})
    return pairs


class Update(OptimizerOp):
    """What `minimize` gives for a static loss. It unpacks as `(training nodes, [(parameter, gradient)])`."""

    nodes: list[OptimizerOp]
    pairs: Pairs

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return iter((self.nodes, self.pairs))


def _groups(params: Sequence[Parameter], given: Sequence[ParameterGroup]) -> list[ParameterGroup]:
    """The given groups, cut down to `params`, and one for each other parameter with settings of its own."""
    groups, known, grouped = [], set(params), set[Variable]()
    for group in given:
        members = [item for item in map(variable_of, group.params) if item in known]
        groups += [ParameterGroup(**{**vars(group), "params": members})] if members else []
        grouped.update(members)
    ungrouped = [param for param in dict.fromkeys(params) if param not in grouped]
    own = [param for param in ungrouped if param.learning_rate != 1 or param.regularizer is not None]
    return groups + [ParameterGroup([param], lr_scale=param.learning_rate, l2reg=param.regularizer) for param in own]


def _check_choice(loss: Variable, var_list: Any, groups: Sequence[ParameterGroup]) -> None:
    """A program's flags may freeze a parameter that is named. Any other that would not be trained is a mistake."""
    chosen = None if var_list is None else variables_named(var_list, default_main_program(), "var_list")
    grouped = [variable_of(param) for group in groups for param in group.params]
    upstream = {node.id for node in find_topo_sort([loss])}
    for variable in [*(chosen or ()), *grouped]:
        if not isinstance(variable, Parameter):
            raise HetuValueError(f'minimize: "{variable.name}" is no parameter, so it cannot be trained')
        if variable.trainable and not variable.stop_gradient and variable.id not in upstream:
            raise HetuValueError(f'minimize: "{loss.name}" does not depend on "{variable.name}". Leave that out')
    if chosen is not None and (extra := sorted(param.name for param in set(grouped) - set(chosen))):
        raise HetuValueError(f'minimize: "{extra[0]}" is in a group, so it must be in var_list too')


@_training_node.register(Variable)
def _minimize(
    loss: Variable,
    optimizer: Optimizer,
    var_list: Any,
    clip_norm: Number | None,
    accumulate: int,
    groups: Sequence[ParameterGroup],
    weight: Op | None,
) -> Update:
    """`Optimizer.minimize`, which adds to the program of `loss`."""
    given = [instance(group, ParameterGroup, "each item of groups") for group in listed(groups, "groups")]
    with within_program_of(loss, Role.BACKWARD):
        _check_choice(loss, var_list, given)
    pairs = append_backward(loss, var_list)
    if not pairs:
        raise HetuValueError(f'no gradient of "{loss.name}" reaches a trainable parameter')
    updates = []
    with within_program_of(loss, Role.OPTIMIZE):
        # Parameters without `need_clip` stay out of the norm, so they have a training node of their own.
        for clipped in (True, False):
            part = [pair for pair in pairs if (pair[0].need_clip or clip_norm is None) == clipped]
            if part:
                optimizer.params = [*(params := [param for param, _ in part])]
                limit, own = clip_norm if clipped else None, _groups(params, given)
                updates.append(Update([gradient for _, gradient in part], optimizer, limit, accumulate, own, weight))
    optimizer.params = [param for param, _ in pairs]
    for param, _ in pairs:
        param._settled = "learning_rate", "regularizer", "need_clip"
    for update in updates:
        update.nodes, update.pairs = [*updates], pairs
    return updates[0]
