"""Short ways to build what tests need."""

import stat
from pathlib import Path

import torch

from recbole_fair.config import registry
from recbole_fair.config.layers import resolve
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.runs.experiment import Experiment

# Folders that earlier releases wrote. They are never regenerated.
STORED = Path(__file__).parent / "stored"
# Imported vectors come only through `debias`, whose own tests cover them.
BASE_MODELS = [n for n in registry.BASE_MODELS if n not in (registry.IMPORTED, *RECBOLE_MODELS)]


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def config(model="DMF", dataset="tiny", **options):
    return FairConfig(model, dataset, **{"show_progress": False} | options)


def brief(options, count):
    """These options with `count` epochs and batches in every stage, and only the main metric."""
    defaults = resolve(options | {"dataset": "own"})
    few = {
        key: count
        for key in defaults
        if key.endswith(("epochs", "batches_per_epoch", "sensitive_steps"))
    }
    metrics = [defaults["valid_metric"].partition("@")[0]]
    return few | {"hidden_attribute_ratio": 0.2, "shift_draws": 2, "metrics": metrics} | options


def own_config(model="DMF", **options):
    """For the data set `own`, which the test wrote into its working directory."""
    return config(model, "own", **{"data_path": ".", "sensitive_attributes": ["gender"]} | options)


def own_dataset(**options):
    return FairDataset(own_config(**options))


def trained(configuration):
    experiment = Experiment(configuration)
    experiment.trainer.fit(experiment.train_split, experiment.valid_split, saved=False)
    return experiment


def figures(model, **options):
    """The test figures of a model trained with these options."""
    experiment = trained(config(model, **options))
    return experiment.trainer.evaluate(experiment.test_split)


def weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
