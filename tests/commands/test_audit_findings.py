"""Audits of inputs on which a plausible result would be wrong."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.io import sampling

USERS = pd.DataFrame({"user_id": range(400), "gender": ["F", "M"] * 200})


def generate_pairs(seed, count):
    items = np.random.default_rng(seed).random((400, 40)).argsort()[:, :count]
    return pd.DataFrame({"user_id": np.arange(400).repeat(count), "item_id": items.ravel()})


def run_audit(lists=None, test_rows=None, **options):
    return recbole_fair.audit(
        users=USERS,
        recommendations=generate_pairs(0, 10) if lists is None else lists,
        test_interactions=generate_pairs(1, 4) if test_rows is None else test_rows,
        sensitive_attributes=["gender"],
        **options,
    )


def get_verdict(result, figure):
    return next((verdict for verdict in result["verdicts"] if verdict["figure"] == figure), None)


@pytest.mark.parametrize(
    ("is_unserved", "rates", "status"),
    [
        ("user_id % 4 == 0", (0.5, 0.0), "found"),
        ("user_id % 2 == 1 and user_id < 60", (0.0, 0.15), "found"),
        ("user_id >= 100", (0.75, 0.75), "not_found"),
    ],
)
def test_users_with_test_rows_and_no_list_are_counted_by_group(is_unserved, rates, status):
    result = run_audit(generate_pairs(0, 10).query(f"not ({is_unserved})"))
    assert [result["test"][f"no_list_rate/gender/{group}"] for group in "FM"] == list(rates)
    assert get_verdict(result, "no_list_rate_gap/gender")["status"] == status
    assert f"{200 * rates[0]:.0f} of 200 in gender 'F'" in " ".join(result["notes"])


def test_an_audit_in_which_every_user_has_a_list_has_no_such_metric():
    assert not [key for key in run_audit()["test"] if "no_list" in key]


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ("interaction_type", [1, 2, 3, 4]),
        ("x7", [10, 20, 30]),
        ("reaction_id", [1, 2, 3]),
        ("event_code", range(1, 13)),
    ],
)
def test_integer_event_types_in_test_rows_need_a_decision(column, codes):
    rows = generate_pairs(1, 4)
    rows[column] = np.random.default_rng(2).choice(codes, len(rows))
    with pytest.raises(InputError, match=f"'{column}' that could say which rows are liked"):
        run_audit(test_rows=rows)
    result = run_audit(test_rows=rows, label_column=column, positive_values=[str(codes[0])])
    expected = run_audit(test_rows=rows[rows[column] == codes[0]].drop(columns=column))
    assert result["test"]["ndcg@10"] == expected["test"]["ndcg@10"]


@pytest.mark.parametrize(("group_size", "expected"), [(16, "too_few_users"), (40, "not_found")])
def test_not_found_needs_power_after_the_correction(group_size, expected):
    rng = np.random.default_rng(3)
    scores = generate_pairs(4, 8).query(f"user_id < {2 * group_size}")
    scores = scores.assign(score=rng.random(len(scores)), target=rng.integers(2, size=len(scores)))
    result = recbole_fair.audit(users=USERS, scores=scores, sensitive_attributes=["gender"])
    assert get_verdict(result, "delta_dp/gender")["status"] == expected


def test_a_samples_exposure_targets_and_group_sizes_come_from_all_rows(monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_USERS", 10)
    monkeypatch.setattr(sampling, "SMALL_GROUP", 30)
    items = pd.DataFrame({"item_id": range(40), "maker": np.arange(40) % 5})
    options = {"interactions": generate_pairs(5, 6), "items": items, "item_attributes": ["maker"]}
    whole, sample = run_audit(**options), run_audit(sample_rows=500, **options)
    assert "estimated from a sample" in str(sample)
    assert sample["groups"]["gender"]["sizes"] == whole["groups"]["gender"]["sizes"]
    expected = (options["interactions"]["item_id"] % 5).value_counts(normalize=True).sort_index()
    targets = [row["target"] for row in sample["exposure"]["maker"].values()]
    assert targets == pytest.approx(expected.tolist())
