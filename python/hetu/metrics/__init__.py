"""Scores of predictions, computed in NumPy. They take NDArrays, NumPy arrays and lists."""

from ._classic import (
    accuracy,
    auc,
    confusion_matrix_at_thresholds,
    confusion_matrix_one_hot,
    f_score_one_hot,
    precision_score_one_hot,
    recall_score_one_hot,
    roc_pr_curve,
    softmax_func,
)
from ._ranking import NDCG, HitRate, StreamingAUC, exact_auc, hit_rate, ndcg

__all__ = [
    "NDCG",
    "HitRate",
    "StreamingAUC",
    "accuracy",
    "auc",
    "confusion_matrix_at_thresholds",
    "confusion_matrix_one_hot",
    "exact_auc",
    "f_score_one_hot",
    "hit_rate",
    "ndcg",
    "precision_score_one_hot",
    "recall_score_one_hot",
    "roc_pr_curve",
    "softmax_func",
]
