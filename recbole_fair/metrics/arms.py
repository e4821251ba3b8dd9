"""Differences in clicks between the arms of an A/B test, with users as the unit of inference.

All arrays of counts have one element for each (user, arm) pair, so a user may be in several arms.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from recbole_fair.metrics.per_user import divided
from recbole_fair.metrics.permutation import ALPHA, MIN_TESTED_USERS

# Users above this quantile of impressions get nearly equal weights, however alike users look.
_MAX_OFFSET_QUANTILE = 0.99


@dataclass(frozen=True)
class ArmDifference:
    """One metric in two arms. Every array has the shape (group_count,).

    Attributes:
        first: The value in the first arm.
        second: The value in the second arm.
        errors: The standard error of their difference. NaN if the group cannot be tested.
        degrees_of_freedom: Those of the t distribution.
        user_deviations: The standard deviation between users, for effect sizes.
    """

    first: np.ndarray
    second: np.ndarray
    errors: np.ndarray
    degrees_of_freedom: np.ndarray
    user_deviations: np.ndarray

    @property
    def p_values(self) -> np.ndarray:
        """Two-sided, and NaN for a group that cannot be tested."""
        statistics = np.abs(self.second - self.first) / self.errors.clip(min=1e-12)
        return 2 * stdtr(self.degrees_of_freedom, -statistics)

    @property
    def margins(self) -> np.ndarray:
        """The half-width of the 95% interval of the difference."""
        return stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2) * self.errors


@dataclass(frozen=True)
class ArmMetric:
    """A ratio of weighted clicks to weighted impressions. Arrays have the shape (pair_count,).

    A user's weights are the same in all arms. So equal arms have equal expected values, whether
    users or single requests were randomized, and in whatever proportions.

    Attributes:
        users: User indices.
        arms: Arm indices.
        sums: The weighted clicks.
        counts: The weighted impressions.
        binomial_variances: The variance of `sums` if impressions were clicked independently.
    """

    users: np.ndarray
    arms: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    binomial_variances: np.ndarray

    @classmethod
    def build_click_rate(
        cls, users: np.ndarray, arms: np.ndarray, clicks: np.ndarray, impressions: np.ndarray
    ) -> Self:
        """Return the mean of the users' click rates, each weighted by its precision.

        A user with n impressions has the weight n / (n + offset). A rate over all impressions is
        decided by a few heavy users, and an unweighted mean by the noise of the many light ones.
        """
        totals = np.bincount(users, impressions)
        weights = 1 / (totals[users] + _fit_offset(np.bincount(users, clicks), totals))
        return cls._from_weights(users, arms, clicks, impressions, weights, weights)

    @classmethod
    def build_clicks_per_user(
        cls, users: np.ndarray, arms: np.ndarray, clicks: np.ndarray, impressions: np.ndarray
    ) -> Self:
        """Return the mean clicks of a user, who counts in an arm by its share of impressions."""
        weights = 1 / np.bincount(users, impressions)[users]
        return cls._from_weights(users, arms, clicks, impressions, np.ones(len(users)), weights)

    @classmethod
    def _from_weights(
        cls,
        users: np.ndarray,
        arms: np.ndarray,
        clicks: np.ndarray,
        impressions: np.ndarray,
        click_weights: np.ndarray,
        impression_weights: np.ndarray,
    ) -> Self:
        rate = min(clicks.sum() / impressions.sum(), 1)
        variances = click_weights**2 * impressions * rate * (1 - rate)
        return cls(users, arms, clicks * click_weights, impressions * impression_weights, variances)

    def compute_values(
        self, groups: np.ndarray, shape: tuple[int, int], user_weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the metric by group and arm.

        Args:
            groups: Each user's group, or -1. Shape (user_count,).
            shape: That of the result: (group_count, arm_count).
            user_weights: How often each user is drawn, by default once. Shape (user_count,).
        """
        weights = 1 if user_weights is None else user_weights[self.users]
        sums, counts = (
            sum_by_group_and_arm(values * weights, groups[self.users], self.arms, shape)
            for values in (self.sums, self.counts)
        )
        return divided(sums, counts)

    def compare_arms(
        self, first_arm: int, second_arm: int, groups: np.ndarray, group_count: int
    ) -> ArmDifference:
        """Return the difference between two arms within each of `groups`, as in `compute_values`.

        Users in one arm add the larger of Welch's variance and the permutation variance. With heavy
        tails, the first is too small if a small arm has no heavy user, and the second if it has
        one. Users in both arms add the variance of their paired differences.
        """
        is_second = self.arms == second_arm
        rows = np.flatnonzero((is_second | (self.arms == first_arm)) & (groups[self.users] >= 0))
        users, sides = self.users[rows], is_second[rows].astype(np.intp)
        sums, counts, codes = self.sums[rows], self.counts[rows], groups[users]

        def sum_by_side(values: np.ndarray) -> np.ndarray:
            return sum_by_group_and_arm(values, codes, sides, (group_count, 2))

        totals, clicks, sizes = map(sum_by_side, (counts, sums, np.ones(len(rows))))
        values, pooled_values = divided(clicks, totals), divided(clicks.sum(1), totals.sum(1))
        residuals = sums - values[codes, sides] * counts
        influences = residuals / totals[codes, sides] * (2 * sides - 1)
        is_paired = np.bincount(users, minlength=1)[users] > 1
        is_single, scales = ~is_paired, divided(np.ones(()), totals**2)

        welch = sum_by_side(influences**2 * is_single).sum(1)
        pooled_squares = sum_by_side((sums - pooled_values[codes] * counts) ** 2 * is_single).sum(1)
        single_sizes = sum_by_side(is_single)
        shares = single_sizes / single_sizes.sum(1, keepdims=True).clip(min=1)
        variances = np.maximum(welch, pooled_squares * (shares * scales).sum(1))
        if is_paired.any():
            differences = np.bincount(users, influences)[users]
            paired = sum_by_side(differences**2 * is_paired)[:, 0]
            # A small arm with few clicks understates its own variance.
            binomial = (sum_by_side(self.binomial_variances[rows] * is_paired) * scales).sum(1)
            variances += np.maximum(paired, binomial)
        is_tested = (sizes.min(1) >= MIN_TESTED_USERS) & (pooled_values > 0)
        return ArmDifference(
            values[:, 0],
            values[:, 1],
            np.where(is_tested, np.sqrt(variances), np.nan),
            (sizes.min(1) - 1).clip(min=1),
            np.sqrt(divided(sum_by_side(residuals**2).sum(1), sum_by_side(counts**2).sum(1))),
        )


def sum_by_group_and_arm(
    values: np.ndarray, groups: np.ndarray, arms: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the sums of `values` in an array of `shape`. The group -1 is left out."""
    group_count, arm_count = shape
    cells = (groups.astype(np.intp) + 1) * arm_count + arms
    return np.bincount(cells, values, (group_count + 1) * arm_count).reshape(-1, arm_count)[1:]


def _fit_offset(clicks: np.ndarray, impressions: np.ndarray) -> float:
    """Return the offset that minimizes the weighted rate's relative variance, for users with these
    totals. It does not depend on the arms, so it cannot favour a difference between them."""
    clicks, impressions = clicks[impressions > 0], impressions[impressions > 0]

    def compute_relative_variance(offset: float) -> float:
        sums, counts = clicks / (impressions + offset), impressions / (impressions + offset)
        residuals = sums - counts * sums.sum() / counts.sum()
        return float(residuals @ residuals / max(sums.sum() ** 2, 1e-300))

    max_offset = np.quantile(impressions, _MAX_OFFSET_QUANTILE)
    return min([0.0, *2.0 ** np.arange(np.log2(max_offset) + 1e-9)], key=compute_relative_variance)
