"""The comparison of the arms of an A/B test: for all users, and within each group of users."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from recbole_fair.data.request_log import ARM, RequestLog
from recbole_fair.measure.arm_answers import build_arm_tests, run_arm_test
from recbole_fair.measure.arm_table import ArmClicks, ArmTable
from recbole_fair.measure.declared import exposure, list_gaps
from recbole_fair.measure.figures import SHORTFALL, MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import Context, Metric, Scope
from recbole_fair.measure.verdicts import Question
from recbole_fair.metrics.arms import ArmDifference, ArmMetric, sum_by_group_and_arm
from recbole_fair.metrics.per_user import divided
from recbole_fair.metrics.permutation import MIN_TESTED_USERS
from recbole_fair.metrics.sampler import stream

_NULL_DRAW_COUNT = 200
_LIST_METRIC_NAMES = ("dp", SHORTFALL, exposure.WEIGHTED)


class ArmEffect(Metric):
    name, label = "Arm_Effect", "Arm effect"
    in_plain_words = "the A/B comparison of clicks"
    meaning = (
        "the largest difference in click rate between two arms of an A/B test, as a share of "
        "the higher one"
    )
    needs = ("arms",)
    usual_tasks = ()

    def measure(self, found: Measurement) -> None:
        rows = []
        if "clicks" in self.evidence.offers:
            all_users = Scope(ARM, [""], [""], np.zeros(self.evidence.n_users, int), False, True)
            for scope in (all_users, *self.context.scopes()):
                if not scope.hidden:
                    rows += self._measure_clicks(scope, found)
        names = self._log.arm_names
        found.arms = ArmTable(rows, {name: self._measure_lists(i) for i, name in enumerate(names)})

    @property
    def _log(self) -> RequestLog:
        assert self.evidence.log is not None
        return self.evidence.log

    @cached_property
    def _metrics(self) -> tuple[ArmMetric, ArmMetric]:
        """The click rate, weighted by inverse propensity if possible, and the clicks per user."""
        counts = self._log.counts
        assert counts.clicks is not None
        clicks = counts.clicks if counts.ips_clicks is None else counts.ips_clicks
        users, arms, impressions = counts.users, counts.arms, counts.impressions
        return (
            ArmMetric.build_click_rate(users, arms, clicks, impressions),
            ArmMetric.build_clicks_per_user(users, arms, counts.clicks, impressions),
        )

    def _measure_clicks(self, scope: Scope, found: Measurement) -> list[ArmClicks]:
        """Add the metrics and the question for the groups of `scope`, and return their rows."""
        names = self._log.arm_names
        rate_label = (
            "the IPS click rate" if "propensities" in self.evidence.offers else "the click rate"
        )
        tests = build_arm_tests(*self._metrics, rate_label, names, scope)
        rate_differences = [test.difference for test in tests if test.label == rate_label]
        is_tested = (
            self._sum_counts(scope, np.ones(len(self._log.counts.users))) >= MIN_TESTED_USERS
        )
        key, effects = (
            MetricKey(self.figure_name(), scope.attribute),
            self._compute_effects(scope, is_tested),
        )
        found.figures.add(key, np.fmax.reduce(effects), self._compute_null_mean(rate_differences))
        rows = self._build_rows(scope, rate_differences)
        sizes = np.array([row.user_count for row in rows]).reshape(is_tested.shape)
        if scope.attribute == ARM:
            self._add_arm_metrics(rows, found)
            question_sizes, asks = sizes[0], "clicks differ between the arms"
        else:
            for name, effect in zip(scope.names, effects, strict=True):
                found.figures.add(replace(key, part=name), effect)
            question_sizes = np.sort(sizes)[:, -2]
            asks = f"clicks differ between the arms within {scope.attribute} groups"
        answer = run_arm_test(tests, scope, question_sizes, self.options.small_group_size)
        found.questions.append(
            Question(
                key,
                asks,
                question_sizes,
                None if answer is None else lambda _: answer,
                resamplers={key: partial(self._resample_effect, scope, is_tested)},
                entries=len(self._log.counts.users),
            )
        )
        return rows

    def _add_arm_metrics(self, rows: list[ArmClicks], found: Measurement) -> None:
        """Add each arm's metrics over all users, so that `fail_if` can name them."""
        for row in rows:
            values = {"click_rate": row.click_rate, "clicks_per_user": row.clicks_per_user}
            for name, value in values.items():
                found.figures.add(MetricKey(name, ARM, row.arm), np.nan if value is None else value)

    def _sum_counts(self, scope: Scope, values: np.ndarray) -> np.ndarray:
        """Return the sums of `values`, an array like those of `LogCounts`, by group and arm."""
        counts, shape = self._log.counts, (len(scope.names), len(self._log.arm_names))
        return sum_by_group_and_arm(values, scope.codes[counts.users], counts.arms, shape)

    def _compute_effects(
        self, scope: Scope, is_tested: np.ndarray, user_weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each group's effect among the arms in `is_tested` (group_count, arm_count)."""
        shape = len(scope.names), len(self._log.arm_names)
        values = self._metrics[0].compute_values(scope.codes, shape, user_weights)
        values = np.where(is_tested & (is_tested.sum(1, keepdims=True) > 1), values, np.nan)
        highest, lowest = np.fmax.reduce(values, axis=1), np.fmin.reduce(values, axis=1)
        return divided(highest - lowest, highest)

    def _resample_effect(
        self, scope: Scope, is_tested: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        effects = [self._compute_effects(scope, is_tested, row) for row in weights]
        return np.fmax.reduce(effects, axis=1)

    def _compute_null_mean(self, differences: list[ArmDifference]) -> float:
        """Return the mean of the largest effect if the arms were equal, by a normal approximation
        that takes the pairs of arms as independent."""
        errors = np.ravel([divided(d.errors, np.fmax(d.first, d.second)) for d in differences])
        draws = stream(self.options.seed, "arms").normal(size=(_NULL_DRAW_COUNT, len(errors)))
        return float(np.fmax.reduce(np.abs(draws) * errors, axis=1).mean())

    def _build_rows(self, scope: Scope, differences: list[ArmDifference]) -> list[ArmClicks]:
        """Return a row for each group and arm. `differences` start with the reference arm's."""
        counts, names = self._log.counts, self._log.arm_names
        assert counts.clicks is not None
        columns = np.ones(len(counts.users)), counts.clicks == 0, counts.requests
        integers = np.stack([self._sum_counts(scope, column) for column in columns], axis=-1)
        shape = len(scope.names), len(names)
        rates, clicks_per_user = (m.compute_values(scope.codes, shape) for m in self._metrics)
        margins = np.column_stack(
            [np.full(shape[0], np.nan), *(d.margins for d in differences[: len(names) - 1])]
        )
        changes = divided(rates, rates[:, :1]) - 1
        changes[:, 0] = np.nan
        plain_rates = divided(
            *(self._sum_counts(scope, c) for c in (counts.clicks, counts.impressions))
        )
        floats = np.stack(
            [plain_rates, clicks_per_user, rates, changes, divided(margins, rates[:, :1])], axis=-1
        )
        is_overall = scope.attribute == ARM
        return [
            ArmClicks(
                None if is_overall else scope.attribute,
                None if is_overall else scope.names[group],
                names[arm],
                *integers[group, arm].astype(int).tolist(),
                *map(_replace_nan, floats[group, arm]),
            )
            for group, arm in np.ndindex(shape)
        ]

    def _measure_lists(self, arm: int) -> dict[str, float | None]:
        """Return the list disparity and the item groups' exposure in one arm, by flat key."""
        evidence = replace(self.evidence, log=self._log.select_arm_lists(arm))
        context, found = Context(evidence, self.options, per_group=False), Measurement()
        for metric in (list_gaps.DP, exposure.ItemExposure):
            if (self._log.arms == arm).any() and set(metric.needs) <= evidence.offers:
                metric(context).measure(found)
        return {
            text: _replace_nan(value)
            for text, value in found.figures.flat().items()
            if MetricKey.parse(text)[0].name in _LIST_METRIC_NAMES
        }


def _replace_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
