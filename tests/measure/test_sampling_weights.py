"""A stratified sample, weighted back to the population."""

from dataclasses import replace

import numpy as np
import pytest
from simulated import OPTIONS, system
from sklearn.metrics import roc_auc_score

from recbole_fair.data.groups import Groups
from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.evidence import Catalogue, ItemGroups
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.auc import Auc
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.metrics.sampler import default_distributions
from recbole_fair.metrics.stratification import draw_stratified_sample, equalize_weights


def draw_population(rng, user_count):
    """Ten small countries hold 10% of the users, and most of their users are of gender 0."""
    country = np.where(rng.random(user_count) < 0.1, rng.integers(1, 11, user_count), 0)
    return country, (rng.random(user_count) > np.where(country > 0, 0.9, 0.3)).astype(int)


@pytest.mark.parametrize("seed", [0, 1])
def test_weights_reproduce_every_group_size_and_keep_unserved_groups(seed):
    country, gender = draw_population(np.random.default_rng(seed), 50_000)
    is_served = np.arange(50_000) >= 300
    gender[~is_served] = 2
    weights = draw_stratified_sample([country, gender], is_served, 0.02, 200, seed)
    for codes in (country, gender):
        expected = np.bincount(codes, is_served)
        assert np.bincount(codes, weights * is_served) == pytest.approx(expected, abs=0.01)
        assert np.bincount(codes, weights > 0).min() >= 200
    assert np.count_nonzero(weights) < 4000


def test_thinning_removes_users_drawn_for_another_attribute():
    country, gender = draw_population(np.random.default_rng(2), 200_000)
    weights = draw_stratified_sample([country, gender], np.ones(200_000, bool), 0.02, 500, 2)
    users = np.flatnonzero(weights)
    codes, group_weights = equalize_weights(gender[users], 2, weights[users])
    expected = (country[gender == 0] > 0).mean()
    assert (country[users][gender[users] == 0] > 0).mean() > expected + 0.4
    assert (country[users][codes == 0] > 0).mean() == pytest.approx(expected, abs=0.03)
    sizes = np.bincount(codes[codes >= 0]) * group_weights
    assert sizes == pytest.approx(np.bincount(gender), rel=0.03)


def test_weighted_auc_is_scikit_learns():
    rng = np.random.default_rng(3)
    users, scores = rng.integers(40, size=600), rng.integers(20, size=600).astype(float)
    labels, weights = (rng.random(600) < scores / 20).astype(float), rng.uniform(1, 9, 40)
    auc = Auc(scores, labels, RowsByUser(users, 40)).apply_weights(weights)
    assert auc.overall == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights[users]))
    assert auc.overall_residuals.sum() == pytest.approx(0, abs=1e-9)


def test_a_samples_metrics_estimate_the_populations():
    rng = np.random.default_rng(4)
    country, gender = draw_population(rng, 20_000)
    population = system(rng, country, shift=2.0)
    attributes = population.attributes | {"gender": Groups(["F", "M"], gender)}
    mixes = {name: default_distributions(groups.sizes) for name, groups in attributes.items()}
    listed = population.lists.items
    is_niche = np.bincount(listed[country > 0].ravel(), minlength=60) * 9 > np.bincount(
        listed[country == 0].ravel(), minlength=60
    )
    tiers = ItemGroups(["main", "niche"], np.arange(1, 60), is_niche[1:].astype(int))
    catalogue = Catalogue(np.arange(60), 59, {"tier": tiers})
    population = replace(population, attributes=attributes, mixes=mixes, catalogue=catalogue)
    weights = draw_stratified_sample([country, gender], np.ones(20_000, bool), 0.1, 200, 4)
    users = np.flatnonzero(weights)
    sample = replace(population, user_weights=weights).of_users(users, ("scores", "lists"))
    metrics = list(map(lookup_metric, ["AUC", "NDCG", "Delta_DP", "Exposure"]))
    expected, weighted, unweighted = (
        assess(replace(evidence, mixes=mixes), metrics, OPTIONS)
        for evidence in (population, sample, replace(sample, user_weights=None))
    )
    assert weighted.groups["group"].sizes == expected.groups["group"].sizes
    for key, tolerance in {
        MetricKey("weighted_exposure", "tier", "niche", 10): 0.015,
        MetricKey("score_sd"): 0.01,
        MetricKey("delta_dp", "gender"): 0.02,
        MetricKey("delta_dp", "group", dispersion=True): 0.01,
    }.items():
        value = expected.found.figures.value(key)
        assert weighted.found.figures.value(key) == pytest.approx(value, abs=tolerance)
        assert abs(unweighted.found.figures.value(key) - value) > tolerance
