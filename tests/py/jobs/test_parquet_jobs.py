"""The rows of Parquet files are dealt out among workers, whose metrics merge."""

import numpy as np
import pytest

import hetu as ht
from hetu import metrics
from jobs import ON_CPUS, rank, run_job
from parquet_files import joined, numbered, reading, take, write_numbered

MODES = ["AllReduce", "Hybrid", "PS"]


def shuffled(folder, size, mode):
    """Each worker has a seed of its own, but the job takes the first one's."""
    return reading(numbered(folder / "data", size, shuffle=True, drop_last=False), comm_mode=mode, seed=rank())


def begin(folder):
    outcomes = {}
    for mode in MODES:
        executor = shuffled(folder, 4, mode)
        before = take(executor, 2)
        executor.save_checkpoint(folder / mode)
        after = take(executor, executor.batch_num - 2)
        again = shuffled(folder, 4, mode)
        again.load_checkpoint(folder / mode)
        assert take(again, len(after)) == after
        outcomes[mode] = before, after
    return outcomes


def go_on(folder):
    outcomes = {}
    for mode in MODES:
        executor = shuffled(folder, 5, mode)
        executor.load_checkpoint(folder / mode)
        outcomes[mode] = take(executor, 4), take(executor)
    return outcomes


def test_each_row_is_seen_once_also_after_resuming_on_other_workers(tmp_path):
    write_numbered(tmp_path / "data", [30, 2, 29])
    three = run_job(begin, tmp_path, workers=3, servers=1, environment=ON_CPUS).values
    two = run_job(go_on, tmp_path, workers=2, servers=1, environment=ON_CPUS).values
    for mode in MODES:
        assert [len(each[mode][1]) for each in three] == [4, 4, 4]
        before, after, rest, next_epoch = (
            joined(joined(each[mode][part]) for each in job) for job in (three, two) for part in (0, 1)
        )
        assert sorted(before + after) == sorted(before + rest) == sorted(next_epoch) == list(range(61))
        alone = shuffled(tmp_path, 61, None)
        alone.load_checkpoint(tmp_path / mode)
        assert sorted(take(alone, 1)[0]) == sorted(rest)
        assert take(alone, 1)[0] == next_epoch


def who_reads_what(folder):
    def rows(files, trains=True, size=4, **options):
        return joined(take(reading(numbered(files, size, **options), trains, comm_mode="AllReduce")))

    row = ht.parquet_op(numbered(folder, 4))["row"]
    hidden = ht.embedding_lookup_op(ht.init.ones((21, 2)), row) @ ht.init.ones((2, 2))
    step = ht.optim.SGDOptimizer().minimize(hidden.mean())

    return {
        "training": rows(folder),
        "not sharded": rows(folder, shard=False),
        "divided by the program": rows(folder / f"part-{12 * rank()}.parquet"),
        "evaluation": rows(folder, False),
        "sharded evaluation": rows(folder, False, shard=True),
        "an empty batch": rows(folder, size=1, drop_last=False),
        "one program": joined(take(ht.Executor([row, step], parallel=ht.Parallel(data=2)))),
    }


def test_which_loaders_are_dealt_out(tmp_path):
    first, second = run_job(who_reads_what, write_numbered(tmp_path, [12, 9]), environment=ON_CPUS).values
    rows = list(range(21))
    assert {name: (first[name], second[name]) for name in first} == {
        "training": (rows[:8], rows[11:19]),
        "not sharded": (rows[:20], rows[:20]),
        "divided by the program": (rows[:12], rows[12:20] + rows[12:16]),
        "evaluation": (rows, rows),
        "sharded evaluation": (rows[:11], rows[11:]),
        "an empty batch": (rows[:11], rows[11:]),
        "one program": (rows[:20], rows[:20]),
    }


def examples(worker):
    """The second worker has none."""
    rng, count = np.random.default_rng(worker), [30, 0, 50][worker]
    return rng.integers(2, size=(count, 2)), rng.random((count, 2)).round(1), rng.random((count, 6))


def merged_metrics():
    ht.Executor([ht.optim.SGDOptimizer().minimize(ht.init.ones((1,)))], comm_mode="PS").run()
    labels, scores, ranking = examples(rank())
    own = [metrics.StreamingAUC().update(labels, scores)]
    own += [kind(3).update(ranking, np.zeros(len(ranking), int)) for kind in (metrics.HitRate, metrics.NDCG)]
    results = [[metric.all_reduced().result() for metric in own] for _ in range(2)]
    with pytest.raises(ValueError, match="k is"):
        metrics.NDCG(1 + rank()).all_reduced()
    with pytest.raises(ValueError, match="no examples"):
        metrics.StreamingAUC().all_reduced().result()
    return results, own[1].all_reduced().count


def test_metrics_merge_across_workers():
    oracle = pytest.importorskip("sklearn.metrics")
    labels, scores, ranking = map(np.concatenate, zip(*map(examples, range(3)), strict=True))
    expected = [
        oracle.roc_auc_score(labels, scores),
        oracle.top_k_accuracy_score([0] * 80, ranking, k=3, labels=range(6)),
        oracle.ndcg_score(np.eye(6)[[0] * 80], ranking, k=3),
    ]
    for results, count in run_job(merged_metrics, workers=3, servers=1, environment=ON_CPUS).values:
        assert results == [pytest.approx(expected)] * 2
        assert count == 80
