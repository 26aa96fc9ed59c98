"""Seeded random graphs on which only a bug can make two executions differ by more than rounding."""

import math
import random

import numpy as np

import hetu as ht
from hetu.graph._node import find_topo_sort
from random_growth import BATCH, TABLE_ROWS, Growth, Value, replaced

LARGEST_MAGNITUDE = 4
MOST_ELEMENTS_PER_EXAMPLE = 600


class RandomGraph(Growth):
    """Has the groups "train", "evaluate" and "overwrite". A seed gives the same numbers in float32 and float64."""

    def __init__(self, seed, dtype=np.float32):
        super().__init__(random.Random(seed), np.random.default_rng(seed), dtype)
        self.inputs = [self.placeholder()]
        for _ in range(self.random.randint(0, 2)):
            self.inputs.append(self.placeholder(self.inputs[-1].shape if self.coin() else None))
        self.values += self.inputs

        growers = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        growers += [self.grow_unary, self.grow_binary] * 3 + [self.grow_convolution, self.grow_pooling]
        length = len(self.values) + self.random.randint(3, 16)
        self.grow(self.grow_weighted, self.values[0])
        while len(self.values) < length:
            # Mostly the newest value, which makes chains; sometimes an older one, which makes branches.
            x = self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)
            self.grow(self.random.choice(growers), x)
        self.groups = self.make_groups()

    def feeds(self, batch):
        """Placeholders of one shape may be given one array, or a reversed view of it."""
        feeds = {self.ids: self.rng.integers(TABLE_ROWS, size=batch), self.flag: self.rng.integers(4, size=1)}
        arrays = {}
        for value in self.inputs:
            array = arrays.setdefault(value.shape, self.uniform((batch, *value.shape[1:])))
            feeds[value.node] = self.random.choice([array, array, array[::-1], self.uniform(array.shape)])
        return feeds

    def placeholder(self, shape=None):
        rank = self.random.choice([2, 2, 3, 4, 4])
        sizes = [1, 2, 3, 4, 5, 8] if rank == 4 else [1, 2, 3, 4, 6, 17]
        return Value(ht.Variable("x", dtype=self.dtype), shape or (BATCH, *self.random.choices(sizes, k=rank - 1)), 1)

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
        terms = [self.mean(ht.tanh_op(end.node + 0.3), end.shape, list(range(len(end.shape)))) for end in ends]
        loss = sum(terms[1:], terms[0]) * 4
        leaves = [value.node for value in self.inputs] + list(self.weights)
        gradients = ht.gradients(loss, self.random.sample(leaves, self.random.randint(1, len(leaves))))
        # A mean makes the gradients of single elements smaller than any tolerance. Those of a sum are not.
        gradients.insert(0, *ht.gradients(ht.tanh_op(self.values[-1].node), [self.random.choice(self.upstream())]))
        nodes = [value.node for value in self.values] + list(self.weights)
        train = [loss, self.training(loss), *self.random.choices(nodes, k=self.random.randint(0, 2))]
        train += gradients if self.coin() else []
        self.random.shuffle(train)
        evaluate = [loss, *self.random.choices(nodes, k=3), *gradients[: self.random.choice([0, 2])]]
        return {"train": train, "evaluate": evaluate, "overwrite": self.overwrites()}

    def upstream(self):
        """The placeholders that the newest value depends on."""
        reached = set(find_topo_sort([self.values[-1].node]))
        return [value.node for value in self.inputs if value.node in reached]

    def training(self, loss):
        """No optimizer divides by something near zero."""
        optimizer = self.random.choice(
            [
                ht.optim.SGDOptimizer(0.02, l2reg=0.1),
                ht.optim.MomentumOptimizer(0.02, nesterov=self.coin()),
                ht.optim.AdaGradOptimizer(0.02, initial_accumulator_value=0.1),
                ht.optim.RowWiseAdaGradOptimizer(0.02, initial_accumulator_value=0.1),
                ht.optim.AdamOptimizer(0.01, epsilon=0.1),
                ht.optim.AdamWOptimizer(0.01, epsilon=0.1, weight_decay=0.5),
            ]
        )
        frozen = self.random.sample(list(self.weights), len(self.weights) // 2) if self.coin() else []
        return optimizer.minimize(
            loss,
            [weight for weight in self.weights if weight not in frozen],
            clip_norm=self.random.choice([None, None, 0.5]),
            accumulate=self.random.choice([1, 1, 1, 2]),
        )

    def overwrites(self):
        """Weights take the values of others, so that whatever was derived from them is stale."""
        assignments = []
        for weight in self.random.choices(list(self.weights), k=3):
            other = self.random.choice([node for node, kind in self.weights.items() if kind == self.weights[weight]])
            if all(weight is not known.inputs[0] for known in assignments):
                assignments.append(ht.assign_op(weight, self.random.choice([other, -other[::-1], other * weight])))
        return assignments
