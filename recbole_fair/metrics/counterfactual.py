"""Counterfactual group fairness (CGF): squared gaps, averaged over mixes of groups."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array

from recbole_fair.metrics.arrays import (
    encode_users,
    group_codes,
    is_constant,
    to_binary_array,
    to_float_array,
)
from recbole_fair.metrics.floors import compute_nanmean, generate_permutations
from recbole_fair.metrics.gaps import Totals
from recbole_fair.metrics.sampler import (
    Distribution,
    default_distributions,
    shifted_sets,
)

# Gaps by kind ("dp", "eo"), one per draw.
Gaps = dict[str, np.ndarray]
_FEW_CELLS = 100


@dataclass
class ShiftStudy:
    """The gaps of one attribute: as they are, by chance, and under each shifted distribution."""

    totals: Totals
    # By user; -1 for one who has no rows or no known group.
    codes: np.ndarray
    distributions: Mapping[str, Distribution]
    mode: str
    draws: int
    seed: int
    # For a model that reads the attribute: the totals that users would have in these groups.
    rescore: Callable[[np.ndarray, np.ndarray], Totals] | None = None
    # The last weights, and the groups' totals under them.
    _resampled: tuple[np.ndarray, np.ndarray] | None = field(default=None, init=False, repr=False)

    def delta(self, kind: str) -> tuple[float, float]:
        """The gap, and its floor."""
        return float(self._observed[kind][0]), _mean(self._shuffled[kind])

    def cgf(self, kind: str) -> float:
        return _mean_square(kind, self._observed, self._shifted)

    def cgf_floor(self, kind: str) -> float:
        return _mean_square(kind, self._shuffled, self._shifted_by_chance)

    def shifted(self, kind: str) -> dict[str, float]:
        """The mean gap under each distribution."""
        return {name: _mean(gaps[kind]) for name, gaps in self._shifted.items()}

    def resampled_delta(self, kind: str, weights: np.ndarray) -> np.ndarray:
        """The gap on each resample. Each row of `weights` says how often each user is drawn."""
        columns = np.concatenate([self.totals.sums, self.totals.counts])
        if self._resampled is None or self._resampled[0] is not weights:
            shape = len(self.codes), len(columns) * self._n_groups
            cells = self._n_groups * np.arange(len(columns))
            places = (
                self._users.repeat(len(columns)),
                (self.codes[self._users, None] + cells).ravel(),
            )
            by_cell = csc_array((columns[:, self._users].T.ravel(), places), shape)
            # A few dense columns multiply faster than sparse ones.
            by_group = weights @ (by_cell.toarray() if shape[1] <= _FEW_CELLS else by_cell)
            self._resampled = weights, by_group.reshape(len(weights), 2, -1, self._n_groups)
        tables = (Totals(*table) for table in self._resampled[1])
        return np.array([table.dp_gap() if kind == "dp" else table.eo_gap() for table in tables])

    def resampled_cgf(self, kind: str, weights: np.ndarray, cgf: float) -> np.ndarray:
        """CGF on each resample, approximated without new draws. The part that is a real gap follows
        the resampled gap. The rest is noise, and follows the spread of the users' scores."""
        share = 1.0 if self.mode == "resample" else 1 / (1 + len(self.distributions))
        by_chance = max(cgf - share * self._observed[kind][0] ** 2, 0)
        spread = self._resample_variance(kind, weights)
        return share * self.resampled_delta(kind, weights) ** 2 + by_chance * spread

    def resample_shifted(self, kind: str, weights: np.ndarray, gap: float) -> np.ndarray:
        """Return a shifted distribution's mean `gap` on each resample, to first order. Relabelled
        groups are random, so their gap follows the users' standard deviation. Redrawn users keep
        their groups, so their gap follows the true one."""
        if self.mode == "resample":
            return gap + self.resampled_delta(kind, weights) - self._observed[kind][0]
        return gap * np.sqrt(self._resample_variance(kind, weights))

    def _resample_variance(self, kind: str, weights: np.ndarray) -> np.ndarray:
        """Return the variance between users on each resample, as a share of the observed one."""
        sums, counts = self._everyone.sums, self._everyone.counts
        if kind == "dp":
            sums, counts = sums.sum(0, keepdims=True), counts.sum(0, keepdims=True)
        means = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(min=1)
        squares = np.zeros(len(self.codes))
        squares[self._users] = ((sums - means * counts) ** 2).sum(0)
        return weights @ squares / (squares.sum() or 1)

    @property
    def _n_groups(self) -> int:
        return next(iter(self.distributions.values())).shares.shape[1]

    @cached_property
    def _users(self) -> np.ndarray:
        return np.flatnonzero(self.codes >= 0)

    @cached_property
    def _everyone(self) -> Totals:
        return self.totals.take(self._users)

    @cached_property
    def _observed(self) -> Gaps:
        return self._gaps([(self._users, self.codes[self._users])])

    @cached_property
    def _shuffled(self) -> Gaps:
        return self._gaps(
            (self._users, codes[self._users])
            for codes in generate_permutations(self.codes, self.seed)
        )

    @cached_property
    def _shifted(self) -> dict[str, Gaps]:
        return {
            name: self._gaps(
                shifted_sets(name, mix, self.codes, self.mode, self.seed), self.rescore
            )
            for name, mix in self.distributions.items()
        }

    @cached_property
    def _shifted_by_chance(self) -> dict[str, Gaps]:
        if self.mode == "relabel" and self.rescore is None:
            # Relabelling never looks at the true groups, so shuffling them changes nothing.
            return self._shifted
        return {
            name: self._gaps(
                next(shifted_sets(f"{name}/{draw}", mix, codes, self.mode, self.seed))
                for draw, codes in enumerate(generate_permutations(self.codes, self.seed))
            )
            for name, mix in self.distributions.items()
        }

    def _gaps(
        self,
        sets: Iterable[tuple[np.ndarray, np.ndarray]],
        rescore: Callable[[np.ndarray, np.ndarray], Totals] | None = None,
    ) -> Gaps:
        gaps = []
        for users, groups in islice(sets, self.draws):
            if rescore:
                totals = rescore(users, groups)
            else:
                everyone = np.array_equal(users, self._users)
                totals = self._everyone if everyone else self.totals.take(users)
            grouped = totals.grouped(groups, self._n_groups)
            gaps.append((grouped.dp_gap(), grouped.eo_gap()))
        return dict(zip(("dp", "eo"), np.array(gaps).T, strict=True))


def _mean(values: np.ndarray) -> float:
    return float(compute_nanmean(values))


def _mean_square(kind: str, true: Gaps, shifted: Mapping[str, Gaps]) -> float:
    return _mean(np.array([_mean(gaps[kind] ** 2) for gaps in (true, *shifted.values())]))


def score_variance(scores: np.ndarray) -> float:
    """The variance that standardises CGF. NaN for constant scores."""
    return float("nan") if is_constant(scores) else float(scores.var())


def cgf(
    scores: ArrayLike,
    groups: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    users: ArrayLike | None = None,
    mode: str = "relabel",
    draws: int = 50,
    seed: int = 0,
) -> dict[str, float]:
    """CGF-DP, and CGF-EO if there are labels, with their standardised forms and null means.

    Without `users`, each row is its own user.
    """
    values = to_float_array(scores, "scores")
    row_codes, names = group_codes(groups, len(values))
    owners, codes = encode_users(users, row_codes)
    classes = None if labels is None else to_binary_array(labels, "labels", len(values))
    study = ShiftStudy(
        Totals.of(values, classes, owners, len(codes)),
        codes,
        default_distributions(np.bincount(codes[codes >= 0], minlength=len(names))),
        mode,
        draws,
        seed,
    )
    figures, variance = {"score_sd": float(values.std())}, score_variance(values[row_codes >= 0])
    for kind in ["dp"] if labels is None else ["dp", "eo"]:
        for ending, value in {"": study.cgf(kind), "_floor": study.cgf_floor(kind)}.items():
            figures[f"cgf_{kind}{ending}"] = value
            figures[f"cgf_{kind}_std{ending}"] = value / variance
    return figures


def cgf_dp(scores: ArrayLike, groups: ArrayLike, **options: Any) -> float:
    """The squared gap in mean score, averaged over the true and shifted group distributions."""
    return cgf(scores, groups, **options)["cgf_dp"]


def cgf_eo(scores: ArrayLike, labels: ArrayLike, groups: ArrayLike, **options: Any) -> float:
    """CGF of the gap among rows with the same label."""
    return cgf(scores, groups, labels, **options)["cgf_eo"]
