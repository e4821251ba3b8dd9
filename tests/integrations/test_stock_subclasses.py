"""Users' subclasses of RecBole's models as base models."""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from custom_models import FieldMLP, RatedHistory, TowerBPR
from recbole.utils import get_model
from stock_script import LABELLED, SEQUENTIAL, stock_run
from support import config, trained

import recbole_fair
from recbole_fair import InputError
from recbole_fair.backbones.pmf import PMF
from recbole_fair.config import registry
from recbole_fair.config.layers import resolve
from recbole_fair.methods.base import Recommender
from recbole_fair.runs.experiment import Experiment

GENDER = {"sensitive_attributes": ["gender"], "shift_draws": 2, "floor_draws": 5}
OPTIONS = {
    TowerBPR: {"embedding_size": 16, "tower_scale": 0.5},
    RatedHistory: SEQUENTIAL | {"hidden_size": 16, "loss_type": "CE"},
    FieldMLP: LABELLED | {"embedding_size": 6, "field_width": 12},
}


@pytest.fixture(autouse=True)
def restore_registry():
    with (
        patch.dict(registry.BASE_MODELS),
        patch.dict(registry.RECBOLE_MODELS),
        patch("recbole_fair.runs.result_files.build_result_page"),
    ):
        yield


@pytest.mark.parametrize("model_class", OPTIONS)
def test_a_checkpoint_gives_recboles_metrics_and_runs_under_each_method(model_class, featured):
    path, expected = stock_run(model_class, featured, **OPTIONS[model_class])
    recbole_fair.register_base_model("Mine", model_class)
    options = GENDER | {"metrics": [key.partition("@")[0] for key in expected]}
    base = recbole_fair.evaluate(path, "base", **options)["test"]
    assert {key: base[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    for method in ("Rebalance", "GapReg", "MACE"):
        budget = {} if method == "Rebalance" else {"fair_epochs": 1, "fair_batches_per_epoch": 4}
        result = recbole_fair.run(
            method, pretrained_run=path, fair_weight=3, output_dir=method, **options | budget
        )
        assert {key: result["before"][key] for key in expected} == pytest.approx(expected, abs=1e-5)
        experiment = recbole_fair.load(method).experiment
        model, rows = experiment.model, experiment.test_split.inter_feat
        assert not torch.equal(model.predict(rows), model.plain().predict(rows))
        assert recbole_fair.evaluate(method)["test"] == result["test"]


def test_a_class_can_be_passed_as_the_model_and_inherits_its_ancestors_defaults(featured):
    options = featured | GENDER | {"epochs": 1, "metrics": ["NDCG"], "tower_scale": 0.25}
    result = recbole_fair.run(TowerBPR, output_dir="run", **options)
    run = recbole_fair.load("run")
    assert run.config["base_model"] == "TowerBPR"
    assert run.model.backbone.net.tower.scale == 0.25
    assert run.model.backbone.width == 64
    assert recbole_fair.evaluate("run")["test"] == result["test"]
    with pytest.raises(InputError, match="Did you mean 'tower_scale'"):
        resolve({"model": "TowerBPR", "dataset": "tiny", "tower_scal": 1})


def test_a_property_file_gives_defaults_and_a_plugin_registers_the_class(featured, command):
    Path("tower.yaml").write_text("tower_scale: 0.125\nembedding_size: 8")
    Path("plugin.py").write_text(
        "import recbole_fair\n"
        "recbole_fair.register_base_model('Tower', 'custom_models:TowerBPR', 'tower.yaml')"
    )
    data = [f"--{key}={value}" for key, value in featured.items()]
    options = ["--model=Tower", "--plugins=[plugin.py]", "--epochs=1", "--metrics=[NDCG]"]
    assert command("run", *options, *data, "--output_dir=run")[0] == 0
    backbone = recbole_fair.load("run").model.backbone
    assert (backbone.net.tower.scale, backbone.width) == (0.125, 8)
    del registry.BASE_MODELS["Tower"]
    with pytest.raises(InputError, match="--plugins=FILE"):
        recbole_fair.load("run")


def test_base_model_selects_the_class_for_a_checkpoint_that_names_its_ancestor(featured):
    with patch("stock_script.get_model", return_value=TowerBPR):
        path, expected = stock_run("BPR", featured, tower_scale=0.5, epochs=1)
    result = recbole_fair.evaluate(path, base_model=TowerBPR, metrics=["NDCG"], **GENDER)
    assert result["test"]["ndcg@10"] == pytest.approx(expected["ndcg@10"], abs=1e-5)


def test_registration_leaves_recboles_scripts_unchanged(featured):
    expected = stock_run(TowerBPR, featured, **OPTIONS[TowerBPR], epochs=1)[1]
    recbole_fair.register_base_model("TowerBPR", TowerBPR)
    assert get_model("TowerBPR") is TowerBPR
    assert stock_run("TowerBPR", featured, **OPTIONS[TowerBPR], epochs=1)[1] == expected


def test_a_checkpoint_never_imports_the_module_that_it_names(featured, monkeypatch):
    path, _ = stock_run(TowerBPR, featured, **OPTIONS[TowerBPR], epochs=1)
    monkeypatch.delitem(sys.modules, "custom_models")
    with pytest.raises(InputError, match=r"custom_models.TowerBPR, which is not registered"):
        recbole_fair.evaluate(path, **GENDER)
    assert "custom_models" not in sys.modules


@pytest.mark.parametrize(
    ("name", "model_class", "message"),
    [
        ("Mine", dict, "cannot be a base model"),
        ("Mine", Recommender, "cannot be a base model"),
        ("Mine", PMF, "needs a YAML file"),
        ("mace", TowerBPR, "is a fairness method"),
    ],
)
def test_an_invalid_registration_is_refused(name, model_class, message):
    with pytest.raises(InputError, match=message):
        recbole_fair.register_base_model(name, model_class)


def test_knn_method_user_scores_by_similar_users(featured):
    backbone = trained(config("ItemKNN", **featured, knn_method="user", k=1000)).model.backbone
    matrix = backbone.net.interaction_matrix.toarray()
    norms = np.linalg.norm(matrix, axis=1)
    similarity = matrix @ matrix.T / (np.outer(norms, norms) + 1e-6)
    np.fill_diagonal(similarity, 0)
    scores = backbone.every_item(torch.arange(len(matrix)))
    np.testing.assert_allclose(scores, similarity @ matrix, atol=1e-4)


def test_simplex_takes_dropout_prob(featured):
    model = Experiment(config("SimpleX", **featured, dropout_prob=0.4)).model
    assert model.backbone.net.dropout.p == 0.4


@pytest.mark.parametrize("model", ["AsymKNN", "GRU4RecCPR", "SASRecCPR"])
def test_a_model_of_a_later_recbole_is_refused_with_the_reason(model):
    with pytest.raises(InputError, match=rf"{model} was added in RecBole 1.2.1.*register_base"):
        resolve({"model": model, "dataset": "tiny"})
