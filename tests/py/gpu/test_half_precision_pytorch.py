"""cuBLASLt's and cuDNN's kernels in bf16 and fp16, forward and backward, against PyTorch. They need `--device=gpu`.

The real sizes are those of GPT-2 small and ResNet-50. The small ones also suit an emulated GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

import hetu as ht
from helpers import run

# PyTorch warns when its backward thread first uses the GPU.
pytestmark = pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS")


@dataclass
class Operation:
    library: str
    ours: Callable
    theirs: Callable  # takes torch.nn.functional first


def convolution(stride, padding):
    return Operation(
        "cuDNN",
        lambda x, filters: ht.conv2d_op(x, filters, padding, stride),
        lambda functional, x, filters: functional.conv2d(x, filters, None, stride, padding),
    )


def attention(causal):
    return Operation(
        "cuDNN",
        lambda *qkv: ht.attention_op(*qkv, causal=causal),
        lambda functional, *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=causal, enable_gqa=True),
    )


MATMUL = Operation("cuBLASLt", lambda a, b: a @ b, lambda _, a, b: a @ b)
LINEAR = Operation(
    "cuBLASLt",
    lambda *inputs: ht.linear_op(*inputs, trans_B=True),
    lambda functional, *inputs: functional.linear(*inputs),
)

# The shapes of the inputs, at the real size and at the small one.
CASES = {
    "matmul": (MATMUL, [(8192, 768), (768, 3072)], [(24, 16), (16, 40)]),
    "odd_matmul": (MATMUL, [(1023, 768), (768, 50257)], [(7, 16), (16, 33)]),
    "batched_matmul": (MATMUL, [(96, 512, 64), (96, 64, 512)], [(3, 16, 8), (3, 8, 16)]),
    "linear": (LINEAR, [(8192, 3072), (768, 3072), (768,)], [(24, 32), (16, 32), (16,)]),
    "stem_convolution": (convolution(2, 3), [(32, 3, 224, 224), (64, 3, 7, 7)], [(2, 3, 12, 12), (8, 3, 7, 7)]),
    "convolution": (convolution(1, 1), [(32, 64, 56, 56), (64, 64, 3, 3)], [(2, 8, 6, 6), (8, 8, 3, 3)]),
    "projection": (convolution(2, 0), [(32, 1024, 14, 14), (2048, 1024, 1, 1)], [(2, 8, 6, 6), (16, 8, 1, 1)]),
    "causal_attention": (attention(True), [(4, 12, 1024, 64)] * 3, [(1, 2, 16, 8)] * 3),
    "cross_attention": (
        attention(False),
        [(4, 12, 200, 64), (4, 12, 1000, 64), (4, 12, 1000, 64)],
        [(1, 2, 5, 8), (1, 2, 20, 8), (1, 2, 20, 8)],
    ),
    "grouped_query_attention": (
        attention(True),
        [(1, 32, 1024, 128), (1, 8, 1024, 128), (1, 8, 1024, 128)],
        [(1, 4, 16, 16), (1, 2, 16, 16), (1, 2, 16, 16)],
    ),
}


@pytest.fixture
def torch(device):
    if device != "gpu":
        pytest.skip("needs --device=gpu")
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def in_pytorch(torch, operation, inputs, upstream, dtype):
    """The result and its gradients, computed in `dtype`."""
    leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in inputs]
    result = operation.theirs(torch.nn.functional, *leaves)
    return [result.detach(), *torch.autograd.grad(result, leaves, upstream.to(dtype))]


def relative_error(actual, exact):
    assert actual.shape == exact.shape
    return ((actual.to(exact) - exact).abs().max() / exact.abs().max()).item()


@pytest.mark.parametrize("size", ["real", "small"])
@pytest.mark.parametrize("amp", ["bf16", "fp16"])
@pytest.mark.parametrize("case", CASES)
def test_result_and_gradients_are_as_accurate_as_pytorchs(case, amp, size, torch, ctx):
    """Both are compared with float64. Hetu may have twice PyTorch's error, and one more rounding."""
    if size == "real" and not torch.cuda.is_available():
        pytest.skip("this size needs a GPU that PyTorch can use")
    operation, real, small = CASES[case]
    shapes, place = (real, "cuda") if size == "real" else (small, "cpu")
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}[amp]
    torch.manual_seed(0)
    # They are rounded beforehand, so that all three compute from the same numbers.
    inputs = [torch.randn(shape, dtype=half, device=place) for shape in shapes]
    upstream = torch.randn(operation.theirs(torch.nn.functional, *inputs).shape, dtype=half, device=place)
    exact, theirs = (in_pytorch(torch, operation, inputs, upstream, dtype) for dtype in (torch.float64, half))
    allowed = [2 * relative_error(*pair) + torch.finfo(half).eps / 2 for pair in zip(theirs, exact, strict=True)]

    feeds = {ht.Variable("x"): tensor.float().cpu().numpy() for tensor in [*inputs, upstream]}
    *leaves, seed = feeds
    result = operation.ours(*leaves)
    executor = ht.Executor([result, *ht.gradients(result, leaves, insert_grad=seed)], ctx=ctx, amp=amp)
    plan = executor.explain(feed_dict=feeds)
    assert plan.fallbacks == []
    assert sum(f" by {operation.library}" in step for step in plan.steps) >= 2, plan

    for launch in "single launches", "capture", "replay":
        if launch != "single launches":
            # All gradients then change their sign, so a replay must really compute them.
            feeds[seed], exact = -feeds[seed], [exact[0], *(-gradient for gradient in exact[1:])]
        for index, ours in enumerate(run(executor, feeds)):
            what = f"the gradient of input {index - 1}" if index else "the result"
            assert relative_error(torch.from_numpy(ours), exact[index]) <= allowed[index], f"{what}, in the {launch}"
