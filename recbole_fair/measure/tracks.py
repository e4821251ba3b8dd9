"""Figures with their resamples, kept so that any two measurements can be compared.

Each resample holds a random half of the users, chosen by a hash of the user's id. So two
measurements are paired on whichever users they share: all, some or none.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import SupportsInt

import numpy as np
import pandas as pd

from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.verdicts import Question
from recbole_fair.metrics.comparison import GroupComparison, sum_dispersions
from recbole_fair.metrics.per_user import PerUser, divided

RESAMPLES = 192
_PER_BLOCK = 16
# With many users, a block is yielded in parts of at most this many weights.
_MAX_BLOCK_WEIGHT_COUNT = 2_000_000
# Ids become Python strings, which take much more memory, this many at a time.
_IDS_PER_CHUNK = 100_000
# For each value of a byte, its bits as resampling weights. Shape (256, 8).
_BYTE_WEIGHTS = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
# If a figure is recomputed for each resample, resamples times entries is capped at about this.
_AFFORDABLE_ENTRIES = 4_000_000


@dataclass(frozen=True)
class Track:
    value: float
    # Each resample's deviation from the resamples' mean. NaN where it is undefined.
    errors: np.ndarray
    n_users: int


# A key with no `part` is the figure itself. With a group as its `part`, it is that group's
# accuracy, or for a gap in means, the group's difference from all other users.
Tracks = dict[MetricKey, Track]


def track(
    evidence: Evidence,
    figures: MetricValues,
    questions: list[Question],
    accuracy: Mapping[MetricKey, PerUser],
    comparisons: Mapping[MetricKey, GroupComparison],
) -> Tracks:
    """`comparisons` has each figure of `accuracy`, by each attribute."""
    halves, tracks = HalfSamples(evidence), {}
    for key, figure in accuracy.items():
        everyone = GroupComparison(figure, np.zeros(evidence.n_users, dtype=int), 1)
        tracks[key] = _track(everyone.values[0], halves.of(everyone)[:, 0], everyone.sizes[0])
        for attribute, groups in evidence.attributes.items():
            by_group = comparisons[replace(key, attribute=attribute)]
            resampled = halves.of(by_group)
            for g in np.flatnonzero(by_group.tested):
                own = replace(key, attribute=attribute, part=groups.names[g])
                tracks[own] = _track(by_group.values[g], resampled[:, g], by_group.sizes[g])
    for question in (question for question in questions if question.can_be_tested):
        key, n_users = question.figure, int(question.sizes.sum())
        if question.comparisons:
            names = evidence.attributes[str(key.attribute)].names
            tracks |= _of_means(key, figures.value(key), question.comparisons, names, halves)
            if (own := replace(key, dispersion=True)) in figures:
                values = np.zeros(RESAMPLES)
                values += sum_dispersions(question.comparisons.values(), halves.of)
                tracks[own] = _track(figures.value(own), values, n_users)
        for own, resample in question.resamplers.items():
            count = _AFFORDABLE_ENTRIES // max(question.entries, 1)
            values = np.concatenate([resample(weights) for weights in halves.blocks(count)])
            tracks[own] = _track(figures.value(own), values, n_users)
    return tracks


def _of_means(
    key: MetricKey,
    value: float,
    comparisons: Mapping[str, GroupComparison],
    names: list[str],
    halves: HalfSamples,
) -> Tracks:
    tracks, gaps = {}, np.zeros((RESAMPLES, len(names), len(names)))
    for rows, comparison in comparisons.items():
        values: np.ndarray = np.vstack([comparison.values, halves.of(comparison)])
        # Annotated, because mypy takes minutes over the nested overloads otherwise.
        distances: np.ndarray = abs(values[1:, :, None] - values[1:, None])
        distances = np.nan_to_num(distances)
        gaps += distances
        weights = np.where(np.isnan(values), 0, comparison.population_totals)
        sums = np.nan_to_num(values) * weights
        rest = divided(sums.sum(1, keepdims=True) - sums, weights.sum(1, keepdims=True) - weights)
        tested = np.flatnonzero(comparison.tested)
        # With two groups the two differences mirror each other, so only the smaller is kept.
        for g in tested if len(tested) > 2 else tested[comparison.sizes[tested].argsort()[:1]]:
            apart = values[:, g] - rest[:, g]
            part = f"'{names[g]}'{rows and f' (on {rows} items)'}"
            tracks[replace(key, part=part)] = _track(apart[0], apart[1:], comparison.sizes[g])
    n_users = max(one.sizes.sum() for one in comparisons.values())
    return tracks | {key: _track(value, gaps.max(axis=(1, 2)), n_users)}


def _track(value: float, resampled: np.ndarray, n_users: SupportsInt) -> Track:
    defined = resampled[~np.isnan(resampled)]
    return Track(float(value), resampled - (defined.mean() if len(defined) else 0), int(n_users))


def _hash_ids(ids: np.ndarray | pd.Index) -> np.ndarray:
    """Return independent hashes of `ids` as strings. Shape (len(ids), RESAMPLES // 64)."""
    strings = np.array(list(map(str, ids.tolist())), dtype=object)
    keys = (f"half of users {number:02}" for number in range(RESAMPLES // 64))
    return np.column_stack(
        [pd.util.hash_array(strings, hash_key=key, categorize=False) for key in keys]
    )


class HalfSamples:
    def __init__(self, evidence: Evidence) -> None:
        ids = np.arange(evidence.n_users) if evidence.user_ids is None else evidence.user_ids
        starts = range(0, len(ids), _IDS_PER_CHUNK)
        hashes = np.vstack([_hash_ids(ids[start : start + _IDS_PER_CHUNK]) for start in starts])
        # A bit for each resample and user. Shape (RESAMPLES // 8, n_users).
        self._bytes = hashes.astype("<u8").view(np.uint8).T.copy()
        self._values: dict[GroupComparison, np.ndarray] = {}

    def blocks(self, count: int = RESAMPLES) -> Iterator[np.ndarray]:
        """Blocks of resampling weights. A user counts 0 or 2 times, which has a bootstrap's
        variance."""
        for start in range(0, min(max(count, 1), RESAMPLES), _PER_BLOCK):
            block = self._bytes[start // 8 : (start + _PER_BLOCK) // 8]
            bits = np.unpackbits(block, axis=0)
            row_count = max(1, _MAX_BLOCK_WEIGHT_COUNT // bits.shape[1])
            for first_row in range(0, len(bits), row_count):
                yield 2.0 * bits[first_row : first_row + row_count]

    def of(self, comparison: GroupComparison) -> np.ndarray:
        """Return `comparison.resampled` of all `blocks`, shaped (resamples, groups).

        A histogram over the values of one byte gives the sums of eight resamples in one pass.
        """
        if comparison not in self._values:
            offsets, bin_count = 256 * comparison.groups.astype(np.intp), 256 * comparison.n_groups
            blocks = []
            for user_bytes in self._bytes:
                bins = offsets + user_bytes[comparison.users]
                residuals, counts = (
                    np.bincount(bins, column, bin_count).reshape(-1, 256) @ _BYTE_WEIGHTS
                    for column in (comparison.residuals, comparison.counts)
                )
                blocks.append(comparison.values + divided(residuals, counts).T)
            self._values[comparison] = np.vstack(blocks)
        return self._values[comparison]
