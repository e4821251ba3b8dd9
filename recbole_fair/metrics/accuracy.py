"""Accuracy, user by user. The definitions are RecBole's."""

import numpy as np

from recbole_fair.metrics.per_user import Ratio, RowsByUser

_NOT_NEGATIVE = (0.0, np.inf)


def mean_score(scores: np.ndarray, rows: RowsByUser) -> Ratio:
    return Ratio(rows.sums(scores), rows.counts)


def rmse(scores: np.ndarray, targets: np.ndarray, rows: RowsByUser) -> Ratio:
    return Ratio(rows.sums((scores - targets) ** 2), rows.counts, _NOT_NEGATIVE, root=True)


def mae(scores: np.ndarray, targets: np.ndarray, rows: RowsByUser) -> Ratio:
    return Ratio(rows.sums(np.abs(scores - targets)), rows.counts, _NOT_NEGATIVE)


def log_loss(scores: np.ndarray, labels: np.ndarray, rows: RowsByUser) -> Ratio:
    right = np.where(labels == 1, scores, 1 - scores)
    return Ratio(rows.sums(-np.log(right.clip(1e-15))), rows.counts, _NOT_NEGATIVE)


# In the rest, `hits` is shaped (lists, k), and every list has at least one right answer.


def ndcg(hits: np.ndarray, n_answers: np.ndarray) -> np.ndarray:
    gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    return hits @ gains / gains.cumsum()[np.minimum(n_answers, len(gains)) - 1]


def recall(hits: np.ndarray, n_answers: np.ndarray) -> np.ndarray:
    return hits.sum(axis=1) / n_answers


def precision(hits: np.ndarray, n_answers: np.ndarray) -> np.ndarray:
    return hits.mean(axis=1)


def hit(hits: np.ndarray, n_answers: np.ndarray) -> np.ndarray:
    return hits.any(axis=1).astype(float)


def reciprocal_rank(hits: np.ndarray, n_answers: np.ndarray) -> np.ndarray:
    return hits.any(axis=1) / (hits.argmax(axis=1) + 1)


def average_precision(hits: np.ndarray, n_answers: np.ndarray) -> np.ndarray:
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(axis=1) / np.minimum(n_answers, hits.shape[1])
