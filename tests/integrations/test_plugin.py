"""RecBole's own entry points, used as its documentation shows."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.trainer import Trainer
from recbole.utils import get_model, get_trainer
from support import config, figures

from recbole_fair import InputError
from recbole_fair.datasets.dataset import FairDataset


def test_a_recbole_script_trains_mace_and_gets_our_metrics(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py", "--epochs=2", "--its_own_option=1"])
    Path("mine.yaml").write_text("model: MACE\nmetrics: [AUC, CGF_DP]\nepochs: 7")
    configuration = Config(dataset="tiny", config_file_list=["mine.yaml"])
    train, valid, test = data_preparation(configuration, create_dataset(configuration))
    model = get_model("MACE")(configuration, train.dataset)
    trainer = get_trainer(configuration["MODEL_TYPE"], "MACE")(configuration, model)
    assert isinstance(trainer, Trainer)
    trainer.fit(train, valid)
    result = trainer.evaluate(test)

    assert result == figures("MACE", epochs=2, metrics=["AUC", "CGF_DP"])
    assert trainer.evaluate(test, model_file=trainer.saved_model_file) == result
    assert {"logloss", "score_sd", "cgf_dp_std/gender", "cgf_dp_floor/gender"} < result.keys()
    assert result["auc"] != round(result["auc"], 6)
    batch = next(iter(train))
    assert set(batch["label"].tolist()) == {0, 1}
    assert model.calculate_loss(batch).requires_grad
    assert {path.name for path in Path().iterdir()} == {"mine.yaml", "saved", "log_tensorboard"}
    with pytest.raises(InputError, match="test split must not"):
        trainer.fit(train, test)


def test_recboles_own_models_stay_its_own(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert get_model("DMF").__module__ == "recbole.model.general_recommender.dmf"
    assert get_trainer(None, "DMF") is Trainer
    assert type(Config("BPR", "ml-100k")) is Config
    assert Interaction({"x": [1.5]})["x"].item() == 1.5


def test_a_model_refuses_the_whole_data_set():
    configuration = config("MACE")
    with pytest.raises(InputError, match="test rows"):
        get_model("MACE")(configuration, FairDataset(configuration))


def test_trainers_made_together_have_their_own_checkpoints():
    configuration = config("MACE")
    model = get_model("MACE")(configuration, FairDataset(configuration).build()[0])
    first, second = (get_trainer(None, "MACE")(configuration, model) for _ in range(2))
    assert first.saved_model_file != second.saved_model_file


def test_sequential_models_leave_anomaly_mode_off():
    get_model("SASRec")
    assert not torch.is_anomaly_enabled()


def test_registration_also_works_after_recbole_was_imported():
    script = (
        "from recbole.utils import get_model; from recbole.evaluator import metrics_dict;"
        "import recbole_fair;"
        "assert get_model('MACE').__name__ == 'MACE' and 'cgf_dp' in metrics_dict"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
