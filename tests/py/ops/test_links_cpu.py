"""The classic CPU links, with their own arguments, against PyTorch."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, refused
from hetu import cpu_links

torch = pytest.importorskip("torch")
F = torch.nn.functional


def tensors(rng, *shapes):
    return [torch.tensor(rng.uniform(0.5, 2, shape), dtype=torch.float32, requires_grad=True) for shape in shapes]


def check(name, *arguments):
    """A tensor in a list stands for an output, and is what that must get."""
    pairs = {place: item[0].detach() for place, item in enumerate(arguments) if isinstance(item, list)}
    given = [ht.array(item.detach()) if torch.is_tensor(item) else item for item in arguments]
    given = [ht.empty(tuple(pairs[place].shape)) if place in pairs else item for place, item in enumerate(given)]
    getattr(cpu_links, name)(*given)
    for place, expected in pairs.items():
        assert_close(given[place].asnumpy(), expected)


def test_simple_links(rng):
    x, labels = tensors(rng, (3, 4), (3, 4))
    for name, y in dict(sqrt=x.sqrt(), rsqrt=x.rsqrt(), opposite=-x, reshape=x.reshape(2, 6)).items():
        check(name, x, [y])
    check("reduce_sum_axis_zero", x, [x.sum(0)])
    check("transpose", x, [x.T], (1, 0))
    check("softmax_crossentropy", x, labels, [F.cross_entropy(x, labels, reduction="none")])
    check("matrix_elementwise_divide_by_const", x, 3, [3 / x])


@pytest.mark.parametrize(("padding", "stride"), [(0, 1), (1, 2), (0, 3)])
def test_windows(padding, stride, rng):
    x, filters = tensors(rng, (2, 3, 7, 8), (4, 3, 3, 2))
    y = F.conv2d(x, filters, None, stride, padding)
    (dy,) = tensors(rng, y.shape)
    dx, dfilters = torch.autograd.grad(y, [x, filters], dy)
    check("conv2d", x, filters, [y], padding, stride)
    check("conv2d_gradient_of_data", filters, dy, [dx], padding, stride)
    check("conv2d_gradient_of_filter", x, dy, [dfilters], padding, stride)
    for name, pool, first in (("avg_pool", F.avg_pool2d, []), ("max_pool", F.max_pool2d, [x])):
        y = pool(x, (3, 2), stride, padding)
        (dy,) = tensors(rng, y.shape)
        check(name, x, 3, 2, [y], padding, stride)
        check(f"{name}_gradient", *first, dy, 3, 2, [*torch.autograd.grad(y, x, dy)], padding, stride)


def test_batch_norm(rng):
    x, dy, scale, bias = tensors(rng, (2, 3, 4, 5), (2, 3, 4, 5), 3, 3)
    moving, running = [ht.array(np.ones(3)) for _ in range(2)], [torch.ones(3) for _ in range(2)]
    y = F.batch_norm(x, *running, scale, bias, True, 0.3, 0.01)
    check("batch_norm", x, scale, bias, [y], *moving, 0.3)
    gradients = [[gradient] for gradient in torch.autograd.grad(y, [x, scale, bias], dy)]
    check("batch_norm_gradient", dy, x, scale, bias, *gradients, *moving)
    check("batch_norm_inference", x, scale, bias, [F.batch_norm(x, *running, scale, bias, eps=0.01)], *moving)
    assert_close(np.array(moving), np.array(running))


def test_a_backward_pass_finds_the_mask_of_each_dropout():
    ones, outputs = ht.array(np.ones(4001)), [ht.empty((4001,)) for _ in range(3)]
    with refused(ValueError, "no dropout"):
        cpu_links.dropout_gradient(ones, 0.8, outputs[2])
    for output in outputs[:2]:
        cpu_links.dropout(ones, 0.8, output)
    first, second = (output.asnumpy() for output in outputs[:2])
    assert set(first) == {0, 1.25}
    assert (first != second).mean() == pytest.approx(2 * 0.8 * 0.2, abs=0.03)
    for mask in (second, first, first):
        cpu_links.dropout_gradient(ones, 0.8, outputs[2])
        assert_equal(outputs[2], mask)


def test_sparse_sgd():
    table = ht.array(np.zeros((3, 2)))
    cpu_links.sgd_update_sparse(table, ht.array([2, 0, 2]), ht.array([[1, 2], [3, 4], [5, 6]]), 0.5)
    assert_equal(table, [[-1.5, -2], [0, 0], [-3, -4]])


def test_columns_outside_a_range_are_not_read(ctx):
    matrix, product = ht.sparse_array([np.inf, 2, np.nan], ([0, 0, 1], [0, 1, 2]), (2, 3), ctx), ht.empty((2, 1), ctx)
    cpu_links.CuSparse_Csrmm(matrix, False, ht.array([[3]], ctx), False, product, None, 1, 2)
    assert_equal(product, [[6], [0]])
