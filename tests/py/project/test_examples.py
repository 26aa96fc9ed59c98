"""The Python examples, as a user runs them, on tiny files."""

import gzip
import pickle
import re
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import data_files
import hetu as ht
from example_runs import command, imported, output_of, run_example
from helpers import assert_close, assert_same_state, run
from jobs import run_job, wait_until

TINY_GPT = "--layers", 1, "--heads", 2, "--width", 32, "--context", 8, "--sample", 30
VERSE = "to be, or not to be: é\n"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    """The examples write to runs/."""
    monkeypatch.chdir(tmp_path)


def score(output, label="Held-out accuracy"):
    return float(re.search(rf"{label}: ([\d.]+)", output)[1])


def assert_learnt(output, held_out):
    assert "images a second" in output
    assert f"% of {held_out} images" in output
    assert score(output) >= 90


def assert_refused(result, *words):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    for word in words:
        assert str(word) in result.stderr


def stripes(rng, count):
    """Noisy images, sorted by class, in which the place of a bright stripe tells the class."""
    labels = np.sort(np.arange(count) % 10).astype(np.uint8)
    images = rng.integers(32, size=(count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 2 * labels + 4] = 255
    return images, labels


def idx(array):
    return gzip.compress(data_files.idx(array))


@pytest.fixture
def idx_folder(tmp_path, rng):
    for part, count in (("train", 260), ("t10k", 270)):  # Both end in a short batch.
        images, labels = stripes(rng, count)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(idx(images))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(idx(labels))
    return tmp_path


def test_mnist_learns_from_a_file_sorted_by_class(tmp_path, rng):
    images, labels = stripes(rng, 350)
    path = tmp_path / "digits.csv.gz"
    np.savetxt(path, np.column_stack([images.reshape(350, -1), labels]), "%d", ",")
    assert_learnt(output_of("mnist.py", "--data", path, "--epochs", 5), held_out=70)


def test_fashion_mnist_learns_plots_and_exports(idx_folder, device, rng):
    arguments = "--data", idx_folder, "--epochs", 5, "--device", device, "--export", "model.hetu"
    assert_learnt(output_of("fashion_mnist.py", *arguments), held_out=270)
    assert (idx_folder / "runs/fashion_mnist/loss.png").read_bytes().startswith(b"\x89PNG")
    images, labels = stripes(rng, 30)
    assert np.mean(ht.load_model("model.hetu")(images)[0].argmax(1) == labels) >= 0.9


@pytest.mark.parametrize(
    "content", [None, "not numbers\n", "1,2,3\n" * 9, ("0," * 784 + "10\n") * 9], ids=["absent", "text", "narrow", "10"]
)
def test_mnist_refuses_a_bad_file(tmp_path, content):
    path = tmp_path / "digits.csv"
    if content is not None:
        path.write_text(content)
    assert_refused(run_example("mnist.py", "--data", path), path)


def test_fashion_mnist_says_where_to_get_absent_files(tmp_path):
    assert_refused(run_example("fashion_mnist.py", "--data", tmp_path), tmp_path, "train-images-idx3-ubyte.gz")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"not gzip", id="text"),
        pytest.param(idx(np.zeros(270, np.uint8))[:-9], id="truncated"),
        pytest.param(idx(np.zeros((270, 2), np.uint8)), id="rank"),
        pytest.param(idx(np.zeros(5, np.uint8)), id="count"),
        pytest.param(idx(np.full(270, 10, np.uint8)), id="class"),
    ],
)
def test_fashion_mnist_refuses_bad_labels(idx_folder, content):
    (idx_folder / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    assert_refused(run_example("fashion_mnist.py", "--data", idx_folder), idx_folder, "t10k")


def test_epochs_must_be_positive():
    assert_refused(run_example("mnist.py", "--epochs", 0), "--epochs", "at least 1")


def test_a_failed_export_costs_no_training(idx_folder):
    arguments = "images.py", "--data", idx_folder, "--model", "logistic", "--epochs", 2, "--export"
    with pytest.raises(SystemExit, match="absent"):
        output_of(*arguments, "absent/model.hetu")
    assert "Resuming after step 8 " in output_of(*arguments, "model.hetu")
    assert "Resuming" not in output_of(*arguments, "model.hetu")


@pytest.mark.skipif(ht.cuda_available(), reason="there is a GPU")
def test_an_absent_gpu_is_named(idx_folder):
    assert_refused(run_example("images.py", "--data", idx_folder, "--device", "gpu"), "gpu")


@pytest.mark.parametrize("model", ["logistic", "mlp", "lenet", "vgg", "resnet", "rnn", "lstm"])
def test_image_model_lowers_its_loss(model, idx_folder, monkeypatch):
    curves = []
    monkeypatch.setattr(imported("training"), "plot", lambda losses, path: curves.append(losses))
    output_of("images.py", "--data", idx_folder, "--model", model, "--epochs", 2)
    (losses,) = curves
    assert len(losses) == 8
    assert np.mean(losses[4:]) < np.mean(losses[:4])


@pytest.mark.parametrize("dataset", ["mnist", "cifar100"])
def test_images_reads_pickled_sets(dataset, tmp_path, rng):
    images, labels = stripes(rng, 260)
    data_files.write(tmp_path / "mnist.pkl.gz", pickle.dumps([(images.reshape(260, -1) / 256, labels)] * 3))
    batch = {"data": np.tile(np.pad(images, [(0, 0), (2, 2), (2, 2)]).reshape(260, -1), 3), "fine_labels": labels}
    for name in ("train", "test"):
        data_files.write(tmp_path / name, pickle.dumps(batch))
    assert_learnt(
        output_of("images.py", "--dataset", dataset, "--data", tmp_path, "--model", "mlp", "--epochs", 15), 260
    )


def test_fine_tuning_starts_from_the_stored_weights(idx_folder):
    executor = ht.Executor([imported("resnet").ResNet18()(ht.Variable("x"))], seed=7)
    stored = executor.state_dict() | {"bn1.num_batches_tracked": np.array(3)}
    save_file(stored, "model.safetensors")
    output_of("finetune_resnet.py", "--model", ".", "--data", ".", "--images", 8, "--side", 32, "--epochs", 1)
    moved = (
        load_file("runs/finetune_resnet/final.safetensors")["layer3.1.conv2.weight"] - stored["layer3.1.conv2.weight"]
    )
    assert 0 < abs(moved).max() < 0.0011  # Adam's first step is its rate.


@pytest.mark.parametrize("model", ["wdl", "deepfm", "dcn"])
def test_click_model_learns_adult(model, tmp_path):
    output = output_of("clicks.py", "--model", model, "--data", data_files.write_adult(tmp_path, 200), "--epochs", 20)
    assert (score(output), score(output, "AUC")) == (100, 1)


def test_clicks_holds_out_the_end_of_a_criteo_log(tmp_path):
    assert "of 8 rows" in output_of("clicks.py", "--dataset", "criteo", "--data", data_files.write_criteo(tmp_path, 40))


def test_ncf_finds_tastes_that_popularity_cannot(tmp_path, rng):
    """Each of 15 groups of users keeps to 10 films of its own."""
    rows = [
        (user, user % 15 * 10 + film, 5, time) for user in range(150) for time, film in enumerate(rng.permutation(10))
    ]
    np.savetxt("ratings.csv", rows, "%d", ",", header="userId,movieId,rating,timestamp", comments="")
    output = output_of("ncf.py", "--data", tmp_path, "--epochs", 60)
    assert score(output, "NCF hit rate at 10") > 0.9 > 0.3 > score(output, "popular hit rate at 10")


@pytest.fixture
def graph_folder(tmp_path, rng):
    """Edges stay within a class. Few nodes have the word of their class, so the others need their neighbours."""
    nodes = np.arange(123)
    labels = nodes % 3
    features = rng.random((123, 12)) < 0.2
    features[:, :3] = np.eye(3)[labels] * (rng.random((123, 1)) < 0.5)
    edges = np.stack([np.tile(nodes, 4), (np.tile(nodes, 4) + 3 * rng.integers(1, 41, 492)) % 123])
    splits = dict(zip(["train_idx", "val_idx", "test_idx"], np.split(rng.permutation(123), [45, 60]), strict=True))
    np.savez(tmp_path / "cora.npz", features=features, labels=labels, edge_index=edges, **splits)
    return tmp_path


def test_gcn_reports_the_mean_of_its_runs(graph_folder):
    assert score(output_of("gcn.py", "--data", graph_folder, "--runs", 2), "Mean accuracy") >= 90


def test_graphsage_learns(graph_folder):
    assert score(output_of("graphsage.py", "--data", graph_folder, "--steps", 60)) >= 90


@pytest.fixture
def verses(tmp_path):
    return data_files.write(tmp_path / "verses.txt", VERSE * 60)


def test_char_gpt_learns_a_verse_logs_it_and_resumes_bit_for_bit(verses, tmp_path):
    arguments = "char_gpt.py", "--data", verses, *TINY_GPT, "--steps", 800, "--device", "cpu"
    output = output_of(*arguments, "--output", "unbroken")
    assert score(output, "Validation loss") < 0.3
    assert "or not to be" in output
    (events,) = tmp_path.glob("unbroken/tensorboard/*/events.*")
    assert (events.read_bytes().count(b"loss/train"), events.read_bytes().count(b"loss/validation")) == (800, 3)

    with subprocess.Popen(command(*arguments, "--save-every", 1), stderr=subprocess.PIPE, text=True) as process:
        assert wait_until(lambda: list(tmp_path.glob("runs/char_gpt/unfinished-*/*.safetensors")))
        process.send_signal(signal.SIGINT)
        assert "same command again" in process.communicate(timeout=60)[1]
    assert "Resuming after step" in output_of(*arguments)
    assert_same_state(load_file("runs/char_gpt/final.safetensors"), load_file("unbroken/final.safetensors"))
    assert not list(tmp_path.glob("runs/char_gpt/unfinished-*"))


def test_char_gpt_refuses_a_short_text(verses):
    with pytest.raises(SystemExit, match="context of 200"):
        output_of("char_gpt.py", "--data", verses, "--context", 200)


def test_the_cache_gives_the_logits_of_the_whole_text(ctx, rng):
    gpt = imported("gpt")
    model, tokens, text = gpt.GPT(gpt.Size(7, 6, 2, 2, 32)), ht.Variable("tokens"), [3, 1, 4, 1, 5, 2]
    executor = ht.Executor([model(tokens, ht.arange_op(0, 6))], ctx=ctx)
    executor.load_state_dict({name: rng.normal(size=value.shape) / 4 for name, value in executor.state_dict().items()})
    decoder = ht.generation.from_graph(model.body, model.head, executor, context=6)
    assert_close(decoder.logits(text), run(executor, {tokens: [text]})[0][0], 1e-4)
    text[2:] = decoder.generate(text[:2], 10, temperature=0)
    assert list(run(executor, {tokens: [text]})[0][0, 1:-1].argmax(1)) == text[2:]


def test_generate_continues_a_prompt_from_a_folder(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    sizes = {"vocab_size": 7, "n_positions": 6, "n_layer": 1, "n_head": 2, "n_embd": 8, "initializer_range": 1.0}
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None)).eval()
    module.save_pretrained(tmp_path)
    letters = {letter: number for number, letter in enumerate("abcdefg")}
    transformers.GPT2Tokenizer(letters, [], unk_token=None, bos_token=None, eos_token=None).save_pretrained(tmp_path)
    text = [1, 0, 3]
    for _ in range(3):
        text.append(int(module(torch.tensor([text])).logits[0, -1].argmax()))
    output = output_of("generate.py", "bad", "--model", tmp_path, "--tokens", 3, "--temperature", 0)
    assert output.splitlines()[0] == "".join("abcdefg"[token] for token in text)


def test_two_workers_share_the_images(idx_folder):
    outcome = run_job(command("images.py", "--data", idx_folder, "--model", "mlp", "--epochs", 10))
    assert_learnt("\n".join(outcome.lines(0)), held_out=270)
    assert outcome.lines(1) == []


@pytest.mark.parametrize("flags", ["PS --bsp", "Hybrid --cache LFU --cache-bound 3"])
def test_clicks_trains_with_a_server(flags, tmp_path):
    arguments = "--data", data_files.write_adult(tmp_path, 200), "--epochs", 20, "--comm-mode", *flags.split()
    assert score(run_job(command("clicks.py", *arguments), servers=1).output, "AUC") == 1


def test_the_cut_graph_learns_on_a_grid_of_workers(graph_folder):
    assert score(run_job(command("gcn_15d.py", "--data", graph_folder, "--replication", 2), workers=4).output) >= 90
    saved = load_file("runs/gcn_15d/final.safetensors")
    assert {name for name in saved if "/" not in name} == {"first", "second"}, "a worker's own data must not be saved"


@pytest.fixture
def tiny_language_model(tmp_path):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    from torch_models import make

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["?", *sorted(set(VERSE.split()))])}, "?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "tiny")
    make("gpt2", n_layer=1)[0].save_pretrained(tmp_path / "tiny")
    (tmp_path / "verse.txt").write_text(VERSE * 40, encoding="utf-8")
    return "--model", tmp_path / "tiny", "--data", tmp_path / "verse.txt", "--context", 8


def test_a_model_of_transformers_is_fine_tuned_and_saved_both_ways(tiny_language_model, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    output = output_of("finetune_lm.py", *tiny_language_model, "--steps", 200, "--output", tmp_path / "out")
    assert score(output, "Held-out loss") < 4.2  # It starts at log(100).
    ids = np.arange(10).reshape(2, 5)
    expected = AutoModelForCausalLM.from_pretrained(tmp_path / "out" / "model")(torch.from_numpy(ids)).logits
    assert_close(ht.load_model(tmp_path / "out" / "model.hetu")(ids)[0], expected.detach(), 1e-4)
