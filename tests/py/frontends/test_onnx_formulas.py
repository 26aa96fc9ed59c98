"""Norms and GELU that a model writes out are imported as one operator."""

import numpy as np
import pytest

import hetu as ht
from onnx_helpers import in_hetu, in_onnx_runtime, parse

LAYER_NORM = """
    mean = ReduceMean<axes = [{axis}]>(x) centred = Sub(x, mean) squares = Pow(centred, two)
    variance = ReduceMean<axes = [{axis}]>(squares) safe = Add(variance, eps) root = Sqrt(safe)
    unit = Div(centred, root) scaled = Mul(unit, {scale}) y = Add(scaled, bias)
"""
RMS_NORM = """
    squares = Mul(x, x) mean = ReduceMean<axes = [-1]>(squares) safe = Add(eps, mean) root = Sqrt(safe)
    inverse = Div(one, root) unit = Mul({normalised}, inverse) y = Mul(scale, unit)
"""
GELU = "u = Div(x, {root}) erf = Erf(u) gate = Add(erf, one) twice = Mul(x, gate) y = Mul(twice, half)"
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "root_two": 2**0.5, "eps": 1e-3}


@pytest.mark.parametrize(
    ("body", "operator"),
    [
        (LAYER_NORM.format(axis=-1, scale="scale"), "layer_normalization"),
        (LAYER_NORM.format(axis=2, scale="scale"), "layer_normalization"),
        (LAYER_NORM.format(axis=1, scale="scale"), None),
        (LAYER_NORM.format(axis=-1, scale="two"), None),
        (RMS_NORM.format(normalised="x"), "rms_normalization"),
        (RMS_NORM.format(normalised="bias"), None),
        (GELU.format(root="root_two"), "gelu"),
        (GELU.format(root="two"), None),
    ],
    ids=lambda value: value if value and len(value) < 20 else "",
)
def test_only_the_very_formula_is_recognised(body, operator, ctx, rng):
    weights = {name: rng.normal(size=7).astype(np.float32) for name in ("scale", "bias")}
    numbers = {name: np.array(number, np.float32) for name, number in NUMBERS.items()}
    model = parse(f"(float[n, m, 7] x) => (float[n, m, 7] y) {{ {body} }}", 13, **weights, **numbers)
    made_by = ht.onnx.import_model(model).outputs["y"].operator_name
    assert made_by == operator if operator else made_by in ("add", "mul")
    x = rng.normal(size=(2, 5, 7))
    np.testing.assert_allclose(in_hetu(model, ctx, x)[0], in_onnx_runtime(model, x)[0], atol=1e-5)
