"""Who gained and who lost when a gap in accuracy changed, and whether it was levelled down."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from recbole_fair.measure.assessment import GroupSizes
from recbole_fair.measure.catalogue import (
    find_metric_class,
    format_metric_label,
    is_accuracy,
    is_higher_better,
)
from recbole_fair.measure.changes import NEGLIGIBLE, Change, Move, compute_move
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.tracks import Track
from recbole_fair.measure.wording import format_amounts, join_names, join_quoted
from recbole_fair.metrics.permutation import ALPHA


@dataclass(frozen=True)
class AccuracyGap:
    """The change in the gap between the groups that had the highest and the lowest accuracy.

    Attributes:
        move: The gap before and after, with its paired test.
        names: The two groups' display names.
    """

    move: Move
    names: list[str]

    @classmethod
    def from_change(cls, change: Change, groups: GroupSizes, min_size: int) -> Self | None:
        """Return the gap in `change`, an accuracy by group. None with fewer than two groups.

        Groups under `min_size` users count only if fewer than two others are left.
        """
        moves = sorted((m for m in change.tried if np.isfinite(m.before)), key=lambda m: m.before)
        large = [move for move in moves if groups.sizes[str(move.key.part)] >= min_size]
        if len(moves := large if large[1:] else moves) < 2:
            return None
        low, high = moves[0], moves[-1]
        user_count = min(groups.sizes[str(move.key.part)] for move in (low, high))
        before = Track(high.before - low.before, np.zeros(len(low.errors)), user_count)
        after = Track(abs(high.after - low.after), high.errors - low.errors, user_count)
        names = [groups.get_label(move.key.part) for move in (low, high)]
        return cls(compute_move(change.key, before, after), names)

    @property
    def is_wider(self) -> bool:
        return self.move.p <= ALPHA and self.move.after > self.move.before

    def describe(self) -> str:
        verb = "widened" if self.is_wider else "narrowed"
        verb = verb if self.move.p <= ALPHA else "did not change significantly"
        name = format_metric_label(replace(self.move.key, attribute=None))
        old, new = format_amounts(self.move.before, self.move.after)
        return f"The gap in {name} between {join_quoted(self.names)} {verb} ({old} to {new})."


@dataclass(frozen=True)
class AccuracyShift:
    """The change in accuracy of the groups on either side of a gap.

    Attributes:
        key: The accuracy metric, with the attribute.
        worse_served: The groups whose accuracy was below the mean of all users before the change.
        better_served: The other groups.
        groups: The groups' sizes and display names.
    """

    key: MetricKey
    worse_served: list[Move]
    better_served: list[Move]
    groups: GroupSizes

    @classmethod
    def from_results(
        cls,
        gap: MetricKey,
        before: Measurement,
        after: Measurement,
        groups: Mapping[str, GroupSizes],
    ) -> Self | None:
        """Return the shift behind `gap`, or None if that is not a gap in a tracked accuracy."""
        if not (gap.gap and (metric := find_metric_class(gap)) and is_accuracy(metric)):
            return None
        key, sizes = MetricKey(gap.name, gap.attribute, k=gap.k), groups[str(gap.attribute)]
        moves = [
            compute_move(part, before.tracks[part], after.tracks[part])
            for name in sizes.sizes
            if (part := replace(key, part=name)) in before.tracks and part in after.tracks
        ]
        if len({move.before for move in moves}) < 2:
            return None
        shift = cls(key, [], [], sizes)
        mean = shift._pool_moves(moves)[0]
        for move in sorted(moves, key=lambda move: -abs(move.after - move.before)):
            is_worse = shift._sign * move.before < mean
            (shift.worse_served if is_worse else shift.better_served).append(move)
        return shift

    @property
    def is_levelled_down(self) -> bool:
        """Whether the better-served groups lost more than the worse-served ones gained, and that
        gain's confidence interval includes a negligible share of the gap between the two sides."""
        worse, gain, gain_error = self._pool_moves(self.worse_served)
        better, better_gain, _ = self._pool_moves(self.better_served)
        min_gain = NEGLIGIBLE * (better - worse) + ndtri(1 - ALPHA / 2) * gain_error
        return bool(gain < min_gain and -better_gain > max(gain, 0))

    def describe(self) -> str:
        """Return a sentence with each group's accuracy before and after."""
        worse, better = (
            join_names([self._describe_move(move) for move in moves])
            for moves in (self.worse_served, self.better_served)
        )
        name = format_metric_label(replace(self.key, attribute=None))
        return f"In {name}, the worse-served {worse}; the better-served {better}."

    @property
    def _sign(self) -> int:
        return 1 if is_higher_better(MetricKey(self.key.name)) else -1

    def _pool_moves(self, moves: list[Move]) -> tuple[float, float, float]:
        """Return the size-weighted earlier accuracy of `moves`, its gain, and the gain's standard
        error. The sign of the first two is such that more is better."""
        sizes = np.array([self.groups.sizes[str(move.key.part)] for move in moves])
        weights = self._sign * sizes / sizes.sum()
        before, after = weights @ np.array([(move.before, move.after) for move in moves])
        errors = weights @ np.nan_to_num([move.errors for move in moves])
        return before, after - before, errors.std()

    def _describe_move(self, move: Move) -> str:
        name, (old, new) = (
            self.groups.get_label(move.key.part),
            format_amounts(move.before, move.after),
        )
        if move.p > ALPHA:
            return f"'{name}' had no significant change ({old} to {new})"
        return f"'{name}' {'lost' if move.loss > 0 else 'gained'} ({old} to {new})"
