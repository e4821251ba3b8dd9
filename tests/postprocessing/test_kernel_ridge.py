"""The kernel ridge regressions in the filters' penalty and in their prediction of groups."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from recbole_fair.nn import kernel
from recbole_fair.postprocessing.filters.group_classifier import (
    predict_group_probabilities,
    refine_group_probabilities,
)


def make_clusters(user_count=1500):
    """Return vectors in 200 clusters, and groups that follow the cluster but no direction."""
    torch.manual_seed(0)
    clusters = torch.randint(200, (user_count,))
    vectors = torch.randn(200, 16)[clusters] + 0.3 * torch.randn(user_count, 16)
    return vectors, clusters % 2


def test_the_kernel_leak_is_near_0_only_for_independent_groups():
    vectors, codes = make_clusters()
    leak, shuffled = (
        kernel.compute_kernel_leak(vectors, kernel.group_contrasts(one, 2))
        for one in (codes, codes[torch.randperm(len(codes))])
    )
    assert shuffled < 0.05 < 1 < leak


def test_the_kernel_leaks_gradient_equals_autograds(monkeypatch):
    vectors, codes = make_clusters(200)

    def compute_gradient():
        torch.manual_seed(1)
        inputs = vectors.clone().requires_grad_()
        kernel.compute_kernel_leak(inputs, kernel.group_contrasts(codes, 2)).backward()
        return inputs.grad

    def expand_literally(points, support, duals):
        return (-(points[:, None] - support).square().mean(2)).exp() @ duals

    gradient = compute_gradient()
    monkeypatch.setattr(kernel._KernelExpansion, "apply", expand_literally)
    assert gradient.abs().max() > 1e-3
    torch.testing.assert_close(gradient, compute_gradient(), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("predict", ["network", "kernel"])
def test_an_extreme_vector_of_an_unknown_user_does_not_disable_the_prediction(predict):
    vectors, codes = make_clusters()
    known = codes.where(torch.arange(len(codes)) >= 300, -1)
    vectors[0, 0] = 1e10
    if predict == "network":
        probabilities = predict_group_probabilities(vectors, known, 2)
    else:
        probabilities = refine_group_probabilities(vectors, known, torch.full((len(codes), 2), 0.5))
    assert roc_auc_score(codes[1:300], probabilities[1:300, 1]) > 0.85


def test_refined_probabilities_do_not_memorise_random_groups():
    vectors, _ = make_clusters()
    codes = torch.randint(2, (len(vectors),))
    probabilities = refine_group_probabilities(vectors, codes, torch.full((len(codes), 2), 0.5))
    assert roc_auc_score(codes, probabilities[:, 1]) < 0.55
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
