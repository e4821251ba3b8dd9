from itertools import combinations, islice

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, demographic_parity_difference
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from recbole_fair import InputError, metrics
from recbole_fair.metrics.sampler import Distribution, default_distributions, shifted_sets

ROWS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 1), st.sampled_from("abcd")), min_size=4, max_size=30
).filter(lambda rows: len({group for *_, group in rows}) > 1)


def test_delta_dp_on_paper():
    # Means: a 0.3, b 0.9, c 0.5. The row of unknown group counts for nothing.
    scores, groups = [0.2, 0.4, 0.9, 0.5, 99], ["a", "a", "b", "c", None]
    assert metrics.delta_dp(scores, groups) == pytest.approx(0.6)


def test_delta_eo_takes_the_worst_pair_not_the_sum_of_ranges():
    # By label: a (0.1, 0.7), b (0.4, 0.6), c (0.2, 0.9). The ranges add to 0.6; b and c give 0.5.
    scores, labels = [0.1, 0.7, 0.4, 0.6, 0.2, 0.9], [0, 1] * 3
    assert metrics.delta_eo(scores, labels, list("aabbcc")) == pytest.approx(0.5)


@given(ROWS)
def test_delta_eo_equals_its_literal_form(rows):
    means = pd.DataFrame(rows, columns=["s", "y", "g"]).groupby(["g", "y"]).s.mean().to_dict()
    sums = [
        [abs(means[a, y] - means[b, y]) for y in (0, 1) if (a, y) in means and (b, y) in means]
        for a, b in combinations("abcd", 2)
    ]
    expected = max((sum(gaps) for gaps in sums if gaps), default=np.nan)
    assert metrics.delta_eo(*zip(*rows, strict=True)) == pytest.approx(expected, nan_ok=True)


def test_metrics_equal_fairlearn():
    rng = np.random.default_rng(0)
    scores, labels, groups = (
        rng.random(500),
        rng.integers(2, size=500),
        rng.choice(list("xyz"), 500),
    )
    expected = demographic_parity_difference(labels, scores > 0.5, sensitive_features=groups)
    assert metrics.delta_dp(scores > 0.5, groups) == pytest.approx(expected)
    frame = MetricFrame(
        metrics=roc_auc_score, y_true=labels, y_pred=scores, sensitive_features=groups
    )
    ours = metrics.by_group(roc_auc_score, labels, scores, groups=groups)
    assert ours == pytest.approx(frame.by_group.to_dict())


@pytest.mark.parametrize("mode", ["relabel", "resample"])
def test_cgf_equals_its_literal_form(mode):
    rng = np.random.default_rng(1)
    codes, users = rng.choice(3, 80, p=[0.6, 0.3, 0.1]), np.r_[:80, rng.integers(80, size=100)]
    scores = rng.random(180) + 0.2 * codes[users]

    def squared_gap(drawn, groups):
        rows = [(g, s) for u, g in zip(drawn, groups, strict=True) for s in scores[users == u]]
        means = pd.DataFrame(rows).groupby(0)[1].mean()
        return (means.max() - means.min()) ** 2

    terms = [squared_gap(range(80), codes)]
    for name, mix in default_distributions(np.bincount(codes)).items():
        draws = islice(shifted_sets(name, mix, codes, mode, 7), 5)
        terms.append(np.mean([squared_gap(*draw) for draw in draws]))
    ours = metrics.cgf_dp(scores, codes[users], users=users, mode=mode, draws=5, seed=7)
    assert ours == pytest.approx(np.mean(terms))


def test_shrinking_scores_games_cgf_but_not_its_standardised_form():
    rng = np.random.default_rng(2)
    scores, groups = rng.random(400), rng.integers(3, size=400)
    full, shrunk = metrics.cgf(scores, groups), metrics.cgf(scores / 10, groups)
    assert shrunk["cgf_dp"] == pytest.approx(full["cgf_dp"] / 100)
    assert shrunk["cgf_dp_std"] == pytest.approx(full["cgf_dp_std"])


def test_the_null_mean_matches_theory_and_a_planted_gap_stands_above_it():
    rng = np.random.default_rng(3)
    groups = np.arange(2000) % 2
    figures = metrics.cgf(rng.normal(size=2000) + groups, groups, draws=400)
    # A chance gap has variance 1/n1 + 1/n2, in units of the scores' variance.
    theory = np.mean([2 / 1000, 2 / 1000, 1 / 200 + 1 / 1800, 1 / 200 + 1 / 1800])
    assert figures["cgf_dp_std_floor"] == pytest.approx(theory, rel=0.15)
    assert figures["cgf_dp"] > 20 * figures["cgf_dp_floor"]


@pytest.mark.parametrize("mode", ["relabel", "resample"])
def test_the_sampler_meets_conditional_shares(mode):
    rng = np.random.default_rng(4)
    codes, gender = rng.integers(-1, 3, size=20_000), rng.integers(2, size=20_000)
    shares = np.array([[0.8, 0.2, 0.0], [0.0, 0.5, 0.5]])
    users, groups = next(shifted_sets("x", Distribution(shares, gender), codes, mode, 0))
    assert (codes[users] >= 0).all()
    assert len(users) == (codes >= 0).sum()
    found = pd.crosstab(gender[users], groups, normalize="index").to_numpy()
    np.testing.assert_allclose(found, shares, atol=0.02)
    assert (groups == codes[users]).all() == (mode == "resample")
    assert (len(set(users)) == len(users)) == (mode == "relabel")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.delta_dp([1, 2], ["a", "a"]), "two or more groups"),
        (lambda: metrics.delta_dp([1, np.nan], ["a", "b"]), "not finite"),
        (lambda: metrics.delta_dp([1, 2, 3], ["a", "b"]), "one value per row"),
        (lambda: metrics.delta_eo([1, 2], [1, 5], ["a", "b"]), "0 or 1"),
        (lambda: metrics.cgf([1, 2], ["a", "b"], users=[1, 1]), "one group"),
    ],
)
def test_bad_arrays_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
