"""Property files that were written for RecBole and RecBole-FairRec."""

import shlex
from pathlib import Path

import pandas as pd
import pytest

import recbole_fair
from recbole_fair import InputError
from recbole_fair.config.layers import read_user_options, resolve

RANKED = "eval_args: {split: {RS: [8, 1, 1]}, group_by: user, order: RO, mode: uni20}\n"
FAIRREC = RANKED + (
    "sst_attr_list: [gender]\nthreshold: {rating: 3}\nneg_sampling: ~\npopularity_ratio: 0.1\n"
    "metrics: [NDCG, Hit, GiniIndex, PopularityPercentage, ValueUnfairness, OverUnfairness]\n"
    "valid_metric: NDCG@5\ntopk: [5]\nepochs: 1\ndataset: tiny\n"
)


@pytest.mark.parametrize(
    ("given", "task"),
    [
        ({"model": "DMF"}, "click"),
        ({"model": "DMF", "metrics": ["Recall", "GiniIndex"]}, "ranking"),
        ({"model": "DMF", "metrics": ["usual", "NDCG"]}, "click"),
        ({"model": "DMF", "metrics": ["MAE", "RMSE"]}, "rating"),
        ({"model": "FairGo", "metrics": ["AUC"]}, "click"),
        (
            {"model": "LightGCN", "eval_args": {"mode": {"valid": "uni9", "test": "full"}}},
            "ranking",
        ),
        ({"model": "PMF", "metrics": ["RMSE", "NDCG"], "eval_args": {"mode": "full"}}, "rating"),
        ({"model": "FOCF", "metrics": ["NDCG"]}, "rating"),
        ({"model": "BPR"}, "ranking"),
        ({"model": "FairGo", "base_model": "BPR"}, "ranking"),
        ({"model": "NeuMF", "eval_args": {"mode": "labeled"}}, "click"),
        ({"model": "FM"}, "click"),
        ({"model": "FM", "metrics": ["RMSE"]}, "click"),
        ({"model": "FM", "metrics": ["Hit"], "eval_args": {"mode": "pop50"}}, "ranking"),
        ({"model": "DMF", "metrics": ["NDCG"], "task": "click"}, "click"),
    ],
)
def test_the_task_follows_from_the_metrics_the_mode_and_the_model(given, task):
    assert resolve(given | {"dataset": "tiny"}).task == task


@pytest.mark.parametrize("model", ["BPR", "PMF"])
@pytest.mark.parametrize(
    "lines",
    [
        "eval_args: {split: {LS: valid_only}, order: TO, mode: full}",
        "eval_args: {split: {LS: test_only}, order: TO, mode: pop5}",
        "eval_args: {split: {RS: [0.8, 0, 0.2]}, group_by: ~, mode: {valid: uni5, test: full}}",
        "eval_args: {split: {TS: [8, 1, 1]}, order: TO, mode: full}\nrepeatable: true",
        RANKED + "train_neg_sample_args: {dynamic: true, candidate_num: 3}",
        RANKED + "train_neg_sample_args: {distribution: popularity, sample_num: 2, alpha: 0.5}",
        RANKED + "train_neg_sample_args: ~",
        RANKED + "train_neg_sample_args: {uniform: 1}",
    ],
)
def test_every_form_of_split_and_sampling_runs(model, lines):
    Path("mine.yaml").write_text(f"{lines}\nmetrics: [NDCG]\nepochs: 1\nshow_progress: false")
    result = recbole_fair.run(model, "tiny", "mine.yaml", output_dir="run")
    assert 0 < result["test"]["ndcg@10"] < 1 and result["verdicts"]
    assert ("has no test part" in str(result["findings"])) == ("valid_only" in lines)


@pytest.mark.parametrize(
    ("key", "stated", "leftover"),
    [
        ("train_neg_sample_args", {}, {"uniform": 5}),
        ("train_neg_sample_args", {"sample_num": 3}, {"popularity": 1, "strategy": "by"}),
        ("train_neg_sample_args", {"distribution": "popularity"}, {"by": 2}),
        ("eval_args", {"order": "TO"}, {"leave_one_num": 2}),
    ],
)
def test_parts_that_recbole_ignores_are_named_and_change_nothing(key, stated, leftover, caplog):
    found = resolve(read_user_options("BPR", "tiny", **{key: stated | leftover}))
    assert found[key] == resolve(read_user_options("BPR", "tiny", **{key: stated}))[key]
    assert ", ".join(leftover) in caplog.text
    with pytest.raises(InputError, match="sample_nun"):
        resolve(read_user_options("BPR", "tiny", train_neg_sample_args={"sample_nun": 3}))


def test_unused_options_get_one_line(command):
    Path("mine.yaml").write_text(
        "worker: 4\nsave_dataset: true\nn_layers: 3\nneg_sampling: {uniform: 1}\nlog_wandb: false\n"
        "valid_metric_bigger: true\nmetrics: [RMSE]\nvalid_metric: RMSE\nepochs: 3"
    )
    arguments = ["--model=PMF", "--dataset=tiny", "--config_files=mine.yaml", "--output_dir=run"]
    status, _, errors = command("run", *arguments, "--show_progress=false")
    assert status == 0
    assert errors == (
        "Left out, since they would do nothing in this run: worker, save_dataset, n_layers, "
        "neg_sampling.\n"
    )
    history = pd.read_csv("run/history.csv")
    assert recbole_fair.load("run").result["valid"]["rmse"] == pytest.approx(history["rmse"].min())


def test_all_problems_are_listed_at_once(command):
    Path("mine.yaml").write_text(
        "epoch: 3\nlearner: adan\ntopk: 0\niv_size: 3\nembedding_size: -1\nmetrics: [NDGC, Recal]"
    )
    status, _, errors = command("run", "--model=PMF", "--dataset=tiny", "--config_files=mine.yaml")
    assert status == 2
    for cause in ("'epochs'", "learner", "topk", "to MACE", "embedding_size", "'ndcg'", "'recall'"):
        assert cause in errors


def test_focf_is_judged_on_its_lists_as_fairrecs_users_expect():
    Path("focf.yaml").write_text(FAIRREC + "model: FOCF\nfair_objective: value\nfair_weight: 1")
    result = recbole_fair.run(config_file_list="focf.yaml", fair_epochs=1, show_progress=False)
    assert result["task"] == "rating"
    figures = {"ndcg@5", "giniindex@5", "head_share@5", "value_unfairness/gender", "rmse"}
    assert figures <= result["test"].keys()


def test_a_fairrec_model_is_answered_with_a_command_that_runs(command):
    Path("go.yaml").write_text(FAIRREC + "model: FairGo_PMF\naggr_method: LBA\nfair_weight: 0.1")
    status, _, errors = command("run", "--config_files=go.yaml")
    assert status == 2 and "--model=FairGo --base_model=PMF" in errors
    words = shlex.split(errors.partition("recbole-fair ")[2])
    assert command(*words, "--config_files=go.yaml", "--filter_epochs=1")[0] == 0
