"""Tests what changed between two measurements. The first is a base model's or an earlier report's.

A change counts only if the change itself is significant. That a verdict has flipped is not
enough: a p-value can cross its threshold, or the sample shrink, while nothing changes.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from scipy.special import stdtr

from recbole_fair.measure.catalogue import find_accuracy_key, is_higher_better
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.tracks import Track, Tracks
from recbole_fair.metrics.permutation import ALPHA
from recbole_fair.metrics.significance import apply_holm_correction

# Probes and distances between lists depend on the number of users, so they are compared only if the
# two numbers are within this ratio.
_ALIKE = 1.25
# A change of less than this share of the metric is negligible, even if it is significant.
NEGLIGIBLE = 0.1
# A dispersion's share of its metric's significance level. The single groups divide the rest.
_DISPERSION_SHARE = 0.8


@dataclass(frozen=True)
class Move:
    key: MetricKey
    before: float
    after: float
    p: float
    # What each resample adds to `after - before`.
    errors: np.ndarray

    @property
    def loss(self) -> float:
        return compute_relative_loss(self.key, self.before, self.after)


@dataclass(frozen=True)
class Change:
    """The change in one metric. `tried` has every part that was tested, and `moves` the significant
    ones, lowest p-value first."""

    key: MetricKey
    tried: list[Move]
    moves: list[Move]

    @property
    def narrowed(self) -> list[Move]:
        return [move for move in self.moves if abs(move.after) < abs(move.before)]

    @property
    def widened(self) -> list[Move]:
        return [move for move in self.moves if abs(move.after) > abs(move.before)]


@dataclass(frozen=True)
class Changes:
    """The tests are corrected together: if nothing changed, 19 times in 20 none is significant."""

    accuracy: Change | None
    # By attribute: the accuracy of each group.
    groups: dict[str, Change]
    # By the key of the later verdict's metric.
    figures: dict[MetricKey, Change]

    @classmethod
    def from_results(
        cls,
        before: Measurement,
        after: Measurement,
        task: str | None,
        aims: Collection[MetricKey] = (),
    ) -> Changes:
        """`aims` are the metrics that a mitigation targets. Their tests get half of the
        significance level, and all other tests share the other half."""
        then, now, tried = before.tracks, after.tracks, {}
        if (accuracy := find_accuracy_key([key for key in now if key in then], task)) is not None:
            overall = tried[accuracy] = [compute_move(accuracy, then[accuracy], now[accuracy])]
            for attribute in dict.fromkeys(key.attribute for key in now if key.attribute):
                parts = _list_parts(replace(accuracy, attribute=attribute), then, now)
                tried[replace(accuracy, attribute=attribute)] = _build_group_moves(
                    parts, then, now, overall[0], accuracy
                )
        judged = {verdict.figure for verdict in before.verdicts if verdict.figure.attribute}
        metrics = [verdict.figure for verdict in after.verdicts if verdict.figure in judged]
        for key in dict.fromkeys([*metrics, *aims]):
            tried[key] = _build_metric_moves(key, before, after)
        significant = _select_significant(
            {key: moves for key, moves in tried.items() if moves}, aims
        )
        return cls(
            significant.get(accuracy) if accuracy else None,
            {
                str(k.attribute): change
                for k, change in significant.items()
                if k.attribute and replace(k, attribute=None) == accuracy
            },
            {key: significant[key] for key in (*metrics, *aims) if key in significant},
        )


def compute_shrunk_metrics(before: MetricValues, after: MetricValues) -> MetricValues:
    """The raw CGF of the base model if its scores were merely shrunk to the method's s.d."""
    shrunk = MetricValues()
    for key in after:
        standardised = replace(key, name=f"{key.name}_std")
        if standardised in after and standardised in before and after.value(standardised) > 0:
            variance = after.value(key) / after.value(standardised)
            shrunk.add(key, before.value(standardised) * variance)
    return shrunk


def compute_relative_loss(accuracy: MetricKey, before: float, after: float) -> float:
    sign = 1 if is_higher_better(MetricKey(accuracy.name)) else -1
    return sign * (before - after) / (abs(before) or np.nan)


def compute_disparity(key: MetricKey, metrics: MetricValues) -> float:
    return metrics.value(key) - metrics.floor(replace(key, part=None))


def has_another_target(key: MetricKey, before: Measurement, after: Measurement) -> bool:
    """Whether the exposure targets differ, in which case the shortfalls cannot be compared."""
    then, now = (result.exposure_targets.get(str(key.attribute)) for result in (before, after))
    if not (key.is_about_items and then and now):
        return False
    return (then.kind, then.least, then.maximum) != (now.kind, now.least, now.maximum)


def _list_parts(key: MetricKey, then: Tracks, now: Tracks) -> list[MetricKey]:
    return [
        part_key
        for part_key in now
        if part_key.part and replace(part_key, part=None) == key and part_key in then
    ]


def _build_metric_moves(key: MetricKey, before: Measurement, after: Measurement) -> list[Move]:
    """The changes to test for one metric: that of its dispersion, or else of the metric itself,
    above the null mean. A gap in means is also tested group by group. That alone holds between
    samples of different sizes."""
    then, now = before.tracks, after.tracks
    if key not in then or key not in now or has_another_target(key, before, after):
        return []
    parts = [part for part in _list_parts(key, then, now) if part not in after.figures]
    moves = [compute_move(part, then[part], now[part]) for part in parts]
    if not 1 / _ALIKE <= now[key].n_users / then[key].n_users <= _ALIKE:
        return moves
    if (tested := replace(key, dispersion=True)) in then and tested in now:
        # The later value is moved to the earlier null mean, so that only a real change counts.
        value = max(compute_disparity(tested, after.figures) + before.figures.floor(tested), 0)
        return [compute_move(tested, then[tested], replace(now[tested], value=value)), *moves]
    old, new = (
        replace(result.tracks[key], value=max(compute_disparity(key, result.figures), 0))
        for result in (before, after)
    )
    return moves or [compute_move(key, old, new)]


def _build_group_moves(
    parts: list[MetricKey], then: Tracks, now: Tracks, overall: Move, key: MetricKey
) -> list[Move]:
    """The change in each group's accuracy. A small group's resamples can understate its variance,
    so the variance per user is taken to be at least that of all users."""
    per_user = np.nanvar(overall.errors) * min(then[key].n_users, now[key].n_users)
    return [compute_move(part, then[part], now[part], per_user) for part in parts]


def compute_move(key: MetricKey, old: Track, new: Track, min_per_user: float = 0.0) -> Move:
    """Return the change from `old` to `new`, with the p-value of a paired test. The variance per
    user is taken to be at least `min_per_user`."""
    count, n_users = min(len(old.errors), len(new.errors)), min(old.n_users, new.n_users)
    errors, change = new.errors[:count] - old.errors[:count], new.value - old.value
    defined = errors[~np.isnan(errors)]
    variance = max(defined.var() if len(defined) else np.nan, min_per_user / n_users)
    # The added terms keep float32 rounding from counting as a change.
    standard_error = variance**0.5 + 1e-6 * max(abs(old.value), abs(new.value)) + 1e-12
    freedom = min(len(defined), n_users) - 1
    p = 2 * stdtr(freedom, -abs(change) / standard_error) if freedom > 0 else np.nan
    return Move(key, old.value, new.value, float(np.nan_to_num(p, nan=1)), errors)


def _select_significant(
    tried: dict[MetricKey, list[Move]], aims: Collection[MetricKey]
) -> dict[MetricKey, Change]:
    """Bonferroni's correction within a metric, and Holm's across metrics."""
    families = [[key for key in tried if (key in aims) == is_aim] for is_aim in (True, False)]
    level, significant = ALPHA / max(sum(map(bool, families)), 1), {}
    for keys in families:
        within = {key: _correct_within_metric(tried[key]) for key in keys}
        min_p_values = [min(within[key]) for key in keys]
        for key, p, corrected in zip(
            keys, min_p_values, apply_holm_correction(min_p_values), strict=True
        ):
            factor = corrected / p if 0 < p < 1 else len(keys)
            clear = [
                move
                for own, move in sorted(
                    zip(within[key], tried[key], strict=True), key=itemgetter(0)
                )
                if corrected <= level and own * factor <= level * 1.0001
            ]
            significant[key] = Change(key, tried[key], clear)
    return significant


def _correct_within_metric(moves: list[Move]) -> list[float]:
    """Return the p-values of one metric's `moves` after a weighted Bonferroni correction."""
    first, *parts = moves
    if not (first.key.dispersion and parts):
        return [len(moves) * move.p for move in moves]
    factor = len(parts) / (1 - _DISPERSION_SHARE)
    return [first.p / _DISPERSION_SHARE, *(factor * move.p for move in parts)]
