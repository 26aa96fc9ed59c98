"""The Python modules import one another in one direction only, and no folder of Python is crowded."""

import ast
import graphlib
import importlib.util
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
MOST_FILES = 40

# Each may import only those before it. What is not named here comes after them all.
LAYERS = [
    "_caller errors _extras _arguments _attributes _device _precision",
    "arrays",
    "graph",
    "initializers lr_scheduler _schedule_state optimizer",
    "distributed",
    "ops",
    "runtime",
]
CLASSIC_PATHS = {"communicator", "context", "cpu_links", "dataloader", "gpu_ops", "ndarray", "stream"}


def executed(node):
    """The node and those within it, functions' bodies included, but not what only a type checker sees."""
    yield node
    for_checker = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if for_checker else ast.iter_child_nodes(node):
        yield from executed(child)


def prefixes(name):
    parts = name.split(".")
    return {".".join(parts[:count]) for count in range(1, len(parts) + 1)}


def imports_under(folder):
    """For each module, those that it imports, with the packages that this loads on the way."""
    paths = {".".join(path.relative_to(folder).with_suffix("").parts): path for path in folder.rglob("*.py")}
    modules = {"hetu._core", *(name.removesuffix(".__init__") for name in paths)}
    graph = {}
    for name, path in paths.items():
        package, targets = name.rpartition(".")[0], set()
        for node in executed(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                targets |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                targets |= {full if (full := f"{source}.{alias.name}") in modules else source for alias in node.names}
        on_the_way = {prefix for target in targets for prefix in prefixes(target)} - prefixes(package)
        graph[name.removesuffix(".__init__")] = (targets | on_the_way) & modules - {"hetu._core"}
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def part_of(module):
    """The name after "hetu."."""
    return module.partition(".")[2].partition(".")[0]


@pytest.fixture(scope="module")
def imports():
    return imports_under(ROOT / "python")


def test_no_modules_import_each_other_in_a_circle(imports):
    assert "hetu.graph._node" in imports["hetu.runtime._executor"]
    assert circle_in(imports) == set()


@pytest.mark.parametrize(
    ("source", "circle"),
    [
        ("def late():\n    from . import a", {"p.a", "p.b"}),
        ("import p.a", {"p.a", "p.b"}),
        ("from .inner.c import name", {"p.a", "p.b", "p.inner"}),
        ("if TYPE_CHECKING:\n    from . import a", set()),
    ],
)
def test_a_circle_would_be_found(source, circle, tmp_path):
    (tmp_path / "p" / "inner").mkdir(parents=True)
    files = {"a": "from .b import name", "b": source, "inner/__init__": "from .. import a", "inner/c": ""}
    for name, text in files.items():
        (tmp_path / "p" / f"{name}.py").write_text(text)
    assert circle_in(imports_under(tmp_path)) == circle


def test_a_layer_imports_only_those_before_it(imports):
    places = {part: place for place, layer in enumerate(LAYERS) for part in layer.split()}
    upward = [
        (module, target)
        for module, targets in imports.items()
        for target in targets
        if places.get(part_of(target), len(LAYERS)) > places.get(part_of(module), len(LAYERS))
    ]
    assert upward == []


def test_the_classic_paths_are_for_users_alone(imports):
    inner = {module: targets for module, targets in imports.items() if part_of(module) not in {"", *CLASSIC_PATHS}}
    assert [module for module, targets in inner.items() if CLASSIC_PATHS & set(map(part_of, targets))] == []


@pytest.mark.parametrize("top", ["python", "tests/py"])
def test_no_folder_is_crowded(top):
    counts = Counter(path.parent for path in (ROOT / top).rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert counts
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}
