"""Logarithms and cross-entropies of a sigmoid or a softmax come from the logits, however those were moved."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, evaluate
from moved_probabilities import MASK, MOVES, fixed, saturating_logits, torch

F = torch.nn.functional
INF = np.inf


def compare(ours, theirs, logits, ctx, optimize=True):
    z, tensor = ht.Variable("z"), torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    y, expected = ours(z), theirs(tensor)
    value, gradient = evaluate([y, *ht.gradients(y, [z])], ctx, {z: logits}, optimize=optimize)
    assert_close(value, expected.detach())
    assert_close(gradient, torch.autograd.grad(expected.sum(), tensor)[0])


# A move commutes with any function that keeps the order, so PyTorch moves the logits or their logarithms.
@pytest.mark.parametrize("name", MOVES)
def test_binary_cross_entropy(name, ctx, optimize, rng):
    move, reference = MOVES[name]
    logits = saturating_logits(rng)
    labels = rng.choice([0, 0.25, 1], reference(torch.tensor(logits)).shape)
    compare(
        lambda z: ht.binarycrossentropy_op(move(ht.sigmoid_op(z)), fixed(np.float32(labels))),
        lambda z: F.binary_cross_entropy_with_logits(reference(z), torch.tensor(labels), reduction="none"),
        logits,
        ctx,
        optimize,
    )


@pytest.mark.parametrize("name", MOVES)
def test_logarithms(name, ctx, rng):
    move, reference = MOVES[name]
    logits = saturating_logits(rng)
    compare(lambda z: ht.log_op(move(ht.sigmoid_op(z))), lambda z: F.logsigmoid(reference(z)), logits, ctx)
    compare(lambda z: ht.log_op(1 - move(ht.sigmoid_op(z))), lambda z: F.logsigmoid(-reference(z)), logits, ctx)
    compare(lambda z: ht.log_op(move(-ht.sigmoid_op(z) + 1)), lambda z: F.logsigmoid(reference(-z)), logits, ctx)
    compare(lambda z: ht.log_op(move(ht.softmax_op(z, axis=0))), lambda z: reference(z.log_softmax(0)), logits, ctx)


@pytest.mark.parametrize("name", MOVES)
def test_cross_entropies_of_a_softmax(name, ctx, rng):
    move, reference = MOVES[name]
    logits = saturating_logits(rng)
    rows, width = reference(torch.tensor(logits)).shape
    classes = rng.integers(width, size=rows)
    classes[-1] = -1
    for loss in (
        lambda p: ht.crossentropy_sparse_op(p, fixed(classes)),
        lambda p: ht.crossentropy_op(p, ht.one_hot_op(fixed(classes), width)),
    ):
        compare(
            lambda z, loss=loss: loss(move(ht.softmax_op(z))),
            lambda z: F.nll_loss(reference(z.log_softmax(1)), torch.tensor(classes), ignore_index=-1, reduction="none"),
            logits,
            ctx,
        )


@pytest.mark.parametrize("scale", [1, 0.01])
def test_binary_cross_entropy_of_a_softmax(scale, ctx, optimize, rng):
    labels = np.float32([0, 1, 0.25, 0])

    def theirs(z):
        return F.binary_cross_entropy_with_logits(
            z[:, 0] - z[:, 1:3].logsumexp(1), torch.tensor(labels).double(), reduction="none"
        )

    logits = saturating_logits(rng) * np.float32(scale)
    logits[0, 0] = logits.max() * 2
    compare(
        lambda z: ht.binarycrossentropy_op(ht.softmax_op(z[:, :3])[:, 0], fixed(labels)), theirs, logits, ctx, optimize
    )


def test_probabilities_of_mixed_origin(ctx, optimize, rng):
    def ours(z):
        # What `where` leaves out has no logarithm, and must not spoil the gradient.
        others = ht.where_op(fixed(MASK), ht.sigmoid_op(z), z * z * ~fixed(MASK))
        padded = ht.pad_op(ht.softmax_op(z)[1:], [[1, 0], [0, 0]], constant_values=0.25)
        return ht.log_op(ht.concatenate_op([others, padded]))

    def theirs(z):
        others = torch.where(torch.tensor(MASK), F.logsigmoid(z), (z * z).log())
        return torch.cat([others, F.pad(z.log_softmax(1)[1:], (0, 0, 1, 0), value=np.log(0.25))])

    compare(ours, theirs, saturating_logits(rng), ctx, optimize)


def test_a_clamp_keeps_its_bounds(ctx, rng):
    compare(
        lambda z: ht.log_op(ht.clamp_op(ht.sigmoid_op(z), min=1e-20, max=0.75)),
        lambda z: z.sigmoid().clamp(1e-20, 0.75).log(),
        saturating_logits(rng),
        ctx,
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(dtype, ctx):
    z = ht.Variable("z", value=[[-40, 40]], dtype=dtype)
    y = ht.log_op(ht.concatenate_op([ht.sigmoid_op(z), ht.softmax_op(z)]))
    assert_close(evaluate([y.astype("float32")], ctx)[0], [[-40, 0], [-80, 0]])


def test_asking_for_the_gradient_of_the_probabilities_changes_no_other(ctx, optimize):
    z = ht.Variable("z", value=[40.0, 0.0])
    p = ht.sigmoid_op(z)
    loss = ht.binarycrossentropy_op(p[::-1], ht.zeroslike_op(z)) + p
    value, dz, dp = evaluate([loss, *ht.gradients(loss, [z, p])], ctx, optimize=optimize)
    assert_close(value, [np.log(2) + 1, 40.5])
    assert_close(dz, [1, 0.75])
    np.testing.assert_allclose(dp, [1e12, 3], rtol=1e-6)


def test_a_stopped_gradient_stays_stopped(ctx):
    z = ht.Variable("z", value=[-200.0])
    y = ht.log_op(ht.stop_gradient_op(ht.sigmoid_op(z))) + z
    assert_equal(evaluate([y, *ht.gradients(y, [z])], ctx), [[-400], [1]])


@pytest.mark.parametrize("width", [3, 100])
@pytest.mark.parametrize(
    "loss",
    [
        lambda z, classes, labels: ht.softmaxcrossentropy_op(z, labels),
        lambda z, classes, labels: ht.softmaxcrossentropy_sparse_op(z, classes),
        lambda z, classes, labels: ht.crossentropy_op(ht.softmax_op(z), labels),
        lambda z, classes, labels: ht.crossentropy_op(ht.softmax_op(z.T, axis=0).T, labels),
        lambda z, classes, labels: ht.crossentropy_sparse_op(ht.softmax_op(z.T, axis=0).T, classes),
    ],
)
def test_a_masked_row_has_no_loss(loss, width, ctx, optimize):
    z, classes = ht.Variable("z", value=[[-INF] * width, [0] * width]), fixed(np.array([1, 0]))
    y = loss(z, classes, ht.one_hot_op(classes, width))
    value, gradient = evaluate([y, *ht.gradients(y, [z])], ctx, optimize=optimize)
    assert_close(value, [0, np.log(width)])
    assert_close(gradient, [[0] * width, 1 / width - np.eye(width)[0]])


def test_links_and_static_programs_have_no_cap(ctx):
    out = ht.empty((1,), ctx)
    ht.gpu_links.binary_cross_entropy(ht.array(np.float32([1e-30]), ctx), ht.array(np.float32([1]), ctx), out)
    assert_close(out.asnumpy(), [-np.log(1e-30)])

    with ht.static.program_guard(ht.static.Program(), ht.static.Program()):
        z = ht.static.data("z", [None], "float32")
        z.stop_gradient = False
        y = ht.log_op(1 - ht.sigmoid_op(z))
        fetches = [y, *ht.static.gradients([y], [z])]
        assert_close(ht.static.Executor().run(feed={"z": np.float32([200])}, fetch_list=fetches), [[-200], [-1]])
