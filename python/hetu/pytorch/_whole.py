"""Keeps whole, while a module is traced, the calls that PyTorch would write out for the example's sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}
_DRAWS_AT_LEAST_ZERO = "_hetu_uniform"

_library = torch.library.Library("hetu", "DEF")
_library.define(
    "recurrent(Tensor x, Tensor[] initial, Tensor[] weights, str cell, int layers, int directions, float dropout, "
    "bool batch_first) -> Tensor[]"
)
_library.define("resize(Tensor x, SymInt[] size, str mode) -> Tensor")


def _like_recurrent(
    x: Any, initial: Sequence[Any], weights: Any, cell: str, layers: int, directions: int, *_: Any
) -> Any:
    output = x.new_empty(*x.shape[:2], directions * initial[0].shape[2])
    return [output, *(state.new_empty(state.shape) for state in initial)]


torch.library.register_fake("hetu::recurrent", _like_recurrent, lib=_library)
torch.library.register_fake("hetu::resize", lambda x, size, mode: x.new_empty(*x.shape[:2], *size), lib=_library)


def _recurrent(cell: str, x: Any, initial: Any, weights: Any, biased: Any, *options: Any) -> Any:
    if not isinstance(biased, bool):  # a packed sequence
        return None
    layers, dropout, trains, bidirectional, batch_first = options
    states, directions = list(initial) if cell == "lstm" else [initial], 2 if bidirectional else 1
    if len(weights) != layers * directions * (4 if biased else 2):  # with a projection
        return None
    rate = float(dropout) if trains else 0.0
    return tuple(torch.ops.hetu.recurrent(x, states, weights, cell, layers, directions, rate, batch_first))


def _resize(input: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest", **options: Any) -> Any:
    if input.ndim != 4 or mode not in ("nearest", "bilinear") or options.get("antialias"):
        return None
    if not input.is_floating_point():
        return None
    given = scale_factor if size is None else size
    pair = list(given) if isinstance(given, list | tuple) else [given, given]
    if size is None:
        # With another factor PyTorch does not let the edges of the two images coincide.
        if not all(isinstance(factor, int | float) and factor == int(factor) for factor in pair):
            return None
        pair = [side * int(factor) for side, factor in zip(input.shape[2:], pair, strict=True)]
    return torch.ops.hetu.resize(input, pair, "bilinear_corners" if options.get("align_corners") else mode)


class KeepWhole(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        whole = None
        if function in _CELLS and not kwargs:
            whole = _recurrent(_CELLS[function], *args)
        elif function is torch.nn.functional.interpolate:
            whole = _resize(*args, **kwargs)
        elif function in (torch.Tensor.__lt__, torch.Tensor.lt) and hasattr(args[0], _DRAWS_AT_LEAST_ZERO):
            # Many of transformers' models ask whether to skip a layer even if they never do.
            whole = False if isinstance(args[1], int | float) and args[1] <= 0 and args[0].ndim == 0 else None
        if whole is not None:
            return whole
        result = function(*args, **kwargs)
        if function is torch.rand:
            setattr(result, _DRAWS_AT_LEAST_ZERO, True)
        return result
