"""The options and the search space of a sweep."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from recbole_fair.config.layers import merge, resolve
from recbole_fair.config.pretrained import list_pretraining_options
from recbole_fair.config.properties import select_blocks
from recbole_fair.config.registry import ModelEntry, get_model_entries
from recbole_fair.config.schema import AnyCase, Values, key
from recbole_fair.config.settings import DATA_KEYS, Settings
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.settings.catalog import FEATURE_KEYS, RECBOLE_MODELS
from recbole_fair.tuning.cluster import ClusterOptions
from recbole_fair.tuning.space import Space


class SweepOptions(ClusterOptions):
    trials: PositiveInt = key(
        "The number of hyperparameter configurations to try. If space has only choices, the "
        "default is every point of its grid."
    )
    space: str | dict[str, Any] | None = key(
        "The search space, as a file or a mapping. By default, the model's own."
    )
    fair_metric: AnyCase[str | None] = key(
        "The fairness metric that ranks the trials. By default, valid_fair_metric."
    )
    fair_limit: NonNegativeFloat | None = key(
        "If given, the most accurate trial whose fair_metric is at most this is chosen."
    )
    early_stopping: bool = key(
        "Stops a trial early if a third of the others, and at least two, beat it on both accuracy "
        "and fairness. By default, not when a whole grid is searched."
    )


def build_default_space(settings: Mapping[str, Any], run_options: Values) -> dict[str, Any]:
    """Return the default space for `settings`, without the options that `run_options` fix.

    In a property file, `times` specifies multiples of an option's default.
    """
    entry = get_model_entries(settings["model"], settings["base_model"])[-1]
    property_blocks = [
        block for layer in entry.layers() for block in select_blocks(layer, settings)
    ]
    space = merge([{"search": _build_fallback_space(settings, entry)}, *property_blocks])["search"]
    if settings.get("fair_weight") == "auto" and "times" in space.get("fair_weight", {}):
        space["fair_weight"] = {"loguniform": [0.01, 100]}
    for name, values in space.items():
        if isinstance(values, dict) and "times" in values:
            space[name] = {"loguniform": [settings[name] * factor for factor in values["times"]]}
    fixed = set(run_options)
    if settings["pretrained_run"]:
        fixed |= list_pretraining_options(settings["base_model"])
    if settings["max_accuracy_loss"] is not None:
        fixed.add("fair_weight")
    # A default of 0 has no multiples.
    return {
        name: values
        for name, values in space.items()
        if name not in fixed and values != {"loguniform": [0, 0]}
    }


def _build_fallback_space(settings: Mapping[str, Any], entry: ModelEntry) -> dict[str, Any]:
    """Return the space of a model without `search`: its penalty weights, or its learning rate."""
    weights = sorted(
        name
        for name in entry.keys() - Settings.model_fields.keys()
        if name.endswith("_weight")
        and (name == "fair_weight" or type(settings[name]) in (int, float))
    )
    if settings["model"] in RECBOLE_MODELS:
        regularization = {name: {"times": [0.1, 10]} for name in weights if name == "reg_weight"}
        return {"learning_rate": {"times": [0.3, 10]}} | regularization
    if settings["model"] != settings["base_model"] and weights:
        return {name: {"times": [0.1, 4]} for name in weights}
    return {"learning_rate": {"times": [0.3, 3]}, "vector_decay": {"uniform": [0, 0.08]}}


def fix_fair_weight(run_options: Values, space: Space) -> Values:
    """Return `run_options` with a number in place of `auto`, if `space` has fair_weight.

    Validation and setup then treat the weight as fixed.
    """
    if "fair_weight" in space and resolve(run_options).get("fair_weight") == "auto":
        return run_options | {"fair_weight": space["fair_weight"].get_midpoint()}
    return run_options


def check_space(space: Space, run_options: Values) -> None:
    """Raise `InputError` unless all of `space` can be searched on top of `run_options`."""
    for name, dimension in space.items():
        if name.startswith("valid_") or name in (
            "model",
            "base_model",
            "pretrained_run",
            "topk",
            "metrics",
        ):
            raise InputError(
                f"{name} changes what trials are evaluated on. Use `compare` to vary it."
            )
        for value in dimension.get_extremes():
            resolve(run_options | {name: value})
    # Imported last, because it imports torch.
    from recbole_fair.integrations.recbole.core.config import FairConfig

    for name, dimension in space.items():
        if name in (*DATA_KEYS, *FEATURE_KEYS, "recbole_split"):
            raise InputError(f"{name} changes the data that trials see. Use `compare` to vary it.")
        for value in dimension.get_extremes():
            FairConfig(**fix_fair_weight(run_options, space) | {name: value})
