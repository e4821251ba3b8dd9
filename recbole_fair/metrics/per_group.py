"""Any measure, once per group."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recbole_fair.errors import InputError
from recbole_fair.metrics import accuracy
from recbole_fair.metrics.arrays import encode_users, group_codes, to_binary_array, to_float_array
from recbole_fair.metrics.auc import Auc
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.per_user import PerUser, RowsByUser


def by_group(
    measure: Callable[..., float], *columns: ArrayLike, groups: ArrayLike
) -> dict[Any, float]:
    """`by_group(roc_auc_score, labels, scores, groups=gender)`."""
    arrays = [np.asarray(column) for column in columns]
    if len({len(array) for array in arrays}) != 1:
        raise InputError("Give one or more columns, all with one value per row.")
    codes, names = group_codes(groups, len(arrays[0]))
    return {
        name: float(measure(*(array[codes == code] for array in arrays)))
        for code, name in enumerate(names)
    }


def group_figures(
    scores: ArrayLike,
    targets: ArrayLike | None,
    groups: ArrayLike,
    *,
    users: ArrayLike | None = None,
    task: str = "click",
) -> dict[str, dict[str, Any]]:
    """By measure: each of `groups`, and their `gap`, as [value, low, high] (95%).

    Without `users`, each row is its own user.
    """
    values = to_float_array(scores, "scores")
    row_codes, names = group_codes(groups, len(values))
    owners, codes = encode_users(users, row_codes)
    rows = RowsByUser(owners, len(codes))
    figures: dict[str, PerUser] = {"mean_score": accuracy.mean_score(values, rows)}
    if targets is not None and task == "rating":
        ratings = to_float_array(targets, "targets", len(values))
        figures["rmse"] = accuracy.rmse(values, ratings, rows)
        figures["mae"] = accuracy.mae(values, ratings, rows)
    elif targets is not None:
        labels = to_binary_array(targets, "targets", len(values))
        figures["auc"] = Auc(values, labels, rows)
        if values.min() >= 0 and values.max() <= 1:
            figures["logloss"] = accuracy.log_loss(values, labels, rows)
    comparisons = {name: GroupComparison(one, codes, len(names)) for name, one in figures.items()}
    return {
        name: {
            "groups": dict(zip(names, map(list, comparison.estimates()), strict=True)),
            "gap": list(comparison.gap_estimate()),
        }
        for name, comparison in comparisons.items()
    }
