"""The tensor maths of the filters' guesses, starting point, losses and penalties."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from torch.nn import functional

from recbole_fair.config.layers import resolve
from recbole_fair.nn import discriminators
from recbole_fair.nn.dots import DotProduct
from recbole_fair.nn.graph import Graph
from recbole_fair.nn.kernel import fewest_rows, group_contrasts, second_moment_gap
from recbole_fair.postprocessing.filters import distillation
from recbole_fair.postprocessing.filters.erasure import compute_erased_factors
from recbole_fair.postprocessing.filters.filters import Filters
from recbole_fair.postprocessing.filters.fitting import BaseVectors, FilterFitter, OptimiserSettings
from recbole_fair.postprocessing.filters.group_classifier import predict_group_probabilities
from recbole_fair.postprocessing.filters.kernel_penalty import KernelFilterOptions, KernelPenalty
from recbole_fair.postprocessing.filters.subsets import Subsets


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_the_start_is_the_best_narrow_copy_of_what_the_groups_do_not_predict():
    chances = torch.rand(400, 1)
    users = torch.randn(400, 5) @ (torch.eye(5) + 0.3) + 3 * chances * torch.randn(5)
    users, items = functional.pad(users - users.mean(0), (0, 1)), torch.randn(40, 6)
    to_users, to_items, energies = compute_erased_factors(
        users, items, torch.cat([chances, 1 - chances], 1)
    )
    told = users @ torch.linalg.pinv(users) @ (chances - chances.mean())
    rest = users - told @ torch.linalg.pinv(told) @ users
    left, values, right = torch.linalg.svd(rest @ items.T, full_matrices=False)
    found = users @ to_users[:, :2] @ (items @ to_items[:, :2]).T
    torch.testing.assert_close(found, left[:, :2] * values[:2] @ right[:2], atol=0.02, rtol=0)
    torch.testing.assert_close(energies, values[:5] ** 2 / 400, atol=0.01, rtol=0.01)


def test_groups_are_read_where_no_line_parts_them_and_not_where_they_are_random():
    vectors = torch.randn(900, 4)
    unknown = torch.arange(900) >= 600
    for codes, (least, most) in [
        ((vectors[:, 0] * vectors[:, 1] > 0).long(), (0.9, 1)),
        (torch.randint(2, (900,)), (0.4, 0.58)),
    ]:
        chances = predict_group_probabilities(vectors, codes.masked_fill(unknown, -1), 2)[:, 1]
        for users in (unknown, ~unknown):
            assert least < roc_auc_score(codes[users], chances[users]) <= most


def test_sampled_items_stand_for_all_by_their_counts():
    counts = torch.cat([torch.tensor([900.0, 0]), torch.ones(300), torch.full((100,), 6.0)])
    shares = torch.zeros(len(counts))
    for _ in range(300):
        items, weights = distillation.sample_items(counts, 50)
        shares[items] += weights / 300
    found = [part.sum() for part in shares.split([1, 1, 300, 100])]
    assert found == pytest.approx([1 / 2, 0, 1 / 6, 1 / 3], abs=0.015)


def test_the_product_loss_is_the_share_of_personal_variance_lost():
    users, items, weights = torch.randn(30, 4), torch.randn(20, 4), torch.rand(20).softmax(0)
    copies, scores = (torch.randn(30, 3), torch.randn(20, 3)), users @ items.T
    lost = (copies[0] @ copies[1].T - scores).square().mean(0) @ weights
    found = distillation.ProductTeacher(users, items, weights)(*copies)
    torch.testing.assert_close(found, lost / (scores.var(0, correction=0) @ weights))
    scorers = torch.linalg.vecdot, torch.linalg.vecdot
    sampled = distillation.NetworkTeacher(users, items, weights, scorers, 10_000)(*copies)
    assert sampled.item() == pytest.approx(found.item(), rel=0.05)


def test_the_ranking_loss_is_0_for_a_copy_and_1_for_one_list_and_passes_over_seen_items():
    users, items, nothing = torch.randn(30, 4), torch.randn(20, 4), torch.arange(0)
    teacher = distillation.RankingTeacher(users, items, nothing, 30)
    assert teacher(users, items) == pytest.approx(0, abs=1e-5)
    one_list = (users @ items.T).softmax(1).mean(0).log()[:, None]
    assert teacher(torch.ones(30, 1), one_list) == pytest.approx(1, abs=1e-5)
    moved = items.index_fill(0, torch.tensor([7]), 3)
    assert teacher(users, moved) > 0.1
    all_saw_7 = distillation.RankingTeacher(users, items, torch.arange(30) * 20 + 7, 30)
    assert all_saw_7(users, moved) == pytest.approx(0, abs=1e-5)


def test_second_moments_of_two_groups_from_codes_and_from_probabilities():
    vectors, codes = torch.randn(50, 3), (torch.arange(50) < 20).long()
    first, second = (part.T @ part / len(part) for part in vectors.split([20, 30]))
    for groups in (codes, functional.one_hot(codes).float()):
        found = second_moment_gap(vectors, fewest_rows(group_contrasts(groups, 2), 1))
        torch.testing.assert_close(found, (first - second).square().sum() / 3)


def test_a_solved_discriminator_gains_what_a_ridge_regression_does_on_the_known_users():
    vectors, codes = torch.randn(200, 3), torch.tensor([0] * 50 + [1] * 100 + [-1] * 50)
    vectors[:50] += 1
    critic = discriminators.SolvedDiscriminators([3, 5], {"gender": 2})
    targets = np.where(codes[:150] == 0, 150 / 50, -150 / 100)

    def gain(features):
        guesses = Ridge(0.03 * 150).fit(features[:150], targets).predict(features[:150])
        return np.mean(targets**2 - (targets - guesses) ** 2)

    hidden = critic.networks[0](vectors).detach()
    expected = gain(vectors.numpy()) + 0.2 * gain(torch.cat([vectors, hidden], 1).numpy())
    assert -critic(vectors, {"gender": codes}).item() == pytest.approx(expected, rel=1e-3)


def test_a_filter_is_fitted_on_plain_tensors():
    settings = resolve({"model": "KernelFilter", "dataset": "tiny", "filter_epochs": 3})
    options, codes = KernelFilterOptions.read(settings), torch.arange(600) % 2
    users, items = torch.randn(600, 6), torch.randn(40, 6)
    users[:, 0] += 2 * codes
    graph = Graph.of(
        torch.arange(6000) % 600, torch.randint(40, (6000,)), torch.ones(6000), (600, 40)
    )
    scoring = {"base_scorer": DotProduct(), "new_scorer": lambda width: DotProduct()}
    filters = Filters(options, Subsets(settings), (600, 6), 600, is_ranking=False, **scoring)
    base = BaseVectors(users, items, DotProduct(), graph, {"gender": codes}, {"gender": 2})
    fix = FilterFitter(
        filters, KernelPenalty(options, base.n_groups, 10), base, options, OptimiserSettings(0)
    )
    fix.start()
    with torch.no_grad():
        hidden, new_items = fix.at(6)(users, items)

    def probe(vectors):
        return cross_val_score(LogisticRegression(), vectors, codes, scoring="roc_auc").mean()

    assert probe(hidden.numpy()) < 0.58 < 0.85 < probe(users.numpy())
    # The five other directions carry 5 of the scores' variance of 7.
    scores = torch.stack([(hidden @ new_items.T).flatten(), (users @ items.T).flatten()])
    assert scores.corrcoef()[0, 1] > 0.8
