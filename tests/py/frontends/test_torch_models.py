"""Architectures of transformers, and PyTorch's database of operators. HETU_TEST_TORCH=all checks all of both."""

import os

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch_models
import torch_operators

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

EVERYTHING = os.environ.get("HETU_TEST_TORCH") == "all"
SOME_OPERATORS = [
    "atan2",
    "cumprod",
    "diagonal_scatter",
    "index_add",
    "kthvalue",
    "masked_scatter",
    "nn.functional.adaptive_max_pool2d",
    "nn.functional.batch_norm",
    "nn.functional.conv_transpose3d",
    "nn.functional.cross_entropy",
    "nn.functional.interpolate.bilinear",
    "nn.functional.pad.reflect",
    "scatter_reduce.amax",
    "squeeze",
    "topk",
    "var_mean",
]


@pytest.mark.parametrize("kind", torch_models.ARCHITECTURES if EVERYTHING else ["llama", "bert", "whisper", "resnet"])
def test_an_imported_architecture(kind, ctx):
    torch_models.check_import(kind, ctx)


@pytest.mark.parametrize("kind", torch_models.ARCHITECTURES if EVERYTHING else ["gpt2", "convnext"])
def test_a_compiled_architecture(kind):
    torch_models.check_compilation(kind)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", torch_operators.OPERATORS if EVERYTHING else SOME_OPERATORS)
def test_an_operator(name):
    verdict, reason = torch_operators.verdict_on(name, 5 if EVERYTHING else 2)
    assert verdict == torch_operators.AGREES or (name not in SOME_OPERATORS and verdict != torch_operators.WRONG), (
        reason
    )
