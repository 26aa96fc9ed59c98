"""An iterable goes on where it was, after a resume and past a bad batch."""

import numpy as np
import pytest

import hetu as ht
from batch_counts import count_batches_as_released
from helpers import refused, run


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def trainer(batches, ctx):
    node = ht.iterable_op(batches)
    return ht.Executor([node, ht.optim.SGDOptimizer(0).minimize((node * ht.init.ones((1,), name="w")).sum())], ctx=ctx)


def take(executor, count):
    return [run(executor)[0].tolist() for _ in range(count)]


def joined(batches):
    return [row for batch in batches for row in batch]


class Rows:
    """The numbers below 10, of which `bad` cannot be read."""

    def __init__(self, bad=None):
        self.bad, self.reads = bad, 0

    def __len__(self):
        return 10

    def __getitem__(self, row):
        self.reads += 1
        if row == self.bad:
            raise OSError(f"row {row} is damaged")
        return np.arange(10)[row]


class Shuffling:
    """It has a length, and a generator of its own that lasts from epoch to epoch."""

    def __init__(self, size):
        self.size, self.rng = size, np.random.default_rng(0)

    def __len__(self):
        return -(-10 // self.size)

    def __iter__(self):
        order = self.rng.permutation(10)
        return (order[first : first + self.size] for first in range(0, 10, self.size))


def torch_loader(torch, size, kind="seeded", rows=None):
    rows, data = rows or Rows(), torch.utils.data
    generator = torch.Generator().manual_seed(1)
    options = {
        "seeded": {"shuffle": True, "generator": generator},
        "unseeded": {"shuffle": True},
        "sampler": {"sampler": data.RandomSampler(rows, generator=generator)},
        "distributed": {"sampler": data.DistributedSampler(rows, 1, 0)},
        "persistent": {"shuffle": True, "generator": generator, "num_workers": 1, "persistent_workers": True},
    }
    return data.DataLoader(rows, size, **options[kind])


@pytest.mark.parametrize("stop", [2, 5, 17])
@pytest.mark.parametrize("kind", ["seeded", "unseeded", "sampler", "distributed", "persistent"])
def test_a_shuffled_torch_loader_resumes_in_its_epochs_order(kind, stop, torch, ctx, tmp_path):
    first = trainer(torch_loader(torch, 2, kind), ctx)
    take(first, stop)
    first.save_checkpoint(tmp_path / "c")
    expected = take(first, 11)
    assert expected[:5] != expected[5:10]
    first.load_checkpoint(tmp_path / "c")
    assert take(first, 11) == expected
    del first  # Its thread may still draw from PyTorch's default generator.

    second = trainer(torch_loader(torch, 2, kind, rows := Rows()), ctx)
    second.load_checkpoint(tmp_path / "c")
    assert take(second, 1) == expected[:1]
    assert rows.reads <= 2 * (stop % 5 + 3)
    assert take(second, 10) == expected[1:]


@pytest.mark.parametrize("kind", ["torch", "object", "function", "list"])
def test_an_epoch_sees_each_row_once_under_any_stops_and_batch_sizes(kind, request, ctx, tmp_path):
    make = {
        "torch": lambda size: torch_loader(request.getfixturevalue("torch"), size),
        "object": Shuffling,
        "function": lambda size: Shuffling(size).__iter__,
        "list": lambda size: list(Shuffling(size)),
    }[kind]
    seen = []
    for size, steps in np.random.default_rng(0).integers([1, 0], [8, 5], (25, 2)).tolist():
        executor = trainer(make(size), ctx)
        if (tmp_path / "c").exists():
            executor.load_checkpoint(tmp_path / "c")
        seen += joined(take(executor, steps))
        executor.save_checkpoint(tmp_path / "c")
    assert len(seen) > 50
    assert seen == joined(take(trainer(make(10), ctx), len(seen) // 10 + 1))[: len(seen)]


def test_a_look_at_the_first_batch_does_not_disturb_a_resume(ctx, tmp_path):
    first, second = (trainer(Shuffling(1), ctx) for _ in range(2))
    take(first, 4)
    first.save_checkpoint(tmp_path / "c")
    second.explain()
    second.load_checkpoint(tmp_path / "c")
    assert take(second, 12) == take(first, 12)


def test_inference_in_order_leaves_pytorchs_generator_alone(torch, ctx, tmp_path):
    first, second = (
        ht.Executor([ht.iterable_op(torch.utils.data.DataLoader(Rows()), prefetch=0)], ctx=ctx) for _ in "ab"
    )
    take(first, 22)
    first.save_checkpoint(tmp_path / "c")
    second.load_checkpoint(tmp_path / "c")
    torch.manual_seed(77)
    assert (take(second, 1), torch.initial_seed()) == ([[2]], 77)


def test_a_distributed_sampler_goes_on_with_another_count_of_replicas(torch, ctx, tmp_path):
    def replica(rank, count):
        sampler = torch.utils.data.DistributedSampler(range(24), count, rank)
        return trainer(torch.utils.data.DataLoader(range(24), 2, sampler=sampler), ctx)

    before, after = ([replica(rank, count) for rank in range(count)] for count in (2, 3))
    seen = joined(batch for executor in before for batch in take(executor, 3))
    before[0].save_checkpoint(tmp_path / "c")
    for executor in after:
        executor.load_checkpoint(tmp_path / "c")
        seen += joined(take(executor, 2))
    assert sorted(seen) == list(range(24))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_replicas_keep_in_step_after_a_resume_that_their_count_does_not_divide(size, torch, ctx, tmp_path):
    seen, data = [], torch.utils.data
    for count, batch, steps in [(2, 2, 2), (3, size, 2), (1, 1, 0)]:
        samplers = [data.DistributedSampler(range(36), count, rank, shuffle=False) for rank in range(count)]
        replicas = [trainer(data.DataLoader(range(36), batch, sampler=sampler), ctx) for sampler in samplers]
        for executor in replicas:
            if (tmp_path / "c").exists():
                executor.load_checkpoint(tmp_path / "c")
            seen += joined(take(executor, steps))
        replicas[0].save_checkpoint(tmp_path / "c")
    assert set(seen) == set(range(take(replicas[0], 1)[0][0]))
    assert len(seen) - len(set(seen)) == (2 if size == 3 else 0)


@pytest.mark.parametrize("stop", [2, 3, 5])
@pytest.mark.parametrize("kind", [list, iter, lambda batches: batches.__iter__], ids=["list", "iterator", "function"])
def test_inference_resumes_an_iterable_only_in_the_same_data(kind, stop, ctx, tmp_path):
    def predictor(kind, rows, size):
        return ht.Executor([ht.iterable_op(kind(list(np.reshape(rows, (-1, size)))))], ctx=ctx)

    saver = predictor(lambda batches: batches.__iter__, range(6), 2)
    take(saver, stop)
    saver.save_checkpoint(tmp_path / "c")
    for rows, size in [(range(100, 110), 2), (range(100, 106), 2), (range(100, 106), 3), ([0, 9, 8, 7, 6, 5], 2)]:
        (loaded := predictor(kind, rows, size)).load_checkpoint(tmp_path / "c")
        assert joined(take(loaded, len(rows) // size)) == list(rows)
    for size in (1, 2) if stop != 3 or kind is not iter else ():
        (loaded := predictor(kind, range(6), size)).load_checkpoint(tmp_path / "c")
        assert take(loaded, 1)[0][0] == 2 * stop % 6


def test_batches_of_many_sizes_resume_by_their_count_and_stay_whole(ctx, tmp_path):
    first, second = (trainer([np.ones(size) for size in sizes], ctx) for sizes in ([2, 3, 4, 5], [4, 5, 3, 2]))
    take(first, 2)
    first.save_checkpoint(tmp_path / "c")
    second.load_checkpoint(tmp_path / "c")
    assert take(second, 1) == [[1, 1, 1]]


def test_a_released_count_of_batches_resumes(torch, ctx, tmp_path):
    first, second = (trainer(torch_loader(torch, 2), ctx) for _ in range(2))
    take(first, 7)
    first.save_checkpoint(tmp_path / "c")
    count_batches_as_released(tmp_path / "c", default=7)
    second.load_checkpoint(tmp_path / "c")
    assert take(second, 6) == take(first, 6)


def test_inference_starts_at_the_first_row_of_data_that_it_has_not_read(ctx, tmp_path):
    def predictor(count):
        return ht.Executor([ht.iterable_op([[row] for row in range(count)]) * ht.init.ones((1,), name="w")], ctx=ctx)

    for saver in (trainer([[0], [1], [2], [3]], ctx), predictor(3)):
        take(saver, 2)
        saver.save_checkpoint(tmp_path / "c")
        (loaded := predictor(4)).load_checkpoint(tmp_path / "c")
        assert take(loaded, 2) == [[0], [1]]


@pytest.mark.parametrize("kind", ["torch", "indexed", "iterator", "unfit"])
def test_a_bad_batch_can_be_skipped_and_stays_skipped_after_a_resume(kind, request, ctx, tmp_path):
    make = {
        "torch": lambda: request.getfixturevalue("torch").utils.data.DataLoader(Rows(bad=3)),
        "indexed": lambda: Rows(bad=3),
        "iterator": lambda: map(Rows(bad=3).__getitem__, range(10)),
        "unfit": lambda: ["damaged" if row == 3 else [row] for row in range(10)],
    }[kind]
    executor = trainer(make(), ctx)
    take(executor, 3)
    for _ in range(2):
        with pytest.raises((OSError, TypeError), match=r"row 3 is damaged|batch 3"):
            executor.run()
    executor.skip_batch()
    for row in (4, 5):
        executor.save_checkpoint(tmp_path / "c")
        (resumed := trainer(make(), ctx)).load_checkpoint(tmp_path / "c")
        assert np.ravel(take(resumed, 2)).tolist() == [row, row + 1]
        assert np.ravel(take(executor, 1)).tolist() == [row]


def test_a_batch_that_the_graph_refuses_can_be_skipped(ctx):
    ids = ht.iterable_op([number] for number in (0, 9, 1))
    executor = ht.Executor([ids, ht.embedding_lookup_op(ht.init.ones((2, 1)), ids)], ctx=ctx)
    assert take(executor, 1) == [[0]]
    with refused(IndexError):
        executor.run()
    executor.skip_batch()
    assert take(executor, 1) == [[1]]
