"""What the GPU's plans of large training steps may move, launch and wait for. They are counted without a GPU."""

import importlib

import pytest

from test_gpu import BACK_END, BENCHMARKS

pytestmark = pytest.mark.skipif(not BACK_END.exists(), reason="Hetu was installed without HETU_CUDA=1")

GIGABYTES = {
    "gpt2": 55,
    "gpt2-dropout": 55,
    "gpt2-50257": 55,
    "llama": 300,
    "resnet50": 120,
    "vit": 110,
    "bert": 45,
    "dlrm": 7,
}


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("large_steps").STEPS


@pytest.mark.parametrize("model", GIGABYTES)
def test_a_step_keeps_its_budget(model, steps):
    plan = steps[model]().explain()
    assert plan.bytes_moved <= GIGABYTES[model] * 1e9, plan.summary()
    assert plan.cast_bytes <= 0.3e9, plan.summary()
    assert plan.fallbacks == []
    assert (plan.launches, plan.waits) == (1, 1)


@pytest.mark.parametrize("options", [{"amp": "fp16"}, {"ranks": 8}, {"ranks": 8, "grad_dtype": "bf16"}])
def test_loss_scaling_and_replicas_keep_one_graph(options, steps):
    plan = steps["gpt2"]().explain(**options)
    assert (plan.launches, plan.waits, plan.fallbacks) == (1, 1, [])
