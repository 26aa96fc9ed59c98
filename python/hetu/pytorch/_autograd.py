"""What a module tells autograd. An exported graph would lose it, so it is written out, or refused."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils.checkpoint import CheckpointFunction

from .._frontend.errors import UnsupportedError

_WRITING = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__set__")


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(
        f"{what} changes the backward pass, which an import cannot follow. Write it with detach(), as in "
        'x + (x.round() - x).detach(), or use torch.compile(backend="hetu")'
    )


class _DetachWithoutGrad(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if function is torch.Tensor.register_hook:
            _refuse("A tensor's hook")
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if torch.is_grad_enabled() or name in ("__get__", "detach"):
            return function(*args, **kwargs)
        kept = int(name in _WRITING or (name.endswith("_") and not name.endswith("__")))
        read = args[kept:], {key: value for key, value in kwargs.items() if key != "out"}
        others, keywords = _pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, read)
        return function(*args[:kept], *others, **kwargs | keywords)


@contextlib.contextmanager
def explicit_gradients(module: Any) -> Iterator[None]:
    """While `module` is traced."""
    for path, part in module.named_modules():
        if part._backward_hooks or part._backward_pre_hooks:
            _refuse(f'The backward hook of "{path or type(part).__name__}"')
    base = torch.autograd.function._SingleLevelFunction

    def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if kind is CheckpointFunction:
            return args[0](*args[2:])
        if torch.is_grad_enabled():
            _refuse(f"The autograd.Function {kind.__name__}")
        return super(base, kind).apply(*args, **kwargs)

    # A program may hold `Function.apply` already, but that looks up the base class's at each call.
    with mock.patch.object(base, "apply", classmethod(apply), create=True), _DetachWithoutGrad():
        yield
