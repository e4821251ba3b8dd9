"""The comparison of A/B arms: its values, its false positive rate and its power."""

import numpy as np
import pytest
from scipy import stats

from recbole_fair.measure.arm_answers import build_arm_tests, run_arm_test
from recbole_fair.measure.metric import Scope
from recbole_fair.metrics.arms import ArmMetric


def simulate_p_value(seed, arm_sizes, is_pareto=True, by_request=False, fall=0.0):
    """Return the smaller p-value of the overall and the per-group verdict, times two."""
    rng, sizes = np.random.default_rng(seed), np.array(arm_sizes)
    user_count = sizes.sum()
    draws = rng.pareto(1.0, user_count) if is_pareto else rng.lognormal(1.5, 1.2, user_count)
    requests = np.ceil(draws).astype(int)
    by_arm = np.eye(len(sizes), dtype=int).repeat(sizes, axis=0) * requests[:, None]
    if by_request:
        by_arm = rng.multinomial(requests, sizes / user_count)
    (users, arms), groups = by_arm.nonzero(), rng.integers(2, size=user_count)
    rates = 0.06 * rng.gamma(4, 1 / 4, user_count) * requests**-0.1
    impressions = 10 * by_arm[users, arms]
    clicks = rng.binomial(impressions, rates[users] * (1 - fall * arms * groups[users]))
    counts = users, arms, clicks, impressions
    metrics = ArmMetric.build_click_rate(*counts), ArmMetric.build_clicks_per_user(*counts)
    p_values = []
    for attribute, names, codes in (("arm", [""], 0 * groups), ("gender", ["M", "F"], groups)):
        scope = Scope(attribute, names, names, codes, False, True)
        tests = build_arm_tests(*metrics, "the rate", list(map(str, range(len(sizes)))), scope)
        p_values.append(run_arm_test(tests, scope, np.bincount(codes), 1).p)
    return 2 * min(p_values)


@pytest.mark.parametrize(
    ("arm_sizes", "by_request"),
    [((300, 300), False), ((570, 30), False), ((540, 60), True), ((200, 200, 50), False)],
)
def test_equal_arms_rarely_differ(arm_sizes, by_request):
    p_values = [simulate_p_value(seed, arm_sizes, by_request=by_request) for seed in range(100)]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.08


def test_fall_in_one_group_is_found():
    p_values = [simulate_p_value(seed, (5000, 5000), False, fall=0.1) for seed in range(30)]
    assert np.mean(np.array(p_values) <= 0.05) >= 0.9


def test_clicks_per_user_agrees_with_scipy():
    rng, users, groups = np.random.default_rng(0), np.arange(2000), np.zeros(2000, int)
    arms, impressions = users % 2, rng.integers(10, 100, 2000)
    clicks = rng.poisson(1 + 0.1 * arms)
    metric = ArmMetric.build_clicks_per_user(users, arms, clicks, impressions)
    difference = metric.compare_arms(0, 1, groups, 1)
    assert difference.second[0] == pytest.approx(clicks[1::2].mean())
    expected = stats.ttest_ind(clicks[::2], clicks[1::2], equal_var=False).pvalue
    assert difference.p_values[0] == pytest.approx(expected, rel=0.05)


def test_users_in_both_arms_are_paired():
    rng, users, arms = np.random.default_rng(0), np.arange(500).repeat(2), np.tile([0, 1], 500)
    # The variance within a user exceeds the binomial one, which is only a lower bound.
    clicks = rng.integers(0, 60, 500)[users] + rng.integers(0, 25, 1000) + arms
    metric = ArmMetric.build_click_rate(users, arms, clicks, np.full(1000, 100))
    difference = metric.compare_arms(0, 1, np.zeros(500, int), 1)
    expected = stats.ttest_rel(clicks[::2], clicks[1::2]).pvalue
    assert difference.p_values[0] == pytest.approx(expected, rel=0.05)
