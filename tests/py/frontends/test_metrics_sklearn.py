"""Every metric equals scikit-learn's, on random inputs of which many are degenerate."""

import numpy as np
import pytest

from hetu import metrics, static
from static_fixtures import fresh_programs  # noqa: F401

theirs = pytest.importorskip("sklearn.metrics")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = range(40)


def equal(expected):
    return pytest.approx(expected, abs=1e-9, nan_ok=True)


def binary_case(seed):
    """Few rows, one class, and scores that are constant, tied, tiny or logits."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 2, 7, 60])
    labels = (rng.random(rows) < rng.choice([0, 0.1, 0.5, 0.5, 1])).astype(int)
    scores = rng.random(rows)
    return labels, [scores, np.full(rows, 0.3), scores.round(1), scores * 1e-5, scores * 40 - 20][seed % 5]


@pytest.mark.parametrize("seed", SEEDS)
def test_areas(seed):
    labels, scores = binary_case(seed)
    area = equal(theirs.roc_auc_score(labels, scores))
    assert [metrics.auc(labels, scores), metrics.exact_auc(labels[:, None], scores[:, None])] == [area] * 2
    assert metrics.auc(labels, scores, curve="PR") == equal(theirs.average_precision_score(labels, scores))
    if 0 <= scores.min() <= scores.max() <= 1:
        bins = (scores[:, None] > np.arange(1, 10) / 10).sum(1)
        assert metrics.auc(labels, scores, 11) == equal(theirs.roc_auc_score(labels, bins))


@pytest.mark.parametrize("classes", [2, 5])
def test_areas_of_one_hot_labels(classes, rng):
    labels, scores = np.eye(classes)[np.arange(31) % classes], rng.dirichlet(np.arange(1, classes + 1), 31)
    first, rest = metrics.StreamingAUC().update(labels[:1], scores[:1]), metrics.StreamingAUC()
    streamed = first.merge(rest.update(labels[1:9], scores[1:9]).update(labels[9:], scores[9:])).result()
    area = equal(theirs.roc_auc_score(labels, scores))
    assert [metrics.auc(labels, scores), metrics.exact_auc(labels, scores), streamed] == [area] * 3
    assert metrics.auc(labels, scores, curve="PR") == equal(theirs.average_precision_score(labels, scores))


@pytest.mark.parametrize("seed", SEEDS)
def test_curves(seed):
    labels, scores = binary_case(seed)
    counts = metrics.confusion_matrix_at_thresholds(labels, scores, [-np.inf, *np.unique(scores)])
    fpr, tpr, _ = theirs.roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose(metrics.roc_pr_curve(counts), [fpr[::-1], tpr[::-1]])
    precision, recall, _ = theirs.precision_recall_curve(labels, scores)
    np.testing.assert_allclose(np.array(metrics.roc_pr_curve(counts, "PR"))[:, :-1], [recall[:-1], precision[:-1]])


@pytest.mark.parametrize("seed", SEEDS)
def test_classes(seed):
    rng = np.random.default_rng(seed)
    rows, classes = rng.choice([1, 5, 50]), rng.choice([2, 3, 9])
    truth, guess = (rng.integers(rng.integers(1, classes + 1), size=rows) for _ in range(2))
    forms = [(np.eye(classes)[truth], np.eye(classes)[guess] + rng.random((rows, classes)) / 2)]
    if classes == 2:
        probabilities = guess / 2 + rng.uniform(0.01, 0.5, rows)
        forms += [(truth[:, None], probabilities[:, None]), (truth, probabilities), (truth, guess)]
    for given in forms:
        assert metrics.accuracy(*given) == equal(theirs.accuracy_score(truth, guess))
        counts = metrics.confusion_matrix_one_hot(*given)
        matrices = theirs.multilabel_confusion_matrix(truth, guess, labels=range(classes)).reshape(-1, 4)
        assert [counts[name].tolist() for name in ("tn", "fp", "fn", "tp")] == matrices.T.tolist()
        for average in (None, "micro", "macro"):
            beta = [0, 0.5, 1, 2][seed % 4]
            expected = theirs.precision_recall_fscore_support(
                truth, guess, beta=beta, labels=range(classes), average=average
            )
            assert metrics.precision_score_one_hot(*given, average) == equal(expected[0])
            assert metrics.recall_score_one_hot(*given, average) == equal(expected[1])
            assert metrics.f_score_one_hot(*given, beta, average) == equal(expected[2])


@pytest.mark.parametrize("seed", range(10))
def test_rankings(seed):
    rng = np.random.default_rng(seed)
    scores, targets, k = rng.normal(size=(9, 6)), rng.integers(6, size=9), 1 + seed % 7
    assert metrics.hit_rate(scores, targets, k) == equal(
        theirs.top_k_accuracy_score(targets, scores, k=k, labels=range(6))
    )
    for tied in (scores, scores.round(), scores * 0):
        assert metrics.ndcg(tied, targets, k) == equal(theirs.ndcg_score(np.eye(6)[targets], tied, k=k))


def test_static_metrics(ctx):
    scores, labels = static.data("scores", [None, 1]), static.data("labels", [None, 1], "int64")
    areas = [static.auc(scores, labels, curve)[:2] for curve in ("ROC", "PR")]
    share, executor, seen = static.accuracy(scores, labels), static.Executor(ctx), []
    executor.run(static.default_startup_program())
    for seed in SEEDS:
        truth, probabilities = binary_case(seed)
        seen.append((truth, probabilities := probabilities.clip(0, 1).round(3)))
        feed = {"scores": probabilities[:, None], "labels": truth[:, None]}
        accuracy, *values = executor.run(feed=feed, fetch_list=[share, areas])
        assert accuracy == pytest.approx(theirs.accuracy_score(truth, probabilities > 0.5))
        so_far = [np.concatenate(column) for column in zip(*seen, strict=True)]
        references = theirs.roc_auc_score, theirs.average_precision_score
        assert [*map(float, values)] == equal([score(*rows) for score in references for rows in (so_far, seen[-1])])
    feed = {"scores": np.zeros((0, 1)), "labels": np.zeros((0, 1), int)}
    assert np.isnan(executor.run(feed=feed, fetch_list=[share])[0])
