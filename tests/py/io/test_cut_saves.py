"""Saves of several files that a kill cuts short or that overlap, and saves of processes that end abruptly."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hetu as ht
from helpers import PROCESS_DEADLINE_SECONDS, assert_equal, in_new_process, refused, total
from hetu import static

CPU = ht.cpu(0)


def classic(value, names="abc"):
    return ht.Executor([ht.init.constant((2,), value, name=name) for name in names], ctx=CPU)


class Classic:
    def save(self, folder, value):
        classic(value).save(folder)

    def load(self, folder):
        (executor := classic(0)).load(folder)
        return executor.state_dict().values()


class Static:
    """All state, and the factor in the graph, is `value`."""

    def __init__(self, write, read):
        self.write, self.read = write, read

    def build(self, value):
        main = static.Program()
        with static.program_guard(main, static.Program()), static.unique_name.guard():
            x = static.data("x", [1])
            y = x * static.create_parameter([1], "float32", "w") * static.create_global_var([1], 0, "float32", True)
            y = y * float(value)
        main.set_state_dict({name: np.float32([value]) for name in ("w", "global_var_0")})
        return main, x, y

    def save(self, folder, value):
        with static.scope_guard(static.Scope()):
            self.write(Path(folder, "m"), *self.build(value))

    def load(self, folder):
        with static.scope_guard(static.Scope()):
            main = self.build(0)[0]
            return [*(self.read(Path(folder, "m"), main) or []), *main.state_dict().values()]


def infer(path, _):
    program, _, fetches = static.load_inference_model(path, executor := static.Executor(CPU))
    return [np.cbrt(executor.run(program, {"x": np.float32([1])}, fetches)[0]).round(4)]


class Onnx:
    def save(self, folder, value):
        weight = ht.init.constant((1000,), value, name="w")
        ht.onnx.export(ht.Executor([weight], ctx=CPU), [], [weight * value], Path(folder, "m"), external_data=True)

    def load(self, folder):
        outputs = ht.onnx.import_model(Path(folder, "m")).outputs.values()
        return [np.sqrt(ht.Executor([*outputs], ctx=CPU).run()[0].asnumpy())]


KINDS = {
    "classic": Classic(),
    "static": Static(lambda path, main, x, y: static.save(main, path), lambda path, main: static.load(main, path)),
    "vars": Static(
        lambda path, main, x, y: static.save_vars(None, path.parent, main),
        lambda path, main: static.load_vars(None, path.parent, main),
    ),
    "inference": Static(lambda path, main, x, y: static.save_inference_model(path, x, y, None, program=main), infer),
    "onnx": Onnx(),
}


def loaded_value(kind, folder):
    (value,) = set(np.concatenate(list(KINDS[kind].load(folder))))
    return value


# Kills the process before the call that KILL_AT counts, and makes O_TMPFILE fail as on NFS if NAMED is set.
SHIM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#define NEXT(name) ((int (*)())dlsym(RTLD_NEXT, name))
static int calls;
static void count(void) { if (getenv("KILL_AT") && calls++ == atoi(getenv("KILL_AT"))) raise(SIGKILL); }
int rename(const char* a, const char* b) { count(); return NEXT("rename")(a, b); }
int unlink(const char* a) { count(); return NEXT("unlink")(a); }
int fsync(int a) { count(); return NEXT("fsync")(a); }
int linkat(int a, const char* b, int c, const char* d, int e) { count(); return NEXT("linkat")(a, b, c, d, e); }
int open(const char* path, int flags, ...) {
  if (getenv("NAMED") && (flags & O_TMPFILE) == O_TMPFILE) { errno = EOPNOTSUPP; return -1; }
  return NEXT("open")(path, flags, 0666);
}
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    if not shutil.which("cc") or os.environ.get("LD_PRELOAD"):
        pytest.skip("it needs a C compiler, and to be the only library that is preloaded")
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    command = ["cc", "-std=gnu11", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=SHIM, text=True, check=True)
    return str(library)


def is_killed_at(moment, save):
    if (child := os.fork()) == 0:
        try:
            os.environ["KILL_AT"] = str(moment)
            save()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    assert status in (0, signal.SIGKILL)
    return status != 0


def kill_at_every_moment(kind, folder):
    values = []
    KINDS[kind].save(folder, 2)
    files = set(os.listdir(folder))
    for moment in itertools.count():
        killed = is_killed_at(moment, lambda: KINDS[kind].save(folder, 3))
        values.append(int(loaded_value(kind, folder)))
        assert "NAMED" in os.environ or set(os.listdir(folder)) == files
        # The next save copes with the same, with no load before it.
        is_killed_at(moment, lambda: KINDS[kind].save(folder, 4))
        KINDS[kind].save(folder, 2)
        assert loaded_value(kind, folder) == 2
        if not killed:
            return values


@pytest.mark.parametrize(("kind", "named"), [*((kind, None) for kind in KINDS), ("classic", "1")])
def test_a_kill_at_any_moment_leaves_the_old_files_or_the_new(kind, named, shim, tmp_path):
    if kind == "onnx":
        pytest.importorskip("onnx")
    values = in_new_process(kill_at_every_moment, kind, tmp_path, environment={"LD_PRELOAD": shim, "NAMED": named})
    assert values == sorted(values) and values.count(2) > 2 and values.count(3) > 2 and set(values) == {2, 3}


def kill_checkpoints(path):
    for moment in itertools.count():
        classic(2).save_checkpoint(path)
        assert "NAMED" in os.environ or os.listdir(Path(path).parent) == ["c"]
        killed = is_killed_at(moment, lambda: classic(3).save_checkpoint(path))
        (executor := classic(0)).load_checkpoint(path)
        assert executor.state_dict()["a"][0] in ((2, 3) if killed else (3,))
        if not killed:
            return moment


@pytest.mark.parametrize("named", [None, "1"])
def test_a_kill_at_any_moment_of_one_file(named, shim, tmp_path):
    assert in_new_process(kill_checkpoints, tmp_path / "c", environment={"LD_PRELOAD": shim, "NAMED": named}) > 2


@pytest.mark.parametrize(
    ("kind", "file"), [("classic", "b.npy"), ("static", "m.pdopt"), ("vars", "w"), ("inference", "m.pdmodel")]
)
def test_files_of_two_saves_are_refused(kind, file, tmp_path):
    KINDS[kind].save(tmp_path, 2)
    old = (tmp_path / file).read_bytes()
    KINDS[kind].save(tmp_path, 3)
    (tmp_path / file).write_bytes(old)
    with refused(OSError, file, "two different saves"):
        KINDS[kind].load(tmp_path)


def test_a_folder_may_be_edited_and_saved_in_parts(tmp_path):
    classic(2).save(tmp_path)
    classic(3, "b").save(tmp_path)
    np.save(tmp_path / "c.npy", np.load(tmp_path / "c.npy") * 2)
    assert_equal(list(Classic().load(tmp_path)), [[2, 2], [3, 3], [4, 4]])


def test_saves_and_loads_that_overlap_see_whole_folders(tmp_path):
    def save_and_load(value):
        Classic().save(tmp_path, value)
        return loaded_value("classic", tmp_path)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(1, 41))) <= set(range(1, 41))
    assert sorted(os.listdir(tmp_path)) == ["a.npy", "b.npy", "c.npy"]


def save_many_files(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    names = [f"w{number}" for number in range(150)]
    classic(2, names).save(folder)
    (executor := classic(0, names)).load(folder)
    return float(np.sum(list(executor.state_dict().values())))


def test_more_files_than_a_process_may_open(tmp_path):
    assert in_new_process(save_many_files, tmp_path) == 600
    assert len(os.listdir(tmp_path)) == 150


WORKER = """
import multiprocessing, os, sys

def trial(path):
    import hetu as ht
    executor = ht.Executor([ht.init.ones((5_000_000,), name="w")], ctx=ht.cpu(0))
    if sys.argv[1] == "spawn":
        ht.Checkpoints(executor, path, background=True).save(1)
    else:
        os.mkdir(path)
        executor.save_checkpoint(f"{path}/step-00000001.safetensors", background=True)
    os._exit(0)

if __name__ == "__main__" and sys.argv[1] == "os.fork":
    trial("run") if os.fork() == 0 else os.wait()
elif __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=trial, args=("run",))
    worker.start()
    worker.join()
"""


@pytest.mark.parametrize("start", [*multiprocessing.get_all_start_methods(), "os.fork"])
def test_a_workers_background_save_is_written(start, tmp_path):
    (tmp_path / "program.py").write_text(WORKER)
    subprocess.run([sys.executable, "program.py", start], cwd=tmp_path, check=True, timeout=PROCESS_DEADLINE_SECONDS)
    assert ht.checkpoint_metadata(tmp_path / "run" / "step-00000001.safetensors") == {}


SCHEDULED = {
    "save": (lambda main, path: static.save(main, path), lambda main, path, _: static.load(main, path)),
    "vars": (
        lambda main, path: static.save_vars(None, path, main),
        lambda main, path, _: static.load_vars(None, path, main),
    ),
    "program state": (
        lambda main, path: static.save(main, path),
        lambda main, path, _: static.set_program_state(main, static.load_program_state(path)),
    ),
    "dict": (lambda main, path: main.state_dict(), lambda main, path, state: main.set_state_dict(state)),
}


@pytest.mark.parametrize(("save", "load"), SCHEDULED.values(), ids=SCHEDULED)
def test_a_static_program_resumes_its_schedule(save, load, tmp_path):
    def train(steps, before=lambda main: None):
        main, startup, schedule = static.Program(), static.Program(), ht.lr.ExponentialScheduler(1, 0.5)
        with static.program_guard(main, startup), static.unique_name.guard(), static.scope_guard(static.Scope()):
            weight = static.create_parameter([1], "float32", default_initializer=0)
            ht.optim.SGDOptimizer(schedule).minimize(total(weight))
            (executor := static.Executor(CPU)).run(startup)
            before(main)
            for _ in range(steps):
                executor.run(main)
                schedule.step()
            return weight.get_value(), save(main, tmp_path / "m")

    unbroken, state = train(6)[0], train(3)[1]
    assert_equal(train(3, lambda main: load(main, tmp_path / "m", state))[0], unbroken)


@pytest.mark.parametrize(("save", "load"), SCHEDULED.values(), ids=SCHEDULED)
def test_a_static_loss_scale_grows_on_time_after_a_load(save, load, tmp_path):
    def train(steps, before=lambda main: None):
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup), static.unique_name.guard(), static.scope_guard(static.Scope()):
            optimizer = static.amp.decorate(ht.optim.SGDOptimizer(0.1), init_loss_scaling=1, incr_every_n_steps=3)
            optimizer.minimize(total(static.create_parameter([1], "float32")))
            (executor := static.Executor(CPU)).run(startup)
            before(main)
            for _ in range(steps):
                executor.run(main)
            return optimizer.get_loss_scaling().get_value().item(), save(main, tmp_path / "m")

    scale, state = train(2)
    assert (scale, train(1, lambda main: load(main, tmp_path / "m", state))[0]) == (1, 2)
