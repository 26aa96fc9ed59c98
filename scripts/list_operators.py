"""Writes docs/operators.md from the signatures and docstrings of the installed hetu."""

import inspect
import textwrap
from collections import defaultdict
from pathlib import Path

import hetu as ht

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

Every constructor of `hetu`, by family. `python scripts/list_operators.py` writes this page from the docstrings.

`ctx` places a node on a device; without it the node runs on the Executor's. C++ declares its constructors in
`hetu/ops`, and has `apply_operator` for the rest.
Nodes also have [Python's operators, indexing and NumPy's common methods](guide.md#nodes-as-arrays).
Gradients can be differentiated again, except those of a `custom_op`."""

# By module, in the page's order. A module that is not named here comes last.
TITLES = {
    "_variable": "Inputs",
    "_loaders": "Loaders",
    "_iterables": "Iterables",
    "_parquet": "Parquet",
    "creation": "Constants and samples",
    "elementwise": "Elementwise",
    "comparison": "Comparisons",
    "bitwise": "Logic and bits",
    "reduction": "Reductions",
    "product": "Products",
    "shape": "Shapes",
    "slicing": "Slices",
    "indexing": "Indexing",
    "embedding": "Embeddings",
    "image": "Images",
    "windows": "Signals and volumes",
    "jpeg": "JPEG",
    "normalization": "Normalisation",
    "dropout": "Dropout",
    "attention": "Attention",
    "recurrence": "Recurrent layers",
    "experts": "Experts",
    "loss": "Losses",
    "control": "Control flow",
    "custom": "Host operators",
    "transfer": "Transfers",
    "dispatch": "Layouts",
    "collectives": "Collectives",
    "server_nodes": "Parameter servers",
    "distgcn": "Distributed graph convolution",
}


def families():
    """The module, then the constructors' names, for each family."""
    names = defaultdict(list)
    for name, value in inspect.getmembers(ht, inspect.isfunction):
        if name.endswith("_op") or value.__module__ in ("hetu.ops.control", "hetu.ops.dispatch"):
            names[inspect.getmodule(value)].append(name)
    places = {key: place for place, key in enumerate(TITLES)}
    return sorted(names.items(), key=lambda family: places.get(key_of(family[0]), len(places)))


def key_of(module):
    return module.__name__.rpartition(".")[2]


def title_of(module):
    return TITLES.get(key_of(module), key_of(module).capitalize())


def entry(name):
    function = getattr(ht, name)
    signature = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"- **`{name}{bare}`**<br>\n{textwrap.indent(inspect.getdoc(function), '  ')}"


def page():
    listed = families()
    links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in (title_of(module) for module, _ in listed)]
    blocks = [INTRODUCTION, " ·\n".join(links)]
    for module, names in listed:
        blocks += [f"## {title_of(module)}", inspect.getdoc(module), "\n".join(map(entry, names))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
