"""The statistics, by a quick form of the simulation in tests/simulated.py."""

from dataclasses import replace

import numpy as np
import pytest
import simulated
from simulated import GAPS, OPTIONS, draw_groups, found_in, system

from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.per_user import Ratio


def verdicts_on(evidence, *names):
    return assess(evidence, list(map(lookup_metric, names)), OPTIONS).found.verdicts


@pytest.mark.parametrize(("n_users", "n_groups"), [(100, 2), (300, 21)])
def test_fair_systems_are_seldom_accused(n_users, n_groups):
    # At a true rate of 5%, 30 runs give more than 4 in under 2% of seeds.
    assert simulated.false_alarms(0, 30, n_users, n_groups, GAPS) <= 4 / 30


@pytest.mark.parametrize("hidden_share", [0, 0.2])
def test_probes_seldom_read_noise(hidden_share):
    assert simulated.false_alarms(0, 10, 121, 2, ["Probe"], hidden_share) <= 0.1


@pytest.mark.parametrize("n_groups", [2, 21])
@pytest.mark.parametrize("n_users", [100, 5000])
def test_gap_intervals_cover_the_truth(n_users, n_groups):
    assert simulated.coverage(0, 240, n_users, n_groups) >= 0.93


def test_half_a_standard_deviation_is_found():
    assert simulated.power(0, 8) == 1


def test_paired_tests_seldom_mark_equal_models_and_do_mark_a_repair():
    assert simulated.paired_marks(0, 40, 300, 2) <= 0.1
    assert simulated.paired_marks(0, 20, 300, 21) <= 0.1
    assert simulated.paired_marks(0, 20, 1000, 2, repair=0.25) >= 0.9


def test_tiny_groups_do_not_hide_a_large_groups_gap_and_it_is_named():
    rng = np.random.default_rng(0)
    codes = np.r_[np.zeros(500, int), np.ones(1500, int), np.arange(2, 21).repeat(5)]
    evidence = system(rng, codes, 0.4)
    found = assess(evidence, [lookup_metric("Delta_DP"), lookup_metric("DP")], OPTIONS).found
    gap = found.figures[MetricKey("delta_dp", "group")]
    assert gap.value < 1.5 * gap.floor
    assert [verdict.status for verdict in found.verdicts] == ["found", "found"]
    assert all("group '0'" in v.text or "'0'" in v.text for v in found.verdicts)


def test_groups_that_differ_only_in_spread_have_no_gap():
    rng, codes, alarms = np.random.default_rng(0), (np.arange(600) >= 60).astype(int), 0
    for seed in range(60):
        values = Ratio.of_users(rng.normal(size=600) * np.where(codes, 1, 4))
        alarms += GroupComparison(values, codes, 2, seed).test(99).p <= 0.05
    assert alarms <= 7


def test_samples_stand_in_for_very_large_groups_without_changing_the_answer():
    rng, codes = np.random.default_rng(0), (np.arange(200_000) % 4 == 0).astype(int)
    noise = rng.normal(size=len(codes))
    fair, shifted = (
        GroupComparison(Ratio.of_users(noise + s * codes), codes, 2) for s in (0, 0.03)
    )
    assert fair.test(99).p > 0.05 >= shifted.test(99).p
    # The mean absolute value of a normal difference.
    expected = (2 / np.pi * (1 / 50_000 + 1 / 150_000)) ** 0.5
    assert fair.floor(200) == pytest.approx(expected, rel=0.15)


def test_a_gap_that_activity_explains_goes_when_activity_is_allowed_for():
    rng, codes = np.random.default_rng(0), np.arange(4000) % 2
    activity = rng.integers(1, 6, 4000) + 3 * codes * (rng.random(4000) < 0.6)
    for own_gap in (0, 0.1):
        values = 0.1 * activity + own_gap * codes + rng.normal(0, 0.2, 4000)
        raw = GroupComparison(Ratio.of_users(values), codes, 2)
        assert raw.gap == pytest.approx(0.18 + own_gap, abs=0.02)
        assert raw.adjusted_for(activity).gap == pytest.approx(own_gap, abs=0.02)


def test_the_verdict_on_a_method_rests_on_the_hidden_users():
    rng = np.random.default_rng(0)
    codes = draw_groups(rng, 1500, 2)
    evidence = system(rng, codes, 1.0, hidden_share=0.2)
    rows, known = evidence.rows, ~evidence.hidden[evidence.rows.users]
    # It closes the overall gap by over-correcting the users whose group it knows.
    in_0, scores = codes[rows.users] == 0, rows.scores.copy()
    scores[in_0 & known] -= (scores[in_0].mean() - scores[~in_0].mean()) / known[in_0].mean()
    memorised = replace(evidence, rows=replace(rows, scores=scores))
    assert "delta_dp" not in found_in(memorised, ["Delta_DP"])
    (verdict,) = verdicts_on(replace(memorised, fitted=True), "Delta_DP")
    assert (str(verdict.figure), verdict.status) == ("delta_dp_hidden/group", "found")


def test_found_comes_first_by_size_and_not_found_gives_a_bound():
    rng = np.random.default_rng(1)
    verdicts = verdicts_on(system(rng, np.arange(1000) % 2, 0.5), *GAPS)
    found = [verdict for verdict in verdicts if verdict.status == "found"]
    assert 1 < len(found) < len(verdicts)
    assert verdicts[: len(found)] == sorted(found, key=lambda verdict: -verdict.size)
    assert all("could still" in v.text or "ruled out" in v.text for v in verdicts[len(found) :])
