"""Combines the tests between the arms of an A/B test into one answer, and describes it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from recbole_fair.data.request_log import ARM
from recbole_fair.measure.metric import Scope
from recbole_fair.measure.verdicts import Answer
from recbole_fair.measure.wording import format_amounts, format_percent, join_quoted, join_sentences
from recbole_fair.metrics.arms import ArmDifference, ArmMetric
from recbole_fair.metrics.per_user import divided
from recbole_fair.metrics.permutation import ALPHA

# The click rate's share of a verdict's significance level. Clicks per user, which is much noisier
# but also reflects the number of requests, has the rest.
_RATE_SHARE = 0.9
_MAX_DESCRIBED_COUNT = 3
# If the click rate could differ by more than this share, no finding rules nothing out.
_MAX_INFORMATIVE_BOUND = 0.5


@dataclass(frozen=True)
class ArmTest:
    """One metric's `difference` between two arms, in each group.

    Attributes:
        label: The metric, as the subject of a sentence.
        level_share: The share of the significance level that all tests of the metric divide.
    """

    label: str
    level_share: float
    first_arm: str
    second_arm: str
    difference: ArmDifference


def build_arm_tests(
    click_rate: ArmMetric,
    clicks_per_user: ArmMetric,
    rate_label: str,
    arm_names: list[str],
    scope: Scope,
) -> list[ArmTest]:
    """Return both metrics' tests for every pair of arms, starting with the first arm's pairs."""
    return [
        ArmTest(
            label,
            level_share,
            arm_names[first],
            arm_names[second],
            metric.compare_arms(first, second, scope.codes, len(scope.names)),
        )
        for metric, label, level_share in (
            (click_rate, rate_label, _RATE_SHARE),
            (clicks_per_user, "the number of clicks per user", 1 - _RATE_SHARE),
        )
        for first, second in combinations(range(len(arm_names)), 2)
    ]


def run_arm_test(
    tests: list[ArmTest], scope: Scope, sizes: np.ndarray, small_group_size: int
) -> Answer | None:
    """Return whether the arms differ in any group of `scope`, or None if none can be tested.

    Args:
        tests: Every metric for every pair of arms. The first is of the click rate.
        scope: The groups, or one group of all users if its attribute is `ARM`.
        sizes: Each group's user count in its second largest arm.
        small_group_size: Smaller groups are left out of the bound on an undetected difference.
    """
    p_values = np.array([test.difference.p_values for test in tests])
    is_tested = ~np.isnan(p_values)
    if not is_tested.any():
        return None
    # A weighted Bonferroni correction, over metrics, pairs of arms and groups.
    is_rate = np.array([test.label == tests[0].label for test in tests])
    factors = is_tested[is_rate].sum() / np.array([test.level_share for test in tests])
    p_values = np.where(is_tested, p_values * factors[:, None], np.inf)
    ranked = [np.unravel_index(cell, p_values.shape) for cell in np.argsort(p_values, axis=None)]
    significant = [cell for cell in ranked if p_values[cell] <= ALPHA] or ranked[:1]
    # Each group and pair of arms is described by its most significant metric.
    leading: dict[tuple[str, str, int], tuple[ArmTest, int]] = {}
    for index, group in significant:
        test = tests[index]
        leading.setdefault((test.first_arm, test.second_arm, int(group)), (test, int(group)))
    texts = [_describe_difference(test, group, scope) for test, group in leading.values()]
    if len(texts) > _MAX_DESCRIBED_COUNT:
        omitted_count = len(texts) - _MAX_DESCRIBED_COUNT
        texts[_MAX_DESCRIBED_COUNT:] = [f"The table of arms has {omitted_count} more differences."]
    is_unchanged = is_tested.any(axis=0)
    is_unchanged[[group for _, group in leading.values()]] = False
    if unchanged := [scope.labels[group] for group in np.flatnonzero(is_unchanged)]:
        texts.append(f"No difference was found for {join_quoted(unchanged)}.")
    size = max(
        divided(np.abs(t.difference.second - t.difference.first), t.difference.user_deviations)[g]
        for t, g in leading.values()
    )
    rate_tests = [test for test in tests if test.label == tests[0].label]
    bound_text = _describe_bound(rate_tests, scope, sizes, small_group_size)
    p_value = min(float(p_values.min()), 1)
    return Answer(p_value, float(size), join_sentences(*texts), bound_text, is_clear=True)


def _describe_difference(test: ArmTest, group: int, scope: Scope) -> str:
    difference = test.difference
    first, second = difference.first[group], difference.second[group]
    subject = test.label[0].upper() + test.label[1:]
    if scope.attribute != ARM:
        subject = f"For {scope.who(group)}, {test.label}"
    change = "higher" if second > first else "lower"
    if first > 0:
        margin = format_percent(difference.margins[group] / first)
        change = f"{format_percent(abs(second / first - 1))} (margin of error {margin}) {change}"
    return (
        f"{subject} is {change} in arm '{test.second_arm}' than in arm '{test.first_arm}': "
        f"{' against '.join(format_amounts(second, first))}."
    )


def _describe_bound(
    rate_tests: list[ArmTest], scope: Scope, sizes: np.ndarray, small_group_size: int
) -> str:
    """Return the sentence for no finding, or an empty one if the tests rule nothing out."""
    differences = [test.difference for test in rate_tests]
    bounds = np.fmax.reduce(
        [
            divided(np.abs(d.second - d.first) + d.margins, np.maximum(d.first, d.second))
            for d in differences
        ]
    )
    within, omitted = "", ""
    if scope.attribute != ARM and len(sizes) > 1:
        is_large, omitted = scope.large(sizes, small_group_size)
        within, bounds = f" within any {scope.attribute} group", bounds[is_large]
    if not (bound := float(np.fmax.reduce(bounds, initial=np.nan))) <= _MAX_INFORMATIVE_BOUND:
        return ""
    return join_sentences(
        f"No difference in clicks was found between the arms{within}. One of up to "
        f"{format_percent(bound)} in {rate_tests[0].label} cannot be ruled out.",
        omitted,
    )
