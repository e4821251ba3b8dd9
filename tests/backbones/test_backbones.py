"""Our fast paths against RecBole's own forward passes, with each departure switched off."""

from copy import copy
from dataclasses import replace

import pandas as pd
import pytest
import scipy.sparse
import torch
from planted import write
from recbole.utils import get_model
from support import config, own_config, trained

from recbole_fair.runs.experiment import Experiment


def raw_scores(backbone, rows):
    return backbone.score(*backbone.encode(rows).per_row())


def stock(name, experiment):
    return get_model(name)(experiment.config, experiment.train_split).eval()


@pytest.mark.parametrize("matrix", ["01", "rating"])
def test_dmf_equals_recboles(matrix):
    plain = {"degree_power": 0, "signed_head": False, "hide_own_entry": False, "biases": False}
    experiment = trained(config("DMF", inter_matrix_type=matrix, epochs=1, **plain))
    theirs, rows = stock("DMF", experiment), experiment.test_split.rows()
    theirs.load_state_dict(experiment.model.backbone.net.state_dict())
    expected = theirs.forward(rows.users, rows.items)
    assert expected.std() > 1e-3
    found = raw_scores(experiment.model.backbone, rows)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-5)


def test_lightgcn_equals_recboles(monkeypatch):
    def update(matrix, entries):
        for pair, value in entries.items():
            matrix[pair] = value

    monkeypatch.setattr(scipy.sparse.dok_matrix, "_update", update, raising=False)
    plain = {"weighted_edges": False, "biases": False, "hide_own_entry": False}
    plain |= {"embedding_prior": 0}
    experiment = trained(config("LightGCN", epochs=1, reg_weight=0.1, **plain))
    theirs, ours, split = (
        stock("LightGCN", experiment),
        experiment.model.backbone,
        experiment.test_split,
    )
    theirs.load_state_dict(ours.net.state_dict())
    rows = split.rows()
    torch.testing.assert_close(
        raw_scores(ours, rows), theirs.predict(split.inter_feat), atol=1e-6, rtol=0
    )
    embeddings = theirs.user_embedding(rows.users), theirs.item_embedding(rows.items)
    expected = 0.1 * theirs.reg_loss(*embeddings, require_pow=True)[0]
    torch.testing.assert_close(ours.penalties(rows)["embedding_l2"], expected)


def test_din_equals_recboles_with_item_features(tables):
    items = {"item_id:token": [f"i{n}" for n in range(1, 41)], "tags:token_seq": ["a b", "c"] * 20}
    write(".", "own", *tables, pd.DataFrame(items))
    shape = {"mlp_hidden_size": [8, 4], "attention_hidden_size": [8, 4], "MAX_ITEM_LIST_LENGTH": 6}
    experiment = trained(
        own_config(
            "DIN", history_feedback=False, biases=False, epochs=1, load_col={"item": "*"}, **shape
        )
    )
    theirs, ours = stock("DIN", experiment), experiment.model.backbone
    theirs.load_state_dict(ours.net.state_dict(), strict=False)
    theirs.dnn_mlp_layers, theirs.dnn_predict_layers = ours.scorer.layers, ours.scorer.output

    events = experiment.train_split.rows()
    rows = events[:200]
    histories = torch.zeros(len(rows), 6, dtype=torch.long)
    for number, (user, time) in enumerate(zip(rows.users, rows.times, strict=True)):
        earlier = events.items[(events.users == user) & (events.times < time)][-6:]
        histories[number, : len(earlier)] = earlier
    expected = theirs.forward(rows.users, histories, (histories > 0).sum(1), rows.items)
    torch.testing.assert_close(raw_scores(ours, rows), expected, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("name", ["DMF", "LightGCN", "DIN"])
def test_a_training_row_cannot_read_its_own_rating_but_others_can(tables, name):
    inter, users = tables
    vectors = []
    for ratings in ([1, 5], [5, 1]):
        # Rows 2 and 20 belong to two users; swapping keeps the mean rating as it is.
        inter.loc[[2, 20], "rating:float"] = ratings
        write(".", "own", inter, users)
        # Biases are weights, fitted to the training rows as all weights are.
        experiment = Experiment(own_config(name, biases=False))
        rows, backbone = experiment.train_split.rows(), experiment.model.backbone.train()
        changed = torch.isin(rows.times, torch.tensor(inter["timestamp:float"][[2, 20]].to_numpy()))
        own, later = rows[changed], rows[changed.roll(1)]
        vectors.append([torch.cat(backbone.encode(part).per_row()) for part in (own, later)])
    torch.testing.assert_close(vectors[0][0], vectors[1][0])
    assert not torch.allclose(vectors[0][1], vectors[1][1])


def test_a_batch_of_every_row_still_leaves_an_input():
    experiment = Experiment(config("DMF", biases=False))
    users, _ = experiment.model.backbone.train().encode(experiment.train_split.rows()).per_row()
    shuffled = experiment.train_split.rows()[torch.randperm(len(users))]
    assert experiment.model.backbone.encode(shuffled).users.std(0).min() > 0


def test_din_without_a_time_sees_the_latest_history():
    experiment = trained(config("DIN", epochs=1))
    rows, backbone = experiment.test_split.rows(), experiment.model.backbone
    assert torch.equal(raw_scores(backbone, rows), raw_scores(backbone, replace(rows, times=None)))


@pytest.mark.parametrize("name", ["DMF", "DIN", "LightGCN", "DeepModel"])
def test_each_base_model_learns_a_thousand_rows_with_its_defaults(name):
    experiment = trained(config(name, metrics=["AUC"]))
    scores = experiment.model.predict(experiment.test_split.inter_feat)
    assert experiment.trainer.evaluate(experiment.test_split)["auc"] > 0.75
    assert 0 < scores.min() < 0.4
    assert 0.6 < scores.max() < 1


@pytest.mark.parametrize("in_parts", [False, True])
def test_lightgcns_squared_loss_equals_the_sum_over_the_whole_matrix(in_parts):
    experiment = trained(config("LightGCN", task="ranking", epochs=1, hide_own_entry=in_parts))
    model, rows = experiment.model.train(), experiment.train_split.rows()
    backbone = model.backbone
    # Hiding would change the vectors from part to part.
    backbone.graph = graph = copy(backbone.graph)
    vars(graph)["without"] = lambda *_: graph
    users, items = backbone.tables()
    scores = users @ items.T
    pull = 2.5 * (len(rows) / scores.numel()) ** 0.5
    expected = (1 - scores[rows.users, rows.items]).square().sum() + pull * scores[
        1:
    ].square().sum()
    for ids, table in zip((rows.users, rows.items), backbone.embeddings(), strict=True):
        for number, embedding in enumerate(table):
            expected += 0.14 * (1 + (ids == number).sum()) ** 0.5 * embedding.square().sum()
    found = sum(model.losses(model.task.training_rows(rows)).values())
    torch.testing.assert_close(found, expected / len(rows))


@pytest.mark.parametrize(
    ("stated", "loss"),
    [
        ({}, "squared"),
        ({"reg_weight": 1e-4}, "bpr"),
        ({"train_neg_sample_args": {"sample_num": 4}}, "bpr"),
        ({"reg_weight": 1e-4, "ranking_loss": "squared"}, "squared"),
    ],
)
def test_an_option_of_bpr_brings_bpr(stated, loss):
    assert config("LightGCN", task="ranking", **stated).settings["ranking_loss"] == loss
