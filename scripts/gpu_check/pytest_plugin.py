"""Keeps a fault on the GPU, or a deadline, from costing more than the tests that it hits."""

import os
import sys

import pytest

import hetu as ht

IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
_failed_here: set[str] = set()


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Prints a failure at once, since a run that is stopped at its deadline may never reach its summary."""
    if report.failed and IS_WORKER:
        _failed_here.add(report.nodeid)
    elif report.failed:
        print(f"\nFailed: {report.nodeid}\n{report.longreprtext}", file=sys.__stderr__, flush=True)


def pytest_runtest_logfinish(nodeid: str) -> None:
    """After an illegal access, CUDA fails all of a process's later calls. xdist replaces a worker that exits."""
    if nodeid in _failed_here:
        try:
            ht.array([0.0], ht.gpu(0)).asnumpy()
        except ht.HetuError:
            os._exit(1)
