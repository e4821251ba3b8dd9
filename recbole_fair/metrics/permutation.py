"""Permutation tests on statistics that have one value for each group."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from recbole_fair.metrics.floors import compute_nanmean

ALPHA = 0.05
# A smaller group is shown, but never tested or named in a verdict.
MIN_TESTED_USERS = 5
INITIAL_PERMUTATION_COUNT = 99
# If the first draws give a p above this, more of them would not bring it under ALPHA.
_HOPELESS = 0.15
# Rounding must not break a tie in the data's favour.
_TIE = 1e-9


@dataclass(frozen=True)
class PermutationResult:
    p: float
    # By group: its test statistic, and whether that alone is significant.
    distances: np.ndarray
    differs: np.ndarray
    # By group: the statistic before studentising, and its mean over the permutations.
    observed: np.ndarray
    null_means: np.ndarray
    # Whether the statistic is so far past every shuffle's that more shuffles are pointless.
    is_clear: bool = False


def permutation_test(
    observed: np.ndarray,
    by_chance: Iterator[np.ndarray],
    draws: int,
    studentise: bool = False,
    has_omnibus: bool = False,
) -> PermutationResult:
    """Test the largest of the groups' statistics in `observed`, against `draws` rows of
    `by_chance`. NaN stands for a group that is not tested.

    With `studentise`, each group's is first put in units of its own spread under shuffling, or
    the noise of tiny groups would hide a large group's real gap. With `has_omnibus`, each row ends
    in one more statistic, of all groups together. That one finds many small differences, and the
    largest group statistic finds one large difference. One p-value covers both.
    """
    table = [observed, *islice(by_chance, INITIAL_PERMUTATION_COUNT)]
    result = _evaluate_table(np.array(table), studentise, has_omnibus)
    if result.p <= _HOPELESS:
        table += islice(by_chance, max(draws - INITIAL_PERMUTATION_COUNT, 0))
        result = _evaluate_table(np.array(table), studentise, has_omnibus)
    return result


def _evaluate_table(table: np.ndarray, studentise: bool, has_omnibus: bool) -> PermutationResult:
    """`table` is shaped (1 + permutations, statistics), with the observed row first."""
    raw = table[:, :-1] if has_omnibus else table
    by_group = np.nan_to_num(
        _standardise_columns(raw) if studentise else raw, nan=-np.inf, posinf=np.inf, neginf=-np.inf
    )
    largest = by_group.max(axis=1)
    differs = (largest[:, None] + _TIE >= by_group[0]).mean(axis=0) <= ALPHA
    if has_omnibus:
        both = _standardise_columns(np.column_stack([largest, table[:, -1]]))
        largest = np.nan_to_num(both, nan=-np.inf).max(axis=1)
    p = float((largest + _TIE >= largest[0]).mean())
    null = largest[1:][np.isfinite(largest[1:])]
    is_clear = len(null) > 0 and largest[0] > 1.5 * null.max() - np.median(null) / 2
    return PermutationResult(
        p, by_group[0], differs, raw[0], compute_nanmean(raw[1:]), bool(is_clear)
    )


def _standardise_columns(table: np.ndarray) -> np.ndarray:
    """The observed row counts like any other, which keeps the test exact."""
    defined = np.ma.masked_invalid(table)
    return ((defined - defined.mean(axis=0)) / (defined.std(axis=0) + 1e-12)).filled(np.nan)
