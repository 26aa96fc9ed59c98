"""Replicas deal out the rows of one order, and go on with the unseen ones after any resume."""

import contextlib
import io
from typing import NamedTuple

import numpy as np
import pytest

import hetu as ht
from batch_counts import count_batches_as_released
from helpers import run
from jobs import ON_CPUS, rank, run_job
from parallel_models import assert_same_state

RANKS = [2, 1, 3, 2]


def loader(data, batch, **options):
    return ht.dataloader_op([ht.Dataloader(data, batch, **options)])


def with_step(*nodes):
    return [*nodes, ht.optim.SGDOptimizer(0).minimize((nodes[0] * ht.init.ones((1,), name="w")).sum())]


def replicas(count):
    return ht.context([ht.cpu(each) for each in range(count)])


class Story(NamedTuple):
    """One run of training, in a stretch for each of RANKS."""

    rows: int
    views: int
    shuffle: bool
    placed: bool
    stretches: list  # For each of RANKS, some pairs of a batch size and a count of steps, with a resume before each.


def stories():
    rng = np.random.default_rng(0)
    for _ in range(12):
        rows, views = int(rng.integers(1, 40)), int(rng.choice([1, 3]))
        stretches = [rng.integers([1, 0], [9, 6], (2, 2)).tolist() for _ in RANKS]
        yield Story(rows, views, rng.random() < 0.7, rng.random() < 0.5, stretches)


def live_through(folder, stage):
    """For each story, this rank's batches."""
    count, seen = RANKS[stage], []
    for number, story in enumerate(stories()):
        seen.append([])
        for batch, steps in story.stretches[stage]:
            options = {"shuffle": story.shuffle, "drop_last": False}
            with replicas(count) if story.placed else contextlib.nullcontext():
                labels = loader(np.arange(story.rows), batch, **options)
                views = loader(np.arange(story.rows).repeat(story.views), batch * story.views, **options)
                mode = None if story.placed or count == 1 else "AllReduce"
                executor = ht.Executor(with_step(labels, views), comm_mode=mode, seed=number)
            path = folder / str(number)
            if path.exists():
                executor.load_checkpoint(path)
            for _ in range(steps):
                label, view, _ = run(executor)
                assert view.tolist() == label.repeat(story.views).tolist()
                seen[-1].append(label.tolist())
            executor.save_checkpoint(path)
    return seen


def test_an_epoch_sees_each_row_once_under_any_stops_batch_sizes_and_counts_of_ranks(tmp_path, cpu):
    stages = [
        [live_through(tmp_path, stage)]
        if count == 1
        else run_job(live_through, tmp_path, stage, workers=count, environment=ON_CPUS).values
        for stage, count in enumerate(RANKS)
    ]
    for number, story in enumerate(stories()):
        steps = [step for ranks in stages for step in zip(*(each[number] for each in ranks), strict=True)]
        seen = [row for step in steps for batch in step for row in batch]
        assert len(seen) > story.rows
        for first in range(0, len(seen) - story.rows + 1, story.rows):
            assert sorted(seen[first : first + story.rows]) == list(range(story.rows)), story
        whole = ht.Executor([loader(np.arange(story.rows), story.rows, shuffle=story.shuffle)], ctx=cpu, seed=number)
        unbroken = np.concatenate([run(whole)[0] for _ in range(len(seen) // story.rows + 1)])
        assert seen == unbroken[: len(seen)].tolist(), story


def epoch(executor, name="default"):
    return [run(executor, name=name)[0].tolist() for _ in range(executor.get_batch_num(name))]


def dealing_under(mode, folder):
    seen, rows = {}, np.arange(10)

    def executor_of(*nodes):
        table = ht.embedding_lookup_op(ht.init.ones((20, 1), name="table"), nodes[0])
        loss = (table * ht.init.ones((1,), name="w")).sum()
        return ht.Executor([*nodes, ht.optim.SGDOptimizer(0).minimize(loss)], comm_mode=mode)

    seen["identical"] = epoch(executor_of(loader(rows, 2)))
    seen["kept"] = epoch(executor_of(loader(rows, 2, drop_last=False)))
    seen["divided"] = epoch(executor_of(loader(rows[rank() :: 2], 2)))
    seen["one differs"] = epoch(executor_of(loader(rows, 5), loader(rows == 9 * rank(), 5)))
    seen["inference"] = epoch(ht.Executor([loader(rows, 4)], comm_mode=mode))
    if rank():
        ht.Dataloader([b"only on this rank"], 1)
    seen["strings"] = epoch(executor_of(loader(rows[:4], 1), loader([b"a", b"b", b"c", b"d"], 1)))
    seen["own strings"] = epoch(executor_of(loader(rows[:2], 1), loader([b"a", bytes([rank()])], 1)))
    mapped = np.lib.format.open_memmap(folder / f"{rank()}.npy", "w+", np.int64, (10,))
    mapped[:] = rows
    seen["mapped"] = epoch(executor_of(loader(mapped, 2)))
    return seen


@pytest.mark.parametrize("mode", ["AllReduce", "PS", "Hybrid"])
def test_a_mode_deals_out_only_a_training_groups_identical_loaders(mode, tmp_path):
    first, second = run_job(dealing_under, mode, tmp_path, servers=int(mode != "AllReduce"), environment=ON_CPUS).values
    assert {name: (first[name], second[name]) for name in first} == {
        "identical": ([[0, 1], [4, 5]], [[2, 3], [6, 7]]),
        "kept": ([[0, 1], [4, 5], [8]], [[2, 3], [6, 7], [9]]),
        "divided": ([[0, 2], [4, 6]], [[1, 3], [5, 7]]),
        "one differs": ([[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]],) * 2,
        "inference": ([[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]],) * 2,
        "strings": ([[0], [2]], [[1], [3]]),
        "own strings": ([[0], [1]],) * 2,
        "mapped": ([[0, 1], [4, 5]], [[2, 3], [6, 7]]),
    }


def placed_replicas(folder):
    from PIL import Image

    seen = {}
    with replicas(2):
        files = [io.BytesIO() for _ in range(3)]
        for level, file in enumerate(files):
            Image.new("L", (2, 2), level).save(file, "PNG")
        images = ht.decode_and_resize_jpeg_op(loader([file.getvalue() for file in files], 1), 1)
        seen["images"] = epoch(ht.Executor([images[:, 0, 0, 0]]))

        for shuffle in (False, True):
            executor = ht.Executor(with_step(loader(np.arange(17), 2, shuffle=shuffle)), seed=1)
            executor.load_checkpoint(folder / "released")
            seen[shuffle] = [run(executor)[0].tolist()]
            executor.save_checkpoint(folder / "again")
            executor.load_checkpoint(folder / "again")
            seen[shuffle] += [run(executor)[0].tolist() for _ in range(3)]
    return seen


def test_placed_replicas_take_an_empty_batch_and_finish_a_released_epoch_in_its_blocks(tmp_path, cpu):
    pytest.importorskip("PIL", reason="Pillow is not installed")
    ht.Executor(with_step(loader(np.arange(17), 2)), ctx=cpu, seed=1).save_checkpoint(tmp_path / "released")
    count_batches_as_released(tmp_path / "released", default=5)
    first, second = run_job(placed_replicas, tmp_path, environment=ON_CPUS).values
    assert (first["images"], second["images"]) == ([[0], [2]], [[1], []])
    assert first[False] == [[2, 3], [4, 5], [6, 7], [0, 1]]
    assert second[False] == [[10, 11], [12, 13], [14, 15], [2, 3]]
    block = ht.Executor([loader(np.arange(8), 2, shuffle=True)], ctx=cpu, seed=1)
    expected = np.array(epoch(block) + epoch(block))[5:]
    assert (first[True][:3], second[True][:3]) == (expected.tolist(), (expected + 8).tolist())


def trained(rows, batch, **options):
    """Two epochs with a mean loss, each of which ends in a short batch."""
    rng = np.random.default_rng(0)
    ids, target = (
        loader(data, batch, shuffle=True, drop_last=False)
        for data in (rng.integers(5, size=rows), rng.random((rows, 1)))
    )
    hidden = ht.embedding_lookup_op(ht.init.random_normal((5, 2), name="table"), ids)
    error = hidden @ ht.init.random_normal((2, 1), name="w") + ht.init.zeros((1,), name="b") - target
    executor = ht.Executor([ht.optim.SGDOptimizer(0.1).minimize((error * error).mean())], seed=0, **options)
    for _ in range(2 * executor.batch_num):
        executor.run()
    return executor.state_dict()


def trained_in_each_mode(counts):
    modes = [{"comm_mode": "AllReduce"}, {"comm_mode": "Hybrid", "bsp": True}, {"comm_mode": "PS", "bsp": True}]
    return [[trained(rows, 2, **options) for options in modes] for rows in counts]


def test_unequal_and_empty_batches_make_the_step_of_one_process(cpu):
    counts = [10, 7, 2]
    for by_count in run_job(trained_in_each_mode, counts, workers=3, servers=1, environment=ON_CPUS).values:
        for rows, states in zip(counts, by_count, strict=True):
            for state in states:
                assert_same_state(state, trained(rows, 6, ctx=cpu))


def uneven_replicas():
    seen = {}
    with replicas(2):
        seen["evaluation"] = epoch(ht.Executor([loader(np.arange(9), 2)]))

    x = loader(np.arange(12), 2)
    executor = ht.Executor(with_step(x), comm_mode="AllReduce")
    seen["looked at"] = [run(executor, eval_node_list=[x])[0].tolist() for _ in range(2 * rank())]
    seen["after a look"] = epoch(executor)

    seen["unequal"] = epoch(ht.Executor(with_step(loader(np.arange(7)[rank() :: 2], 2)), comm_mode="AllReduce"))
    seen["lists"] = epoch(ht.Executor(with_step(ht.iterable_op([[1], [2], [3]][rank() :: 2])), comm_mode="AllReduce"))
    return seen, trained(5, 2, comm_mode="AllReduce", check_nan=True)


def test_replicas_stay_in_step_whatever_the_rows_leave_over(cpu):
    (first, state), (second, _) = run_job(uneven_replicas, environment=ON_CPUS).values
    assert {name: (first[name], second[name]) for name in first} == {
        "evaluation": ([[0, 1], [4, 5], [7]], [[2, 3], [6], [8]]),
        "looked at": ([], [[2, 3], [6, 7]]),
        "after a look": ([[0, 1], [4, 5], [8, 9]], [[2, 3], [6, 7], [10, 11]]),
        "unequal": ([[0, 2], [4, 6]], [[1, 3], [1, 3]]),
        "lists": ([[1], [3]], [[2], [2]]),
    }
    assert_same_state(state, trained(5, 4, ctx=cpu))


def go_on_with_own_rows(path, count, steps):
    x = loader(np.arange(48)[rank() :: count], 6 // count)
    executor = ht.Executor(with_step(x), comm_mode="AllReduce")
    if path.exists():
        executor.load_checkpoint(path)
    seen = [row for _ in range(steps) for row in run(executor)[0].tolist()]
    executor.save_checkpoint(path)
    return seen


def test_rows_that_the_program_divides_resume_on_another_count_of_ranks(tmp_path):
    seen = []
    for count, steps in [(2, 3), (3, 1), (1, 4)]:
        job = run_job(go_on_with_own_rows, tmp_path / "c", count, steps, workers=count, environment=ON_CPUS)
        seen += [row for own in job.values for row in own]
    assert sorted(seen) == list(range(48))
