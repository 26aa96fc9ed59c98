"""Tables in 8 bits, and models that take updates while they serve."""

import itertools
import threading

import numpy as np
import pytest

import hetu as ht
from click_tables import WIDTH, Clicks, Trainer, assert_same_state, batch_at
from hetu import nn
from released_checkpoints import INT8_MODEL


def test_int8_rows_are_within_half_a_step_of_their_own_scale(ctx, rng, tmp_path):
    values = (rng.standard_normal((50, 5)) * np.logspace(-6, 6, 50)[:, None]).astype(np.float32)
    values[7] = 0
    table, ids, offsets = ht.Variable("table", values), ht.Variable("ids"), ht.Variable("offsets")
    outputs = [ht.embedding_lookup_op(table, ids, padding_idx=3), ht.embedding_bag_op(table, ids, offsets, "mean")]
    ht.Executor(outputs).export(tmp_path / "model", [ids, offsets], outputs, tables="int8")
    model = ht.load_model(tmp_path / "model", ctx)
    assert model.state_dict()["table"].nbytes == 50 * 6
    rows, bags = model(np.arange(50), [0, 10, 10])
    np.testing.assert_allclose(bags[1:], [np.zeros(5), rows[10:].mean(0)], rtol=1e-5)
    values[3] = 0
    assert (np.abs(rows - values) <= np.abs(values).max(1, keepdims=True) / 127 / 2 * 1.19).all()


def test_only_tables_are_narrowed_and_bad_ones_are_errors(tmp_path):
    ids, tied = ht.Variable("ids"), ht.init.ones((4, 4), name="tied")
    scores = ht.embedding_lookup_op(tied, ids) @ tied
    update = ht.optim.SGDOptimizer().minimize(scores.sum())
    executor = ht.Executor([scores, update])
    executor.export(tmp_path / "model", ids, scores, tables="int8")
    assert ht.load_model(tmp_path / "model").state_dict()["tied"].dtype == np.float32
    with pytest.raises(ValueError, match="cannot train"):
        executor.export(tmp_path / "model", ids, update, tables="int8")
    rows = ht.embedding_lookup_op(ht.Variable("table", [[np.nan, 1.0]]), ids)
    with pytest.raises(ValueError, match="not finite"):
        ht.Executor([rows]).export(tmp_path / "model", ids, rows, tables="int8")
    assert ht.load_model(tmp_path / "model")([0])[0].sum() == 16


def test_quantize_narrows_dynamic_and_narrow_tables_too(tmp_path):
    trainer = Trainer()
    trainer.train(range(9))
    model = trainer.executor.quantize(trainer.inputs, trainer.scores)
    assert [model.state_dict()[f"{name}.weight"].dtype for name in ("items", "users")] == [np.int8, np.int8]
    np.testing.assert_allclose(model(*batch_at(8))[0], trainer.run("read", batch_at(8)), atol=0.03)
    trainer.executor.save_checkpoint(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="tables alone"):
        model.update(tmp_path / "checkpoint")


@pytest.mark.parametrize("tables", [None, "int8"])
@pytest.mark.parametrize("exported_at", [0, 5, 7])
def test_an_updated_model_is_the_one_that_an_export_gives(tables, exported_at, ctx, tmp_path):
    trainer = Trainer()
    checkpoints = ht.Checkpoints(trainer.executor, tmp_path / "run", every=5, keep=99, deltas=4, on_sigterm=False)

    def exported():
        trainer.executor.export(tmp_path / "model", trainer.inputs, trainer.scores, tables)
        return ht.load_model(tmp_path / "model", ctx)

    for step in range(51):
        if step == exported_at:
            model = exported()
        if step in (10, 20, 30, 35, 50):
            model.update(checkpoints.paths[step])
            assert_same_state(model.state_dict(), (expected := exported()).state_dict())
            np.testing.assert_array_equal(model(*batch_at(step - 1))[0], expected(*batch_at(step - 1))[0])
        trainer.train([step])
        checkpoints.after_step(step + 1)
    model.update(checkpoints.paths[10])
    trainer.executor.load_checkpoint(checkpoints.paths[10])
    assert_same_state(model.state_dict(), exported().state_dict())


def test_a_model_needs_only_the_deltas_that_it_lacks_and_a_bad_one_changes_nothing(tmp_path):
    trainer = Trainer()
    checkpoints = ht.Checkpoints(trainer.executor, tmp_path / "run", deltas=4, on_sigterm=False)
    checkpoints.save(0)
    trainer.executor.export(tmp_path / "model", trainer.inputs, trainer.scores)
    model, shipped = ht.load_model(tmp_path / "model"), tmp_path / "shipped"
    for step in (1, 2):
        trainer.train(range(4 * step, 4 * step + 4))
        checkpoints.save(step)
        content, before = checkpoints.paths[step].read_bytes(), model.state_dict()
        shipped.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
        with pytest.raises(OSError, match="damaged"):
            model.update(shipped)
        assert_same_state(model.state_dict(), before)
        shipped.write_bytes(content)
        model.update(shipped)
        model.update(shipped)
        assert_same_state(model.state_dict(), trainer.executor.state_dict())
    Trainer(Clicks(more=True)).executor.save_checkpoint(shipped)
    with pytest.raises(ht.HetuError, match="shape"):
        model.update(shipped)
    assert_same_state(model.state_dict(), trainer.executor.state_dict())


def test_threads_that_serve_during_updates_see_the_old_model_or_the_new(tmp_path):
    """Each step adds 1 to every weight that the model reads."""
    ids, batch = ht.Variable("ids"), np.arange(0, 40_000, 8)
    tables = [nn.Embedding(40_000, WIDTH), nn.DynamicEmbedding(WIDTH, initializer=ht.init.zeros((WIDTH,)))]
    values = ht.concatenate_op([*(table(ids).reshape(-1) for table in tables), ht.init.zeros((3,), name="dense")], 0)
    executor = ht.Executor([ht.optim.SGDOptimizer(1).minimize(-values.sum())])
    tables[0].load_state_dict(executor, {"weight": np.zeros((40_000, WIDTH))})
    executor.export(tmp_path / "model", ids, values)
    checkpoints = ht.Checkpoints(executor, tmp_path / "run", keep=99, deltas=5, on_sigterm=False)
    for step in range(1, 31):
        executor.run(feed_dict={ids: batch})
        checkpoints.save(step)
    model, seen, done = ht.load_model(tmp_path / "model"), [[], []], threading.Event()

    def serve(ranges):
        while not done.is_set():
            result = model(batch)[0]
            ranges.append((result.min(), result.max()))

    threads = [threading.Thread(target=serve, args=(each,)) for each in seen]
    for thread in threads:
        thread.start()
    try:
        for path in checkpoints.paths.values():
            model.update(path)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    for ranges in seen:
        assert ranges == sorted(ranges) and all(low == high for low, high in ranges)
    assert len(set(itertools.chain(*seen))) > 1 and (model(batch)[0] == 30).all()


def test_the_stored_model_with_a_dynamic_table_of_int8_loads(tmp_path):
    """Its table has the rows [1, -2] and [0.5, 0.25] for the strings "a" and "b"."""
    (tmp_path / "model").write_bytes(INT8_MODEL)
    rows = ht.load_model(tmp_path / "model")(["b", "c", "a"])[0]
    np.testing.assert_allclose(rows, [[0.5, 0.25], [0, 0], [1, -2]], atol=0.01)
