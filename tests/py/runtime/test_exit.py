"""A program ends with its own status and no message, whatever its other threads are doing."""

import ctypes
import io
import itertools
import os
import sys
import threading
import time

import numpy as np
import pytest

import hetu as ht
from helpers import in_new_process, run, total


def stepping(loss, optimizer=None, feeds=None):
    executor = ht.Executor([(optimizer or ht.optim.SGDOptimizer(0)).minimize(total(loss))], ctx=ht.cpu(0))
    return lambda: executor.run(feed_dict=feeds)


def products(dtype):
    weight = ht.Variable("weight", np.ones((300, 300)), dtype=dtype)
    return stepping(weight @ weight)


def long_run():
    y = weight = ht.Variable("weight", np.eye(256))
    for _ in range(300):
        y = y @ weight
    return stepping(y)


def endless_loop():
    executor = ht.Executor([ht.while_loop(lambda n: ht.greater_op(n, 0), lambda n: n, 1)], ctx=ht.cpu(0))
    return executor.run


def grouped_convolution():
    return stepping(ht.conv2d_op(ht.init.ones((8, 16, 40, 40)), ht.init.ones((16, 4, 3, 3)), groups=4))


def planning():
    y = x = ht.Variable("x")
    for _ in range(300):
        y = ht.softmax_op(y * ht.init.ones((1,)))
    executor, sizes = ht.Executor([ht.optim.AdamOptimizer().minimize(y)], ctx=ht.cpu(0)), itertools.count(1)
    return lambda: executor.run(feed_dict={x: np.ones(next(sizes))})


def calling(function):
    weight = ht.init.ones((200, 200))
    return stepping(weight @ ht.stop_gradient_op(ht.custom_op(function, weight @ weight)))


def slowly(value):
    time.sleep(0.002)
    return value


def failing():
    step = calling(lambda x: {}[slowly(0)])

    def try_step():
        with pytest.raises(KeyError):
            step()

    return try_step


class SlowSchedule:
    def get(self):
        return slowly(0)


WORK = {
    "float32": lambda: products("float32"),
    "float64": lambda: products("float64"),
    "long run": long_run,
    "endless loop": endless_loop,
    "convolution": grouped_convolution,
    "planning": planning,
    "new executors": lambda: lambda: grouped_convolution()(),
    "callback": lambda: calling(np.sin),
    "sleeping callback": lambda: calling(slowly),
    "failing callback": failing,
    "schedule": lambda: stepping(ht.init.ones((2,)), ht.optim.SGDOptimizer(SlowSchedule())),
    "iterable": lambda: stepping(ht.init.ones((2,)) * ht.iterable_op([np.ones((100_000, 2))])),
    "loader": lambda: stepping(
        ht.init.ones((9,)) * ht.dataloader_op([ht.Dataloader(np.ones((40_000, 9)), 10_000, shuffle=True)])
    ),
}


class Lingering:
    """Keeps Python finalising for so long that the daemons ask for its lock meanwhile."""

    def __del__(self, sleep=time.sleep):
        sleep(0.3)


def exit_among_daemons(names, lingers):
    def repeat(step):
        while True:
            step()

    for step in [WORK[name]() for name in names]:
        threading.Thread(target=repeat, args=[step], daemon=True).start()
    time.sleep(0.3)
    if lingers:
        sys.modules["__main__"].lingering = Lingering()
    return "finished"


@pytest.mark.parametrize("lingers", [False, True], ids=["quickly", "slowly"])
def test_exit_while_daemons_work(lingers, cpu):
    assert in_new_process(exit_among_daemons, list(WORK), lingers, environment={"OMP_NUM_THREADS": "2"}) == "finished"


def huge_step(work):
    if work == "product":
        weight = ht.Variable("weight", np.ones((2500, 2500)), dtype="float64")
        return ht.Executor([weight @ weight], ctx=ht.cpu(0)).run
    images, filters = ht.init.ones((8, 256, 60, 60)), ht.init.ones((512, 64, 7, 7))
    return ht.Executor([ht.conv2d_op(images, filters, groups=4)], ctx=ht.cpu(0)).run


def exit_slowly_during(work):
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(300_000), None)
    threading.Thread(target=huge_step(work), daemon=True).start()
    time.sleep(0.3)
    return "finished"


@pytest.mark.parametrize("work", ["product", "convolution"])
def test_a_step_may_outlast_the_interpreter_and_the_libraries(work, cpu):
    assert in_new_process(exit_slowly_during, work) == "finished"


def ending_the_process(function):
    """An error in a thread or at exit would otherwise leave the status 0."""

    def call():
        try:
            function()
            os._exit(7)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    return call


def decode_after_the_main_thread():
    from PIL import Image

    Image.new("L", (8, 8), 50).save(file := io.BytesIO(), "JPEG", quality=100)
    images = ht.decode_and_resize_jpeg_op(ht.dataloader_op([ht.Dataloader([file.getvalue()] * 6, 2)]), 1)
    executor = ht.Executor([images], ctx=ht.cpu(0))
    executor.run()

    def go_on():
        threading.main_thread().join()
        assert all((run(executor)[0] == 50).all() for _ in range(4))

    threading.Thread(target=ending_the_process(go_on)).start()


def test_a_thread_may_train_on_after_the_main_one_has_ended(cpu):
    pytest.importorskip("PIL", reason="Pillow is not installed")
    in_new_process(decode_after_the_main_thread, status=7)


def iterate_in_an_exit_handler():
    executor = ht.Executor([ht.iterable_op([[0], [1], [2]], prefetch=0)], ctx=ht.cpu(0))
    executor.run()

    def go_on():
        assert run(executor)[0] == 1

    sys.modules["__main__"].handlers.append(ending_the_process(go_on))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python starts no thread while it exits")
def test_an_exit_handler_may_take_another_batch(cpu):
    # The earliest handler runs last, after the iterables' threads have been stopped.
    prelude = "import atexit; handlers = []; atexit.register(lambda: handlers[0]())"
    in_new_process(iterate_in_an_exit_handler, prelude=prelude, status=7)
