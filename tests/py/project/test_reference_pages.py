"""docs/python.md and the index of docs/cpp.md follow the code."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    return importlib.import_module("list_names")


def test_pages_are_current(script):
    stale = [page.name for page, write in script.PAGES.items() if page.read_text(encoding="utf-8") != write()]
    assert stale == [], "Regenerate them with: python scripts/list_names.py"


def test_pages_list_each_kind_of_name(script):
    python, cpp = script.python_page(), script.cpp_page()
    for title in ("class Executor(", "run(name='default'", "batch_num`", "he_normal(", "class Table(dense,", "show("):
        assert f"**`{title}" in python
    assert " at 0x" not in python
    for name in ("Executor", "RunOptions", "DType", "StateDict", "matmul_op", "operator+", "load_model"):
        assert f"`{name}`" in cpp.partition(script.INDEX_FOLLOWS)[2]
