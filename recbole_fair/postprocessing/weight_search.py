"""The weight search of `fair_weight=auto`. It reads no test row and no hidden user's group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from recbole_fair.errors import Diverged
from recbole_fair.measure.evidence import Evidence
from recbole_fair.postprocessing.accuracy_loss import AccuracyEvaluator, AccuracyLoss
from recbole_fair.postprocessing.excess import (
    Excess,
    JointExcess,
    RemainingDisparity,
    TestedMetric,
)
from recbole_fair.postprocessing.exposure_disparity import ExposureDisparity
from recbole_fair.postprocessing.selection_rule import (
    SearchPoint,
    SearchSchedule,
    SelectionRule,
    sort_by_weight,
)


@dataclass(frozen=True)
class ValidationEvidence:
    """A recommender's output on validation data.

    Attributes:
        accuracy: The data on which accuracy is measured.
        fairness: That for the disparity. It needs no labels, so it may cover more users.
        custom_metric: The method's own fairness metric, which replaces `valid_fair_metric`.
    """

    accuracy: Evidence
    fairness: Evidence
    custom_metric: TestedMetric | None = None


# Fits a mitigation at the given `fair_weight`, and returns its output on validation data.
type Mitigator = Callable[[float], ValidationEvidence]


@dataclass(frozen=True)
class ValidationEvaluator:
    """Measures a mitigation's accuracy loss and remaining disparity, against the base model."""

    accuracy: AccuracyEvaluator
    disparity: Excess | ExposureDisparity | JointExcess

    @property
    def base(self) -> SearchPoint:
        """The base model's point."""
        no_loss = AccuracyLoss(self.accuracy.base_accuracy, 0.0, 0.0, 0.0)
        return _create_point(0.0, no_loss, self.disparity.base)

    def evaluate(self, fair_weight: float, evidence: ValidationEvidence) -> SearchPoint:
        """Return the point of the mitigation at `fair_weight`, whose output is `evidence`."""
        loss = self.accuracy.evaluate(evidence.accuracy)
        remaining = self.disparity.of(evidence.fairness, evidence.custom_metric)
        return _create_point(fair_weight, loss, remaining)


@dataclass(frozen=True)
class WeightSearchResult:
    """The result of `search_weight`.

    Attributes:
        evaluator: The evaluator of the points.
        points: All evaluated points, by ascending weight.
        best: The selected one.
        stop_reason: Why no higher weight was selected.
        diverged_at: The weight at which training diverged, if it did.
    """

    evaluator: ValidationEvaluator
    points: list[SearchPoint]
    best: SearchPoint
    stop_reason: str
    diverged_at: float | None = None

    def to_record(self) -> dict[str, Any]:
        """Return the `strength` of result.json."""
        accuracy = self.evaluator.accuracy
        record = {
            "goal": "floor" if accuracy.budget.max_accuracy_loss is None else "budget",
            "accuracy_key": str(accuracy.budget.key),
            "fairness_key": str(self.evaluator.disparity.tested_key),
            "allowance": accuracy.max_loss,
            "max_group_loss": accuracy.budget.max_group_loss,
            "stopped_by": self.stop_reason,
            "reached": self.best.at_floor,
            "chosen": self.points.index(self.best),
            "points": list(map(asdict, self.points)),
        }
        return record if self.diverged_at is None else record | {"diverged_at": self.diverged_at}


def search_weight(
    mitigator: Mitigator,
    evaluator: ValidationEvaluator,
    ladder: SearchSchedule,
    *,
    approximation: Mitigator | None = None,
    initial_points: Sequence[SearchPoint] = (),
    on_point: Callable[[SearchPoint, bool], None] | None = None,
) -> WeightSearchResult:
    """Select a `fair_weight` by `SelectionRule`.

    Args:
        mitigator: Returns exactly what would be served at a weight.
        evaluator: Measures that output.
        ladder: The weights to try.
        approximation: A faster substitute for `mitigator`, used to explore. The selected weight is
            always evaluated by `mitigator`. If that is infeasible, the approximation is abandoned.
        initial_points: The points of an interrupted search, the base model first.
        on_point: Called with each new point, and with whether it is the best so far.

    Raises:
        Diverged: If training diverges at the first weight.
    """
    rule = SelectionRule(ladder, evaluator.disparity.stops_at_null)
    points, diverged_at = list(initial_points) or [evaluator.base], None
    approximate_weights: set[float] = set()
    while True:
        weight, best_index = rule.propose_weight(points), rule.select_index(points)
        best_weight = points[best_index].fair_weight
        if best_weight in approximate_weights and (weight is None or approximation is None):
            approximate_weights.remove(best_weight)
            points[best_index] = evaluator.evaluate(best_weight, mitigator(best_weight))
            if not points[best_index].is_feasible:
                # Bisection restarts below this weight.
                approximation = None
                outdated = {other for other in approximate_weights if other > best_weight}
                points = [p for p in sort_by_weight(points) if p.fair_weight not in outdated]
                approximate_weights -= outdated
            continue
        if weight is None:
            break
        try:
            points.append(evaluator.evaluate(weight, (approximation or mitigator)(weight)))
        except Diverged:
            # Unless a lower weight has worked, the weight is not the cause.
            if len(points) < 2 or approximate_weights:
                raise
            diverged_at = weight
            break
        if approximation:
            approximate_weights.add(weight)
        if on_point:
            on_point(points[-1], rule.select_index(points) == len(points) - 1)
    best, stop_reason = points[rule.select_index(points)], rule.get_stop_reason(points)
    return WeightSearchResult(evaluator, sort_by_weight(points), best, stop_reason, diverged_at)


def compare_known_groups(
    result: WeightSearchResult, search_known_groups: Callable[[], WeightSearchResult]
) -> dict[str, Any]:
    """Return `with_known_groups` of result.json, if accuracy loss stopped the search in `result`.

    It is the point that `search_known_groups` reaches with true groups in place of predicted ones.
    """
    if result.stop_reason not in ("allowance", "group_limit"):
        return {}
    return {"with_known_groups": asdict(search_known_groups().best)}


def get_selected_weight(record: Mapping[str, Any]) -> float:
    """Return the selected weight in `record`, the `strength` of result.json."""
    return record["points"][record["chosen"]]["fair_weight"]


def _create_point(
    fair_weight: float, loss: AccuracyLoss, remaining: RemainingDisparity
) -> SearchPoint:
    return SearchPoint(
        fair_weight,
        loss.accuracy,
        remaining.value,
        remaining.floor,
        remaining.at_floor,
        remaining.of_excess,
        remaining.of_figure,
        loss.budget_utilisation,
        loss.group_limit_utilisation,
        loss.relative_loss,
    )
