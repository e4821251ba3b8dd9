"""Metrics that have a value for each user, such as accuracy."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from recbole_fair.data.groups import ACTIVITY
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.gap_answers import Phrases, run_gap_test
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Metric, Scope
from recbole_fair.measure.verdicts import Question
from recbole_fair.measure.wording import join_sentences
from recbole_fair.metrics.comparison import GroupComparison, resample_dispersion, widest
from recbole_fair.metrics.per_user import UNBOUNDED, Bounds, PerUser, Ratio


class UserMetric(Metric):
    """A subclass defines `per_user`. The overall value, each group's value and interval, the gap
    and its null mean, the verdict and the resamples are derived from it."""

    bigger_is_better: ClassVar[bool | None] = True
    # An accuracy metric is also measured for the baseline, and its gaps are adjusted for
    # activity.
    is_accuracy: ClassVar[bool] = False
    bounds: ClassVar[Bounds] = UNBOUNDED
    # How a verdict opens, such as "Lists are less accurate".
    worse: ClassVar[str] = ""
    in_percent: ClassVar[bool] = False

    def per_user(self, k: int | None) -> np.ndarray | PerUser:
        """One value for each user by number, and NaN for those who were not measured."""
        raise NotImplementedError

    def of_lists(self, values: np.ndarray, users: np.ndarray | None = None) -> np.ndarray:
        """From one value for each list to one for each user."""
        by_user = np.full(self.evidence.n_users, np.nan)
        by_user[self.lists.users if users is None else users] = values
        return by_user

    def measure(self, found: Measurement) -> None:
        for k in self.cutoffs():
            key, per_user = MetricKey(self.figure_name(), k=k), self._compute_weighted(k)
            found.figures.add(key, per_user.overall)
            found.per_user[key] = per_user
            for scope in self.context.scopes() if self.context.per_group else ():
                if not scope.hidden or self.is_judged(replace(scope, judged=True), k):
                    self.measure_groups(self._compare_groups(k, scope), scope, k, found)

    def measure_groups(
        self, comparison: GroupComparison, scope: Scope, k: int | None, found: Measurement
    ) -> None:
        key, draws = scope.key(self.figure_name(), k=k), self.options.floor_draws
        gap, adjusted = replace(key, gap=True), None
        found.figures.add(gap, comparison.gap, comparison.floor(draws))
        history = self.evidence.history
        if self.is_accuracy and history and scope.attribute != ACTIVITY and len(comparison.users):
            adjusted = comparison.adjusted_for(history.by_user.counts)
            found.figures.add(replace(gap, adjusted=True), adjusted.gap, adjusted.floor(draws))
        if not scope.hidden:
            found.add_table(key, comparison, scope.names)
            for name, value in zip(scope.names, comparison.values, strict=True):
                found.figures.add(replace(key, part=name), value)
        # No method is fitted to accuracy within groups, so that verdict can rest on all users.
        if self.is_judged(
            replace(scope, judged=not scope.hidden) if self.is_accuracy else scope, k
        ):
            answer = partial(
                run_gap_test,
                comparison,
                scope,
                self._build_phrases(k),
                options=self.options,
                adjusted=adjusted,
            )
            asks = f"{self.format_label(k)} differs by {scope.attribute}"
            advice = join_sentences(
                self.meaning and f"{self.format_label(k)} is {self.meaning}.", self.advise()
            )
            sizes = np.where(np.isnan(comparison.values), 0, comparison.sizes)
            found.add_dispersion(gap, [comparison], draws)
            found.questions.append(Question(gap, asks, sizes, answer, advice, {"": comparison}))

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        if key.name != self.figure_name() or key.adjusted:
            return None
        if key.attribute is None:
            everyone = np.zeros(self.evidence.n_users, dtype=int)
            return GroupComparison(self._compute_weighted(key.k), everyone, 1).resampled(weights)[
                :, 0
            ]
        scope = self.context.find_scope(key)
        if key.dispersion:
            return resample_dispersion([self._compare_groups(key.k, scope)], weights)
        values = self._compare_groups(key.k, scope).resampled(weights)
        return widest(values) if key.part is None else values[:, scope.names.index(key.part)]

    def _get_per_user(self, k: int | None) -> PerUser:
        def make() -> PerUser:
            values = self.per_user(k)
            if isinstance(values, PerUser):
                return values
            # Values for the padding user, and for users with no data, are discarded.
            return Ratio.of_users(np.where(self.evidence.measured, values, np.nan), self.bounds)

        return self.context.shared((self.name, k), make)

    def _compare_groups(self, k: int | None, scope: Scope) -> GroupComparison:
        return scope.compare(self._get_per_user(k), self.options.seed)

    def _compute_weighted(self, k: int | None) -> PerUser:
        """Return the metric over all users, with a sample weighted back to the population."""
        per_user, weights = self._get_per_user(k), self.evidence.user_weights
        return per_user if weights is None else per_user.apply_weights(weights)

    def _build_phrases(self, k: int | None) -> Phrases:
        label, lower_is_worse = self.format_label(k), self.bigger_is_better is not False
        worse = self.worse or f"{label} is {'lower' if lower_is_worse else 'higher'}"
        return Phrases(label, worse, lower_is_worse, self.in_percent)
