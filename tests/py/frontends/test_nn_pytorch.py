"""Each layer of hetu.nn beside PyTorch's, built from the same arguments, with state dicts going both ways."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run, total

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

IMAGES = (3, 4, 7, 6)
SEQUENCE = (5, 3, 4)
TOLERANCE = 2e-5


def plain(layer, x):
    return [layer(x)]


def lstm(layer, x, *states):
    output, finals = layer(x, states or None)
    return [output, *finals]


def rnn(layer, *inputs):
    return list(layer(*inputs))


def self_attention(layer, x, mask):
    return [layer(x, x, x, need_weights=False, attn_mask=mask)[0]]


def cross_attention(layer, *inputs):
    return [layer(*inputs, need_weights=False)[0]]


def convnet(nn):
    stem = nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(nn.Sequential(*stem), nn.Flatten(), nn.Linear(24, 5), nn.BatchNorm1d(5), nn.Identity())


LAYERS = {
    "linear": (lambda nn: nn.Linear(4, 3), plain, [SEQUENCE]),
    "conv": (lambda nn: nn.Conv2d(4, 6, (3, 2), 2, (1, 2), (1, 2), 2), plain, [IMAGES]),
    "convnet": (convnet, plain, [(8, 4, 7, 6)]),
    "pools": (lambda nn: nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.MaxPool2d((3, 2), 2, 1)), plain, [IMAGES]),
    "signals": (
        lambda nn: nn.Sequential(
            nn.Conv1d(3, 4, 2, padding=2),
            nn.MaxPool1d(2, 1),
            nn.AvgPool1d(3, 2, ceil_mode=True),
            nn.AdaptiveAvgPool1d(2),
        ),
        plain,
        [SEQUENCE],
    ),
    "volumes": (
        lambda nn: nn.Sequential(
            nn.Conv3d(2, 4, (2, 3, 1), groups=2), nn.MaxPool3d(2, 1, 1), nn.AvgPool3d(2, 1), nn.AdaptiveAvgPool3d(2)
        ),
        plain,
        [(2, 2, 4, 5, 3)],
    ),
    "adaptive pool": (lambda nn: nn.AdaptiveAvgPool2d((3, 4)), plain, [IMAGES]),
    "activations": (
        lambda nn: nn.Sequential(nn.GELU(), nn.SiLU(), nn.Tanh(), nn.GELU("tanh"), nn.Sigmoid()),
        plain,
        [IMAGES],
    ),
    "batch norm": (lambda nn: nn.BatchNorm1d(3, 0.1, 0.3, False), plain, [SEQUENCE]),
    "layer norm": (lambda nn: nn.Sequential(nn.LayerNorm((7, 6)), nn.LayerNorm(6, bias=False)), plain, [IMAGES]),
    "rms norm": (lambda nn: nn.Sequential(nn.RMSNorm((7, 6)), nn.RMSNorm(6, 0.1, False)), plain, [IMAGES]),
    "group norm": (lambda nn: nn.GroupNorm(2, 4), plain, [IMAGES]),
    "instance norm": (lambda nn: nn.InstanceNorm2d(4, affine=True), plain, [IMAGES]),
    "lstm": (lambda nn: nn.LSTM(4, 6, bias=False, batch_first=True), lstm, [SEQUENCE]),
    "deep lstm": (lambda nn: nn.LSTM(4, 2, 2, bidirectional=True), lstm, [SEQUENCE, (4, 3, 2), (4, 3, 2)]),
    "gru": (lambda nn: nn.GRU(4, 6, bias=False, batch_first=True), rnn, [SEQUENCE]),
    "deep gru": (lambda nn: nn.GRU(4, 2, 2, bidirectional=True), rnn, [SEQUENCE, (4, 3, 2)]),
    "rnn": (lambda nn: nn.RNN(4, 6), rnn, [SEQUENCE]),
    "deep rnn": (lambda nn: nn.RNN(4, 6, 2, "relu", True, True), rnn, [SEQUENCE, (2, 5, 6)]),
    "self-attention": (lambda nn: nn.MultiheadAttention(4, 2), self_attention, [SEQUENCE, (5, 5)]),
    "cross-attention": (lambda nn: nn.MultiheadAttention(4, 2), cross_attention, [SEQUENCE, (6, 3, 4), (6, 3, 4)]),
    "other widths": (
        lambda nn: nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=7, batch_first=True),
        cross_attention,
        [SEQUENCE, (5, 2, 3), (5, 2, 7)],
    ),
}


@pytest.mark.parametrize(("make", "call", "shapes"), LAYERS.values(), ids=LAYERS)
def test_layer_trains_and_infers_as_pytorchs_does(make, call, shapes, ctx, rng):
    torch.manual_seed(0)
    ours, theirs = make(ht.nn), make(torch.nn)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    feeds = {ht.Variable("input"): array for array in arrays}
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    outputs = call(ours, *feeds)
    gradients = ht.gradients(sum(total(ht.sin_op(output)) for output in outputs), [*feeds, *ours.parameters()])
    executor = ht.Executor({"train": gradients, "test": outputs}, ctx=ctx)
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    ours.load_state_dict(executor, theirs.state_dict())

    loss = sum(output.sin().sum() for output in call(theirs, *tensors))
    expected = torch.autograd.grad(loss, [*tensors, *theirs.parameters()])
    for gradient, other in zip(run(executor, feeds, "train", training=True), expected, strict=True):
        assert_close(gradient, other.numpy(), TOLERANCE)

    # By now both have moved their running statistics.
    reloaded = make(torch.nn)
    reloaded.load_state_dict({name: torch.tensor(value) for name, value in executor.state_dict().items()})
    for module in (theirs, reloaded):
        for output, other in zip(run(executor, feeds, "test"), call(module.eval(), *tensors), strict=True):
            assert_close(output, other.detach().numpy(), TOLERANCE)


def test_a_padded_embedding_loads_there(ctx):
    ours, theirs, ids = ht.nn.Embedding(5, 3, 2), torch.nn.Embedding(5, 3, 2), ht.Variable("ids")
    executor = ht.Executor([ours(ids)], ctx=ctx)
    theirs.load_state_dict({name: torch.tensor(value) for name, value in ours.state_dict(executor).items()})
    assert_close(run(executor, {ids: np.arange(5)})[0], theirs(torch.arange(5)).detach().numpy())
