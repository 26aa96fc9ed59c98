"""Imports a causal language model of transformers, with Hetu's attention in the place of its own.

Every architecture that uses transformers' interfaces for attention and for masks works alike.
"""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from .._arguments import refuse
from .._frontend.errors import UnsupportedError
from .._frontend.values import Value
from ..errors import HetuOSError, ShapeError
from ..graph._node import Ctx
from ..pytorch._module import ImportedModule
from ..pytorch._rules.table import Call, rule
from ..runtime._executor import Executor
from ..runtime._quantization import Exceptions
from ._cacheability import require_cacheable, require_given_positions, steady_context
from ._decoder import Decoder, stop_ids
from ._graph import Attend, DecoderGraph

IMPLEMENTATION = "hetu"
CHECKED_TOKENS = 6
LAYER_TYPES = {"full_attention", "sliding_attention"}
# For a model that names no limit.
USUAL_CONTEXT = 2048

# What stands for attention: on tensors while a module runs, and on nodes while its trace is converted.
_on_tensors: ContextVar[Callable[..., Any]] = ContextVar("on_tensors")
_on_nodes: ContextVar[Attend] = ContextVar("on_nodes")


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


_library = torch.library.Library("hetu", "FRAGMENT")
_library.define("attend(Tensor q, Tensor k, Tensor v, float? scale, int? window) -> Tensor")
_library.impl("attend", lambda q, k, v, *_: q.new_empty(*q.shape[:3], v.shape[3]), "Meta")


@rule("hetu.attend")
def _attend(call: Call, q: Value, k: Value, v: Value, scale: float | None, window: int | None) -> Value:
    sized = [each.reshape(call.shape_of(number)) for number, each in enumerate((q, k, v))]
    return Value(_on_nodes.get()(*(each.op for each in sized), scale, window), q.dtype)


@dataclass
class _CausalMask:
    window: int | None


def _mask(*_: Any, local_size: int | None = None, **options: Any) -> _CausalMask:
    if options.get("use_vmap") or "allow_is_bidirectional_skip" in options:
        raise UnsupportedError("its attention is not causal, or has a mask of its own")
    return _CausalMask(local_size)


def _attention(_: Any, q: Any, k: Any, v: Any, mask: Any, scaling: float | None = None, **options: Any) -> Any:
    if not isinstance(mask, _CausalMask):
        raise UnsupportedError("its attention has a mask or a bias of its own")
    for name, feature in {"softcap": "caps its scores", "s_aux": "has sinks", "position_bias": "has a bias"}.items():
        if options.get(name) is not None:
            raise UnsupportedError(f"its attention {feature}")
    return _on_tensors.get()(q, k, v, scaling, mask.window).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
transformers.AttentionMaskInterface.register(IMPLEMENTATION, _mask)


class _Step(torch.nn.Module):  # type: ignore[misc]
    """The logits at the `wanted` places among some tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, positions: Any, wanted: Any) -> Any:
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0].index_select(1, wanted)):
            given = {"input_ids": ids, "position_ids": positions, "attention_mask": torch.ones_like(ids)}
            return self.model(**given, use_cache=False, return_dict=True).logits


def _pretrained(name_or_folder: Any) -> Any:
    name = os.fspath(name_or_folder)
    if name.startswith((".", os.sep)) and not os.path.isdir(name):
        raise HetuOSError(f"cannot load {name}: there is no such folder")
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto", trust_remote_code=False)
    except ValueError as error:
        raise UnsupportedError(
            f"{name} is no causal language model of transformers: {str(error).splitlines()[0]}"
        ) from None
    except Exception as error:  # Each library that reads a part of the model has errors of its own.
        raise HetuOSError(f"cannot load {name}: {error}") from error


def _own_copy(model: Any) -> Any:
    """Its tensors are new objects, but have the original's memory."""
    tensors = {id(each): torch.nn.Parameter(each.detach(), False) for each in model.parameters()}
    return copy.deepcopy(model, tensors)


def _import(model: Any, weights: str, ctx: Ctx) -> Decoder:
    config = model.config.get_text_config()
    if model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        raise UnsupportedError("it is no decoder with a head for the next token")
    if others := set(getattr(config, "layer_types", None) or ()) - LAYER_TYPES:
        raise UnsupportedError(f"it has layers of the kind {', '.join(sorted(others))}")
    context = getattr(config, "max_position_embeddings", None) or USUAL_CONTEXT
    ids = torch.arange(3, 3 + min(CHECKED_TOKENS, context))[None] * 7 % config.vocab_size
    with torch.no_grad():
        expected = model(input_ids=ids, use_cache=False, return_dict=True).logits[0, -1]
    model.set_attn_implementation(IMPLEMENTATION)
    step = _Step(model)

    def run(attend: Callable[..., Any], tokens: Any, positions: Any) -> Any:
        try:
            with _setting(_on_tensors, attend), torch.no_grad():
                return step(tokens, positions, torch.tensor([0]))[0, 0]
        except (AttributeError, TypeError) as error:
            raise UnsupportedError(f"its code needs more of attention than Hetu's has: {error}") from None

    require_cacheable(run, ids, expected)
    context = steady_context(run, ids, context)

    example = torch.zeros((2, 5), dtype=torch.int64)
    with _setting(_on_tensors, torch.ops.hetu.attend), _setting(_on_nodes, DecoderGraph(weights).attend):
        imported = ImportedModule(step, (example, example, torch.arange(3)), {}, trains=False)
    require_given_positions(imported._in_inference.graph)
    graph = DecoderGraph(weights)
    with _setting(_on_nodes, graph.attend):
        logits = imported(graph.ids, graph.positions, graph.wanted)
    # The head's errors reach the logits undamped, so it keeps 8 bits, as the table of tokens does.
    head = model.get_output_embeddings().weight
    paths = [path for path, each in step.named_parameters(remove_duplicate=False) if each is head]
    exceptions: Exceptions = {imported._variables()[paths[0]]: "int8"} if weights == "int4" else None
    stop = getattr(getattr(model, "generation_config", None) or config, "eos_token_id", None)
    stop_tokens = stop_ids(() if stop is None else stop)
    decoder = graph.finish(logits, Executor([graph.ids], ctx=ctx), context, stop_tokens, exceptions)
    try:
        list(decoder.generate([0], 2, temperature=0, stop=[], seed=0))
    except ShapeError as error:
        raise UnsupportedError("what torch.export traces of it does not hold for a single token") from error
    return decoder


def decoder_of(source: Any, weights: str | None, ctx: Ctx) -> Decoder:
    if isinstance(source, str | os.PathLike):
        model = _pretrained(source)
    elif isinstance(source, torch.nn.Module) and hasattr(source, "get_output_embeddings"):
        model = _own_copy(source)
    else:
        wanted = "a name, a path or a model of transformers (after from_torch, first copy_to that model)"
        refuse(source, "the model", wanted)
    weights = weights or ("bf16" if model.dtype == torch.bfloat16 else "float32")
    try:
        return _import(model.to("cpu", torch.float32).eval(), weights, ctx)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot generate with {type(model).__name__}: {error.args[0]}") from None
