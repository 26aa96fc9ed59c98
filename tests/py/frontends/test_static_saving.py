"""The save and load family of `hetu.static`."""

import json
import pickle
import zlib

import numpy as np
import pytest
from safetensors.numpy import load_file

import hetu as ht
from helpers import assert_equal, assert_same_state, refused
from hetu import static
from released_models import PERSISTABLES_1, PROGRAM_1
from static_fixtures import Regression, fresh_programs, started  # noqa: F401

main = static.default_main_program


@pytest.fixture
def trained(ctx):
    model = Regression()
    executor = started(ctx)
    model.losses(executor)
    return model, executor


def test_training_resumes_from_save(trained, tmp_path):
    model, executor = trained
    static.save(main(), tmp_path / "new" / "run")
    assert_same_state(load_file(tmp_path / "new" / "run.pdparams"), main().state_dict("param"))
    assert "fc_0.w_0.adam.m_0" in load_file(tmp_path / "new" / "run.pdopt")
    expected = model.losses(executor)
    saved = static.deserialize_program(static.load_from_file(tmp_path / "new" / "run.pdmodel"))
    for program, path in ((main(), "run"), (saved, "run.pdparams")):
        with static.scope_guard(static.Scope()):
            static.load(program, tmp_path / "new" / path, executor)
            assert_equal([executor.run(program, model.feed(seed), model.loss.name)[0] for seed in range(3)], expected)


def test_a_bad_state_changes_nothing(trained, tmp_path):
    static.save(main(), tmp_path / "run")
    state = static.load_program_state(tmp_path / "run")
    assert_same_state(state, main().state_dict())
    zeros = {"fc_0.w_0": np.zeros((3, 4), np.float32)}
    for wrong in (np.zeros(5, np.float32), np.zeros(4)):
        with refused(ValueError, "fc_0.b_0", "float32[4]"):
            static.set_program_state(main(), {**zeros, "fc_0.b_0": wrong})
    (tmp_path / "run.pdopt").unlink()
    with refused(ValueError, "lacks", "adam"):
        static.load(main(), tmp_path / "run")
    (tmp_path / "run.pdparams").write_bytes(pickle.dumps(state))
    with refused(OSError, "no safetensors"):
        static.load(main(), tmp_path / "run")
    assert_same_state(main().state_dict(), state)
    with pytest.warns(UserWarning, match="extra"):
        static.set_program_state(main(), {**zeros, "extra": 1})
    assert_same_state(main().state_dict(), state | zeros)


@pytest.mark.parametrize("filename", [None, "all"])
def test_save_vars(trained, filename, tmp_path):
    _, executor = trained
    static.create_parameter([1], "float32", "../outside").set_value(np.float32([7]))
    static.save_vars(executor, tmp_path / "vars", predicate=static.is_persistable, filename=filename)
    assert [path.name for path in tmp_path.iterdir()] == ["vars"]
    expected = main().state_dict()
    with static.scope_guard(static.Scope()):
        static.load_vars(executor, tmp_path / "vars", vars=["../outside"], filename=filename)
        assert static.global_scope().local_var_names() == ["../outside"]
        static.load(main(), tmp_path / "vars" / (filename or ""))
        assert_same_state(main().state_dict(), expected)


def test_inference_model_cut_at_an_interior_feed(trained, tmp_path):
    model, executor = trained
    hidden, expected = executor.run(main().clone(for_test=True), model.feed(), [model.hidden, model.prediction])
    static.save_inference_model(tmp_path / "net", model.hidden, model.prediction, executor)
    executor.export(tmp_path / "net.hetu", model.hidden, model.prediction)
    assert_equal(ht.load_model(tmp_path / "net.hetu", executor.place)(hidden)[0], expected)
    with static.scope_guard(static.Scope()):
        program, names, fetches = static.load_inference_model(tmp_path / "net", executor)
        assert (names, fetches[0].shape) == ([model.hidden.name], (-1, 1))
        assert [param.name for param in program.all_parameters()] == ["fc_1.w_0", "fc_1.b_0"]
        assert_equal(executor.run(program, {names[0]: hidden}, fetches)[0], expected)


def test_serialised_programs(trained, tmp_path):
    model, executor = trained
    with static.device_guard("gpu:7"):
        chosen = static.nn.cond(ht.greater_op(model.x[0, 0], 0), lambda: model.prediction, lambda: -model.prediction)
    feed = {"x": model.feed()["x"]}
    (expected,) = executor.run(static.normalize_program(main(), model.x, chosen), feed, chosen.name)
    assert_equal(expected, executor.run(main().clone(for_test=True), feed, model.prediction)[0])
    static.save_to_file(tmp_path / "graph", static.serialize_program(model.x, chosen))
    state = static.serialize_persistables(model.x, chosen, executor)
    with static.scope_guard(static.Scope()):
        program = static.deserialize_program(static.load_from_file(tmp_path / "graph"))
        static.deserialize_persistables(program, state, executor)
        assert_equal(executor.run(program, feed, chosen.name)[0], expected)
    assert static.serialize_persistables(model.x, model.x * 2, executor) is None


def test_what_cannot_be_saved(trained, tmp_path):
    model, executor = trained
    with refused(ValueError, '"y"', "none of the fetches"):
        static.normalize_program(main(), [model.x, model.y], model.prediction)
    with refused(ValueError, "empty"):
        static.normalize_program(static.Program(), model.x, model.prediction)
    with refused(TypeError, "bytes"):
        static.save_to_file(tmp_path / "text", "text")
    with refused(ValueError, "callback"):
        static.save_inference_model(tmp_path / "net", model.x, static.Print(model.prediction), executor)
    assert list(tmp_path.iterdir()) == []
    with pytest.warns(UserWarning, match="not the graph.*callback"):
        static.save(main(), tmp_path / "run")


def test_the_first_version_still_opens(ctx):
    program, executor = static.deserialize_program(PROGRAM_1), static.Executor(ctx)
    static.deserialize_persistables(program, PERSISTABLES_1, executor)
    assert_equal(executor.run(program, {"x": [[1.0, 2], [-3, 0]]}, "fc_0.tmp_0")[0], [[11], [0]])


@pytest.mark.parametrize(("dtype", "stored"), [("int8", "int32"), ("uint64", "int64")])
def test_state_that_was_stored_in_another_integer_loads(dtype, stored, ctx, tmp_path):
    for own, value in (stored, 5), (dtype, 0):
        with static.program_guard(program := static.Program(), startup := static.Program()):
            count = static.create_global_var([1], value, own, persistable=True, name="count")
            ht.assign_op(count, count + 1)
        static.Executor(ctx).run(startup)
        (static.save if value else static.load)(program, tmp_path / "run")
    assert (count.get_value().dtype, count.get_value().item()) == (dtype, 5)


def test_damaged_programs():
    for data, word in ((PROGRAM_1[:-9], "truncated"), (b"[" * 10**6, "no program"), (b"{}", "no program"),
                       (PROGRAM_1.replace(b'"version": 1', b'"version": 3'), "Upgrade"),
                       (PROGRAM_1.replace(b"relu", b"tanh"), "checksum")):  # fmt: skip
        with refused(OSError, word):
            static.deserialize_program(data)
    for key in json.loads(PROGRAM_1)["program"].keys() - {"for_test"}:
        for wrong in (None, [7], [{"type": [[-5], "text"]}]):
            document = json.loads(PROGRAM_1)
            document["program"][key] = wrong
            document["checksum"] = zlib.crc32(json.dumps(document["program"], sort_keys=True).encode())
            with refused(OSError, "cannot load"):
                static.deserialize_program(json.dumps(document).encode())


def test_inference_models_by_file_name_and_as_bytes(trained, tmp_path):
    model, executor = trained
    feed = {"x": model.feed()["x"]}
    expected = executor.run(main().clone(for_test=True), feed, model.prediction)
    static.save_inference_model(tmp_path / "net", model.x, model.prediction, executor)
    contents = [static.load_from_file(tmp_path / f"net.{suffix}") for suffix in ("pdmodel", "pdiparams")]
    for folder, graph, state in ((tmp_path, "net", "net.pdiparams"), (None, *contents)):
        with static.scope_guard(static.Scope()):
            program, _, fetches = static.load_inference_model(
                folder, executor, model_filename=graph, params_filename=state
            )
            assert_equal(executor.run(program, feed, fetches), expected)
    with pytest.raises(ht.HetuError, match="no keyword progam"):
        static.save_inference_model(tmp_path / "net", model.x, model.prediction, executor, progam=main())


def test_load_vars_does_not_take_the_files_of_save_for_its_own(trained, tmp_path):
    model, executor = trained
    static.save(main(), tmp_path / "run")
    (tmp_path / "run").mkdir()
    model.losses(executor)
    expected = main().state_dict()
    with refused(ValueError, "lacks"):
        static.load_vars(executor, tmp_path / "run")
    assert_same_state(main().state_dict(), expected)


@pytest.mark.parametrize("filename", [None, "run", "run.pdparams"])
def test_load_vars_reads_its_own_files_beside_those_of_save(trained, filename, tmp_path):
    model, executor = trained
    static.save(main(), tmp_path / "run")
    model.losses(executor)
    folder, expected = tmp_path if filename else tmp_path / "run", main().state_dict()
    static.save_vars(executor, folder, filename=filename)
    model.losses(executor)
    static.load_vars(executor, folder, filename=filename)
    assert_same_state(main().state_dict(), expected)


def test_a_save_that_fails_at_its_second_file_leaves_the_first(trained, tmp_path):
    model, executor = trained
    static.save(main(), tmp_path / "run")
    before = (tmp_path / "run.pdparams").read_bytes()
    (tmp_path / "run.pdopt").unlink()
    (tmp_path / "run.pdopt").mkdir()
    model.losses(executor)
    with refused(OSError, "run.pdopt"):
        static.save(main(), tmp_path / "run")
    assert (tmp_path / "run.pdparams").read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"run.pdparams", "run.pdopt", "run.pdmodel"}


def test_an_inference_model_is_saved_whole_or_not_at_all(trained, tmp_path):
    model, executor = trained
    (tmp_path / "net.pdmodel").mkdir()
    with refused(OSError, "net.pdmodel"):
        static.save_inference_model(tmp_path / "net", model.x, model.prediction, executor)
    assert [path.name for path in tmp_path.iterdir()] == ["net.pdmodel"]


@pytest.mark.usefixtures("trained")
def test_save_writes_state_through_a_link(tmp_path):
    (tmp_path / "run.pdparams").symlink_to(tmp_path / "elsewhere")
    static.save(main(), tmp_path / "run")
    assert_same_state(load_file(tmp_path / "elsewhere"), main().state_dict("param"))


@pytest.mark.usefixtures("trained")
def test_load_program_state_takes_a_lone_variable_or_name(tmp_path):
    static.save(main(), tmp_path / "run")
    weight = main().all_parameters()[0]
    for lone in (weight, weight.name):
        assert list(static.load_program_state(tmp_path / "run", lone)) == [weight.name]
    for wrong in (7, [7]):
        with refused(TypeError, "var_list"):
            static.load_program_state(tmp_path / "run", wrong)


def test_a_serialised_program_keeps_regularizers():
    x = static.data("x", [None, 2])
    y = static.nn.fc(
        static.nn.fc(x, 2, weight_attr=static.ParamAttr(regularizer=0.5)),
        1,
        weight_attr=static.ParamAttr(regularizer=0),
    )
    loaded = static.deserialize_program(static.serialize_program(x, y))
    assert [parameter.regularizer for parameter in loaded.all_parameters()] == [0.5, None, 0, None]


def test_a_regularizer_may_be_a_numpy_number():
    x, weight = static.data("x", [None, 2]), static.create_parameter([2, 1], "float32")
    weight.regularizer = np.float32(0.5)
    loaded = static.deserialize_program(static.serialize_program(x, x @ weight))
    assert [parameter.regularizer for parameter in loaded.all_parameters()] == [0.5]
