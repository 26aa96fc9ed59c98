"""The Executor's options for arithmetic. Users' pickles of them name this module, so it keeps its path."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import _core
from ._arguments import Number, choice, integer, listed, number, text
from .errors import HetuValueError

_HALF_TYPES = {
    "bf16": _core.DType.bfloat16,
    "fp16": _core.DType.float16,
    "bfloat16": _core.DType.bfloat16,
    "float16": _core.DType.float16,
}


@dataclass(frozen=True)
class MixedPrecision:
    """What an Executor's `amp` may be in place of 'bf16' or 'fp16'.

    The loss scale adapts by default for 'fp16' only, and then starts at 2 ** 16. It grows by `incr_ratio` after
    `incr_every_n_steps` runs in a row without an overflow, and shrinks by `decr_ratio`, to 1 at least, after
    `decr_every_n_nan_or_inf` overflows in a row. `custom_black_list` names operators or nodes that stay in float32.
    """

    dtype: str = "fp16"
    init_loss_scaling: Number | None = None
    incr_every_n_steps: int = 2000
    decr_every_n_nan_or_inf: int = 1
    incr_ratio: Number = 2.0
    decr_ratio: Number = 0.5
    use_dynamic_loss_scaling: bool | None = None
    custom_black_list: Sequence[str] = ()


def half_type(name: object, what: str) -> _core.DType:
    return _HALF_TYPES[choice(name, what, _HALF_TYPES)]


def _loss_scaling(amp: MixedPrecision) -> _core.LossScaling:
    decided = _HALF_TYPES[amp.dtype.lower()] == _core.DType.float16 or amp.use_dynamic_loss_scaling is not None
    for name in ("incr_every_n_steps", "decr_every_n_nan_or_inf", "incr_ratio", "decr_ratio"):
        if not decided and getattr(amp, name) != getattr(MixedPrecision, name):
            raise HetuValueError(
                f"{name} is given, but a bf16 loss scale adapts only with use_dynamic_loss_scaling=True"
            )
    return _core.LossScaling(
        None if amp.use_dynamic_loss_scaling is None else bool(amp.use_dynamic_loss_scaling),
        None if amp.init_loss_scaling is None else number(amp.init_loss_scaling, "init_loss_scaling"),
        integer(amp.incr_every_n_steps, "incr_every_n_steps"),
        integer(amp.decr_every_n_nan_or_inf, "decr_every_n_nan_or_inf"),
        number(amp.incr_ratio, "incr_ratio"),
        number(amp.decr_ratio, "decr_ratio"),
    )


def precision_of(amp: object, numerics: object, check_nan: object) -> _core.Precision:
    precision = _core.Precision()
    precision.check_nan = bool(check_nan)
    if numerics is not None:
        choice(numerics, "numerics", ["flex16"])
        precision.numerics = _core.Numerics.FLEX16
    if amp is not None:
        precision.amp = half_type(amp.dtype if isinstance(amp, MixedPrecision) else amp, "amp")
    if isinstance(amp, MixedPrecision):
        precision.loss_scaling = _loss_scaling(amp)
        precision.black_list = [text(name, "a name") for name in listed(amp.custom_black_list, "custom_black_list")]
    precision.validate()
    return precision
