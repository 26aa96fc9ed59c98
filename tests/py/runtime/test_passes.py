"""Looking into the compiler: what it prints after a pass, and what a plan says of its kernels."""

import numpy as np
import pytest

import hetu as ht
from helpers import evaluate, refused


def dense(dtype=np.float32):
    x, w, b = (ht.Variable("x", value=np.ones(shape), dtype=dtype) for shape in [(2, 3), (3, 4), (4,)])
    return ht.relu_op(x @ w + b)


def printed_sections(capfd):
    sections = capfd.readouterr().err.split("hetu: after ")[1:]
    return dict(section.split("\n", 1) for section in sections)


def test_the_named_passes_print_what_they_leave(ctx, monkeypatch, capfd):
    monkeypatch.setenv("HETU_PRINT_PASSES", "simplify,fold_products,reuse_inputs")
    evaluate([dense()], ctx)
    sections = printed_sections(capfd)
    assert list(sections) == ["simplify", "fold_products", "reuse_inputs"]
    assert "Relu(" in sections["simplify"]
    assert "Relu(" not in sections["fold_products"]
    assert "relu=1" in sections["fold_products"]
    assert "test_passes.py:" in sections["fold_products"]
    assert sections["reuse_inputs"].startswith(f"matmul on {ctx}")


def test_all_passes_print_but_those_that_are_off(ctx, monkeypatch, capfd):
    monkeypatch.setenv("HETU_PRINT_PASSES", "all")
    evaluate([dense()], ctx, disabled_passes=["fuse_rows"])
    sections = printed_sections(capfd)
    assert {"fuse_images", "assign_layouts", "find_segments"} <= sections.keys()
    assert "fuse_rows" not in sections


@pytest.mark.parametrize(("variable", "remedy"), [("HETU_PRINT_PASSES", "fold_products"), ("HETU_VERIFY", "0 or 1")])
def test_a_misspelt_setting_is_refused(variable, remedy, ctx, monkeypatch):
    monkeypatch.setenv(variable, "fold")
    with refused(ValueError, '"fold"', remedy):
        evaluate([dense()], ctx)


@pytest.mark.parametrize(("dtype", "library"), [(np.float32, "Hetu"), (np.float64, "OpenBLAS")])
def test_a_step_names_its_library(dtype, library, cpu):
    plan = ht.Executor([dense(dtype)], ctx=cpu).explain()
    assert f" on cpu(0) by {library}, for " in plan.steps[0]
    assert plan.fallbacks == []
