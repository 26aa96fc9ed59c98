"""Calls of every link, with NumPy's results. Each row names the link's arguments, in their classic order."""

import ctypes
from dataclasses import dataclass

import numpy as np

from operator_table import convolution, pooling

rng = np.random.default_rng(0)


@dataclass
class Out:
    """An array that the link overwrites. With no `before`, it starts as NaN."""

    expected: np.ndarray
    before: np.ndarray | None = None


@dataclass
class Csr:
    dense: np.ndarray


@dataclass
class Rows:
    """IndexedSlices."""

    indices: np.ndarray
    values: np.ndarray
    dense_shape: tuple

    def dense(self):
        result = np.zeros(self.dense_shape)
        np.add.at(result, self.indices.astype(int), self.values)
        return result


ROWS = []


def row(names, **arguments):
    ROWS.extend((name, arguments) for name in names.split())


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32).astype(np.float64)


def buffer(*lists):
    return np.concatenate(lists).astype(np.uintc)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def statistics(x, axes):
    return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)


def norm_gradient(g, x, axes, eps):
    mean, var = statistics(x, axes)
    y = (x - mean) / np.sqrt(var + eps)
    return (g - g.mean(axes, keepdims=True) - y * (g * y).mean(axes, keepdims=True)) / np.sqrt(var + eps)


def elementwise():
    x, y, column = normal(3, 5), normal(3, 5), normal(3, 1)
    positive = np.abs(y) + 0.5
    row("array_set", arr=Out(np.full((3, 5), 2.5)), value=2.5)
    row("matrix_elementwise_add_by_const", in_mat=x, val=2, out_mat=Out(x + 2))
    row("matrix_elementwise_multiply_by_const", in_mat=x, val=np.float32(3), out_mat=Out(x * 3))
    row("matrix_elementwise_divide_const", val=2.0, in_mat=positive, out_mat=Out(2 / positive))
    row("matrix_elementwise_add", matA=y[0], matB=x, matC=Out(x + y[0]), lazy_input=True)
    row("matrix_elementwise_add matrix_elementwise_add_simple", matA=x, matB=y, matC=Out(x + y))
    strides = buffer([5, 1], [1, 0], [5, 1])
    row("matrix_elementwise_add_lazy", matA=x, matB=column[:, 0], matC=Out(x + column), gpu_buf=strides)
    row("matrix_elementwise_multiply", matA=x, matB=y, matC=Out(x * y))
    row("matrix_elementwise_divide", matA=x, matB=positive, matC=Out(x / positive))
    row("matrix_opposite", in_arr=x, out_arr=Out(-x))
    row("matrix_sqrt", in_arr=positive, out_arr=Out(positive**0.5))
    row("matrix_rsqrt", in_arr=positive, out_arr=Out(positive**-0.5))
    row("sigmoid", in_arr=x, out_arr=Out(1 / (1 + np.exp(-x))))
    row("tanh", in_arr=x, out_arr=Out(np.tanh(x)))
    row("relu", in_arr=x, out_arr=Out(np.maximum(x, 0)))
    row("relu_gradient", in_arr=x, in_grad_arr=y, out_arr=Out(y * (x > 0)))
    for alpha in (0.1, 0.3):
        slope = np.where(x < 0, alpha, 1)
        row("leaky_relu", in_arr=x, alpha=alpha, out_arr=Out(x * slope))
        row("leaky_relu_gradient", in_arr=x, in_grad_arr=y, alpha=alpha, out_arr=Out(y * slope))
    row("where", cond=(x > 0) * 1.0, arr1=x, arr2=y, out_arr=Out(np.where(x > 0, x, y)))


def products():
    a, b, column = normal(4, 6), normal(6, 3), normal(4, 1)
    sparse = a * (a > 0)
    for trans_a, trans_b in np.ndindex(2, 2):
        left, right = (lambda m, t=t: m.swapaxes(-1, -2) if t else m for t in (trans_a, trans_b))
        row("matrix_multiply", matA=left(a), transA=trans_a, matB=right(b), transB=trans_b, matC=Out(a @ b))
        out = Out(sparse @ b)
        row("CuSparse_Csrmm", matA=Csr(left(sparse)), transA=trans_a, matB=right(b), transB=trans_b, matC=out)
        p, q = normal(2, 3, 4, 6), normal(2, 3, 6, 5)
        row("batch_matrix_multiply", matA=left(p), transA=trans_a, matB=right(q), transB=trans_b, matC=Out(p @ q))
    part = dict(matA=Csr(sparse), transA=False, matB=b[:3], transB=False, matC=Out(sparse[:, 2:5] @ b[:3]))
    row("CuSparse_Csrmm", **part, stream=None, start_pos=2, end_pos=5)
    row("CuSparse_Csrmv", mat=Csr(sparse), trans=False, in_arr=b[:, 0], out_arr=Out(sparse @ b[:, 0]))
    row("CuSparse_Csrmv", mat=Csr(sparse), trans=True, in_arr=column, out_arr=Out(sparse.T @ column))
    row("matrix_dot", matA=a, matB=column, matC=Out(a * column))
    x = normal(2, 3, 4, 5)
    for keep in (False, True):
        row("reduce_sum", in_arr=x, out_arr=Out(x.sum((0, 2), keepdims=keep)), axes=[0, 2])
        row("reduce_mean", in_arr=x, out_arr=Out(x.mean(1, keepdims=keep)), axes=[1])
    row("reduce_sum", in_arr=a, out_arr=Out(a.sum().reshape(1)), axes=[0, 1])
    row("reduce_sum_axis_zero", in_arr=x, out_arr=Out(x.sum(0)), workspace_arr=None)
    row("conv2d_reduce_sum", in_arr=x, out_arr=Out(x.sum((0, 2, 3))))


def shapes():
    x, y, m = normal(2, 3, 4), normal(2, 5, 4), normal(2, 4)
    row("array_reshape", in_arr=x, out_arr=Out(x.reshape(6, 4)))
    row("broadcast_to broadcast_shape", in_arr=m, out_arr=Out(np.stack([m] * 3)))
    stacked = Out(np.stack([m] * 3, 1))
    row("broadcast_shape", in_arr=m, out_arr=stacked, add_axes=[1])
    row("broadcast_shape_simple", in_arr=m, out_arr=stacked, out_strides=buffer([12, 4, 1]), in_dims=buffer([2, 1, 4]))
    row("conv2d_broadcast_to", in_arr=m[0], out_arr=Out(np.broadcast_to(m[0, :, None, None], (2, 4, 3, 4))))
    turned = Out(x.transpose(2, 0, 1))
    row("matrix_transpose", in_mat=x, out_mat=turned, perm=[2, 0, 1])
    row("matrix_transpose_simple", in_mat=x, out_mat=turned, gpu_buf=buffer([12, 4, 1], [6, 3, 1], [2, 0, 1]))
    joined = np.concatenate([x, y], 1)
    row("concat", in_arr1=x, in_arr2=y, out_arr=Out(joined), axis=1)
    for idx, part in enumerate([x, y]):
        row("concat_gradient", out_grad_arr=joined, in_arr=Out(part), axis=1, idx=idx)
    begin, part = [1, 2, 0], y[1:, 2:4, :3]
    placed = np.pad(part, [[1, 0], [2, 1], [0, 1]])
    row("matrix_slice", in_arr=y, out_arr=Out(part), begin_pos=begin)
    row("matrix_slice_gradient", in_arr=part, out_arr=Out(placed), begin_pos=begin)
    row("matrix_slice_simple", in_arr=y, out_arr=Out(part), gpu_buf=buffer(begin, y.shape, part.shape))
    row("matrix_slice_gradient_simple", in_arr=part, out_arr=Out(placed), gpu_buf=buffer(begin, part.shape, y.shape))
    image, pairs = normal(2, 2, 3, 4), [[1, 0], [0, 1], [1, 2], [2, 1]]
    row("pad", in_arr=image, out_arr=Out(np.pad(image, pairs)), paddings=pairs, mode="CONSTANT", constant_values=0)
    row("pad_gradient", out_grad_arr=np.pad(image, pairs), in_grad_arr=Out(image), paddings=pairs, mode="CONSTANT")
    table, ids = normal(6, 4), np.array([[5.0, 0, 2], [2, 2, 1]])
    row("one_hot", in_arr=ids, out_arr=Out(np.eye(6)[ids.astype(int)]))
    row("embedding_lookup", in_mat=table, ids=ids, out_mat=Out(table[ids.astype(int)]))
    row("embedding_lookup_gradient", grad_out=x, ids=ids, grad_in=Out(Rows(ids, x, (6, 4)).dense()))


def images():
    x, f, g, window = normal(2, 3, 5, 7), normal(4, 3, 3, 3), normal(2, 4, 3, 4), dict(padding=1, stride=2)
    forward = dict(in_arr_x=x, in_arr_f=f, out_arr=Out(convolution.conv2d(x, f, 1, 2)))
    data = dict(in_arr_f=f, in_gradient_y=g, out_gradient_x=Out(convolution.data_gradient(f, g, 1, 2)))
    filters = dict(in_arr_x=x, in_gradient_y=g, out_gradient_f=Out(convolution.filter_gradient(x, g, 1, 2)))
    row("CuDNN_conv2d", **forward, **window)
    row("CuDNN_conv2d_gradient_of_data", **data, **window)
    row("CuDNN_conv2d_gradient_of_filter", **filters, **window)
    im2col = normal(2, 27, 12)
    row("conv2d", **forward, workspace_arr=im2col, **window)
    row("conv2d_gradient_of_data", **data, workspace_im2col=im2col, **window)
    row("conv2d_gradient_of_filter", **filters, workspace_im2col=im2col, workspace_batch_filter=None, **window)

    kernel, geometry = dict(kernel_H=3, kernel_W=2), (3, 2, 1, 2)
    largest, mean = pooling.max_pool(x, *geometry), pooling.average_pool(x, *geometry)
    g = normal(*mean.shape)
    of_max = Out(pooling.max_pool_gradient(g, x, *geometry))
    of_mean = Out(pooling.average_pool_gradient(g, x, *geometry))
    for kind, y, dx in (("max", largest, of_max), ("average", mean, of_mean)):
        row(f"{kind}_pooling2d CuDNN_{kind}_pooling2d", in_arr=x, **kernel, pooled_layer=Out(y), **window)
        arrays = dict(in_arr_y=y, in_gradient_y=g, in_arr_x=x)
        row(f"CuDNN_{kind}_pooling2d_gradient", **arrays, **kernel, out_gradient_x=dx, **window)
    row("max_pooling2d_gradient", in_arr=x, in_grad_arr=g, **kernel, out_grad_arr=of_max, **window)
    row("average_pooling2d_gradient", in_gradient_y=g, **kernel, out_gradient_x=of_mean, **window)


def norms():
    x, g, eps = normal(2, 3, 4, 5) + 1, normal(2, 3, 4, 5), 0.01
    scale, bias, old_mean, old_var = (np.abs(normal(1, 3, 1, 1)) + 0.5 for _ in range(4))
    mean, var = statistics(x, (0, 2, 3))
    inverse = (var + eps) ** -0.5
    y = (x - mean) * inverse
    given = dict(in_arr=x, bn_scale_arr=scale, bn_bias_arr=bias)
    moved = dict(save_mean=Out(0.75 * old_mean + 0.25 * mean, old_mean))
    moved["save_var"] = Out(0.75 * old_var + 0.25 * var * 40 / 39, old_var)
    batch = dict(running_mean=Out(mean.ravel()), running_var=Out(inverse.ravel()), momentum=0.25, eps=eps)
    row("CuDNN_Batch_Normalization", **given, out_arr=Out(y * scale + bias), **moved, **batch)
    out = Out((x - old_mean) / np.sqrt(old_var + eps) * scale + bias)
    row("CuDNN_Batch_Normalization_inference", **given, out_arr=out, save_mean=old_mean, save_var=old_var, eps=eps)
    results = dict(out_gradient_x=Out(norm_gradient(g * scale, x, (0, 2, 3), eps)))
    results.update(out_gradient_bn_scale=Out((g * y).sum((0, 2, 3))), out_gradient_bn_bias=Out(g.sum((0, 2, 3))))
    given = dict(in_gradient_y=g, in_arr_x=x, in_bn_scale=scale)
    row("CuDNN_Batch_Normalization_gradient", **given, **results, running_mean=mean, running_var=inverse, eps=eps)

    scale, bias, (mean, var) = normal(5), normal(5), statistics(x, -1)
    y = (x - mean) / np.sqrt(var + eps)
    given = dict(in_arr=x, ln_scale=scale, ln_bias=bias)
    row("layer_normalization", **given, mean=Out(mean), var=Out(var), out_arr=Out(y * scale + bias), eps=eps)
    out = Out((x - mean - 1) / np.sqrt(2 * var + eps) * scale + bias)
    row("layer_normalization_inference", **given, mean=mean + 1, var=2 * var, out_arr=out, eps=eps)
    results = dict(grad_arr=Out(norm_gradient(g * scale, x, -1, eps)))
    results.update(grad_scale=Out((g * y).sum((0, 1, 2))), grad_bias=Out(g.sum((0, 1, 2))))
    given = dict(out_grads=g, in_arr=x)
    row("layer_normalization_gradient", **given, ln_scale=scale, **results, mean_arr=mean, var_arr=var, eps=eps)

    mean, var = statistics(x, (2, 3))
    out, dx = Out((x - mean) / np.sqrt(var + eps)), Out(norm_gradient(g, x, (2, 3), eps))
    row("instance_normalization2d", in_arr=x, mean=Out(mean), var=Out(var), out_arr=out, eps=eps)
    row("instance_normalization2d_gradient", **given, grad_arr=dx, mean_arr=mean, var_arr=var, eps=eps)


def losses():
    # The labels do not sum to 1, which tells the classic gradient from the exact one.
    x, g, labels, per_row = normal(2, 3, 5), normal(2, 3, 5), rng.random((2, 3, 5)), normal(2, 3)
    p = softmax(x)
    row("softmax CuDNN_softmax", in_arr=x, out_arr=Out(p))
    row("CuDNN_softmax_gradient", y_arr=p, grad_arr=g, out_arr=Out(p * (g - (g * p).sum(-1, keepdims=True))))
    loss, dx = Out(-(labels * np.log(p)).sum(-1)), Out((p - labels) * per_row[..., None])
    row("softmax_cross_entropy", in_arr_a=x, in_arr_b=labels, out_arr=loss)
    row("CuDNN_softmax_cross_entropy", y=x, y_=labels, out=loss)
    row("softmax_cross_entropy_gradient", in_arr_a=x, in_arr_b=labels, in_arr_c=per_row, out_arr=dx)
    row("CuDNN_softmax_cross_entropy_gradient", grad_arr=per_row, y_arr=x, label=labels, out_arr=dx)
    given = dict(in_arr_a=p, in_arr_b=labels)
    row("binary_cross_entropy", **given, out_arr=Out(-labels * np.log(p) - (1 - labels) * np.log(1 - p)))
    row("binary_cross_entropy_gradient", **given, in_arr_c=g, out_arr=Out(g * (p - labels) / (p * (1 - p))))


def randomness():
    """The cases that leave nothing to chance. The others are in test_links_random.py."""
    x = normal(2, 3, 4, 5)
    reserve = dict(reserve_size=ctypes.c_int(8), reserve_space=ctypes.c_void_p(1))
    for rate, out in ((0, Out(x)), (1, Out(0 * x))):
        for name in ("dropout", "dropout2d"):
            rest = {f"{name}_rate": rate, "out_arr": out, "seed": ctypes.c_ulonglong()}
            row(name, in_arr=x, **rest)
            row(f"{name}_gradient", grad_arr=x, **rest)
        row("CuDNN_Dropout", in_arr=x, dropout=rate, out_arr=out, **reserve, firstTime=1)
        row("CuDNN_Dropout_gradient", in_gradient_y=x, dropout=rate, out_gradient_x=out, **reserve)
    row("normal_init truncated_normal_init", arr=Out(np.full((3, 4), 2.0)), mean=2, stddev=0, seed=1)
    row("uniform_init", arr=Out(np.full((3, 4), 2.0)), lb=2, ub=2, seed=1)


def updates():
    p, m, v, lr, eps = normal(6, 4), normal(6, 4), np.abs(normal(6, 4)), 0.1, 0.01
    rows = Rows(np.array([[4.0, 1], [4, 0]]), normal(2, 2, 4), p.shape)
    for grad in (normal(6, 4), rows):
        g = rows.dense() if grad is rows else grad

        def out(after, before, touched=g != 0):
            return Out(np.where(touched, after, before), before)

        row("sgd_update", param=out(p - lr * g, p), grad=grad, lr=lr)
        a = v + g * g
        param = out(p - lr * g / (a**0.5 + eps), p)
        row("adagrad_update", param=param, grad=grad, accumulation=out(a, v), lr=lr, eps=eps)
        first, second = 0.9 * m + 0.1 * g, 0.8 * v + 0.2 * g * g
        param = out(p - lr * first / (1 - 0.9**3) / (np.sqrt(second / (1 - 0.8**3)) + eps), p)
        betas = dict(beta1=0.9, beta2=0.8, beta1t=0.9**3, beta2t=0.8**3, eps=eps)
        row("adam_update", param=param, grad=grad, expavg=out(first, m), expavgsq=out(second, v), lr=lr, **betas)

        ahead, plain = 0.9 * (m - lr * g), (m if grad is rows else 0.9 * m) - lr * g
        for nesterov, step, kept in (
            (True, ahead - lr * g, ahead),
            (False, plain, plain * (0.9 if grad is rows else 1)),
        ):
            state = dict(param=Out(p + step, p), grad=grad, velocity=Out(kept, m))
            row("momentum_update", **state, lr=lr, momentum=0.9, nesterov=nesterov)
    row("indexedslice_oneside_add", indslice=rows, output=Out(p + rows.dense(), p))
    row("add_l2_regularization", param=p, grad=Out(m + 0.5 * p, m), l2reg=0.5)
    row("add_l2_regularization", param=p, grad=rows, l2reg=0.5)


for family in (elementwise, products, shapes, images, norms, losses, randomness, updates):
    family()
