"""The selection rule for `fair_weight=auto`, shared by trained and post-processing methods.

The rule selects a weight that reaches the null mean, or else the fairest feasible one. It takes the
points in order of evaluation, the base model first. A new point either wins or leaves the selection
unchanged, so only one model has to be kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

# Against a point other than the base model, a point wins only if it removes this share of the
# disparity for each whole accuracy budget that it uses.
_MIN_GAIN_PER_BUDGET = 0.1
# Bisection ends once the utilisations at the ends of the bracket differ by less than this.
_BISECTION_TOLERANCE = 0.04
# The stop reasons for which a fairer weight exists, and costs too much accuracy.
LIMIT_REASONS = ("allowance", "group_limit", "cost_exceeds_gain")


@dataclass(frozen=True)
class SearchSchedule:
    """The search schedule: geometrically rising weights, then bisection.

    Attributes:
        first: The first weight.
        ratio: The factor between consecutive weights.
        max_weights: The maximum number of rising weights.
        epochs: For a trained method, the epochs at each weight. By default a quarter of the stage's
            epochs, and at most 3 if each is a full pass over the rows.
        first_epochs: The epochs at the first weight, by default `epochs`.
        max_bisections: The maximum number of bisection steps.
        min_gain: A point wins only if it removes more than this share of the disparity.
    """

    first: float = 1.0
    ratio: float = 3.0
    max_weights: int = 8
    epochs: int | None = None
    first_epochs: int | None = None
    max_bisections: int = 5
    min_gain: float = 0.02


@dataclass(frozen=True)
class SearchPoint:
    """The validation metrics at one weight. The field names are keys of result.json.

    Attributes:
        fair_weight: The weight. 0 is the base model.
        accuracy: The value of the accuracy metric.
        fairness: The value of the fairness metric.
        floor: Its null mean.
        at_floor: Whether the remaining disparity is not significant, or within the tolerance.
        excess_left: The disparity above the null mean, as a share of the base model's.
        figure_left: The fairness metric, as a share of the base model's.
        allowance_spent: The accuracy loss, as a share of the budget.
        group_limit_spent: The largest loss of any group, as a share of `max_group_loss`.
        accuracy_loss: The accuracy loss, as a share of the base model's accuracy.
    """

    fair_weight: float
    accuracy: float
    fairness: float
    floor: float
    at_floor: bool
    excess_left: float = 1.0
    figure_left: float = 1.0
    allowance_spent: float = 0.0
    group_limit_spent: float = 0.0
    accuracy_loss: float = 0.0

    @property
    def utilisation(self) -> float:
        """The utilisation of the tighter limit. Above 1, that limit is exceeded."""
        return max(self.allowance_spent, self.group_limit_spent)

    @property
    def is_feasible(self) -> bool:
        """Whether the limits hold, and the accuracy loss is at most the disparity removed."""
        return self.utilisation <= 1 and self.accuracy_loss <= 1 - self.excess_left


@dataclass(frozen=True)
class SelectionRule:
    """Selects among evaluated points, and proposes the next weight.

    Attributes:
        ladder: The search schedule.
        stops_at_null: Whether to bisect for the lowest weight that reaches the null mean. If false,
            the search continues while each step removes a larger share of the metric than it uses
            of the budget, so that a noisy test cannot end it early.
    """

    ladder: SearchSchedule
    stops_at_null: bool

    def select_index(self, points: Sequence[SearchPoint]) -> int:
        """Return the index of the best feasible one of `points`, or 0 for the base model."""
        best_index = 0
        for index, point in enumerate(points):
            if point.is_feasible and self._is_better(point, points[best_index]):
                best_index = index
        return best_index

    def propose_weight(self, points: Sequence[SearchPoint]) -> float | None:
        """Return the next weight to evaluate after `points`, or None if the search is complete."""
        ladder, base, best = self.ladder, points[0], points[self.select_index(points)]
        if base.at_floor:
            return None
        ascending = sort_by_weight(points)
        for lower, upper in pairwise(ascending):
            if upper.utilisation > 1 or (upper.at_floor and self.stops_at_null):
                bisection_count = len(points) - 1 - points.index(ascending[-1])
                if (
                    lower.at_floor
                    or ascending.index(lower) > ascending.index(best) + 1
                    or bisection_count >= ladder.max_bisections
                    or upper.utilisation - lower.utilisation < _BISECTION_TOLERANCE
                ):
                    return None
                if lower is base:
                    divisor = min(max(ladder.ratio, upper.utilisation), ladder.ratio**2)
                    return upper.fair_weight / divisor
                return (lower.fair_weight * upper.fair_weight) ** 0.5
        stalled_count = len(ascending) - 1 - ascending.index(best)
        if len(points) > ladder.max_weights or (
            best is not base and stalled_count >= self._count_further_points(best)
        ):
            return None
        return ascending[-1].fair_weight * ladder.ratio or ladder.first

    def get_stop_reason(self, points: Sequence[SearchPoint]) -> str:
        """Return why no higher weight was selected: `stopped_by` in result.json."""
        best, ascending = points[self.select_index(points)], sort_by_weight(points)
        if best.at_floor:
            return "floor" if best.fair_weight else "nothing_found"
        higher = ascending[ascending.index(best) + 1 :]
        for point in higher:
            if point.excess_left < best.excess_left and point.utilisation > 1:
                return "allowance" if point.allowance_spent > 1 else "group_limit"
            if (
                not point.is_feasible
                and best.excess_left - point.excess_left > self.ladder.min_gain
            ):
                return "cost_exceeds_gain"
        return "no_gain" if higher else "ladder"

    def _count_further_points(self, best: SearchPoint) -> int:
        """Return how many higher weights may lose to `best` before the search ends."""
        min_gain = self.ladder.min_gain
        if best.at_floor:
            # Under `min_gain`, no point can win.
            return int(best.figure_left > min_gain)
        # With little left, a point would have to remove most of it to win.
        return 1 if best.excess_left <= 2 * min_gain else 2

    def _is_better(self, point: SearchPoint, best: SearchPoint) -> bool:
        cost, min_gain = point.allowance_spent - best.allowance_spent, self.ladder.min_gain
        if not best.at_floor:
            required_gain = max(_MIN_GAIN_PER_BUDGET * cost if best.fair_weight else 0, min_gain)
            return point.at_floor or best.excess_left - point.excess_left > required_gain
        if self.stops_at_null:
            return point.at_floor and point.fair_weight < best.fair_weight
        return point.at_floor and best.figure_left - point.figure_left > max(cost, min_gain)


def sort_by_weight(points: Sequence[SearchPoint]) -> list[SearchPoint]:
    return sorted(points, key=lambda point: point.fair_weight)
