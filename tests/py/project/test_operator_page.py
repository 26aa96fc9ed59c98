"""docs/operators.md follows the code."""

import runpy
from pathlib import Path

import hetu as ht

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "list_operators.py"))


def test_page_is_current():
    is_current = SCRIPT["PAGE"].read_text(encoding="utf-8") == SCRIPT["page"]()
    assert is_current, "docs/operators.md is stale. Regenerate it with: python scripts/list_operators.py"


def test_page_leaves_out_no_constructor():
    page = SCRIPT["page"]()
    assert [name for name in dir(ht) if name.endswith("_op") and f"`{name}(" not in page] == []
