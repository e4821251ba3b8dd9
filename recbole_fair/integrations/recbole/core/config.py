"""RecBole's Config, built from our options."""

import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from recbole.config import Config
from recbole.utils import EvaluatorType, InputType, ModelType

from recbole_fair.config.layers import FileList, merge, read_user_options, resolve
from recbole_fair.config.properties import read_recbole_defaults
from recbole_fair.config.registry import is_plugin_model, load_method_class, load_options_classes
from recbole_fair.config.schema import Values, to_list
from recbole_fair.config.settings import Settings
from recbole_fair.config.yaml_values import parse_arguments
from recbole_fair.errors import InputError

# Imported only for our models, since it imports the trainer.
_SCRIPT_CONFIG = "recbole_fair.integrations.recbole.scripts:ScriptConfig"


class FairConfig(Config):
    """Never reads `sys.argv`, evaluates a string or changes the environment.

    `settings` holds the plain values that repeat the run. Indexing also gives what RecBole derives
    from them, such as `device`.
    """

    def __init__(
        self,
        model: str | None = None,
        dataset: str | None = None,
        config_file_list: FileList = None,
        config_dict: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._init_parameters_category()
        user_options = read_user_options(model, dataset, config_file_list, config_dict, **options)
        self.external_config_dict = user_options
        self.settings = resolve(user_options)
        self.model_class = load_method_class(self.settings.model)
        for schema in load_options_classes(self.settings.model, self.settings.base_model):
            # So that a value is stored in one spelling.
            for name, value in schema.read(self.settings).model_dump().items():
                setattr(self.settings, name, value)
        self.model_class.check(self.settings)
        _add_model_features(self.settings)

        ranking = self.settings.task == "ranking"
        self.final_config_dict = merge([read_recbole_defaults(), self.settings]) | {
            "MODEL_TYPE": ModelType.GENERAL,
            "MODEL_INPUT_TYPE": InputType.PAIRWISE if ranking else InputType.POINTWISE,
            "eval_type": EvaluatorType.RANKING if ranking else EvaluatorType.VALUE,
            "data_path": str(Path(self.settings.data_path) / self.settings.dataset),
            "device": _select_device(self.settings),
            "single_spec": True,
            "local_rank": 0,
        }
        self._set_train_neg_sample_args()
        self._set_eval_neg_sample_args("valid")
        self._set_eval_neg_sample_args("test")
        logging.getLogger("recbole_fair").setLevel(self.settings.state.upper())

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        if key in self.settings:
            setattr(self.settings, key, value)


def select_config_class(*args: Any, **kwargs: Any) -> type:
    """The class that RecBole's `Config(*args, **kwargs)` should build."""
    model = args[0] if args else kwargs.get("model")
    if model is None:
        try:
            model = get_script_settings(*args, **kwargs).get("model")
        except InputError:
            return Config
    return resolve_name(_SCRIPT_CONFIG) if is_plugin_model(model) else Config


def parse_command_line() -> Values:
    """Return the options of the form `--key=value` in `sys.argv`."""
    return parse_arguments([word for word in sys.argv[1:] if word[:2] == "--" and "=" in word])[1]


def get_script_settings(*args: Any, **kwargs: Any) -> Values:
    """Return the options in `Config`'s arguments, with the names on the command line."""
    names = {
        k: v for k, v in parse_command_line().items() if k in ("model", "base_model", "dataset")
    }
    return read_user_options(*args, **kwargs) | names


def _add_model_features(settings: Settings) -> None:
    """Some of RecBole's sequential models name the item features that they need."""
    needed = settings.get("selected_features") or to_list(settings.get("item_attribute") or [])
    if needed and "item" not in (settings.load_col or {}):
        settings.load_col = (settings.load_col or {}) | {"item": [settings.ITEM_ID_FIELD, *needed]}


def _select_device(settings: Settings) -> torch.device:
    if not (settings["use_gpu"] and settings["gpu_id"] and torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(settings["gpu_id"]), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"gpu_id is {index}, but only GPUs 0 to {count - 1} are visible.")
    return torch.device("cuda", index)
