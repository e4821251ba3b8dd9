from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.distributions import Normal

from recbole_fair import metrics
from recbole_fair.backbones.attention import HistoryChunk, attend
from recbole_fair.nn import dots
from recbole_fair.nn.club import Club, LearntClub, club_bound
from recbole_fair.nn.gaps import mixup_gap, widest_gap
from recbole_fair.nn.graph import Graph, smoothed
from recbole_fair.nn.indices import distinct
from recbole_fair.nn.negatives import NegativeSampler
from recbole_fair.nn.ridge import ridge


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_ridge_equals_scikit_learn():
    inputs, outputs = torch.randn(50, 4), torch.randn(50, 3)
    expected = Ridge(alpha=0.9, fit_intercept=False).fit(inputs.numpy(), outputs.numpy()).coef_.T
    np.testing.assert_allclose(ridge(inputs, outputs, 0.9), expected, atol=1e-5)


def test_club_equals_the_mean_over_every_negative_pair():
    means, targets, variances = torch.randn(9, 3), torch.randn(9, 3), torch.rand(3) + 0.5
    q = [Normal(mean, variances.sqrt()) for mean in means]
    pairs = [
        (q[i].log_prob(targets[i]) - q[i].log_prob(s)).sum() for i in range(9) for s in targets
    ]
    assert club_bound(means, variances, targets) == pytest.approx(np.mean(pairs), abs=1e-5)


def test_club_bounds_gaussian_information_and_ignores_scale():
    x, noise, club = torch.randn(20_000, 1), torch.randn(20_000, 1), Club(1, 8)
    targets = 0.6 * x + 0.8 * noise
    # For correlation r, CLUB is r^2 / (1 - r^2), above the true -log(1 - r^2) / 2.
    assert club(x, targets) == pytest.approx(0.36 / 0.64, rel=0.06)
    assert club(x / 100, targets) == pytest.approx(club(x, targets).item(), rel=1e-3)
    assert club(x, noise) < 0.005
    assert club(x, x.abs()) > 1


def test_the_penalty_gap_equals_the_reported_gap():
    scores, labels, groups = torch.rand(60), torch.randint(2, (60,)), torch.randint(5, (3, 60))
    # Group 5 is empty.
    for found, by_label, assigned in zip(
        widest_gap(scores, 0 * labels, groups, 6),
        widest_gap(scores, labels, groups, 6),
        groups,
        strict=True,
    ):
        assert found == pytest.approx(metrics.delta_dp(scores, assigned), abs=1e-6)
        assert by_label == pytest.approx(metrics.delta_eo(scores, labels, assigned), abs=1e-6)


@pytest.mark.parametrize("n_labels", [1, 2])
def test_mixup_equals_the_gap_for_a_linear_scorer(n_labels):
    vectors, slope = torch.randn(48, 5, requires_grad=True), torch.randn(5)
    rows = torch.arange(48)
    labels, groups = rows % n_labels, torch.stack([rows // 12, rows // 2 % 4])
    scores = vectors @ slope
    found = mixup_gap(
        lambda v: v @ slope, vectors, rows, scores, labels, groups, 5, 3, 24, n_labels
    )
    expected = widest_gap(scores, labels, groups, 5)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(gap.sum(), vectors)[0] for gap in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_users_of_unknown_group_count_for_nothing():
    vectors, groups, club = torch.randn(90, 4), torch.randint(-1, 3, (90,)), Club(4, 8)
    known, targets = groups >= 0, (groups[:, None] == torch.arange(3)).float()
    torch.testing.assert_close(
        club(vectors, targets, known[:, None].float()), club(vectors[known], targets[known])
    )
    scores, zero = vectors[:, 0] + 9 * ~known, torch.tensor(0)
    expected = metrics.delta_dp(scores[known], groups[known])
    assert widest_gap(scores, zero, groups[None], 3) == pytest.approx(expected, abs=1e-6)
    column, rows = scores[:, None].requires_grad_(), torch.arange(90)
    samples = int(np.prod(groups[known].bincount().tolist()))
    found = mixup_gap(lambda v: v[:, 0], column, rows, scores, zero, groups[None], 3, 3, samples, 1)
    assert found.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("size", [10, 100_000])
def test_every_way_to_find_distinct_ids_equals_unique(size):
    ids = torch.randint(size, (30,)).repeat(2)
    expected = ids.unique(return_inverse=True, return_counts=True)
    for found in (distinct(ids), distinct(ids, len(expected[0]))):
        assert all(map(torch.equal, (*found, found.repeats()), expected, strict=True))


def test_one_group_gives_no_gap():
    scores, zeros = torch.rand(8), torch.zeros(1, 8, dtype=torch.long)
    assert widest_gap(scores, zeros, zeros, 3) == 0


@pytest.mark.parametrize("pair_count", [11, 20, 21])
def test_paired_dots_have_the_plain_forms_value_and_two_derivatives(monkeypatch, pair_count):
    monkeypatch.setattr(dots, "_MIN_SPARSE_ELEMENTS", 0)
    users, items = (torch.randn(n, 3, dtype=torch.double, requires_grad=True) for n in (4, 5))
    index = torch.randint(4, (pair_count,)), torch.randint(5, (pair_count,))
    expected = (users[index[0]] * items[index[1]]).sum(1)
    torch.testing.assert_close(dots.paired_dots(users, items, *index), expected)
    assert torch.autograd.gradcheck(dots.paired_dots, (users, items, *index))
    assert torch.autograd.gradgradcheck(dots.paired_dots, (users, items, *index))


@pytest.mark.parametrize(
    ("min_block_entries", "uses_csr"), [(1000, False), (2, False), (2, True)], ids=str
)
def test_graph_products_and_gradients_equal_the_dense_matrix(
    monkeypatch, min_block_entries, uses_csr
):
    monkeypatch.setattr("recbole_fair.nn.graph._MIN_BLOCK_ENTRIES", min_block_entries)
    monkeypatch.setattr("recbole_fair.nn.graph.has_fast_csr_product", lambda: uses_csr)
    dense = torch.randn(7, 5) * (torch.rand(7, 5) < 0.6)
    users, items = dense.nonzero().T
    graph = Graph.of(users, items, dense[users, items], (7, 5))
    hidden_users, hidden_items = torch.tensor([0, 1, 1, 6, 6, 3]), torch.tensor([0, 2, 2, 4, 1, 3])
    graph = graph.without(hidden_users, hidden_items)
    dense[hidden_users, hidden_items] = 0
    vectors, upstream = torch.randn(5, 3, requires_grad=True), torch.randn(7, 3)
    product = graph.to_users(vectors)
    torch.testing.assert_close(product, dense @ vectors)
    torch.testing.assert_close(
        torch.autograd.grad(product, vectors, upstream)[0], dense.T @ upstream
    )
    torch.testing.assert_close(graph.items.counts[:, 0], (dense != 0).sum(0).float())
    torch.testing.assert_close(graph.users.sums[:, 0], dense.sum(1))


@pytest.mark.parametrize(("power", "shares"), [(0, [1 / 3] * 3), (1, [0.5, 0.25, 0.25])])
def test_negatives_are_unseen_and_follow_their_distribution(power, shares):
    users, items = torch.tensor([1, 1, 2, 2, 3, 3]), torch.tensor([2, 4, 1, 3, 1, 2])
    drawn = NegativeSampler(users, items, (4, 6), power).draw(torch.tensor([1]), 20_000)
    counts = torch.bincount(drawn.flatten(), minlength=6) / 20_000
    assert counts[[0, 2, 4]].sum() == 0
    np.testing.assert_allclose(counts[[1, 3, 5]], shares, atol=0.015)


@pytest.mark.parametrize("hidden", [[3], [5, 3, 2]])
def test_attention_and_its_gradients_equal_the_literal_form(hidden):
    layers = [torch.nn.Linear(*pair).double() for pair in pairwise([16, *hidden, 1])]
    keys, queries = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (9, 7))
    passes = [
        HistoryChunk(torch.randint(9, shape), (torch.rand(shape) < 0.7).double() / 2)
        for shape in [(4, 2), (3, 6)]
    ]
    literal = []
    histories = (pair for one in passes for pair in zip(*one, strict=True))
    for query, (index, scale) in zip(queries, histories, strict=True):
        past = keys[index]
        signal = torch.cat([query.expand_as(past), past, query - past, query * past], dim=1)
        for layer in layers[:-1]:
            signal = layer(signal).sigmoid()
        literal.append((layers[-1](signal)[:, 0] * scale) @ past)
    sums = attend(keys, queries, passes, layers), torch.stack(literal)
    inputs = [keys, queries, *(one for layer in layers for one in layer.parameters())]
    torch.testing.assert_close(*sums)
    torch.testing.assert_close(*(torch.autograd.grad(s.sin().sum(), inputs) for s in sums))


@pytest.mark.parametrize("layer_count", [0, 1, 3])
def test_smoothing_and_its_gradient_equal_the_mean_of_matrix_powers(layer_count):
    generator = torch.Generator().manual_seed(0)
    dense = torch.rand(7, 5, generator=generator) + 0.1
    users, items = dense.nonzero().T
    graph = Graph.of(users, items, dense[users, items], (7, 5))
    adjacency = torch.zeros(12, 12)
    adjacency[:7, 7:], adjacency[7:, :7] = dense, dense.T
    scales = adjacency.sum(1).rsqrt()
    powers = [
        (scales[:, None] * adjacency * scales).matrix_power(k) for k in range(layer_count + 1)
    ]
    vectors = torch.randn(12, 3, generator=generator, requires_grad=True)
    expected = torch.stack(powers).mean(0) @ vectors
    actual = torch.cat(smoothed(graph, *vectors.split([7, 5]), layer_count))
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(one[:9].sin().sum(), vectors) for one in (actual, expected)]
    torch.testing.assert_close(*gradients)


def test_a_learnt_club_finds_what_fixed_features_miss():
    def sample():
        x = torch.randn(4000, 48)
        return x, x[:, :1].abs() + 0.3 * torch.randn(4000, 1)

    club = LearntClub(48, 8)
    fixed, optimiser = club(*sample()).item(), torch.optim.Adam(club.parameters(), 0.03)
    for _ in range(100):
        optimiser.zero_grad()
        club.misfit(*sample()).backward()
        optimiser.step()
    # All that can be explained: the variance of |x| over that of the noise.
    assert fixed < 0.1
    assert club(*sample()).item() == pytest.approx((1 - 2 / np.pi) / 0.09, rel=0.15)
