"""Equalises top-k lists between user groups, and meets exposure targets for item groups.

This is a dual method. Each item has a multiplier for each group propensity, and a user's score for
it becomes score - propensities @ multipliers, plus the multipliers of the item's groups.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_matrix

from recbole_fair.data.groups import Groups
from recbole_fair.metrics.exposure import position_weights
from recbole_fair.postprocessing.adjustments import IndexedAdjustment
from recbole_fair.postprocessing.candidate_sets import (
    CandidateSets,
    argpartition_top_k,
    argsort_top_k,
)
from recbole_fair.postprocessing.equal_cost import compute_expected_losses, update_cost_weights
from recbole_fair.postprocessing.exposure_solver import ExposureSolver, ExposureTargets
from recbole_fair.postprocessing.group_classifier import GroupClassifier
from recbole_fair.postprocessing.item_group_rules import ItemGroupRules
from recbole_fair.postprocessing.propensities import (
    Cohort,
    Propensities,
    fit_classifiers,
    fit_propensities,
)

# Without a maximum norm, a rare group's members would get huge propensities and lose most accuracy.
_MAX_PROPENSITY_NORM, _MAX_PROPENSITY_COUNT = 2.0, 8
_ITERATION_COUNT, _STEP_SIZE = 20, 0.4
# An iteration reads only a user's active set: their best ACTIVE_SET_FACTOR * k candidates, which
# are selected again at _SELECTION_ITERATIONS.
ACTIVE_SET_FACTOR, _SELECTION_ITERATIONS = 3, (0, 2, 6, 12)
# A pseudo-count of lists for every item, so that a rare item's multiplier does not follow noise.
PRIOR_EXPOSURE = 10
# Cost weights are solved for at one typical `fair_weight`. The ratios between the groups' losses
# hardly depend on it.
_COST_FAIR_WEIGHT, _COST_ITERATION_COUNT, _MAX_COST_USERS = 8, 3, 4096


@dataclass(frozen=True, eq=False)
class ListSolution:
    """The dual variables. Those of a side that is not balanced are None.

    Attributes:
        multipliers: In units of each user's score scale. Shape (item_count, propensity_count).
        item_rules: Their multipliers are in the scores' own units.
        fair_weight: The argument of `ListSolver.solve`.
        item_fraction: Likewise.
    """

    multipliers: np.ndarray | None = None
    item_rules: ItemGroupRules | None = None
    fair_weight: float = 0.0
    item_fraction: float = 0.0

    @property
    def item_offsets(self) -> np.ndarray | None:
        """What rules whose cutoffs share their multipliers add to each item's score, if any."""
        rules = self.item_rules
        return rules.offsets[0] if rules and rules.multipliers.any() else None


class ListSolver:
    """Fits the multipliers. Arrays by user also have rows for users who have no candidates.

    Args:
        candidates: The users and items to fit on.
        get_features: Returns the group classifier's input, of shape (user_count, feature_count).
        attributes: The groups of each user attribute.
        score_scales: Each user's standard deviation of scores, up to a common factor.
        cutoffs: The list lengths at which exposure is equalised.
        entry_weights: What each candidate counts for if it is listed, by default 1. If they are
            given, there are no cost weights.
        user_weights: Sampling weights, or None for equal ones. Shape (user_count,).
        use_known_groups: Whether a known group replaces the predicted one.
        exposure_targets: The targets of item groups, if there are any.
        hidden: A mask of the users on whom item-group multipliers are not fitted.
    """

    def __init__(
        self,
        candidates: CandidateSets,
        get_features: Callable[[], np.ndarray],
        attributes: Sequence[Groups],
        score_scales: np.ndarray,
        *,
        cutoffs: Sequence[int],
        entry_weights: np.ndarray | None = None,
        user_weights: np.ndarray | None = None,
        use_known_groups: bool = False,
        exposure_targets: ExposureTargets | None = None,
        hidden: np.ndarray | None = None,
    ) -> None:
        users, is_entry = candidates.users, np.isfinite(candidates.scores)
        self.candidates, self.exposure_targets = candidates, exposure_targets
        self.attributes, self.use_known_groups = attributes, use_known_groups
        self._get_features, self._user_weights = get_features, user_weights
        self.row_weights = np.ones(len(users)) if user_weights is None else user_weights[users]
        self._counts_all_entries = entry_weights is None
        entry_weights = is_entry if entry_weights is None else is_entry * entry_weights
        self._entry_weights = entry_weights.astype(np.float32)
        self._rank_weights = compute_rank_weights(cutoffs)[: is_entry.shape[1]]
        self.k = len(self._rank_weights)
        # A multiplier of 1 is worth about the standard deviation of a user's active set.
        active = np.ma.masked_invalid(candidates.scores[:, : ACTIVE_SET_FACTOR * self.k])
        mean_scale = max(score_scales[users].mean(), 1e-12)
        self.scale_factor = float(active.std(1).filled(0).mean() / mean_scale)
        self._scales = (self.scale_factor * score_scales).clip(1e-12).astype(np.float32)[:, None]
        self._exposure_rows = slice(None) if hidden is None else ~hidden[users]
        self._solutions: dict[tuple[float, float], ListSolution] = {}

    @cached_property
    def propensities(self) -> Propensities:
        """The propensities under the cost weights that equalize the groups' losses."""
        if not self._counts_all_entries:
            # Where hits are equalized, cost weights do not lower the largest loss.
            return self.unweighted_propensities
        cohorts = self.unweighted_propensities.cohorts
        cost_weights = np.array([self._solve_cost_weights(cohort) for cohort in cohorts])
        return self.unweighted_propensities.apply_cost_weights(cost_weights)

    @cached_property
    def unweighted_propensities(self) -> Propensities:
        exposure = self._entry_weights[:, : self.k].sum(1)
        return fit_propensities(
            self._classifiers,
            self.attributes,
            np.bincount(self.candidates.users, exposure, len(self._scales)),
            user_weights=self._user_weights,
            use_known_groups=self.use_known_groups,
            max_norm=_MAX_PROPENSITY_NORM,
            max_count=_MAX_PROPENSITY_COUNT,
        )

    def copy_with_known_groups(self) -> Self:
        """Return a solver for the same data with `use_known_groups` set."""
        solver = copy.copy(self)
        solver.use_known_groups, solver._solutions = True, {}
        for name in ("propensities", "unweighted_propensities"):
            vars(solver).pop(name, None)
        return solver

    def solve(self, fair_weight: float, item_fraction: float = 0.0) -> ListSolution:
        """Return the multipliers whose lists maximize the total score minus a penalty.

        Args:
            fair_weight: The penalty is half of this, times the sum over items of the squared gap
                in exposure between user groups divided by the exposure.
            item_fraction: How much of the distance to their targets the item groups move.
        """
        if (key := (fair_weight, item_fraction)) not in self._solutions:
            self._solutions[key] = self._compute_solution(*key)
        return self._solutions[key]

    def create_adjustment(self, solution: ListSolution) -> IndexedAdjustment:
        """Return `solution` as a transform of scores, with out-of-fold propensities."""
        propensities = [np.zeros((len(self._scales), 0))]
        multipliers = [np.zeros((self.candidates.item_count, 0))]
        if solution.multipliers is not None:
            propensities.append(self.propensities.out_of_fold * self._scales)
            multipliers.append(solution.multipliers)
        if solution.item_offsets is not None:
            propensities.append(np.ones_like(self._scales))
            multipliers.append(-solution.item_offsets[:, None])
        arrays = (np.hstack(columns).astype(np.float32) for columns in (propensities, multipliers))
        return IndexedAdjustment(*arrays)

    def rescore(self, candidates: CandidateSets, solution: ListSolution) -> np.ndarray:
        """Return the scores of `candidates` under `solution`. Shape (row_count, width)."""
        adjustment = self.create_adjustment(ListSolution(solution.multipliers))
        scores = adjustment.rescore(candidates.scores, candidates.users[:, None], candidates.items)
        rules = solution.item_rules
        return rules.rescore(candidates.items, scores) if rules else scores

    @cached_property
    def _classifiers(self) -> list[GroupClassifier]:
        return fit_classifiers(self._get_features(), self.attributes, self._user_weights)

    @cached_property
    def _exposure_solver(self) -> ExposureSolver:
        assert self.exposure_targets is not None
        arrays = self.candidates.items, self.candidates.scores, self.row_weights
        return ExposureSolver(self.exposure_targets, *(a[self._exposure_rows] for a in arrays))

    def _compute_solution(self, fair_weight: float, item_fraction: float) -> ListSolution:
        scores, targets, rows = self.candidates.scores, self.exposure_targets, self._exposure_rows
        rules, multipliers = targets.rules if targets else None, None
        if item_fraction and rules:
            by_group = self._exposure_solver.solve(item_fraction, scores[rows])
            rules = replace(rules, multipliers=by_group)
            scores = scores + rules.offsets[-1][self.candidates.items]
        if fair_weight:
            multipliers = self._solve_users(scores, fair_weight)
        if fair_weight and item_fraction and rules:
            # User-group multipliers move little exposure between items, so one correction suffices.
            adjusted = self.rescore(self.candidates, ListSolution(multipliers))
            by_group = self._exposure_solver.solve(item_fraction, adjusted[rows], rules.multipliers)
            rules = replace(rules, multipliers=by_group)
        return ListSolution(multipliers, rules, fair_weight, item_fraction)

    def _solve_users(self, scores: np.ndarray, fair_weight: float) -> np.ndarray:
        scores, cohorts = scores / self._scales[self.candidates.users], self.propensities.cohorts
        return np.hstack([self._solve_cohort(cohort, scores, fair_weight) for cohort in cohorts])

    def _solve_cost_weights(self, cohort: Cohort) -> np.ndarray:
        """Return the cost weights of the unweighted `cohort`. Shape (group_count,)."""
        candidates = self.candidates
        rows = np.flatnonzero(cohort.mask[candidates.users])
        rows = rows[:: math.ceil(len(rows) / _MAX_COST_USERS)]
        users, scores = candidates.users[rows], candidates.scores / self._scales[candidates.users]
        sample = replace(cohort, mask=np.isin(np.arange(len(cohort.mask)), users))
        cost_weights = cohort.scale_cost_weights(np.ones(cohort.probabilities.shape[1]))
        for _ in range(_COST_ITERATION_COUNT):
            weighted = sample.apply_cost_weights(cost_weights)
            multipliers = self._solve_cohort(weighted, scores, _COST_FAIR_WEIGHT)
            adjustment = IndexedAdjustment(weighted.propensities, multipliers)
            adjusted = adjustment.rescore(scores[rows], users[:, None], candidates.items[rows])
            losses = compute_expected_losses(argsort_top_k(adjusted, self.k))
            cost_weights = cohort.scale_cost_weights(
                update_cost_weights(
                    cost_weights, cohort.probabilities[users], losses, self.row_weights[rows]
                )
            )
        return cost_weights

    def _solve_cohort(self, cohort: Cohort, scores: np.ndarray, fair_weight: float) -> np.ndarray:
        """Return one cohort's multipliers, by proximal dual ascent.

        At the optimum, an item's multiplier is `fair_weight` times the mean propensity of the users
        whose lists hold it.
        """
        candidates, k = self.candidates, self.k
        mask, item_count = cohort.mask[candidates.users], candidates.item_count
        users, items = candidates.users[mask], candidates.items[mask]
        scores, entry_weights = scores[mask], self._entry_weights[mask]
        rows, row_starts = np.arange(len(users))[:, None], k * np.arange(len(users) + 1)
        multipliers = np.zeros((item_count, cohort.propensities.shape[1]), np.float32)
        averaged = np.zeros_like(multipliers)
        adjustment = IndexedAdjustment(cohort.propensities[users], multipliers)
        # The last column sums the exposure itself.
        summands = np.column_stack([cohort.unclipped[users], np.ones(len(users))])
        summands *= self.row_weights[mask, None]
        for iteration in range(_ITERATION_COUNT):
            if iteration in _SELECTION_ITERATIONS:
                adjusted = adjustment.rescore(scores, rows, items)
                active = argpartition_top_k(adjusted, ACTIVE_SET_FACTOR * k)
                active_scores, active_items, active_weights = (
                    array[rows, active] for array in (scores, items, entry_weights)
                )
            top = np.argsort(-adjustment.rescore(active_scores, rows, active_items), axis=1)[:, :k]
            exposure = active_weights[rows, top] * self._rank_weights
            entries = exposure.ravel(), active_items[rows, top].ravel(), row_starts
            sums = csr_matrix(entries, (len(users), item_count)).T @ summands
            gaps = sums[:, :-1] / (sums[:, -1:] + PRIOR_EXPOSURE * sums[:, -1].sum() / top.size)
            multipliers[:] = (
                (multipliers + _STEP_SIZE * gaps) * fair_weight / (fair_weight + _STEP_SIZE)
            )
            # Lists change in jumps, so the iterates oscillate. Their second half is averaged.
            if iteration >= _ITERATION_COUNT // 2:
                averaged += multipliers / (_ITERATION_COUNT - _ITERATION_COUNT // 2)
        return averaged


def compute_rank_weights(cutoffs: Sequence[int]) -> np.ndarray:
    """Return each rank's discount, normalized within each cutoff and averaged over `cutoffs`."""
    discounts = position_weights(max(cutoffs))
    ranks = np.arange(len(discounts))
    weights = [discounts * (ranks < k) / discounts[:k].sum() for k in cutoffs]
    return (len(discounts) * np.mean(weights, axis=0)).astype(np.float32)
