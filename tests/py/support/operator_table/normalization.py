"""The norms and dropout. Running statistics and random masks have test files of their own."""

from functools import partial

import numpy as np

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, nonzero, normal, variable

TOLERANCE = 1e-5
IMAGES = [(2, 3, 2, 5), (1, 1, 3, 1), (9, 19, 21, 23)]
EMPTY_IMAGE = (0, 3, 2, 2)


def standardize(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def non_channel_axes(x):
    return (0, *range(2, x.ndim))


def per_channel(values, x):
    return values.reshape(-1, *[1] * (x.ndim - 2))


def batch_norm(x, scale, bias, momentum=0.99, eps=0.01, *, training):
    """Inference is that of a new executor, whose running mean is 0 and variance 1."""
    unit = standardize(x, non_channel_axes(x), eps) if training else x / np.sqrt(1 + eps)
    return unit * per_channel(scale, x) + per_channel(bias, x)


def batch_norm_gradients(g, x, scale, bias, eps, *, training):
    axes = non_channel_axes(x)
    if training:
        unit, variance = standardize(x, axes, eps), x.var(axes, keepdims=True)
        through = g - g.mean(axes, keepdims=True) - unit * (g * unit).mean(axes, keepdims=True)
    else:
        unit, variance, through = x / np.sqrt(1 + eps), 1, g
    dx = through * per_channel(scale, x) / np.sqrt(variance + eps)
    return dx, (g * unit).sum(axes).reshape(scale.shape), g.sum(axes).reshape(bias.shape)


def batch_norm_gradient_nodes(g, x, scale, bias, eps):
    forward = ht.batch_normalization_op(x, scale, bias, eps=eps)
    shared = ht.batch_normalization_gradient_op(g, x, scale, forward, eps)
    return (
        ht.batch_normalization_gradient_of_data_op(shared, x),
        ht.batch_normalization_gradient_of_scale_op(shared, scale),
        ht.batch_normalization_gradient_of_bias_op(shared, bias),
    )


def joined_batch_norm_gradients(*arguments):
    """The gradient operator's own value is a dummy, so its row reads all three parts in one run."""
    dx, dscale, dbias = (ht.array_reshape_op(node, [-1]) for node in batch_norm_gradient_nodes(*arguments))
    return ht.concat_op(ht.concat_op(dx, dscale), dbias)


def group_norm(x, scale, bias, groups, eps=1e-5):
    unit = standardize(x.reshape(len(x), groups, np.prod(x.shape[1:]) // groups), -1, eps).reshape(x.shape)
    return unit * per_channel(scale, x) + per_channel(bias, x)


def affine(*shape):
    # Variables, because an executor sizes and names the running statistics after the scale.
    return variable(nonzero(*shape)), variable(normal(*shape))


def batch_norm_cases(training):
    shapes = [*IMAGES, (5, 3), (4, 3, 5), (4, 2, 1, 1), LARGE, *([] if training else [EMPTY_IMAGE, (1, 3, 1, 1)])]
    gradients = partial(batch_norm_gradients, training=training)
    gradient_calls = [
        Call(normal(2, 3, 2, 5), normal(2, 3, 2, 5), *affine(1, 3, 1, 1), 0.1),
        *(Call(normal(*shape), normal(*shape), *affine(shape[1]), 0.01) for shape in shapes),
    ]
    case = partial(Case, training=training, float32_tolerance=TOLERANCE)

    def part(position, signature):
        return case(
            signature,
            lambda *arguments: gradients(*arguments)[position],
            gradient_calls,
            build=lambda *arguments: batch_norm_gradient_nodes(*arguments)[position],
        )

    return [
        case(
            "batch_normalization_op(node_in, bn_scale, bn_bias, momentum, eps)",
            partial(batch_norm, training=training),
            [
                Call(normal(2, 3, 2, 5), *affine(1, 3, 1, 1), 0.1, 1e-5),
                *(Call(normal(*shape), *affine(shape[1])) for shape in shapes),
            ],
            rejects=[
                Call(normal(2, 3, 4, 4), *affine(4)),
                Call(normal(2, 3, 4, 4), variable(normal(3)), variable(normal(2))),
                Call(normal(3), *affine(3)),
                *([Call(normal(1, 3, 1, 1), *affine(3))] if training else []),
            ],
        ),
        case(
            "batch_normalization_gradient_op(out_gradient, in_node, bn_scale, forward_node, eps)",
            lambda *arguments: np.concatenate(gradients(*arguments), axis=None),
            gradient_calls[:2],
            rejects=[Call(normal(2, 3, 4, 5), normal(2, 3, 4, 4), *affine(3), 0.01)],
            build=joined_batch_norm_gradients,
        ),
        part(0, "batch_normalization_gradient_of_data_op(bn_gradient, in_arr)"),
        part(1, "batch_normalization_gradient_of_scale_op(bn_gradient, in_scale)"),
        part(2, "batch_normalization_gradient_of_bias_op(bn_gradient, in_bias)"),
    ]


def dropout_cases(name, shapes, training):
    """Dropout is the identity in inference, and in training when it keeps everything."""
    keep_prob = 1.0 if training else 0.4

    def gradient(g, x):
        return getattr(ht, f"{name}_gradient_op")(g, keep_prob, getattr(ht, f"{name}_op")(x, keep_prob))

    return [
        Case(
            f"{name}_op(node_in, keep_prob)",
            lambda x, keep_prob: x,
            [Call(normal(*shape), keep_prob) for shape in shapes],
            rejects=[Call(normal(*shapes[0]), bad) for bad in (0, -0.5, 1.5, float("nan"))],
            training=training,
        ),
        Case(
            f"{name}_gradient_op(node_in, keep_prob, forward_node)",
            lambda g, x: g,
            [Call(normal(*shape), normal(*shape)) for shape in shapes],
            build=gradient,
            training=training,
        ),
    ]


CASES = [
    *batch_norm_cases(training=True),
    *batch_norm_cases(training=False),
    Case(
        "layer_normalization_op(node_in, ln_scale, ln_bias, eps)",
        lambda x, scale, bias, eps=0.01: standardize(x, -1, eps) * scale + bias,
        [
            Call(normal(3, 7), nonzero(7), normal(7), 1e-5),
            *(
                Call(normal(*shape), nonzero(shape[-1]), normal(shape[-1]))
                for shape in [(3, 5), (37,), (2, 3, 4), (3, 1), (0, 5), LARGE]
            ),
        ],
        rejects=[Call(normal(3, 5), normal(3), normal(5)), Call(normal(3, 5), normal(5), normal(3))],
        float32_tolerance=TOLERANCE,
        torch=lambda torch, x, scale, bias, eps=0.01: torch.layer_norm(x, scale.shape, scale, bias, eps),
    ),
    Case(
        "instance_normalization2d_op(node_in, eps)",
        lambda x, eps=0.01: standardize(x, (2, 3), eps),
        [Call(normal(2, 2, 3, 4), 1e-5), *(Call(normal(*shape)) for shape in [*IMAGES, (2, 3, 1, 1), EMPTY_IMAGE])],
        rejects=[Call(normal(3, 5))],
        float32_tolerance=TOLERANCE,
    ),
    Case(
        "group_normalization_op(x, scale, bias, num_groups, eps)",
        group_norm,
        [
            Call(normal(2, 6, 2, 3), nonzero(6), normal(6), 2, 0.1),
            *(
                Call(normal(*shape), nonzero(shape[1]), normal(shape[1]), groups)
                for shape, groups in [
                    ((3, 8), 2),
                    ((2, 3, 5), 3),
                    ((2, 3, 5), 1),
                    (EMPTY_IMAGE, 3),
                    ((9, 20, 21, 23), 4),
                ]
            ),
        ],
        rejects=[
            Call(normal(2, 6, 3), normal(6), normal(6), 4),
            Call(normal(2, 6, 3), normal(6), normal(6), 0),
            Call(normal(2, 6, 3), normal(2), normal(6), 2),
            Call(normal(6), normal(6), normal(6), 2),
        ],
        float32_tolerance=TOLERANCE,
        torch=lambda torch, x, scale, bias, groups, eps=1e-5: torch.group_norm(x, groups, scale, bias, eps),
    ),
    Case(
        "rms_normalization_op(x, scale, eps)",
        lambda x, scale, eps=1e-6: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * scale,
        [
            Call(normal(3, 7), nonzero(7), 0.1),
            *(Call(nonzero(*shape), nonzero(shape[-1])) for shape in [(37,), (2, 3, 4), (3, 1), (0, 5), LARGE]),
        ],
        rejects=[Call(normal(3, 5), normal(3)), Call(normal(3, 5), normal(5), -1)],
        float32_tolerance=TOLERANCE,
        torch=lambda torch, x, scale, eps=1e-6: torch.rms_norm(x, scale.shape, scale, eps),
    ),
    *dropout_cases("dropout", [(3, 5), (1,), (0, 3), LARGE], training=True),
    *dropout_cases("dropout", [(3, 5), (1,), (0, 3), LARGE], training=False),
    *dropout_cases("dropout2d", [*IMAGES, EMPTY_IMAGE], training=True),
    *dropout_cases("dropout2d", [*IMAGES, EMPTY_IMAGE], training=False),
]
