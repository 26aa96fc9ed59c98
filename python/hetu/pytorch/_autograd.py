"""What a module tells autograd. An exported graph would lose it, so it is written out, or refused."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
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


def _forward_alone(kind: Any, args: Sequence[Any]) -> Any:
    takes_context = kind.setup_context is torch.autograd.Function.setup_context
    return kind.forward(*[mock.MagicMock()][:takes_context], *args)


def _has_the_usual_gradient(kind: Any, example: Sequence[Any], scale: float) -> bool:
    def draw(like: Any) -> Any:
        shape = [size if isinstance(size, int) else size.node.hint for size in like.shape]
        return (torch.randn(shape, dtype=like.dtype, generator=generator) * scale).requires_grad_()

    generator = torch.Generator().manual_seed(0)
    args = [draw(arg) if torch.is_tensor(arg) else arg for arg in example]
    results = [_pytree.tree_leaves(result) for result in (kind.apply(*args), _forward_alone(kind, args))]
    seeds = [draw(result).detach() * scale**4 for result in results[0]]
    own, usual = (torch.autograd.grad(each, list(filter(torch.is_tensor, args)), seeds) for each in results)
    return all(bool((a - b).abs().max() <= 1e-4 * b.abs().max()) for a, b in zip(own, usual, strict=True))


def require_usual_gradients(calls: Mapping[Any, Sequence[Any]]) -> None:
    """These functions were traced without their `backward`. Most have one only to save memory, as a trial shows."""
    for (kind, _), example in calls.items():
        agrees = False
        with contextlib.suppress(Exception), torch.enable_grad():
            agrees = all(_has_the_usual_gradient(kind, example, scale) for scale in (0.1, 1, 10))
        if not agrees:
            _refuse(f"The autograd.Function {kind.__name__}")


@contextlib.contextmanager
def explicit_gradients(module: Any, calls: dict[Any, Sequence[Any]]) -> Iterator[None]:
    """While `module` is traced. `calls` gets the arguments of each kind of `autograd.Function`."""
    for path, part in module.named_modules():
        if part._backward_hooks or part._backward_pre_hooks:
            _refuse(f'The backward hook of "{path or type(part).__name__}"')
    base = torch.autograd.function._SingleLevelFunction

    def apply(kind: Any, *args: Any) -> Any:
        if kind is CheckpointFunction:
            return args[0](*args[2:])
        if torch.is_grad_enabled():
            calls[kind, repr([arg for arg in args if not torch.is_tensor(arg)])] = args
        return _forward_alone(kind, args)

    # A program may hold `Function.apply` already, but that looks up the base class's at each call.
    with mock.patch.object(base, "apply", classmethod(apply), create=True), _DetachWithoutGrad():
        yield
