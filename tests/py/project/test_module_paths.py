"""The module paths that the docs and the classic API show, and those that users' pickles name."""

import functools
import importlib
import pickle

import pytest

import hetu as ht
from helpers import in_new_process

# Each path, with names that programs take from it.
PATHS = {
    "hetu.communicator": "Communicator create_group ncclRedOp_t",
    "hetu.communicator.mpi_nccl_comm": "mpi_communicator ncclDataType_t ncclRedOp_t",
    "hetu.context": "DeviceGroup context get_current_context group_for",
    "hetu.cpu_links": "array_set matrix_multiply",
    "hetu.cstable": "CacheSparseTable",
    "hetu.data": "Images cifar10 mnist",
    "hetu.dataloader": "Dataloader DataloaderOp GNNDataLoaderOp dataloader_op",
    "hetu.drawing": "draw",
    "hetu.errors": "HetuError ShapeError",
    "hetu.gpu_links": "array_set matrix_multiply",
    "hetu.gpu_ops": """Executor HetuConfig Op PlaceholderOp Variable dispatch find_topo_sort get_worker_communicate
        gradients matmul_op new_group_comm placeholder_op scheduler_finish scheduler_init server_finish server_init
        softmax_func worker_finish worker_init wrapped_mpi_nccl_init""",
    "hetu.heturun": "main",
    "hetu.initializers": "random_normal zeros",
    "hetu.launcher": "launch",
    "hetu.lr_scheduler": "FixedScheduler StepScheduler",
    "hetu.metrics": "accuracy auc",
    "hetu.ndarray": """DLContext IndexedSlices NDArray ND_Sparse_Array array cpu empty gpu is_gpu_ctx
        numpyasdlarrayhandle rcpu rgpu sparse_array""",
    "hetu.nn": "Linear Module",
    "hetu.onnx": "export hetu2onnx import_model onnx2hetu",
    "hetu.onnx.backend": "prepare",
    "hetu.onnx.hetu2onnx": "export",
    "hetu.onnx.onnx2hetu": "from_onnx load_onnx",
    "hetu.optimizer": "AdamOptimizer OptimizerOp SGDOptimizer",
    "hetu.static": "Executor Program load_vars",
    "hetu.static.amp": "decorate",
    "hetu.static.nn": "cond fc",
    "hetu.static.unique_name": "generate",
    "hetu.stream": "Event Stream create_event_handle create_stream_handle",
    "hetu.tokenizers": "BertTokenizer",
    "graphboard.graph2fig": "close show",
}
# The first is a function as an attribute, and programs import the others before they use them.
NO_ATTRIBUTES = {"hetu.context", "hetu.cstable", "hetu.heturun", "hetu.launcher", "graphboard.graph2fig"}

# As version 0.1.0 wrote them.
GPU = (
    b"\x80\x02chetu._device\nDLContext\nq\x00)\x81q\x01}q\x02(X\t\x00\x00\x00device_idq\x03K\x01X\x0b\x00\x00\x00"
    b"device_typeq\x04K\x02X\x08\x00\x00\x00hostnameq\x05X\t\x00\x00\x00localhostq\x06ub."
)
CLASSES = {
    b"chetu._precision\nMixedPrecision\n.": ht.MixedPrecision,
    b"chetu.communicator.mpi_nccl_comm\nncclRedOp_t\n.": ht.ncclRedOp_t,
    b"chetu.context\nDeviceGroup\n.": ht.DeviceGroup,
}


def missing_names(module, path):
    return [name for name in PATHS[path].split() if not hasattr(module, name)]


@pytest.mark.parametrize("path", PATHS)
def test_path_imports_and_has_its_names(path):
    if path.startswith("hetu.onnx"):
        pytest.importorskip("onnx")
    assert missing_names(importlib.import_module(path), path) == []


def names_that_attributes_miss():
    paths = [path for path in PATHS if path not in NO_ATTRIBUTES and not path.startswith("hetu.onnx")]
    return [name for path in paths for name in missing_names(functools.reduce(getattr, path.split(".")[1:], ht), path)]


def test_paths_are_attributes_without_an_import():
    assert in_new_process(names_that_attributes_miss) == []


@pytest.mark.parametrize("path", ["hetu.communicator", "hetu.gpu_ops", "hetu.ndarray"])
def test_the_package_has_the_same_functions_and_classes(path):
    offered = {name: item for name, item in vars(importlib.import_module(path)).items() if callable(item)}
    assert {name: getattr(ht, name) for name in offered} == offered


def test_gpu_ops_has_every_operator():
    assert set(filter(callable, vars(ht.ops).values())) <= set(filter(callable, vars(ht.gpu_ops).values()))


@pytest.mark.parametrize(("name", "path"), [("context", "hetu.context"), ("dispatch", "hetu.ops.dispatch")])
def test_a_function_hides_the_module_of_its_name(name, path):
    function = getattr(importlib.import_module(path), name)
    assert getattr(ht, name) is function


def test_released_pickles_open():
    assert pickle.loads(GPU) == ht.gpu(1)
    assert {stored: pickle.loads(stored) for stored in CLASSES} == CLASSES
