"""A two-convolution classifier of 28x28 grey images, which mnist.py and fashion_mnist.py train."""

import hetu as ht

SIDE = 28
CLASSES = 10


def conv_and_pool(x: ht.Op, inputs: int, outputs: int, name: str) -> ht.Op:
    filters = ht.init.he_normal((outputs, inputs, 3, 3), name=f"{name}_filters")
    bias = ht.init.zeros((outputs, 1, 1), name=f"{name}_bias")
    x = ht.relu_op(ht.conv2d_op(x, filters, padding=1) + bias)
    return ht.max_pool2d_op(x, 2, 2, padding=0, stride=2)


def dense(x: ht.Op, inputs: int, outputs: int, name: str) -> ht.Op:
    weight = ht.init.xavier_normal((inputs, outputs), name=f"{name}_weight")
    bias = ht.init.zeros((outputs,), name=f"{name}_bias")
    return x @ weight + bias


def classify(images: ht.Op) -> ht.Op:
    """The logits of a batch of images."""
    x = ht.array_reshape_op(images / 255, (-1, 1, SIDE, SIDE))
    x = conv_and_pool(x, 1, 32, "conv1")
    x = conv_and_pool(x, 32, 64, "conv2")
    features = 64 * (SIDE // 4) ** 2
    x = ht.dropout_op(ht.array_reshape_op(x, (-1, features)), keep_prob=0.7)
    x = ht.relu_op(dense(x, features, 128, "hidden"))
    return dense(x, 128, CLASSES, "output")
