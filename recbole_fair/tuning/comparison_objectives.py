"""The two metrics by which a comparison ranks the runs of every row, and its selection rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recbole_fair.config.settings import Settings
from recbole_fair.errors import InputError
from recbole_fair.measure.catalogue import is_higher_better, resolve_metric_name, select_run_metrics
from recbole_fair.measure.figures import MetricKey
from recbole_fair.training.selection import figure

_ACCURACY = {"click": "auc", "rating": "rmse", "ranking": "ndcg"}
_FAIRNESS = {"click": "cgf_dp_std", "rating": "probe", "ranking": "dp"}
# Accuracy, and a metric that is lower when fairer.
Pair = tuple[float, float]


def get_minimized_metric(fair_metric: str) -> str:
    """Return the name of the metric that computes `fair_metric`, which must be lower if fairer."""
    name = resolve_metric_name("fair_metric", fair_metric)
    if is_higher_better(fair_metric):
        raise InputError(f"fair_metric must be lower when fairer. {fair_metric} is not.")
    return name


@dataclass(frozen=True)
class ComparisonObjectives:
    """The flat keys of an `accuracy` metric and a `fairness` metric."""

    accuracy: str
    fairness: str

    @classmethod
    def from_settings(cls, settings: Settings, fair_metric: str | None) -> ComparisonObjectives:
        """Return the objectives for the task in `settings`. `fair_metric` overrides the default."""
        cutoff = f"@{10 if 10 in settings.topk else settings.topk[-1]}"
        suffix = cutoff if settings.task == "ranking" else ""
        if fair_metric is not None:
            get_minimized_metric(fair_metric)
        if fair_metric in ("dp", "eo"):
            fair_metric += cutoff
        return cls(
            _ACCURACY[settings.task] + suffix, fair_metric or _FAIRNESS[settings.task] + suffix
        )

    @property
    def valid_fairness(self) -> str:
        """The fairness key for validation.

        The probe reads hidden users' groups, so quick_probe replaces it.
        """
        return (
            f"quick_{self.fairness}"
            if MetricKey.parse(self.fairness)[0].name == "probe"
            else self.fairness
        )

    @property
    def metrics(self) -> list[str]:
        """The metrics that a run must measure for both objectives."""
        keys = self.accuracy, self.fairness, self.valid_fairness
        return list(dict.fromkeys(resolve_metric_name("fair_metric", key) for key in keys))

    def check_is_measured(self, settings: Settings) -> None:
        """Raise `InputError` unless `settings` measure fairness on validation and test rows."""
        for key, is_test in ((self.valid_fairness, False), (self.fairness, True)):
            measured = _list_measured_metrics(self.metrics, settings, is_test)
            if (
                resolve_metric_name("fair_metric", key) not in measured
                or MetricKey.parse(key)[0].hidden
            ):
                raise InputError(
                    f"fair_metric={self.fairness} is not measured on both validation and test "
                    f"rows. Choose another, such as {_FAIRNESS[settings.task]}."
                )

    @property
    def accuracy_key(self) -> MetricKey:
        return MetricKey.parse(self.accuracy)[0]

    def list_missing_metrics(self, settings: Settings) -> list[str]:
        """Return the objectives' metrics that a run with `settings` would not measure."""
        missing = {
            name
            for is_test in (False, True)
            for name in _list_measured_metrics(self.metrics, settings, is_test)
            - _list_measured_metrics(settings.metrics, settings, is_test)
        }
        return [name for name in self.metrics if name in missing]

    def extract_pair(self, metrics: Mapping[str, float | None]) -> Pair:
        """Return both objectives from validation `metrics`.

        Attributes are averaged, and undefined fairness is the worst.
        """
        defined = {key: math.nan if value is None else value for key, value in metrics.items()}
        fairness = figure(defined, self.valid_fairness)
        return figure(defined, self.accuracy), math.inf if math.isnan(fairness) else fairness

    def compute_loss(self, accuracy: float, base_accuracy: float) -> float:
        """Return the loss of `accuracy` as a fraction of `base_accuracy`."""
        difference = (
            base_accuracy - accuracy
            if is_higher_better(self.accuracy)
            else accuracy - base_accuracy
        )
        return difference / (abs(base_accuracy) or 1)

    def select_most_accurate(self, pairs: Sequence[Pair]) -> int:
        """Return the index of the most accurate of `pairs`."""
        return min(
            range(len(pairs)), key=lambda index: self.compute_loss(pairs[index][0], pairs[0][0])
        )

    def select_fairest(self, pairs: Sequence[Pair], base_accuracy: float, max_loss: float) -> int:
        """Return the index of the fairest of `pairs` whose loss is at most `max_loss`.

        If there is none, return that of the most accurate.
        """
        losses = [self.compute_loss(accuracy, base_accuracy) for accuracy, _ in pairs]
        feasible = [index for index, loss in enumerate(losses) if loss <= max_loss]
        if not feasible:
            return self.select_most_accurate(pairs)
        return min(feasible, key=lambda index: (pairs[index][1], losses[index]))


def _list_measured_metrics(names: Sequence[str], settings: Settings, is_test: bool) -> set[str]:
    metrics = select_run_metrics(names, settings.task, settings, is_test)
    return {metric.figure_name() for metric in metrics}
