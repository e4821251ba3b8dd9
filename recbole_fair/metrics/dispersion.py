"""Size-weighted dispersion between groups, which keeps its power when there are many groups.

The maximum pairwise difference is decided by the smallest, noisiest groups. A dispersion counts
each group by its users. Sampling noise inflates it, so it is read against its null mean, as Lum,
Zhang and Bower (FAccT 2022) advise for between-group variance.
"""

import numpy as np

from recbole_fair.metrics.item_counts import ItemCounts
from recbole_fair.metrics.lists import compute_entropy
from recbole_fair.metrics.per_user import divided


def compute_dispersion(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the standard deviation of the groups' `values` (..., groups), weighted by `sizes`.

    A NaN value is left out. The result is NaN with fewer than two groups.
    """
    weights = np.where(np.isnan(values), 0, sizes)
    variance = divided(compute_between_squares(values, weights), weights.sum(-1))
    return np.where((weights > 0).sum(-1) > 1, np.sqrt(variance), np.nan)


def compute_between_squares(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum of squares of `values` (..., groups) about their weighted mean. With
    inverse variances as `weights` it is Cochran's Q. A NaN in either leaves the group out."""
    weights = np.where(np.isnan(values), 0, np.nan_to_num(weights))
    values = np.nan_to_num(values)
    mean = divided((weights * values).sum(-1, keepdims=True), weights.sum(-1, keepdims=True))
    return (weights * (values - mean) ** 2).sum(-1)


def compute_list_dispersion(counts: ItemCounts, group_weights: np.ndarray) -> float:
    """Return the root of the size-weighted KL divergence of each row of `counts` (groups, items)
    from the pooled item distribution. For two equal groups it is DP@k. `group_weights` (groups,)
    scales the rows, and 0 leaves one out."""
    groups, items, values = counts.groups, counts.items, counts.scale_groups(group_weights).values
    if np.count_nonzero(group_weights) < 2 or not values.any():
        return float("nan")
    joint = values / values.sum()
    divergence = sum(compute_entropy(np.bincount(indices, joint)) for indices in (groups, items))
    divergence -= compute_entropy(joint)
    return float(np.sqrt(max(divergence, 0)))
