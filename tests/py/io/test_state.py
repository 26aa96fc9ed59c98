"""state_dict, load_state_dict, and the classic save and load."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, assert_same_state, refused, run
from training_job import TrainingJob

JOB_KEYS = {"kernel", "scale", "bias", "weight", "table", "scale.running_mean", "scale.running_var"}
MATRIX = np.arange(6.0).reshape(2, 3)


def holding(ctx, *names, offset=0):
    """An executor whose variables have these names. The n-th holds MATRIX + n + offset."""
    variables = [ht.Variable(name, value=MATRIX + n + offset) for n, name in enumerate(names)]
    return ht.Executor(variables[::-1], ctx=ctx)


@pytest.fixture
def trained(ctx):
    job = TrainingJob(ctx)
    job.train(2)
    return job.executor


def test_state_dict_holds_variables_and_statistics(trained):
    state = trained.state_dict()
    assert state.keys() == JOB_KEYS
    assert all(isinstance(value, np.ndarray) and value.dtype == np.float32 for value in state.values())
    assert state["scale.running_mean"].shape == state["scale.running_var"].shape == (16,)


def test_equal_names_are_numbered_in_creation_order(ctx):
    expected = {"w.0": MATRIX, "b": MATRIX + 1, "w.1": MATRIX + 2}
    assert_same_state(holding(ctx, "w", "b", "w").state_dict(), expected)


def test_numbering_never_hides_a_variable(ctx):
    state = holding(ctx, "w", "w", "w.0").state_dict()
    assert sorted(value[0, 0] for value in state.values()) == [0, 1, 2]


def test_state_is_copied_in_both_directions(ctx):
    executor = holding(ctx, "w")
    snapshot, source = executor.state_dict(), np.ones((2, 3), np.float32)
    executor.load_state_dict({"w": source})
    source[:] = -1
    executor.state_dict()["w"][:] = -2
    assert_equal(snapshot["w"], MATRIX)
    assert_equal(run(executor)[0], np.ones((2, 3)))


def test_loaded_state_reaches_plans_that_were_already_made(trained, ctx):
    other = TrainingJob(ctx, seed=2).executor
    for _ in range(2):
        other.run("test")
    other.load_state_dict(trained.state_dict())
    assert_close(run(other, name="test")[0], run(trained, name="test")[0])


@pytest.mark.parametrize(
    ("state", "culprit"),
    [
        ({"first": -MATRIX}, "second"),
        ({"first": -MATRIX, "second": -MATRIX, "third": MATRIX}, "third"),
        ({"first": -MATRIX, "second": MATRIX.T}, "second"),
    ],
    ids=["missing", "unexpected", "shape"],
)
def test_state_that_does_not_fit_changes_nothing(state, culprit, ctx):
    executor = holding(ctx, "first", "second")
    before = executor.state_dict()
    with refused(ValueError, culprit):
        executor.load_state_dict(state)
    assert_same_state(executor.state_dict(), before)


def test_lenient_load_takes_what_matches_but_checks_shapes(ctx):
    executor = holding(ctx, "first", "second")
    executor.load_state_dict({"first": -MATRIX, "third": MATRIX}, strict=False)
    with refused(ValueError, "second"):
        executor.load_state_dict({"second": MATRIX.T}, strict=False)
    assert_same_state(executor.state_dict(), {"first": -MATRIX, "second": MATRIX + 1})


@pytest.mark.parametrize("as_path", [str, lambda path: path], ids=["str", "Path"])
def test_save_and_load(as_path, trained, ctx, tmp_path):
    trained.save(as_path(tmp_path))
    assert_same_state({file.stem: np.load(file) for file in tmp_path.iterdir()}, trained.state_dict())
    other = TrainingJob(ctx, seed=2).executor
    other.load(as_path(tmp_path))
    assert_same_state(other.state_dict(), trained.state_dict())


def frozen_model(ctx, seed, rows=2):
    weight, frozen = ht.init.ones((2,), name="w"), ht.init.random_normal((2,), name="frozen", trainable=False)
    given = ht.Variable("given", np.full(2, seed, np.float32), trainable=False)
    mask = ht.Variable("mask", np.ones((rows, 2)), trainable=False)
    return ht.Executor([weight * frozen * given * mask], ctx=ctx, seed=seed)


def test_save_keeps_frozen_variables_but_a_mask_may_have_another_shape(ctx, tmp_path):
    saver, loader = frozen_model(ctx, 1), frozen_model(ctx, 2, rows=3)
    saver.save(file_path=tmp_path)
    loader.load(file_path=tmp_path)
    assert_same_state(loader.state_dict(), saver.state_dict() | {"mask": np.ones((3, 2))})


def test_only_a_folder_without_stamps_may_lack_a_random_frozen_variable(ctx, tmp_path):
    holding(ctx, "other").save(tmp_path)
    ht.Executor([ht.init.zeros((2,), name="w")], ctx=ctx).save(tmp_path)
    loader = frozen_model(ctx, 2)
    before = loader.state_dict()
    with refused(OSError, "frozen.npy"):
        loader.load(tmp_path)
    np.save(tmp_path / "w.npy", np.zeros(2))
    loader.load(tmp_path)
    assert_same_state(loader.state_dict(), before | {"w": np.zeros(2)})


def test_names_become_distinct_files_inside_the_directory(ctx, tmp_path):
    names = ["w", "w", "layer/w", "layer%2Fw", "../up"]
    directory = tmp_path / "weights"
    directory.mkdir()
    saved, loaded = holding(ctx, *names), holding(ctx, *names, offset=100)
    saved.save(directory)
    loaded.load(directory)
    expected = {"w.0.npy", "w.1.npy", "layer%2Fw.npy", "layer%252Fw.npy", "..%2Fup.npy"}
    assert set(tmp_path.rglob("*.npy")) == {directory / name for name in expected}
    assert_same_state(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    "array",
    [-MATRIX, np.asfortranarray(-MATRIX, np.float32), (-MATRIX).astype(">f4")],
    ids=["float64", "fortran", "big"],
)
def test_load_converts_what_numpy_saves(array, ctx, tmp_path):
    np.save(tmp_path / "w.npy", array)
    executor = holding(ctx, "w")
    executor.load(tmp_path)
    assert executor.state_dict()["w"].dtype == np.float32
    assert_equal(executor.state_dict()["w"], -MATRIX)


def test_load_tolerates_absent_statistics(trained, ctx, tmp_path):
    trained.save(tmp_path)
    (tmp_path / "scale.running_mean.npy").unlink()
    (tmp_path / "scale.running_var.npy").unlink()
    other = TrainingJob(ctx, seed=2).executor
    other.load(tmp_path)
    fresh_statistics = {"scale.running_mean": np.zeros(16), "scale.running_var": np.ones(16)}
    assert_same_state(other.state_dict(), trained.state_dict() | fresh_statistics)


DAMAGE = {
    "missing": (lambda file: file.unlink(), OSError),
    "truncated": (lambda file: file.write_bytes(file.read_bytes()[:-1]), OSError),
    "foreign": (lambda file: file.write_text("not an array"), OSError),
    "pickled": (lambda file: np.save(file, MATRIX.astype(object)), OSError),
    "shape": (lambda file: np.save(file, MATRIX.T), ValueError),
}


@pytest.mark.parametrize("name", ["first", "second"])
@pytest.mark.parametrize(("damage", "kind"), DAMAGE.values(), ids=DAMAGE)
def test_load_of_a_bad_file_changes_nothing(damage, kind, name, ctx, tmp_path):
    holding(ctx, "first", "second", offset=100).save(tmp_path)
    damage(tmp_path / f"{name}.npy")
    executor = holding(ctx, "first", "second")
    before = executor.state_dict()
    with refused(kind, name):
        executor.load(tmp_path)
    assert_same_state(executor.state_dict(), before)


def test_save_needs_an_existing_directory(ctx, tmp_path):
    with refused(OSError, "absent"):
        holding(ctx, "w").save(tmp_path / "absent")


def test_load_refuses_a_folder_with_more_namesakes(ctx, tmp_path):
    holding(ctx, "w", "w", "w").save(tmp_path)
    with refused(ValueError, "w.2.npy"):
        holding(ctx, "w", "w").load(tmp_path)


def test_only_trainable_namesake_keeps_the_plain_file_name(ctx, tmp_path):
    executor = ht.Executor([ht.Variable("w", MATRIX, trainable=False) * ht.Variable("w", MATRIX + 1)], ctx=ctx)
    executor.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"w.npy", "w.0.npy"}
    np.save(tmp_path / "w.npy", MATRIX + 5)
    executor.load(tmp_path)
    assert_equal(executor.state_dict()["w.1"], MATRIX + 5)


def test_failed_save_replaces_no_file(ctx, tmp_path):
    np.save(tmp_path / "a.npy", MATRIX + 9)
    (tmp_path / "b.npy").mkdir()
    with refused(OSError, "b.npy"):
        holding(ctx, "a", "b").save(tmp_path)
    assert_equal(np.load(tmp_path / "a.npy"), MATRIX + 9)


def test_saving_keeps_links_and_permissions(ctx, tmp_path):
    target, link = tmp_path / "target", tmp_path / "latest"
    target.touch(mode=0o600)
    link.symlink_to(target)
    holding(ctx, "a").save_checkpoint(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    executor = holding(ctx, "a", offset=1)
    executor.load_checkpoint(target)
    assert_equal(executor.state_dict()["a"], MATRIX)


def test_nodes_of_one_call_do_not_join_the_model(ctx, tmp_path):
    weight = ht.Variable("w", MATRIX)
    executor = ht.Executor([weight], ctx=ctx)
    executor.save_checkpoint(tmp_path / "before")
    assert_equal(run(executor, eval_node_list=[weight + ht.Variable("extra", MATRIX)])[0], 2 * MATRIX)
    with refused(ValueError, "groups"):
        run(executor, eval_node_list=[ht.optim.AdamOptimizer().minimize(weight)])
    assert executor.state_dict().keys() == {"w"}
    executor.load_checkpoint(tmp_path / "before")


def test_the_variables_of_one_call_go_with_its_cached_list_unless_it_wrote_them(ctx):
    executor = holding(ctx, "w")
    constant, random = ht.Variable("constant", MATRIX, trainable=False), ht.init.random_normal((2,))
    counter = ht.init.zeros((1,), trainable=False)
    first = run(executor, eval_node_list=[constant * 2, random, ht.assign_op(counter, counter + 1)])
    held = lambda: [executor.config._state.holds(node.handle) for node in (constant, random, counter)]  # noqa: E731
    assert held() == [True, True, True]
    for number in range(32):
        run(executor, eval_node_list=[ht.full_op((1,), number)])
    assert held() == [False, False, True]
    for actual, expected in zip(
        run(executor, eval_node_list=[constant * 2, random, counter]), [*first[:2], [1]], strict=True
    ):
        assert_equal(actual, expected)
