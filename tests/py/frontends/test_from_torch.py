"""What an imported PyTorch module is, beyond its operators."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate, run

torch = pytest.importorskip("torch")
F = torch.nn.functional


class Function(torch.nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def imported(module, *example):
    x = ht.Variable("x")
    model = ht.from_torch(module, example)
    return model, x, model(x)


def tied_language_model():
    table, head = torch.nn.Embedding(12, 6, padding_idx=1), torch.nn.Linear(6, 12, bias=False)
    head.weight = table.weight
    parts = dict(table=table, places=torch.nn.Embedding(9, 6), frozen=torch.nn.Linear(6, 6).requires_grad_(False))

    def forward(self, ids, labels=None, *, scale=1.0):
        logits = self.head(self.frozen(self.table(ids) + self.places(torch.arange(ids.shape[1]))).tanh()) * scale
        return {"logits": logits, "more": (None, [F.cross_entropy(logits.transpose(1, 2), labels)])}

    return Function(forward, head=head, unused=torch.nn.Linear(2, 2), **parts)


def test_it_trains_as_pytorch_does_and_its_weights_go_back(ctx):
    torch.manual_seed(0)
    module, example = tied_language_model(), torch.randint(12, (1, 4))
    twin, model = copy.deepcopy(module), ht.from_torch(module, (example,), {"labels": example, "scale": 2.0})
    assert {name: each.trainable for name, each in model.named_parameters()} == {
        name: each.requires_grad for name, each in module.named_parameters()
    }
    ids, labels = ht.Variable("ids"), ht.Variable("labels")
    output = model(ids, scale=2.0, labels=labels)
    assert output["more"][0] is None
    loss = output["more"][1][0]
    train = ht.optim.AdamWOptimizer(0.05, epsilon=1e-8, weight_decay=0.1).minimize(loss)
    executor, optimizer = (
        ht.Executor([loss, train], ctx=ctx),
        torch.optim.AdamW(twin.parameters(), 0.05, weight_decay=0.1),
    )
    for shape in (3, 9), (2, 2), (1, 1), (4, 5):
        batch, targets = torch.randint(12, shape), torch.randint(12, shape)
        optimizer.zero_grad()
        (expected := twin(batch, targets, scale=2.0)["more"][1][0]).backward()
        optimizer.step()
        assert_close(run(executor, {ids: batch, labels: targets})[0], expected.detach().numpy(), 1e-4)
    model.copy_to(module, executor)
    assert model.state_dict(executor).keys() == twin.state_dict().keys()
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="scale is 3"):
        model(ids, labels=labels, scale=3)
    with pytest.raises(TypeError, match="labels"):
        model(ids, scale=2.0)


def counting_norm():
    def forward(self, x):
        if self.training:
            self.seen.mul_(0.5).add_(x.mean())
            return self.norm(x) + 100
        return self.norm(x) + self.seen

    return Function(forward, norm=torch.nn.BatchNorm1d(3), seen=torch.nn.Buffer(torch.tensor(1.0)))


def test_code_statistics_and_buffers_follow_the_run_s_mode(ctx, tmp_path):
    module = counting_norm().eval()
    model, x, y = imported(module, torch.randn(4, 3))
    assert not module.training
    executor = ht.Executor([y], ctx=ctx)
    for training in (False, True, True, False):
        batch = torch.randn(6, 3) + 2
        assert_close(run(executor, {x: batch}, training=training)[0], module.train(training)(batch).detach(), 1e-4)
    model.copy_to(fresh := counting_norm(), executor)
    torch.testing.assert_close(fresh.state_dict(), module.state_dict())
    model.load_state_dict(executor, module.state_dict())
    executor.export(tmp_path / "model.hetu", [x], [y])
    assert_close(ht.load_model(tmp_path / "model.hetu")(batch.numpy()[:2])[0], module(batch[:2]).detach(), 1e-4)
    ht.onnx.export(executor, [x], [y], tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size > 0


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return gradient * 3 * context.saved_tensors[0] ** 2


def teacher_and_student(self, x):
    with torch.no_grad():
        target = self.teacher(x)
        self.mean = 0.5 * self.mean + target.mean(0)
    return self.student(x) - target + self.mean + self.student.bias.data


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: Function(
            teacher_and_student, teacher=nn.Linear(3, 3), student=nn.Linear(3, 3), mean=nn.Buffer(torch.ones(3))
        ),
        lambda nn: Function(lambda self, x: Cube.apply(self.part(x) / 2), part=nn.Linear(3, 3)),
        lambda nn: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)),
        lambda nn: Function(
            lambda self, x: torch.utils.checkpoint.checkpoint(self.part, x + self.part.bias, use_reentrant=True),
            part=nn.Linear(3, 3),
        ),
    ],
)
def test_gradients_stop_where_the_module_stops_them(make, ctx):
    torch.manual_seed(0)
    module = make(torch.nn)
    model, x, y = imported(module, torch.ones(2, 3))
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize((y * y).mean())], ctx=ctx)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for batch in torch.randn(3, 4, 3):
        run(executor, {x: batch})
        optimizer.zero_grad()
        module(batch).square().mean().backward()
        optimizer.step()
    for name, value in model.state_dict(executor).items():
        assert_close(value, module.state_dict()[name], 1e-5)


def test_a_backward_pass_that_differs_from_the_usual_one_is_refused():
    class Reversal(torch.autograd.Function):
        forward, backward = staticmethod(lambda _, x: x.clone()), staticmethod(lambda _, gradient: -gradient)

    reverse, hooked = Reversal.apply, torch.nn.Linear(3, 3)
    hooked.register_full_backward_hook(lambda *_: None)
    for module in Function(lambda self, x: reverse(x)), hooked, Function(lambda self, x: x.register_hook(print)):
        with pytest.raises(ht.pytorch.UnsupportedError, match="changes the backward pass"):
            ht.from_torch(module, torch.ones(3))


def test_a_counter_in_python_is_pointed_out():
    def forward(self, x):
        self.calls += 1
        return x * self.calls

    with pytest.warns(UserWarning, match='changes "calls"'):
        ht.from_torch(Function(forward, calls=0), torch.ones(3))


def test_dropout_follows_the_mode_unless_the_module_says_otherwise(ctx):
    def zeros(module, training, imported_in_eval=False):
        model, x = ht.from_torch(module, torch.ones(2, 50)), ht.Variable("x")
        y = (model.eval() if imported_in_eval else model)(x)
        return (evaluate([y], ctx, {x: np.ones((40, 50))}, training)[0] == 0).mean()

    dropout = torch.nn.Dropout(0.25).eval()
    assert zeros(dropout, False) == zeros(dropout, True, imported_in_eval=True) == 0
    assert zeros(dropout, True) == pytest.approx(0.25, abs=0.05)
    assert zeros(Function(lambda self, x: F.dropout(x, 0.5)), False) == pytest.approx(0.5, abs=0.05)
    assert zeros(Function(lambda self, x: self.part(x), part=dropout), True) == 0


def test_sizes_that_the_export_had_to_fix_are_refused(ctx):
    def forward(self, x):
        return self.linear(x) * (2 if x.shape[1] > 5 or x.shape[0] == 1 else 3)

    module = Function(forward, linear=torch.nn.Linear(4, 2))
    _, x, y = imported(module, torch.ones(2, 3, 4))
    batch = torch.randn(7, 5, 4)
    assert_close(evaluate([y], ctx, {x: batch})[0], module(batch).detach())
    for shape in (2, 6, 4), (1, 3, 4):
        with pytest.raises(ValueError, match=r"test_from_torch.py:\d+.*had to fix a choice"):
            evaluate([y], ctx, {x: np.ones(shape)})
    with pytest.raises(ValueError, match="had to fix the sizes"):
        evaluate([y], ctx, {x: np.ones((2, 3, 5))})


def test_one_error_lists_all_that_is_unsupported():
    inner = Function(lambda self, x: torch.lgamma(x).sin().erfinv())
    with pytest.raises(ht.pytorch.UnsupportedError) as caught:
        ht.from_torch(Function(lambda self, x: self.inner(x)[x > 0], inner=inner), torch.ones(3))
    first, second = sorted(caught.value.problems)[:2]
    assert first.startswith('aten.erfinv: in "inner" (Function), at test_from_torch.py:')
    assert any(problem.startswith("aten.lgamma") for problem in caught.value.problems), second
    with pytest.raises(ht.pytorch.UnsupportedError, match="cannot trace"):
        ht.from_torch(Function(lambda self, x: x if x.sum() > 0 else -x), torch.ones(3))


@pytest.mark.parametrize(
    "in_training", [lambda x: x if torch.rand([]) < 0.5 else -x, lambda x: x * np.random.rand(), lambda x: (x, x)]
)
def test_training_code_that_cannot_be_imported_stops_only_training(in_training, ctx):
    module = Function(lambda self, x: in_training(x) if self.training else x + 1)
    with pytest.warns(UserWarning, match="cannot be imported in training mode"):
        _, x, y = imported(module, torch.ones(3))
    assert_close(evaluate([y], ctx, {x: np.ones(4)})[0], np.full(4, 2))
    with pytest.raises(ValueError, match=r"call eval\(\)"):
        evaluate([y], ctx, {x: np.ones(4)}, True)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
def test_recurrent_layers_take_any_length(kind, ctx):
    module = kind(3, 4, 2, batch_first=True, bidirectional=True)
    _, x, (y, _) = imported(module, torch.ones(2, 5, 3))
    batch = torch.randn(3, 9, 3)
    assert_close(evaluate([y], ctx, {x: batch})[0], module(batch)[0].detach(), 1e-5)


def test_layers_that_are_written_out_arrive_whole(cpu):
    def forward(self, x):
        x = self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        return (x @ x.transpose(-1, -2) * 0.3).masked_fill(torch.ones(20, 20).tril() == 0, -np.inf).softmax(-1) @ x

    module, batch = Function(forward, weight=torch.nn.Parameter(torch.rand(8))), torch.randn(2, 2, 20, 8)
    _, x, y = imported(module, batch)
    executor = ht.Executor([y], ctx=cpu)
    assert {"rms_norm", "attention"} <= {step.split()[0] for step in executor.explain(feed_dict={x: batch}).steps}
    assert_close(run(executor, {x: batch})[0], module(batch).detach(), 1e-5)


def test_a_module_in_bfloat16_keeps_its_dtype(ctx):
    module, batch = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8)).bfloat16(), torch.randn(3, 4)
    model, x, y = imported(module, batch.bfloat16())
    assert {each.dtype for each in model.parameters()} == {"bfloat16"}
    assert_close(evaluate([y], ctx, {x: batch})[0], module(batch.bfloat16()).detach().float(), 3e-2)


def convnet():
    nn = torch.nn
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.AvgPool2d(2, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("autocast", [False, True])
def test_an_unchanged_training_loop_compiles(autocast):
    def losses(backend):
        torch.compiler.reset()
        torch.manual_seed(0)
        module = convnet().to(memory_format=torch.channels_last)
        forward, optimizer = torch.compile(module, backend=backend), torch.optim.SGD(module.parameters(), 0.1)
        history = []
        for batch in (4, 4, 6):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=autocast):
                history.append(F.cross_entropy(forward(torch.randn(batch, 2, 10, 10)), torch.randint(3, (batch,))))
            history[-1].backward()
            optimizer.step()
        return history, module.state_dict()

    tolerance = 3e-2 if autocast else 1e-4
    torch.testing.assert_close(losses("hetu"), losses("eager"), atol=tolerance, rtol=tolerance)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiled_dropout_follows_pytorch_s_seed():
    dropped = torch.compile(lambda x: F.dropout(x, 0.25), backend="hetu")
    x = torch.ones(2000, requires_grad=True)
    draws = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(dropped(x))
    assert torch.equal(draws[0], draws[2])
    assert not torch.equal(draws[0], draws[1])
    assert draws[1].eq(0).float().mean() == pytest.approx(0.25, abs=0.05)
    torch.testing.assert_close(torch.autograd.grad(draws[1].sum(), x)[0], draws[1].detach())


def test_importing_hetu_does_not_import_pytorch():
    program = "import sys, hetu; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
