"""What a program can read from the graph before it runs."""

import importlib
import socket

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate, refused
from hetu.context import DeviceGroup


def test_node_attributes():
    a, b = ht.Variable("a"), ht.Variable("b")
    node = ht.matmul_op(a, b)
    assert isinstance(node, ht.Op)
    assert list(node.inputs) == [a, b]
    assert a.id < b.id < node.id
    assert str(node) == node.name == f"{node.op_type}{node.id}"
    assert node.name in node.desc
    assert node.raw_ctx is None


def test_nodes_are_hashed_by_identity():
    x = ht.Variable("x")
    first, second = ht.relu_op(x), ht.relu_op(x)
    assert first != second
    assert len({first, second, x, ht.Variable("x")}) == 4
    assert {x: "found"}[first.inputs[0]] == "found"


def test_variable_attributes():
    value = np.arange(6, dtype=np.float32).reshape(2, 3)
    weight = ht.Variable("weight", value=value)
    assert (weight.name, str(weight), weight.shape, weight.trainable) == ("weight", "weight", (2, 3), True)
    assert list(weight.inputs) == []
    assert_equal(weight.tensor_value, value)
    assert not ht.Variable("frozen", value=value, trainable=False).trainable


@pytest.mark.parametrize("constructor", ["Variable", "placeholder_op"])
def test_fed_input_is_never_trainable(constructor):
    x = getattr(ht, constructor)(name="x", trainable=True)
    assert (x.name, x.trainable, x.shape) == ("x", False, None)


def test_value_is_copied(ctx):
    value = np.ones(3, np.float32)
    weight = ht.Variable("weight", value=value)
    value[:] = 7
    assert_equal(evaluate([weight], ctx)[0], [1, 1, 1])


def test_value_may_be_an_ndarray_a_list_or_a_scalar(ctx):
    values = [ht.array(np.array([1, 2]), ctx), [[1.5, 2.5]], 3.0, np.array(4.0)]
    results = evaluate([ht.Variable("v", value=value) for value in values], ctx)
    assert [result.tolist() for result in results] == [[1, 2], [[1.5, 2.5]], [3], [4]]


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (np.array([1.5]), {}, np.float32),
        (np.array([True]), {"trainable": False}, np.bool_),
        (np.array([3]), {}, np.float32),
        (np.array([2**40 + 1]), {"trainable": False}, np.int64),
        (np.array([0.1]), {"dtype": np.float64}, np.float64),
        (np.array([1.5]), {"dtype": np.float16}, np.float16),
        (np.array([2**24 + 1]), {"dtype": np.int32, "trainable": False}, np.int32),
    ],
)
def test_variable_dtype(value, options, expected, ctx):
    (result,) = evaluate([ht.Variable("v", value=value, **options)], ctx)
    assert result.dtype == expected
    assert result.tolist() == value.tolist()


def test_context_scopes_nest_and_ctx_overrides_them():
    x = ht.Variable("x")
    with ht.context(ht.gpu(0)):
        outer = ht.relu_op(x)
        with ht.context("gpu:1"):
            inner = ht.relu_op(x)
            own = ht.relu_op(x, ctx=ht.gpu(2))
        assert list(ht.get_current_context()) == [ht.gpu(0)]
    assert ht.get_current_context() is None
    assert isinstance(outer.raw_ctx, DeviceGroup)
    assert [list(node.raw_ctx) for node in (outer, inner, own)] == [[ht.gpu(0)], [ht.gpu(1)], [ht.gpu(2)]]


def test_context_is_left_after_an_error():
    with refused(TypeError), ht.context(ht.cpu(0)):
        ht.relu_op("x")
    assert ht.get_current_context() is None


def test_devices_are_equal_by_value():
    assert ht.gpu(1) == ht.gpu(dev_id=1)
    assert ht.cpu() == ht.cpu(0) != ht.gpu(0) != ht.gpu(1)
    assert len({ht.gpu(1), ht.gpu(1), ht.rgpu("elsewhere", 1)}) == 2
    assert [ht.is_gpu_ctx(device) for device in (ht.cpu(0), ht.gpu(0))] == [False, True]


def test_device_attributes():
    def describe(device):
        return str(device), device.device_type, device.device_id, device.hostname, device.local

    assert describe(ht.cpu(0)) == ("cpu(0)", 1, 0, "localhost", True)
    assert describe(ht.gpu(3)) == ("gpu(3)", 2, 3, "localhost", True)
    assert describe(ht.rcpu("elsewhere")) == ("elsewhere:cpu(0)", 1, 0, "elsewhere", False)
    assert describe(ht.rgpu("elsewhere", 1)) == ("elsewhere:gpu(1)", 2, 1, "elsewhere", False)


def test_own_host_name_is_local():
    assert ht.rgpu(socket.gethostname(), 1) == ht.gpu(1)


@pytest.mark.parametrize(
    ("alias", "module"), [("optim", "optimizer"), ("lr", "lr_scheduler"), ("init", "initializers")]
)
def test_module_aliases(alias, module):
    assert getattr(ht, alias) is importlib.import_module(f"hetu.{module}")


def test_softmax_func_is_plain_numpy():
    assert_close(ht.softmax_func(np.log([[1.0, 3.0], [2.0, 2.0]]) + 1000), [[0.25, 0.75], [0.5, 0.5]])
