"""The options that a RecBole checkpoint was trained with."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recbole_fair.config.foreign import select_known_parts
from recbole_fair.config.properties import list_option_names, read_recbole_defaults
from recbole_fair.config.protocol import add_implied_metrics, infer_task
from recbole_fair.config.schema import Role, Values, to_list
from recbole_fair.config.settings import Settings
from recbole_fair.config.training_keys import TrainingOptions
from recbole_fair.config.yaml_values import to_builtin_types
from recbole_fair.errors import InputError, OptionsError
from recbole_fair.files import recbole_folder
from recbole_fair.integrations.recbole.settings.catalog import (
    RECBOLE_MODELS,
    STAGES,
    build_default_layers,
    describe_later_model,
    get_registered_name,
)
from recbole_fair.integrations.recbole.settings.custom_models import CustomModelSpec

# Options that are not taken from a checkpoint, which is trained already. RecBole accepts values for
# the first three that we would refuse, and the rest are about files that training started from.
_ONLY_FOR_TRAINING = (
    *("eval_step", "valid_metric_bigger", "epochs"),
    *("train_method", "use_pretrain", "pretrain_path", *(one.file_key for one in STAGES.values())),
)
# Options that a method needs to continue training. If we refuse a stored value, our default is
# used.
_OF_THE_OPTIMISER = {
    *("learner", "learning_rate", "weight_decay", "clip_grad_norm", "train_batch_size"),
    *("train_neg_sample_args", "stopping_step"),
}


@dataclass(frozen=True)
class SavedValidation:
    """How RecBole's trainer validated the weights that it saved."""

    key: str
    # Infinite or NaN if the checkpoint has no score.
    score: float
    decimals: int
    # The evaluation mode of each phase.
    modes: dict[str, str]
    topk: list[int]
    on_gpu: bool
    processes: int


class _Checkpoint:
    def __init__(self, path: Path) -> None:
        # NumPy is imported only once there is a checkpoint, so that `--help` stays quick.
        from recbole_fair.integrations.recbole.settings.pickles import read_pickle

        self.path, self.contents = path, read_pickle(path)
        config = getattr(self.contents.get("config"), "state", None)
        stored = config.get("final_config_dict") if isinstance(config, dict) else None
        if not isinstance(config, dict) or not isinstance(stored, dict):
            raise InputError(f"{path} holds no RecBole Config, so its split is not known.")
        self.stored, self.origin = stored, getattr(config.get("model_class"), "kind", "")

    def __getitem__(self, name: str) -> Any:
        """An option, or a part of the file. One that cannot be read is an error, never a
        default."""
        from recbole_fair.integrations.recbole.settings.pickles import (
            Rebuilder,
            translate_read_errors,
        )

        with translate_read_errors(self.path, name):
            value = to_builtin_types(
                Rebuilder().rebuild(self.stored.get(name, self.contents.get(name)))
            )
            json.dumps(value)
        return value


def read_checkpoint_settings(path: Path, base_model: str = "") -> Values:
    """The options of a run of the checkpoint's model, on RecBole's own split.

    `base_model` is the name that the user gave, if any. It selects among registered classes.
    """
    file = _Checkpoint(path)
    name = _select_model(file, base_model)
    spec = RECBOLE_MODELS[name]
    if (stages := STAGES.get(spec.name)) and stages.only_pretrains(file[stages.key]):
        raise InputError(
            f"{path} holds {name} after {stages.key}={file[stages.key]}, which only pretrains it. "
            f"Give the checkpoint of its {stages.names[-1]} stage."
        )
    known = list_option_names(spec.layers) | Settings.model_fields.keys()
    known -= {*Settings.list_options(Role.CIRCUMSTANCE), *_ONLY_FOR_TRAINING, "pretrained_run"}
    settings = {key: select_known_parts(key, file[key]) for key in file.stored if key in known}
    # A checkpoint that does not record this option was validated with RecBole's defects.
    settings.setdefault("repair_model", False)
    if isinstance(spec, CustomModelSpec):
        # RecBole gives a subclass None for an option that is not set, not its ancestor's default.
        common = list_option_names(build_default_layers(spec.kind)) | Settings.model_fields.keys()
        settings = dict.fromkeys(known - common - read_recbole_defaults().keys()) | settings
    settings |= {"model": name, "base_model": name, "recbole_split": True, "split_rules": 1}
    settings["encoding"] = settings.get("encoding") or "utf-8"
    try:
        TrainingOptions.read(settings)
    except OptionsError as error:
        refused = error.problems.keys() & _OF_THE_OPTIMISER
        settings = {key: value for key, value in settings.items() if key not in refused}
    settings["task"] = infer_task(settings)
    settings = add_implied_metrics(settings, settings["task"])
    settings["metrics"] = list(dict.fromkeys(["usual", *settings["metrics"]]))
    return settings | {"data_path": str(_get_data_path(file))}


def _select_model(file: _Checkpoint, base_model: str) -> str:
    """Return the registered name of the checkpoint's class. Only names are compared, so the module
    that the file names is never imported."""
    class_name = str(file["model"])
    custom = {n: spec for n, spec in RECBOLE_MODELS.items() if isinstance(spec, CustomModelSpec)}
    for name, spec in custom.items():
        # A script may build a subclass from the Config of its ancestor.
        is_compatible = class_name in (name, spec.name, spec.model_class.__name__)
        if name.casefold() == base_model.casefold() and is_compatible:
            return name
    built_in_name = get_registered_name(class_name)
    if file.origin.startswith("recbole.model.") and built_in_name in RECBOLE_MODELS:
        return built_in_name
    names = [name for name, spec in custom.items() if spec.model_class.__name__ == class_name]
    if len(names) > 1:
        raise InputError(
            f"{file.path} holds {class_name}, which is registered as {' and '.join(names)}. "
            "Select one with --base_model."
        )
    if not names and class_name not in custom:
        raise InputError(
            describe_later_model(class_name)
            or f"{file.path} holds {file.origin or class_name}, which is not registered, and a "
            f'checkpoint never imports code. Call register_base_model("{class_name}", '
            f"{class_name}) first, or put that call in a plugin and add --plugins=FILE."
        )
    return names[0] if names else class_name


def read_checkpoint_validation(path: Path) -> SavedValidation:
    file = _Checkpoint(path)
    score, mode = file["best_valid_score"], file["eval_args"]["mode"]
    return SavedValidation(
        file["valid_metric"].lower(),
        score if isinstance(score, int | float) else math.nan,
        file["metric_decimal_place"],
        mode if isinstance(mode, dict) else {"valid": mode, "test": mode},
        to_list(file["topk"]),
        "cuda" in str(getattr(file.stored.get("device"), "arguments", "")),
        file["world_size"] if file["single_spec"] is False else 1,
    )


def _get_data_path(file: _Checkpoint) -> Path:
    if file["dataset"] == "ml-100k":
        # RecBole never reads another copy.
        return recbole_folder() / "dataset_example"
    directory = Path(file["data_path"])
    # A relative path began in the script's directory, which is usually the one above saved/.
    candidates = (directory, *(parent / directory for parent in file.path.absolute().parents[:2]))
    return next(filter(Path.is_dir, candidates), directory).absolute().parent
