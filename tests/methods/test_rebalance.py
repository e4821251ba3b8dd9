"""Every metric for user groups is measured on the users whose group Rebalance never saw."""

import numpy as np
import pandas as pd
import pytest
import torch
from planted import planted, write
from support import config, own_config, trained

import recbole_fair
from recbole_fair import InputError
from recbole_fair.backbones.pmf import PMF
from recbole_fair.scoring.of_model import figures_of, scores_of
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.scoring.validation import Validation

ACCURACY = {"click": "auc", "rating": "rmse", "ranking": "ndcg@10"}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """By task, the options of a run on a trained PMF."""
    directory = tmp_path_factory.mktemp("rebalance")
    inter, users = planted(n_users=1500, n_items=60, per_user=20, generosity=0.7, taste=0.6)
    # Three groups, of which the first two are alike.
    users["trio:token"] = users["gender:token"].where(users.index % 2 | (users.iloc[:, 1] == "F"))
    write(directory, "own", inter, users.fillna("X"))
    task_options = {}
    for task, metric in ACCURACY.items():
        shared = {
            "task": task,
            "data_path": directory,
            "sensitive_attributes": ["gender"],
            "hidden_attribute_ratio": 0.4,
            "metrics": [metric.partition("@")[0]],
            "show_progress": False,
        }
        small = {"embedding_size": 8, "epochs": 6, "batches_per_epoch": 16, "learning_rate": 0.05}
        split = {"split": {"RS": [6, 2, 2]}, "order": "RO", "group_by": "user"}
        recbole_fair.run(
            "PMF", "own", output_dir=directory / task, eval_args=split, **shared, **small
        )
        task_options[task] = shared | {"base_model": "PMF", "pretrained_run": directory / task}
    return task_options


@pytest.fixture(params=[True, False])
def has_vectors(request, monkeypatch):
    """If not, PMF simulates a model that has only scores."""
    if not request.param:
        monkeypatch.setattr(PMF, "has_vectors", False)
        monkeypatch.setattr(PMF, "scores", lambda pmf, rows: pmf.encode(rows).scored(pmf.scorer))
    return request.param


def evaluate_before_and_after(experiment, *metrics):
    split, hidden = experiment.test_split, experiment.test_split.hidden
    names = [*experiment.settings.metrics, *metrics]
    models = experiment.model.plain(), experiment.model
    return [figures_of(model, split, names, among=hidden) for model in models]


def get_disparity(values, name, attribute="gender"):
    return values[f"{name}/{attribute}"] - values[f"{name}_floor/{attribute}"]


def assert_accuracy_is_kept(task, before, after):
    base, mitigated = before[ACCURACY[task]], after[ACCURACY[task]]
    assert mitigated < 1.2 * base if task == "rating" else mitigated > 0.9 * base


@pytest.mark.parametrize(
    ("task", "criterion", "metric"),
    [
        ("click", "dp", "delta_dp"),
        ("click", "eo", "delta_eo"),
        ("rating", "dp", "delta_dp"),
        ("ranking", "dp", "dp@10"),
    ],
)
def test_rebalance_closes_the_gap_from_vectors_or_from_histories(
    options, task, criterion, metric, has_vectors
):
    experiment = trained(own_config("Rebalance", **options[task], fair_criterion=criterion))
    before, after = evaluate_before_and_after(experiment, metric.partition("@")[0])
    assert get_disparity(before, metric) > 0.1
    assert get_disparity(after, metric) < 0.3 * get_disparity(before, metric)
    assert_accuracy_is_kept(task, before, after)


def test_on_lists_eo_narrows_the_gap_in_hits_further_than_dp_does(options):
    experiments = [
        trained(own_config("Rebalance", **options["ranking"], fair_criterion=criterion))
        for criterion in ("dp", "eo")
    ]
    (before, under_dp), (_, under_eo) = (
        evaluate_before_and_after(run, "eo") for run in experiments
    )
    assert get_disparity(before, "eo@10") > 0.1
    assert get_disparity(under_eo, "eo@10") < min(
        get_disparity(under_dp, "eo@10"), get_disparity(before, "eo@10") / 2
    )
    assert_accuracy_is_kept("ranking", before, under_eo)


def test_on_ratings_eo_equalises_scores_among_high_ratings_and_among_low_ones(options):
    experiment = trained(own_config("Rebalance", **options["rating"], fair_criterion="eo"))
    split = experiment.test_split
    rows = split.rows()[torch.from_numpy(split.hidden)[split.rows().users]]
    groups, is_high = split.attributes["gender"].codes[rows.users], rows.labels > rows.labels.mean()
    before, after = (
        recbole_fair.metrics.delta_eo(Snapshot(model).raw(rows), is_high, groups)
        for model in (experiment.model.plain(), experiment.model)
    )
    assert before > 0.3
    assert after < 0.3 * before


@pytest.mark.parametrize(("task", "metric"), [("click", "delta_dp"), ("ranking", "dp@10")])
def test_several_attributes_with_more_than_two_groups(options, task, metric):
    named = {"sensitive_attributes": ["region", "trio"]}
    experiment = trained(own_config("Rebalance", **options[task] | named))
    before, after = evaluate_before_and_after(experiment, metric.partition("@")[0])
    assert get_disparity(before, metric, "trio") > 0.1
    assert get_disparity(after, metric, "trio") < 0.35 * get_disparity(before, metric, "trio")
    assert_accuracy_is_kept(task, before, after)


@pytest.mark.parametrize("task", ["click", "ranking"])
@pytest.mark.parametrize("overrides", [{"fair_weight": 0}, {"sensitive_attributes": ["region"]}])
def test_with_no_weight_or_no_gap_every_score_is_the_base_models(options, task, overrides):
    model = trained(own_config("Rebalance", **options[task] | overrides)).model
    users = torch.arange(1, 50)
    assert torch.equal(Snapshot(model).every_item(users), Snapshot(model.plain()).every_item(users))


def test_a_budget_limits_the_loss_of_accuracy(options):
    records = [
        trained(own_config("Rebalance", **options["click"], **budget)).trainer.progress.strength
        for budget in ({"max_accuracy_loss": 0.2}, {"max_accuracy_loss": 0.02})
    ]
    unlimited, limited = (record["points"][record["chosen"]] for record in records)
    base = records[0]["points"][0]
    assert unlimited["accuracy"] < 0.98 * base["accuracy"] <= limited["accuracy"]
    assert unlimited["fairness"] < limited["fairness"] < base["fairness"]


def test_a_stored_run_recommends_the_rebalanced_lists(options, has_vectors):
    recbole_fair.run("Rebalance", "own", output_dir="out", **options["ranking"], fair_weight=5)
    gaps = []
    for directory in (options["ranking"]["pretrained_run"], "out"):
        run = recbole_fair.load(directory)
        lists = (
            run.recommend(run.experiment.test_split.user_tokens[1:])["item_id"]
            .to_numpy()
            .reshape(-1, 10)
        )
        groups = run.experiment.test_split.attributes["gender"].codes[1:]
        gaps.append(recbole_fair.metrics.dp_at_k(lists, groups))
    assert gaps[1] < 0.6 * gaps[0]
    if has_vectors:
        best = run.recommend(["001"], k=1).iloc[0]
        dot = run.user_vectors().loc["001"] @ run.item_vectors().loc[best["item_id"]]
        np.testing.assert_allclose(dot, best["score"], rtol=1e-4)


def test_score_offsets_reduce_the_variance_of_one_validation_row_per_user():
    """Compares the gap on validation rows with that over all of a user's items."""
    errors = []
    for seed in range(8):
        write(".", "own", *planted(n_users=150, per_user=25, generosity=0.3, taste=0, seed=seed))
        small = {"epochs": 2, "batches_per_epoch": 8, "embedding_size": 4, "metrics": ["AUC"]}
        model = trained(own_config("PMF", biases=True, **small)).model

        def compute_gap(rows, offsets=0, model=model):
            scores, groups = scores_of(Snapshot(model), rows) + offsets, model.groups["gender"]
            return scores[groups[rows.users] == 0].mean() - scores[groups[rows.users] == 1].mean()

        train, valid = (model.dataset.splits[phase].rows() for phase in ("train", "valid"))
        offsets = Validation(model).get_score_offsets(by_label=False)
        gaps = compute_gap(valid, offsets), compute_gap(valid)
        errors.append(np.subtract(gaps, compute_gap(train)))
    with_offsets, without_offsets = np.abs(errors).mean(0)
    assert with_offsets < 0.4 * without_offsets


@pytest.fixture(scope="module")
def tiers(tmp_path_factory):
    """Events in which the last 60 items are rare, and the vectors of a model of them."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("tiers")
    users, items = rng.normal(size=(800, 4)), rng.normal(size=(100, 4)) / 2
    users[:, 0] += 2 * (np.arange(800) % 2)
    users, items = np.c_[users, np.ones(800)], np.c_[items, -2.0 * (np.arange(100) >= 40)]
    liked = np.argsort(-users @ items.T - rng.gumbel(size=(800, 100)))[:, :10]
    tables = {
        "interactions": pd.DataFrame({"user_id": np.arange(8000) // 10, "item_id": liked.ravel()}),
        "users": pd.DataFrame({"user_id": range(800), "gender": np.arange(800) % 2}),
        "items": pd.DataFrame({"item_id": range(100), "tier": ["head"] * 40 + ["tail"] * 60}),
    }
    recbole_fair.import_data("own", **tables, data_path=directory, sensitive_attributes=["gender"])
    vectors = {
        f"{role}_vectors": pd.DataFrame(values).rename_axis(f"{role}_id")
        for role, values in {"user": users, "item": items}.items()
    }
    aims = {"item_attributes": ["tier"], "min_exposure": {"tier": {"tail": 0.3}}}
    quick = {"sensitive_attributes": ["gender"], "metrics": ["NDCG"], "show_progress": False}
    return (
        directory,
        tables | vectors,
        aims | quick | {"max_accuracy_loss": 0.6, "max_group_loss": 1},
    )


def compute_tail_share(lists):
    gains = 1 / np.log2(lists["rank"] + 1)
    return gains[lists["item_id"].astype(int) >= 40].sum() / gains.sum()


@pytest.mark.parametrize(("base_model", "balance"), [("LightGCN", None), ("ItemKNN", "items")])
def test_a_run_meets_an_item_target_on_any_base_model(tiers, base_model, balance):
    directory, _, options = tiers
    options = options | ({"balance": balance, "sensitive_attributes": None} if balance else {})
    result = recbole_fair.run(
        "Rebalance",
        "own",
        data_path=directory,
        base_model=base_model,
        task="ranking",
        output_dir="out",
        **options,
    )
    assert [outcome["attribute"] for outcome in result["outcomes"]] == ["gender"] * (
        not balance
    ) + ["tier"]
    assert result["outcomes"][-1]["status"] == "fixed"
    assert result["before"]["weighted_exposure@10/tier/tail"] < 0.2
    assert compute_tail_share(pd.read_parquet("out/lists.parquet")) == pytest.approx(0.3, abs=0.02)
    assert recbole_fair.evaluate("out")["test"] == result["test"]


@pytest.mark.parametrize("balance", ["items", "both"])
def test_the_export_of_debias_meets_an_item_target_for_new_items_too(tiers, balance):
    _, tables, options = tiers
    test_rows = tables["interactions"][::10]
    arguments = tables | options | {"test_interactions": test_rows, "balance": balance}
    recbole_fair.debias(model="Rebalance", **arguments, output_dir="out")
    users, items = (
        np.stack(pd.read_parquet(f"out/export/{n}.parquet")["vector"]) for n in ("users", "items")
    )
    scores, seen = users @ items.T, tables["interactions"].drop(test_rows.index)
    scores[seen["user_id"], seen["item_id"]] = -np.inf
    lists = pd.DataFrame(
        {"item_id": np.argsort(-scores)[:, :10].ravel(), "rank": np.arange(8000) % 10 + 1}
    )
    assert compute_tail_share(lists) == pytest.approx(0.3, abs=0.02)

    vectors = pd.concat(
        [tables["item_vectors"], tables["item_vectors"][-1:].rename(index={99: 100})]
    )
    with pytest.raises(InputError, match="--items=FILE with tier"):
        recbole_fair.apply("out", item_vectors=vectors)
    groups = pd.concat([tables["items"], pd.DataFrame({"item_id": [100], "tier": ["tail"]})])
    served = np.stack(
        recbole_fair.apply("out", item_vectors=vectors, items=groups)["items"]["vector"]
    )
    np.testing.assert_allclose(served, items[[*range(100), 99]], atol=1e-4)


def test_item_attributes_alone_are_only_measured_and_targets_need_lists():
    options = {"task": "ranking", "item_attributes": ["tier"]}
    assert config("Rebalance", **options)["balance"] == "users"
    assert config("Rebalance", **options, exposure_target="interactions")["balance"] == "both"
    with pytest.raises(InputError, match="--task=ranking"):
        config("Rebalance", item_attributes=["tier"], exposure_target="equal")
