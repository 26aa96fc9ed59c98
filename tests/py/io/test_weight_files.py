"""load_state_dict of files that other libraries wrote, and what it reports."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import hetu as ht
from helpers import assert_equal, assert_same_state, refused
from hetu import nn

WEIGHTS = {"a": np.float32([1.5, -2]), "b": np.float32([[3], [4]])}


def holder(ctx):
    return ht.Executor([ht.init.zeros(value.shape, name=name) for name, value in WEIGHTS.items()], ctx=ctx)


def write_shards(folder, index="model.safetensors.index.json", **other_places):
    for name, value in WEIGHTS.items():
        save_file({name: value}, folder / f"model-{name}.safetensors", {"format": "pt", "checksum": "of another kind"})
    places = {name: f"model-{name}.safetensors" for name in WEIGHTS} | other_places
    (folder / index).write_text(json.dumps({"metadata": {"total_size": 16}, "weight_map": places}))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_a_file_of_any_float(dtype, ctx, tmp_path):
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(value).to(getattr(torch, dtype)) for name, value in WEIGHTS.items()}
    pytest.importorskip("safetensors.torch").save_file(tensors, tmp_path / "only.safetensors")
    for path in (str(tmp_path / "only.safetensors"), tmp_path):
        executor = holder(ctx)
        assert executor.load_state_dict(path) == ([], [])
        assert_same_state(executor.state_dict(), WEIGHTS)


@pytest.mark.parametrize("index", ["model.safetensors.index.json", "diffusion_pytorch_model.safetensors.index.json"])
def test_a_folder_of_shards(index, ctx, tmp_path):
    write_shards(tmp_path, index)
    for path in (tmp_path, tmp_path / index):
        executor = holder(ctx)
        executor.load_state_dict(path)
        assert_same_state(executor.state_dict(), WEIGHTS)


@pytest.mark.parametrize(
    ("place", "word"), [("absent", "absent"), ("model-a.safetensors", "lacks"), ("../model-b.safetensors", "outside")]
)
def test_a_wrong_index_changes_nothing(place, word, ctx, tmp_path):
    write_shards(tmp_path, b=place)
    executor = holder(ctx)
    with refused(OSError, word):
        executor.load_state_dict(tmp_path)
    assert not executor.state_dict()["a"].any()


def test_shards_without_their_index_are_refused(ctx, tmp_path):
    write_shards(tmp_path, "other.json")
    with refused(OSError, "2 *.safetensors"):
        holder(ctx).load_state_dict(tmp_path, strict=False)


def test_the_weights_of_a_checkpoint_and_of_a_model_file(ctx, tmp_path):
    weight = ht.Variable("w", WEIGHTS["a"])
    saver = ht.Executor([ht.optim.AdamOptimizer().minimize(ht.reduce_sum_op(weight, 0))], ctx=ctx)
    saver.save_checkpoint(tmp_path / "checkpoint", background=True)
    saver.export(tmp_path / "model", [], [weight])
    for name in ("checkpoint", "model"):
        loader = ht.Executor([ht.init.zeros((2,), name="w")], ctx=ctx)
        assert loader.load_state_dict(tmp_path / name) == ([], [])
        assert_equal(loader.state_dict()["w"], WEIGHTS["a"])
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with refused(OSError, "checksum"):
            loader.load_state_dict(tmp_path / name)


@pytest.fixture(params=["dict", "path"])
def given(request, tmp_path):
    def as_file(state):
        save_file(state, tmp_path / "weights")
        return tmp_path / "weights"

    return dict if request.param == "dict" else as_file


def test_a_lenient_load_reports_its_names_and_must_match_one(given, ctx):
    executor = holder(ctx)
    keys = executor.load_state_dict(given({"a": WEIGHTS["a"], "c": WEIGHTS["b"]}), strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["b"], ["c"])
    for state in ({"model.a": WEIGHTS["a"]}, {}):
        with refused(ValueError, "none of its names"):
            executor.load_state_dict(given(state), strict=False)


@pytest.mark.parametrize("strict", [True, False])
def test_a_tied_weight_takes_one_value_under_any_of_its_names(strict, given, ctx):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    executor, one = ht.Executor([model(ht.Variable("x"))], ctx=ctx), np.ones((2, 2), np.float32)
    for factor, names in enumerate([["0.weight"], ["1.weight"], ["0.weight", "1.weight"]]):
        assert executor.load_state_dict(given({name: one * factor for name in names}), strict) == ([], [])
        assert_equal(executor.state_dict()["0.weight"], one * factor)
    with refused(ValueError, "0.weight", "1.weight", "tied"):
        executor.load_state_dict(given({"0.weight": one, "1.weight": -one}), strict)
    assert_equal(executor.state_dict()["0.weight"], one * 2)
