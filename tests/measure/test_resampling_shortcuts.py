"""Resamples and permutations that are computed from sums equal those of the rows themselves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from recbole_fair.errors import InputError
from recbole_fair.measure.evidence import Catalogue, Evidence
from recbole_fair.measure.tracks import HalfSamples
from recbole_fair.metrics.auc import Auc
from recbole_fair.metrics.comparison import GroupComparison
from recbole_fair.metrics.item_gaps import ItemCells, ItemRows, statistical_parity
from recbole_fair.metrics.per_user import CellMembers, Ratio, RowsByUser

USER_COUNT, ROW_COUNT = 120, 900


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    scores = rng.random(ROW_COUNT).round(1)
    return pd.DataFrame(
        {
            "user": rng.integers(USER_COUNT, size=ROW_COUNT),
            "item": (600 * rng.random(ROW_COUNT) ** 2).astype(int),
            "score": scores,
            "label": rng.random(ROW_COUNT) < scores,
        }
    )


def draw_groups(group_count):
    return np.random.default_rng(1).integers(-1, group_count, USER_COUNT)


def test_auc_of_cells_with_ties_and_repeated_users_equals_sklearn(rows):
    users, sizes = np.random.default_rng(2).integers(USER_COUNT, size=90), np.array([30, 0, 60])
    by_user = RowsByUser(rows.user.to_numpy(), USER_COUNT)
    auc = Auc(rows.score.to_numpy(), rows.label.to_numpy(), by_user)
    first, last = (pd.DataFrame({"user": cell}).merge(rows) for cell in np.split(users, [30]))
    expected = [roc_auc_score(cell.label, cell.score) for cell in (first, last)]
    values = auc.compute_cell_values(CellMembers(users, sizes, USER_COUNT))
    np.testing.assert_allclose(values, [expected[0], np.nan, expected[1]])


def test_half_samples_equal_weighted_means(rows):
    by_user, groups = RowsByUser(rows.user.to_numpy(), USER_COUNT), draw_groups(3)
    ratio = Ratio(by_user.sums(rows.score.to_numpy()), by_user.counts)
    evidence = Evidence(None, {}, np.zeros(USER_COUNT, bool), Catalogue(np.array([""]), None), {})
    half_samples = HalfSamples(evidence)
    weights = np.vstack(list(half_samples.blocks()))[:, :, None] * (groups[:, None] == [0, 1, 2])
    expected = (ratio.sums @ weights) / (ratio.counts @ weights)
    np.testing.assert_allclose(half_samples.of(GroupComparison(ratio, groups, 3)), expected)


# With 40 groups, only the filled cells are stored.
@pytest.mark.parametrize("group_count", [2, 5, 40])
def test_item_gaps_with_user_weights_equal_those_of_repeated_rows(rows, group_count):
    groups = draw_groups(group_count)
    weights = np.random.default_rng(3).integers(3, size=USER_COUNT)
    drawn = rows.loc[rows.index.repeat(weights[rows.user])].assign(group=lambda r: groups[r.user])
    by_item = drawn[drawn.group >= 0].groupby(["item", "group"]).score.mean().groupby("item")
    gaps = by_item.max() - by_item.min() if group_count == 2 else by_item.std(ddof=0)
    item_rows = ItemRows(rows.user.to_numpy(), rows.item.to_numpy(), group_count)
    disparity = ItemCells(item_rows, groups).apply_weights(weights).disparity(rows.score.to_numpy())
    assert disparity == pytest.approx(gaps[by_item.size() > 1].mean())


@pytest.mark.parametrize("group_count", [2, 40])
def test_distances_equal_the_squares_between_groups_within_items(rows, group_count):
    groups = draw_groups(group_count)
    known = rows.assign(group=groups[rows.user]).query("group >= 0")
    cell_means, item_means = (
        known.groupby(keys).score.transform("mean") for keys in (["item", "group"], "item")
    )
    expected = np.bincount(known.group, (cell_means - item_means) ** 2, group_count)
    item_rows = ItemRows(rows.user.to_numpy(), rows.item.to_numpy(), group_count)
    centred_scores = item_rows.centre_values(rows.score.to_numpy(), groups >= 0)
    distances = item_rows.compute_distances(centred_scores, groups)
    np.testing.assert_allclose(distances, expected, atol=1e-12)


def test_a_missing_item_is_an_input_error():
    with pytest.raises(InputError, match=r"items\[1\] is missing"):
        statistical_parity([0.1, 0.2, 0.3], ["a", None, "a"], ["F", "M", "M"])


def test_half_samples_do_not_depend_on_chunk_sizes_or_the_type_of_ids(monkeypatch):
    def get_weights(user_ids):
        hidden, catalogue = np.zeros(USER_COUNT, bool), Catalogue(np.array([""]), None)
        evidence = Evidence(None, {}, hidden, catalogue, {}, user_ids=user_ids)
        return np.vstack(list(HalfSamples(evidence).blocks()))

    expected = get_weights(np.arange(USER_COUNT))
    monkeypatch.setattr("recbole_fair.measure.tracks._IDS_PER_CHUNK", 7)
    monkeypatch.setattr("recbole_fair.measure.tracks._MAX_BLOCK_WEIGHT_COUNT", 3 * USER_COUNT)
    np.testing.assert_array_equal(get_weights(pd.Index(map(str, range(USER_COUNT)))), expected)
