"""`search_weight`, on trade-off curves that are given as formulas."""

import math
from types import SimpleNamespace

import pytest

from recbole_fair.postprocessing.selection_rule import SearchPoint, SearchSchedule
from recbole_fair.postprocessing.weight_search import search_weight
from recbole_fair.report.weight_search import build_search_notes, describe_choice


def create_mitigator(left, spent, group=lambda w: 0, loss=lambda w: 0, tolerance=0, null_mean=0):
    """Return a function from a weight to its point.

    Args:
        left, spent, group, loss: Functions of the weight, for the last fields of `SearchPoint`.
        tolerance: The share of the disparity that counts as the null mean.
        null_mean: As a share of the base model's metric.
    """

    def mitigate(weight):
        value = null_mean + (1 - null_mean) * left(weight)
        shares = max(left(weight), 0), value, spent(weight), group(weight), loss(weight)
        mitigate.weights.append(weight)
        return SearchPoint(weight, 0.8, value, null_mean, left(weight) <= tolerance, *shares)

    mitigate.weights, mitigate.tolerance = [], tolerance
    return mitigate


def run_search(mitigator, first=1, is_significant=True, approximation=None, **ladder):
    evaluator = SimpleNamespace(
        base=SearchPoint(0, 0.8, 1, 0, at_floor=not is_significant),
        disparity=SimpleNamespace(stops_at_null=mitigator.tolerance > 0),
        evaluate=lambda weight, point: point,
    )
    winners = [evaluator.base]
    result = search_weight(
        mitigator,
        evaluator,
        SearchSchedule(first, ratio=3, max_weights=8, **ladder),
        approximation=approximation,
        on_point=lambda point, is_best: winners.extend([point] * is_best),
    )
    # The trainer keeps one model, so the selection may never return to an earlier loser.
    assert approximation or result.best is winners[-1]
    return result


def decay(weight):
    return 1 / (1 + weight)


def saturate(weight):
    return weight / (1 + weight)


@pytest.mark.parametrize("first", [0.3, 1, 40])
def test_nearly_the_lowest_weight_at_the_null_mean_is_selected_from_any_start(first):
    result = run_search(create_mitigator(decay, lambda w: math.log1p(w) / 5, tolerance=0.1), first)
    assert 9 <= result.best.fair_weight < 12
    assert result.stop_reason == "floor"


def test_no_weight_is_evaluated_without_a_significant_disparity():
    mitigator = create_mitigator(decay, saturate)
    result = run_search(mitigator, is_significant=False)
    assert (result.best.fair_weight, result.stop_reason) == (0, "nothing_found")
    assert mitigator.weights == []


@pytest.mark.parametrize("full_cost", [1.3, 4, 30])
def test_budget_is_kept_and_mostly_used(full_cost):
    result = run_search(create_mitigator(decay, lambda w: full_cost * saturate(w) ** 2))
    assert 0.75 < result.best.allowance_spent <= 1
    assert result.stop_reason == "allowance"


def test_group_limit_stops_a_mitigation_that_is_cheap_overall():
    result = run_search(create_mitigator(decay, lambda w: saturate(w) / 10, group=lambda w: w / 5))
    assert 4.5 < result.best.fair_weight <= 5
    assert result.stop_reason == "group_limit"


@pytest.mark.parametrize(
    ("left", "loss", "expected_weight", "expected_reason"),
    [
        # The loss exceeds the share removed at every weight; only above 3; and only below 9.
        (lambda w: 1 - saturate(w) / 10, lambda w: saturate(w) / 6, 0, "cost_exceeds_gain"),
        (lambda w: 1 - saturate(w) / 5, lambda w: min(w / 40, 0.21), 3, "cost_exceeds_gain"),
        (lambda w: 0.95 if w < 9 else 0, lambda w: 0.1, 9, "floor"),
    ],
)
def test_accuracy_loss_never_exceeds_the_share_removed(
    left, loss, expected_weight, expected_reason
):
    result = run_search(create_mitigator(left, lambda w: loss(w) / 2, loss=loss))
    assert (result.best.fair_weight, result.stop_reason) == (expected_weight, expected_reason)


def test_accurate_approximation_is_verified_once():
    served, approximation = (create_mitigator(decay, lambda w: w / 5) for _ in range(2))
    result = run_search(served, approximation=approximation)
    assert served.weights == [result.best.fair_weight]
    assert 4.5 < result.best.fair_weight <= 5


@pytest.mark.parametrize("understatement", [1.1, 3, 20])
def test_budget_holds_for_what_is_served_if_the_approximation_understates_the_loss(understatement):
    served = create_mitigator(decay, lambda w: understatement * w / 5)
    result = run_search(served, approximation=create_mitigator(decay, lambda w: w / 5))
    assert result.best.fair_weight in served.weights
    assert 0.85 < understatement * result.best.fair_weight / 5 <= 1
    assert result.stop_reason == "allowance"


def test_search_stops_once_the_disparity_stops_falling():
    mitigator = create_mitigator(lambda w: max(decay(w), 0.25), lambda w: math.log1p(w) / 8)
    result = run_search(mitigator)
    assert (result.best.fair_weight, result.stop_reason) == (3, "no_gain")
    assert max(mitigator.weights) == 27


@pytest.mark.parametrize(("remainder", "max_weight"), [(0.05, 9), (0.03, 3), (0, 1)])
def test_fewer_weights_are_tried_if_little_disparity_is_left(remainder, max_weight):
    mitigator = create_mitigator(lambda w: remainder, lambda w: math.log1p(w) / 8)
    assert run_search(mitigator).best.fair_weight == 1
    assert max(mitigator.weights) == max_weight


def test_penalty_that_only_costs_accuracy_is_not_selected():
    result = run_search(create_mitigator(lambda _: 1, lambda w: saturate(w) / 2))
    assert result.best.fair_weight == 0


@pytest.mark.parametrize(("cost", "expected_weight"), [(0.05, 81), (0.99, 1)])
def test_search_passes_the_null_mean_only_while_that_is_cheap(cost, expected_weight):
    """The metric is 1 / (1 + weight), and its null mean is a half."""
    curves = (lambda w: 2 * decay(w) - 1), (lambda w: cost * saturate(w) ** 2)
    result = run_search(create_mitigator(*curves, null_mean=0.5))
    assert (result.best.fair_weight, result.stop_reason) == (expected_weight, "floor")


def describe_search(stopped_by, chosen=1, goal="floor", **entries):
    points = [{"fair_weight": w, "excess_left": left} for w, left in ((0, 1), (2, 0.6))]
    record = {"stopped_by": stopped_by, "chosen": chosen, "goal": goal, "points": points}
    record |= {"fairness_key": "delta_dp"} | entries
    return " ".join([describe_choice(record), *build_search_notes(record)])


def test_report_names_the_stop_reason():
    assert "default accuracy budget" in describe_search("allowance")
    assert "more than max_accuracy_loss" in describe_search("allowance", goal="budget")
    assert "max_group_loss" in describe_search("group_limit")
    assert "larger share of accuracy" in describe_search("cost_exceeds_gain")
    assert "no statistically significant Delta-DP" in describe_search("nothing_found", chosen=0)
    assert "left as it is" in describe_search("allowance", chosen=0)
    assert "statistically significant" not in describe_search("allowance", chosen=0)


def test_known_groups_are_advised_only_if_they_would_remove_more():
    better, worse = ({"excess_left": left, "allowance_spent": 0.5} for left in (0.1, 0.59))
    advice = describe_search("allowance", with_known_groups=better)
    assert "remove 90% of the disparity on validation data, not 40%" in advice
    assert "use_known_groups" not in describe_search("allowance", with_known_groups=worse)
