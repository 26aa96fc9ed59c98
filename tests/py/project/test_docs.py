"""Runs the code blocks of the README and the pages, each page in an empty folder.

First all of a page's `python` blocks run, from the top, in one process. Then its `cpp` blocks are compiled and run: one
with a `main` is a program, and the others together are the body of one. Its jobs run in their turn among those.
A comment on the line before a block marks it:

<!-- test: job workers=2 servers=1 -->   A whole program, in Python or C++, for heturun.
<!-- test: compile -->                   A C++ block that is compiled, and not run.
<!-- test: needs torch -->               Left out if that module is not installed.
<!-- test: skip, because REASON -->

A block may also stand inside a comment, where it prepares what the page takes for granted, unseen by readers.
The cache of hetu.data holds tiny stand-ins for Fashion-MNIST, Adult, Criteo and MovieLens.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

import data_files
from jobs import DEADLINE_SECONDS, run_job

ROOT = Path(__file__).parents[3]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
COMPILER = os.environ.get("CXX", "c++")

BLOCK = re.compile(r"(?:<!-- test: (.*?) -->\s*?)?^( *)```(\w*)\n((?s:.*?))^\2```", re.MULTILINE)
MARK = re.compile(r"|job( (workers|servers)=\d+)+|compile|needs \w+|skip, because .+")
PREAMBLE = re.compile(r"^(?:#include|using namespace) .*", re.MULTILINE)


@dataclass
class Block:
    language: str
    code: str
    line: int
    mark: str

    @property
    def job(self):
        """The arguments of `run_job`, if it is one."""
        counts = re.findall(r"(\w+)=(\d+)", self.mark) if self.mark.startswith("job") else []
        return {name: int(count) for name, count in counts}


def blocks_of(text):
    matches = list(BLOCK.finditer(text))
    assert sum(match[1] is not None for match in matches) == text.count("<!-- test:"), "a mark precedes no block"
    blocks = []
    for match in matches:
        mark, line = match[1] or "", text.count("\n", 0, match.start(4)) + 1
        assert MARK.fullmatch(mark), f"line {line}: unknown mark {mark!r}"
        absent = mark.startswith("needs") and importlib.util.find_spec(mark.split()[1]) is None
        if match[3] in ("python", "cpp") and not absent and not mark.startswith("skip"):
            blocks.append(Block(match[3], textwrap.dedent(match[4]), line, mark))
    return blocks


def call(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


def python_program(blocks, page, folder):
    """Its tracebacks name the page's lines."""
    source = ""
    for block in blocks:
        source += "\n" * (block.line - 1 - source.count("\n")) + block.code
    path = folder / f"page_{blocks[0].line}.py"
    path.write_text(f"exec(compile({source!r}, {str(page)!r}, 'exec'))", encoding="utf-8")
    return [sys.executable, path]


def cpp_program(blocks, page, folder):
    if shutil.which(COMPILER) is None:
        pytest.skip("needs a C++ compiler")
    source = "".join(f'#line {block.line} "{page}"\n{block.code}' for block in blocks)
    folders = [f"-I{ROOT}/cpp/include"]
    if page.name == "architecture.md":  # It shows code of the library itself.
        folders.append(f"-I{ROOT}/cpp/src")
        source = f'#include "primitives/primitives.h"\nnamespace hetu::page {{\n{source}}}\nint main() {{}}\n'
    elif "int main(" not in source:
        preamble = "\n".join(["#include <hetu/hetu.h>", "using namespace hetu;", *PREAMBLE.findall(source)])
        source = f"{preamble}\nint main() {{\n{PREAMBLE.sub('', source)}}}\n"
    path = folder / f"page_{blocks[0].line}"
    path.with_suffix(".cpp").write_text(source, encoding="utf-8")
    library = re.search(r"/\S*/libhetu\.so\S*", Path("/proc/self/maps").read_text())[0]
    linking = [library, f"-Wl,-rpath,{Path(library).parent}", "-pthread", "-o", path]
    call([COMPILER, "-std=c++20", *folders, path.with_suffix(".cpp"), *linking], folder)
    return [path]


def is_program(block):
    return bool(block.job) or block.mark == "compile" or (block.language == "cpp" and "int main(" in block.code)


def run_page(page, folder):
    blocks = blocks_of(page.read_text(encoding="utf-8"))
    pieces = [block for block in blocks if not is_program(block)]
    programs = [[block for block in pieces if block.language == language] for language in ("python", "cpp")]
    for parts in filter(None, programs + [[block] for block in blocks if is_program(block)]):
        command = (python_program if parts[0].language == "python" else cpp_program)(parts, page, folder)
        if parts[0].job:
            run_job(command, cwd=folder, **parts[0].job)
        elif parts[0].mark != "compile":
            call(command, folder)


def has_code(page):
    return re.search("```(python|cpp)", page.read_text(encoding="utf-8"))


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(has_code, PAGES)), ids=name_of)
def test_code_blocks_run(cpu, page, tmp_path, monkeypatch):
    for name in ("fashion_mnist", "adult", "criteo", "movielens"):
        getattr(data_files, f"write_{name}")(tmp_path / "cache" / name.replace("_", "-"))
    monkeypatch.setenv("HETU_DATA", str(tmp_path / "cache"))
    run_page(page, tmp_path)


def test_the_runner_runs_jobs_and_names_a_failing_line(cpu, tmp_path):
    page = tmp_path / "page.md"
    job = "import os\nopen('rank' + os.environ['PMI_RANK'], 'w').close()"
    page.write_text(f"<!-- test: job workers=2 -->\n```python\n{job}\n```\n")
    run_page(page, tmp_path)
    assert sorted(path.name for path in tmp_path.glob("rank*")) == ["rank0", "rank1"]
    page.write_text("<!--\n```python\nx = 0\n```\n-->\n```text\nx\n```\n```python\n1 / x\n```\n")
    with pytest.raises(AssertionError, match=r'page.md", line 10(?s:.*)ZeroDivisionError'):
        run_page(page, tmp_path)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub("`.*?`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
