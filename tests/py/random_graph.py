"""Seeded random graphs on which only a bug can make two executions differ by more than rounding.

Values stay bounded, gradients are continuous, and no optimizer divides by something near zero.
"""

import math
import operator
import random
from dataclasses import dataclass

import numpy as np

import hetu as ht

BATCH = -1  # in a shape: the one axis whose size changes between runs
LARGEST_MAGNITUDE = 4
MOST_ELEMENTS_PER_EXAMPLE = 600
TABLE_ROWS = 7


@dataclass(eq=False)
class Value:
    node: object
    shape: tuple
    bound: float  # on the magnitude of its elements
    used: bool = False

    @property
    def fixed_axes(self):
        return [axis for axis, size in enumerate(self.shape) if size != BATCH]

    @property
    def is_image(self):
        return len(self.shape) == 4 and BATCH not in self.shape[1:]


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(a, b):
    """The common shape, or None if there is none with at most one batch axis."""
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    shape = tuple(n if m == 1 else m for m, n in pairs)
    return shape if all(m == n or 1 in (m, n) for m, n in pairs) and shape.count(BATCH) <= 1 else None


class RandomGraph:
    """Has the groups "train" and "evaluate". Each `grow_*` method derives a value from `x`, or None if it cannot."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.dtype = np.float64 if seed % 3 == 0 else np.float32
        self.weights = []
        self.ids = ht.Variable("ids")
        self.inputs = [self.placeholder() for _ in range(self.random.randint(1, 3))]
        self.values = list(self.inputs)

        growers = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        growers += [self.grow_unary, self.grow_binary] * 3 + [self.grow_convolution, self.grow_pooling]
        length = len(self.values) + self.random.randint(3, 20)
        self.grow(self.grow_weighted, self.values[0])
        while len(self.values) < length:
            # Mostly the newest value, which makes chains; sometimes an older one, which makes branches.
            x = self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)
            self.grow(self.random.choice(growers), x)
        self.groups = self.make_groups()

    def feeds(self, batch):
        feeds = {self.ids: self.rng.integers(TABLE_ROWS, size=batch)}
        for value in self.inputs:
            feeds[value.node] = self.rng.uniform(-1, 1, (batch, *value.shape[1:])).astype(self.dtype)
        return feeds

    def placeholder(self):
        rank = self.random.choice([2, 2, 3, 4, 4])
        sizes = [1, 2, 3, 4, 5, 8] if rank == 4 else [1, 2, 3, 4, 6, 17]
        return Value(ht.Variable("x", dtype=self.dtype), (BATCH, *self.random.choices(sizes, k=rank - 1)), 1)

    def constant(self, array):
        return ht.Variable("constant", value=array.astype(self.dtype), trainable=False, dtype=self.dtype)

    def weight(self, *shape, limit=1):
        value = self.rng.uniform(-limit, limit, shape).astype(self.dtype)
        self.weights.append(ht.Variable("weight", value=value, dtype=self.dtype))
        return self.weights[-1]

    def grow(self, grower, x):
        value = grower(x)
        if value is None:
            return
        x.used = True
        while abs(math.prod(value.shape)) > MOST_ELEMENTS_PER_EXAMPLE:
            axis = max(value.fixed_axes, key=value.shape.__getitem__)
            node = ht.split_op(value.node, [axis], [0], [2])
            value = Value(node, replaced(value.shape, axis, value.shape[axis] // 2), value.bound)
        if value.bound > LARGEST_MAGNITUDE:
            value = Value(ht.tanh_op(value.node), value.shape, 1)
        self.values.append(value)

    def make_groups(self):
        # Every loose end enters the loss, so a gradient reaches every input and weight.
        ends = [value for value in self.values if not value.used]
        terms = [ht.reduce_mean_op(ht.tanh_op(end.node + 0.3), list(range(len(end.shape)))) for end in ends]
        loss = sum(terms[1:], terms[0]) * 4
        leaves = [value.node for value in self.inputs] + self.weights
        gradients = ht.gradients(loss, self.random.sample(leaves, self.random.randint(1, len(leaves))))
        optimizer = self.random.choice(
            [
                ht.optim.SGDOptimizer(0.02, l2reg=0.1),
                ht.optim.MomentumOptimizer(0.02, nesterov=self.coin()),
                ht.optim.AdaGradOptimizer(0.02, initial_accumulator_value=0.1),
                ht.optim.AdamOptimizer(0.01, epsilon=0.1),
            ]
        )
        nodes = [value.node for value in self.values] + self.weights
        train = [loss, optimizer.minimize(loss), *self.random.choices(nodes, k=self.random.randint(0, 2))]
        train += gradients if self.coin() else []
        self.random.shuffle(train)
        return {"train": train, "evaluate": [loss, *self.random.choices(nodes, k=3), *gradients[:2]]}

    def coin(self):
        return self.random.random() < 0.5

    def grow_unary(self, x):
        def squared(node):
            return node * node  # smooths the kink of a ReLU

        function, bound = self.random.choice(
            [
                (ht.tanh_op, 1),
                (ht.sigmoid_op, 1),
                (operator.neg, x.bound),
                (lambda node: node * 1, x.bound),
                (lambda node: node + 0, x.bound),
                (lambda node: 0.7 * node, x.bound),
                (lambda node: 0.5 - node, x.bound + 0.5),
                (lambda node: node**2, x.bound**2),
                (lambda node: ht.sqrt_op(node * node + 1), x.bound + 1),
                (lambda node: ht.rsqrt_op(node * node + 1), 1),
                (lambda node: squared(ht.relu_op(node)), x.bound**2),
                (lambda node: squared(ht.leaky_relu_op(node, 0.2)), x.bound**2),
                (lambda node: node + ht.oneslike_op(node), x.bound + 1),
                (lambda node: ht.dropout_op(node, 0.8), x.bound / 0.8),
                (ht.softmax_op, 1),
            ]
        )
        return Value(function(x.node), x.shape, bound)

    def grow_binary(self, x):
        y = self.random.choice([value for value in self.values if broadcast(x.shape, value.shape)])
        y.used = True
        function, bound = self.random.choice(
            [
                (operator.add, x.bound + y.bound),
                (operator.sub, x.bound + y.bound),
                (operator.mul, x.bound * y.bound),
                (lambda a, b: a / (b * b + 1), x.bound),
            ]
        )
        return Value(function(x.node, y.node), broadcast(x.shape, y.shape), bound)

    def grow_weighted(self, x):
        shape = [size if size != BATCH and self.coin() else 1 for size in x.shape]
        weight = self.weight(*shape[self.random.randrange(len(shape)) :])
        if self.coin():
            return Value(x.node + ht.broadcastto_op(weight, x.node), x.shape, x.bound + 1)
        return Value(weight * x.node, x.shape, x.bound)

    def grow_where(self, x):
        y = self.random.choice([value for value in self.values if value.shape == x.shape])
        y.used = True
        condition = self.constant(self.rng.integers(2, size=[abs(size) for size in x.shape]))
        return Value(ht.where_op(ht.broadcastto_op(condition, x.node), x.node, y.node), x.shape, max(x.bound, y.bound))

    def grow_transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return Value(ht.transpose_op(x.node, order), tuple(x.shape[axis] for axis in order), x.bound)

    def grow_reshape(self, x):
        sizes = [math.prod(x.shape[axis] for axis in x.fixed_axes)]
        for _ in range(self.random.randint(0, 2)):
            factor = self.random.choice([n for n in range(1, sizes[-1] + 1) if sizes[-1] % n == 0])
            sizes[-1:] = [factor, sizes[-1] // factor]
        shape = (BATCH, *sizes) if BATCH in x.shape else tuple(sizes)
        return Value(ht.array_reshape_op(x.node, shape), shape, x.bound)

    def grow_slice(self, x):
        if not x.fixed_axes:
            return None
        axis = self.random.choice(x.fixed_axes)
        start = self.random.randrange(x.shape[axis])
        if self.coin():
            key = slice(start, None, self.random.choice([1, 2, -1, -2]))
            shape = replaced(x.shape, axis, len(range(x.shape[axis])[key]))
            return Value(x.node[(*[slice(None)] * axis, key)], shape, x.bound)
        shape = replaced(x.shape, axis, self.random.randint(1, x.shape[axis] - start))
        return Value(ht.slice_op(x.node, replaced((0,) * len(shape), axis, start), shape), shape, x.bound)

    def grow_concat(self, x):
        if not x.fixed_axes:
            return None
        axis = self.random.choice(x.fixed_axes)
        fitting = [v for v in self.values if axis in v.fixed_axes and replaced(v.shape, axis, x.shape[axis]) == x.shape]
        y = self.random.choice(fitting)
        y.used = True
        shape = replaced(x.shape, axis, x.shape[axis] + y.shape[axis])
        return Value(ht.concat_op(x.node, y.node, axis), shape, max(x.bound, y.bound))

    def grow_pad(self, x):
        mode = self.random.choice(["CONSTANT", "REFLECT", "SYMMETRIC"])
        paddings = [[self.random.randint(0, min(2, abs(size) - 1)) for _ in range(2)] for size in x.shape]
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, paddings, strict=True))
        fill = self.random.choice([0, 0.5]) if mode == "CONSTANT" else 0
        return Value(ht.pad_op(x.node, paddings, mode, fill), shape, max(x.bound, fill))

    def grow_reduction(self, x):
        axes = self.random.sample(range(len(x.shape)), self.random.randint(1, min(2, len(x.shape))))
        keepdims = self.coin()
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)
        count = math.prod(x.shape[axis] for axis in axes)
        if 0 < count <= 20 and self.coin():
            return Value(ht.reduce_sum_op(x.node, axes, keepdims), shape or (1,), x.bound * count)
        return Value(ht.reduce_mean_op(x.node, axes, keepdims), shape or (1,), x.bound)

    def grow_product(self, x):
        inner, width = x.shape[-1], self.random.choice([1, 3, 4, 17])
        if inner == BATCH:
            return None
        limit = inner**-0.5
        if len(x.shape) == 2 and self.coin():
            node = ht.matmul_op(x.node, self.weight(width, inner, limit=limit), trans_B=True)
        else:
            node = x.node @ self.weight(inner, width, limit=limit)
        return Value(node + self.weight(width) if self.coin() else node, (*x.shape[:-1], width), x.bound + 1)

    def grow_recurrence(self, x):
        """A gated cell over a few time steps: sums of products, shared weights, and slices that tile a tensor."""
        if len(x.shape) != 2 or x.shape[1] == BATCH:
            return None
        inputs, width = x.shape[1], self.random.choice([2, 5, 48])
        forward = self.weight(inputs, 2 * width, limit=inputs**-0.5)
        recurrent, bias = self.weight(width, 2 * width, limit=width**-0.5), self.weight(2 * width)
        state = None
        for _ in range(self.random.randint(2, 6)):
            gates = ht.tanh_op(x.node) @ forward + bias
            gates = gates if state is None else gates + state @ recurrent
            state = ht.sigmoid_op(gates[:, :width]) * ht.tanh_op(gates[:, width:])
        return Value(state, (x.shape[0], width), 1)

    def grow_residual_block(self, x):
        width, hidden = x.shape[-1], self.random.choice([2, 19, 70])
        if width == BATCH or len(x.shape) < 2:
            return None
        # Each bias outweighs its product, so rounding cannot move a value across the kink.
        bias = self.weight(hidden) + self.constant(self.rng.choice([-4, 4], hidden))
        inner = ht.relu_op(ht.tanh_op(x.node) @ self.weight(width, hidden, limit=1 / width) + bias)
        if self.coin():
            inner = ht.concat_op(inner, ht.sigmoid_op(x.node), len(x.shape) - 1)
            hidden += width
        node = x.node + (inner @ self.weight(hidden, width, limit=0.5 / hidden) + self.weight(width))
        return Value(node, x.shape, x.bound + 2)

    def grow_gram_matrix(self, x):
        if len(x.shape) < 2 or BATCH in x.shape[-2:] or x.shape[-2] > 20:
            return None
        node = ht.batch_matmul_op(x.node, x.node, trans_B=True) / x.shape[-1]
        return Value(node, (*x.shape[:-1], x.shape[-2]), x.bound**2)

    def grow_attention(self, x):
        """Written out, as classic programs do."""
        if len(x.shape) < 3 or BATCH in x.shape[-2:] or x.shape[-2] > 20:
            return None
        length, width = x.shape[-2:]
        keys, values = (ht.tanh_op(x.node * self.weight(width)) for _ in range(2))
        scores = ht.batch_matmul_op(x.node, keys, trans_B=True) * (1 / width)
        if self.coin():
            scores = scores + self.constant(np.triu(np.full((length, length), -1e9), 1))
        return Value(ht.batch_matmul_op(ht.softmax_op(scores), values), x.shape, 1)

    def grow_branch(self, x):
        """The first id of the batch decides, so both sides are taken in turn."""

        def side():
            grown = self.random.choice([self.grow_unary, self.grow_residual_block, self.grow_attention])(x)
            return ht.tanh_op(grown.node) if grown and grown.shape == x.shape else ht.tanh_op(x.node)

        return Value(ht.cond(self.ids[:1] % 2, side, side), x.shape, 1)

    def grow_embedding(self, x):
        if len(x.shape) != 2 or x.shape[0] != BATCH:
            return None
        return Value(
            x.node + ht.embedding_lookup_op(self.weight(TABLE_ROWS, x.shape[1]), self.ids), x.shape, x.bound + 1
        )

    def grow_norm(self, x):
        # A large eps bounds the gain on rows that are nearly constant.
        if x.is_image and self.coin():
            node = ht.instance_normalization2d_op(x.node, eps=0.25)
        elif 1 in x.fixed_axes and x.shape[0] != 1 and self.coin():
            node = ht.batch_normalization_op(x.node, self.weight(x.shape[1]), self.weight(x.shape[1]), 0.5, 0.25)
        elif x.shape[-1] != BATCH:
            node = ht.layer_normalization_op(x.node, self.weight(x.shape[-1]), self.weight(x.shape[-1]), 0.25)
        else:
            return None
        return Value(node, x.shape, 4 * x.bound)

    def windows(self, x):
        """A kernel size, padding and stride that fit an image, and the resulting height and width."""
        kernel = self.random.randint(1, min(3, *x.shape[2:]))
        padding, stride = self.random.randint(0, kernel // 2), self.random.randint(1, 2)
        return kernel, padding, stride, [(size + 2 * padding - kernel) // stride + 1 for size in x.shape[2:]]

    def grow_convolution(self, x):
        if not x.is_image:
            return None
        kernel, padding, stride, output = self.windows(x)
        channels = self.random.choice([1, 3, 8, 16])
        weight = self.weight(channels, x.shape[1], kernel, kernel, limit=x.shape[1] ** -0.5 / kernel)
        node = ht.conv2d_op(x.node, weight, padding, stride)
        if self.coin():
            node = node + ht.conv2d_broadcastto_op(self.weight(channels), node)
        return Value(node, (x.shape[0], channels, *output), x.bound + 1)

    def grow_pooling(self, x):
        if not x.is_image:
            return None
        kernel, padding, stride, output = self.windows(x)
        shape = (*x.shape[:2], *output)
        if self.coin():
            return Value(ht.avg_pool2d_op(x.node, kernel, kernel, padding, stride), shape, x.bound)
        # Steps higher than the signal's whole range decide each window, so rounding cannot change a winner.
        rows, columns = np.indices(x.shape[2:]) % 3
        steps = self.constant(self.rng.permutation(np.linspace(-2, 2, 9))[3 * rows + columns])
        return Value(ht.max_pool2d_op(0.2 * ht.tanh_op(x.node) + steps, kernel, kernel, padding, stride), shape, 2.2)
