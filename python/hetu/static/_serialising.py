"""Programs as bytes: the graph of a model file, and the names that its nodes have in the program."""

import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from .. import _core
from .._arguments import declared_shape, instance, text
from ..errors import HetuError, HetuOSError, HetuTypeError, HetuValueError
from ._program import (
    Leaf,
    Operator,
    Parameter,
    Program,
    Role,
    Variable,
    ancestors,
    default_main_program,
    state_names,
    variable_of,
    variables_named,
)
from ._strategy import program_of

_FORMAT, _VERSION = "hetu-program", 2
_FLAGS = {
    "persistable": bool,
    "stop_gradient": bool,
    "learning_rate": float,
    "regularizer": float,
    "do_model_average": bool,
    "need_clip": bool,
}
# Paddle's keywords for its own formats and attributes, which Hetu has no use for.
_PADDLE_KEYWORDS = "clip_extra", "legacy_format", "use_binary_format", "pickle_protocol"


def check_keywords(given: Iterable[str], *known: str) -> None:
    """So that a misspelt `program=` does not save another program."""
    if unknown := [name for name in given if name not in (*known, *_PADDLE_KEYWORDS)]:
        raise HetuTypeError(f"there is no keyword {', '.join(unknown)}. It takes {', '.join(known) or 'no others'}")


def _checksum(content: object) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def to_bytes(feeds: Sequence[Variable], fetches: Sequence[Variable], for_test: bool) -> bytes:
    graph = _core.graph_to_text([feed.handle for feed in feeds], [fetch.handle for fetch in fetches])
    known = {node.id: node for node in ancestors(fetches)}

    def described(handle: _core.Node | None) -> dict[str, Any] | None:
        if handle is None or handle.id not in known:
            return None
        variable = variable_of(known[handle.id])
        flags = {
            flag: kind(value) for flag, kind in _FLAGS.items() if (value := getattr(variable, flag, None)) is not None
        }
        role = variable.op.role if variable.op else Role.FORWARD
        states = state_names(variable.op.node if variable.op else variable)
        return {
            "name": variable.name,
            "role": int(role),
            "states": states,
            "parameter": isinstance(variable, Parameter),
            **flags,
        }

    def declared(feed: Variable) -> dict[str, Any]:
        known_type = feed._type()
        return {"name": feed.name, "type": known_type and [known_type[0], known_type[1].name]}

    content = {
        "graph": json.loads(graph.json),
        "records": [described(handle) for handle in graph.nodes],
        "feeds": [declared(feed) for feed in feeds],
        "fetches": [fetch.name for fetch in fetches],
        "for_test": for_test,
    }
    return json.dumps(
        {"format": _FORMAT, "version": _VERSION, "checksum": _checksum(content), "program": content}
    ).encode()


def _program_of(content: dict[str, Any], source: str) -> Program:
    # The feeds come first. Those at which the program was cut have their types only here.
    for record, feed in zip(content["graph"]["records"], content["feeds"], strict=False):
        if feed["type"]:
            record["attributes"] |= {"shape": feed["type"][0] or [1], "dtype": _core.DType[feed["type"][1]].value}
    graph = _core.graph_from_text(json.dumps(content["graph"]), source)
    notes = {node.id: note for node, note in zip(graph.nodes, content["records"], strict=True) if node and note}
    names = {node.id: text(name, "a name") for node, name in zip(graph.outputs, content["fetches"], strict=True)}
    feeds = {node.id: feed for node, feed in zip(graph.inputs, content["feeds"], strict=True)}
    program, made = Program(), dict[int, Variable]()
    for handle in sorted(_core.topological_order([*graph.inputs, *graph.outputs]), key=lambda node: node.id):
        kind, note = handle.operator_name, notes.get(handle.id, {})
        inputs = [made[node.id] for node in handle.inputs]
        is_leaf = kind in ("placeholder", "variable")
        kind_of_variable = (Parameter if note.get("parameter") else Leaf) if is_leaf else Variable
        variable = made[handle.id] = kind_of_variable(handle, [*inputs], None)
        feed = feeds.get(handle.id, {})
        declared = feed.get("type") and (declared_shape(feed["type"][0]), _core.DType[feed["type"][1]])
        name = feed.get("name") or note.get("name") or names.get(handle.id) or handle.name
        program._declare(variable, text(name, "a name"), declared or None)
        for flag in _FLAGS.keys() & note.keys():
            setattr(variable, flag, _FLAGS[flag](note[flag]))
        variable.stop_gradient |= bool(feed)
        if kind == "variable":
            variable.persistable = True
        if not is_leaf:
            if "states" in note:
                states = zip(note["states"], _core.node_states(handle), strict=True)
                vars(variable)["_state_names"] = [text(name, "a name") for name, _ in states]
            role = max([Role(note.get("role", kind == "gradients")), *(item.op.role for item in inputs if item.op)])
            variable.op = Operator(kind, variable, inputs, [variable], role, {}, _core.properties_of(kind).has_effect)
            program.global_block().ops.append(variable.op)
    program._feeds, program._fetches = (
        [made[node.id] for node in graph.inputs],
        [made[node.id] for node in graph.outputs],
    )
    program._for_test = bool(content["for_test"])
    return program


def from_bytes(data: bytes, source: str) -> Program:
    def damaged(why: str) -> HetuOSError:
        return HetuOSError(f"cannot load {source}: {why}")

    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise damaged("it is truncated, or no program of Hetu's. Paddle's own formats cannot be read") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise damaged("it is no program of Hetu's. Paddle's own formats cannot be read")
    if document.get("version") not in (1, _VERSION):
        raise damaged(
            f"its format version is {document.get('version')!r}, but this Hetu reads up to {_VERSION}. Upgrade Hetu"
        )
    if document.get("checksum") != _checksum(document.get("program")):
        raise damaged("it is damaged: its content does not match its checksum")
    try:
        return _program_of(document["program"], source)
    except HetuOSError:
        raise
    except (HetuError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(f"it is damaged: {error!r}") from None


def serialize_program(feed_vars: Any, fetch_vars: Any, **kwargs: Any) -> bytes:
    """The bytes of `normalize_program` of the main program, or of `program=`. Callbacks are an error."""
    check_keywords(kwargs, "program")
    program = program_of(kwargs.get("program"), default_main_program())
    if not program.global_block().ops:
        raise HetuValueError("the program is empty")
    feeds, fetches = (
        variables_named(feed_vars, program, "feed_vars"),
        variables_named(fetch_vars, program, "fetch_vars"),
    )
    used = set(ancestors(fetches))
    for feed in feeds:
        if not any(variable_of(node) is feed for node in used):
            raise HetuValueError(f'"{feed.name}" is to be fed, but none of the fetches needs it')
    return to_bytes(feeds, fetches, for_test=True)


def deserialize_program(data: bytes) -> Program:
    """The program that `serialize_program` or `save` wrote. No code from it runs."""
    return from_bytes(instance(data, bytes, "data"), "the program")


def normalize_program(program: Program, feed_vars: Any, fetch_vars: Any, **kwargs: Any) -> Program:
    """A copy with only what the fetches need, cut at the feeds, in inference mode and without devices.

    Its variables have the same names, and so the same values in a scope. Fetch from it by name.
    """
    check_keywords(kwargs)
    return deserialize_program(serialize_program(feed_vars, fetch_vars, program=instance(program, Program, "program")))
