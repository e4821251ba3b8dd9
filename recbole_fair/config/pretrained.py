"""The options that a run inherits from the earlier run whose base model it starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fair.config.registry import BASE_MODELS
from recbole_fair.config.schema import Role, Values
from recbole_fair.config.script_checkpoint import (
    is_recbole_checkpoint,
    is_script_checkpoint,
    read_script_options,
)
from recbole_fair.config.settings import Settings
from recbole_fair.config.stored import CHECKPOINT, CONFIG, read_settings
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.settings.checkpoint import read_checkpoint_settings


def list_pretraining_options(base_model: str) -> set[str]:
    """The options that determine a base model: runs that agree on them train the same one."""
    general = Settings.list_options(Role.DATA | Role.PRETRAINING)
    return general | (BASE_MODELS[base_model].keys() - Settings.model_fields.keys())


def trains_base_model(settings: Mapping[str, Any]) -> bool:
    """Whether this run first trains a base model, which another run could give it."""
    is_method = settings["model"] != settings["base_model"]
    return is_method and settings["keep_base_model"] and settings["pretrained_run"] is None


def get_named_base(options: Mapping[str, Any]) -> str:
    """Return the name that the user's `options` give the base model, or the method's if none."""
    return str(options.get("base_model") or options.get("model"))


def read_inherited_options(run: str, base_model: str = "") -> tuple[Values, Values]:
    """The earlier run's options, as (those that must stay, those that may change).

    `base_model` may name the registered class that a RecBole checkpoint is loaded into.
    """
    path = Path(run).expanduser()
    if is_script_checkpoint(path):
        stored = read_script_options(path)
    elif path.is_file():
        stored = read_checkpoint_settings(path, base_model)
    elif (path / CHECKPOINT).is_file():
        stored = read_settings(path / CONFIG)
    else:
        raise InputError(
            f"pretrained_run {path} is not a run directory, nor a checkpoint. Check the path."
        )
    if stored["model"] != stored["base_model"] and not stored["keep_base_model"]:
        raise InputError(
            f"pretrained_run {path} holds {stored['model']} without its base model. Use a run of "
            f"--model={stored['base_model']}."
        )
    trained_with = list_pretraining_options(stored["base_model"]) & stored.keys()
    fixed = trained_with - Settings.list_options(Role.METHOD)
    free = (trained_with - fixed) | {"data_path"} | Settings.list_options(Role.GROUPS)
    if is_recbole_checkpoint(path):
        free |= {"metrics", "topk"}
    # How many users to hide is the method's protocol, and no part of its base model.
    free = free & stored.keys() - {"hidden_attribute_ratio"}
    return {name: stored[name] for name in fixed}, {name: stored[name] for name in free}
