import numpy as np
import pytest
from scipy.special import softmax

from recbole_fair.postprocessing.group_classifier import (
    compute_explained_variance,
    fit_group_classifier,
)


def predict_probabilities(classifier, features):
    return softmax(features @ classifier.weight + classifier.bias, axis=1)


def test_classifier_recovers_true_probabilities_at_any_feature_scale():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(6000, 4))
    expected = softmax(latent @ rng.normal(size=(4, 3)) + [1, 0, -1], axis=1)
    codes = np.where(np.arange(6000) % 3, rng.multinomial(1, expected).argmax(1), -1)
    features = np.column_stack([latent * [1e-3, 1, 50, 1] + 2, np.ones(6000)])
    classifier = fit_group_classifier(features, codes, 3)
    assert np.abs(classifier.chances - expected).mean() < 0.015
    assert np.abs(predict_probabilities(classifier, features) - expected).mean() < 0.015


def test_user_weights_undo_the_oversampling_of_a_group():
    rng, codes = np.random.default_rng(0), np.arange(6000) % 2
    features = rng.normal(size=(6000, 1)) + codes[:, None]
    classifier = fit_group_classifier(features, codes, 2, np.where(codes, 1.0, 9.0))
    # Bayes' rule, for two unit Gaussians with priors of 0.9 and 0.1.
    expected = 1 / (1 + 9 * np.exp(0.5 - features[:, 0]))
    assert np.abs(classifier.chances[:, 1] - expected).mean() < 0.01


def test_out_of_fold_probabilities_do_not_leak_a_training_label():
    features, codes = np.random.default_rng(0).normal(size=(200, 150)), np.arange(200) % 2
    classifier = fit_group_classifier(features, codes, 2)
    out_of_fold, in_sample = (
        probabilities[codes == 1, 1].mean() - probabilities[codes == 0, 1].mean()
        for probabilities in (classifier.chances, predict_probabilities(classifier, features))
    )
    assert abs(out_of_fold) < 0.03 < in_sample


def test_singleton_and_empty_groups_get_finite_probabilities():
    features = np.random.default_rng(0).normal(size=(30, 2))
    probabilities = fit_group_classifier(features, np.array([0] * 20 + [1] + [-1] * 9), 3).chances
    np.testing.assert_allclose(probabilities.sum(1), 1, 1e-5)
    assert probabilities.mean(0).argsort().tolist() == [2, 1, 0]


def test_explained_share_is_the_variance_of_probabilities_over_that_of_membership():
    probabilities = np.array([[0.1, 0.9], [0.5, 0.5]])
    assert compute_explained_variance(probabilities) == pytest.approx(0.2**2 / (0.3 * 0.7))
    assert compute_explained_variance(np.eye(3)[[0, 0, 1, 2]]) == pytest.approx(1)
    weighted = compute_explained_variance(probabilities, np.array([2.0, 1.0]))
    assert weighted == pytest.approx(compute_explained_variance(probabilities[[0, 0, 1]]))
