"""The device that the suite runs on: `pytest --device=gpu` repeats it on a GPU."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import hetu as ht

# No folder here is a package. A test imports by bare name from its own folder, which pytest adds, and from this one.
sys.path.insert(0, str(Path(__file__).with_name("support")))
pytest.register_assert_rewrite("helpers")

# No test, and no process that one starts, downloads a data set.
os.environ["HETU_OFFLINE"] = "1"
# The compiler checks what each of its passes leaves.
os.environ["HETU_VERIFY"] = "1"

# A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu", help="the device that runs the graphs")


@pytest.fixture
def device(request):
    """The device's name, for tests that hand it to another process."""
    return request.config.getoption("--device")


@pytest.fixture
def ctx(device):
    return getattr(ht, device)(0)


@pytest.fixture
def cpu(device):
    """Stands in for `ctx` in tests of what only the CPU promises."""
    if device != "cpu":
        pytest.skip("holds on the CPU only")
    return ht.cpu(0)


@pytest.fixture(params=[True, False], ids=["optimized", "plain"])
def optimize(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
