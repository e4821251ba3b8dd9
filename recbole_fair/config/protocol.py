"""Which task some options imply, and which splits and sampling go with it."""

from collections.abc import Mapping
from typing import Any

from recbole_fair.config.registry import load_method_class
from recbole_fair.config.schema import Values, to_list
from recbole_fair.config.settings import Settings
from recbole_fair.errors import OptionsError
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS

_LABEL_METRICS, _ERROR_METRICS = {"auc", "logloss"}, {"rmse", "mae"}
_LIST_METRICS = {
    *("recall", "mrr", "ndcg", "hit", "precision", "map", "gauc", "itemcoverage", "giniindex"),
    *("averagepopularity", "shannonentropy", "tailpercentage"),
}
_RANKING_TASK_METRICS = {
    *_LIST_METRICS,
    "dp",
    "eo",
    "head_share",
    "groupaccuracy",
    "probe",
    "list_probe",
}
_RANKING_METRICS = ["usual", "NDCG", "Recall", "MRR", "Hit"]
_BPR_OPTIONS = {"train_neg_sample_args", "reg_weight"}
_DEFAULT_NEGATIVE_SAMPLING: Any = {"distribution": "uniform", "sample_num": 1}


def infer_task(user_options: Mapping[str, Any]) -> str | None:
    """The task that the metrics, the mode and the models imply. None leaves it to the defaults."""
    metrics, recbole_model = (
        _get_metric_names(user_options),
        RECBOLE_MODELS.get(user_options["base_model"]),
    )
    values, ranks = metrics & (_LABEL_METRICS | _ERROR_METRICS), _is_ranking_mode(user_options)
    task = None
    if values and (not ranks or metrics & _LIST_METRICS):
        task = "rating" if values <= _ERROR_METRICS and not recbole_model else "click"
    elif ranks or (ranks is None and metrics & _LIST_METRICS and metrics <= _RANKING_TASK_METRICS):
        task = "ranking"
    elif recbole_model:
        task = "click" if recbole_model.kind == "context" or ranks is False else "ranking"
    is_method = user_options["model"] != user_options["base_model"]
    if (
        task == "ranking"
        and is_method
        and task not in load_method_class(user_options["model"]).tasks
    ):
        # The method cannot train on the ranking task, but its lists can still be measured.
        return "click" if recbole_model else None
    return task


def add_implied_options(user_options: Values, supported: set[str]) -> Values:
    """BPR's own options imply its loss, and a target for exposure implies balancing items too."""
    implied = {}
    if "ranking_loss" in supported and user_options.keys() & _BPR_OPTIONS:
        implied["ranking_loss"] = "bpr"
    has_bounds = any(map(user_options.get, ("min_exposure", "max_exposure", "min_per_list")))
    if "balance" in supported and (has_bounds or "exposure_target" in user_options):
        implied["balance"] = "both"
    return implied | user_options


def add_implied_metrics(user_options: Values, task: str) -> Values:
    """If eval_args' mode ranks items, implies the metrics of lists, whatever the task."""
    if not _is_ranking_mode(user_options):
        return user_options
    if task != "ranking":
        return {"metrics": _RANKING_METRICS} | user_options
    if not _get_metric_names(user_options) or not _get_metric_names(user_options) <= {
        *_LABEL_METRICS,
        "usual",
    }:
        return user_options
    # RecBole pools relevant items and sampled items into one AUC. GAUC takes it user by user.
    validates_on_labels = str(user_options.get("valid_metric")).lower() in _LABEL_METRICS
    return (
        user_options
        | {"metrics": ["usual", "GAUC"]}
        | ({"valid_metric": "GAUC"} if validates_on_labels else {})
    )


def check_protocol(settings: Settings) -> None:
    task, eval_args = settings.task, settings["eval_args"]
    problems = {"eval_args": _validate_split(eval_args)}
    if task == "ranking" and "labeled" in eval_args["mode"].values():
        problems["eval_args"] = "The ranking task needs eval_args.mode to be full, uniN or popN."
    if task == "rating" and settings.base_model in RECBOLE_MODELS:
        problems["task"] = (
            f"RecBole's {settings.base_model} predicts 0/1 labels or ranks, and gives no ratings. "
            "Use --task=click or --task=ranking; or for ratings, PMF, DMF or LRGCCF."
        )
    if errors := {name: text for name, text in problems.items() if text}:
        raise OptionsError(errors)
    sampling = settings.train_neg_sample_args
    if sampling and (
        sampling["distribution"] in (None, "none") or sampling.get("sample_num") == "none"
    ):
        sampling = None
    # Ranking needs unseen items to set against the rows. Elsewhere they would overwrite targets.
    settings.train_neg_sample_args = (
        (sampling or _DEFAULT_NEGATIVE_SAMPLING) if task == "ranking" else None
    )


def describe_recbole_differences(user_options: Mapping[str, Any], settings: Settings) -> list[str]:
    """Warnings on where the run differs from what RecBole would do with the same options."""
    warnings, requested_sampling = [], user_options.get("train_neg_sample_args", ...)
    samples_negatives = isinstance(requested_sampling, dict) and requested_sampling.get(
        "distribution", "uniform"
    ) not in (None, "none")
    if samples_negatives and settings.task != "ranking":
        warnings.append(
            f"train_neg_sample_args is left out: it would overwrite the {settings.task} task's "
            "targets. With --task=ranking it counts."
        )
    softmax = settings.get("loss_type") == "CE"
    if (
        requested_sampling is not ...
        and not samples_negatives
        and settings.task == "ranking"
        and not softmax
    ):
        warnings.append("A ranking is trained against unseen items, so one is drawn for each row.")
    if settings.task == "rating" and settings.threshold and "task" not in user_options:
        warnings.append(
            "The errors are those of the ratings. RecBole would take them against the 0/1 label "
            "that threshold makes; for that, add --task=click."
        )
    if settings.task == "ranking" and _get_metric_names(user_options) & _LABEL_METRICS:
        warnings.append("Among sampled items, AUC is taken user by user, and reported as GAUC.")
    return warnings


def _get_metric_names(user_options: Mapping[str, Any]) -> set[str]:
    listed = to_list(user_options.get("metrics"))
    return {str(name).lower() for name in listed} if isinstance(listed, list) else set()


def _is_ranking_mode(user_options: Mapping[str, Any]) -> bool | None:
    """Whether the stated mode ranks items. None if there is none."""
    eval_args = user_options.get("eval_args")
    mode = eval_args.get("mode") if isinstance(eval_args, dict) else None
    modes = mode.values() if isinstance(mode, dict) else [mode]
    return (
        None if mode is None else any(str(phase_mode).lower() != "labeled" for phase_mode in modes)
    )


def _validate_split(eval_args: dict[str, Any]) -> str | None:
    split = eval_args["split"] = {kind: how for kind, how in eval_args["split"].items() if how}
    if len(split) != 1:
        return (
            "eval_args.split needs one of {RS: [8, 1, 1]}, {LS: valid_and_test} or {TS: [8, 1, 1]}."
        )
    ratios = split.get("RS") or split.get("TS")
    if ratios and ratios[0] == 0:
        return "eval_args.split leaves nothing to train on. Raise its first part."
    if ratios and not any(ratios[1:]):
        return "eval_args.split leaves nothing to measure on. Raise its last part."
    if "RS" in split and eval_args["group_by"] not in ("user", "none", None):
        return f"eval_args.group_by is user or none, not {eval_args['group_by']}."
    return None
