"""Checkpoints that RecBole's own trainer saved."""

import os
import pickle
import re
import shutil
from argparse import Namespace
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from recbole.model.general_recommender import BPR
from recbole.quick_start import load_data_and_model
from stock_script import LABELLED, SEQUENTIAL, WITH_FEATURES, staged_run, stock_run

import recbole_fair
from recbole_fair import InputError
from recbole_fair.integrations.recbole.core import repairs

GENDER = {"sensitive_attributes": ["gender"], "shift_draws": 2, "floor_draws": 5}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("BPR", {}),
        ("BPR", {"eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO"}}),
        ("NGCF", {}),
        ("LightGCN", {"user_inter_num_interval": "[5,inf)", "item_inter_num_interval": "[5,inf)"}),
        ("EASE", {}),
        ("ItemKNN", {}),
        ("SASRec", SEQUENTIAL),
        ("DeepFM", LABELLED),
        ("KGCN", {"load_col": None}),
        ("RippleNet", {"load_col": None, "n_memory": 2, "embedding_size": 4}),
    ],
)
def test_our_accuracy_equals_recboles_on_the_same_weights(model, options, featured):
    path, theirs = stock_run(model, featured, **options)
    ours = recbole_fair.evaluate(path, **GENDER, metrics=[key.split("@")[0] for key in theirs])
    assert {key: ours["test"][key] for key in theirs} == pytest.approx(theirs, abs=2e-6)
    assert ours["verdicts"]


@pytest.mark.parametrize("model", ["BPR", "EASE"])
def test_a_method_starts_from_a_checkpoint_and_then_does_without_it(model, featured, command):
    path, theirs = stock_run(model, featured)
    result = recbole_fair.run(
        "Rebalance",
        pretrained_run=path,
        fair_weight=3,
        output_dir="run",
        metrics=["NDCG"],
        **GENDER,
    )
    assert result["before"]["ndcg@10"] == pytest.approx(theirs["ndcg@10"], abs=2e-6)
    status, lists, _ = command("recommend", path, "--user_ids=[001]", "--k=2")
    assert (status, len(lists.splitlines())) == (0, 3)
    with pytest.raises(InputError, match="trained with seed=2020"):
        recbole_fair.run("Rebalance", pretrained_run=path, seed=1, **GENDER)
    Path(path).unlink()
    assert recbole_fair.evaluate("run")["test"] == result["test"]


def test_evaluate_saves_a_run_directory_and_can_switch_the_ranking(featured):
    path, theirs = stock_run("BPR", featured)
    with pytest.raises(InputError, match=r"Say which attributes.*gender"):
        recbole_fair.evaluate(path)
    full = recbole_fair.evaluate(path, output_dir="run", **GENDER)
    assert "probe/gender" in full["test"] and len(recbole_fair.recommend("run", ["001"])) == 10
    sampled = recbole_fair.evaluate("run", eval_args={"mode": "uni10"}, metrics=["NDCG"])
    assert sampled["test"]["ndcg@10"] > 2 * theirs["ndcg@10"]


def assert_recboles_figures(path, theirs, tolerance=2e-6):
    """Also once the checkpoint has become a run directory."""
    metrics = [key.partition("@")[0] for key in theirs]
    with patch("recbole_fair.runs.result_files.build_result_page"):
        ours = recbole_fair.evaluate(path, "run", metrics=metrics, **GENDER)["test"]
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=tolerance)
    Path(path).unlink()
    assert recbole_fair.evaluate("run")["test"] == ours


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("FwFM", LABELLED),
        ("FwFM", LABELLED | {"seeds_again": False}),
        ("NNCF", {"neigh_info_method": "random", "neigh_num": 10, "num_conv_kernel": 4}),
    ],
)
def test_state_that_a_model_draws_and_does_not_save_is_drawn_again(model, options, featured):
    assert_recboles_figures(*stock_run(model, featured, **options))


@pytest.mark.parametrize("model", ["DIN", "DIEN"])
def test_among_sampled_items_recboles_auc_and_log_loss_are_given(model, featured):
    small = {"load_col": WITH_FEATURES, "mlp_hidden_size": [8], "MAX_ITEM_LIST_LENGTH": 3}
    path, theirs = stock_run(model, featured, **small, epochs=1, learning_rate=0.05)
    assert theirs.keys() == {"auc", "logloss"}
    # RecBole's own figures move by about 0.002 with the items that it samples.
    assert_recboles_figures(path, theirs, tolerance=0.01)


def test_a_last_stage_needs_no_earlier_file_and_pretraining_alone_is_refused(featured):
    path, theirs = staged_run("RaCT", featured, mlp_hidden_size=[8], latent_dimension=8)
    with pytest.raises(InputError, match=r"only pretrains it.*finetune"):
        recbole_fair.load(next(Path("saved/actor_pretrain").iterdir()))
    shutil.rmtree("saved/critic_pretrain")
    assert_recboles_figures(path, theirs)


def test_paths_and_numpy_numbers_among_the_settings_are_read(featured):
    options = {
        "data_path": Path(featured["data_path"]),
        "checkpoint_dir": Path("kept"),
        "embedding_size": np.int64(8),
        "learning_rate": np.float32(0.02),
        "eval_args": {"split": {"RS": list(np.array([0.6, 0.2, 0.2]))}, "leave_one_num": 2},
        "load_col": defaultdict(list, inter={"user_id", "item_id"}),
        "train_neg_sample_args": {"uniform": 1},
        "own": [datetime(2024, 5, 1), Namespace(gpu=0), torch.float16],
        "learner": "one that RecBole replaces by Adam",
    }
    path, theirs = stock_run("BPR", featured, **options)
    config = load_data_and_model(shutil.copy(path, "copy.pth"))[0]
    assert all(config[key] == options[key] for key in ("checkpoint_dir", "embedding_size", "own"))
    assert_recboles_figures(path, theirs)
    assert recbole_fair.load("run").config["learning_rate"] == pytest.approx(0.02)


class Foreign:
    pass


@pytest.mark.parametrize(
    "damage",
    [
        {"other_parameter": {"max_cnt": Foreign()}},
        {"other_parameter": {"max_cnt": Foreign}},
        {"other_parameter": {"max_cnt": [{1, 2}, b"bytes"]}},
        {"other_parameter": {"max_cnt": np.array([Foreign()])}},
        {"other_parameter": {"max_cnt": torch.device("cpu")}},
        {"other_parameter": Foreign()},
        {"state_dict": {"fake_loss": Foreign()}},
        {"best_valid_score": Foreign()},
        {"seed": Foreign()},
    ],
)
def test_a_foreign_object_gets_a_message_and_never_a_default(damage, featured, command):
    contents = torch.load(stock_run("Pop", featured)[0], weights_only=False)
    (name,) = damage
    (contents if name in contents else contents["config"].final_config_dict).update(damage)
    torch.save(contents, "odd.pth", pickle_protocol=4)
    status, _, errors = command("evaluate", "odd.pth", "--sensitive_attributes=[gender]")
    assert status == 2 and re.search(f"{name} in the checkpoint .*odd.pth cannot be read", errors)


def test_nested_tensors_are_moved_to_the_device_of_a_recbole_script(featured):
    options = {"load_col": None, "n_memory": 2, "embedding_size": 4, "epochs": 1, "eval_step": 0}
    path = shutil.copy(stock_run("RippleNet", featured, **options)[0], "copy.pth")
    ripples = repairs._load(None, path, "meta")["other_parameter"]["ripple_set"]
    assert {part.device.type for hops in ripples.values() for hop in hops for part in hop} == {
        "meta"
    }


class _Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("place", ["config", "state_dict", "optimizer", "other_parameter"])
def test_nothing_in_a_checkpoint_is_run(place, featured):
    path, _ = stock_run("Pop", featured)
    contents = torch.load(path, weights_only=False)
    torch.save(contents | {place: {"x": _Runs()}}, "bad.pth", pickle_protocol=4)
    Path("bare.pth").write_bytes(pickle.dumps(_Runs()))
    for read in (recbole_fair.load, load_data_and_model):
        with pytest.raises(InputError, match=r"asks to run \w+.mkdir"):
            read("bad.pth")
        with pytest.raises(InputError, match="not a checkpoint of RecBole's"):
            read("bare.pth")
    assert not Path("ran").exists()


def test_a_recbole_script_reloads_a_checkpoint_from_another_day(featured):
    path, _ = stock_run("NGCF", featured)
    config, model, *_ = load_data_and_model(shutil.copy(path, "copy.pth"))
    stored = torch.load(path, weights_only=False)
    assert config.final_config_dict == stored["config"].final_config_dict | {"repair_model": False}
    assert torch.equal(model.user_embedding.weight, stored["state_dict"]["user_embedding.weight"])
    assert torch.equal(model.restore_item_e, stored["other_parameter"]["restore_item_e"])


class PMF(BPR):
    """A user's own, under a name that we use too."""


def test_a_users_own_class_is_left_alone(featured):
    path, figures = stock_run(PMF, featured, embedding_size=64)
    assert figures == stock_run("BPR", featured)[1]
    with pytest.raises(InputError, match=r"PMF, which is not registered.*register_base_model"):
        recbole_fair.evaluate(path, **GENDER)


@pytest.mark.parametrize(
    ("model", "options", "metrics", "keys"),
    [
        (
            "BPR",
            {},
            ["NDCG", "DP", "GroupAccuracy", "Probe", "Head_Share"],
            ["dp@10/gender", "ndcg@10/gender/F", "probe/gender", "head_share@10"],
        ),
        ("GRU4Rec", SEQUENTIAL, ["DP", "EO"], ["dp@10/gender", "eo@10/gender"]),
        ("FM", LABELLED, ["AUC", "Delta_DP", "ValueUnfairness"], ["value_unfairness/gender"]),
    ],
)
def test_our_metrics_work_under_recboles_trainer(model, options, metrics, keys, featured):
    options = options | {"epochs": 1, "valid_metric": "AUC" if model == "FM" else "NDCG@10"}
    path, theirs = stock_run(model, featured, metrics=metrics, **options, **GENDER)
    ours = recbole_fair.evaluate(path, hidden_attribute_ratio=0)["test"]
    assert set(keys) <= theirs.keys()
    assert {key: theirs[key] for key in keys} == pytest.approx({k: ours[k] for k in keys}, abs=1e-5)
    plain = stock_run(model, featured, **options)[1]
    assert all(theirs[key] == plain[key] for key in plain.keys() & theirs.keys())
