"""The ways in which a random graph grows. Values stay bounded, and gradients are continuous."""

import math
import operator
from dataclasses import dataclass

import numpy as np

import hetu as ht

BATCH = -1  # in a shape: the one axis whose size changes between runs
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


class Growth:
    """Each `grow_*` method derives a value from `x`, or None if it cannot. No draw depends on the dtype."""

    def __init__(self, random, rng, dtype):
        self.random, self.rng, self.dtype = random, rng, dtype
        self.ids, self.flag = ht.Variable("ids"), ht.Variable("flag")
        self.values = []
        self.weights = {}  # each with its shape and the limit of its elements

    def coin(self):
        return self.random.random() < 0.5

    def uniform(self, shape, limit=1):
        return self.rng.uniform(-limit, limit, shape).astype(np.float32).astype(self.dtype)

    def constant(self, array):
        return ht.Variable("constant", value=array.astype(np.float32), trainable=False, dtype=self.dtype)

    def variable(self, shape, limit=1):
        alike = [node for node, kind in self.weights.items() if kind == (shape, limit)]
        if alike and self.random.random() < 0.25:
            return self.random.choice(alike)
        node = ht.Variable("weight", value=self.uniform(shape, limit), dtype=self.dtype)
        self.weights[node] = shape, limit
        return node

    def weight(self, *shape, limit=1):
        """Mostly a variable. Otherwise a view of one, or something that follows from variables alone."""
        axis = self.random.randrange(len(shape))
        size = shape[axis]

        def resized(size):
            return self.weight(*replaced(shape, axis, size), limit=limit)

        forms = [
            lambda: ht.transpose_op(self.weight(*shape[::-1], limit=limit)),
            lambda: ht.array_reshape_op(self.weight(math.prod(shape), limit=limit), shape),
            lambda: resized(size + 1)[(*[slice(None)] * axis, slice(size, 0, -1))],
            lambda: ht.broadcast_shape_op(resized(1), shape),
            lambda: ht.tanh_op(resized(size)),
            lambda: ht.sin_op(ht.concat_op(-resized(size - size // 2), resized(size // 2) * 0.9, axis)),
        ]
        return self.random.choice(forms)() if self.random.random() < 0.2 else self.variable(shape, limit)

    def mean(self, node, shape, axes, keepdims=False):
        """Over the batch axis it is a little less, so that an empty batch makes no NaN."""
        if all(shape[axis] != BATCH for axis in axes):
            return ht.reduce_mean_op(node, axes, keepdims)
        return ht.reduce_sum_op(node, axes, keepdims) / (ht.tensor_size_op(node, axes) + 1)

    def like(self, x, growers):
        """A node of the shape of `x`, within 1, by one of `growers`."""
        grown = self.random.choice(growers)(x)
        return ht.tanh_op(grown.node if grown else x.node)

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
                (ht.gelu_op, x.bound),
                (ht.silu_op, x.bound),
                (ht.cos_op, 1),
                (lambda node: ht.exp_op(-squared(node)), 1),
                (lambda node: ht.log_op(squared(node) + 1), x.bound),
                (lambda node: squared(ht.max_op(node, 0)), x.bound**2),
                (lambda node: ht.log_softmax_op(node) * 0.25, x.bound / 2 + 2),
                (lambda node: ht.cast_op(ht.erf_op(ht.cast_op(node, np.float64)), self.dtype), 1),
                (lambda node: node * ht.stop_gradient_op(ht.tanh_op(node)), x.bound),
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
        return Value(self.mean(x.node, x.shape, axes, keepdims), shape or (1,), x.bound)

    def grow_rearrangement(self, x):
        if not x.fixed_axes:
            return None
        axis = self.random.choice(x.fixed_axes)
        size, counts = x.shape[axis], replaced((1,) * len(x.shape), axis, 2)
        places = self.rng.integers(size, size=replaced((1,) * len(x.shape), axis, size))
        places = ht.broadcastto_op(ht.Variable("places", value=places, trainable=False), x.node)
        make, size, bound = self.random.choice(
            [
                (lambda: ht.roll_op(x.node, 1, axis), size, x.bound),
                (lambda: ht.tile_op(x.node, counts), 2 * size, x.bound),
                (lambda: ht.cumsum_with_bias_op(x.node, 0, axis) / size, size, x.bound),
                (lambda: ht.gather_op(x.node, axis, places), size, x.bound),
                (lambda: ht.scatter_add_op(x.node, axis, places, x.node) * 0.5, size, x.bound * 4),
            ]
        )
        return Value(make(), replaced(x.shape, axis, size), bound)

    def grow_product(self, x):
        inner, width = x.shape[-1], self.random.choice([1, 3, 4, 17])
        if inner == BATCH:
            return None
        limit = inner**-0.5
        if len(x.shape) == 2 and self.coin():
            node = ht.matmul_op(x.node, self.weight(width, inner, limit=limit), trans_B=True)
        elif len(x.shape) > 1 and self.coin():
            node = ht.linear_op(x.node, self.weight(inner, width, limit=limit), self.weight(width))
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
        """Whole, or written out as classic programs do."""
        if len(x.shape) < 3 or BATCH in x.shape[-2:] or x.shape[-2] > 20:
            return None
        length, width = x.shape[-2:]
        keys, values = (ht.tanh_op(x.node * self.weight(width)) for _ in range(2))
        keep_prob = self.random.choice([1, 1, 0.8])
        if len(x.shape) == 4 and self.coin():
            mask = self.weight(length, length) if self.coin() else None
            return Value(ht.attention_op(x.node, keys, values, mask, self.coin(), 1 / width, keep_prob), x.shape, 1.25)
        scores = ht.batch_matmul_op(x.node, keys, trans_B=True) * (1 / width)
        if self.coin():
            scores = scores + self.constant(np.triu(np.full((length, length), -1e9), 1))
        return Value(ht.batch_matmul_op(ht.dropout_op(ht.softmax_op(scores), keep_prob), values), x.shape, 1.25)

    def grow_branch(self, x):
        growers = [self.grow_unary, self.grow_residual_block, self.grow_attention, self.grow_where, self.grow_norm]
        growers += [self.grow_assignment, self.grow_branch, self.grow_loop, self.grow_embedding, self.grow_gradient]
        sides = [lambda: self.like(x, growers)] * 2
        return Value(ht.cond(self.flag // self.random.choice([1, 2]) % 2, *sides), x.shape, 1)

    def grow_loop(self, x):
        """It makes from 0 to 3 passes, and has no gradient."""
        start = ht.stop_gradient_op(ht.tanh_op(x.node))

        def body(count, a, b):
            return [count + 1, b, 0.5 * (self.like(Value(a, x.shape, 1), [self.grow_unary]) + start)]

        _, *states = ht.while_loop(lambda count, *_: ht.less_op(count, self.flag), body, [0, start, -start])
        return Value(x.node + self.random.choice(states), x.shape, x.bound + 1)

    def grow_assignment(self, x):
        """Two variables are overwritten from `x`, themselves and each other. Their old and new values are read."""
        shape = tuple(abs(size) for size in x.shape)
        a, b = (self.constant(self.uniform(shape)) for _ in range(2))
        fresh = ht.tanh_op(self.mean(x.node, x.shape, [x.shape.index(BATCH)], True) if BATCH in x.shape else x.node)
        shared = 0.5 * (a + fresh)
        sources = [a, b, fresh, shared, 0.5 * (shared - b), a * b, b[..., ::-1], ht.oneslike_op(a), a[..., :1]]
        sources += [ht.array_reshape_op(ht.transpose_op(a), shape), -a[::-1]]
        new_a, new_b = (ht.assign_op(variable, self.random.choice(sources)) for variable in (a, b))
        if self.coin():
            # Only their shapes are read, which leaves them free to be computed in place.
            return Value(x.node * ht.oneslike_op(new_a + new_b) + a * b, x.shape, x.bound + 1)
        return Value(x.node + new_a * b - new_b, x.shape, x.bound + 2)

    def grow_gradient(self, x):
        """A gradient is a value like any other, so training takes second derivatives. These are smooth as well."""
        point = Value(ht.tanh_op(x.node), x.shape, 1)
        growers = [self.grow_product, self.grow_attention, self.grow_norm, self.grow_convolution, self.grow_slice]
        growers += [self.grow_pooling, self.grow_gram_matrix, self.grow_pad, self.grow_cross_entropy]
        (slope,) = ht.gradients(self.like(point, growers) * 0.1, [point.node])
        return Value(x.node + ht.tanh_op(slope), x.shape, x.bound + 1)

    def grow_cross_entropy(self, x):
        if len(x.shape) < 2 or x.shape[-1] == BATCH:
            return None
        if x.shape[:-1] == (BATCH,) and self.coin():
            node = ht.softmaxcrossentropy_sparse_op(x.node, self.ids % x.shape[-1], ignored_index=1)
        else:
            labels = ht.broadcastto_op(self.constant(self.rng.dirichlet(np.ones(x.shape[-1]))), x.node)
            node = ht.softmaxcrossentropy_op(x.node, labels)
        return Value(node * 0.25, x.shape[:-1], x.bound / 2 + 2)

    def grow_embedding(self, x):
        if len(x.shape) != 2 or x.shape[0] != BATCH:
            return None
        table = self.weight(TABLE_ROWS, x.shape[1])
        rows = ht.embedding_lookup_op(table, self.ids, padding_idx=self.random.choice([None, 2]))
        if self.coin():
            bags = ht.concat_op(self.ids[:, None], self.ids[::-1, None], 1)
            rows = rows * ht.embedding_bag_op(table, bags, mode="mean")
        return Value(x.node + rows, x.shape, x.bound + 1)

    def grow_norm(self, x):
        # A large eps bounds the gain on rows that are nearly constant.
        if x.is_image and self.coin():
            node = ht.instance_normalization2d_op(x.node, eps=0.25)
        elif x.shape[-1] != BATCH and self.random.random() < 0.2:
            node = ht.rms_normalization_op(x.node, self.weight(x.shape[-1]), 0.25)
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
        groups = math.gcd(channels, x.shape[1]) if self.random.random() < 0.2 else 1
        weight = self.weight(channels, x.shape[1] // groups, kernel, kernel, limit=x.shape[1] ** -0.5 / kernel)
        node = ht.conv2d_op(x.node, weight, padding, stride, groups=groups)
        if self.coin():
            node = node + ht.conv2d_broadcastto_op(self.weight(channels), node)
        return Value(node, (x.shape[0], channels, *output), x.bound + 1)

    def grow_image_block(self, x):
        """A convolution, and what passes would join with it. A large bias keeps each value away from the kink."""
        if not x.is_image:
            return None
        channels, kernel, images = x.shape[1], self.random.choice([1, 3]), ht.tanh_op(x.node)
        weight = self.weight(channels, channels, kernel, kernel, limit=1 / (channels * kernel**2))
        convolve = ht.conv2d_op if self.coin() else ht.conv2d_transpose_op
        node = convolve(images, weight, kernel // 2)
        bias = self.constant(self.rng.choice([-6, 6], channels))
        if x.shape[0] != 1 and self.coin():
            node = ht.batch_normalization_op(node, self.weight(channels), bias, 0.5, 0.5)
        else:
            node = node + ht.conv2d_broadcastto_op(bias, node)
        return Value(ht.relu_op(node + images if self.coin() else node) * 0.25, x.shape, 2.5)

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
