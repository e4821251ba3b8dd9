"""The baseline's accuracy, and the verdicts on a model that is constant or no better."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.catalogue import (
    find_accuracy_key,
    format_metric_label,
    is_accuracy,
    is_higher_better,
)
from recbole_fair.measure.declared.score_gaps import SCORE_SD
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import Evidence, Lists, ScoredRows
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Metric
from recbole_fair.measure.verdicts import Verdict
from recbole_fair.measure.wording import format_amount
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.trivial import fit_user_and_item_means

_MIN_PROBABILITY = 1e-3
_CONSEQUENCE = "so its small gaps do not show that it is fair. Improve its accuracy first."


@dataclass(frozen=True)
class Baseline:
    figures: MetricValues
    # These verdicts are listed before all others.
    verdicts: list[Verdict]


def compare_with_baseline(
    evidence: Evidence,
    measurement: Measurement,
    metrics: Iterable[type[Metric]],
    options: MeasuringOptions,
    popular: Lists | None,
) -> Baseline:
    """`popular` has the most-popular lists for the same users."""
    baseline_data = replace(evidence, rows=predict_baseline_rows(evidence), lists=popular)
    baseline_metrics = measure(
        baseline_data, filter(is_accuracy, metrics), options, per_group=False
    ).figures
    if constant := _check_constant_output(evidence, measurement):
        return Baseline(baseline_metrics, [constant])
    key = find_accuracy_key(baseline_metrics, evidence.task)
    if key is None or key not in measurement.figures:
        return Baseline(baseline_metrics, [])
    model_value, baseline_value = measurement.figures.value(key), baseline_metrics.value(key)
    lead = model_value - baseline_value if is_higher_better(key) else baseline_value - model_value
    predictor = "the mean"
    if key.k is not None:
        predictor = "recommending the most popular items"
    elif baseline_data.rows and not baseline_data.rows.are_constant:
        predictor = "user and item means"
    elif key.name == "auc":
        # Random scores get an AUC over 0.5 half of the time, so its interval must clear 0.5.
        everyone = np.zeros(evidence.n_users, dtype=int)
        estimate = GroupComparison(measurement.per_user[key], everyone, 1).estimates()[0]
        lead = estimate.low - baseline_value
        predictor = "guessing"
    if not lead <= 0:
        return Baseline(baseline_metrics, [])
    text = (
        f"This model is no better than {predictor} ({format_metric_label(key)} "
        f"{format_amount(model_value)} against {format_amount(baseline_value)}). A model that has "
        "learnt little has small gaps without being fair."
    )
    return Baseline(baseline_metrics, [Verdict(key, "not_found", None, text)])


def predict_baseline_rows(evidence: Evidence) -> ScoredRows | None:
    rows, history = evidence.rows, evidence.history
    if rows is None or rows.targets is None:
        return None
    scores = np.full(len(rows.scores), rows.targets.mean())
    if history and history.targets is not None and rows.items is not None:
        shape = evidence.n_users, len(evidence.catalogue.names)
        owners = history.by_user.owners
        of_users, of_items = fit_user_and_item_means(owners, history.items, history.targets, shape)
        scores = of_users[rows.users] + of_items[rows.items]
    low, high = (_MIN_PROBABILITY, 1 - _MIN_PROBABILITY) if rows.scale is None else rows.scale
    return replace(rows, scores=scores.clip(low, high), supposed={})


def _check_constant_output(evidence: Evidence, measurement: Measurement) -> Verdict | None:
    rows, lists = evidence.rows, evidence.lists
    if rows and len(rows.scores) > 1 and rows.are_constant and SCORE_SD in measurement.figures:
        text = f"The scores are constant: every row gets {rows.scores[0]:.3g}, {_CONSEQUENCE}"
        return Verdict(SCORE_SD, "found", None, text)
    shown: list[MetricKey] = [
        key for key in measurement.figures if key.name in ("coverage", "distinct_items")
    ]
    if lists and shown and len(lists.users) > 1 and (lists.items == lists.items[0]).all():
        text = f"The lists are constant: every user gets the same one, {_CONSEQUENCE}"
        return Verdict(shown[0], "found", None, text)
    return None
