"""Merges the layers of configuration into one checked dict, without importing torch."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from recbole_fair.config.foreign import drop_unused_options, translate_foreign_options
from recbole_fair.config.models import (
    describe_unknown_options,
    find_unused_options,
    list_all_options,
    list_default_layers,
    list_supported_options,
    resolve_checkpoint_names,
    resolve_model_names,
)
from recbole_fair.config.plugins import import_plugins
from recbole_fair.config.pretrained import get_named_base, read_inherited_options
from recbole_fair.config.properties import (
    RESERVED,
    read_layers,
    read_recbole_defaults,
    select_blocks,
)
from recbole_fair.config.protocol import (
    add_implied_metrics,
    add_implied_options,
    check_protocol,
    infer_task,
)
from recbole_fair.config.registry import register_model_classes
from recbole_fair.config.schema import Values, describe_unknown_option
from recbole_fair.config.settings import Settings
from recbole_fair.config.stored import read_settings
from recbole_fair.config.yaml_values import parse_value, to_builtin_types
from recbole_fair.errors import InputError, OptionsError
from recbole_fair.files import PROPERTIES

FileList = Sequence[str | PathLike[str]] | str | PathLike[str] | None

# Giving part of one of these keeps the rest. Any other value is replaced whole.
_MERGED_KEYS = {
    *("eval_args", "train_neg_sample_args", "attribute_bins", "shift_distributions"),
    "group_labels",
}
_MODEL_KEYS = ("model", "base_model", "models", "base_models")
_PATH_KEYS = ("data_path", "raw_path", "checkpoint_dir", "output_dir", "pretrained_run")


def read_user_options(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: FileList = None,
    config_dict: Mapping[str, Any] | None = None,
    **options: Any,
) -> Values:
    """The user's own options. Named options override `config_dict`, which overrides files."""
    named = {"model": model, "dataset": dataset}
    stated = [
        {key: to_builtin_types(value) for key, value in _parse_strings(config_dict or {}).items()},
        {key: to_builtin_types(value) for key, value in options.items()},
        {key: value for key, value in named.items() if value is not None},
    ]
    paths = _resolve_paths(config_file_list)
    for layer in stated:
        paths += _resolve_paths(layer.pop("config_files", None))
    from_files = merge([*map(read_settings, paths), stated[0]])
    user_options = merge(map(translate_foreign_options, [from_files, *stated[1:]]))
    import_plugins(user_options.pop("plugins", None))
    user_options |= {
        key: register_model_classes(user_options[key]) for key in _MODEL_KEYS if key in user_options
    }
    file_only_options = from_files.keys() - stated[1].keys()
    return drop_unused_options(
        user_options,
        file_only_options,
        find_unused_options(user_options) if file_only_options else (),
    )


def resolve(user_options: Mapping[str, Any]) -> Settings:
    """The user's options over every default, with each option and value checked."""
    if not user_options.get("pretrained_run"):
        return _resolve_options(dict(user_options))
    fixed, starting_points = read_inherited_options(
        str(user_options["pretrained_run"]), get_named_base(user_options)
    )
    user_options = resolve_checkpoint_names(dict(user_options), fixed["base_model"])
    settings = _resolve_options(merge([fixed, starting_points, user_options]))
    if restated := user_options.keys() & fixed.keys():
        trained = _resolve_options(merge([starting_points, user_options]) | fixed)
        problems = {
            key: f"pretrained_run was trained with {key}={trained[key]}. Leave {key} out."
            for key in sorted(restated)
            if drop_eval_mode(settings[key]) != drop_eval_mode(trained[key])
        }
        if problems:
            raise OptionsError(problems)
    return settings


def _resolve_options(user_options: Values) -> Settings:
    for key, example in {"model": "MACE", "dataset": "ml-100k"}.items():
        if user_options.get(key) is None:
            missing = f"No {key} was given. Add one, such as --{key}={example}."
            raise OptionsError(
                describe_unknown_options(user_options, list_all_options()) | {key: missing}
            )
    user_options |= resolve_model_names(user_options)
    if "task" not in user_options and (task := infer_task(user_options)):
        user_options["task"] = task
    defaults = list_default_layers(
        user_options["model"], user_options["base_model"], str(user_options["dataset"])
    )
    supported = list_supported_options(user_options)
    problems = describe_unknown_options(user_options, supported)
    user_options = add_implied_options(user_options, supported)
    task = str(merge([*defaults, user_options])["task"]).lower()
    merged = _merge_over_defaults(defaults, add_implied_metrics(user_options, task))
    for key in _PATH_KEYS:
        if merged.get(key) is not None:
            merged[key] = str(Path(str(merged[key])).expanduser().absolute())
    try:
        settings = Settings.read({key: value for key, value in merged.items() if key in supported})
        check_protocol(settings)
    except OptionsError as error:
        problems |= error.problems
    if problems:
        raise OptionsError(problems)
    return settings


def resolve_defaults(names: Mapping[str, Any]) -> Values:
    """For help: the defaults that go with whichever of model, task and data set are named."""
    stated = {name: value for name, value in names.items() if value is not None}
    if "model" not in stated:
        return _merge_over_defaults(read_layers(PROPERTIES / "overall.yaml"), stated)
    stated |= resolve_model_names(stated)
    if "task" not in stated and (task := infer_task(stated)):
        stated["task"] = task
    layers = list_default_layers(stated["model"], stated["base_model"], str(names.get("dataset")))
    return _merge_over_defaults(layers, stated)


def _merge_over_defaults(defaults: list[Values], user_options: Values) -> Values:
    return merge_with_blocks([*defaults, user_options], under=[read_recbole_defaults()])


def merge_with_blocks(layers: list[Values], under: Sequence[Values] = ()) -> Values:
    """Merges the layers, each with those of its `when` blocks that apply. The layers in `under`
    come lowest, and do not affect which blocks apply."""
    selectors = merge(layers)
    named = selectors["sensitive_attributes"]
    selectors["attributes"] = "several" if isinstance(named, list) and len(named) > 1 else "one"
    return merge(block for layer in (*under, *layers) for block in select_blocks(layer, selectors))


def is_resume_requested(user_options: Mapping[str, Any]) -> bool:
    """Called before `resolve`, which refuses a value that is neither true nor false."""
    try:
        return TypeAdapter(bool).validate_python(user_options.get("resume", False))
    except ValidationError:
        return False


def anchor_paths(user_options: Values, settings: Settings) -> Values:
    """Return `user_options` with the absolute paths of `settings`, for any working directory."""
    paths = [
        key for key in _PATH_KEYS if key in settings and (key in user_options or key == "data_path")
    ]
    return user_options | {key: settings[key] for key in paths}


def select_supported_options(names: Values, user_options: Mapping[str, Any]) -> Values:
    """The part of `user_options` that means something to the model and base model in `names`."""
    known = list_supported_options(names)
    return {key: value for key, value in user_options.items() if key in known}


def split_command_options(
    properties: str, user_options: Mapping[str, Any]
) -> tuple[Values, Values]:
    """For a command that makes runs: its own options over their defaults, and the runs' options."""
    defaults = merge(read_layers(PROPERTIES / f"{properties}.yaml"))
    own = {
        key: user_options.get(key, value) for key, value in defaults.items() if key not in RESERVED
    }
    for key in (
        user_options.keys() - own.keys() - list_all_options() - read_recbole_defaults().keys()
    ):
        raise OptionsError({key: describe_unknown_option(key, own)})
    return own, {key: value for key, value in user_options.items() if key not in own}


def resolve_command_options(
    properties: str, shared_keys: Iterable[str], options: Mapping[str, Any]
) -> Values:
    """For a command that is not a run: its property file, some of a run's defaults, `options`."""
    overall = merge([read_recbole_defaults(), *read_layers(PROPERTIES / "overall.yaml")])
    own = read_layers(PROPERTIES / f"{properties}.yaml")
    defaults = merge([{key: overall[key] for key in shared_keys}, *own])
    user_options = read_user_options(**options)
    for key in user_options.keys() - defaults.keys():
        raise OptionsError({key: describe_unknown_option(key, defaults.keys() - RESERVED)})
    return merge([defaults, user_options])


def drop_eval_mode(value: Any) -> Any:
    """`eval_args` without its mode, which does not affect the split."""
    return {k: v for k, v in value.items() if k != "mode"} if isinstance(value, dict) else value


def merge(layers: Iterable[Mapping[str, Any]]) -> Values:
    merged: Values = {}
    for layer in layers:
        for key, value in layer.items():
            # A DataFrame is only read, and may be large.
            value = copy.deepcopy(value) if isinstance(value, dict | list) else value
            both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if key in _MERGED_KEYS and both_maps else value
    return merged


def _parse_strings(values: Mapping[str, Any]) -> Values:
    """RecBole reads a string in `config_dict` as it would on the command line."""
    return {k: parse_value(k, v) if isinstance(v, str) else v for k, v in values.items()}


def _resolve_paths(files: FileList) -> list[Path]:
    if isinstance(files, str | PathLike):
        files = [files] if Path(files).is_file() else str(files).split()
    paths = []
    for name in files or []:
        candidates = (Path(name).expanduser(), PROPERTIES / name, PROPERTIES / f"{name}.yaml")
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None:
            raise InputError(f"The config file {name} does not exist. Check its path.")
        paths.append(path)
    return paths
