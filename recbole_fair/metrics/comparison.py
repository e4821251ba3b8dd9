"""One figure across groups: values, intervals, the gap and whether it is chance."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice, starmap
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, chndtrinc, stdtr, stdtrit

from recbole_fair.metrics.dispersion import compute_between_squares, compute_dispersion
from recbole_fair.metrics.floors import compute_nanmean
from recbole_fair.metrics.per_user import CellMembers, PerUser, Ratio, divided, stable_order
from recbole_fair.metrics.permutation import (
    ALPHA,
    MIN_TESTED_USERS,
    PermutationResult,
    permutation_test,
)
from recbole_fair.metrics.sampler import stream

# A small group's own variance is unreliable, so it is mixed with this many average users'.
_BORROWED_USERS = 5
# If one shuffle costs more than this, large groups are replaced by samples.
_WORK_PER_DRAW = 60_000
# Permutations are evaluated in blocks of at most this many, and this much work.
_DRAWS_PER_BLOCK, _WORK_PER_BLOCK = 25, 500_000
_SMALLEST_SAMPLE = 100
_STRATA = 10
# The noncentral chi-squared distribution is slow to invert far above this.
_MAX_NONCENTRALITY = 1e4


class Estimate(NamedTuple):
    """A value and its 95% interval. NaN where there is none."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Contrast:
    """One group against all other users."""

    group: int
    value: float
    others: float
    # The margin of error of value - others.
    margin: float


class GroupComparison:
    """`codes` has each user's group, or -1. The user is the unit of every interval and test.

    `group_weights` (n_groups,) says how many users one user of a stratified sample stands for. It
    weights the groups where they are pooled: in a dispersion, and as "all other users".
    """

    def __init__(
        self,
        figure: PerUser,
        codes: np.ndarray,
        n_groups: int,
        seed: int = 0,
        group_weights: np.ndarray | float = 1.0,
    ) -> None:
        self.group_weights = group_weights
        self.figure, self.n_groups, self.seed, self.codes = figure, n_groups, seed, codes
        self.users = figure.measured[codes[figure.measured] >= 0]
        self.groups, self.counts = codes[self.users], figure.counts[self.users]
        self.sizes = np.bincount(self.groups, minlength=n_groups)
        self.totals = np.bincount(self.groups, self.counts, n_groups)
        self._has_everyone = len(self.users) == len(figure.measured)
        if self._has_everyone and n_groups == 1:
            self.values = np.array([figure.overall])
        else:
            self.values = figure.values(self.users, self.groups, n_groups)
        # The groups' values in each block of permutations that has been evaluated.
        self._null_blocks: list[np.ndarray] = []
        self.tested = (self.sizes >= MIN_TESTED_USERS) & ~np.isnan(self.values)

    @property
    def gap(self) -> float:
        return float(widest(self.values))

    @property
    def population_totals(self) -> np.ndarray:
        return self.totals * self.group_weights

    @property
    def dispersion_weights(self) -> np.ndarray:
        """The user count of each tested group in the population, and 0 for the other groups."""
        return self.sizes * self.tested * self.group_weights

    @cached_property
    def residuals(self) -> np.ndarray:
        if self.n_groups == 1:
            return self._pooled_residuals()
        return self.figure.residuals(self.users, self.groups, self.n_groups)

    def _pooled_residuals(self) -> np.ndarray:
        if self._has_everyone:
            return self.figure.overall_residuals
        return self.figure.residuals(self.users, np.zeros_like(self.groups), 1)

    @cached_property
    def user_spread(self) -> float:
        """The standard deviation between users of one group, in the figure's units."""
        return float(np.sqrt((self.residuals**2).sum() / (self.counts**2).sum()))

    def estimates(self) -> list[Estimate]:
        """Each group's value with its interval. A group of one user gets no interval."""
        variances, freedom = self._variances
        margins = stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variances)
        margins[self.sizes < 2] = np.nan
        low, high = (np.clip(self.values + side * margins, *self.figure.bounds) for side in (-1, 1))
        return [Estimate(*map(float, row)) for row in zip(self.values, low, high, strict=True)]

    def gap_estimate(self, among: np.ndarray | None = None) -> Estimate:
        """The widest gap, with an interval derived from simultaneous intervals for all pairs.

        Resampling the largest minus the smallest does not work: noise only ever widens it.
        """
        present = np.flatnonzero(~np.isnan(self.values) & (True if among is None else among))
        if len(present) < 2:
            return Estimate(np.nan, np.nan, np.nan)
        first, second = (present[side] for side in np.triu_indices(len(present), 1))
        variances, freedom = self._variances
        both = variances[first] + variances[second]
        squares = variances**2 / freedom
        welch = np.nan_to_num(divided(both**2, squares[first] + squares[second]), nan=1)
        margins = stdtrit(welch, 1 - ALPHA / 2 / len(first)) * np.sqrt(both)
        gaps = np.abs(self.values[first] - self.values[second])
        low = (gaps - margins)[self.tested[first] & self.tested[second]].max(initial=0)
        if among is None and self.tested.sum() > 1:
            # A group that lies this far from all other users lies as far from some group.
            contrasts = map(self.contrast, np.flatnonzero(self.tested).tolist())
            low = max(low, *(abs(one.value - one.others) - one.margin for one in contrasts))
            if self.over_users is self and self.tested.sum() > 2 and self.dispersion_p < ALPHA:
                low = max(low, self._bound_gap_by_dispersion())
        high = min((gaps + margins).max(), np.diff(self.figure.bounds)[0])
        return Estimate(float(gaps.max()), float(low), float(high))

    def _bound_gap_by_dispersion(self) -> float:
        """Return a lower confidence bound on the gap, from that on the noncentrality of Cochran's
        Q. A range is at least twice any weighted standard deviation."""
        squares, precisions = min(self._cochran_q, _MAX_NONCENTRALITY), self._precisions
        noncentrality = chndtrinc(squares, self.tested.sum() - 1, 1 - ALPHA)
        return 2 * float(noncentrality / np.nansum(precisions)) ** 0.5

    def contrast(self, group: int) -> Contrast:
        """One group against the rest. The margins hold simultaneously for all tested groups."""
        others, errors, freedom = self._apart
        margin = stdtrit(freedom[group], 1 - ALPHA / 2 / self._n_contrasts) * errors[group]
        return Contrast(group, float(self.values[group]), float(others[group]), float(margin))

    def welch_p(self) -> float:
        """Welch's p-value, which is under `ALPHA` exactly if some contrast is wider than its
        margin."""
        others, errors, freedom = self._apart
        each = 2 * stdtr(freedom, -np.abs(self.values - others) / errors.clip(1e-300))
        return float(
            min(1, self._n_contrasts * np.nan_to_num(each[self.tested], nan=1).min(initial=1))
        )

    @cached_property
    def _apart(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each group: the other users' value, and the error and freedom of the difference."""
        variances, freedom = self._variances
        others, both = _against_rest(self.values, variances, self.population_totals)
        of_rest = (both - variances) ** 2 / (freedom[self.sizes > 0].sum() - freedom).clip(1)
        return (
            others,
            np.sqrt(both),
            np.nan_to_num(divided(both**2, variances**2 / freedom + of_rest), nan=1),
        )

    @property
    def _n_contrasts(self) -> int:
        return int(self.tested.sum()) if self.tested.sum() > 2 else 1

    def by_chance(self, draws: int) -> np.ndarray:
        """The groups' values under shuffling, shaped (draws, groups)."""
        blocks: Iterable[np.ndarray] = self._null_blocks
        if sum(map(len, blocks)) < draws:
            blocks = (values for values, _ in self._generate_permutations())
        shuffled = np.array(list(islice(chain.from_iterable(blocks), draws)))
        if (sampled := self._sample_sizes) is self.sizes:
            return shuffled
        centre = compute_nanmean(shuffled.ravel())
        return centre + (shuffled - centre) * np.sqrt(divided(sampled, self.sizes))

    def floor(self, draws: int) -> float:
        return float(compute_nanmean(widest(self.by_chance(draws))))

    @cached_property
    def over_users(self) -> GroupComparison:
        """The same comparison with each user counted once, if the figure is a mean over rows."""
        figure = self.figure
        if not isinstance(figure, Ratio) or figure.root or (self.counts == self.counts[:1]).all():
            return self
        means = Ratio.of_users(figure.each(), figure.bounds)
        return self._compare(means)

    def measure_dispersion(self, draws: int) -> tuple[float, float]:
        """Return the tested groups' dispersion over users, and its mean in `draws` permutations."""
        users, sizes = self.over_users, self.dispersion_weights
        null = compute_dispersion(users.by_chance(draws), sizes)
        return float(compute_dispersion(users.values, sizes)), float(compute_nanmean(null))

    @cached_property
    def dispersion_p(self) -> float:
        """The p-value of Cochran's Q for equal values in all tested groups, over users."""
        freedom = int(self.tested.sum()) - 1
        return float(chdtrc(freedom, self.over_users._cochran_q)) if freedom > 0 else 1.0

    @cached_property
    def _precisions(self) -> np.ndarray:
        return divided(self.tested, self._variances[0].clip(1e-300))

    @cached_property
    def _cochran_q(self) -> float:
        return float(compute_between_squares(self.values, self._precisions))

    def test(self, draws: int) -> PermutationResult:
        """A permutation test of the dispersion, and of each group against the rest. Both are
        studentised. That keeps the test valid if groups differ only in spread, and lets samples
        stand in for very large groups."""
        users, is_tested = self.over_users, self.sizes >= MIN_TESTED_USERS

        def compute_statistics(values: np.ndarray, members: CellMembers) -> np.ndarray:
            values = np.where(is_tested, values, np.nan)
            variances, totals = self._estimate_null_variances(members)
            others, both = _against_rest(values, variances, totals * self.group_weights)
            contrasts = divided(np.abs(values - others), np.sqrt(both))
            if users is not self:
                values = np.where(is_tested, users.figure.compute_cell_values(members), np.nan)
                variances, _ = users._estimate_null_variances(members)
            omnibus = compute_between_squares(values, divided(np.ones(()), variances)) ** 0.5
            return np.concatenate([contrasts, omnibus[..., None]], axis=-1)

        members = CellMembers(self.users[stable_order(self.groups)], self.sizes, len(self.codes))
        observed = compute_statistics(self.values, members)
        null_rows = chain.from_iterable(starmap(compute_statistics, self._generate_permutations()))
        return permutation_test(observed, null_rows, draws, has_omnibus=True)

    def _estimate_null_variances(self, members: CellMembers) -> tuple[np.ndarray, np.ndarray]:
        """Return for each cell of `members` the variance of its value if all groups were alike,
        and its total count."""
        (columns, mean_square), sizes = self._pooled_squares, members.sizes
        sums, totals = members.sum_columns(columns)
        sums += _BORROWED_USERS * mean_square
        return divided(sizes * sums / (sizes + _BORROWED_USERS), totals**2), totals

    @cached_property
    def _pooled_squares(self) -> tuple[np.ndarray, float]:
        """Each user's squared pooled residual and count, shaped (n_users, 2); and the mean of the
        squares."""
        squares, columns = self._pooled_residuals() ** 2, np.zeros((len(self.codes), 2))
        columns[self.users] = np.column_stack([squares, self.counts])
        return columns, squares.mean()

    def adjusted_for(self, activity: np.ndarray) -> GroupComparison:
        """As if every group had the same mix of light and heavy users.

        The effect of each tenth of activity is fitted beside the groups' own, and taken off.
        """
        levels = activity[self.users]
        edges = np.unique(np.quantile(levels, np.arange(1, _STRATA) / _STRATA, method="lower"))
        strata, n_strata = np.searchsorted(edges, levels), len(edges) + 1
        cells = np.bincount(self.groups * n_strata + strata, self.counts, self.n_groups * n_strata)
        cells = cells.reshape(self.n_groups, n_strata)
        within = np.diag(cells.sum(axis=0)) - cells.T @ (cells / self.totals.clip(1e-12)[:, None])
        pulls = np.bincount(strata, self.residuals, n_strata)
        effects = np.linalg.lstsq(within, pulls, rcond=1e-9)[0][strata]
        effects -= np.average(effects, weights=self.counts)
        own = self.values[self.groups]
        sums, counts = np.zeros((2, len(self.codes)))
        sums[self.users] = np.nan_to_num(self.counts * (own - effects) + self.residuals)
        counts[self.users] = self.counts * ~np.isnan(own)
        return self._compare(Ratio(sums, counts))

    def _compare(self, figure: PerUser) -> GroupComparison:
        return GroupComparison(figure, self.codes, self.n_groups, self.seed, self.group_weights)

    def resampled(self, weights: np.ndarray) -> np.ndarray:
        """The groups' values, to first order, for each row of how often each user is drawn."""
        residuals, counts = np.vsplit(self._by_group @ weights.T, 2)
        return self.values + divided(residuals, counts).T

    @cached_property
    def _by_group(self) -> csr_array:
        """Sums users' residuals by group, and then their counts."""
        cells = np.concatenate([self.groups, self.groups + self.n_groups]), np.tile(self.users, 2)
        entries = np.concatenate([self.residuals, self.counts])
        return csr_array((entries, cells), (2 * self.n_groups, len(self.codes)))

    def influence(self) -> np.ndarray:
        """What each user, by number, adds to the error of their group's value."""
        influence = np.zeros(len(self.codes))
        influence[self.users] = self.residuals / self.totals[self.groups]
        return influence

    @cached_property
    def _variances(self) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each group's value, and its degrees of freedom."""
        # A user with many rows pulls the group's value their way. This undoes it, as a jackknife.
        left = 1 - self.counts / self.totals[self.groups]
        squares = np.nan_to_num(divided(self.residuals**2, left**2 * (left > 1e-9)))
        sums = np.bincount(self.groups, squares, self.n_groups)
        count_squares = np.bincount(self.groups, self.counts**2, self.n_groups)
        usual = np.maximum(
            self.sizes * squares.sum() / max(len(squares), 1),
            count_squares * squares.sum() / max(count_squares.sum(), 1e-12),
        )
        effective = np.nan_to_num(divided(self.totals**2, count_squares), nan=1)
        trust = (effective - 1) / (effective - 1 + _BORROWED_USERS)
        variances = np.maximum(sums, trust * sums + (1 - trust) * usual)
        freedom = np.minimum(effective - 1 + _BORROWED_USERS, max(len(squares) - 2, 1))
        return divided(variances, self.totals**2), freedom

    @cached_property
    def _sample_sizes(self) -> np.ndarray:
        if len(self.users) * self.figure.cost <= _WORK_PER_DRAW:
            return self.sizes
        most = max(_SMALLEST_SAMPLE, int(_WORK_PER_DRAW / 3 / self.figure.cost / self.n_groups))
        return self.sizes if self.sizes.max() <= most else np.minimum(self.sizes, most)

    def _generate_permutations(self) -> Iterator[tuple[np.ndarray, CellMembers]]:
        """Yield endless blocks of permutations: the groups' values, shaped (permutations, groups),
        and their users. Every call yields the same blocks."""
        rng, sizes, users = stream(self.seed, "shuffle"), self._sample_sizes, self.users
        size = int(sizes.sum())
        block_size = int(
            np.clip(_WORK_PER_BLOCK // max(size * self.figure.cost, 1), 1, _DRAWS_PER_BLOCK)
        )
        for index in count():
            drawn = [
                rng.permutation(users)
                if sizes is self.sizes
                else users[rng.integers(len(users), size=size)]
                for _ in range(block_size)
            ]
            cell_sizes = np.tile(sizes, (block_size, 1))
            members = CellMembers(np.concatenate(drawn), cell_sizes, len(self.codes))
            if index == len(self._null_blocks):
                self._null_blocks.append(self.figure.compute_cell_values(members))
            yield self._null_blocks[index], members


def resample_dispersion(comparisons: Iterable[GroupComparison], weights: np.ndarray) -> np.ndarray:
    """Return the dispersion for each row of `weights` (resamples, users), summed over those
    `comparisons` that have two tested groups."""
    return np.zeros(len(weights)) + sum_dispersions(comparisons, methodcaller("resampled", weights))


def sum_dispersions(
    comparisons: Iterable[GroupComparison], resample: Callable[[GroupComparison], np.ndarray]
) -> np.ndarray | int:
    """Return `resample_dispersion` for any resamples, or 0 if no comparison has two tested groups.
    `resample` returns a comparison's values, shaped (resamples, groups)."""
    return sum(
        compute_dispersion(resample(comparison.over_users), comparison.dispersion_weights)
        for comparison in comparisons
        if comparison.tested.sum() > 1
    )


def widest(values: np.ndarray) -> np.ndarray:
    """Along the last axis, the largest minus the smallest of two or more defined values."""
    gaps = np.fmax.reduce(values, axis=-1) - np.fmin.reduce(values, axis=-1)
    return np.where((~np.isnan(values)).sum(axis=-1) > 1, gaps, np.nan)


def _against_rest(
    values: np.ndarray, variances: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each group: the other groups' value, and the variance of the difference."""
    weights = np.where(np.isnan(values), 0, totals)
    sums, squares = np.nan_to_num(weights * values), np.nan_to_num(weights**2 * variances)
    rest, sums, squares = (one.sum(-1, keepdims=True) - one for one in (weights, sums, squares))
    return divided(sums, rest), variances + divided(squares.clip(0), rest**2)
