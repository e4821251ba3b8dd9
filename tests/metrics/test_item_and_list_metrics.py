import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

from recbole_fair import metrics
from recbole_fair.metrics.item_counts import ItemCounts
from recbole_fair.metrics.lists import compute_divergences_from_rest, compute_shares_to_change

# Errors: on x, a +1 and b -2; on y, a -0.5 and b -1. Only a rated z, so z does not count.
SCORES, TARGETS = [4, 5, 2, 3, 3, 1], [3, 4, 4, 3.5, 4, 5]
ITEMS, GROUPS = list("xxxyyz"), list("aababa")


def test_yao_and_huang_on_paper():
    assert metrics.yao_huang(SCORES, TARGETS, ITEMS, GROUPS) == pytest.approx(
        {
            "value_unfairness": (3 + 0.5) / 2,
            "absolute_unfairness": (1 + 0.5) / 2,
            "under_unfairness": (2 + 0.5) / 2,
            "over_unfairness": (1 + 0) / 2,
            "nonparity_unfairness": 13 / 4 - 5 / 2,
        }
    )


@given(st.lists(st.tuples(st.floats(1, 5), st.integers(1, 5), st.integers(0, 3)), min_size=2))
def test_value_is_under_plus_over(rows):
    found = metrics.yao_huang(*zip(*rows, strict=True), np.arange(len(rows)) % 2)
    both = found["under_unfairness"] + found["over_unfairness"]
    assert found["value_unfairness"] == pytest.approx(both, nan_ok=True)


def test_fairgos_parity_and_opportunity_on_paper():
    assert metrics.statistical_parity(SCORES, ITEMS, GROUPS) == pytest.approx((2.5 + 0) / 2)
    assert metrics.equal_opportunity(SCORES, TARGETS, ITEMS, GROUPS) == pytest.approx(1.5 / 2)


def test_parity_of_many_groups_is_the_spread_of_their_means():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"s": rng.random(90), "i": rng.integers(30, size=90), "g": np.arange(90) % 4}
    )
    by_item = rows.groupby(["i", "g"]).s.mean().groupby("i")
    expected = by_item.std(ddof=0)[by_item.size() > 1].mean()
    assert metrics.statistical_parity(rows.s, rows.i, rows.g) == pytest.approx(expected)


def test_differential_fairness_on_paper():
    # Smoothed: a (1.8 + 0.5) / 3, b (0.5 + 0.5) / 2. The ratio for "no" is the larger one.
    found = metrics.differential_fairness([0.9, 0.9, 0.5], [1, 1, 1], list("aab"))
    assert found == pytest.approx(np.log(0.5 / (0.7 / 3)))


def test_list_distances_equal_scipy():
    rng = np.random.default_rng(1)
    lists, groups, hits = (
        rng.integers(9, size=(40, 3)),
        np.arange(40) % 3,
        rng.random((40, 3)) < 0.6,
    )

    def widest(mask):
        counts = [np.bincount(lists[groups == g][mask[groups == g]], minlength=9) for g in range(3)]
        return max(jensenshannon(a, b) for a in counts for b in counts)

    assert metrics.dp_at_k(lists, groups) == pytest.approx(widest(lists >= 0))
    assert metrics.eo_at_k(lists, hits, groups) == pytest.approx(widest(hits))


@pytest.mark.parametrize("item_count", [12, 400])
def test_distances_between_many_groups_equal_scipy(item_count):
    rng = np.random.default_rng(2)
    groups = np.arange(300) % 30
    lists = (item_count * rng.random((300, 4)) ** (1 + groups[:, None] / 10)).astype(int)
    matrix = np.array(
        [np.bincount(lists[groups == g].ravel(), None, item_count) for g in range(30)]
    )
    expected = max(jensenshannon(a, b) for a in matrix for b in matrix)
    assert metrics.dp_at_k(lists, groups) == pytest.approx(expected)
    counts = ItemCounts.from_entries(np.arange(300).repeat(4), lists.ravel(), groups, matrix.shape)
    others = matrix.sum(axis=0) - matrix
    expected = jensenshannon(matrix, others, axis=1) ** 2
    assert compute_divergences_from_rest(counts) == pytest.approx(expected)
    differences = matrix / matrix.sum(axis=1)[:, None] - others / others.sum(axis=1)[:, None]
    assert compute_shares_to_change(counts) == pytest.approx(np.abs(differences).sum(axis=1) / 2)


def test_one_list_for_everyone_is_fair_and_coverage_says_so():
    lists = [["a", "b"]] * 4
    assert metrics.dp_at_k(lists, [0, 0, 1, 1]) == 0
    assert metrics.coverage(lists, 50) == 0.04
