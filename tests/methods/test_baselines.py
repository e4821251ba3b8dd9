import numpy as np
import pytest
import torch
from planted import planted, write
from support import config, figures, trained

from recbole_fair import InputError, metrics
from recbole_fair.files import PROPERTIES
from recbole_fair.measure.catalogue import lookup_metric
from recbole_fair.methods.focf import item_gaps
from recbole_fair.nn.indices import distinct
from recbole_fair.scoring.of_model import evidence_of, scores_of
from recbole_fair.scoring.snapshot import Snapshot

FOCF_OBJECTIVES = ["value", "absolute", "under", "over", "nonparity"]


@pytest.fixture(scope="module")
def telling(tmp_path_factory):
    """Gender shows in users' tastes, but explains little of their ratings."""
    data_path = tmp_path_factory.mktemp("telling")
    write(
        data_path, "own", *planted(n_users=900, n_items=80, per_user=20, generosity=0.3, taste=0.4)
    )
    return {"dataset": "own", "data_path": data_path, "sensitive_attributes": ["gender"]}


@pytest.mark.parametrize("model", ["GapReg", "FairMixup"])
def test_gap_penalties_close_a_planted_gap(biased, model):
    before, after = (figures(name, metrics=["CGF_DP"], **biased) for name in ("DMF", model))
    assert after["cgf_dp_std/gender"] < before["cgf_dp_std/gender"] / 4
    assert after["auc"] > 0.8


@pytest.mark.parametrize(
    ("model", "options", "key"),
    [
        # Its discriminator is an MLP. Kernel ridge regression still reads about 0.75.
        ("AdvLearning", {"discriminator_steps": 5}, "probe/gender/mlp"),
        (
            "AdvLearning",
            {
                "fair_weight": 3,
                "discriminator_steps": 5,
                "filter_mode": "separate",
                "sensitive_attributes": ["gender", "region"],
            },
            "probe/gender",
        ),
        (
            "CompositionalFilter",
            {"filter_epochs": 5, "filter_batch_size": 2048, "filter_learning_rate": 0.01},
            "probe/gender",
        ),
        ("LEACE", {}, "probe/gender/logistic"),
        ("FairMI", {"task": "click", "base_model": "DMF"}, "probe/gender"),
    ],
)
def test_filters_lower_their_probe(telling, model, options, key):
    settings = config(model, **telling | options).settings
    shared = telling | {
        "task": settings["task"],
        "hidden_attribute_ratio": 0.3,
        "metrics": ["Probe"],
    }
    before, after = figures(settings["base_model"], **shared), figures(model, **shared | options)
    assert before[key] > 0.8
    assert after[key] < before[key] - 0.15
    if settings["task"] == "click":
        assert after["auc"] > before["auc"] - 0.08
    else:
        assert after["rmse"] < before["rmse"] + 0.2


def test_fairmi_evens_out_top_k_lists(two_tastes):
    options = two_tastes | {"task": "ranking", "epochs": 8, "metrics": ["DP"]}
    before, after = figures("LightGCN", **options), figures("FairMI", fair_epochs=8, **options)
    assert after["dp@10/gender"] < 0.8 * before["dp@10/gender"]
    assert after["ndcg@10"] > 0.8 * before["ndcg@10"]


def test_leace_leaves_the_known_groups_with_one_mean(telling):
    model = trained(config("LEACE", epochs=2, **telling)).model
    groups = model.groups["gender"]
    for vectors, equal in ((model.backbone.tables()[0], False), (model.tables()[0], True)):
        assert (
            torch.allclose(vectors[groups == 0].mean(0), vectors[groups == 1].mean(0), atol=1e-5)
            == equal
        )


@pytest.mark.parametrize("objective", FOCF_OBJECTIVES)
def test_focf_penalises_what_is_reported(objective):
    torch.manual_seed(0)
    scores, targets = torch.randn(60), torch.randn(60)
    items, groups = torch.randint(25, (60,)), torch.randint(-1, 2, (60,))
    known = (column[groups >= 0] for column in (scores, targets, items, groups))
    expected = metrics.yao_huang(*known)[f"{objective}_unfairness"]
    gaps, count = item_gaps(objective, scores, targets, distinct(items), groups, 2)
    assert gaps.sum() / count == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("objective", FOCF_OBJECTIVES)
def test_focf_lowers_its_own_unfairness(tmp_path, objective):
    # A heavily regularised model serves the majority's taste, and errs for the minority.
    inter, users = planted(n_users=900, n_items=12, per_user=10, generosity=0.8)
    write(".", "own", inter, users)
    options = {
        "dataset": "own",
        "data_path": ".",
        "sensitive_attributes": ["gender"],
        "task": "rating",
    }
    options |= {
        "metrics": ["Yao_Huang"],
        "biases": False,
        "embedding_prior": 0,
        "vector_decay": 0.3,
        "embedding_size": 8,
    }
    before, after = (
        figures("PMF", **options),
        figures("FOCF", fair_objective=objective, fair_weight=3, **options),
    )
    key = f"{objective}_unfairness/gender"
    assert after[key] < 0.8 * before[key]
    assert after["rmse"] < before["rmse"] + 0.15


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"model": "FOCF", "task": "ranking"}, "--task=rating"),
        ({"model": "MACE", "task": "rating", "fair_criterion": "eo"}, "--task=click"),
        ({"model": "GapReg", "fair_constraint": "mixup"}, "--model=FairMixup"),
        ({"model": "CompositionalFilter", "graph_weight": 1}, "--model=FairGo"),
    ],
)
def test_unsupported_combinations_are_refused_before_data_is_read(options, remedy):
    with pytest.raises(InputError, match=remedy):
        config(dataset="absent", **options)


def ablated(name=None):
    files = [f"ablation/{name}"] if name else None
    few = {"epochs": 2, "fair_epochs": 1, "fair_batches_per_epoch": 8, "metrics": ["AUC"]}
    weight = {} if name == "no_ecgf" else {"fair_weight": 5}
    return trained(config("MACE", config_file_list=files, **few, **weight))


def test_every_ablation_changes_the_model():
    names = [path.stem for path in (PROPERTIES / "ablation").iterdir()]
    vectors = [ablated(name).model.tables()[0].sum().item() for name in [None, *names]]
    assert len(set(vectors)) == len(vectors) == 11


def test_classic_iv_serves_the_endogenous_part_and_random_iv_stays_random():
    model = ablated("classic_iv").model
    expected = model.reconstruction.endogenous(model.backbone.tables()[0])
    torch.testing.assert_close(model.tables()[0], expected)
    model = ablated("random_iv").model
    untrained = type(model)(model.config, model.dataset)
    assert torch.equal(
        model.reconstruction.exogenous[0].weight, untrained.reconstruction.exogenous[0].weight
    )


def test_the_variant_that_reads_the_attribute_is_scored_afresh_in_each_shifted_set():
    experiment = ablated("attribute_input")
    model, split = experiment.model, experiment.test_split
    with torch.no_grad():
        model.attribute_vectors[0].normal_()
    rows = evidence_of(Snapshot(model), split, [lookup_metric("cgf_dp")], split.settings).rows
    users, drawn = split.rows().users.numpy(), np.arange(121) % 2
    found = rows.supposed["gender"][drawn[users], np.arange(len(users))]
    model.groups["gender"] = torch.from_numpy(drawn)
    np.testing.assert_allclose(found, scores_of(Snapshot(model), split.rows()), atol=1e-6)
    assert not np.allclose(found, rows.scores, atol=1e-3)


def test_leace_erases_in_full_on_rankings_if_the_limits_allow(two_tastes):
    limits = {"max_accuracy_loss": 0.9, "max_group_loss": 0.9}
    options = {"task": "ranking", "base_model": "PMF", "epochs": 5, "metrics": ["NDCG"]}
    experiment = trained(config("LEACE", **two_tastes | options | limits))
    assert experiment.model.fair_weight >= 1
