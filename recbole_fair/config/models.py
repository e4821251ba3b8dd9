"""Finds the models that a run names, and the defaults and options that belong to them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from recbole_fair.config.foreign import (
    format_equivalent_command,
    list_foreign_options,
    translate_fairrec_model,
)
from recbole_fair.config.pretrained import get_named_base, read_inherited_options
from recbole_fair.config.properties import list_option_names, read_layers, read_recbole_defaults
from recbole_fair.config.registry import BASE_MODELS, METHODS, get_model_entries, resolve_model_name
from recbole_fair.config.schema import Values, describe_unknown_option, to_list
from recbole_fair.config.settings import Settings
from recbole_fair.errors import InputError
from recbole_fair.files import PROPERTIES
from recbole_fair.integrations.recbole.settings.catalog import BUILT_IN_MODELS, PREFIX


def resolve_model_names(user_options: Mapping[str, Any]) -> Values:
    if translate_fairrec_model(user_options["model"]):
        raise InputError(format_equivalent_command(user_options))
    model = resolve_model_name(user_options["model"], "model", METHODS | BASE_MODELS)
    default = model
    if model in METHODS:
        layers = METHODS[model].layers()
        default = [layer["base_model"] for layer in layers if "base_model" in layer][-1]
    base_model = resolve_model_name(
        user_options.get("base_model") or default, "base_model", BASE_MODELS
    )
    if model in BASE_MODELS and base_model != model:
        raise InputError(
            f"{model} is itself a base model, so base_model={base_model} cannot apply. "
            f"Use --model={base_model}, or a fairness method such as --model=MACE."
        )
    return {"model": model, "base_model": base_model}


def resolve_checkpoint_names(user_options: Values, base_model: str) -> Values:
    """With a checkpoint of RecBole's LightGCN, DMF or DIN, that name means RecBole's model, not
    ours."""
    short = base_model.removeprefix(PREFIX).casefold()
    names = [
        name for name in ("model", "base_model") if str(user_options.get(name)).casefold() == short
    ]
    return {"model": base_model} | user_options | dict.fromkeys(names, base_model)


def list_default_layers(model: str, base_model: str, dataset: str) -> list[Values]:
    return [
        *read_layers(PROPERTIES / "overall.yaml"),
        *(layer for entry in get_model_entries(model, base_model) for layer in entry.layers()),
        *read_layers(PROPERTIES / "dataset" / f"{dataset}.yaml"),
    ]


def list_supported_options(names: Mapping[str, Any]) -> set[str]:
    models = resolve_model_names(names)
    layers = list_default_layers(models["model"], models["base_model"], str(names.get("dataset")))
    return {*Settings.model_fields, *list_option_names(layers)}


def list_all_options() -> set[str]:
    return {*Settings.model_fields}.union(*_map_option_owners().values())


def find_unused_options(user_options: Mapping[str, Any]) -> set[str]:
    """The given options that belong to some RecBole model, but to none of the models that are
    named."""
    with suppress(InputError):
        # A wrong name is reported later, with everything else.
        if supported := [
            list_supported_options(names) for names in _get_named_models(user_options)
        ]:
            unknown = user_options.keys() - set().union(*supported)
            return (
                unknown & (list_foreign_options() | _list_recbole_options()) if unknown else set()
            )
    return set()


def describe_unknown_options(user_options: Mapping[str, Any], known: set[str]) -> dict[str, str]:
    """An error message for each given option that is not `known`."""
    problems = {}
    for key, value in user_options.items():
        # One of RecBole's options, left at its default or switched off, asks for nothing.
        default = read_recbole_defaults().get(key, ...)
        if key in known or value == default or not (value or default):
            continue
        if owners := [name for name, keys in _map_option_owners().items() if key in keys]:
            named = ", ".join(owners[:4]) + (" and others" if owners[4:] else "")
            problems[key] = (
                f"The option {key} belongs to {named} and would do nothing in this run. Remove it, "
                "or change model or base_model."
            )
        elif key in read_recbole_defaults():
            problems[key] = f"RecBole's option {key} is not supported by recbole_fair. Remove it."
        else:
            problems[key] = describe_unknown_option(key, known)
    return problems


def _get_named_models(user_options: Mapping[str, Any]) -> Iterator[Values]:
    bases = to_list(user_options.get("base_models") or [user_options.get("base_model")])
    rows = to_list(user_options.get("models") or [user_options.get("model")])
    if user_options.get("pretrained_run"):
        fixed, _ = read_inherited_options(
            str(user_options["pretrained_run"]), get_named_base(user_options)
        )
        bases = [fixed["base_model"]]
        rows = [
            resolve_checkpoint_names({"model": row} if row else {}, bases[0])["model"]
            for row in rows
        ]
    for row in filter(None, rows):
        own = row if isinstance(row, dict) else translate_fairrec_model(row) or {"model": row}
        is_method = any(str(own.get("model")).casefold() == name.casefold() for name in METHODS)
        for base in bases if is_method else [None]:
            yield {"model": None, "base_model": base, "dataset": user_options.get("dataset")} | own


def _map_option_owners() -> dict[str, set[str]]:
    return {name: entry.keys() for name, entry in (METHODS | BASE_MODELS).items()}


@cache
def _list_recbole_options() -> set[str]:
    return set().union(*(list_option_names(spec.layers) for spec in BUILT_IN_MODELS.values()))
