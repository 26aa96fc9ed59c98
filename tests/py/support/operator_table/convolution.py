"""Convolution, its transpose and its two gradients."""

import numpy as np

from .case import Call, Case
from .inputs import normal
from .windows import Windows

# Sums of thousands of products, which a library may reorder or transform.
TOLERANCE = 2e-5


def grouped(array, axis, groups):
    return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :])


def grouped_taps(w, groups):
    return grouped(w.reshape(*w.shape[:2], -1), 0, groups)


def conv2d(x, w, padding=0, stride=1, dilation=1, groups=1):
    windows = Windows(x.shape[2:], w.shape[2:], padding, stride, dilation)
    y = np.einsum("ngchwt,goct->ngohw", windows.gather(grouped(x, 1, groups)), grouped_taps(w, groups), optimize=True)
    return y.reshape(len(x), len(w), *windows.output)


def data_gradient(w, g, padding=0, stride=1, output_padding=0, dilation=1, groups=1):
    reach = (np.array(w.shape[2:]) - 1) * dilation + 1
    image = (np.array(g.shape[2:]) - 1) * stride + reach - 2 * np.array(padding) + output_padding
    windows = Windows(image, w.shape[2:], padding, stride, dilation)
    spread = np.einsum("ngohw,goct->ngchwt", grouped(g, 1, groups), grouped_taps(w, groups), optimize=True)
    return windows.scatter(spread).reshape(len(g), w.shape[1] * groups, *image)


def filter_gradient(x, g, padding=0, stride=1, dilation=1, groups=1):
    reach = x.shape[2:] + 2 * np.array(padding) - (np.array(g.shape[2:]) - 1) * stride
    kernel = (reach - 1) // dilation + 1
    patches = Windows(x.shape[2:], kernel, padding, stride, dilation).gather(grouped(x, 1, groups))
    dw = np.einsum("ngchwt,ngohw->goct", patches, grouped(g, 1, groups), optimize=True)
    return dw.reshape(g.shape[1], x.shape[1] // groups, *kernel)


def torch_conv2d(torch, x, w, bias, padding=0, stride=1, **keywords):
    return torch.nn.functional.conv2d(x, w, bias, stride, padding, **keywords)


def torch_transpose(torch, x, w, padding=0, stride=1, output_padding=0, **keywords):
    return torch.nn.functional.conv_transpose2d(x, w, None, stride, padding, output_padding, **keywords)


# Image, filter, (padding, stride), keywords. No stride leaves a remainder, so any two shapes give the third.
EXACT = [
    ((2, 3, 5, 6), (4, 3, 3, 3), (), {}),
    ((2, 3, 5, 7), (4, 3, 3, 3), (1, 2), {}),
    ((1, 1, 1, 1), (1, 1, 1, 1), (), {}),
    ((2, 5, 3, 4), (3, 5, 1, 1), (0, 1), {}),
    ((1, 2, 2, 2), (3, 2, 5, 5), (2, 1), {}),
    ((1, 2, 3, 3), (2, 2, 1, 1), (2, 1), {}),
    ((2, 2, 6, 9), (3, 2, 2, 3), ((1, 0), [2, 3]), {}),
    ((2, 2, 7, 8), (3, 2, 3, 2), (1, 1), {"dilation": 2}),
    ((2, 4, 5, 5), (6, 2, 3, 3), (1, 1), {"groups": 2}),
    ((1, 3, 7, 7), (6, 1, 3, 3), (2, 2), {"groups": 3, "dilation": 2}),
    ((0, 3, 5, 5), (4, 3, 3, 3), (1, 1), {}),
    ((9, 1, 28, 28), (16, 1, 5, 5), (2, 1), {}),
    ((4, 32, 14, 14), (32, 32, 3, 3), (1, 1), {}),
    ((5, 19, 17, 21), (37, 19, 3, 3), (1, 1), {}),
    ((5, 16, 21, 21), (24, 16, 1, 1), (0, 2), {}),
]
REMAINDERS = [
    ((2, 3, 6, 8), (4, 3, 3, 3), (0, 2), {}),
    ((1, 2, 7, 9), (2, 2, 2, 2), (1, 3), {}),
    ((5, 16, 20, 20), (32, 16, 3, 3), (1, 2), {}),
]


def output_shape(x, w, arguments, keywords):
    padding, stride = arguments or (0, 1)
    windows = Windows(x[2:], w[2:], padding, stride, keywords.get("dilation", 1))
    return (x[0], w[0], *windows.output.tolist())


CASES = [
    Case(
        "conv2d_op(node_A, node_B, padding, stride)",
        conv2d,
        [Call(normal(*x), normal(*w), *rest, **keywords) for x, w, rest, keywords in EXACT + REMAINDERS],
        rejects=[
            Call(normal(2, 3, 5, 5), normal(4, 2, 3, 3)),
            Call(normal(3, 5, 5), normal(4, 3, 3, 3)),
            Call(normal(2, 3, 5, 5), normal(4, 3, 3)),
            Call(normal(2, 3, 2, 2), normal(4, 3, 5, 5)),
            Call(normal(2, 3, 5, 5), normal(4, 3, 3, 3), -1, 1),
            Call(normal(2, 3, 5, 5), normal(4, 3, 3, 3), 0, 0),
            Call(normal(2, 3, 5, 5), normal(4, 3, 3, 3), (1, 1, 1), 1),
            Call(normal(2, 3, 5, 5), normal(4, 3, 3, 3), dilation=0),
            Call(normal(2, 3, 5, 5), normal(4, 3, 3, 3), groups=0),
            Call(normal(2, 4, 5, 5), normal(3, 2, 3, 3), groups=2),
        ],
        float32_tolerance=TOLERANCE,
        torch=lambda torch, x, w, *rest, **keywords: torch_conv2d(torch, x, w, None, *rest, **keywords),
    ),
    Case(
        "conv2d_gradient_of_data_op(node_A, node_B, padding, stride)",
        data_gradient,
        [
            Call(normal(*w), normal(*output_shape(x, w, rest, keywords)), *rest, **keywords)
            for x, w, rest, keywords in EXACT
        ],
        rejects=[Call(normal(4, 3, 3, 3), normal(2, 5, 3, 3)), Call(normal(4, 3, 3, 3), normal(2, 4, 3, 3), 0, 0)],
        float32_tolerance=TOLERANCE,
    ),
    Case(
        "conv2d_gradient_of_filter_op(input_X, gradient_Y, padding, stride)",
        filter_gradient,
        [
            Call(normal(*x), normal(*output_shape(x, w, rest, keywords)), *rest, **keywords)
            for x, w, rest, keywords in EXACT
        ],
        rejects=[Call(normal(2, 3, 5, 5), normal(3, 4, 3, 3)), Call(normal(2, 3, 5, 5), normal(2, 4, 7, 7))],
        float32_tolerance=TOLERANCE,
    ),
    Case(
        "conv2d_add_bias_op(a, b, bias, padding, stride)",
        lambda x, w, bias, *rest, **keywords: conv2d(x, w, *rest, **keywords) + bias[:, None, None],
        [Call(normal(*x), normal(*w), normal(w[0]), *rest, **keywords) for x, w, rest, keywords in EXACT[1:11:3]],
        rejects=[Call(normal(2, 3, 5, 5), normal(4, 3, 3, 3), normal(3))],
        float32_tolerance=TOLERANCE,
        torch=torch_conv2d,
    ),
    Case(
        "conv2d_transpose_op(x, filters, padding, stride, output_padding)",
        lambda x, w, *rest, **keywords: data_gradient(w, x, *rest, **keywords),
        [
            Call(normal(2, 4, 3, 2), normal(4, 3, 3, 3), 1, (2, 3), (1, 2)),
            Call(normal(3, 16, 7, 7), normal(16, 24, 4, 4), 1, 2),
            *(
                Call(normal(*output_shape(x, w, rest, keywords)), normal(*w), *rest, **keywords)
                for x, w, rest, keywords in [EXACT[0], *EXACT[6:11]]
            ),
        ],
        rejects=[
            Call(normal(2, 3, 3, 3), normal(4, 3, 3, 3)),
            Call(normal(2, 4, 3, 3), normal(4, 3, 3, 3), 4),
            Call(normal(2, 4, 3, 3), normal(4, 3, 3, 3), 0, 2, 2),
            Call(normal(2, 4, 3, 3), normal(4, 3, 3, 3), groups=3),
        ],
        float32_tolerance=TOLERANCE,
        torch=torch_transpose,
    ),
]
