"""Running graphs, comparing results, checking errors and starting processes."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from jobs import folders_to_import

TOLERANCE = {"float16": 1e-3, "float32": 5e-6, "float64": 1e-12}
PROCESS_DEADLINE_SECONDS = 120


def run(executor, feeds=None, name="default", **options):
    """Run one group and return its results as NumPy arrays."""
    return executor.run(name, feed_dict=feeds or {}, convert_to_numpy_ret_vals=True, **options)


def evaluate(nodes, ctx, feeds=None, training=None, **options):
    """Run `nodes` once, in an executor of their own."""
    return run(ht.Executor(nodes, ctx=ctx, **options), feeds, training=training)


def total(node):
    """The sum of all elements, whatever the rank."""
    return ht.reduce_sum_op(ht.array_reshape_op(node, [-1]), 0)


def assert_close(actual, expected, tolerance=None):
    """Equal shapes, and errors within `tolerance` of the largest expected magnitude (or of 1).

    Rounding errors scale with the terms of a sum, not with its result, hence one bound for the whole array.
    """
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    tolerance = tolerance or (TOLERANCE[actual.dtype.name] if actual.dtype.kind == "f" else 0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_equal(actual, expected):
    """Equal shapes and exactly equal values."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys()
    for key in expected:
        assert_equal(actual[key], expected[key])


def _location(frame, line):
    return f"{Path(frame.f_code.co_filename).name}:{line}"


def here():
    """The caller's `file:line`, as errors print it."""
    caller = sys._getframe(1)
    return _location(caller, caller.f_lineno)


def _mentions(message, word):
    return re.search(rf"(?<!\d){re.escape(str(word))}(?!\d)", message) is not None


@contextlib.contextmanager
def refused(kind, *words, at=None, or_at=None):
    """Expect a HetuError that is also a `kind` and whose message holds `words`.

    It must point at the line `at`, if given; otherwise at a test's line that was running, or at `or_at`.
    """
    with pytest.raises(ht.HetuError) as caught:
        yield
    error, message = caught.value, str(caught.value)
    assert isinstance(error, kind), repr(error)

    running = [
        _location(entry.frame.raw, entry.lineno + 1)
        for entry in caught.traceback
        if Path(entry.path).is_relative_to(Path(__file__).parents[1])
    ]
    locations = [at] if at else [*running, or_at] if or_at else running
    assert any(_mentions(message, location) for location in locations), f"none of {locations} in: {message}"

    # A line number must not pass for a size or an id.
    cause = re.sub(r"\.py:\d+", "", message)
    for word in words:
        assert _mentions(cause, word), f"{word!r} is not in: {message}"


def in_new_process(function, *arguments, environment=None, prelude="", status=0):
    """Call a module-level function in a fresh interpreter. Arguments and result travel as JSON.

    A variable set to None in `environment` is removed. `prelude` runs before hetu is imported.
    """
    program = (
        f"import json, sys\n{prelude}\n"
        f"sys.path[:0] = {folders_to_import(function)!r}\n"
        f"from {function.__module__} import {function.__name__} as function\n"
        "print(json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    variables = {name: value for name, value in (os.environ | (environment or {})).items() if value is not None}
    with subprocess.Popen(
        [sys.executable, "-c", program, json.dumps(arguments, default=str)],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=PROCESS_DEADLINE_SECONDS)
        finally:
            # The whole group, because the function may have forked.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status, errors
    return json.loads(output.splitlines()[-1]) if status == 0 else None
