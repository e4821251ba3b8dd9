"""Rates of the yes-or-no decisions that comparing scores with `score_threshold` gives."""

from typing import ClassVar

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.advice import Remedy
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Scope
from recbole_fair.measure.user_metric import UserMetric
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.floors import compute_nanmean
from recbole_fair.metrics.per_user import PerUser, Ratio, divided


class _Rate(UserMetric):
    in_percent = True
    remedy: ClassVar[Remedy | None] = "scores_eo"
    # Only rows with this true label count.
    of_label: ClassVar[int | None] = None

    @classmethod
    def is_wanted(cls, options: MeasuringOptions, is_test: bool) -> bool:
        return options.score_threshold is not None

    def per_user(self, k: int | None) -> PerUser:
        selected, by_user = self.rows.scores >= self.options.score_threshold, self.rows.by_user
        counted = np.ones_like(selected) if self.of_label is None else self.targets == self.of_label
        return Ratio(by_user.sums(selected & counted), by_user.sums(counted), (0.0, 1.0))


class SelectionRate(_Rate):
    name, label = "Selection_Rate", "Selection rate"
    in_plain_words = "how many rows reach the threshold"
    meaning = "the share of rows whose score reaches the threshold"
    needs = ("scores",)
    remedy = "scores"
    bigger_is_better = None
    worse = "Fewer rows reach the threshold"
    also_gives: ClassVar = {"selection_ratio": "Lowest selection rate over the highest"}

    def measure_groups(
        self, comparison: GroupComparison, scope: Scope, k: int | None, found: Measurement
    ) -> None:
        super().measure_groups(comparison, scope, k, found)
        rates = np.vstack([comparison.values, comparison.by_chance(self.options.floor_draws)])
        ratios = divided(np.fmin.reduce(rates, axis=1), np.fmax.reduce(rates, axis=1))
        found.figures.add(
            scope.key("selection_ratio"), ratios[0], float(compute_nanmean(ratios[1:]))
        )


class TruePositiveRate(_Rate):
    name, label = "TPR", "True positive rate"
    in_plain_words = "how many liked rows reach the threshold"
    meaning = "the share of liked rows whose score reaches the threshold"
    needs = ("scores", "labels")
    of_label = 1
    worse = "Fewer liked items reach the threshold"


class FalsePositiveRate(_Rate):
    name, label = "FPR", "False positive rate"
    in_plain_words = "how many disliked rows reach the threshold"
    meaning = "the share of disliked rows whose score reaches the threshold"
    needs = ("scores", "labels")
    of_label = 0
    bigger_is_better = False
    worse = "More disliked items reach the threshold"
