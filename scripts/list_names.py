"""Writes docs/python.md from the docstrings of the installed hetu, and the index of docs/cpp.md from the headers."""

import importlib
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import hetu as ht
from list_operators import families

ROOT = Path(__file__).parents[1]
PYTHON_PAGE, CPP_PAGE = ROOT / "docs" / "python.md", ROOT / "docs" / "cpp.md"

INTRODUCTION = """\
# Python reference

Every public function and class, by module. `python scripts/list_names.py` writes this page from the docstrings.

The constructors of nodes are in [operators.md](operators.md), and the kernel links in [links.md](links.md). `ht.init`,
`ht.lr` and `ht.optim` are short for `hetu.initializers`, `hetu.lr_scheduler` and `hetu.optimizer`."""

INDEX_FOLLOWS = "writes this table from the headers.\n\n"
OTHER_PAGES = ("hetu.cpu_links", "hetu.gpu_links", "hetu.ops")


def public_modules():
    """Each package before its modules, so that a name is listed under its shortest path."""
    names = [module.name for module in pkgutil.walk_packages(ht.__path__, "hetu.")]
    public = [name for name in names if "._" not in name and not name.startswith(OTHER_PAGES)]
    return [importlib.import_module(name) for name in ["hetu", *sorted(public), "graphboard.graph2fig"]]


def offered_by(module):
    """The names of its functions and classes, without those that it only imports for its own use."""
    is_package = hasattr(module, "__path__")
    for name in sorted(getattr(module, "__all__", dir(module)), key=lambda name: (name.lower(), name)):
        item = getattr(module, name)
        if name.startswith("_") or not (inspect.isfunction(item) or inspect.isclass(item)):
            continue
        exported = hasattr(module, "__all__") or (is_package and item.__module__.startswith("hetu"))
        if (exported or item.__module__ == module.__name__) and item.__doc__:
            yield name, item


def parameters_of(function, bound=False):
    if not inspect.isfunction(function):
        return "(...)"
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    # The default's own repr may hold an address, or differ between versions.
    return re.sub(r"<(?:class|function) '?([\w.]+)[^>]*>", r"\1", re.sub(r"<[\w.]+ object at \w+>", "...", str(bare)))


def entry(title, text):
    return f"- **`{title}`**" + (f"<br>\n{textwrap.indent(text, '  ')}" if text else "")


def members_of(kind, listed):
    """Its own, and those of the bases that have no entry."""
    members = {}
    for base in kind.__mro__:
        if not base.__module__.startswith("hetu") or (base is not kind and base in listed):
            break
        members = vars(base) | members
    for name, member in members.items():
        function = getattr(member, "__func__", member)
        if name.startswith("_") and name != "__call__":
            continue
        if isinstance(member, property):
            yield entry(name, inspect.getdoc(member))
        elif inspect.isfunction(function):
            bound = not isinstance(member, staticmethod)
            yield entry(name + parameters_of(function, bound), inspect.getdoc(getattr(kind, name)))


def describe(name, item, listed):
    if inspect.isfunction(item):
        return entry(name + parameters_of(item), inspect.getdoc(item))
    if hasattr(item, "_fields"):
        name += f"({', '.join(item._fields)})"
    elif inspect.isfunction(item.__init__) and item.__init__.__module__.startswith("hetu"):
        name += "" if issubclass(item, Exception) else parameters_of(item.__init__, bound=True)
    members = (textwrap.indent(member, "  ") for member in members_of(item, listed))
    return "\n".join([entry(f"class {name}", inspect.getdoc(item)), *members])


def python_page():
    seen = {getattr(ht, name) for _, names in families() for name in names}
    offers = {module: dict(offered_by(module)) for module in public_modules()}
    listed = {item for items in offers.values() for item in items.values()}
    sections = {}
    for module, items in offers.items():
        if entries := [describe(name, item, listed) for name, item in items.items() if item not in seen]:
            sections[module.__name__] = [f"## {module.__name__}", inspect.getdoc(module), "\n".join(entries)]
        seen.update(items.values())
    links = " ·\n".join(f"[{name}](#{name.replace('.', '')})" for name in sections)
    return "\n\n".join([INTRODUCTION, links, *(block for section in sections.values() for block in section)]) + "\n"


def declared_in(header):
    """Declarations at namespace scope are the lines that the formatter does not indent."""
    types = r"(?:class|struct|enum class|using) (\w+)(?!;)\b"
    functions = r"(?!template|#|/|\s)[^(=\n]*?[ &*](operator[^\w\s(]+|\w+)\("
    matches = re.finditer(f"^(?:{types}|{functions})", header.read_text(encoding="utf-8"), re.MULTILINE)
    return list(dict.fromkeys(match[1] or match[2] for match in matches))


def cpp_page():
    prose = CPP_PAGE.read_text(encoding="utf-8").partition(INDEX_FOLLOWS)[0]
    folder = ROOT / "cpp" / "include" / "hetu"
    rows = ["| Header | Declares |", "|---|---|"]
    for header in sorted(folder.glob("*/*.h")):
        path, names = header.relative_to(folder), ", ".join(f"`{name}`" for name in declared_in(header))
        rows.append(f"| [{path}](../cpp/include/hetu/{path}) | {names} |")
    return prose + INDEX_FOLLOWS + "\n".join(rows) + "\n"


PAGES = {PYTHON_PAGE: python_page, CPP_PAGE: cpp_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        page.write_text(write(), encoding="utf-8")
