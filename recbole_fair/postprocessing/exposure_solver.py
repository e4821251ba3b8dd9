"""Meets targets for the exposure shares of item groups. Each group has a multiplier (the dual
variable of its target), which is added to the scores of its items."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.exposure_targets import build_membership_matrix, compute_exposure_targets
from recbole_fair.metrics.exposure import position_weights
from recbole_fair.postprocessing.candidate_sets import argsort_top_k
from recbole_fair.postprocessing.item_group_rules import (
    ItemGroupRules,
    compute_share_errors,
    move_multipliers,
)

_MAX_ITERATIONS, _INITIAL_STEP, _STEP_INCREASE, _STEP_DECREASE = 30, 0.25, 1.3, 0.5
# The solver stops once the absolute errors of all groups' shares sum to less than this.
_TOLERANCE = 2e-4


@dataclass(frozen=True)
class ExposureTargets:
    """The exposure targets of the groups of all item attributes, concatenated.

    Attributes:
        names: The group names of each attribute.
        rules: The groups' items, the cutoffs and the per-list minimums, with multipliers of 0.
        min_shares: Each group's lower bound, or 0. Shape (group_count,).
        max_shares: Each group's upper bound, or 1. Shape (group_count,).
    """

    names: Mapping[str, list[str]]
    rules: ItemGroupRules
    min_shares: np.ndarray
    max_shares: np.ndarray

    @classmethod
    def from_evidence(
        cls, evidence: Evidence, options: MeasuringOptions, cutoffs: list[int], per_cutoff: bool
    ) -> Self:
        """Return the targets that `options` set for the item groups of `evidence`.

        With `per_cutoff`, each of `cutoffs` has its own multipliers. Otherwise they share one set.
        """
        catalogue, targets = evidence.catalogue, compute_exposure_targets(evidence, options)
        matrices = [
            build_membership_matrix(catalogue.groups[name], len(catalogue.names))
            for name in targets
        ]
        max_shares = []
        for target, matrix in zip(targets.values(), matrices, strict=True):
            # If items are in several groups, one group's surplus need not be another's shortfall.
            is_partition = not target.is_stated and matrix.getnnz(axis=1).max() <= 1
            is_equality = is_partition & (target.shares > 0)
            max_shares.append(np.where(is_equality, target.shares, target.max_shares))
        min_shares = np.concatenate([target.shares for target in targets.values()])
        rules = ItemGroupRules(
            sparse.hstack(matrices, "csr"),
            np.zeros((len(cutoffs) if per_cutoff else 1, len(min_shares))),
            cutoffs,
            np.concatenate([target.min_counts for target in targets.values()]),
        )
        names = {name: catalogue.groups[name].names for name in targets}
        return cls(names, rules, min_shares, np.concatenate(max_shares))

    def compute_share_ranges(
        self, items: np.ndarray, row_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's share if its entries of `items` came last, and if they came first.

        Both have the shape (cutoff_count, group_count). The first is 0 without an upper bound.
        """
        entries = np.ones(items.size), items.ravel(), items.shape[1] * np.arange(len(items) + 1)
        memberships, lengths = self.rules.memberships, (items > 0).sum(axis=1)
        counts = sparse.csr_matrix(entries, (len(items), memberships.shape[0])) @ memberships
        capped = np.flatnonzero((self.min_shares < self.max_shares) & (self.max_shares < 1))
        other_counts = lengths[:, None] - counts[:, capped].toarray().astype(int)
        lowest, highest = np.zeros((2, len(self.rules.cutoffs), memberships.shape[1]))
        for index, k in enumerate(self.rules.cutoffs):
            cumulative, exposure = np.append(0, position_weights(k).cumsum()), counts.copy()
            weights = row_weights / (row_weights @ cumulative[lengths.clip(max=k)])
            exposure.data = cumulative[counts.data.astype(int).clip(max=k)]
            highest[index] = weights @ exposure
            lowest[index, capped] = 1 - weights @ cumulative[other_counts.clip(max=k)]
        return lowest, highest


class ExposureSolver:
    """Solves for the item-group multipliers.

    Args:
        targets: The shares to reach.
        items: Candidates, padded with 0. Shape (row_count, width).
        scores: Their scores, padded with -inf. Shape (row_count, width).
        row_weights: The sampling weight of each row's user. Shape (row_count,).
    """

    def __init__(
        self,
        targets: ExposureTargets,
        items: np.ndarray,
        scores: np.ndarray,
        row_weights: np.ndarray,
    ) -> None:
        self._rules, self._items, self._row_weights = targets.rules, items, row_weights
        lowest, highest = targets.compute_share_ranges(items, row_weights)
        self._lower = np.minimum(targets.min_shares, highest)
        self._upper = np.maximum(targets.max_shares, lowest)
        self._is_equality = targets.min_shares == targets.max_shares
        finite, k = np.ma.masked_invalid(scores), self._rules.cutoffs[-1]
        self._score_scale = max(float(finite[:, : 3 * k].std(axis=1).mean()), 1e-9)
        # Enough to move any user's last candidate to the top.
        self._max_multiplier = float(finite.ptp(axis=1).max()) + self._score_scale
        self._base_shares = self._compute_shares(scores, self._rules.multipliers)
        self._full_solution = self._run_rprop(scores, self._rules.multipliers, 0, _INITIAL_STEP)

    def solve(
        self, fraction: float, scores: np.ndarray, initial: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the multipliers that close about `fraction` of the distance to the targets.

        For a `fraction` under 1, each multiplier is proportional to its group's remaining
        shortfall. That closes the cheap gaps, and leaves more of the costly ones.

        Args:
            fraction: Above 0. Values above 1 count as 1.
            scores: The scores given to the constructor, or adjusted ones if `initial` is given.
            initial: Multipliers to refine, shaped as `ItemGroupRules.multipliers`.
        """
        fraction, full = min(fraction, 1), self._full_solution
        gaps = np.where(full != 0, self._compute_errors(self._base_shares, full), 0)
        slack = (1 - fraction) / fraction * np.abs(gaps).sum() / max(np.abs(full).sum(), 1e-12)
        if initial is not None:
            return self._run_rprop(scores, initial, slack, _INITIAL_STEP / 4)
        if fraction == 1:
            return full
        return self._run_rprop(scores, fraction * full, slack, _INITIAL_STEP / 2)

    def _compute_shares(self, scores: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Return the groups' shares under `multipliers`. Shape (cutoff_count, group_count)."""
        rules = replace(self._rules, multipliers=multipliers)
        columns = argsort_top_k(rules.rescore(self._items, scores), rules.cutoffs[-1])
        listed = np.take_along_axis(self._items, columns, axis=1)
        weights = np.outer(self._row_weights, position_weights(listed.shape[1]))
        item_count = rules.memberships.shape[0]
        exposure = np.array(
            [
                np.bincount(listed[:, :k].ravel(), weights[:, :k].ravel(), item_count)
                for k in rules.cutoffs
            ]
        )
        return exposure @ rules.memberships / exposure[:, 1:].sum(1, keepdims=True).clip(1e-12)

    def _compute_errors(self, shares: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        shortfalls, headrooms = self._lower - shares, self._upper - shares
        if len(multipliers) < len(shares):
            # A shared multiplier follows the cutoff that is furthest from its bound.
            shortfalls, headrooms = shortfalls.max(0), headrooms.min(0)
        return compute_share_errors(shortfalls, headrooms, multipliers)

    def _run_rprop(
        self, scores: np.ndarray, initial: np.ndarray, slack: float, step: float
    ) -> np.ndarray:
        """Adjust each multiplier until its group's shortfall is `slack` times the multiplier.

        Groups respond at very different rates, so each has its own step size, which grows while
        the direction stays the same and shrinks when it reverses.
        """
        multipliers, limit = initial, self._max_multiplier
        steps, directions = np.full(initial.shape, step * self._score_scale), np.zeros_like(initial)
        best, min_error = initial, np.inf
        for _ in range(_MAX_ITERATIONS):
            shares = self._compute_shares(scores, multipliers)
            errors = self._compute_errors(shares, multipliers) - slack * multipliers
            errors[np.sign(errors) * multipliers >= limit] = 0
            if (error := np.abs(errors).sum()) < min_error:
                best, min_error = multipliers, error
            if error < _TOLERANCE:
                break
            agreement = np.sign(errors) * directions
            steps *= np.select([agreement > 0, agreement < 0], [_STEP_INCREASE, _STEP_DECREASE], 1)
            # The step after a reversal does not grow.
            directions = np.sign(errors) * (agreement >= 0)
            signed_steps = np.sign(errors) * steps
            multipliers = move_multipliers(multipliers, signed_steps, self._is_equality, limit)
        return best
