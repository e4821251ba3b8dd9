"""Gates and sentences, from users' tables to the exit status."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError


def shop(gap=0.0, n_users=600, seed=0):
    """Mean scores have an s.d. of 0.1 between users, and are `gap` s.d. higher for group 'b'."""
    rng, ids = np.random.default_rng(seed), np.arange(n_users)
    users = pd.DataFrame(
        {"user_id": ids, "team": np.where(ids % 2, "b", "a"), "town": np.array([*"xyz"])[ids % 3]}
    )
    levels = rng.normal(size=n_users // 2).repeat(2) + gap * (ids % 2)
    scores = (0.5 + 0.1 * levels).clip(0.01, 0.99)
    return users, pd.DataFrame({"user_id": ids, "score": scores})


@pytest.fixture
def audit(command):
    def call(users, scores, attributes, *options):
        users.to_csv("users.csv", index=False)
        scores.to_csv("scores.csv", index=False)
        files = "--users=users.csv", "--scores=scores.csv"
        status, *said = command("audit", *files, f"--sensitive_attributes=[{attributes}]", *options)
        return status, " ".join("".join(said).split())

    return call


@pytest.mark.parametrize(
    ("gap", "statuses"),
    [(0, [0, 0, 0]), (0.13, [3, 0, 0]), (0.35, [3, 3, 0]), (0.8, [3, 3, 3])],
)
def test_a_gate_trips_from_its_severity_up(audit, gap, statuses):
    tables, words = shop(gap, 4000), ("found", "moderate", "large")
    assert [audit(*tables, "team", f"--fail_if={word}")[0] for word in words] == statuses


def test_a_gate_refuses_an_attribute_or_a_limit_with_too_few_users(audit):
    users, scores = shop()
    users["rare"] = np.where(users.index < 3, "few", "many")
    assert audit(users, scores, "team", "--fail_if=found, delta_dp/team>0.2")[0] == 0
    status, said = audit(users, scores, "team,rare", "--fail_if=found")
    assert (status, "no verdict to check for rare" in said) == (2, True)
    status, said = audit(users, scores, "rare", "--fail_if=delta_dp/rare>0.9")
    assert (status, "has only 3 users" in said) == (2, True)


def test_a_gate_refuses_when_a_whole_group_has_no_scores_unless_it_trips(audit):
    for gap, expected in (0, 2), (1, 3):
        users, scores = shop(gap)
        status, said = audit(users, scores[users["town"] != "z"], "team,town", "--fail_if=found")
        assert (status, "'z'" in said) == (expected, True)


def test_a_random_model_is_no_evidence_for_a_gate(audit):
    users, scores = shop(n_users=6)
    scores = pd.concat([scores.assign(target=target) for target in (0, 1)] * 5)
    assert audit(users, scores, "team", "--fail_if=found")[0] == 2


def test_an_attribute_that_was_added_or_dropped_is_said_to_be(audit):
    tables = shop(1)
    audit(*tables, "town", "--output_dir=town")
    said = audit(*tables, "team", "--previous=town", "--output_dir=team")[1]
    assert "Newly measured, and found: Delta-DP (team)" in said
    said = audit(*tables, "town", "--previous=team")[1]
    assert "No longer measured: Delta-DP (team) (found then)" in said
    assert "No longer found" not in said
    assert "No longer found: Delta-DP (team)" in audit(*shop(), "team", "--previous=team")[1]


def test_ages_in_years_are_binned_by_audit_as_by_import():
    users, scores = shop()
    users["age"] = 18 + users.index % 60
    audited = recbole_fair.audit(users, "age", scores=scores)["groups"]["age"]["sizes"]
    events = pd.DataFrame({"user_id": users.index.repeat(5), "item_id": np.arange(3000) % 37})
    recbole_fair.import_data("shop", interactions=events, users=users, data_path=".")
    quick = {"epochs": 1, "metrics": ["NDCG"], "sensitive_attributes": ["age"], "task": "ranking"}
    imported = recbole_fair.run("PMF", "shop", data_path=".", **quick)["groups"]["age"]["sizes"]
    assert imported == audited
    assert list(audited.values()) == [150] * 4


@pytest.mark.parametrize("gap", [0, 1])
def test_users_who_do_not_disclose_are_counted_and_compared(gap):
    users, scores = shop(gap)
    users["town"] = users["town"].where(users["team"] == "a")
    (said,) = recbole_fair.audit(users, "town", scores=scores)["findings"]
    assert "300 of the 600 users (50%) is not known" in said
    assert ("unlike the others" in said) == bool(gap)


def test_scored_rows_without_a_target_are_no_right_answers():
    users, scores = shop()
    rows = pd.concat([scores.assign(item_id=item) for item in range(12)])
    assert "ndcg@10" not in recbole_fair.audit(users, "team", scores=rows, task="ranking")["test"]


def test_not_fixed_gates_a_mitigation_and_holds_after_a_resume(biased, command):
    small = {"embedding_size": 8, "epochs": 4, "metrics": ["AUC"], "show_progress": False}
    recbole_fair.run("PMF", task="click", output_dir="base", **small, **biased)
    fix = "run", "--model=Rebalance", "--pretrained_run=base", "--fail_if=not_fixed"
    fix += ("--metrics=[AUC,Delta_DP]",)
    status, output, _ = command(*fix, "--max_accuracy_loss=0.2", "--output_dir=fixed")
    assert (status, "\nFIXED " in output) == (0, True)

    status, output, errors = command(*fix, "--max_accuracy_loss=0.01", "--output_dir=short")
    assert (status, "is reduced" in errors) == (3, True)
    assert "It was stopped by max_accuracy_loss" in " ".join(output.split())
    result = json.loads(Path("short/result.json").read_text())
    (outcome,), then, now = (result[name] for name in ("outcomes", "before", "test"))
    assert outcome["statistic"] == "delta_dp_dispersion/gender"
    excess = [
        one["delta_dp_dispersion/gender"] - one["delta_dp_dispersion_floor/gender"]
        for one in (then, now)
    ]
    assert outcome["removed"]["value"] == pytest.approx(1 - excess[1] / excess[0])
    assert outcome["accuracy_loss"] == pytest.approx(1 - now["auc"] / then["auc"])

    shutil.copytree("short", "stopped", ignore=shutil.ignore_patterns("result.json"))
    assert command("run", "--output_dir=stopped", "--resume=true")[0] == 3
    with pytest.raises(InputError, match="needs a fairness method's run"):
        recbole_fair.run("PMF", fail_if="not_fixed", **biased)
