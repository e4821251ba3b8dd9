"""The classes that RecBole's own scripts get from us, through the hooks in core/hooks.py."""

import uuid
from functools import cached_property
from pathlib import Path
from typing import Any

from recbole.data import dataset as recbole_datasets
from recbole.utils import ModelType, get_local_time, get_trainer

from recbole_fair.config.layers import merge, resolve
from recbole_fair.config.properties import read_recbole_defaults
from recbole_fair.config.script_checkpoint import read_script_options
from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.datasets.published.sources import disable_downloads
from recbole_fair.integrations.recbole.checks.model import check_checkpoint_split
from recbole_fair.integrations.recbole.core.config import (
    FairConfig,
    get_script_settings,
    parse_command_line,
)
from recbole_fair.integrations.recbole.data.dataset import open_dataset
from recbole_fair.methods.base import Recommender
from recbole_fair.storage.checkpoint import read_checkpoint
from recbole_fair.storage.run_files import LOCATION_OPTIONS
from recbole_fair.training.logs import TrainingLog, start_wandb_run
from recbole_fair.training.selection import Selection
from recbole_fair.training.trainer import FairTrainer

_TENSORBOARD_DIRECTORY = "log_tensorboard"
_DATASETS = {
    ModelType.SEQUENTIAL: "SequentialDataset",
    ModelType.KNOWLEDGE: "KnowledgeBasedDataset",
}


class ScriptConfig(FairConfig):
    """What a RecBole script gets from `Config(...)`: there, `--key=value` is expected to count."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        user_options = get_script_settings(*args, **kwargs)
        known = {*resolve(user_options), *read_recbole_defaults()}
        # The script may have options of its own.
        typed = {name: value for name, value in parse_command_line().items() if name in known}
        location = {"checkpoint_dir": read_recbole_defaults()["checkpoint_dir"]}
        super().__init__(**merge([location, user_options, typed]))
        # HyperTuning reads None as "smaller is better".
        self.final_config_dict["valid_metric_bigger"] = Selection(self.settings).bigger


class ScriptTrainer(FairTrainer):
    """Saves its checkpoint and its logs where RecBole's own trainer does."""

    def __init__(self, config: FairConfig, model: Recommender) -> None:
        super().__init__(config, model)
        check_checkpoint_split(model, model.dataset)
        self._name = f"{config['model']}-{get_local_time()}-{uuid.uuid4().hex[:6]}"
        self.saved_model_file = str(Path(config["checkpoint_dir"]) / f"{self._name}.pth")

    def fit(
        self, train_data: Any, valid_data: Any = None, *arguments: Any, **options: Any
    ) -> tuple[float | None, dict[str, float]]:
        """Train as `FairTrainer.fit` does. Return the final validation score and metrics.

        The best epoch's may be those of a base model that a method has changed since.
        """
        self.progress.options = {
            name: value for name, value in self.settings.items() if name not in LOCATION_OPTIONS
        } | {"format_version": FORMAT_VERSION}
        log = self._log
        self.on_progress = lambda progress: log.write_history(progress.history)
        super().fit(train_data, valid_data, *arguments, **options)
        if self._valid is not None:
            self.best_valid_result = self.final_figures or self.validation_figures(self._valid)
            self.best_valid_score = self.selection.score(self.best_valid_result)
            log.write_valid_metrics(self.best_valid_result)
        return self.best_valid_score, self.best_valid_result

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        metrics = super().evaluate(*arguments, **options)
        self._log.write_test_metrics(metrics)
        return metrics

    @cached_property
    def _log(self) -> TrainingLog:
        # As in RecBole, the script may go on logging to this run, so it is never finished here.
        wandb_run = start_wandb_run(self.settings) if self.settings.log_wandb else None
        return TrainingLog(Path(_TENSORBOARD_DIRECTORY, self._name), self.settings, wandb_run)


def read_script_checkpoint(path: Path) -> dict[str, Any]:
    """Return the checkpoint `path` of a `ScriptTrainer` as `load_data_and_model` reads one."""
    # `resolve` rejects `plugins` and `config_files`, so the file cannot name code to import.
    settings = resolve(read_script_options(path) | {"pretrained_run": None})
    parts = read_checkpoint(path)[1]
    options: dict[str, Any] = disable_downloads(settings, {}) | {"log_wandb": False}
    return {
        "config": FairConfig(**options),
        "state_dict": parts.get("best") or parts["model"],
    }


class Dataset:
    """RecBole asks by the model's name, which a script's own class may share with one of ours."""

    def __new__(cls, config: Any) -> Any:
        if isinstance(config, FairConfig):
            return open_dataset(config)
        return getattr(recbole_datasets, _DATASETS.get(config["MODEL_TYPE"], "Dataset"))(config)


class Trainer:
    def __new__(cls, config: Any, model: Any) -> Any:
        if isinstance(config, FairConfig):
            return ScriptTrainer(config, model)
        # Under a name that no trainer has, RecBole goes by the kind of model.
        return get_trainer(config["MODEL_TYPE"], "Own")(config, model)
