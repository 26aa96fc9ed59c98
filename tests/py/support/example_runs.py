"""Runs the Python examples as a user does."""

import importlib
import io
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

EXAMPLES = Path(__file__).parents[3] / "examples"


def imported(name):
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return importlib.import_module(name)


def command(name, *arguments):
    return [sys.executable, str(EXAMPLES / name), *map(str, arguments)]


def run_example(name, *arguments):
    return subprocess.run(command(name, *arguments), capture_output=True, text=True, timeout=300)


def output_of(name, *arguments):
    """Runs it in this process, which saves importing its libraries again."""
    main = imported(name.removesuffix(".py")).main
    with mock.patch.object(sys, "argv", command(name, *arguments)[1:]), redirect_stdout(io.StringIO()) as output:
        imported("training").run(main)
    return output.getvalue()
