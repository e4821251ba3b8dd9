import numpy as np
import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.commands.gate import Gate

RESULT = {
    "test": {"ndcg@10": 0.29, "auc/age/[25, 35)": 0.5, "auc/sex/F": 0.5, "auc/sex/f": 0.9}
    | {"probe/race/ethnicity": 0.7, "auc/age/<25": 0.5, "cgf_dp_std/sex": None},
    "before": {"ndcg@10": 0.3},
    "previous": {"ndcg@10": 0.29},
    "groups": {"sex": {"sizes": {"F": 50, "f": 50}}},
    "verdicts": [
        {
            "figure": "probe/race/ethnicity",
            "attribute": "race/ethnicity",
            "status": "found",
            "severity": "large",
        }
    ],
}


@pytest.mark.parametrize(
    ("conditions", "count"),
    [
        ("found", 1),
        ("ndcg@10<0.98*before", 1),
        ("NDCG@10 < 0.95 * before", 0),
        ("ndcg@10<0.98*previous", 0),
        ("ndcg@10<before; found", 2),
        ("auc/age/[25, 35)<0.6, probe/race/ethnicity>0.6, auc/age/<25<0.6", 3),
        ("[found, ndcg@10<0.1]", 1),
        (["auc/sex/F<0.6", "auc/sex/f<0.6"], 1),
    ],
)
def test_the_conditions_that_hold_are_listed(conditions, count):
    assert len(Gate(conditions).evaluate(RESULT)["tripped"]) == count


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ("AUC/sex/F<0.6", "could be auc/sex/F or auc/sex/f"),
        ("cgf_dp_std/sex>1", "was not measured"),
        ("ndcg@10<baseline", "compares with baseline"),
        ("probe/race/ethnicity>before", "not measured for before"),
        ("ndcg@10<low, auc/sex/F<0.6", "cannot read"),
        ("ndcg@10=1", "cannot read"),
        ("", "cannot read"),
    ],
)
def test_a_gate_never_passes_for_want_of_a_metric(conditions, message):
    with pytest.raises(InputError, match=message):
        Gate(conditions).evaluate(RESULT)


def test_nor_because_the_model_is_constant():
    constant = RESULT | {"verdicts": [{"status": "found", "attribute": None}]}
    assert "constant" in Gate("probe/race/ethnicity>0.9").evaluate(constant)["tripped"][0]
    fine = {"outcomes": [{"figure": "delta_dp/sex", "status": "nothing_to_fix"}]}
    assert "constant" in Gate("not_fixed").evaluate(constant | fine)["tripped"][0]


def test_nor_because_a_group_is_missing_from_what_a_mitigation_was_judged_on():
    verdict = {"figure": "probe/sex", "attribute": "sex", "missing_groups": ["f"]}
    verdict["status"] = "found"
    outcome = {"figure": "probe/sex/logistic", "status": "fixed"}
    with pytest.raises(InputError, match="too few users of the group 'f'"):
        Gate("not_fixed").evaluate(RESULT | {"verdicts": [verdict], "outcomes": [outcome]})


def test_a_gate_without_enough_users_names_the_group():
    users = pd.DataFrame({"user_id": range(200), "disability": ["yes"] * 3 + ["no"] * 197})
    scores = users[["user_id"]].assign(score=np.random.default_rng(0).random(200))
    with pytest.raises(InputError, match="'yes', has 3 measured users"):
        recbole_fair.audit(users, "disability", scores=scores, fail_if="found")
