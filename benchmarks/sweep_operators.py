"""The sweep's rows for each family of operators."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sweep_rows import (
    Contracting,
    F,
    Fixed,
    Function,
    Ids,
    Image,
    Input,
    PaddingMask,
    Positive,
    Size,
    State,
    Tensor,
    W,
    X,
    ht,
    row,
    torch,
)


def one(*shape: int) -> list[Any]:
    return [X(*shape)]


def image(*shape: int) -> list[Any]:
    return [Image(*shape)]


def matmul(name: str, small: Size, large: Size, trans_a: bool = False, trans_b: bool = False, **options: Any) -> None:
    row(
        f"matmul/{name}",
        lambda a, b: ht.matmul_op(a, b, trans_a, trans_b),
        lambda a, b: (a.T if trans_a else a) @ (b.T if trans_b else b),
        lambda m, k, n: [X(k, m) if trans_a else X(m, k), W(n, k) if trans_b else W(k, n)],
        small,
        large,
        **options,
    )


matmul("square", (128, 128, 128), (1024, 1024, 1024))
matmul("odd", (67, 131, 99), (1001, 777, 555))
matmul("batch_1", (1, 512, 512), (1, 4096, 2048), trans_b=True)
matmul("skinny", (8, 512, 512), (8, 4096, 2048), trans_b=True)
matmul("tall", (4096, 16, 16), (131072, 32, 32))
matmul("few_columns", (1024, 256, 2), (16384, 512, 4))
matmul("deep", (16, 4096, 16), (32, 131072, 32))
matmul("both_transposed", (128, 128, 128), (1024, 1024, 1024), trans_a=True, trans_b=True)
matmul("float64", (128, 128, 128), (768, 768, 768), dtype="float64")
matmul("bf16", (128, 256, 256), (1024, 1024, 1024), trans_b=True, dtype="bf16")
matmul("bf16_batch_1", (1, 512, 512), (1, 4096, 2048), trans_b=True, dtype="bf16", modes="f")
for name, small, large in [
    ("batched_tiny", (256, 4, 4, 4), (32768, 4, 4, 4)),
    ("batched_small", (32, 27, 32, 27), (1024, 27, 64, 27)),
    ("batched_vector", (64, 1, 64, 50), (1024, 1, 64, 50)),
]:
    row(
        f"matmul/{name}",
        lambda a, b: ht.batch_matmul_op(a, b),
        lambda a, b: a @ b,
        lambda b, m, k, n: [X(b, m, k), X(b, k, n)],
        small,
        large,
    )


def conv(
    name: str,
    small: Size,
    large: Size,
    kernel: Size = (3, 3),
    groups: int | None = 1,
    layout: Callable[..., Input] = Image,
    dtype: str = "float32",
    **window: Any,
) -> None:
    """A size is (batch, channels, outputs, height, width). With `groups=None` each channel is a group."""
    window.setdefault("padding", tuple(side // 2 * window.get("dilation", 1) for side in kernel))
    row(
        f"conv/{name}",
        lambda x, w, g: ht.conv2d_op(x, w, groups=g, **window),
        lambda x, w, g: F.conv2d(x, w, groups=g, **window),
        lambda n, c, o, h, w: [layout(n, c, h, w), W(o, c // (groups or c), *kernel), groups or c],
        small,
        large,
        dtype=dtype,
    )


conv("3x3", (1, 32, 32, 16, 16), (8, 64, 64, 56, 56))
conv("3x3_nchw", (1, 32, 32, 16, 16), (8, 64, 64, 56, 56), layout=X)
conv("3x3_bf16", (1, 32, 32, 16, 16), (8, 64, 64, 56, 56), dtype="bf16")
conv("3x3_stride_2", (1, 32, 64, 16, 16), (8, 128, 128, 56, 56), stride=2)
conv("1x1", (1, 64, 256, 14, 14), (8, 256, 1024, 14, 14), (1, 1))
conv("1x1_2048", (1, 2048, 512, 7, 7), (16, 2048, 512, 7, 7), (1, 1))
conv("7x7_stride_2", (1, 3, 64, 64, 64), (4, 3, 64, 224, 224), (7, 7), stride=2)
conv("patches_16", (1, 3, 192, 64, 64), (8, 3, 384, 224, 224), (16, 16), stride=16, padding=0)
conv("depthwise_3x3", (1, 96, 96, 14, 14), (8, 144, 144, 56, 56), groups=None)
conv("depthwise_stride_2", (1, 96, 96, 14, 14), (8, 144, 144, 56, 56), groups=None, stride=2)
conv("depthwise_7x7", (1, 96, 96, 14, 14), (4, 96, 96, 56, 56), (7, 7), groups=None)
conv("depthwise_dilated", (1, 96, 96, 14, 14), (2, 128, 128, 32, 32), groups=None, dilation=2)
conv("depthwise_1d", (1, 128, 128, 1, 100), (4, 256, 256, 1, 500), (1, 31), groups=None)
conv("grouped_32", (1, 128, 128, 14, 14), (4, 128, 128, 56, 56), groups=32)
conv("dilated", (1, 32, 32, 16, 16), (4, 128, 128, 32, 32), dilation=4)
conv("thin_3_to_4", (1, 3, 4, 64, 64), (8, 3, 4, 224, 224))
conv("thin_64_to_1", (1, 64, 1, 32, 32), (4, 64, 1, 128, 128))
conv("1d", (1, 32, 32, 1, 256), (8, 128, 128, 1, 2048), (1, 5))
row(
    "conv/transposed",
    lambda x, w: ht.conv2d_transpose_op(x, w, 1, 2),
    lambda x, w: F.conv_transpose2d(x, w, None, 2, 1),
    lambda n, c, o, side: [Image(n, c, side, side), W(c, o, 4, 4)],
    (1, 32, 16, 16),
    (8, 128, 64, 32),
)

IMAGES = (2, 32, 16, 16), (8, 64, 64, 64)
row("pool/max_3x3", lambda x: ht.max_pool2d_op(x, 3, 3, 1, 2), lambda x: F.max_pool2d(x, 3, 2, 1), image, *IMAGES)
row("pool/average_2x2", lambda x: ht.avg_pool2d_op(x, 2, 2, 0, 2), lambda x: F.avg_pool2d(x, 2), image, *IMAGES)
row(
    "pool/global",
    lambda x: ht.reduce_mean_op(x, [2, 3]),
    lambda x: x.mean((2, 3)),
    image,
    (2, 256, 7, 7),
    (32, 2048, 7, 7),
)
for mode in ("nearest", "bilinear"):
    row(
        f"resize/{mode}_x2",
        lambda x, m: ht.resize_op(x, scale_factor=2, mode=m),
        lambda x, m: F.interpolate(x, scale_factor=2, mode=m),
        lambda *shape, mode=mode: [Image(*shape), mode],
        (2, 32, 16, 16),
        (8, 64, 32, 32),
    )
row(
    "resize/bilinear_rgb",
    lambda x, side: ht.resize_op(x, side),
    lambda x, side: F.interpolate(x, side, mode="bilinear"),
    lambda n, before, after: [Image(n, 3, before, before), after],
    (1, 64, 48),
    (8, 384, 224),
    modes="f",
)


def image_norm(n: int, c: Tensor, h: Tensor, w: Tensor) -> list[Any]:
    return [Image(n, c, h, w), W(c), W(c)]


MATRICES = (64, 256), (4096, 1024)
row(
    "norm/batch",
    lambda x, g, b: ht.batch_normalization_op(x, g, b, eps=1e-5),
    lambda x, g, b: F.batch_norm(x, None, None, g, b, True),
    image_norm,
    *IMAGES,
)
row(
    "norm/group",
    lambda x, g, b: ht.group_normalization_op(x, g, b, 8),
    lambda x, g, b: F.group_norm(x, 8, g, b),
    image_norm,
    *IMAGES,
)
row("norm/instance", lambda x: ht.instance_normalization2d_op(x, 1e-5), lambda x: F.instance_norm(x), image, *IMAGES)
row(
    "norm/layer",
    lambda x, g, b: ht.layer_normalization_op(x, g, b, 1e-5),
    lambda x, g, b: F.layer_norm(x, g.shape, g, b),
    lambda n, d: [X(n, d), W(d), W(d)],
    *MATRICES,
)
row(
    "norm/rms",
    lambda x, g: ht.rms_normalization_op(x, g),
    lambda x, g: F.rms_norm(x, g.shape, g, 1e-6),
    lambda n, d: [X(n, d), W(d)],
    *MATRICES,
)
row("norm/l2", lambda x: x / ht.norm_op(x, 1), lambda x: F.normalize(x), one, *MATRICES)

VOCABULARY = (1, 50257), (128, 50257)
row("softmax/vocabulary", lambda x: ht.softmax_op(x), lambda x: x.softmax(-1), one, *VOCABULARY)
row("softmax/log_vocabulary", lambda x: ht.log_softmax_op(x), lambda x: x.log_softmax(-1), one, *VOCABULARY)
row("softmax/narrow", lambda x: ht.softmax_op(x), lambda x: x.softmax(-1), one, (1024, 8), (131072, 8))
row(
    "loss/cross_entropy_50k",
    lambda x, y: ht.softmaxcrossentropy_sparse_op(x, y),
    lambda x, y: F.cross_entropy(x, y, reduction="none"),
    lambda n, v: [X(n, v), Ids(v, n)],
    *VOCABULARY,
)
row(
    "loss/binary_logits",
    lambda x, y: ht.binarycrossentropywithlogits_op(x, y),
    lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
    lambda *shape: [X(*shape), Fixed(*shape)],
    (64, 256),
    (1024, 1024),
)


def attention(
    name: str, small: Size, large: Size, causal: bool = False, masked: bool = False, keep: float = 1.0, **options: Any
) -> None:
    """A size is (batch, heads, key heads, queries, keys, width)."""
    row(
        f"attention/{name}",
        lambda q, k, v, mask: ht.attention_op(q, k, v, mask, causal, keep_prob=keep),
        lambda q, k, v, mask: F.scaled_dot_product_attention(
            q, k, v, mask, 1 - keep, causal, enable_gqa=q.shape[1] != k.shape[1]
        ),
        lambda b, h, g, n, m, d: [X(b, h, n, d), X(b, g, m, d), X(b, g, m, d), PaddingMask(b, m) if masked else None],
        small,
        large,
        random=keep < 1,
        **options,
    )


attention("long_causal", (1, 2, 2, 256, 256, 64), (1, 2, 2, 4096, 4096, 64), causal=True)
attention("gqa", (1, 8, 2, 64, 64, 64), (1, 16, 4, 512, 512, 128), causal=True)
attention("padding_mask", (2, 4, 4, 64, 64, 64), (8, 12, 12, 197, 197, 64), masked=True)
attention("dropout", (2, 4, 4, 64, 64, 64), (4, 8, 8, 256, 256, 64), keep=0.9)
attention("bf16", (2, 4, 4, 64, 64, 64), (2, 8, 8, 512, 512, 64), dtype="bf16")
attention("decode", (1, 12, 12, 1, 128, 64), (1, 16, 16, 1, 2048, 128), modes="f")
attention("decode_gqa", (1, 12, 2, 1, 128, 64), (1, 32, 4, 1, 4096, 128), modes="f")


@cache  # a model computes its tables once
def angles(length: int, width: int) -> list[Tensor]:
    turns = np.arange(length)[:, None] * 10000.0 ** (-np.arange(width // 2) * 2 / width)
    return [torch.from_numpy(np.tile(f(turns), 2).astype(np.float32)) for f in (np.cos, np.sin)]


def torch_rotary(x: Tensor) -> Tensor:
    (cosine, sine), (first, second) = angles(*x.shape[-2:]), x.chunk(2, -1)
    return x * cosine + torch.cat([-second, first], -1) * sine


row("attention/rotary", lambda x: ht.rotary_op(x), torch_rotary, one, (1, 4, 64, 64), (1, 8, 2048, 128))

for name, axes in [("all", [0, 1]), ("rows", [1]), ("columns", [0])]:
    row(
        f"reduce/sum_{name}",
        lambda x, a=axes: ht.reduce_sum_op(x, a),
        lambda x, a=axes: x.sum(a),
        one,
        *MATRICES,
        modes="f",
    )
row(
    "reduce/sum_middle",
    lambda x: ht.reduce_sum_op(x, 1),
    lambda x: x.sum(1),
    one,
    (32, 26, 16),
    (4096, 26, 16),
    modes="f",
)
row(
    "reduce/sum_narrow_rows",
    lambda x: ht.reduce_sum_op(x, 1),
    lambda x: x.sum(1),
    one,
    (4096, 3),
    (524288, 3),
    modes="f",
)
row(
    "reduce/sum_narrow_columns",
    lambda x: ht.reduce_sum_op(x, 0),
    lambda x: x.sum(0),
    one,
    (4096, 3),
    (524288, 3),
    modes="f",
)
row("reduce/max_rows", lambda x: ht.reduce_max_op(x, 1), lambda x: x.amax(1), one, *MATRICES)
row("reduce/min_columns", lambda x: ht.reduce_min_op(x, 0), lambda x: x.amin(0), one, *MATRICES, modes="f")
row("reduce/norm", lambda x: ht.norm_op(x, [0, 1]), lambda x: torch.linalg.vector_norm(x), one, *MATRICES, modes="f")
row("order/argmax_vocabulary", lambda x: ht.argmax_op(x, 1), lambda x: x.argmax(1), one, *VOCABULARY, modes="f")
row("order/argmax_classes", lambda x: ht.argmax_op(x, 1), lambda x: x.argmax(1), one, (256, 10), (65536, 10), modes="f")
row(
    "order/top_50",
    lambda x: ht.topk_val_op(x, ht.topk_idx_op(x, 50)),
    lambda x: x.topk(50)[0],
    one,
    (1, 50257),
    (32, 50257),
    modes="f",
)
row(
    "order/top_2_of_8",
    lambda x: ht.topk_val_op(x, ht.topk_idx_op(x, 2)),
    lambda x: x.topk(2)[0],
    one,
    (256, 8),
    (32768, 8),
)
row(
    "order/sort",
    lambda x: ht.gather_op(x, 1, ht.argsort_op(x)),
    lambda x: x.sort()[0],
    one,
    (16, 256),
    (4, 50257),
    modes="f",
)
row(
    "order/sort_ids",
    lambda x: ht.argsort_op(x, 0),
    lambda x: x.argsort(stable=True),
    lambda n: [Ids(100000, n)],
    (4096,),
    (500000,),
    modes="f",
)
row(
    "order/cumsum_rows",
    lambda x: ht.cumsum_with_bias_op(x, 0, 1),
    lambda x: x.cumsum(1),
    one,
    (64, 256),
    (1024, 1024),
    modes="f",
)
row(
    "order/cumsum_columns",
    lambda x: ht.cumsum_with_bias_op(x, 0, 0),
    lambda x: x.cumsum(0),
    one,
    (64, 256),
    (1024, 1024),
    modes="f",
)

row(
    "index/gather",
    lambda x, i: ht.gather_op(x, 1, i),
    lambda x, i: x.gather(1, i),
    lambda n, d: [X(n, d), Ids(d, n, d)],
    (64, 256),
    (1024, 1024),
)
row(
    "index/scatter_add",
    lambda x, i, v: ht.scatter_add_op(x, 0, i, v),
    lambda x, i, v: x.scatter_add(0, i, v),
    lambda n, d: [X(n // 8, d), Ids(n // 8, n, d), X(n, d)],
    (256, 64),
    (16384, 64),
)
row(
    "index/one_hot",
    lambda i: ht.one_hot_op(i, 1000),
    lambda i: F.one_hot(i, 1000).float(),
    lambda n: [Ids(1000, n)],
    (32,),
    (2048,),
    modes="f",
)
row(
    "index/masked_fill",
    lambda x, m: ht.masked_fill_op(x, m, -9.0),
    lambda x, m: x.masked_fill(m, -9.0),
    lambda *shape: [X(*shape), Input(shape, "fixed", lambda rng, s: rng.random(s) < 0.5)],
    (64, 256),
    (2048, 1024),
)
row(
    "index/lookup",
    lambda t, i: ht.embedding_lookup_op(t, i),
    lambda t, i: F.embedding(i, t),
    lambda n, rows, d: [W(rows, d), Ids(rows, n)],
    (256, 1000, 32),
    (32768, 100000, 64),
    modes="f",
)
row(
    "index/bag",
    lambda t, i: ht.embedding_bag_op(t, i),
    lambda t, i: F.embedding_bag(i, t, mode="sum"),
    lambda n, each, rows, d: [W(rows, d), Ids(rows, n, each)],
    (64, 8, 1000, 32),
    (2048, 40, 100000, 64),
    modes="f",
)

row(
    "move/transpose", lambda x: ht.transpose_op(x), lambda x: x.T.contiguous(), one, (128, 128), (2048, 2048), modes="f"
)
row(
    "move/to_channels_last",
    lambda x: ht.transpose_op(x, (0, 2, 3, 1)),
    lambda x: x.permute(0, 2, 3, 1).contiguous(),
    one,
    *IMAGES,
    modes="f",
)
row(
    "move/split_heads",
    lambda x: ht.transpose_op(x, (0, 2, 1, 3)),
    lambda x: x.transpose(1, 2).contiguous(),
    one,
    (2, 32, 4, 64),
    (8, 512, 12, 64),
    modes="f",
)
row(
    "move/uint8_to_float",
    lambda x: ht.transpose_op(ht.cast_op(x, "float32"), (0, 3, 1, 2)) / 255,
    lambda x: x.permute(0, 3, 1, 2).contiguous().float() / 255,
    lambda *shape: [Input(shape, "fixed", lambda rng, s: rng.integers(256, size=s, dtype=np.uint8))],
    (8, 32, 32, 3),
    (16, 224, 224, 3),
    modes="f",
)
row(
    "move/concat",
    lambda *xs: ht.concatenate_op(list(xs), 1),
    lambda *xs: torch.cat(xs, 1),
    lambda n, d: [X(n, d) for _ in range(8)],
    (64, 32),
    (4096, 128),
    modes="f",
)
row(
    "move/concat_channels",
    lambda a, b: ht.concat_op(a, b, 1),
    lambda a, b: torch.cat([a, b], 1),
    lambda *shape: 2 * image(*shape),
    *IMAGES,
    modes="f",
)
row("move/pad", lambda x: ht.pad_op(x, [[2, 2], [2, 2]]), lambda x: F.pad(x, (2,) * 4), one, *IMAGES)
row(
    "move/pad_reflect",
    lambda x: ht.pad_op(x, [[2, 2], [2, 2]], "REFLECT"),
    lambda x: F.pad(x, (2,) * 4, "reflect"),
    one,
    *IMAGES,
)
row("move/strided_slice", lambda x: x[:, ::2], lambda x: x[:, ::2].contiguous(), one, *MATRICES)
row(
    "move/roll",
    lambda x: ht.roll_op(x, [3, 3], [1, 2]),
    lambda x: x.roll((3, 3), (1, 2)),
    one,
    (1, 14, 14, 96),
    (8, 56, 56, 96),
    modes="f",
)

ELEMENTS = (64, 256), (2048, 1024)
row("random/dropout", lambda x: ht.dropout_op(x, 0.9), lambda x: F.dropout(x, 0.1), one, *ELEMENTS, random=True)
row(
    "random/uniform",
    lambda s: ht.uniform_sample_op(s),
    lambda s: torch.rand(s),
    lambda *s: [s],
    *ELEMENTS,
    modes="f",
    random=True,
)
row(
    "random/normal",
    lambda s: ht.normal_sample_op(s),
    lambda s: torch.randn(s),
    lambda *s: [s],
    *ELEMENTS,
    modes="f",
    random=True,
)


def elementwise(
    name: str, hetu: Function, peer: Function, kind: Callable[..., Input] = X, count: int = 1, **options: Any
) -> None:
    row(f"elementwise/{name}", hetu, peer, lambda *shape: [kind(*shape)] * count, *ELEMENTS, **options)


elementwise("add", lambda a, b: a + b, lambda a, b: a + b, count=2, modes="f")
elementwise("exp", lambda x: ht.exp_op(x), lambda x: x.exp(), modes="f")
elementwise("log", lambda x: ht.log_op(x), lambda x: x.log(), Positive, modes="f")
elementwise("tanh", lambda x: ht.tanh_op(x), lambda x: x.tanh())
elementwise("sin", lambda x: ht.sin_op(x), lambda x: x.sin())
elementwise("gelu", lambda x: ht.gelu_op(x), lambda x: F.gelu(x))
elementwise("swiglu", lambda a, b: ht.silu_op(a) * b, lambda a, b: F.silu(a) * b, count=2)
elementwise("cube", lambda x: x**3, lambda x: x**3)
elementwise("power", lambda x: x**2.2, lambda x: x**2.2, Positive)
elementwise("mod", lambda x: x % 0.25, lambda x: x % 0.25, modes="f")
elementwise("exp_float64", lambda x: ht.exp_op(x), lambda x: x.exp(), modes="f", dtype="float64")
row(
    "elementwise/narrow_broadcast",
    lambda x, s: x * s,
    lambda x, s: x * s,
    lambda n, d: [X(n, d), X(n, 1)],
    (4096, 4),
    (524288, 4),
)


def hetu_adamw(*tensors: Tensor, clip: float | None = None) -> Tensor:
    optimizer = ht.optim.AdamWOptimizer(1e-3, epsilon=1e-8)
    optimizer.params = list(tensors[::2])
    return ht.optim.OptimizerOp(tensors[1::2], optimizer, clip)


def torch_adamw(*tensors: Tensor, clip: float | None = None) -> Function:
    weights = tensors[::2]
    for weight, gradient in zip(weights, tensors[1::2], strict=True):
        weight.grad = gradient
    optimizer = torch.optim.AdamW(weights, 1e-3, fused=True)
    return lambda: (clip and torch.nn.utils.clip_grad_norm_(weights, clip, foreach=True), optimizer.step())


def hetu_bag_step(table: Tensor, ids: Tensor, gradient: Tensor) -> Tensor:
    optimizer = ht.optim.SGDOptimizer(0.1)
    optimizer.params = [table]
    return ht.optim.OptimizerOp(ht.gradients(ht.embedding_bag_op(table, ids), [table], gradient), optimizer)


def torch_bag_step(table: Tensor, ids: Tensor, gradient: Tensor) -> Function:
    optimizer = torch.optim.SGD([table], 0.1)
    return lambda: (
        optimizer.zero_grad(),
        F.embedding_bag(ids, table, mode="sum", sparse=True).backward(gradient),
        optimizer.step(),
    )


def weights_and_gradients(count: int, elements: int) -> list[Any]:
    return [W(elements), State(elements)] * count


row("optimizer/adamw_many", hetu_adamw, torch_adamw, weights_and_gradients, (50, 256), (500, 1024), modes="step")
row("optimizer/adamw_few", hetu_adamw, torch_adamw, weights_and_gradients, (2, 65536), (4, 1 << 20), modes="step")
row(
    "optimizer/adamw_clipped",
    lambda *t: hetu_adamw(*t, clip=1.0),
    lambda *t: torch_adamw(*t, clip=1.0),
    weights_and_gradients,
    (50, 256),
    (64, 65536),
    modes="step",
)
row(
    "optimizer/bag_sgd",
    hetu_bag_step,
    torch_bag_step,
    lambda n, each, rows, d: [W(rows, d), Ids(rows, n, each), Fixed(n, d)],
    (64, 8, 1000, 32),
    (2048, 40, 100000, 64),
    modes="step",
)


def hetu_loop(x: Tensor, w: Tensor) -> Tensor:
    return ht.while_loop(lambda n, x: ht.less_op(n, 50), lambda n, x: [n + 1, ht.tanh_op(x @ w + 0.1)], [0, x])[1]


def torch_loop(x: Tensor, w: Tensor) -> Tensor:
    for _ in range(50):
        x = torch.tanh(x @ w + 0.1)
    return x


def hetu_lstm(x: Tensor, into: Tensor, across: Tensor, bias: Tensor) -> Tensor:
    return ht.recurrence_op(ht.linear_op(x, into, bias, trans_B=True), across)[0]


def torch_lstm(x: Tensor, into: Tensor, across: Tensor, bias: Tensor) -> Tensor:
    zero = x.new_zeros(1, x.shape[1], across.shape[1])
    weights = [into, across, bias, torch.zeros_like(bias)]
    return torch.lstm(x, (zero, zero), weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)[0]


row("loop/while", hetu_loop, torch_loop, lambda n, d: [X(n, d), Contracting(d, d)], (1, 32), (16, 512), modes="f")
row(
    "loop/lstm",
    hetu_lstm,
    torch_lstm,
    lambda n, t, d: [X(t, n, d), Contracting(4 * d, d), Contracting(4 * d, d), W(4 * d)],
    (1, 100, 128),
    (32, 50, 256),
)
