"""What every kind of save does on the disk: after a kill, when it is full, and in which order it syncs."""

import errno
import importlib.util
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import PROCESS_DEADLINE_SECONDS, assert_equal, in_new_process, refused
from jobs import folders_to_import

BYTES = 400_000


def holding(value):
    weight = ht.init.constant((BYTES // 4,), value, name="w")
    return weight, ht.Executor([weight], ctx=ht.cpu(0))


def save_in_background(weight, executor, folder):
    executor.save_checkpoint(folder / "file", background=True)
    ht.wait_for_checkpoint()


def export_to_onnx(weight, executor, folder):
    pytest.importorskip("onnx")
    ht.onnx.hetu2onnx.export(executor, [], [weight * 2], folder / "file")


SAVES = {
    "checkpoint": lambda weight, executor, folder: executor.save_checkpoint(folder / "file"),
    "background": save_in_background,
    "model": lambda weight, executor, folder: executor.export(folder / "file", [], [weight]),
    "classic": lambda weight, executor, folder: executor.save(folder),
    "static": lambda weight, executor, folder: ht.static.save_to_file(
        folder / "file", executor.run()[0].asnumpy().tobytes()
    ),
    "onnx": export_to_onnx,
}


def save(kind, folder, value=1):
    SAVES[kind](*holding(value), Path(folder))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def die_halfway(kind, folder):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (BYTES // 2, BYTES // 2))
    save(kind, folder, 2)


@pytest.mark.parametrize("kind", SAVES)
def test_a_killed_save_leaves_nothing(kind, tmp_path):
    save(kind, tmp_path)
    before = contents(tmp_path)
    in_new_process(die_halfway, kind, tmp_path, status=-signal.SIGXFSZ)
    assert contents(tmp_path) == before


def test_a_link_to_a_file_that_is_yet_to_be_saved_stays(tmp_path):
    (tmp_path / "large").mkdir()
    (tmp_path / "file").symlink_to("large/target")
    save("checkpoint", tmp_path, 3)
    assert (tmp_path / "file").is_symlink()
    _, executor = holding(0)
    executor.load_checkpoint(tmp_path / "large" / "target")
    assert_equal(executor.state_dict()["w"], np.full(BYTES // 4, 3))


def test_an_onnx_export_leaves_the_file_behind_a_link_alone(tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "old").write_text("old")
    (tmp_path / "file").symlink_to("old")
    weight, executor = holding(1)
    ht.onnx.export(executor, [], [weight * 2], tmp_path / "file", external_data=True)
    assert (tmp_path / "old").read_text() == "old" and (tmp_path / "file.data").stat().st_size == BYTES


def run_under(command, function, *arguments):
    """Calls a function of this module in an interpreter that `command` starts, or skips if that cannot be done here."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    if (trial := subprocess.run([*command, "true"], capture_output=True, text=True, check=False)).returncode != 0:
        pytest.skip(f"{command[0]} is not permitted: {trial.stderr}")
    program = f"import {__name__} as tests; tests.{function.__name__}(*{json.dumps(arguments, default=str)})"
    subprocess.run(
        [*command, sys.executable, "-c", f"import sys; sys.path[:0] = {folders_to_import(function)!r}; {program}"],
        check=True,
        timeout=PROCESS_DEADLINE_SECONDS,
    )


def kinds_here():
    return [kind for kind in SAVES if kind != "onnx" or importlib.util.find_spec("onnx")]


def save_on_a_full_disk(folder):
    for kind in kinds_here():
        save(kind, folder)
        before = contents(folder)
        with refused(OSError, os.strerror(errno.ENOSPC)):
            save(kind, folder, 2)
        assert contents(folder) == before
        Path(folder, *before).unlink()


def test_a_full_disk_keeps_the_old_file(tmp_path):
    """The disk has room for a file and a half, and exists only in the child's own mount namespace."""
    mount = f'mount -t tmpfs -o size={BYTES * 3 // 2} small "$0" && exec "$@"'
    run_under(["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path], save_on_a_full_disk, tmp_path)


def save_each_kind(folder):
    for kind in kinds_here():
        save(kind, folder)


def test_the_file_is_synced_then_renamed_and_then_its_folder_is_synced(tmp_path):
    (folder := tmp_path.resolve() / "saves").mkdir()
    log = tmp_path / "log"
    run_under(["strace", "-f", "-y", "-o", log, "-e", "trace=/^(fsync|rename.*)$"], save_each_kind, folder)
    calls = re.findall(rf"(fsync|rename).*?{re.escape(str(folder))}(/#|/\.hetu-|)", log.read_text())
    assert calls == [("fsync", "/#"), ("rename", "/.hetu-"), ("fsync", "")] * len(kinds_here())
