"""The C++ sources include one another in one direction only."""

import re
from collections import Counter
from pathlib import Path

import pytest

CPP = Path(__file__).parents[3] / "cpp"
PUBLIC = CPP / "include"
PRIVATE = CPP / "src"

LAYERS = ["core", "io", "tables", "graph", "primitives", "ops", "train", "backend"]
LAYERS += ["parallel", "compile", "runtime", "checkpoint", "model"]
BACK_ENDS = ["cpu", "comm"]
MAY_INCLUDE = {layer: LAYERS[: position + 1] for position, layer in enumerate(LAYERS)}
MAY_INCLUDE |= {back_end: [*MAY_INCLUDE["backend"], back_end] for back_end in BACK_ENDS}
MAY_INCLUDE["ps"] = [*MAY_INCLUDE["runtime"], "ps"]  # A server runs ordinary plans.
MOST_FILES = 40


def sources(folder):
    return sorted(path for path in folder.rglob("*") if path.suffix in (".h", ".cpp"))


def includes(path):
    return re.findall(r'^\s*#\s*include\s*["<]([^">]+)[">]', path.read_text(), re.MULTILINE)


def is_public(header):
    return (PUBLIC / header).is_file()


def test_every_source_is_in_a_known_layer():
    assert {path.name for path in PRIVATE.iterdir()} == set(MAY_INCLUDE)
    assert {path.name for path in (PUBLIC / "hetu").iterdir()} <= {*LAYERS, "ps", "hetu.h"}


def test_no_folder_is_crowded():
    roots = CPP, CPP.parent / "cuda", CPP.parent / "tests" / "cpp", CPP.parent / "tests" / "cuda"
    counts = Counter(path.parent for root in roots for path in root.rglob("*") if path.is_file())
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_includes_start_from_a_root():
    """A relative path would slip past the rules below."""
    relative = [
        (path.name, header)
        for path in sources(PRIVATE) + sources(PUBLIC)
        for header in includes(path)
        if ".." in header or (path.parent / header).is_file()
    ]
    assert relative == []


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_layer_includes_only_those_before_it(layer):
    forbidden = [
        (path.name, header)
        for path in sources(PRIVATE / layer) + sources(PUBLIC / "hetu" / layer)
        for header in includes(path)
        if is_public(header) or (PRIVATE / header).is_file()
        if header.removeprefix("hetu/").split("/")[0] not in MAY_INCLUDE[layer]
    ]
    assert forbidden == []


def test_cuda_back_end_includes_no_more_than_the_cpu_may():
    plugin = [path for path in (CPP.parent / "cuda").rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".cuh")]
    ours = {header for path in plugin for header in includes(path) if is_public(header) or (PRIVATE / header).is_file()}
    assert "backend/kernel_support.h" in ours
    assert {header.removeprefix("hetu/").split("/")[0] for header in ours} <= set(MAY_INCLUDE["backend"])


def test_public_headers_need_only_each_other_and_the_standard_library():
    forbidden = [
        (path.name, header)
        for path in sources(PUBLIC)
        for header in includes(path)
        if not is_public(header) and not re.fullmatch(r"[a-z_]+", header)
    ]
    assert forbidden == []


def test_umbrella_header_includes_every_public_header():
    headers = {path.relative_to(PUBLIC).as_posix() for path in sources(PUBLIC)}
    assert set(includes(PUBLIC / "hetu" / "hetu.h")) == headers - {"hetu/hetu.h"}
