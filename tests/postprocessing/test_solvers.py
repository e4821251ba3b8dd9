"""The post-processors on plain arrays, with no model and no run."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.optimize import linprog
from scipy.sparse import csr_matrix, eye, kron, vstack

from recbole_fair.data.groups import Groups
from recbole_fair.io.similarity import normalize_rows
from recbole_fair.metrics import dp_at_k
from recbole_fair.postprocessing.adjustments import VectorAdjustment, compute_score_scales
from recbole_fair.postprocessing.anchor_regression import AnchorRegression
from recbole_fair.postprocessing.candidate_sets import CandidateSets, argsort_top_k
from recbole_fair.postprocessing.exposure_solver import ExposureSolver, ExposureTargets
from recbole_fair.postprocessing.item_group_rules import ItemGroupRules
from recbole_fair.postprocessing.leace import ErasureFitter
from recbole_fair.postprocessing.list_solver import ListSolver
from recbole_fair.postprocessing.propensities import (
    encode_one_hot_groups,
    fit_classifiers,
    fit_propensities,
)
from recbole_fair.postprocessing.score_solver import ScoreSample, ScoreSolver
from recbole_fair.postprocessing.transform import TransformContext
from recbole_fair.postprocessing.unlearning import unlearn_rows
from recbole_fair.storage.migrations.rebalance_keys import migrate_rebalance_keys


@pytest.fixture(scope="module")
def model():
    """User and item vectors, true groups that shift the first dimension, and two thirds of them."""
    rng = np.random.default_rng(0)
    true_codes = (rng.random(3000) < 0.3).astype(int)
    users, items = rng.normal(size=(3000, 6)), rng.normal(size=(201, 6))
    users[:, 0] += 1.5 * true_codes
    known = Groups(["a", "b"], np.where(np.arange(3000) % 3, true_codes, -1))
    return users.astype("f"), items.astype("f"), true_codes, known


def create_list_solver(users, items, groups, **options):
    scores = (users @ items.T)[:, 1:]
    order, no_hits = np.argsort(-scores, axis=1), np.zeros(scores.shape, bool)
    ranked = order + 1, np.take_along_axis(scores, order, 1), len(items)
    candidates = CandidateSets(np.arange(len(users)), *ranked, no_hits, no_hits.sum(1), no_hits)
    scales = compute_score_scales(users, np.cov(items.T).astype("f"))
    return ListSolver(
        candidates, lambda: normalize_rows(users), [groups], scales, cutoffs=[10], **options
    )


@pytest.fixture(scope="module")
def list_solver(model):
    users, items, _, known = model
    return create_list_solver(users, items, known)


def test_solvers_do_not_import_torch():
    names = ("score_solver", "list_search", "reranking")
    modules = ", ".join(f"recbole_fair.postprocessing.{name}" for name in names)
    script = f"import sys, {modules}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("weight", [1, 9])
def test_with_known_groups_the_gap_is_divided_by_one_plus_the_weight(weight):
    raw, users = np.array([1.0, 2, 3, 6]), np.arange(4)
    sample = ScoreSample(users, raw, 0 * users, 0 * raw, are_logits=False)
    groups = [Groups(["a", "b"], np.array([0, 0, 0, 1]))]
    solver = ScoreSolver(sample, np.zeros((4, 1)), groups, use_known_groups=True)
    adjusted = solver.solve(weight).rescore(raw, users, users)
    assert adjusted[3] - adjusted[:3].mean() == pytest.approx(4 / (1 + weight), 1e-4)
    assert adjusted.mean() == pytest.approx(3)


def test_predicted_groups_close_the_same_gap_with_larger_score_changes(model):
    users, _, true_codes, known = model
    raw, indices = users[:, 0] + users[:, 1], np.arange(len(users))
    sample, changes = ScoreSample(indices, raw, 0 * indices, 0 * raw, are_logits=False), []
    for use_known_groups in (False, True):
        solver = ScoreSolver(sample, users, [known], use_known_groups=use_known_groups)
        adjusted = solver.solve(3).rescore(raw, indices, indices)
        for mask in (known.codes >= 0, known.codes < 0):
            in_a, in_b = mask & (true_codes == 0), mask & (true_codes == 1)
            gaps = [scores[in_b].mean() - scores[in_a].mean() for scores in (raw, adjusted)]
            assert gaps[1] / gaps[0] == pytest.approx(1 / 4, abs=0.1)
        changes.append(np.mean((adjusted - raw)[known.codes >= 0] ** 2))
    assert changes[0] > 2 * changes[1]


def test_propensities_are_centred_and_those_of_a_rare_group_are_clipped():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 2000, p=[0.6, 0.38, 0.02])
    features, weights = np.eye(3)[codes] * 4 + rng.normal(size=(2000, 3)), rng.random(2000)
    attributes = [Groups(list("abc"), codes)]
    classifiers = fit_classifiers(features, attributes)
    unclipped, clipped = (
        fit_propensities(classifiers, attributes, weights, max_norm=norm).out_of_fold
        for norm in (np.inf, 2)
    )
    np.testing.assert_allclose(weights @ np.hstack([unclipped, clipped]) / 2000, 0, atol=1e-5)
    assert np.linalg.norm(clipped, axis=1).max() < 2.3 < 5 < np.linalg.norm(unclipped, axis=1).max()


@pytest.fixture
def no_cost_weights(monkeypatch):
    monkeypatch.setattr("recbole_fair.postprocessing.list_solver._COST_ITERATION_COUNT", 0)


def test_list_multipliers_meet_the_optimality_condition(model, no_cost_weights):
    """An item's multiplier is the weight times the rank-weighted mean propensity of its users."""
    users, items, _, known = model
    list_solver = create_list_solver(users, items, known)
    adjustment = list_solver.create_adjustment(list_solver.solve(2))
    multipliers, discounts = adjustment.multipliers, 1 / np.log2(np.arange(10) + 2)
    scores = users @ items.T - adjustment.propensities @ multipliers.T
    lists, (sums, exposure) = 1 + np.argsort(-scores[:, 1:])[:, :10], np.zeros((2, len(items)))
    propensities = list_solver.propensities.cohorts[0].unclipped[:, 0]
    for propensity, listed in zip(propensities, lists, strict=True):
        sums[listed] += propensity * discounts / discounts.mean()
        exposure[listed] += discounts / discounts.mean()
    assert np.abs(multipliers).max() > 0.5
    errors = np.abs(multipliers[:, 0] - 2 * sums / (exposure + 10))
    # The exposure of a rarely listed item oscillates.
    assert errors[exposure > 20].max() < 0.12


@pytest.mark.parametrize("k", [3, 10])
def test_lists_are_equalised_among_users_of_unknown_group_and_at_the_top(model, list_solver, k):
    users, items, true_codes, known = model
    adjustment = list_solver.create_adjustment(list_solver.solve(8))
    adjusted = adjustment.apply(
        users, items, TransformContext(np.arange(len(users)), np.arange(len(items)))
    )
    is_unknown, permuted, disparities = known.codes < 0, np.roll(true_codes, 3), []
    for user_vectors, item_vectors in ((users, items), adjusted):
        lists = np.argsort(-(user_vectors @ item_vectors[1:].T))[is_unknown, :k]
        null_value = dp_at_k(lists, permuted[is_unknown])
        disparities.append(dp_at_k(lists, true_codes[is_unknown]) - null_value)
    assert disparities[0] > 0.1
    assert disparities[1] < 0.2 * disparities[0]


def test_cost_weights_lower_the_loss_of_the_group_that_pays_most(model, list_solver, request):
    users, items, true_codes, known = model
    discounts, losses = 1 / np.log2(np.arange(10) + 2), []
    for is_weighted in (True, False):
        if not is_weighted:
            request.getfixturevalue("no_cost_weights")
        solver = list_solver if is_weighted else create_list_solver(users, items, known)
        base_ranks = np.argsort(-solver.rescore(solver.candidates, solver.solve(8)))[:, :10]
        kept = (base_ranks + 1.0) ** -0.5 @ discounts / (np.arange(1, 11) ** -0.5 @ discounts)
        losses.append(1 - np.bincount(true_codes, kept) / np.bincount(true_codes))
    weighted, unweighted = losses
    assert unweighted[1] > 1.4 * unweighted[0]
    assert weighted[1] == pytest.approx(weighted[0], rel=0.15)
    assert weighted.max() < 0.9 * unweighted.max()


def test_weighted_sample_gives_the_score_adjustments_of_the_population(model, no_cost_weights):
    users, items, true_codes, _ = model

    def compute_adjustments(rows, user_weights=None):
        groups = Groups(["a", "b"], true_codes[rows])
        solver = create_list_solver(users[rows], items, groups, user_weights=user_weights)
        propensities = solver.propensities.model(normalize_rows(users))
        return propensities @ solver.solve(4).multipliers.T

    sample = np.flatnonzero((true_codes == 1) | (np.arange(3000) % 4 == 0))
    expected = compute_adjustments(slice(None))
    weighted, unweighted = (
        np.linalg.norm(compute_adjustments(sample, weights) - expected) / np.linalg.norm(expected)
        for weights in (np.where(true_codes[sample], 1.0, 4.0), None)
    )
    assert weighted < 0.6 * unweighted


def create_exposure_problem():
    """Return scores and items for 300 users, each item's group, and minimum shares at k = 3."""
    scores = (np.random.default_rng(0).normal(size=(300, 9)) - np.arange(9) // 3).astype("f")
    items, memberships = np.tile(np.arange(1, 10), (300, 1)), np.eye(3)[np.arange(9) // 3]
    padded = csr_matrix(np.pad(memberships, ((1, 0), (0, 0))))
    rules = ItemGroupRules(padded, np.zeros((1, 3)), [3], np.zeros(3, int))
    targets = ExposureTargets({}, rules, np.array([0, 0.3, 0.2]), np.ones(3))
    return scores, items, memberships, targets


def test_item_group_multipliers_meet_minimum_shares_at_the_cost_of_a_linear_program():
    scores, items, memberships, targets = create_exposure_problem()
    (multipliers,) = ExposureSolver(targets, items, scores, np.ones(300)).solve(1, scores)
    top = np.argsort(-scores - memberships @ multipliers)[:, :3]
    discounts = 1 / np.log2(np.arange(3) + 2)
    shares = (discounts @ memberships[top]).mean(0) / discounts.sum()
    assert shares[1:] == pytest.approx(targets.min_shares[1:], abs=2e-3)

    # One variable for each user, item and rank.
    item_once, rank_filled = kron(eye(2700), np.ones(3)), kron(eye(300), kron(np.ones(9), eye(3)))
    exposure = np.tile(np.kron(memberships.T, discounts), 300) / (300 * discounts.sum())
    inequalities = vstack([item_once, -exposure]), np.append(np.ones(2700), -targets.min_shares)
    optimum = linprog(-np.kron(scores.ravel(), discounts), *inequalities, rank_filled, np.ones(900))
    max_total = (np.sort(scores)[:, :-4:-1] @ discounts).sum()
    loss = max_total - (np.take_along_axis(scores, top, 1) @ discounts).sum()
    assert loss == pytest.approx(max_total + optimum.fun, rel=0.03)


def test_row_weights_act_as_repeated_rows_in_the_exposure_solver():
    scores, items, _, targets = create_exposure_problem()
    scores[:150, 6:] += 2
    items[150:200, 6:], scores[150:200, 6:] = 0, -np.inf
    weights = np.where(np.arange(300) < 150, 1, 7)
    rows = np.arange(300).repeat(weights)
    max_shares = targets.compute_share_ranges(items[rows], np.ones(len(rows)))[1]
    assert targets.compute_share_ranges(items, weights)[1] == pytest.approx(max_shares)
    (multipliers,) = ExposureSolver(targets, items, scores, weights).solve(1, scores)
    adjusted = scores + (targets.rules.memberships @ multipliers)[items]
    top = np.take_along_axis(items, np.argsort(-adjusted), 1)[rows, :3]
    discounts = 1 / np.log2(np.arange(3) + 2)
    assert ((top > 6) @ discounts).mean() / discounts.sum() == pytest.approx(0.2, abs=4e-3)


def test_vector_adjustment_keeps_listed_items_multipliers_and_predicts_new_ones(model, list_solver):
    (users, items, _, _), multipliers = model, list_solver.solve(4).multipliers
    list_counts = np.bincount(list_solver.candidates.items[:, :10].ravel(), minlength=len(items))
    regression = AnchorRegression.fit(items, multipliers, list_counts)
    np.testing.assert_allclose(regression.predict(items)[1:], multipliers[1:], atol=2e-3)
    covariance = (list_solver.scale_factor**2 * np.cov(items.T)).astype("f")
    adjustment = VectorAdjustment(
        list_solver.propensities.model, multiplier_model=regression, item_covariance=covariance
    )
    first_axis = np.eye(6, dtype="f")[[0]]
    liked_by_b, liked_by_a = regression.predict(first_axis * [[2], [-2]])[:, 0]
    propensity_of_b = adjustment.compute_list_propensities(first_axis, None)[0, 0]
    assert propensity_of_b * liked_by_b > 0.3 > -0.3 > propensity_of_b * liked_by_a
    tensors = {name: torch.tensor(array) for name, array in adjustment.arrays().items()}
    with_torch = VectorAdjustment.from_arrays(tensors).apply(
        torch.tensor(users), torch.tensor(items), TransformContext()
    )
    for expected, actual in zip(
        adjustment.apply(users, items, TransformContext()), with_torch, strict=True
    ):
        np.testing.assert_allclose(expected, actual, atol=2e-3)


def test_each_validation_row_is_ranked_alone_against_the_unseen_items():
    hits = np.array([[True, False, True, True, False, False, True]])
    candidates = CandidateSets(
        np.arange(1), np.arange(1, 8)[None], -np.arange(7.0)[None], 8, hits, hits.sum(1), hits
    )
    lists = candidates.to_served_lists(3)
    assert (lists.items.tolist(), lists.hits.tolist()) == ([[2, 5, 6]], [[1, 2, 0]])
    assert candidates.to_validation_lists(3).hits.tolist() == [[True, False, True]]


@pytest.mark.parametrize("k", [1, 10, 200, 300])
def test_top_k_selection_equals_a_stable_sort(k):
    rng = np.random.default_rng(k)
    scores = np.vstack([rng.integers(5, size=(20, 200)), rng.normal(size=(20, 200))])
    scores[rng.random(scores.shape) < 0.2] = -np.inf
    assert np.array_equal(argsort_top_k(scores, k), np.argsort(-scores, kind="stable")[:, :k])


@pytest.mark.parametrize("weight", [0.25, 0.5, 0.8, 1])
def test_partial_erasure_leaves_the_leak_that_it_reports(weight):
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=900)
    users = rng.normal(size=(900, 5)) * [1, 1, 1, 1, 0.05] + np.eye(5)[codes] * [2, 1, 0, 0, 0]
    groups = [Groups(list("abc"), codes)]
    fitter = ErasureFitter(users, groups)
    erased = fitter.at(weight).apply(users, users, TransformContext())[0]
    centred = [matrix - matrix.mean(0) for matrix in (erased, encode_one_hot_groups(groups)[:, :2])]
    whitened = np.linalg.qr(centred[1])[0]
    explained = centred[0] @ np.linalg.lstsq(centred[0], whitened, rcond=1e-5)[0]
    assert (explained**2).sum() / 2 == pytest.approx(fitter.leak(weight), abs=1e-4)
    assert fitter.leak(weight) < 0.8 * fitter.leak(0)


def test_full_erasure_matches_the_paper_and_covers_directions_of_tiny_variance():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=900)
    groups, memberships = [Groups(list("abc"), codes)], np.eye(3)[codes]
    users = rng.normal(size=(900, 5)) + memberships @ rng.normal(size=(3, 5))
    users *= [3, 1, 1, 1, 0.1]
    covariances = np.cov(users.T, memberships.T)
    root = sqrtm(covariances[:5, :5])
    whitened = np.linalg.solve(root, covariances[:5, 5:])
    removed = root @ whitened @ np.linalg.pinv(whitened, rcond=1e-9) @ np.linalg.inv(root)
    projection = ErasureFitter(users, groups).at(1).projection
    assert projection == pytest.approx(np.eye(5) - removed, abs=1e-5)

    users[:, 4] *= 1e-4
    erased = ErasureFitter(users, groups).at(1).apply(users, users, TransformContext())[0]
    means = [erased[codes == group].mean(0) / users.std(0) for group in range(3)]
    assert np.ptp(means, axis=0).max() < 1e-4


def test_unlearning_approximates_a_model_that_never_saw_the_rows():
    rng = np.random.default_rng(0)
    utilities = rng.normal(size=(800, 3)) @ rng.normal(size=(3, 300)) + rng.gumbel(size=(800, 300))
    liked = utilities > 3.5
    rows = liked.nonzero()
    is_removed = rng.random(len(rows[0])) < 0.1
    items = np.linalg.svd(liked.astype(float), full_matrices=False)[2][:24].T
    retained = liked.copy()
    retained[rows[0][is_removed], rows[1][is_removed]] = False
    trained, expected = liked @ items, retained @ items
    actual = unlearn_rows((trained, items), rows, np.ones(len(is_removed)), is_removed)[0]
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(trained - expected)


def test_format_6_keys_without_a_stored_fixture_give_the_same_scores():
    users, items, owners = (
        np.array([[1.0], [2.0]]),
        np.array([[3.0]]),
        TransformContext(items=np.array([0])),
    )
    # The classifier is uninformative, so each user's only propensity is 0.5.
    model = {"weight": [[0, 0]], "bias": [0, 0], "siblings": np.ones((2, 2)), "longest": np.inf}
    model |= {"bases": [[[1], [0]]], "centres": [[0]]}
    fields = {f"tilting__{name}": value for name, value in model.items()}
    for old_name, old_fields, expected in (
        ("ItemBoosts", {"by_number": [4]}, [7, 10]),
        ("VectorScoreShifts", fields | {"prices": [2], "slopes": [np.log(4)]}, [5, 11]),
    ):
        state = {f"fix.{old_name}__{k}": np.array(v, float) for k, v in old_fields.items()}
        arrays, prefix = migrate_rebalance_keys(state), "fix.VectorAdjustment__"
        new_users, new_items = VectorAdjustment.from_arrays(arrays, prefix).apply(
            users, items, owners
        )
        assert new_users @ new_items[0] == pytest.approx(expected)
