"""ONNX's own node tests, through the standard backend. Each passes or is refused as unsupported."""

import warnings

import numpy as np
import pytest

import hetu as ht
from helpers import assert_equal, refused
from onnx_helpers import onnx, parse

LEAST_PASSING = 1796  # of the 2,228 in onnx 1.24


def as_arrays(items):
    return [onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def test_node_tests_pass_or_are_refused(cpu):
    # They are made on the spot, by code that overflows on purpose.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test import loader, runner

        cases = loader.load_model_tests(kind="node")
    passed, wrong = 0, {}
    for case in cases:
        try:
            prepared = ht.onnx.backend.prepare(case.model)
            for inputs, outputs in case.data_sets:
                results = prepared.run(as_arrays(inputs))
                runner.Runner.assert_similar_outputs(as_arrays(outputs), results, case.rtol, case.atol)
            passed += 1
        except ht.onnx.UnsupportedError:
            pass
        except Exception as error:
            wrong[case.name] = error
    print(f"{passed} of {len(cases)} pass, and {len(wrong)} are wrong")
    assert wrong == {}
    assert passed >= LEAST_PASSING


def test_backend_has_the_standard_interface():
    backend = ht.onnx.backend
    assert issubclass(backend.HetuBackend, onnx.backend.base.Backend)
    assert [backend.supports_device(name) for name in ("CPU", "CUDA", "TPU")] == [True, ht.cuda_available(), False]
    model = parse("(float[N] a, float[N] b) => (float[N] sum, bool[N] less) { sum = Add(a, b) less = Less(a, b) }")
    a, b = np.float32([1, 5]), np.float32([2, 3])
    assert backend.is_compatible(model)
    assert not backend.is_compatible(parse("(float[N] a) => (int64[1, M] b) { b = NonZero(a) }"))
    assert_equal(backend.run_model(model, [a, b])[0], [3, 8])
    assert_equal(backend.prepare(model, optimize=False).run({"b": b, "a": a})["less"], [True, False])
    assert_equal(backend.run_node(onnx.helper.make_node("Mul", ["a", "b"], ["y"]), [a, b]).y, [2, 15])
    with refused(ValueError, "'a', 'b'"):
        backend.run_model(model, [a])
    with refused(ValueError, "TPU"):
        backend.prepare(model, "TPU")


@pytest.mark.parametrize("count", [3, 20])
def test_backend_follows_shapes_that_are_fed(count):
    prepared = ht.onnx.backend.prepare(parse("(float[N] x, int64[2] s) => (float[A, B] y) { y = Reshape(x, s) }"))
    for rows in [*range(1, count), 1]:
        x = np.arange(rows * 2, dtype=np.float32)
        assert_equal(prepared.run([x, np.array([rows, -1])])[0], x.reshape(rows, 2))
