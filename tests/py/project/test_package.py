"""What the package as a whole offers and needs."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import hetu as ht

PACKAGE = Path(ht.__file__).parent
PUBLIC_MODULES = ["hetu"] + [m.name for m in pkgutil.walk_packages(ht.__path__, "hetu.") if "._" not in m.name]

installed = pytest.mark.skipif(Path(__file__).parents[3] / "python" / "hetu" == PACKAGE, reason="needs the wheel")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_import_needs_only_numpy():
    result = python(
        "-c", "import sys, numpy; before = set(sys.modules); import hetu; print(*sys.modules.keys() - before)"
    )
    assert result.returncode == 0, result.stderr
    assert {name.partition(".")[0] for name in result.stdout.split()} - sys.stdlib_module_names - {"numpy"} == {"hetu"}


def test_info():
    result = python("-m", "hetu", "info")
    assert result.returncode == 0, result.stderr
    info = {name: value.strip() for name, value in (line.split(":", 1) for line in result.stdout.splitlines())}
    assert info["Hetu"] == ht.__version__
    assert Path(info["CMake prefix"]) == PACKAGE
    assert all(info[name] for name in ("Compiler", "Threads", "SIMD", "BLAS", "oneDNN", "GPU", "Python", "NumPy"))


def test_unknown_command_shows_the_usage():
    result = python("-m", "hetu", "train")
    assert result.returncode == 2
    assert "usage" in result.stderr


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_public_functions_and_classes_have_docstrings(module_name):
    if module_name == "hetu.onnx":
        pytest.importorskip("onnx")
    module = importlib.import_module(module_name)
    exported = vars(module) if hasattr(module, "__path__") else getattr(module, "__all__", ())
    undocumented = [
        name
        for name, item in vars(module).items()
        if (inspect.isfunction(item) or inspect.isclass(item)) and not name.startswith("_")
        if (item.__module__ == module_name or name in exported) and not item.__doc__
    ]
    assert module.__doc__
    assert undocumented == []


@installed
@pytest.mark.parametrize(
    "pattern",
    [
        "_core.pyi",
        "py.typed",
        "include/hetu/hetu.h",
        "lib/libhetu.so",
        "lib/cmake/hetu/hetuConfig.cmake",
        "licenses/scipy-openblas32/LICENSE*",
        "licenses/nlohmann-json/LICENSE*",
        "licenses/nanobind/LICENSE*",
        "lib/libzmq*",
        "lib/libsodium*",
        "licenses/pyzmq/LICENSE.zeromq.txt",
        "licenses/pyzmq/LICENSE.libsodium.txt",
    ],
)
def test_wheel_carries(pattern):
    assert list(PACKAGE.glob(pattern))


@installed
def test_wheel_runs_on_its_own_libraries():
    """The build's dependencies may be installed too, but are not on a user's machine."""
    result = python("-c", "import hetu; print(open('/proc/self/maps').read())")
    loaded = {Path(word) for word in result.stdout.split() if word.startswith("/")}
    bundled = {path.resolve() for path in (PACKAGE / "lib").glob("*.so*")}
    names = {path.name for path in bundled if "fortran" not in path.name and "quadmath" not in path.name}
    on_demand = ("libhetu_", "libzmq", "libsodium")
    assert [path for path in loaded if path.name.startswith(on_demand)] == [], "these wait until they are asked for"
    names = {name for name in names if not name.startswith(on_demand)}
    assert {path for path in loaded if path.name in names} == {path for path in bundled if path.name in names}
