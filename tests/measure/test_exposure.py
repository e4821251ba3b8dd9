"""Exposure of item groups: figures by hand, and verdicts on lists whose truth is known."""

import json
from copy import replace

import numpy as np
import pandas as pd
import pytest
import simulated_exposure as simulate
from simulated import OPTIONS
from simulated_changes import of_fix, summary_since
from simulated_exposure import Market

from recbole_fair import InputError
from recbole_fair.commands.gate import Gate
from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.data.groups import Groups
from recbole_fair.data.pairs import UserItems
from recbole_fair.measure.assessment import assess
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.measure.evidence import Catalogue, Evidence, Lists, TrainingRows
from recbole_fair.measure.exposure_targets import compute_exposure_targets
from recbole_fair.measure.result import Result
from recbole_fair.metrics.per_user import RowsByUser
from recbole_fair.report.pages import build_result_page
from recbole_fair.report.result_builder import build_result
from recbole_fair.report.terminal import format_summary

# Items 1 to 5. Item 3 is in both groups, and item 5 in neither.
GENRES = ["a", "a", ["a", "b"], "b", None]
TIERS = ["head"] * 50 + ["tail"] * 50
AIMED = {"aimed_items": ("maker",)}


def evidence_of(cells, lists, seen=None, **more):
    lists, table = np.array(lists), pd.DataFrame({"kind": [None, *cells]})
    catalogue = Catalogue.of(np.arange(len(table)), len(cells), table)
    history = seen and TrainingRows(
        RowsByUser(np.zeros(len(seen), int), len(lists)), np.array(seen), None, None
    )
    listed, hidden = Lists(np.arange(len(lists)), lists), np.zeros(len(lists), bool)
    return replace(
        Evidence("ranking", {}, hidden, catalogue, {}, lists=listed, history=history), **more
    )


def options_with(**changes):
    return MeasuringOptions.read(dict(OPTIONS) | changes)


def assessed(evidence, names=("Exposure",), **changes):
    return assess(evidence, list(map(lookup_metric, names)), options_with(**changes))


def stored(evidence, **changes):
    return build_result("", assessed(evidence, **changes)).to_json()


def tiered(n_users, tail_places, seed=0):
    is_tail = np.isin(np.arange(10), tail_places)
    return np.random.default_rng(seed).integers(1, 51, (n_users, 10)) + 50 * is_tail


def test_the_metrics_by_hand():
    second = 1 / np.log2(3)
    whole = 2 + 2 * second + 0.5
    a, b = (1 + second) / whole, (second + second) / whole
    evidence = evidence_of(GENRES, [[1, 3, 5], [5, 4, 0]], seen=[1, 3, 4, 4])
    test = stored(evidence, topk=[1, 3])["test"]
    expected = {
        "exposure@3/kind/a": 2 / 5,
        "weighted_exposure@1/kind/a": 1 / 2,
        "weighted_exposure@3/kind/a": a,
        "weighted_exposure@3/kind/b": b,
        "exposure_shortfall@3/kind": (0.5 - a) + (0.75 - b),
        "exposure_gini@3/kind": (a - b) / (2 * (a + b)),
        "worst_target_share@3/kind": b / 0.75,
    }
    assert {key: test[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "changes", "kind", "shares"),
    [
        (GENRES, {}, "catalogue", [0.6, 0.4]),
        (GENRES, {"exposure_target": "Equal"}, "equal", [0.5, 0.5]),
        (["a", "a", "b", None], {"exposure_target": "equal"}, "equal", [0.375, 0.375]),
        # The mean share is 0.6, but no item is in both a and c.
        ([["a", "b"]] * 4 + ["c"], {"exposure_target": "equal"}, "equal", [0.5] * 3),
        (GENRES, {"min_exposure": {"kind": {"a:0.1": None}}}, "min_exposure", [0.1, 0]),
        (GENRES, {"min_exposure": {"Kind": {"B": 0.1}}}, "min_exposure", [0, 0.1]),
        (GENRES, {"min_exposure": {"kind": {"a": 0.9, "b": 0.9}}}, "min_exposure", [0.9, 0.9]),
        (
            ["1990", "true"],
            {"min_exposure": {"kind": {1990: 0.2, True: 0.3}}},
            "min_exposure",
            [0.2, 0.3],
        ),
    ],
)
def test_targets(cells, changes, kind, shares):
    (target,) = compute_exposure_targets(
        evidence_of(cells, [[1]]), options_with(**changes)
    ).values()
    assert (target.kind, target.is_stated) == (kind, kind == "min_exposure")
    assert target.shares == pytest.approx(shares)


@pytest.mark.parametrize(
    ("least", "message"),
    [
        ({"kinds": {"tail": 0.1}}, "not among the item_attributes. Did you mean 'kind'"),
        ({"kind": {"tial": 0.1}}, "not a group of kind. Did you mean 'tail'"),
        ({"kind": {"head": 0.7, "tail": 0.4}}, "cannot all hold: together they need 110%"),
        ({"kind": {"tail": 10}}, "Bad value for min_exposure"),
        ({"tail": 0.1}, "Bad value for min_exposure"),
    ],
)
def test_least_shares_that_make_no_sense_are_refused(least, message):
    with pytest.raises(InputError, match=message):
        assessed(evidence_of(TIERS, [[1]]), min_exposure=least)


def test_least_shares_are_never_passed_over():
    evidence, least = evidence_of(TIERS, tiered(100, [])), {"kind": {"tail": 0.1}}
    assert assessed(evidence, ["NDCG"], min_exposure=least).found.verdicts[0].status == "found"
    with pytest.raises(InputError, match="no item attribute was given"):
        assessed(replace(evidence, catalogue=Catalogue(np.arange(101), 100)), min_exposure=least)


@pytest.mark.parametrize(
    ("tail_places", "least", "severity", "words"),
    [
        (
            [],
            {},
            "large",
            "get 0% of the exposure, where the group's target, its share of the catalogue, is 50%",
        ),
        (range(5, 10), {}, "moderate", "'tail' get 35% of the exposure"),
        ([8], {"kind": {"tail": 0.1}}, "small", "get 6.6% of the exposure"),
        ([1], {"kind": {"tail": 0.1}}, None, "No kind group was found to get less"),
    ],
)
def test_a_group_that_is_left_out_or_parked_low_is_found(tail_places, least, severity, words):
    result = stored(evidence_of(TIERS, tiered(400, tail_places)), min_exposure=least)
    (verdict,) = result["verdicts"]
    assert (verdict["figure"], verdict.get("severity")) == ("exposure_shortfall@10/kind", severity)
    assert words in verdict["text"]
    assert ("since no interactions were given" in result["notes"][0]) == (not least)
    assert len(Gate("found").evaluate(result)["tripped"]) == bool(severity)


@pytest.mark.parametrize("target", simulate.TARGETS)
@pytest.mark.parametrize(("n_makers", "loyalty"), [(3, 0.3), (2000, 0.3), (2000, 1)])
def test_lists_that_meet_their_targets_are_seldom_accused(n_makers, loyalty, target):
    alarms, over_floor = simulate.found_rate(0, 20, Market.of(n_makers, loyalty), 500, target)
    assert alarms <= 2 / 20
    if target == "catalogue":
        assert over_floor == pytest.approx(1, abs=0.25 if n_makers == 3 else 0.08)


def test_many_small_shortfalls_are_found_together_in_a_short_report(tmp_path):
    market = Market(np.full(3000, 10))
    result = build_result("Makers", market.assessed(np.random.default_rng(0), 4000, cut=0.5))
    (verdict,) = result.test.verdicts
    assert (verdict.status, verdict.text[:14]) == ("found", "Taken together")
    text = json.dumps(result.to_json())
    build_result_page(Result.from_json(json.loads(text)), tmp_path).write(tmp_path)
    assert len(text) < 50_000
    assert len(format_summary(result)) < 1500
    assert (tmp_path / "report.html").read_text("utf-8").count("<tr>") < 50
    left_out = next(name for name in result.test.exposure["maker"] if f'"{name}"' not in text)
    with pytest.raises(InputError, match="of the 3,000 groups of maker have metrics"):
        Gate(f"weighted_exposure@10/maker/{left_out}<0.1").evaluate(result.to_json())


def test_only_groups_that_are_truly_short_are_named():
    (verdict,) = Market.of(40).assessed(np.random.default_rng(0), 5000, cut=0.6).found.verdicts
    named = [name for name in verdict.text.split("'") if name[1:].isdigit()]
    assert named == ["m1", "m3", "m5"]


@pytest.mark.parametrize("condition", ["found", "exposure_shortfall@10/kind>0.5"])
@pytest.mark.parametrize(("n_users", "least"), [(3, 0.1), (200, 0.001)])
def test_a_gate_does_not_pass_a_share_that_the_users_cannot_show(n_users, least, condition):
    evidence = evidence_of(TIERS, tiered(n_users, []))
    with pytest.raises(InputError, match="Too few users to tell whether kind groups get"):
        Gate(condition).evaluate(stored(evidence, min_exposure={"kind": {"tail": least}}))


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (0.8, 0, "fixed"),
        (0.8, 0.5, "reduced"),
        (0.8, 0.8, "unchanged"),
        (0.4, 0.8, "worse"),
        (0, 0, "nothing_to_fix"),
    ],
)
def test_an_outcome_for_an_item_attribute(before, after, status):
    pair = (
        Market.of(4).assessed(np.random.default_rng(0), 3000, cut=cut, **AIMED)
        for cut in (before, after)
    )
    result = replace(of_fix(*pair), title="Makers")
    (outcome,) = result.to_json()["outcomes"]
    assert (outcome["attribute"], outcome["status"]) == ("maker", status)
    assert not before or "'m1' fell shortest" in outcome["text"]
    assert len(Gate("not_fixed").evaluate(result.to_json())["tripped"]) == (
        status not in ("fixed", "nothing_to_fix")
    )
    assert Result.from_json(result.to_json()).outcomes[0].figure == result.outcomes[0].figure


def test_a_mitigation_that_only_serves_the_users_it_saw_is_not_called_fixed():
    hidden, lists = np.arange(1000) < 300, tiered(1000, [])
    fit = {"hidden": hidden, "fitted": True, "aimed_items": ("kind",)}
    memorised = np.where(hidden[:, None], lists, tiered(1000, [0]))
    before, after = (
        assessed(evidence_of(TIERS, one, **fit), min_exposure={"kind": {"tail": 0.1}})
        for one in (lists, memorised)
    )
    result = of_fix(before, after).to_json()
    assert result["test"]["exposure_shortfall@10/kind"] == 0
    assert result["test"]["weighted_exposure@10_hidden/kind/tail"] == 0
    (outcome,) = result["outcomes"]
    assert (outcome["figure"], outcome["status"]) == (
        "exposure_shortfall@10_hidden/kind",
        "unchanged",
    )


def test_users_and_items_may_share_an_attributes_name_and_the_users_who_pay_are_named():
    codes, lists = np.arange(600) % 2, tiered(600, [])
    answers = UserItems(np.arange(600), np.where(codes, lists[:, 0], lists[:, 9]))
    pair = []
    for items in lists, np.where(np.arange(10) == 0, 100, lists):
        evidence = evidence_of(
            TIERS, items, attributes={"kind": Groups(["F", "M"], codes)}, aimed_items=("kind",)
        )
        evidence = replace(evidence, lists=evidence.lists.judged_by(answers))
        pair.append(assessed(evidence, ["NDCG", "DP"], min_exposure={"kind": {"tail": 0.2}}))
    result = of_fix(*pair)
    (outcome,) = result.outcomes
    assert (outcome.status, outcome.worst_group[0]) == ("fixed", "M")
    assert "NDCG@10 got worse for 'M'" in format_summary(result)


def test_a_later_report_states_a_change_in_the_lists_but_not_one_in_the_target():
    starved, parked = (evidence_of(TIERS, tiered(400, places)) for places in ([], range(5, 10)))
    said = summary_since(assessed(starved), assessed(parked))
    assert (
        "Still found, but smaller: Exposure shortfall@10 (kind), from 0.485 to 0.148 above" in said
    )
    lowered = assessed(starved, min_exposure={"kind": {"tail": 0.1}})
    assert "Not comparable, as the target differs" in summary_since(assessed(starved), lowered)
    assert simulate.false_changes(0, 30, Market.of(300), 500, "interactions") <= 4 / 30
