"""Reduces the sampling variance of users' few validation scores, for measuring gaps in means."""

from collections.abc import Iterable

import numpy as np

from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.per_user import Ratio, RowsByUser


def compute_score_offsets(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    scores: np.ndarray,
    validation_count: int,
    attribute_codes: Iterable[np.ndarray],
) -> np.ndarray:
    """Return the offset to add to each validation score. Shape (validation_count,).

    There are two estimators of a user's mean score. The mean over all their rows has low variance,
    but is biased: an overfitted model shows a wider gap there than on new rows. A validation score
    is unbiased, and has less variance once its item's mean is replaced by the mean of the user's
    items. The first is moved towards the second by a James-Stein factor.

    Args:
        rows: (users, items, strata): the validation rows, then training rows.
        scores: The score of each of `rows`. Shape (row_count,).
        validation_count: The number of validation rows.
        attribute_codes: For each attribute, each user's group or -1.
    """
    users, items, strata = rows
    cells, valid = 2 * users + strata, slice(validation_count)

    def compute_cell_means(values: np.ndarray) -> np.ndarray:
        return (np.bincount(cells, values) / np.bincount(cells).clip(1))[cells[valid]]

    # Item means are shrunk, or an item with one row would take on its only user's score.
    item_means = (np.bincount(items, scores - scores.mean()) / (np.bincount(items) + 1))[items]
    pooled = compute_cell_means(scores)
    differences = scores[valid] - item_means[valid] + compute_cell_means(item_means) - pooled
    factors = (_compute_shrinkage(differences, users[valid], codes) for codes in attribute_codes)
    return pooled + max(factors, default=1) * differences - scores[valid]


def _compute_shrinkage(differences: np.ndarray, users: np.ndarray, codes: np.ndarray) -> float:
    """Return the James-Stein factor of the groups' means of `differences`: 0 if they are noise."""
    by_user = RowsByUser(users, len(codes))
    user_means = Ratio(by_user.sums(differences), by_user.counts)
    groups = GroupComparison(user_means, codes, codes.max() + 1)
    is_present = groups.sizes > 0
    if is_present.sum() < 2:
        return 1.0
    within = (groups.residuals**2).sum() / groups.totals.sum()
    means, weights = groups.values[is_present], groups.totals[is_present]
    between = weights @ (means - np.average(means, weights=weights)) ** 2
    return float(np.clip(1 - (is_present.sum() - 1) * within / max(between, 1e-30), 0, 1))
