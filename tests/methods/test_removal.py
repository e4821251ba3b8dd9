"""With default settings, how much each method removes on planted data, and at what cost.

The limits fail if what is left, or the cost, doubles.
"""

import pytest
from planted import clicks, write

import recbole_fair


@pytest.fixture(scope="module")
def bases(tmp_path_factory, two_tastes):
    directory = tmp_path_factory.mktemp("removal")
    write(directory, "sparse", *clicks())
    shared = {"sensitive_attributes": ["gender"], "show_progress": False}
    recbole_fair.run(
        "DMF",
        "sparse",
        data_path=directory,
        output_dir=directory / "click",
        metrics=["AUC"],
        **shared,
    )
    ranking = two_tastes | shared | {"task": "ranking", "metrics": ["NDCG"]}
    recbole_fair.run("LightGCN", output_dir=directory / "ranking", embedding_size=16, **ranking)
    return directory


def fixed(bases, task, model, **options):
    metrics = ["Probe"] if "Filter" in model else ["DP"] if task == "ranking" else ["Delta_DP"]
    return recbole_fair.run(
        model, pretrained_run=bases / task, metrics=metrics, show_progress=False, **options
    )


@pytest.mark.parametrize(
    ("task", "model", "options", "left", "cost"),
    [
        ("click", "MACE", {}, 0.38, 0.016),
        ("click", "GapReg", {}, 0.45, 0.015),
        ("click", "FairMixup", {}, 0.25, 0.02),
        ("click", "Rebalance", {}, 0.42, 0.02),
        ("click", "Rebalance", {"use_known_groups": True}, 0.38, 0.018),
        ("ranking", "MACE", {}, 0.2, 0.11),
        ("ranking", "Rebalance", {}, 0.2, 0.11),
        ("ranking", "KernelFilter", {}, 0.17, 0.24),
    ],
)
def test_the_share_left_and_the_share_of_accuracy_spent(bases, task, model, options, left, cost):
    (outcome,) = fixed(bases, task, model, **options)["outcomes"]
    assert 1 - outcome["removed"]["value"] < left
    assert outcome["accuracy_loss"] < cost


def test_the_limit_for_one_group_stops_a_mitigation_and_holds_on_test_data(bases):
    result = fixed(bases, "click", "Rebalance", max_group_loss=0.004, max_accuracy_loss=0.5)
    (outcome,) = result["outcomes"]
    assert result["strength"]["stopped_by"] == "group_limit"
    assert outcome["worst_group"]["loss"] < 0.008
    assert "It was stopped by max_group_loss" in outcome["text"]
