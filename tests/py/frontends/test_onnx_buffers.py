"""An imported model trains its weights, and not its buffers."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import hetu as ht
from helpers import refused, total

LENGTH, WIDTH = 6, 4


def sinusoids():
    angles = np.arange(LENGTH)[:, None] / 100 ** (np.arange(WIDTH // 2) / 2)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(1, LENGTH, WIDTH)


def model_of(nodes, **tensors):
    """Each node is "output = Operator input input"."""
    made = [helper.make_node(words[2], words[3:], words[:1]) for words in map(str.split, nodes)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    initializers = [numpy_helper.from_array(np.float32(value), name) for name, value in tensors.items()]
    graph = helper.make_graph(made, "model", [x], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def trained(model, **options):
    return {name for name, node in ht.onnx.import_model(model, **options).weights.items() if node.trainable}


NOISE = np.random.default_rng(0).normal(size=(LENGTH, WIDTH))
WAVES = ["c = Cos a", "s = Sin a", "y = Add c s"]
POSITIONS = ["n = Size x", "o = Div n n", "r = Range o n o", "p = CastLike r x"]
CASES = {
    "frequencies": ([*POSITIONS, "a = Mul p t", *WAVES], "t", NOISE[0], False),
    "named frequencies": (["a = Mul x rope.inv_freq", *WAVES], "rope.inv_freq", NOISE[0], False),
    "Fourier features": (["a = MatMul x t", *WAVES], "t", NOISE.T, True),
    "a phase": (["c = Cos t", "s = Sin t", "y = Sum c s x"], "t", NOISE[0], True),
    "a sine layer": (["a = MatMul x t", "y = Sin a"], "t", NOISE.T, True),
    "a mask of ones": (["y = Mul x attn.bias"], "attn.bias", np.tri(LENGTH, WIDTH), False),
    "a mask to add": (["y = Add x t"], "t", np.triu(np.full((LENGTH, WIDTH), -np.inf), 1), False),
    "a sinusoidal table": (["y = Add x t"], "t", sinusoids(), False),
    "a learnt table": (["y = Add x t"], "t", NOISE, True),
    "a table that starts at zero": (["y = Add x t"], "t", NOISE * 0, True),
    "a scalar": (["y = Mul x t"], "t", [0.125], True),
    "a bias of one output": (["a = MatMul x x", "y = Add a t"], "t", [0.125], True),
    "centres": (["y = Sub x t"], "t", NOISE[0], True),
    "widths": (["y = Div x t"], "t", NOISE[0], True),
    "the input's mean": (["y = Sub x pixel_mean"], "pixel_mean", NOISE[0], False),
    "a learnt mean": (["a = Tanh x", "y = Sub a mean"], "mean", NOISE[0], True),
    "a policy's deviation": (["a = Exp log_std", "y = Mul x a"], "log_std", NOISE[0], True),
    "a learnt mask": (["y = Mul x mask"], "mask", NOISE, True),
    "a bias of zeros and ones": (["y = Add x fc.bias"], "fc.bias", [0, 1, 1, 0], True),
    "a named statistic": (["y = Mul x bn.running_var"], "bn.running_var", NOISE[0], False),
    "a lifted constant": (["y = Add x /Constant_output_0"], "/Constant_output_0", NOISE, False),
    "a gain": (["y = Mul x t"], "t", np.ones(WIDTH), True),
    "an identity matrix": (["a = Transpose t", "y = MatMul x a"], "t", np.eye(WIDTH), True),
}


@pytest.mark.parametrize(("nodes", "name", "value", "trains"), CASES.values(), ids=CASES)
def test_what_trains(nodes, name, value, trains):
    assert trained(model_of(nodes, **{name: value})) == ({name} if trains else set())


def test_buffers_can_be_listed():
    model = model_of(["a = Sub x t", "y = Mul a u"], t=np.tri(LENGTH), u=NOISE[:, :1])
    assert [trained(model, buffers=names) for names in (None, [], ["u"])] == [{"u"}, {"t", "u"}, {"t"}]
    with refused(ValueError, "'v'"):
        trained(model, buffers=["v"])


def test_the_exporter_s_word_counts():
    model = model_of(["a = Sub x t", "y = Mul a u"], t=NOISE, u=NOISE)
    for name, kind in dict(t="PARAMETER", u="BUFFER").items():
        info = model.graph.value_info.add(name=name)
        info.metadata_props.add(key="pkg.torch.export.graph_signature.InputSpec.kind", value=kind)
    assert trained(model) == {"t"}
    assert trained(model, trainable=lambda name: name == "u") == {"u"}


def test_a_function_decides(tmp_path):
    model = model_of(["a = Add x pe", "y = Mul a u"], pe=NOISE, u=NOISE)
    assert trained(model, trainable=lambda name: name == "pe") == {"pe"}
    assert trained(model, trainable=lambda name: True, buffers=["u"]) == {"pe"}

    layers = ht.nn.Sequential(ht.nn.Linear(3, 3), ht.nn.BatchNorm1d(3), ht.nn.GELU(), ht.nn.RMSNorm(3))
    y = layers.requires_grad_(False)(x := ht.Variable("x", shape=(2, 3))) * 0.5
    ht.onnx.export(ht.Executor([y]), [x], [y], tmp_path / "model.onnx", feed_dict={x: np.ones((2, 3))})
    assert not trained(tmp_path / "model.onnx")
    assert trained(tmp_path / "model.onnx", trainable=lambda name: True) == set(dict(layers.named_parameters()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folds", [False, True])
def test_a_model_from_pytorch_moves_only_its_parameters(folds, ctx, rng, tmp_path):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.norm, self.head = torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.nn.Linear(4, 1)
            buffers = dict(a=[1, 0.01], b=sinusoids(), c=np.tri(LENGTH), mean=NOISE[0])
            for name, value in buffers.items():
                self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
            self.alpha = torch.nn.Parameter(torch.ones(1))
            for parameter in self.parameters():
                torch.nn.init.normal_(parameter)

        def forward(self, x):
            angles = torch.outer(torch.arange(x.shape[1]).float(), self.a)
            angles = torch.cat([angles, angles], -1)
            h = self.norm(self.fc(x - self.mean + self.b))
            h = h * angles.cos() + h.flip(-1) * angles.sin()
            return self.head((h @ h.transpose(1, 2) * self.alpha * self.c) @ h)

    options = dict(input_names=["x"], dynamic_axes={"x": {1: "length"}}, do_constant_folding=folds, dynamo=False)
    torch.onnx.export(Net(), (torch.zeros(2, LENGTH, WIDTH),), tmp_path / "model.onnx", **options)
    x, y = ht.onnx.onnx2hetu.load_onnx(tmp_path / "model.onnx")
    executor = ht.Executor([ht.optim.AdamOptimizer().minimize(total(y))], ctx=ctx)
    before = executor.state_dict()
    executor.run(feed_dict={x: rng.normal(size=(2, LENGTH, WIDTH))})
    moved = {name for name, value in executor.state_dict().items() if (value != before[name]).any()}
    assert len(moved) == 7
    assert not moved & {"a", "b", "c", "mean"}
