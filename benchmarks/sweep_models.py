"""The sweep's rows for whole training steps.

Each model is written once, over a HetuNet or a TorchNet. Weights are numbered in the order of their use, and so agree.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sweep_operators import torch_rotary
from sweep_rows import (
    F,
    Function,
    Ids,
    Image,
    Size,
    Tensor,
    X,
    ht,
    normal,
    row,
    torch,
)


def torch_weight(array: np.ndarray) -> Tensor:
    tensor = torch.tensor(array)
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class Net:
    def __init__(self) -> None:
        self.weights: list[Tensor] = []
        self.used = 0

    def variable(self, value: np.ndarray) -> Tensor:
        raise NotImplementedError

    def weight(self, *shape: int, fan_in: int | None = None, fill: float | None = None) -> Tensor:
        if self.used == len(self.weights):
            rng = np.random.default_rng(self.used)
            value = (
                normal(rng, shape) / math.sqrt(fan_in or math.prod(shape[1:])) if fill is None else np.full(shape, fill)
            )
            self.weights.append(self.variable(value.astype(np.float32)))
        self.used += 1
        return self.weights[self.used - 1]

    def affine(self, width: int) -> tuple[Tensor, Tensor]:
        return self.weight(width, fill=1), self.weight(width, fill=0)


class HetuNet(Net):
    def __init__(self) -> None:
        super().__init__()
        self.relu, self.gelu, self.silu, self.rotary = ht.relu_op, ht.gelu_op, ht.silu_op, ht.rotary_op
        self.reshape, self.permute, self.concat, self.mean = (
            ht.array_reshape_op,
            ht.transpose_op,
            ht.concatenate_op,
            ht.reduce_mean_op,
        )

    def variable(self, value: np.ndarray) -> Tensor:
        return ht.Variable(f"w{self.used}", value)

    def relu6(self, x: Tensor) -> Tensor:
        return ht.clamp_op(x, min=0, max=6)

    def linear(self, x: Tensor, inputs: int, outputs: int, bias: bool = True) -> Tensor:
        w = self.weight(outputs, inputs)
        return ht.linear_op(x, w, self.weight(outputs, fill=0), trans_B=True) if bias else x @ ht.transpose_op(w)

    def conv(self, x: Tensor, inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> Tensor:
        w = self.weight(outputs, inputs // groups, side, side)
        return ht.conv2d_op(x, w, side // 2 if side % 2 else 0, stride, groups=groups)

    def batch_norm(self, x: Tensor, width: int) -> Tensor:
        return ht.batch_normalization_op(x, *self.affine(width), eps=1e-5)

    def group_norm(self, x: Tensor, width: int) -> Tensor:
        return ht.group_normalization_op(x, *self.affine(width), 8)

    def layer_norm(self, x: Tensor, width: int) -> Tensor:
        return ht.layer_normalization_op(x, *self.affine(width), 1e-5)

    def rms_norm(self, x: Tensor, width: int) -> Tensor:
        return ht.rms_normalization_op(x, self.weight(width, fill=1))

    def max_pool(self, x: Tensor) -> Tensor:
        return ht.max_pool2d_op(x, 3, 3, 1, 2)

    def double(self, x: Tensor) -> Tensor:
        return ht.resize_op(x, scale_factor=2)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        return ht.attention_op(q, k, v, causal=causal)

    def bag(self, ids: Tensor, rows: int, width: int) -> Tensor:
        return ht.embedding_bag_op(self.weight(rows, width, fan_in=rows), ids)

    def pairs(self, x: Tensor) -> Tensor:
        return ht.tril_lookup_op(ht.batch_matmul_op(x, x, trans_B=True), -1)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ht.reduce_mean_op(ht.softmaxcrossentropy_sparse_op(logits, labels), 0)

    def gru(self, x: Tensor, length: int, width: int) -> Tensor:
        """Unrolled by hand, which measures long chains of small steps."""
        inputs, across, bias = (
            self.linear(x, width, 3 * width),
            self.weight(3 * width, width),
            self.weight(3 * width, fill=0),
        )
        h, outputs = ht.zeroslike_op(x[0]), []
        for t in range(length):
            both = inputs[t], ht.linear_op(h, across, bias, trans_B=True)
            (ir, iz, new), (hr, hz, old) = ([gates[:, i * width : (i + 1) * width] for i in range(3)] for gates in both)
            n = ht.tanh_op(new + ht.sigmoid_op(ir + hr) * old)
            h = n + ht.sigmoid_op(iz + hz) * (h - n)
            outputs.append(h[None])
        return ht.concatenate_op(outputs, 0)

    def experts(self, x: Tensor, tokens: int, width: int, count: int) -> Tensor:
        """As in docs/embeddings.md. The capacity is the usual 1.25 shares, which these tokens do not fill."""
        scores, capacity = ht.softmax_op(self.linear(x, width, count, False)), tokens * 2 // count * 5 // 4
        chosen = ht.topk_idx_op(scores, 2)
        gates, indices, places, taken = ht.topk_val_op(scores, chosen), [chosen[:, 0], chosen[:, 1]], [], 0
        for index in indices:
            mask = ht.one_hot_op(index, count)
            places.append(ht.reduce_sum_op((ht.cumsum_with_bias_op(mask) + taken) * mask, 1))
            taken = ht.reduce_sum_op(mask, 0)
        queues = ht.array_reshape_op(
            ht.layout_transform_op(x, indices, places, capacity, count), (count, capacity, width)
        )
        up, down = (
            self.weight(count, width, 2 * width, fan_in=width),
            self.weight(count, 2 * width, width, fan_in=2 * width),
        )
        outputs = ht.gelu_op(queues @ up) @ down
        return ht.reverse_layout_transform_op(outputs, indices, places, [gates[:, 0], gates[:, 1]], capacity, count)


class TorchNet(Net):
    def __init__(self) -> None:
        super().__init__()
        self.relu, self.relu6, self.gelu, self.silu, self.rotary = F.relu, F.relu6, F.gelu, F.silu, torch_rotary
        self.reshape, self.permute, self.concat, self.mean = torch.reshape, torch.permute, torch.cat, torch.mean
        self.cross_entropy = F.cross_entropy

    def variable(self, value: np.ndarray) -> Tensor:
        return torch_weight(value).requires_grad_()

    def linear(self, x: Tensor, inputs: int, outputs: int, bias: bool = True) -> Tensor:
        return F.linear(x, self.weight(outputs, inputs), self.weight(outputs, fill=0) if bias else None)

    def conv(self, x: Tensor, inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> Tensor:
        w = self.weight(outputs, inputs // groups, side, side)
        return F.conv2d(x, w, None, stride, side // 2 if side % 2 else 0, 1, groups)

    def batch_norm(self, x: Tensor, width: int) -> Tensor:
        return F.batch_norm(x, None, None, *self.affine(width), True)

    def group_norm(self, x: Tensor, width: int) -> Tensor:
        return F.group_norm(x, 8, *self.affine(width))

    def layer_norm(self, x: Tensor, width: int) -> Tensor:
        return F.layer_norm(x, (width,), *self.affine(width))

    def rms_norm(self, x: Tensor, width: int) -> Tensor:
        return F.rms_norm(x, (width,), self.weight(width, fill=1), 1e-6)

    def max_pool(self, x: Tensor) -> Tensor:
        return F.max_pool2d(x, 3, 2, 1)

    def double(self, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    def attend(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])

    def bag(self, ids: Tensor, rows: int, width: int) -> Tensor:
        return F.embedding_bag(ids, self.weight(rows, width, fan_in=rows), mode="sum", sparse=True)

    def pairs(self, x: Tensor) -> Tensor:
        rows, columns = torch.tril_indices(x.shape[1], x.shape[1], -1)
        return (x @ x.transpose(1, 2)).flatten(1).index_select(1, rows * x.shape[1] + columns)

    def gru(self, x: Tensor, length: int, width: int) -> Tensor:
        into, into_bias = self.weight(3 * width, width), self.weight(3 * width, fill=0)
        across, bias = self.weight(3 * width, width), self.weight(3 * width, fill=0)
        return torch.gru(
            x, x.new_zeros(1, *x.shape[1:]), [into, across, into_bias, bias], True, 1, 0.0, True, False, False
        )[0]

    def experts(self, x: Tensor, tokens: int, width: int, count: int) -> Tensor:
        gates, chosen = self.linear(x, width, count, False).softmax(-1).topk(2)
        up, down = (
            self.weight(count, width, 2 * width, fan_in=width),
            self.weight(count, 2 * width, width, fan_in=2 * width),
        )
        order = chosen.flatten().argsort()
        queues = x.index_select(0, order // 2).split(chosen.flatten().bincount(minlength=count).tolist())
        outputs = torch.cat([F.gelu(queue @ u) @ d for queue, u, d in zip(queues, up, down, strict=True)])
        return torch.zeros_like(x).index_add(0, order // 2, outputs * gates.flatten()[order, None])


AnyNet = HetuNet | TorchNet


def resnet50(net: AnyNet, x: Tensor, labels: Tensor) -> Tensor:
    def unit(x: Tensor, inputs: int, outputs: int, side: int, stride: int = 1) -> Tensor:
        return net.batch_norm(net.conv(x, inputs, outputs, side, stride), outputs)

    x, width = net.max_pool(net.relu(unit(x, 3, 64, 7, 2))), 64
    for narrow, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and narrow > 64 else 1
            y = net.relu(unit(net.relu(unit(x, width, narrow, 1)), narrow, narrow, 3, stride))
            x = net.relu(unit(y, narrow, 4 * narrow, 1) + (x if block else unit(x, width, 4 * narrow, 1, stride)))
            width = 4 * narrow
    return net.cross_entropy(net.linear(net.mean(x, [2, 3]), width, 1000), labels)


def mobilenet_v2(net: AnyNet, x: Tensor, labels: Tensor) -> Tensor:
    def unit(x: Tensor, inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> Tensor:
        return net.batch_norm(net.conv(x, inputs, outputs, side, stride, groups), outputs)

    x, width = net.relu6(unit(x, 3, 32, 3, 2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for growth, outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = growth * width
            y = net.relu6(unit(x, width, wide, 1)) if growth > 1 else x
            y = unit(net.relu6(unit(y, wide, wide, 3, 1 if block else stride, wide)), wide, outputs, 1)
            x, width = x + y if block else y, outputs
    return net.cross_entropy(net.linear(net.mean(net.relu6(unit(x, width, 1280, 1)), [2, 3]), 1280, 1000), labels)


def convnext(net: AnyNet, x: Tensor, labels: Tensor) -> Tensor:
    """The widths of ConvNeXt-T, with 2, 2, 3 and 2 blocks."""
    last, first, width = (0, 2, 3, 1), (0, 3, 1, 2), 3
    for outputs, blocks in [(96, 2), (192, 2), (384, 3), (768, 2)]:
        side = 4 if width == 3 else 2
        x, width = net.conv(x, width, outputs, side, side), outputs
        x = net.permute(net.layer_norm(net.permute(x, last), width), first)
        for _ in range(blocks):
            y = net.layer_norm(net.permute(net.conv(x, width, width, 7, 1, width), last), width)
            y = net.linear(net.gelu(net.linear(y, width, 4 * width)), 4 * width, width)
            x = x + net.permute(y * net.weight(width, fill=0.1), first)
    return net.cross_entropy(net.linear(net.layer_norm(net.mean(x, [2, 3]), width), width, 1000), labels)


def unet(net: AnyNet, x: Tensor) -> Tensor:
    def block(x: Tensor, inputs: int, outputs: int) -> Tensor:
        y = net.conv(net.silu(net.group_norm(x, inputs)), inputs, outputs, 3)
        y = net.conv(net.silu(net.group_norm(y, outputs)), outputs, outputs, 3)
        return y + (x if inputs == outputs else net.conv(x, inputs, outputs, 1))

    y, skips = net.conv(x, 3, 32, 3), []
    for width in (32, 64):
        skips.append(block(y, width, width))
        y = net.conv(skips[-1], width, 2 * width, 3, 2)
    y = block(y, 128, 128)
    for width in (64, 32):
        y = block(net.concat([net.double(y), skips.pop()], 1), 3 * width, width)
    error = net.conv(net.silu(net.group_norm(y, 32)), 32, 3, 3) - x
    return net.mean(error * error, [0, 1, 2, 3])


def self_attention(net: AnyNet, x: Tensor, length: int, width: int, key_heads: int, llama: bool) -> Tensor:
    def heads(count: int) -> Tensor:
        y = net.linear(x, width, 64 * count, not llama)
        return net.permute(net.reshape(y, (-1, length, count, 64)), (0, 2, 1, 3))

    q, k, v = heads(width // 64), heads(key_heads), heads(key_heads)
    y = net.attend(net.rotary(q), net.rotary(k), v, True) if llama else net.attend(q, k, v, False)
    return net.linear(net.reshape(net.permute(y, (0, 2, 1, 3)), (-1, length, width)), width, width, not llama)


def vit(net: AnyNet, x: Tensor, labels: Tensor, length: int, width: int) -> Tensor:
    x = net.reshape(net.permute(net.conv(x, 3, width, 16, 16), (0, 2, 3, 1)), (-1, length, width)) + net.weight(
        length, width
    )
    for _ in range(4):
        x = x + self_attention(net, net.layer_norm(x, width), length, width, width // 64, False)
        x = x + net.linear(net.gelu(net.linear(net.layer_norm(x, width), width, 4 * width)), 4 * width, width)
    return net.cross_entropy(net.linear(net.layer_norm(net.mean(x, [1]), width), width, 1000), labels)


def llama(net: AnyNet, x: Tensor, labels: Tensor, length: int, width: int) -> Tensor:
    hidden = width * 11 // 4
    for _ in range(2):
        x = x + self_attention(net, net.rms_norm(x, width), length, width, width // 256, True)
        y = net.rms_norm(x, width)
        y = net.silu(net.linear(y, width, hidden, False)) * net.linear(y, width, hidden, False)
        x = x + net.linear(y, hidden, width, False)
    return net.cross_entropy(net.linear(net.reshape(net.rms_norm(x, width), (-1, width)), width, 1000, False), labels)


def mixture(net: AnyNet, x: Tensor, labels: Tensor, tokens: int, width: int) -> Tensor:
    return net.cross_entropy(net.linear(x + net.experts(x, tokens, width, 8), width, 100), labels)


def dlrm(net: AnyNet, dense: Tensor, labels: Tensor, *bags: Tensor) -> Tensor:
    x = net.relu(net.linear(net.relu(net.linear(dense, 13, 256)), 256, 64))
    features = net.reshape(net.concat([x, *(net.bag(ids, 20000, 64) for ids in bags)], 1), (-1, 17, 64))
    x = net.concat([x, net.pairs(features)], 1)
    return net.cross_entropy(
        net.linear(net.relu(net.linear(net.relu(net.linear(x, 200, 256)), 256, 128)), 128, 2), labels
    )


def gru(net: AnyNet, x: Tensor, labels: Tensor, length: int, width: int) -> Tensor:
    return net.cross_entropy(net.linear(net.reshape(net.gru(x, length, width), (-1, width)), width, 100), labels)


def model(
    name: str, function: Function, inputs: Callable[..., list[Any]], small: Size, large: Size, dtype: str = "float32"
) -> None:
    row(f"model/{name}", function, function, inputs, small, large, modes="train", dtype=dtype, tolerance=1e-2)


def labelled_images(n: int, side: int) -> list[Any]:
    return [Image(n, 3, side, side), Ids(1000, n)]


def labelled_tokens(n: int, length: int, width: int) -> list[Any]:
    return [X(n, length, width), Ids(1000, n * length), length, width]


model("resnet50", resnet50, labelled_images, (4, 64), (4, 224))
model("resnet50_bf16", resnet50, labelled_images, (4, 64), (4, 224), "bf16")
model("mobilenet_v2", mobilenet_v2, labelled_images, (4, 96), (8, 224))
model("convnext", convnext, labelled_images, (4, 64), (4, 224))
model("unet", unet, lambda n, side: [Image(n, 3, side, side)], (2, 32), (8, 64))
model("vit", vit, lambda n, side, d: [*labelled_images(n, side), (side // 16) ** 2, d], (4, 64, 192), (4, 224, 384))
model("llama", llama, labelled_tokens, (2, 64, 256), (2, 512, 512))
model("llama_bf16", llama, labelled_tokens, (2, 64, 256), (2, 512, 512), "bf16")
model("mixture", mixture, lambda n, d: [X(n, d), Ids(100, n), n, d], (1024, 64), (4096, 256))
model("dlrm", dlrm, lambda n, each: [X(n, 13), Ids(2, n)] + [Ids(20000, n, each)] * 16, (128, 4), (1024, 20))
model("gru", gru, lambda n, t, d: [X(t, n, d), Ids(100, t * n), t, d], (8, 30, 64), (32, 100, 256))
