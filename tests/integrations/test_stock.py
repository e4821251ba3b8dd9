"""RecBole's own models: on their own, and under our methods."""

from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from every_model import END, PAGE, START, outcome, resumes_exactly, settings_of
from recbole.data.interaction import Interaction
from recbole.trainer import Trainer
from stock_script import staged_run
from support import config, same_weights, trained, weights

import recbole_fair
from recbole_fair import InputError
from recbole_fair.data.rows import Rows
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.nn.layers import evaluating
from recbole_fair.runs.experiment import Experiment
from recbole_fair.scoring.snapshot import Snapshot

QUICK = {"metrics": ["NDCG"], "hidden_attribute_ratio": 0.2}


def on(base_model, featured, model=None, **options):
    given = settings_of(base_model, featured) | QUICK | options
    return config(model or base_model, base_model=base_model, **given)


def table_in_the_docs():
    rows = PAGE.read_text().split(START)[1].split(END)[0].splitlines()
    cells = [row.strip("| ").split(" | ") for row in rows[2:] if row.startswith("|")]
    return {name: methods for _, methods, names in cells for name in names.split(", ")}


@pytest.mark.parametrize("name", ["BPR", "ItemKNN", "SASRec", "SHAN", "DeepFM", "CKE", "GRU4RecKG"])
def test_each_kind_gives_verdicts_and_reopens_and_takes_the_methods_in_the_docs(name, featured):
    assert outcome(name, featured, Path("run")) == table_in_the_docs()[name]
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_the_docs_name_every_model():
    page = PAGE.read_text()
    added_by_1_2_1 = {"AsymKNN", "GRU4RecCPR", "SASRecCPR"}
    assert [name for name in RECBOLE_MODELS.keys() - added_by_1_2_1 if name not in page] == []
    assert len(table_in_the_docs()) >= 80


@pytest.mark.parametrize("name", ["BPR", "NGCF", "SASRec", "GRU4Rec", "BERT4Rec", "CORE", "FPMC"])
def test_the_vectors_give_the_models_own_scores_after_training(name, featured):
    experiment = trained(on(name, featured, learning_rate=0.05, train_batch_size=256))
    stock, users = experiment.model.backbone, torch.arange(1, 20)
    ours = Snapshot(experiment.model).every_item(users)
    batch = {"user_id": users}
    if stock.follows_history:
        rows = experiment.train_split.inter_feat
        histories = [rows["item_id"][rows["user_id"] == user][-10:] for user in users]
        batch["item_id_list"] = torch.nn.utils.rnn.pad_sequence(histories, batch_first=True)
        batch["item_length"] = torch.tensor([len(history) for history in histories])
    with torch.no_grad():
        own = stock.net.full_sort_predict(Interaction(batch)).view(len(users), -1)
    assert stock.has_vectors
    torch.testing.assert_close(ours, own, atol=1e-4, rtol=1e-4)


def test_a_recbole_model_gets_recboles_defaults_and_our_models_split(featured):
    settings = config("BPR", **featured).settings
    assert (settings.task, settings.epochs, settings.train_batch_size) == ("ranking", 300, 2048)
    assert (settings.learner, settings.weight_decay, settings["embedding_size"]) == ("adam", 0, 64)
    theirs, ours = (Experiment(config(name, **featured, task="ranking")) for name in ("BPR", "PMF"))
    assert torch.equal(theirs.test_split.rows().items, ours.test_split.rows().items)
    assert np.array_equal(theirs.test_split.hidden, ours.test_split.hidden)


def test_an_attribute_is_a_feature_only_if_load_col_says_so(featured):
    without = Experiment(config("FM", **featured)).model.backbone.net
    assert without.token_field_names == ["user_id", "item_id"]
    load_col = {"user": ["user_id", "gender"]}
    result = recbole_fair.run("FM", **settings_of("FM", featured) | {"load_col": load_col})
    assert any("FM is given gender as a feature" in line for line in result["findings"])


def test_a_history_is_encoded_once_and_never_holds_the_answer(featured):
    experiment = Experiment(on("GRU4Rec", featured, eval_args={"mode": "uni20"}))
    seen = []
    experiment.model.backbone.net.item_embedding.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0])
    )
    experiment.trainer.evaluate(experiment.test_split)
    histories, valid, test = (
        torch.cat(seen),
        *(split.rows() for split in (experiment.valid_split, experiment.test_split)),
    )
    assert len(histories) == experiment.test_split.user_num
    assert torch.equal(histories[valid.users, -1], valid.items)
    assert not (histories[test.users] == test.items[:, None]).any()


def test_a_row_is_scored_in_its_own_context(featured):
    load_col = {"inter": ["user_id", "item_id", "rating", "hour"]}
    experiment = trained(config("FM", **featured, epochs=1, load_col=load_col))
    test, model = experiment.test_split, experiment.model
    ours = model.task.output(Snapshot(model).raw(test.rows())).float()
    torch.testing.assert_close(ours, model.backbone.net.predict(test.inter_feat).detach())
    without = Snapshot(model).raw(Rows(test.rows().users, test.rows().items))
    assert not torch.allclose(ours, without.sigmoid())


@pytest.mark.parametrize("name", ["BPR", "MultiVAE", "LINE", "DiffRec", "RaCT"])
def test_a_stopped_run_ends_as_an_unbroken_one(name, featured):
    """Beside their weights, these have an annealing step, a shuffled list and a table of losses."""
    assert resumes_exactly(name, featured, Path("run"))


@pytest.mark.parametrize(
    ("name", "key", "stages"),
    [
        ("S3Rec", "train_stage", ["pretrain", "finetune"]),
        ("RaCT", "train_stage", ["actor_pretrain", "critic_pretrain", "finetune"]),
        ("KD_DAGFM", "phase", ["teacher_training", "distillation", "finetuning"]),
    ],
)
def test_a_model_with_stages_goes_through_all_each_from_the_last(name, key, stages, featured):
    train_epoch, seen = Trainer._train_epoch, []

    def watched(trainer, *arguments):
        before = weights(trainer.model)
        losses = train_epoch(trainer, *arguments)
        seen.append((getattr(trainer.model, key), before, weights(trainer.model)))
        return losses

    small = {"S3Rec": {"MAX_ITEM_LIST_LENGTH": 3, "hidden_size": 8, "inner_size": 8}}
    with patch.object(Trainer, "_train_epoch", watched):
        trained(config(name, **settings_of(name, featured) | small.get(name, {})))
    assert [stage for stage, _, _ in seen] == stages
    assert all(same_weights(last[2], this[1]) for last, this in pairwise(seen))
    assert not any(same_weights(before, after) for _, before, after in seen)


def test_a_stage_starts_from_the_file_that_is_named(featured):
    small = {"mlp_hidden_size": [8], "latent_dimension": 8}
    path, _ = staged_run("RaCT", featured, **small)
    experiment = trained(on("RaCT", featured, pre_model_path=path, learning_rate=1e-12, **small))
    stored = torch.load(path, weights_only=False)["state_dict"]
    torch.testing.assert_close(
        experiment.model.backbone.net.encoder[0].weight, stored["encoder.0.weight"]
    )


def test_draws_on_a_gpus_generator_are_noticed(featured, monkeypatch):
    stock, state = Experiment(on("BPR", featured)).model.backbone, torch.zeros(4, dtype=torch.uint8)
    monkeypatch.setattr(stock, "device", torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: state.clone())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *_: None)
    for is_drawn in (False, True):
        with evaluating(stock), stock._enter_scoring_mode():
            state += is_drawn
        assert stock.draws == is_drawn


@pytest.mark.parametrize(
    ("method", "base_model"),
    [
        ("MACE", "BPR"),
        ("GapReg", "NGCF"),
        ("MACE", "SASRec"),
        ("FairMI", "GRU4Rec"),
        ("KernelFilter", "SASRec"),
        ("LEACE", "NCEPLRec"),
        ("Rebalance", "EASE"),
        ("Rebalance", "GRU4Rec"),
        ("Rebalance", "DeepFM"),
    ],
)
def test_a_method_changes_a_recbole_model_and_keeps_it_to_compare(method, base_model, featured):
    given = settings_of(base_model, featured) | {"hidden_attribute_ratio": 0.2}
    given["metrics"] = ["AUC" if base_model == "DeepFM" else "NDCG"]
    known = config(method, base_model=base_model, **given).settings
    few = {key: 2 for key in known if key.startswith(("fair_", "filter_")) and "epoch" in key}
    few |= {"fair_weight": 5} if "fair_weight" in known else {}
    plain = recbole_fair.run(base_model, output_dir="plain", **given)
    result = recbole_fair.run(method, base_model=base_model, output_dir="run", **given | few)
    accuracy = next(key for key in ("auc", "ndcg@10") if key in plain["test"])
    assert result["before"][accuracy] == plain["test"][accuracy]
    before, after = (pd.read_parquet(f"{name}/predictions.parquet") for name in ("plain", "run"))
    assert not np.allclose(before["score"], after["score"])
    assert recbole_fair.evaluate("run")["test"] == result["test"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "MACE", "base_model": "FISM"}, "no layer of FISM outputs one vector.*GapReg"),
        ({"model": "FairMixup", "base_model": "NeuMF"}, "interpolates.*no dot product.*GapReg"),
        ({"model": "GapReg", "base_model": "EASE"}, r"not trained by gradient.*Rebalance\.$"),
        ({"model": "FairGo", "base_model": "EASE"}, "no dot product.*Rebalance, or a base"),
        ({"model": "MACE", "base_model": "NCEPLRec", "rank": 5}, "no gradient.*KernelFilter"),
        ({"model": "BPR", "task": "rating"}, "gives no ratings.*PMF"),
        ({"model": "KD_DAGFM", "teacher": "print"}, "teacher is CIN or CrossNet"),
        ({"model": "S3Rec", "train_stage": "pretrain"}, "only pretrains S3Rec.*Leave train_stage"),
        ({"model": "RaCT", "train_stage": "critic"}, "one of actor_pretrain, critic_pretrain"),
        ({"model": "BPR", "embedding_size": "wide"}, "RecBole could not build BPR"),
        ({"model": "SASRec", "eval_args": {"order": "RO"}}, "order must be TO"),
        ({"model": "CKE", "dataset": "tiny"}, "needs the knowledge graph"),
        ({"model": "FM", "numerical_features": ["rating"]}, "cannot be a feature"),
    ],
)
def test_what_cannot_work_is_refused_with_what_would(options, message, featured):
    with pytest.raises(InputError, match=message):
        recbole_fair.run(**featured | options)
