"""The area under the ROC curve, for any assignment of users to groups."""

from copy import copy

import numpy as np

from recbole_fair.metrics.per_user import PerUser, RowsByUser, divided


class Auc(PerUser):
    """Rows are compared only with rows of the same group. A tie counts half.

    A row's key is `group * span + 2 * score_rank + label`, so sorting the keys orders each group's
    rows by score, and keeps their labels.
    """

    def __init__(self, scores: np.ndarray, labels: np.ndarray, rows: RowsByUser) -> None:
        self.rows, self.counts, self.bounds = rows, rows.counts.astype(float), (0.0, 1.0)
        self.cost = 4 * len(scores) / max(len(self.measured), 1)
        order, self._span = np.argsort(scores), 2 * len(scores)
        keys = np.cumsum(np.diff(scores[order], prepend=-np.inf) > 0)
        keys = 2 * (keys - 1) + (labels == 1)[order]
        self._users_by_score, key_type = rows.owners[order], _get_key_type(self._span)
        self._keys_by_score = keys.astype(key_type)
        bit_count = self._span.bit_length()
        keys |= self._users_by_score.astype(np.int64) << bit_count
        keys.sort()
        self._keys_by_user = (keys & ((1 << bit_count) - 1)).astype(key_type)
        self._user_weights: np.ndarray | None = None

    def apply_weights(self, user_weights: np.ndarray) -> Auc:
        weighted = copy(self)
        for name in ("measured", "overall", "overall_residuals"):
            vars(weighted).pop(name, None)
        weighted.counts, weighted._user_weights = self.counts * user_weights, user_weights
        return weighted

    def values(self, users: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        lengths, key_type = self.rows.counts[users], _get_key_type(n_groups * self._span)
        keys = (groups.astype(key_type) * self._span).repeat(lengths)
        keys += self._keys_by_user[self.rows.get_sorted_indices(users)]
        if self._user_weights is None:
            keys.sort()
            return self._compute_from_rank_sums(keys, n_groups)
        order = np.argsort(keys)
        row_weights = self._user_weights[users].repeat(lengths)[order]
        return self._compute_placements(keys[order], n_groups, row_weights)[0]

    def residuals(self, users: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        # The other users are in one more group, which sorts last. Small types get a radix sort.
        user_groups = np.full(self.rows.n_users, n_groups, np.min_scalar_type(n_groups))
        user_groups[users] = groups
        row_groups = user_groups[self._users_by_score]
        order = np.argsort(row_groups, kind="stable")[: self.rows.counts[users].sum()]
        keys = row_groups[order].astype(_get_key_type(n_groups * self._span)) * self._span
        keys += self._keys_by_score[order]
        row_users, weights = self._users_by_score[order], self._user_weights
        row_weights = None if weights is None else weights[row_users]
        by_row = self._compute_placements(keys, n_groups, row_weights)[1]
        by_user = np.bincount(row_users, by_row, self.rows.n_users)
        return (by_user if weights is None else by_user * weights)[users]

    def _compute_from_rank_sums(self, keys: np.ndarray, n_groups: int) -> np.ndarray:
        """Return each group's AUC from the sorted `keys`, by Mann and Whitney's U."""
        limits = np.searchsorted(keys, np.arange(n_groups + 1, dtype=keys.dtype) * self._span)
        positive_rows = np.flatnonzero((keys & 1).astype(bool))
        positive_limits = np.searchsorted(positive_rows, limits)
        positives = np.diff(positive_limits)
        rank_sums = np.diff(np.append(0, positive_rows.cumsum())[positive_limits])
        wins = rank_sums - positives * limits[:-1] - positives * (positives - 1) // 2
        # Positives sort after the negatives of equal score, so `wins` counts each tie in full.
        boundaries = np.flatnonzero((keys[1:] ^ keys[:-1]) == 1) + 1
        tied_keys = keys[boundaries]
        tie_counts = boundaries - np.searchsorted(keys, tied_keys - 1)
        tie_counts *= np.searchsorted(keys, tied_keys, "right") - boundaries
        ties = np.bincount(tied_keys // self._span, tie_counts, n_groups)
        return divided(wins - ties / 2, positives * (np.diff(limits) - positives))

    def _compute_placements(
        self, keys: np.ndarray, n_groups: int, row_weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's AUC and each row's residual, from the sorted `keys`.

        Both follow from the weight of the other label's rows that a row is ordered correctly
        against (DeLong et al. 1988).
        """
        is_positive = (keys & 1).astype(bool)
        group_ranks = np.arange(n_groups + 1, dtype=keys.dtype) * (self._span // 2)
        negatives, positives = (
            _LabelRows(np.flatnonzero(mask), keys, group_ranks, row_weights)
            for mask in (~is_positive, is_positive)
        )
        pair_weights = positives.totals * negatives.totals
        wins = negatives.sum_weights_below(positives)
        aucs = divided(positives.sum_by_group(wins), pair_weights)
        scales = np.nan_to_num(divided(positives.totals + negatives.totals, pair_weights))
        defined_aucs, residuals = np.nan_to_num(aucs), np.empty(len(keys))
        wins -= (defined_aucs * negatives.totals).repeat(positives.sizes)
        residuals[positives.rows] = wins * scales.repeat(positives.sizes)
        losses = positives.sum_weights_below(negatives)
        losses -= ((1 - defined_aucs) * positives.totals).repeat(negatives.sizes)
        residuals[negatives.rows] = losses * (-scales).repeat(negatives.sizes)
        return aucs, residuals


class _LabelRows:
    """The `rows` of the sorted `keys` that have one label.

    Args:
        group_ranks: The lowest possible `key >> 1` of each group. Shape (n_groups + 1,).
        row_weights: The weights of all rows, or None for 1. Shape of `keys`.

    Attributes:
        sizes: Each group's row count. Shape (n_groups,).
        totals: Each group's total weight. Shape (n_groups,).
    """

    def __init__(
        self,
        rows: np.ndarray,
        keys: np.ndarray,
        group_ranks: np.ndarray,
        row_weights: np.ndarray | None,
    ) -> None:
        self.rows, self.ranks = rows, keys[rows] >> 1
        self._weights = np.ones(len(rows)) if row_weights is None else row_weights[rows]
        self._weights_before = np.cumulative_sum(self._weights, include_initial=True)
        self._limits = np.searchsorted(self.ranks, group_ranks)
        limit_weights: np.ndarray = self._weights_before[self._limits]
        self.sizes: np.ndarray = np.diff(self._limits)
        self.totals: np.ndarray = np.diff(limit_weights)

    def sum_weights_below(self, other: _LabelRows) -> np.ndarray:
        """Return for each row of `other` the weight of its group's rows here that have a lower
        score. A tie counts half."""
        sums = self._weights_before[np.searchsorted(self.ranks, other.ranks, "left")]
        sums += self._weights_before[np.searchsorted(self.ranks, other.ranks, "right")]
        return sums / 2 - self._weights_before[self._limits[:-1]].repeat(other.sizes)

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Return each group's weighted sum of `values`, which has one for each of `rows`."""
        groups = np.arange(len(self.sizes)).repeat(self.sizes)
        return np.bincount(groups, values * self._weights, len(self.sizes))


def _get_key_type(max_key: int) -> type[np.int32 | np.int64]:
    """Return the smaller type if it holds `max_key`, because it sorts twice as fast."""
    return np.int32 if max_key < 2**31 else np.int64
