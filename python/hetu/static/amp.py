"""Mixed precision for programs. Weights always stay float32, so O1 and O2 differ only in that O2 can have a guard."""

import dataclasses
import re
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from .. import _core
from .._arguments import Number, choice, instance, listed
from .._attributes import Guarded
from .._precision import MixedPrecision, precision_of
from ..errors import HetuValueError
from ..graph._node import Op
from ..optimizer import Optimizer
from . import unique_name
from ._program import Role, Variable, building, default_main_program, variable_of, within_program_of
from ._variables import create_global_var

_WHITE = {name for name in _core.operator_names() if _core.properties_of(name).multiplies}
_BLACK = {name for name in _core.operator_names() if _core.properties_of(name).needs_range}
_PADDLE_NAMES = {
    "matmul_v2": ["matmul", "batch_matmul", "dot", "linear"],
    "mean": ["reduce_mean"],
    "layer_norm": ["layer_normalization"],
    "batch_norm": ["batch_normalization"],
    "softmax_with_cross_entropy": ["softmaxcrossentropy", "softmaxcrossentropy_sparse"],
    **{f"elementwise_{name}": [name] for name in ("add", "sub", "mul", "div", "pow")},
}


def _operators(names: Iterable[str] | None, what: str) -> set[str]:
    found = {own for name in listed(names or (), what) for own in _PADDLE_NAMES.get(name, [name])}
    if unknown := found - set(_core.operator_names()):
        warnings.warn(f"{what} names {', '.join(sorted(unknown))}, but Hetu has no such operators", stacklevel=3)
    return found


class AutoMixedPrecisionLists(Guarded):
    """Moves operators, by Hetu's names or Paddle's common ones, or single variables on or off the float32 list."""

    _assignable = ("white_list", "black_list", "black_varnames")

    def __init__(
        self,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        custom_black_varnames: Iterable[str] | None = None,
        dtype: str = "float16",
    ) -> None:
        white, black = (
            _operators(custom_white_list, "custom_white_list"),
            _operators(custom_black_list, "custom_black_list"),
        )
        if both := white & black:
            raise HetuValueError(f"{', '.join(sorted(both))} cannot be on both lists")
        self.white_list, self.black_list = (_WHITE | white) - black, (_BLACK | black) - white
        self.black_varnames = set(listed(custom_black_varnames or (), "custom_black_varnames"))


CustomOpLists = AutoMixedPrecisionLists


def fp16_guard() -> AbstractContextManager[None]:
    """Under `use_amp_guard`, only the operators that are made inside `with` compute in half width."""
    return building({"amp_guard": True})


class OptimizerWithMixedPrecision(Guarded):
    """An optimizer whose `minimize` also sets the precision of the program's runs."""

    def __init__(
        self, optimizer: Optimizer, lists: AutoMixedPrecisionLists, level: str, precision: MixedPrecision, guarded: bool
    ) -> None:
        self.optimizer, self._lists, self._level, self._precision = optimizer, lists, level, precision
        self._guarded = guarded
        self._scale: Variable | None = None

    def minimize(self, loss: Op, *arguments: Any, **keywords: Any) -> Any:
        """As the optimizer's own."""
        loss = variable_of(loss, "loss")
        update = self.optimizer.minimize(loss, *arguments, **keywords)
        with within_program_of(loss, Role.OPTIMIZE):
            program, lists, name = default_main_program(), self._lists, unique_name.generate("loss_scaling")
            start = 1 if self._level == "O0" else self._precision.init_loss_scaling or 1
            self._scale = create_global_var([1], start, "float32", persistable=True, name=name)
        known = set(_core.operator_names())
        black = known - lists.white_list if self._level == "OD" else known & lists.black_list
        for op in program.global_block().ops:
            unguarded = self._guarded and op.role == Role.FORWARD and "amp_guard" not in op.tags
            if unguarded or lists.black_varnames & {*op.input_arg_names, *op.output_arg_names}:
                # A callback has a name of its own, and always computes in the dtypes that it declares.
                black |= {op.node.handle.name} if re.search(r"Op\d+$", op.node.handle.name) else set()
        if self._level != "O0":
            program._amp = dataclasses.replace(self._precision, custom_black_list=sorted(black)), name
        return update

    def get_loss_scaling(self) -> Variable:
        """The variable that holds the scale of the next run."""
        if self._scale is None:
            raise HetuValueError("there is no loss scale before minimize")
        return self._scale

    def amp_init(self, place: Any, scope: Any = None, test_program: Any = None, use_fp16_test: bool = False) -> None:
        """Needs to cast no weights, since each run rounds the float32 ones where it multiplies them."""
        self.get_loss_scaling()


def decorate(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists | None = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: Number | None = None,
    incr_every_n_steps: int | None = None,
    decr_every_n_nan_or_inf: int | None = None,
    incr_ratio: Number = 2.0,
    decr_ratio: Number | None = None,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
    *,
    use_pure_fp16: bool | None = None,
    use_fp16_guard: bool | None = None,
    use_bf16: bool | None = None,
) -> OptimizerWithMixedPrecision:
    """Makes the programs that `optimizer` trains compute in 'float16' or 'bfloat16'.

    O0 is off, OD rounds only at products and convolutions, and O1 and O2 keep all but the black list in half width.
    With `use_amp_guard`, O2 leaves all outside `fp16_guard` in float32. Weights and their gradients are float32 and
    mixed operands are promoted, whatever `master_weight`, `master_grad` and `use_promote` say.
    The scale's defaults are 2 ** 16, 2000, 1, 2 and 0.5, or with one of the last three keywords, which make the older
    form, 2 ** 15, 1000, 2, 2 and 0.8. It adapts by default for float16 only.
    """
    older = any(flag is not None for flag in (use_pure_fp16, use_fp16_guard, use_bf16))
    dtype = "bfloat16" if use_bf16 else choice(dtype, "dtype", ["float16", "bfloat16"])
    dynamic = dtype == "float16" if use_dynamic_loss_scaling is None else bool(use_dynamic_loss_scaling)
    scale, good, bad, shrink = (2**15, 1000, 2, 0.8) if older else (2**16, 2000, 1, 0.5)
    precision = MixedPrecision(
        dtype,
        (scale if dynamic or dtype == "float16" else 1) if init_loss_scaling is None else init_loss_scaling,
        good if incr_every_n_steps is None else incr_every_n_steps,
        bad if decr_every_n_nan_or_inf is None else decr_every_n_nan_or_inf,
        incr_ratio,
        shrink if decr_ratio is None else decr_ratio,
        dynamic,
    )
    precision_of(precision, None, False)
    lists = (
        AutoMixedPrecisionLists() if amp_lists is None else instance(amp_lists, AutoMixedPrecisionLists, "amp_lists")
    )
    level = "O2" if use_pure_fp16 else choice(level, "level", ["O0", "OD", "O1", "O2"])
    guarded = bool(use_amp_guard or use_fp16_guard)
    if guarded and level != "O2":
        warnings.warn(f"the amp guard has no effect at {level}, only at O2", stacklevel=2)
    if master_weight is not None and not master_weight and level == "O2":
        warnings.warn("master_weight=False has no effect: Hetu's weights stay float32", stacklevel=2)
    return OptimizerWithMixedPrecision(
        instance(optimizer, Optimizer, "optimizer"), lists, level, precision, guarded and level == "O2"
    )
