"""Gaps between groups in mean score: demographic parity (DP) and equalised odds (EO)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from recbole_fair.metrics.arrays import group_codes, to_binary_array, to_float_array


@dataclass(frozen=True)
class Totals:
    """Score sums and row counts, shaped (label, owner). An owner is a user or a group."""

    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(
        cls, scores: np.ndarray, labels: np.ndarray | None, owners: np.ndarray, n_owners: int
    ) -> Totals:
        n_labels = 1 if labels is None else 2
        cells = owners if labels is None else labels.astype(np.intp) * n_owners + owners
        sums, counts = (
            np.bincount(cells, weights, n_labels * n_owners).reshape(n_labels, -1).astype(float)
            for weights in (scores, None)
        )
        return cls(sums, counts)

    def take(self, owners: np.ndarray) -> Totals:
        return Totals(self.sums.take(owners, axis=1), self.counts.take(owners, axis=1))

    def grouped(self, groups: np.ndarray, n_groups: int) -> Totals:
        sums, counts = (
            np.stack([np.bincount(groups, row, n_groups) for row in table])
            for table in (self.sums, self.counts)
        )
        return Totals(sums, counts)

    def dp_gap(self) -> float:
        return _widest_pair(self.sums.sum(0, keepdims=True), self.counts.sum(0, keepdims=True))

    def eo_gap(self) -> float:
        return _widest_pair(self.sums, self.counts)


def _widest_pair(sums: np.ndarray, counts: np.ndarray) -> float:
    """NaN if no two groups can be compared. An empty cell adds nothing to its pairs."""
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    if (counts > 0).sum(axis=1).max() < 2:
        return float("nan")
    gaps: np.ndarray = abs(means[:, :, None] - means[:, None])
    return float(np.nansum(gaps, axis=0).max())


def _group_totals(scores: ArrayLike, labels: ArrayLike | None, groups: ArrayLike) -> Totals:
    values = to_float_array(scores, "scores")
    codes, names = group_codes(groups, len(values))
    known = codes >= 0
    classes = None if labels is None else to_binary_array(labels, "labels", len(values))[known]
    return Totals.of(values[known], classes, codes[known], len(names))


def delta_dp(scores: ArrayLike, groups: ArrayLike) -> float:
    """The largest minus the smallest group mean score. Rows of unknown group are left out."""
    return _group_totals(scores, None, groups).dp_gap()


def delta_eo(scores: ArrayLike, labels: ArrayLike, groups: ArrayLike) -> float:
    """Over pairs of groups, the largest sum over labels of the gap in mean score."""
    return _group_totals(scores, labels, groups).eo_gap()
