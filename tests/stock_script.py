"""What a user of RecBole's would write."""

import sys
from pathlib import Path
from unittest import mock

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer, init_seed

from recbole_fair.integrations.recbole.settings.catalog import STAGES

SEQUENTIAL = {"train_neg_sample_args": None, "MAX_ITEM_LIST_LENGTH": 8}
WITH_FEATURES = {
    "inter": ["user_id", "item_id", "rating", "timestamp"],
    "user": ["user_id", "region"],
    "item": ["item_id", "class"],
}
LABELLED = {
    "threshold": {"rating": 4},
    "numerical_features": ["price"],
    "load_col": {
        "inter": ["user_id", "item_id", "rating", "hour"],
        "user": ["user_id", "region"],
        "item": ["item_id", "class", "price"],
    },
}


def stock_run(model, data, seeds=True, seeds_again=True, validates_on_test=False, **options):
    """Trains and tests with RecBole alone: (its checkpoint, its test figures)."""
    given = {
        "data_path": data["data_path"],
        "epochs": 2,
        "learning_rate": 0.01,
        "train_batch_size": 512,
        "metric_decimal_place": 6,
        "load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"]},
    }
    with mock.patch.object(sys, "argv", ["script.py"]), mock.patch.dict("os.environ"):
        config = Config(model, data["dataset"], config_dict=given | options)
    init_seed(config["seed"] + (not seeds), False)
    train, valid, test = data_preparation(config, create_dataset(config))
    if seeds_again:
        # As `run_recbole` does. A script of one's own often does not.
        init_seed(config["seed"], False)
    net = (get_model(model) if isinstance(model, str) else model)(config, train._dataset)
    trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, net)
    trainer.fit(train, test if validates_on_test else valid, verbose=False)
    return trainer.saved_model_file, dict(trainer.evaluate(test) or {})


def staged_run(model, data, **options):
    """The same, through every stage of a model that RecBole trains in several runs."""
    stages, path = STAGES[model], ""
    for name in stages.names:
        own = {stages.key: name, stages.file_key: path, "pretrain_epochs": 1, "save_step": 1}
        location = {"checkpoint_dir": f"{options.get('checkpoint_dir', 'saved')}/{name}"}
        path, figures = stock_run(model, data, **options | own | location)
        # RecBole passes a setting that is text to `eval`.
        path = Path(path)
    return path, figures
