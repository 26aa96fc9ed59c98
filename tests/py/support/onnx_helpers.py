"""Small ONNX models from text, and ONNX Runtime as the judge of results."""

import numpy as np
import pytest

import hetu as ht
from helpers import evaluate

onnx = pytest.importorskip("onnx", reason="onnx is not installed")
onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
RULES = pytest.importorskip("hetu.onnx._export.rules").RULES


def parse(text, opset=19, **initializers):
    """`text` starts at the graph's inputs. The domain "my" is for functions and for unknown operators."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> graph {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


def open_session(model):
    """For a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def named(session, arrays):
    """Feeds for its inputs, in their order. Like Hetu's placeholders, they take floats as float32."""
    arrays = [np.asarray(array, np.float32) if array.dtype == np.float64 else array for array in arrays]
    return {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}


def in_onnx_runtime(model, *arrays):
    session = open_session(model)
    return session.run(None, named(session, arrays))


def in_hetu(model, ctx, *arrays):
    imported = ht.onnx.import_model(model)
    return evaluate(list(imported.outputs.values()), ctx, dict(zip(imported.inputs.values(), arrays, strict=True)))
