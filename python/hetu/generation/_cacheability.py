"""Finds out whether a PyTorch model computes the same when it reads a text in pieces, over a key-value cache."""

import bisect
from collections.abc import Callable
from typing import Any

import torch

from .._frontend.errors import UnsupportedError

TOLERANCE = 1e-3  # of the values' spread

# Takes what stands for attention, ids and their positions. Returns the logits after the first id.
Run = Callable[[Callable[..., Any], Any, Any], Any]


def _agree(found: Any, expected: Any) -> bool:
    return bool((found - expected).abs().max() <= TOLERANCE * (expected.max() - expected.min()))


def require_cacheable(run: Run, ids: Any, expected: Any) -> None:
    """Reads the last token by itself, with the keys and values of the others."""
    earlier: list[Any] = []

    def attend(q: Any, k: Any, v: Any, scale: float | None, window: int | None) -> Any:
        if q.shape[2] > 1:
            earlier.append((k, v))
        else:
            k, v = (torch.cat(pair, 2) for pair in zip(earlier.pop(0), (k, v), strict=True))
        ages = torch.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - torch.arange(k.shape[2])
        shown = (ages >= 0) & (ages < (window or k.shape[2]))
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, shown, scale=scale, enable_gqa=True)

    positions = torch.arange(ids.shape[1])[None]
    run(attend, ids[:, :-1], positions[:, :-1])
    if not earlier:
        raise UnsupportedError("it has no attention that transformers lets another stand in for")
    if not _agree(run(attend, ids[:, -1:], positions[:, -1:]), expected):
        raise UnsupportedError("a token depends on earlier ones by more than plain attention and its position")


def steady_context(run: Run, ids: Any, context: int) -> int:
    """The length up to which a token's keys do not depend on how long the text gets. Beyond it, LongRoPE's do."""
    own = ids.shape[1] - 1

    def keys_beside(position: int) -> Any:
        keys = []

        def attend(q: Any, k: Any, v: Any, *_: Any) -> Any:
            keys.append(k[:, :, 0].flatten())
            return v.repeat_interleave(q.shape[1] // v.shape[1], 1)

        run(attend, ids[:, :2], torch.tensor([[own, position]]))
        return torch.cat(keys)

    usual = keys_beside(own)

    def changes(position: int) -> bool:
        return not _agree(keys_beside(position), usual)

    return bisect.bisect_left(range(context), True, own, key=changes) if changes(context - 1) else context


def require_given_positions(graph: torch.fx.Graph) -> None:
    """Takes a trace. Numbers that count the tokens of a call may pick and mask, but not become floats."""
    counting = set()
    for node in graph.nodes:
        name, value = str(node.target), node.meta.get("val")
        if not torch.is_tensor(value):
            continue
        counts = name.startswith("aten.arange") and isinstance(value.shape[0], torch.SymInt)
        if not counts and not (node.args and isinstance(node.args[0], torch.fx.Node) and node.args[0] in counting):
            continue
        if value.is_floating_point():
            raise UnsupportedError("it counts positions by itself, and not by position_ids")
        if value.dtype != torch.bool:
            counting.add(node)
