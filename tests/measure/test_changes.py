"""Sentences on change, counted over simulated systems whose truth is known.

Each limit on a rate fails nearly always if the true rate is three times what is promised.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import simulated_changes as simulate
from simulated_changes import World, of_fix

from recbole_fair.measure.assessment import GroupSizes
from recbole_fair.measure.change_sentences import describe_groups
from recbole_fair.measure.changes import Change, Move
from recbole_fair.measure.figures import MetricKey
from recbole_fair.report.result_builder import build_result, compare_with_base

QUICK = ["NDCG", "Delta_DP"]
AIM = {"aim": MetricKey("delta_dp")}


@pytest.mark.parametrize(("n_groups", "second"), [(2, "tenth"), (21, "fresh"), (7, "fix")])
def test_no_change_is_stated_when_nothing_changed(n_groups, second):
    assert simulate.false_changes(0, 60, 300, n_groups, second, QUICK) <= 6 / 60


def test_removing_all_of_a_gap_is_called_fixed_and_removing_a_quarter_is_not():
    assert simulate.called_fixed(0, 40, 2, repair=1) >= 33 / 40
    assert simulate.called_fixed(0, 40, 2, repair=0.25) <= 2 / 40


def test_a_group_that_loses_much_of_its_accuracy_is_named_wherever_it_stood():
    _, by_a_fix, by_a_later_audit = simulate.harm_is_named(0, 30, 1000, 7)
    assert min(by_a_fix, by_a_later_audit) >= 25 / 30


def test_a_finding_never_has_an_interval_that_includes_no_difference():
    findings, with_zero = simulate.findings_without_an_interval(0, 40, 300, 7)
    assert findings > 5
    assert with_zero == 0


@pytest.mark.parametrize(
    ("shift", "repair", "status", "words"),
    [
        (1.5, 1, "fixed", "The mitigation removed"),
        (1.5, 0.5, "reduced", "which is still significant"),
        (1.5, 0, "unchanged", "did not lower"),
        (1.5, -0.5, "worse", "worse"),
        (0, 0, "nothing_to_fix", "the base model showed no significant disparity"),
    ],
)
def test_an_outcome_gives_the_share_that_was_planted(shift, repair, status, words):
    world = World.of(np.random.default_rng(0), np.arange(2000) % 2, shift)
    pair = (world.assessed(0, ["AUC", "Delta_DP"], repair=r, **AIM) for r in (0, repair))
    (outcome,) = of_fix(*pair).outcomes
    assert (outcome.status, words in outcome.text) == (status, True)
    if shift:
        assert outcome.removed.value == pytest.approx(repair, abs=0.06)


@pytest.mark.parametrize(("seen", "status"), [(True, "unconfirmed"), (False, "nothing_to_fix")])
def test_a_gap_that_only_validation_shows_is_not_called_nothing(seen, status):
    world = World.of(np.random.default_rng(0), np.arange(200) % 2, 0)
    before, after = (world.assessed(0, ["Delta_DP"], **AIM) for _ in range(2))
    strength = {"points": [{"at_floor": not seen}]}
    assert (
        compare_with_base(build_result("", after), after, before, strength, 30).outcomes[0].status
        == status
    )


def test_a_change_that_is_sure_but_tiny_is_called_no_clear_change():
    world = World.of(np.random.default_rng(0), np.arange(2000) % 2, 1.5)
    for repair, words in (0.02, "with no clear change"), (0.3, "but smaller"):
        pair = (world.assessed(0, ["Delta_DP"], repair=r) for r in (0, repair))
        assert f"Still found, {words}: " in simulate.summary_since(*pair)


def test_a_finding_that_a_smaller_sample_misses_is_not_said_to_have_gone():
    world = World.of(np.random.default_rng(0), np.arange(3000) % 2, 0.25)
    earlier, later = (
        world.assessed(0, ["Delta_DP"], users) for users in (None, np.arange(120, 240))
    )
    assert [one.found.verdicts[0].status for one in (earlier, later)] == ["found", "not_found"]
    assert (
        "Found then but not now, with no statistically significant change"
        in simulate.summary_since(earlier, later)
    )


def test_an_unconfirmed_outcome_blames_the_number_of_users_only_if_a_verdict_did():
    texts = {12: [], 3000: []}
    for n_users, seed in product(texts, range(6)):
        rng = np.random.default_rng(seed)
        world = World.of(rng, np.arange(n_users) % 2, 0.2)
        pair = (world.assessed(0, ["Delta_DP"], repair=r, noise=rng, **AIM) for r in (0, 0.1))
        texts[n_users] += [o.text for o in of_fix(*pair).outcomes if o.status == "unconfirmed"]
    assert {text[:23] for text in texts[12]} == {"There are too few users"}
    assert {text[:21] for text in texts[3000]} == {"Test data cannot tell"}


def test_no_loss_is_told_with_two_values_that_look_alike():
    key = MetricKey("ndcg", "kind", k=10)
    move = Move(replace(key, part="F"), 0.33012, 0.33004, 0.5, np.zeros(0))
    groups = GroupSizes({"F": 50}, 0, [])
    assert list(describe_groups(Change(key, [move], []), move, groups)) == []
    assert "(0.3301 to 0.3300)" in next(describe_groups(Change(key, [move], [move]), move, groups))
