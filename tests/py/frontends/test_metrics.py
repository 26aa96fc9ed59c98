"""hetu.metrics, against definitions that count every pair and order."""

import itertools
import pickle

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, assert_equal, refused
from hetu import metrics


def auc_by_pairs(labels, scores):
    return np.mean(np.sign(scores[labels == 1, None] - scores[labels == 0]) / 2 + 0.5)


def test_streaming_auc_is_exact_with_ties_however_it_is_cut(rng):
    labels = rng.integers(2, size=700)
    scores = np.round(rng.normal(labels), 1).astype(np.float32)
    expected = pytest.approx(auc_by_pairs(labels, scores), abs=1e-12)
    assert metrics.exact_auc(labels[:, None], ht.array(scores)) == expected
    first, second = metrics.StreamingAUC(), metrics.StreamingAUC()
    for _ in range(120):
        first.update(labels[:600], scores[:600])
        second.update(labels[600:], scores[600:]).update([], [])
    assert first.merge(pickle.loads(pickle.dumps(second))).result() == expected
    first.reset()
    assert first.update([0, 1, 0], [1, 1 + 1e-12, -np.inf]).result() == 1


def test_auc_keeps_no_reference_to_its_input():
    scores = np.array([0.0, 1.0])
    area = metrics.StreamingAUC().update([0, 1], scores)
    scores[0] = 2
    assert area.result() == 1


@pytest.mark.parametrize("k", [1, 2, 10])
def test_ranking_breaks_ties_at_random(rng, k):
    scores, targets = rng.integers(3, size=(12, 4)), rng.integers(4, size=12)
    ranks = np.array(
        [
            1 + np.lexsort((order, -row)).tolist().index(target)
            for row, target in zip(scores, targets, strict=True)
            for order in itertools.permutations(range(4))
        ]
    )
    assert metrics.hit_rate(scores, targets, k) == pytest.approx(np.mean(ranks <= k))
    streamed = metrics.NDCG(k).update(scores[:5], targets[:5]).update(scores[5:], targets[5:]).result()
    assert [streamed, metrics.ndcg(scores, targets, k)] == pytest.approx(
        [np.mean((ranks <= k) / np.log2(1 + ranks))] * 2
    )


def test_thresholds_are_strict():
    counts = metrics.confusion_matrix_at_thresholds([1, 1, 0, 0], [0.5, 0.9, 0.5, 0.1], [0, 0.5])
    assert {name: row.tolist() for name, row in counts.items()} == dict(tp=[2, 1], fn=[0, 1], tn=[0, 2], fp=[2, 0])
    assert list(metrics.confusion_matrix_at_thresholds([1], [1], [0], includes=["fp"])) == ["fp"]
    assert_close(metrics.roc_pr_curve(counts), [[1, 0], [1, 0.5]], 1e-6)
    assert_close(metrics.roc_pr_curve(counts, "PR"), [[1, 0.5], [0.5, 1]], 1e-6)


def test_classic_auc(rng):
    labels = rng.integers(2, size=500)
    scores = np.round((rng.random(500) + labels / 3) * 0.75, 2)
    assert metrics.auc(labels, scores) == pytest.approx(auc_by_pairs(labels, scores), abs=1e-6)
    assert metrics.auc([0, 1, 1], [0, 0.5, 1], curve="PR") == pytest.approx(1, abs=1e-5)


def test_one_hot_scores():
    labels, predictions = np.eye(3)[[0, 0, 1, 2]], np.eye(3)[[0, 1, 1, 1]]
    assert metrics.accuracy(labels, predictions) == 0.5
    assert metrics.accuracy(labels * 0.9 + 0.1 / 3, predictions) == 0.5
    counts = metrics.confusion_matrix_one_hot(labels, predictions)
    assert_equal([counts[name] for name in ("tp", "fn", "tn", "fp")], [[1, 1, 0], [1, 0, 1], [2, 1, 3], [0, 2, 0]])
    assert_close(metrics.precision_score_one_hot(labels, predictions), [1, 1 / 3, 0], 1e-12)
    assert metrics.precision_score_one_hot(labels, predictions, "micro") == pytest.approx(0.5)
    assert metrics.recall_score_one_hot(labels, predictions, "macro") == pytest.approx(0.5, abs=1e-5)
    assert metrics.f_score_one_hot(labels, predictions, 2, "macro") == pytest.approx((5 / 9 + 5 / 7) / 3, abs=1e-5)
    assert_close(metrics.softmax_func(np.zeros((1, 4, 2))), np.full((1, 4, 2), 0.25))


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: metrics.exact_auc([0, 1], [0, np.nan]), "NaN"),
        (lambda: metrics.exact_auc([0, 2], [0, 1]), "label"),
        (lambda: metrics.accuracy([[0], [1]], [[-2.0], [0.3]]), "sigmoid"),
        (lambda: metrics.accuracy([[1, 1], [0, 1]], np.eye(2)), "one-hot"),
        (lambda: metrics.accuracy(np.zeros((0, 2)), np.zeros((0, 2))), "shape"),
        (lambda: metrics.accuracy([[1, 5, 2], [3, 4, 9]], [[0, 7, 1], [0, 0, 1]]), "one-hot"),
        (lambda: metrics.accuracy([[2, -1], [0, 1]], np.eye(2)), "one-hot"),
        (lambda: metrics.StreamingAUC().update(np.eye(2), np.eye(2)).update([0], [1]), "columns"),
        (lambda: metrics.auc([], []), "no examples"),
        (lambda: metrics.auc([0, 1], [0, 1], curve="area"), "PR"),
        (lambda: metrics.StreamingAUC().result(), "both"),
        (lambda: metrics.exact_auc([0, 1], [[0, 1], [1, 0]]), "shape"),
        (lambda: metrics.auc([0, 1], [0, 3], 200), "num_thresholds"),
        (lambda: metrics.hit_rate([[0, 1]], [-1]), "column"),
        (lambda: metrics.ndcg([[0, 1]], [0], k=0), "k is"),
        (lambda: metrics.accuracy([0, 1], np.eye(2)), "one-hot"),
        (lambda: metrics.recall_score_one_hot(np.eye(2), np.eye(2), "mean"), "macro"),
    ],
)
def test_bad_input(call, word):
    with refused(Exception, word):
        call()


@pytest.mark.parametrize("kind", [metrics.HitRate, metrics.NDCG])
def test_top_k_metrics_merge(kind, rng):
    scores, targets = rng.random((20, 6)), rng.integers(6, size=20)
    first, second = kind(3).update(scores[:5], targets[:5]), kind(3).update(scores[5:], targets[5:])
    assert first.merge(second).merge(kind(3)).result() == pytest.approx(kind(3).update(scores, targets).result())
    for other in (kind(4), metrics.StreamingAUC()):
        with refused(ValueError):
            first.merge(other)


def test_one_process_all_reduces_to_a_copy(monkeypatch):
    auc, hits = metrics.StreamingAUC().update([0, 1, 1], [2, 1, 3]), metrics.HitRate(1).update([[1, 2], [2, 1]], [0, 0])
    for metric in (auc, hits):
        copy = metric.all_reduced()
        metric.reset()
        assert copy.result() == 0.5
    monkeypatch.setenv("DMLC_ROLE", "worker")
    monkeypatch.setenv("DMLC_NUM_WORKER", "2")
    with refused(RuntimeError, "2 workers", "heturun"):
        auc.all_reduced()
