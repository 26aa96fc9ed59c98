"""The inputs on which the classic kernels went wrong. Their random links are in test_links_random.py."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal
from hetu import gpu_links as links
from links_table import Csr, Out, Rows, normal
from operator_table import convolution
from test_links import check, on_device


def expect(link, ctx, *arguments):
    check(dict(enumerate(arguments)), ctx, link, tolerance=2e-5)


def test_matrix_dot_of_a_matrix_that_is_not_square(ctx):
    a, b = normal(3, 8), normal(3, 1)
    expect(links.matrix_dot, ctx, a, b, Out(a * b))


@pytest.mark.parametrize("mode", ["CONSTANT", "REFLECT", "SYMMETRIC"])
def test_pad_with_two_pairs_a_constant_and_each_mode(ctx, mode):
    x, pairs = normal(2, 3, 4, 5), [[1, 2], [3, 0]]
    constant = {"constant_values": 1.5} if mode == "CONSTANT" else {}
    expect(links.pad, ctx, x, Out(np.pad(x, [[0, 0], [0, 0], *pairs], mode.lower(), **constant)), pairs, mode, 1.5)


def test_transpose_stays_within_its_output():
    x, memory = normal(41, 27), np.full(2048, 7, np.float32)
    links.matrix_transpose(ht.array(x), ht.numpyasdlarrayhandle(memory[: x.size].reshape(27, 41)), [1, 0])
    assert_equal(memory, np.append(x.T, np.full(2048 - x.size, 7)))


def test_binary_cross_entropy_covers_every_element(ctx):
    half, ones = np.full((3, 50), 0.5), np.ones((3, 50))
    expect(links.binary_cross_entropy, ctx, half, ones, Out(np.log(2) * ones))
    expect(links.binary_cross_entropy_gradient, ctx, half, ones, ones, Out(-2 * ones))


def test_instance_norm_passes_back_nothing_of_a_constant_gradient(ctx):
    x = normal(2, 3, 4, 5)
    statistics = x.mean((2, 3), keepdims=True), x.var((2, 3), keepdims=True)
    expect(links.instance_normalization2d_gradient, ctx, np.ones(x.shape), x, Out(0 * x), *statistics, 0.01)


def test_average_pooling_gradient_honours_padding(ctx):
    g = normal(1, 1, 2, 2)
    expect(links.average_pooling2d_gradient, ctx, g, 2, 2, Out(g / 4), 1, 2)


def test_csrmm_transposes_both_and_fills_a_wide_output(ctx):
    a, b = np.array([[1.0, 0, 0], [2, 0, 3]]), normal(1100, 2)
    expect(links.CuSparse_Csrmm, ctx, Csr(a), True, b, True, Out(a.T @ b.T))


def test_convolution_rounds_down(ctx):
    x, f, g = normal(2, 3, 6, 8), normal(4, 3, 3, 3), normal(2, 4, 2, 3)
    dx = np.pad(convolution.data_gradient(f, g, 0, 2), [[0, 0], [0, 0], [0, 1], [0, 1]])
    df = convolution.filter_gradient(x[..., :5, :7], g, 0, 2)
    expect(links.conv2d, ctx, x, f, Out(convolution.conv2d(x, f, 0, 2)), None, 0, 2)
    expect(links.conv2d_gradient_of_data, ctx, f, g, Out(dx), None, 0, 2)
    expect(links.conv2d_gradient_of_filter, ctx, x, g, Out(df), None, None, 0, 2)


def test_sparse_updates_leave_the_slices_usable(ctx):
    given = Rows(np.array([3.0, 1, 3]), normal(3, 2), (5, 2))
    rows = on_device(given, ctx)
    p, m, v = (ht.array(np.ones((5, 2)), ctx) for _ in range(3))
    links.adagrad_update(p, rows, v, 0.1, 1e-7)
    links.adam_update(p, rows, m, v, 0.1, 0.9, 0.99, 0.9, 0.99, 1e-7)
    assert_equal(rows.indices.asnumpy(), given.indices)
    assert_close(rows.to_dense(), given.dense())
