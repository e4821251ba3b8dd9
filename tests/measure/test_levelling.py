"""A gap in accuracy that narrows only because the better-served group got worse is no success."""

import numpy as np
import pytest
from simulated import OPTIONS
from simulated_changes import of_fix, summary_since

from recbole_fair.data.groups import Groups
from recbole_fair.data.pairs import UserItems
from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.evidence import Catalogue, Evidence, Lists, ScoredRows
from recbole_fair.measure.figures import MetricKey
from recbole_fair.metrics.per_user import RowsByUser

USER_COUNT = 1800


def assess_hit_rates(hit_rates, metric="ndcg", seed=0):
    """Return the assessment of a system that is right for the share `hit_rates` of each group."""
    users = np.arange(USER_COUNT)
    codes = users % len(hit_rates)
    is_miss = np.random.default_rng(seed).random(USER_COUNT) >= np.array(hit_rates)[codes]
    answers = UserItems(users, np.where(is_miss, 11, 1))
    evidence = Evidence(
        "rating" if metric == "rmse" else "ranking",
        {"kind": Groups(list("abc"[: len(hit_rates)]), codes)},
        np.zeros(USER_COUNT, bool),
        Catalogue(np.arange(12), 11),
        {},
        aim=MetricKey(metric, k=None if metric == "rmse" else 10, gap=True),
        rows=ScoredRows(RowsByUser(users, USER_COUNT), users % 4 + is_miss, users % 4.0, codes + 1),
        lists=Lists(users, np.tile(np.arange(1, 11), (USER_COUNT, 1))).judged_by(answers),
    )
    names = dict.fromkeys(["rmse"] if metric == "rmse" else ["ndcg", metric])
    options = OPTIONS.model_copy(update={"floor_draws": 20})
    return assess(evidence, list(map(lookup_metric, names)), options)


@pytest.mark.parametrize("metric", ["ndcg", "recall", "rmse"])
@pytest.mark.parametrize(
    ("hit_rates", "status", "phrases"),
    [
        ([0.25, 0.25], "levelled_down", ["'a' lost", "'b' had no significant change"]),
        ([0.45, 0.25], "levelled_down", ["only because the better-served groups got worse"]),
        ([0.1, 0.1], "levelled_down", ["'a' lost", "'b' lost"]),
        # A significant gain that is negligible beside the gap.
        ([0.27, 0.27], "levelled_down", ["'a' lost", "'b' gained"]),
        ([0.7, 0.7], "fixed", ["'a' had no significant change", "'b' gained"]),
        ([0.55, 0.55], "fixed", ["'a' lost", "'b' gained"]),
        ([0.7, 0.45], "reduced", ["'b' gained"]),
    ],
)
def test_the_outcome_says_who_gained_and_who_lost(metric, hit_rates, status, phrases):
    pair = (assess_hit_rates(rates, metric) for rates in ([0.7, 0.25], hit_rates))
    (outcome,) = of_fix(*pair).outcomes
    assert outcome.status == status
    assert all(phrase in outcome.summary for phrase in phrases), outcome.summary


def test_noise_in_the_worse_served_groups_is_no_gain():
    before = assess_hit_rates([0.465, 0.25, 0.25])
    afters = (assess_hit_rates([0.25, 0.25, 0.25], seed=seed) for seed in range(1, 6))
    assert {of_fix(before, after).outcomes[0].status for after in afters} == {"levelled_down"}


def test_a_later_audit_tells_levelling_down_from_a_repair():
    before = assess_hit_rates([0.7, 0.25])
    levelled, repaired = (summary_since(before, assess_hit_rates([p, p])) for p in (0.25, 0.7))
    assert "only because the better-served groups got worse" in levelled
    assert "No longer found" not in levelled
    assert "No longer found" in repaired
