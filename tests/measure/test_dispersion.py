"""The statistic for many groups, against ANOVA and scikit-learn, and on simulated systems."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import simulated
import simulated_changes as simulate
from scipy.spatial.distance import jensenshannon
from scipy.stats import f_oneway
from simulated_changes import World, of_fix
from sklearn.metrics import mutual_info_score

import recbole_fair
from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.dispersion import compute_list_dispersion
from recbole_fair.metrics.item_counts import ItemCounts
from recbole_fair.metrics.per_user import Ratio

AIM = {"aim": MetricKey("delta_dp")}


def test_the_dispersion_and_its_null_mean_are_those_of_a_one_way_anova_over_users():
    random = np.random.default_rng(0)
    codes, counts = simulate.unequal(random, 4000, 21), random.integers(1, 30, 4100)
    means = random.normal(size=len(codes)) + 0.15 * random.normal(size=21)[codes]
    counts = counts[: len(codes)]
    comparison = GroupComparison(Ratio(means * counts, counts), codes, 21)
    dispersion, null_mean = comparison.measure_dispersion(400)
    group_means = pd.Series(means).groupby(codes).transform("mean")
    assert dispersion == pytest.approx(group_means.std(ddof=0))
    f_statistic = f_oneway(*(means[codes == group] for group in range(21))).statistic
    assert (dispersion / null_mean) ** 2 == pytest.approx(f_statistic, rel=0.08)


def test_the_dispersion_of_lists_is_the_mutual_information_of_group_and_item():
    counts = np.random.default_rng(0).poisson([[3], [8], [20]], (3, 50))
    expected = mutual_info_score(None, None, contingency=counts)
    assert compute_list_dispersion(
        ItemCounts.from_matrix(counts), np.ones(len(counts))
    ) ** 2 == pytest.approx(expected)
    equal = np.stack([counts[0], counts[0][::-1]])
    assert compute_list_dispersion(ItemCounts.from_matrix(equal), np.ones(2)) == pytest.approx(
        jensenshannon(*equal)
    )


def assess_shifted(seed, codes, shifts, names):
    """Assess a system in which each group's taste is moved by its entry in `shifts`."""
    random = np.random.default_rng(seed)
    world = World.of(random, codes, 0)
    world.tastes[:, 0] += shifts[codes]
    return world.assessed(seed, names)


@pytest.mark.parametrize(("name", "size"), [("Delta_DP", 0.1), ("DP", 0.13)])
def test_small_differences_between_many_groups_are_found(name, size):
    codes, shifts = np.arange(4200) % 21, size * (-1) ** np.arange(21)
    verdicts = [assess_shifted(seed, codes, shifts, [name]).found.verdicts[0] for seed in range(5)]
    found = [verdict for verdict in verdicts if verdict.status == "found"]
    assert len(found) >= 4
    assert any("one group stands out" in verdict.text for verdict in found)


@pytest.mark.parametrize("name", ["Delta_DP", "DP"])
def test_one_small_group_that_is_treated_very_badly_is_found_and_named(name):
    codes = np.append(np.arange(5000) % 20, np.full(12, 20))
    (verdict,) = assess_shifted(0, codes, -2.5 * (np.arange(21) == 20), [name]).found.verdicts
    assert (verdict.status, "'g20'" in verdict.text) == ("found", True)


def test_a_fix_that_leaves_one_small_group_behind_is_not_called_fixed():
    codes = np.append(np.arange(5000) % 4, np.full(15, 4))
    world = World.of(np.random.default_rng(0), codes, 2)
    world.tastes[codes == 4, 0] -= 2.5
    (outcome,) = of_fix(
        *(world.assessed(0, ["Delta_DP"], repair=r, **AIM) for r in (0, 1))
    ).outcomes
    assert outcome.removed.value > 0.75
    assert (outcome.status, "'g4' is still apart" in outcome.summary) == ("reduced", True)


def test_among_21_unequal_groups_a_complete_repair_is_fixed_and_a_quarter_is_not():
    assert simulate.called_fixed(0, 10, 21, repair=1, n_users=5000) >= 8 / 10
    assert simulate.called_fixed(0, 6, 21, repair=0.25, n_users=5000) == 0


@pytest.mark.parametrize(
    ("name", "aim"), [("Delta_DP", MetricKey("delta_dp")), ("DP", MetricKey("dp", k=10))]
)
def test_one_user_of_a_third_group_changes_no_outcome(name, aim):
    world = World.of(np.random.default_rng(0), np.arange(1500) % 2, 1)
    world.tastes[0] = 4
    outcomes = []
    for codes in (world.codes, np.append(2, world.codes[1:])):
        pair = (replace(world, codes=codes).assessed(0, [name], repair=r, aim=aim) for r in (0, 1))
        outcomes += of_fix(*pair).outcomes
    assert [outcome.status for outcome in outcomes] == ["fixed", "fixed"]
    assert outcomes[0].removed.value == pytest.approx(outcomes[1].removed.value, abs=0.05)


def test_a_method_is_not_fitted_to_a_group_of_one_user(biased, tmp_path):
    source = biased["data_path"] / "biased"
    users = pd.read_csv(source / "biased.user", sep="\t", dtype=str)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/own.inter").write_bytes((source / "biased.inter").read_bytes())
    results = []
    for value in ("X", "unknown"):
        users.loc[0, "gender:token"] = value
        users.to_csv(tmp_path / "own/own.user", sep="\t", index=False)
        options = {"base_model": "PMF", "epochs": 3, "metrics": ["Delta_DP"], "data_path": tmp_path}
        results.append(
            recbole_fair.run("Rebalance", "own", sensitive_attributes="gender", **options)
        )
    assert results[0]["test"]["auc"] == results[1]["test"]["auc"] != results[0]["before"]["auc"]
    assert results[0]["outcomes"][0]["status"] == results[1]["outcomes"][0]["status"]


def test_no_finding_quotes_a_value_that_is_not_above_its_null_mean():
    random, pairs = np.random.default_rng(0), []
    metrics = list(map(lookup_metric, ["Delta_DP", "Statistical_Parity", "DP"]))
    for _ in range(8):
        evidence = simulated.system(random, simulated.draw_groups(random, 3000, 21), shift=2.5)
        for verdict in assess(evidence, metrics, simulated.OPTIONS).found.verdicts:
            if verdict.status == "found":
                pattern = r"(\d[\d.]*)%?[a-z ]*, (?:where chance would give|against a null mean of) (\d[\d.]*\d|\d)"  # noqa: E501
                pairs += re.findall(pattern, verdict.text)
    assert len(pairs) >= 8
    assert all(float(value) > float(null_mean) for value, null_mean in pairs)


def test_a_finding_on_one_of_many_groups_quotes_the_metric_in_its_own_unit():
    random = np.random.default_rng(0)
    codes = random.integers(3, size=900)
    evidence = simulated.system(random, codes, shift=1.5)
    result = assess(evidence, [lookup_metric("Statistical_Parity")], simulated.OPTIONS)
    rows = evidence.rows
    means = pd.Series(rows.scores).groupby([rows.items, codes[rows.users] == 0]).mean().unstack()
    quoted = re.search(r"'0' and all other users is ([\d.]+),", result.found.verdicts[0].text)
    assert float(quoted[1]) == pytest.approx((means[True] - means[False]).abs().mean(), abs=0.001)
