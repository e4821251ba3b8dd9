"""Translates options that were written for RecBole or RecBole-FairRec into ours."""

import logging
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from recbole_fair.config.data_keys import EvalArgs
from recbole_fair.config.properties import read_recbole_defaults
from recbole_fair.config.schema import Values, find_nearest_option, to_list
from recbole_fair.config.training_keys import NegativeSampling
from recbole_fair.integrations.recbole.settings.catalog import FEATURE_KEYS

logger = logging.getLogger(__name__)

# Options that change no result for any model: RecBole's caching, logging and naming, and options
# that it no longer reads.
_NO_EFFECT_OPTIONS = {
    *("worker", "save_dataset", "dataset_save_path", "save_dataloaders", "dataloaders_save_path"),
    *("loss_decimal_place", "verbose", "config_file"),
    *("nproc", "world_size", "ip", "port", "offset", "group_offset", "local_rank"),
    *("NEG_PREFIX", "LIST_SUFFIX", "ITEM_LIST_LENGTH_FIELD", "POSITION_FIELD"),
    *("neg_sampling", "training_neg_sample_num", "training_neg_sample_distribution"),
    *("eval_setting", "split_ratio", "leave_one_num", "group_by_user", "real_time_process"),
    *("min_user_inter_num", "max_user_inter_num", "min_item_inter_num", "max_item_inter_num"),
    *("lowest_val", "highest_val", "save_sst_embed"),
}
# These do something for some of RecBole's models, and nothing for the rest.
_MODEL_SPECIFIC_OPTIONS = {
    *FEATURE_KEYS,
    *("MAX_ITEM_LIST_LENGTH", "transform", "require_pow", "enable_amp", "enable_scaler"),
}

# RecBole merges these options over its defaults, and never reads any other part of them.
_PARTS = {"train_neg_sample_args": NegativeSampling, "eval_args": EvalArgs}

_FAIRREC_MODELS = {
    "FairGo_PMF": {"model": "FairGo", "base_model": "PMF", "task": "rating"},
    "FairGo_GCN": {"model": "FairGo", "base_model": "LRGCCF", "task": "rating"},
    "PFCN_PMF": {"model": "CompositionalFilter", "base_model": "PMF", "task": "ranking"},
    "PFCN_BiasedMF": {
        "model": "CompositionalFilter",
        "base_model": "PMF",
        "task": "ranking",
        "biases": "true",
    },
    "PFCN_DMF": {"model": "CompositionalFilter", "base_model": "DMF", "task": "ranking"},
    "PFCN_MLP": {"model": "CompositionalFilter", "base_model": "DeepModel", "task": "ranking"},
}
# RecBole-FairRec's options for networks that our methods lack, or have in another form.
_FAIRREC_KEYS = {
    *("aggr_method", "vs_weights", "dis_hidden_size_list", "filter_hidden_size_list", "activation"),
    *("gcn_n_layers", "hidden_channels", "gcn_dropout", "gcn_act", "pretrain_epochs", "alpha"),
    *("train_epoch_interval", "pretrain_model_file_path", "load_pretrain_weight", "filter_mode"),
    *("dis_dropout", "dis_weight", "mlp_hidden_size_list", "dropout", "num_layers", "mlp_dropout"),
    *("mlp_activation", "dis_activation", "load_pretrain_path"),
}
_FAIRREC_METRICS = {
    "differentialfairness": "Differential_Fairness",
    "popularitypercentage": "Head_Share",
    **{f"{kind}unfairness": "Yao_Huang" for kind in ("value", "absolute", "under", "over")},
    "nonparityunfairness": "Yao_Huang",
}
# Head_Share counts this share of the items.
_POPULARITY_RATIO = 0.1


def translate_foreign_options(user_options: Values) -> Values:
    """Translates RecBole-FairRec's options and metric names. `translate_fairrec_model` handles
    its model names."""
    user_options = dict(user_options)
    if "sst_attr_list" in user_options:
        user_options.setdefault("sensitive_attributes", user_options.pop("sst_attr_list"))
    if isinstance(metrics := to_list(user_options.get("metrics")), list):
        renamed = (_FAIRREC_METRICS.get(str(name).lower(), str(name)) for name in metrics)
        user_options["metrics"] = list(dict.fromkeys(renamed))
    if user_options.get("popularity_ratio") == _POPULARITY_RATIO:
        del user_options["popularity_ratio"]
    if user_options.get("fair_objective", ...) in (None, "none"):
        logger.warning("fair_objective is none, so FOCF adds no penalty: fair_weight is 0.")
        del user_options["fair_objective"]
        user_options["fair_weight"] = 0
    for name in _PARTS.keys() & user_options.keys():
        user_options[name] = _drop_obsolete_parts(name, user_options[name])
    if isinstance(eval_args := user_options.get("eval_args"), dict):
        # Beside ready-made splits, files leave these empty.
        empty = [part for part in ("split", "order", "mode") if not eval_args.get(part)]
        user_options["eval_args"] = {
            part: how for part, how in eval_args.items() if part not in empty
        }
    return user_options


def select_known_parts(name: str, value: Any) -> Any:
    if name not in _PARTS or not isinstance(value, dict):
        return value
    return {part: how for part, how in value.items() if part in _PARTS[name].__annotations__}


def _drop_obsolete_parts(name: str, value: Any) -> Any:
    """Drops the parts that only older releases of RecBole read, such as `uniform: 1`. A mistyped
    part stays, so that it is refused later."""
    if (kept := select_known_parts(name, value)) == value:
        return value
    parts = _PARTS[name].__annotations__
    # With no space after its colon, `{mode:uni100}` is a part that has no value.
    others = [part for part, how in value.items() if part not in kept and how is not None]
    obsolete_parts = [part for part in others if not find_nearest_option(part, parts)]
    if obsolete_parts:
        logger.warning(
            "Left out of %s, as RecBole ignores them too: %s. Its parts are %s.",
            *(name, ", ".join(obsolete_parts), ", ".join(parts)),
        )
    return {part: how for part, how in value.items() if part not in obsolete_parts}


def drop_unused_options(
    user_options: Values, from_files: Collection[str], unused: Collection[str]
) -> Values:
    """Drops the options that change no result, with one warning for all of them.

    `unused` are the options of other models. They are dropped only if they came from a file, which
    may serve several models. Given directly, they are a mistake.
    """
    # RecBole overwrites valid_metric_bigger, so files hold any value for it.
    file_only_options = {*unused, "valid_metric_bigger"}
    dropped = [
        name
        for name in user_options
        if name in _NO_EFFECT_OPTIONS or name in file_only_options & {*from_files}
    ]
    reported = [
        name
        for name in dropped
        if user_options[name] not in (None, read_recbole_defaults().get(name))
    ]
    if reported:
        logger.warning(
            "Left out, since they would do nothing in this run: %s.", ", ".join(reported)
        )
    return {name: value for name, value in user_options.items() if name not in dropped}


def list_foreign_options() -> set[str]:
    return _MODEL_SPECIFIC_OPTIONS | _FAIRREC_KEYS


def translate_fairrec_model(name: object) -> Values:
    """The options that stand for one of RecBole-FairRec's models, if this names one."""
    known = {model.casefold(): options for model, options in _FAIRREC_MODELS.items()}
    return dict(known.get(str(name).casefold(), {}))


def format_equivalent_command(user_options: Mapping[str, Any]) -> str:
    names = translate_fairrec_model(user_options["model"]) | {
        "dataset": user_options.get("dataset") or "NAME"
    }
    options = " ".join(shlex.quote(f"--{name}={value}") for name, value in names.items())
    return (
        f"{user_options['model']} is RecBole-FairRec's name. With the same files and other "
        f"options, use: recbole-fair run {options}"
    )
