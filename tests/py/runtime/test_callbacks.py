"""The user's own code within a run: its exceptions, its calls of Hetu, and its references back to the executor."""

import gc
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, assert_same_state, in_new_process, refused, run, total
from hetu import static
from hetu.errors import EndOfData
from jobs import wait_until


def sgd(weight, loss, rate=1, **options):
    return ht.optim.SGDOptimizer(rate).minimize(total(loss), [weight], **options)


def identity(call, node):
    return ht.custom_op(lambda x: x * call(), node, lambda x, y, gradient: gradient)


def ones(call):
    return lambda *_: np.ones(1) * call()


def batches(call):
    while True:
        yield [call()]


def one_pass(call):
    return ht.while_loop(lambda n: ht.less_op(n, 1), lambda n: identity(call, n + 1), 0)


# Each is a training node that lowers `w` by 1, and calls `call`, which returns 1, on the way.
TRAINING = {
    "forward": lambda w, call: sgd(w, identity(call, w)),
    "backward": lambda w, call: sgd(w, ht.custom_op(np.copy, w, ones(call))),
    "shape": lambda w, call: sgd(w, w * ht.custom_op(np.copy, ht.iterable_op([[1.0]]), shape=lambda _: [call()])),
    "branch": lambda w, call: sgd(w, ht.cond(ht.oneslike_op(w), lambda: identity(call, w), lambda: w)),
    "loop": lambda w, call: sgd(w, w * one_pass(call)),
    "schedule": lambda w, call: sgd(w, w, SimpleNamespace(get=call)),
    "group's schedule": lambda w, call: sgd(w, w, groups=[ht.optim.ParameterGroup([w], SimpleNamespace(get=call))]),
    "iterable": lambda w, call: sgd(w, w * ht.iterable_op(lambda: batches(call))),
}
everywhere = pytest.mark.parametrize("place", TRAINING)


class Trainer:
    """Its executor calls one of its methods."""

    def __init__(self, place, ctx):
        self.error = None
        rows = ht.dataloader_op([ht.Dataloader(range(5), 1)])
        self.executor = ht.Executor([rows, TRAINING[place](ht.init.zeros((1,), name="w"), self.call)], ctx=ctx)

    def call(self):
        if self.error is not None:
            raise self.error
        return 1


@everywhere
@pytest.mark.parametrize("error", [KeyError, SystemExit, KeyboardInterrupt])
def test_an_exception_reaches_the_caller_and_changes_nothing(place, error, ctx):
    trainer = Trainer(place, ctx)
    trainer.error = error("mine")
    with pytest.raises(error) as caught:
        trainer.executor.run()
    assert caught.value is trainer.error
    trainer.error = None
    gc.collect()
    assert_equal(run(trainer.executor)[0], [0])
    assert_same_state(trainer.executor.state_dict(), {"w": [-1]})


def is_freed(reference):
    return wait_until(lambda: gc.collect() is None or reference() is None, 20)


@everywhere
def test_an_executor_is_freed_with_the_object_that_it_calls(place, ctx):
    threads = set(threading.enumerate())
    trainer = Trainer(place, ctx)
    trainer.executor.run()
    reference = weakref.ref(trainer.executor)
    del trainer
    assert is_freed(reference)
    assert wait_until(lambda: set(threading.enumerate()) <= threads, 20)


def test_an_executor_is_freed_after_the_end_of_its_data(ctx):
    executor = ht.Executor([ht.iterable_op(iter([]))], ctx=ctx)
    with refused(EndOfData):
        executor.run()
    reference = weakref.ref(executor)
    del executor
    assert is_freed(reference)


def test_a_program_that_prints_is_freed(ctx):
    with static.program_guard(program := static.Program(), static.Program()):
        shown = static.Print(static.data("x", [1]))
    static.Executor(ctx).run(program, {"x": [1.0]}, [shown])
    reference = weakref.ref(program)
    del program, shown
    assert is_freed(reference)


def make_batches_with_another_group():
    def predictions():
        while True:
            yield run(executor, name="predict")[0]

    groups = {"predict": [[1], [2]], "train": predictions}
    executor = ht.Executor({name: [ht.iterable_op({name: each}) * 10] for name, each in groups.items()}, ctx=ht.cpu(0))
    return [run(executor, name="train")[0].item() for _ in range(3)]


def test_an_iterable_may_run_another_group(cpu):
    assert in_new_process(make_batches_with_another_group) == [100, 200, 100]


def test_a_callback_may_run_another_executor_and_read_its_own(ctx):
    x, w = ht.Variable("x"), ht.Variable("w", np.eye(200))
    inner = ht.Executor([x @ x @ x], ctx=ctx)
    y = ht.custom_op(lambda value: run(inner, {x: value})[0] + outer.state_dict()["w"], (w + w) @ w)
    outer = ht.Executor([y @ w, ht.fill_op(w, 0)], ctx=ctx)
    assert_equal(run(outer)[0], 9 * np.eye(200))
