"""The accuracy that a mitigation loses on validation data, relative to the limits on that loss."""

from dataclasses import dataclass

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.catalogue import find_accuracy_key, find_metric_class, lookup_metric
from recbole_fair.measure.engine import measure
from recbole_fair.measure.evidence import Evidence
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Metric
from recbole_fair.metrics.comparison import GroupComparison

# The default budget: half of the lead over the baseline, or 1% of the accuracy if that is more.
_DEFAULT_LEAD_SHARE, _MIN_DEFAULT_BUDGET = 0.5, 0.01
# A measured loss is raised towards the expected loss by at most this many standard errors.
_MAX_OPTIMISM_CORRECTION = 3
_EPSILON = 1e-12


@dataclass(frozen=True)
class AccuracyBudget:
    """The limits on the loss of accuracy.

    Attributes:
        key: The accuracy metric.
        bigger_is_better: Its direction.
        max_accuracy_loss: The overall limit, as a share of the metric. None selects the default.
        max_group_loss: The limit for each group, as a share of that group's value.
    """

    key: MetricKey
    bigger_is_better: bool
    max_accuracy_loss: float | None
    max_group_loss: float


@dataclass(frozen=True)
class AccuracyLoss:
    """A mitigation's accuracy. The losses include a margin for sampling noise.

    Attributes:
        accuracy: The value of the accuracy metric.
        relative_loss: The loss as a share of the base model's accuracy.
        budget_utilisation: The loss as a share of the budget.
        group_limit_utilisation: The largest loss of any group, as a share of `max_group_loss`.
    """

    accuracy: float
    relative_loss: float
    budget_utilisation: float
    group_limit_utilisation: float


class AccuracyEvaluator:
    """Measures losses against the base model. A sample is weighted by `Evidence.user_weights`.

    Args:
        base: The base model's validation data.
        baseline: The baseline predictor's, on the same rows.
        budget: The limits.
        metrics: Metrics that give `budget.key`, and an accuracy for each user.
        options: The options of those metrics.
    """

    def __init__(
        self,
        base: Evidence,
        baseline: Evidence,
        budget: AccuracyBudget,
        metrics: list[type[Metric]],
        options: MeasuringOptions,
    ) -> None:
        self.budget, self._metrics, self._options = budget, metrics, options
        self._base_rows, self._attributes = base.rows, base.attributes
        self._base, self._sign = self._measure(base), 1 if budget.bigger_is_better else -1
        self.base_accuracy = self._base.figures.value(budget.key)
        # A RecBole built-in metric has no value for each user.
        self._user_key = budget.key
        if budget.key not in self._base.per_user:
            self._user_key = find_accuracy_key(self._base.per_user, base.task) or budget.key
        if budget.max_accuracy_loss is None:
            owners = [metric for metric in metrics if metric is find_metric_class(budget.key)]
            values = measure(baseline, owners, options, per_group=False).figures
            lead = self._sign * (self.base_accuracy - values.value(budget.key))
            minimum = _MIN_DEFAULT_BUDGET * self.base_accuracy
            # The budget, in the metric's own units.
            self.max_loss = float(np.fmax(_DEFAULT_LEAD_SHARE * lead, minimum))
        else:
            self.max_loss = budget.max_accuracy_loss * abs(self.base_accuracy)

    def evaluate(self, evidence: Evidence) -> AccuracyLoss:
        """Return the loss of the mitigated model whose validation data is `evidence`."""
        measurement, scale = self._measure(evidence), max(abs(self.base_accuracy), _EPSILON)
        accuracy = measurement.figures.value(self.budget.key)
        all_users = np.zeros(evidence.n_users, int)
        (overall_loss,), (overall_error,), _ = self._compute_group_losses(measurement, all_users, 1)
        loss, error = self._sign * (self.base_accuracy - accuracy), overall_error * scale
        # With few validation labels, the measured loss can be far too low by chance.
        optimism = self._compute_expected_loss(evidence) - loss
        optimism = np.clip(optimism, 0, _MAX_OPTIMISM_CORRECTION * error)
        is_default = self.budget.max_accuracy_loss is None
        loss += np.fmax(optimism, _compute_margin(error, self.max_loss) * is_default)
        max_group_loss, limit = 0.0, max(self.budget.max_group_loss, _EPSILON)
        for groups in self._attributes.values():
            losses, errors, sizes = self._compute_group_losses(
                measurement, groups.codes, len(groups.names)
            )
            # The maximum of many small groups' losses is mostly noise. So each is shrunk towards
            # the overall loss, the more the larger its standard error is relative to the limit.
            shrinkage = 1 / (1 + (2 * errors / limit) ** 2)
            is_counted = (sizes >= self._options.small_group_size) & np.isfinite(losses)
            losses = overall_loss + shrinkage * (losses - overall_loss)
            losses += _compute_margin(errors, limit)
            max_group_loss = losses[is_counted].max(initial=max_group_loss)
        shares = loss / scale, loss / max(self.max_loss, _EPSILON), max_group_loss / limit
        return AccuracyLoss(accuracy, *map(float, shares))

    def _compute_expected_loss(self, evidence: Evidence) -> float:
        """Return the loss of AUC if the base model is calibrated, or NaN for any other metric."""
        if self.budget.key != MetricKey("auc") or self._base_rows is None or evidence.rows is None:
            return np.nan
        probabilities = self._base_rows.scores
        before = compute_expected_auc(probabilities, probabilities)
        after = compute_expected_auc(evidence.rows.scores, probabilities)
        return (self.base_accuracy - 0.5) * (before - after) / max(before - 0.5, _EPSILON)

    def _measure(self, evidence: Evidence) -> Measurement:
        return measure(evidence, self._metrics, self._options, per_group=False)

    def _compute_group_losses(
        self, measurement: Measurement, codes: np.ndarray, group_count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each group's relative loss, the paired standard error of that, and its size."""
        key = self._user_key
        before = GroupComparison(self._base.per_user[key], codes, group_count)
        after = GroupComparison(measurement.per_user[key], codes, group_count)
        differences = np.nan_to_num(after.influence() - before.influence())[before.users]
        errors = np.sqrt(np.bincount(before.groups, differences**2, group_count))
        sign = 1 if lookup_metric(key.name).bigger_is_better else -1
        scales = np.where(before.values == 0, np.nan, np.abs(before.values))
        return sign * (before.values - after.values) / scales, errors / scales, before.sizes


def compute_expected_auc(scores: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the AUC of `scores` if each row is positive with the weight in `probabilities`."""
    _, ranks = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(ranks, probabilities), np.bincount(ranks, 1 - probabilities)
    concordant = positives @ (negatives.cumsum() - negatives / 2)
    return float(concordant / (positives.sum() * negatives.sum()))


def _compute_margin(standard_error: np.ndarray, limit: float) -> np.ndarray:
    """Return the safety margin of a loss. Without the cap, small data would allow no mitigation."""
    return np.fmin(standard_error / 2, limit / 4)
