"""The accuracy loss and the remaining disparity, on synthetic validation data."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from recbole_fair.config.layers import resolve
from recbole_fair.data.groups import Groups
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.evidence import Catalogue, Evidence, ScoredRows
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.postprocessing.accuracy_loss import (
    AccuracyBudget,
    AccuracyEvaluator,
    compute_expected_auc,
)
from recbole_fair.postprocessing.excess import Excess

OPTIONS = resolve({"model": "PMF", "dataset": "tiny", "task": "rating", "score_threshold": 0})


def create_evidence(scores, codes):
    """Return one row for each user, whose target is 0."""
    users = np.arange(len(codes))
    rows = ScoredRows(RowsByUser(users, len(users)), np.asarray(scores, float), 0.0 * users)
    groups = {"kind": Groups(list("abcdefgh"[: codes.max() + 1]), codes)}
    return Evidence(
        "rating", groups, users < 0, Catalogue(users, None), {}, is_test=False, rows=rows
    )


def create_rmse_evaluator(codes, baseline_rmse, max_accuracy_loss=None, user_weights=None):
    """Return an evaluator for a base model whose RMSE is 1."""
    base, baseline = (
        replace(create_evidence(np.full(len(codes), rmse), codes), user_weights=user_weights)
        for rmse in (1, baseline_rmse)
    )
    budget = AccuracyBudget(MetricKey("rmse"), False, max_accuracy_loss, 0.2)
    return AccuracyEvaluator(base, baseline, budget, [lookup_metric("rmse")], OPTIONS)


def create_disparity_evaluator(scores, codes, name="delta_dp", metric="delta_dp"):
    return Excess(create_evidence(scores, codes), lookup_metric(metric), MetricKey(name), OPTIONS)


@pytest.mark.parametrize(
    ("baseline_rmse", "max_accuracy_loss", "expected_budget"),
    [(1.2, None, 0.1), (1.01, None, 0.01), (0.9, None, 0.01), (1.2, 0.3, 0.3)],
)
def test_budget_is_half_of_the_lead_or_one_percent_or_user_specified(
    baseline_rmse, max_accuracy_loss, expected_budget
):
    codes = np.arange(100) % 2
    evaluator = create_rmse_evaluator(codes, baseline_rmse, max_accuracy_loss)
    loss = evaluator.evaluate(create_evidence(np.full(100, 1.05), codes))
    assert loss.relative_loss == pytest.approx(0.05)
    assert loss.budget_utilisation == pytest.approx(0.05 / expected_budget)
    assert loss.group_limit_utilisation == pytest.approx(0.25)


def test_loss_of_a_stratified_sample_is_weighted_to_the_population():
    codes = np.arange(200) % 2
    weights = np.where(codes, 1.0, 9.0)
    evidence = replace(create_evidence(np.where(codes, 2, 1), codes), user_weights=weights)
    loss = create_rmse_evaluator(codes, 3, 0.5, weights).evaluate(evidence)
    assert loss.relative_loss == pytest.approx((0.9 * 1 + 0.1 * 4) ** 0.5 - 1)


def test_small_group_loss_counts_unless_it_is_noise():
    codes, utilisations = (np.arange(1000) < 50).astype(int), []
    for errors in (np.full(50, 1.3), np.where(np.arange(50) < 2, 4.272, 1)):
        assert np.mean(errors**2) ** 0.5 == pytest.approx(1.3, abs=1e-3)
        evidence = create_evidence([*errors, *np.ones(950)], codes)
        loss = create_rmse_evaluator(codes, 2).evaluate(evidence)
        utilisations.append(loss.group_limit_utilisation)
    assert utilisations[0] == pytest.approx(1.5)
    assert utilisations[1] < 1


def test_expected_auc_weights_each_row_as_positive_and_as_negative():
    probabilities, scores = np.random.default_rng(0).random((2, 50)).round(1)
    weights = np.append(probabilities, 1 - probabilities)
    expected = roc_auc_score(np.arange(100) < 50, np.tile(scores, 2), sample_weight=weights)
    assert compute_expected_auc(scores, probabilities) == pytest.approx(expected)


def test_optimism_correction_covers_noise_in_validation_labels():
    rng, users = np.random.default_rng(0), np.arange(800)
    probabilities = rng.uniform(0.3, 0.7, 800)
    adjusted = (probabilities + rng.normal(0, 0.07, 800)).clip(0, 1)
    true_aucs = [
        compute_expected_auc(scores, probabilities) for scores in (probabilities, adjusted)
    ]
    true_loss, budget = true_aucs[0] - true_aucs[1], AccuracyBudget(MetricKey("auc"), True, 0.01, 1)
    measured, corrected = [], []
    for labels in (rng.random((60, 800)) < probabilities).astype(float):
        base, mitigated = (
            replace(
                create_evidence(probabilities, users % 2),
                task="click",
                rows=ScoredRows(RowsByUser(users, 800), scores, labels),
            )
            for scores in (probabilities, adjusted)
        )
        evaluator = AccuracyEvaluator(base, base, budget, [lookup_metric("auc")], OPTIONS)
        loss = evaluator.evaluate(mitigated)
        measured.append(evaluator.base_accuracy - loss.accuracy)
        corrected.append(loss.budget_utilisation * evaluator.max_loss)
    assert min(measured) < 0.2 * true_loss < 0.6 * true_loss < min(corrected)
    assert np.mean(corrected) < 1.4 * true_loss


def test_search_starts_on_about_one_fair_model_in_twenty():
    rng, codes = np.random.default_rng(0), np.arange(300) % 3
    evaluators = [create_disparity_evaluator(rng.normal(size=300), codes) for _ in range(200)]
    assert 2 <= sum(not evaluator.base.at_floor for evaluator in evaluators) <= 18


@pytest.mark.parametrize(
    ("name", "metric"), [("delta_dp", "delta_dp"), ("selection_ratio", "selection_rate")]
)
def test_halving_a_gap_leaves_half_of_the_disparity_in_either_metric_direction(name, metric):
    noise, codes = np.random.default_rng(0).normal(size=8000), np.arange(8000) % 2
    evaluator = create_disparity_evaluator(noise + 0.4 * codes, codes, name, metric)
    halved, closed, doubled = (
        evaluator.of(create_evidence(noise + gap * codes, codes)) for gap in (0.2, 0, 0.8)
    )
    assert halved.of_excess == pytest.approx(0.5, abs=0.12)
    assert closed.of_excess < 0.1 < 1.3 < doubled.of_excess
    assert not evaluator.base.at_floor and not halved.at_floor


def test_noise_of_small_groups_does_not_hide_a_closed_gap_between_large_ones():
    codes = np.concatenate([np.arange(8000) % 2, 2 + np.arange(210) % 6])
    noise = np.random.default_rng(1).normal(size=len(codes))
    evaluator = create_disparity_evaluator(noise + 0.15 * (codes == 1), codes)
    remaining = evaluator.of(create_evidence(noise, codes))
    assert remaining.at_floor
    assert remaining.of_excess < 0.1


def test_search_corrects_for_the_attribute_count():
    rng, false_positives = np.random.default_rng(0), 0
    for _ in range(40):
        attributes = {f"a{n}": Groups(["x", "y"], rng.integers(2, size=200)) for n in range(8)}
        evidence = create_evidence(rng.normal(size=200), np.arange(200) % 2)
        evidence = replace(evidence, attributes=attributes)
        base = Excess(evidence, lookup_metric("delta_dp"), MetricKey("delta_dp"), OPTIONS).base
        false_positives += not base.at_floor
    # Without the correction, 13 would be expected.
    assert false_positives <= 5
