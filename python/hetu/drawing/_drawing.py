"""Turns a graph or a plan into Graphviz's language, and renders that."""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import _core
from .._arguments import PathLike, checked_path, choice, integer
from .._attributes import Guarded
from .._extras import needing
from ..errors import HetuOSError, HetuTimeoutError, HetuValueError
from ..graph._node import Op, find_topo_sort, nodes_of
from ..graph._variable import PlaceholderOp
from ..runtime._executor import Executor
from ._server import DrawingServer

_MANY_BOXES, _MAX_BOXES = 150, 2000
_MAX_SECONDS = 60
_MAX_LINE = 60
_FORMATS = ("svg", "png", "pdf", "dot")
_INPUT, _VARIABLE, _OPERATOR, _RESULT = "#d5ecd4", "#fdeec6", "#e6edf7", "#f6d7d7"
# A step reads: WORK, for OPERATOR "NAME" (FILE:LINE).
_BREAKS = re.compile(r', for \w+ (?=")| (?=\(\S+:\d+\))')
_PAGE = b"""<!doctype html><meta charset="utf-8"><title>Hetu</title>
<p><a href="graph.png">PNG</a> <a href="graph.svg">SVG</a> <a href="graph.dot">DOT</a></p>
<img src="graph.svg" alt="The graph">"""


class _Box(NamedTuple):
    lines: list[str]
    colour: str


def _label(lines: Iterable[str]) -> str:
    """Graphviz gives a meaning to backslashes, character entities, and angle brackets around the whole."""
    shortened = (line if len(line) <= _MAX_LINE else line[: _MAX_LINE - 1] + "…" for line in lines)
    printable = ("".join(letter if letter.isprintable() else "?" for letter in line) for line in shortened)
    return "\\n".join(line.replace("\\", "\\\\").replace("&", "&amp;").replace("<", "&lt;") for line in printable)


class Drawing(Guarded):
    """A picture of a graph or a plan. A notebook shows it inline."""

    def __init__(self, boxes: Sequence[_Box], arrows: Iterable[tuple[int, int]], title: str) -> None:
        with needing("draw", "graphviz"):
            import graphviz

        font = {"fontname": "Helvetica", "fontsize": "10"}
        # Finding the best places and curves takes minutes for a large graph.
        haste = {"nslimit": "2", "mclimit": "0.1", "splines": "line"} if len(boxes) > _MANY_BOXES else {}
        self._size = len(boxes)
        self._graph = graphviz.Digraph(
            "hetu",
            graph_attr=font | haste | {"label": _label([title]), "labelloc": "t", "ranksep": "0.3"},
            node_attr=font | {"shape": "box", "style": "rounded,filled", "color": "#8a94a3", "height": "0.3"},
            edge_attr={"color": "#5c6675", "arrowsize": "0.6"},
        )
        for number, box in enumerate(boxes):
            self._graph.node(str(number), _label(box.lines), fillcolor=box.colour)
        self._graph.edges((str(tail), str(head)) for tail, head in arrows)

    def render(self, format: str = "svg") -> bytes:
        """The picture as 'svg', 'png' or 'pdf', which needs the program `dot`; or its source, as 'dot'."""
        source = str(self._graph.source).encode()
        if (format := choice(format, "the format", _FORMATS)) == "dot":
            return source
        advice = "Draw a part of the graph, or save it as a .dot file"
        if self._size > _MAX_BOXES:
            raise HetuValueError(f"the drawing has {self._size} boxes, but at most {_MAX_BOXES} are laid out. {advice}")
        try:
            # The library's own call of dot has no deadline.
            done = subprocess.run(["dot", f"-T{format}"], input=source, capture_output=True, timeout=_MAX_SECONDS)
        except FileNotFoundError:
            raise HetuOSError("Graphviz's program dot is not on the PATH. Run: apt-get install graphviz") from None
        except subprocess.TimeoutExpired:
            raise HetuTimeoutError(f"Graphviz did not lay the drawing out in {_MAX_SECONDS} s. {advice}") from None
        if done.returncode != 0:
            raise HetuOSError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def save(self, path: PathLike) -> None:
        """Writes the format that the name ends in."""
        target = Path(checked_path(path))
        content = self.render(choice(target.suffix[1:], f"the ending of {target}", _FORMATS))
        try:
            target.write_bytes(content)
        except OSError as error:
            raise HetuOSError(f"cannot save {target}: {error.strerror}") from None

    def serve(self, port: int = 0) -> DrawingServer:
        """Serves it over HTTP to this host alone, by default on any free port."""
        kinds = {"svg": "image/svg+xml", "png": "image/png", "dot": "text/plain; charset=utf-8"}
        pages = {f"/graph.{format}": (kind, self.render(format)) for format, kind in kinds.items()}
        return DrawingServer(pages | {"/": ("text/html", _PAGE)}, integer(port, "the port"))

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()

    def __repr__(self) -> str:
        return f"<Drawing of {self._size} boxes: save() or serve() it>"


def _box_of(node: Op, is_result: bool) -> _Box:
    is_variable = isinstance(node, PlaceholderOp) and not node.is_fed
    is_input = not node.inputs and (node.operator_name == "dataloader" or node.operator_name == "placeholder")
    details = [str(fact) for fact in (node.shape, node.raw_ctx and (node.ctx or node.raw_ctx)) if fact is not None]
    colour = _VARIABLE if is_variable else _INPUT if is_input else _RESULT if is_result else _OPERATOR
    return _Box([node.name, *([" ".join(details)] if details else []), str(node.handle.site)], colour)


def _draw_nodes(roots: Sequence[Op]) -> Drawing:
    numbers, results = {node: number for number, node in enumerate(find_topo_sort(roots))}, set(roots)
    arrows = [(numbers[source], number) for node, number in numbers.items() for source in node.inputs]
    return Drawing([_box_of(node, node in results) for node in numbers], arrows, f"{len(numbers)} nodes")


def _draw_plan(plan: _core.Explanation) -> Drawing:
    read = {writer for writer, _ in plan.edges}
    boxes = [
        _Box(_BREAKS.split(f"{number}. {step}", 2), _OPERATOR if number in read else _RESULT)
        for number, step in enumerate(plan.steps)
    ]
    return Drawing(boxes, plan.edges, f"{len(boxes)} steps, {plan.arena_bytes:,} bytes of arena")


def draw(
    subject: Executor | _core.Explanation | Op | Sequence[Op],
    name: str | None = None,
    plan: bool = False,
    feed_dict: Mapping[Any, Any] | None = None,
) -> Drawing:
    """A picture of some nodes and all that they depend on, of an executor's graph, or of a result of `explain`.

    For an executor, `name` picks one group, and `plan=True` draws the steps that a run with `feed_dict` would take.
    """
    if not isinstance(subject, Executor):
        if name is not None or plan or feed_dict is not None:
            raise HetuValueError("name, plan and feed_dict apply only to an Executor")
        if isinstance(subject, _core.Explanation):
            return _draw_plan(subject)
        return _draw_nodes(nodes_of(subject, "what is drawn"))
    groups = subject.eval_node_dict
    if name is not None and name not in groups:
        raise HetuValueError(f"the executor has no group {name!r}. Its groups are {', '.join(groups)}")
    if plan:
        return _draw_plan(subject.explain(next(iter(groups), "default") if name is None else name, feed_dict))
    return _draw_nodes([node for group, nodes in groups.items() if name in (None, group) for node in nodes])
