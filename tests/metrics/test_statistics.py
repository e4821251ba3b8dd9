import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from scipy import stats
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score, root_mean_squared_error

from recbole_fair import metrics
from recbole_fair.metrics.auc import Auc
from recbole_fair.metrics.pareto import find_pareto_front
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.significance import (
    apply_holm_correction,
    compute_bootstrap_p_value,
    compute_seed_p_value,
)
from recbole_fair.metrics.trivial import fit_user_and_item_means, recommend_most_popular


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=1500)
    scores = (rng.random(300)[users] * 0.6 + rng.random(1500) * 0.3 + 0.05).round(2)
    table = {"user": users, "score": scores, "target": (rng.random(1500) < scores).astype(int)}
    return pd.DataFrame(table | {"group": np.array(list("aabc"))[users % 4]})


@pytest.mark.parametrize(
    ("task", "measures"),
    [
        ("click", {"auc": roc_auc_score, "logloss": log_loss, "mean_score": lambda _, s: s.mean()}),
        ("rating", {"rmse": root_mean_squared_error, "mae": mean_absolute_error}),
    ],
)
def test_per_group_figures_equal_fairlearns_metric_frame(rows, task, measures):
    frame = MetricFrame(
        metrics=measures, y_true=rows.target, y_pred=rows.score, sensitive_features=rows.group
    )
    ours = metrics.group_figures(rows.score, rows.target, rows.group, users=rows.user, task=task)
    for name in measures:
        found = {group: value for group, (value, _, _) in ours[name]["groups"].items()}
        assert found == pytest.approx(frame.by_group[name].to_dict())
        assert ours[name]["gap"][0] == pytest.approx(frame.difference()[name])


def test_intervals_match_a_literal_bootstrap_over_users(rows):
    own = rows[rows.group == "a"]
    by_user = [part[["target", "score"]].to_numpy() for _, part in own.groupby("user")]
    rng, draws = np.random.default_rng(1), []
    for _ in range(400):
        target, score = np.concatenate(
            [by_user[n] for n in rng.integers(len(by_user), size=len(by_user))]
        ).T
        wins = stats.mannwhitneyu(score[target == 1], score[target == 0]).statistic
        draws.append((wins / target.sum() / (1 - target).sum(), score.mean()))
    ours = metrics.group_figures(rows.score, rows.target, rows.group, users=rows.user)
    for name, bounds in zip(
        ("auc", "mean_score"), np.quantile(draws, [0.025, 0.975], axis=0).T, strict=True
    ):
        np.testing.assert_allclose(ours[name]["groups"]["a"][1:], bounds, atol=0.01)


def test_one_user_gets_no_interval_and_makes_no_gap_certain():
    scores = np.r_[0.9, np.random.default_rng(0).normal(0.5, 0.1, 30)]
    found = metrics.group_figures(scores, None, ["rare"] + ["common"] * 30)["mean_score"]
    assert found["groups"]["rare"] == pytest.approx([0.9, np.nan, np.nan], nan_ok=True)
    gap, low, high = found["gap"]
    assert low == 0 < gap < high - 0.15


def test_paired_tests_and_holm():
    ours, theirs = np.array([0.8, 0.83, 0.79]), np.array([0.78, 0.79, 0.78])
    assert compute_seed_p_value(ours - theirs) == pytest.approx(
        stats.ttest_rel(ours, theirs).pvalue
    )
    assert np.isnan(compute_seed_p_value([0.1]))
    assert compute_bootstrap_p_value(1.96, np.array([-1, 0, 1, np.nan])) == pytest.approx(
        0.05, abs=1e-4
    )
    np.testing.assert_allclose(
        apply_holm_correction([0.04, np.nan, 0.01, 0.03]), [0.06, np.nan, 0.03, 0.06]
    )


def test_pareto_front():
    assert find_pareto_front(np.array([[1, 3], [2, 2], [2, 3], [3, 1], [1, 3]])).tolist() == [
        1,
        1,
        0,
        1,
        1,
    ]


def test_auc_by_group_equals_scikit_learns_for_any_drawn_users(rows):
    auc = Auc(rows.score.to_numpy(), rows.target.to_numpy(), RowsByUser(rows.user.to_numpy(), 300))
    drawn, groups = np.random.default_rng(1).integers(300, size=200), np.arange(200) % 3
    tables = [pd.concat([rows[rows.user == u] for u in drawn[groups == g]]) for g in range(3)]
    expected = [roc_auc_score(table.target, table.score) for table in tables]
    assert auc.values(drawn, groups, 4) == pytest.approx([*expected, np.nan], nan_ok=True)


def test_popularity_lists_equal_the_literal_form():
    rng = np.random.default_rng(0)
    popularity, seen = rng.integers(5, size=9), (rng.integers(6, size=30), rng.integers(1, 9, 30))
    order = sorted(range(1, 9), key=lambda item: -popularity[item])
    expected = [
        ([item for item in order if item not in seen[1][seen[0] == user]] + [0] * 5)[:5]
        for user in range(7)
    ]
    assert recommend_most_popular(popularity, np.arange(7), seen, 5).tolist() == expected


def test_user_and_item_means_recover_planted_biases_and_ignore_noise():
    rng = np.random.default_rng(0)
    users, items = rng.integers(200, size=8000), rng.integers(50, size=8000)
    planted = rng.normal(size=50)
    ratings = 3 + planted[items] + rng.normal(size=8000)
    of_users, of_items = fit_user_and_item_means(users, items, ratings, (200, 50))
    np.testing.assert_allclose(of_users.mean() + of_items, 3 + planted, atol=0.3)
    assert of_users.std() < 0.05
