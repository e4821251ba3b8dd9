"""Closes gaps in mean score by an affine map of each user's raw scores, which keeps their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from recbole_fair.data.groups import Groups
from recbole_fair.postprocessing.adjustments import IndexedAdjustment
from recbole_fair.postprocessing.propensities import Cohort, fit_classifiers, fit_propensities

_MAX_ITERATIONS = 100


@dataclass(frozen=True)
class ScoreSample:
    """Rows like those that will be served. Each array has the shape (row_count,).

    Attributes:
        users: User indices.
        raw: The base model's raw scores.
        strata: Groups are compared within each stratum: 0 for parity, the label for equalised odds.
        offsets: Added to the scores when gaps are measured. See `compute_score_offsets`.
        are_logits: Whether a score is the sigmoid of the raw score, or the raw score itself.
    """

    users: np.ndarray
    raw: np.ndarray
    strata: np.ndarray
    offsets: np.ndarray
    are_logits: bool


class ScoreSolver:
    """Fits multipliers and slopes on `sample`.

    Args:
        sample: The rows on which gaps are measured.
        features: The input of the group classifier. Shape (user_count, feature_count).
        attributes: The groups of each attribute.
        use_known_groups: Whether a known group replaces the predicted one.
    """

    def __init__(
        self,
        sample: ScoreSample,
        features: np.ndarray,
        attributes: Sequence[Groups],
        *,
        use_known_groups: bool = False,
    ) -> None:
        self.sample, self.attributes = sample, attributes
        row_counts = np.bincount(sample.users, minlength=len(features))
        classifiers = fit_classifiers(features, attributes)
        self.propensities = fit_propensities(
            classifiers, attributes, row_counts, use_known_groups=use_known_groups
        )

    def solve(self, fair_weight: float) -> IndexedAdjustment:
        """Return the adjustment that leaves about 1 / (1 + `fair_weight`) of a two-group gap."""
        solutions = [self._solve_cohort(c, fair_weight) for c in self.propensities.cohorts]
        multipliers, slopes = np.hstack(solutions).astype(np.float32)
        return IndexedAdjustment(self.propensities.out_of_fold, multipliers, slopes)

    def _solve_cohort(self, cohort: Cohort, fair_weight: float) -> np.ndarray:
        """Return the multipliers and the slopes. Shape (2, propensity_count).

        They minimize the mean squared change of the scores, plus a penalty on the between-group
        variance. The slopes are 0 unless there are two strata.
        """
        sample = self.sample
        rows = cohort.mask[sample.users]
        users, raw, strata = sample.users[rows], sample.raw[rows].astype(float), sample.strata[rows]
        offsets, base_scores = sample.offsets[rows], expit(raw) if sample.are_logits else raw
        scales = cohort.propensities[users].std(axis=0).clip(1e-6)
        propensities = cohort.propensities / scales.astype(float)
        attribute_cells = [
            np.where(groups.codes[users] < 0, 0, 2 + 2 * groups.codes[users] + strata)
            for groups in self.attributes
        ]
        # The weaker the group classifier, the further scores must move to close the same gap.
        penalty = fair_weight / cohort.explained_variance / 2
        # Delta-DP counts rows and the dispersion counts users, so both gaps are closed.
        row_weights = np.ones(len(users)), 1 / np.bincount(users)[users]

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            multipliers, slopes = parameters.reshape(2, -1)
            scaled = raw * np.exp(propensities @ slopes)[users]
            scores = scaled - (propensities @ multipliers)[users]
            scores = expit(scores) if sample.are_logits else scores
            changes = scores - base_scores
            loss, gradient = np.mean(changes**2), 2 * changes / len(raw)
            for cells, weights in product(attribute_cells, row_weights):
                variance, term = _compute_between_group_variance(scores + offsets, cells, weights)
                loss, gradient = loss + penalty * variance, gradient + penalty * term
            gradient = gradient * scores * (1 - scores) if sample.are_logits else gradient
            terms = [-gradient, gradient * scaled * strata.any()]
            sums = [np.bincount(users, term, len(propensities)) @ propensities for term in terms]
            return loss, np.concatenate(sums)

        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-13, "gtol": 1e-9}
        initial = np.zeros(2 * len(scales))
        result = minimize(compute_loss, initial, method="L-BFGS-B", jac=True, options=options)
        return result.x.reshape(2, -1) / scales


def _compute_between_group_variance(
    scores: np.ndarray, cells: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the weighted variance of the groups' means, summed over strata, and its gradient.

    A row's entry in `cells` is 2 * (group + 1) + stratum, or 0 if its group is unknown.
    """
    cell_count = cells.max() // 2 * 2 + 2
    counts, sums = (
        np.bincount(cells, values, cell_count).reshape(-1, 2)[1:]
        for values in (weights, weights * scores)
    )
    totals = counts.sum(0).clip(1e-12)
    deviations = sums / counts.clip(1e-12) - sums.sum(0) / totals
    cell_gradients = np.append([0, 0], 2 * deviations / totals)
    return float((counts / totals * deviations**2).sum()), weights * cell_gradients[cells]
