"""Builds the command that a finding suggests, from the inputs of the run or audit."""

import shlex
from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal

from recbole_fair.config.yaml_values import format_argument

Remedy = Literal[
    "scores",
    "scores_eo",
    "item_scores",
    "lists",
    "exposure",
    "lists_and_exposure",
    "vectors",
    "past_items",
]

# For each remedy: the opening words of its advice, and the options that select its method.
_REMEDIES: dict[Remedy, tuple[str, dict[str, Any]]] = {
    "scores": ("If the groups should be scored alike", {"model": "Rebalance"}),
    "scores_eo": ("To close this gap", {"model": "Rebalance", "fair_criterion": "eo"}),
    "item_scores": ("To remove what tells the groups apart", {"model": "KernelFilter"}),
    "lists": ("If the lists should be alike", {"model": "Rebalance", "task": "ranking"}),
    "exposure": ("To meet the targets", {"model": "Rebalance", "task": "ranking"}),
    "lists_and_exposure": (
        "To make the lists alike and meet the targets",
        {"model": "Rebalance", "task": "ranking", "balance": "both"},
    ),
    "vectors": ("To hide it", {"model": "KernelFilter"}),
    "past_items": ("To lower it", {"model": "KernelFilter", "graph_weight": 1}),
}
_ROWS = ("interactions", "test_interactions")
_VECTORS = ("user_vectors", "item_vectors")
_OF_USERS = ("users", "sensitive_attributes", "attribute_bins")
_OF_ITEMS = (
    "items",
    "item_attributes",
    "exposure_target",
    "min_exposure",
    "max_exposure",
    "min_per_list",
)
_TABLES = {"users", "items", "candidates", *_ROWS, *_VECTORS, "user_ids", "item_ids"}
# The options that say how to read the tables.
_FOR_BOTH = (
    *("user_column", "item_column", "rating_column", "label_column", "time_column", "columns"),
    *("keep_rows", "positive_values", "ignore_columns", "skip_checks", "encoding", "topk"),
    *("unknown_values", "missing_values", "merge_spellings", "bin_numbers", "max_groups"),
    *("list_separator", "padding_items", "day_first", "max_rows"),
)
_FOR_CANDIDATES = ("score_column", "rank_column", "sample_rows")
_FOR_VECTORS = (
    *("user_ids", "item_ids", "row_column", "dimension_columns"),
    *("similarity", "item_bias_column"),
)


def build_advice(remedy: Remedy, task: str | None, stated: Mapping[str, Any] | None) -> str:
    """`stated` are the options that an audit was given, or None for a run."""
    purpose, method = _REMEDIES[remedy]
    if stated is None:
        options = {name: value for name, value in method.items() if value != task}
        return f"{purpose}, run it with {_format_arguments(options)}."
    sides = {"exposure": _OF_ITEMS, "lists_and_exposure": (*_OF_USERS, *_OF_ITEMS)}
    whose = sides.get(remedy, _OF_USERS)
    shared = _select_options(stated, *whose, *_ROWS, *_FOR_BOTH)
    has_vectors = all(name in stated for name in _VECTORS)
    if remedy in ("lists", "exposure", "lists_and_exposure"):
        # The audit's sources of lists, in its order of preference.
        sources = "recommendations", "candidates", *_VECTORS[:has_vectors], "scores"
        source = next((name for name in sources if name in stated), "recommendations")
        if source not in _VECTORS:
            table = stated.get("candidates", stated["scores"] if source == "scores" else None)
            ranked = {"candidates": table} | shared | _select_options(stated, *_FOR_CANDIDATES)
            export = "each user's best 100 or so items, with user_id, item_id and score"
            return _format_advice(purpose, export if table is None else "", "rerank", ranked)
    needed = {name: stated.get(name) for name in (*_VECTORS, "interactions")}
    lacking = [name.replace("_", " ") for name, table in needed.items() if table is None]
    export = f"the model's {' and '.join(lacking)}" if lacking else ""
    return _format_advice(
        purpose, export, "debias", method | needed | shared | _select_options(stated, *_FOR_VECTORS)
    )


def _format_advice(purpose: str, export: str, command: str, options: Mapping[str, Any]) -> str:
    first = f"export {export}, and " if export else ""
    return f"{purpose}, {first}run `recbole-fair {command} {_format_arguments(options)}`."


def _select_options(stated: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: stated[name] for name in names if name in stated}


def _format_arguments(options: Mapping[str, Any]) -> str:
    """A table that is still to be exported, or was given in memory, is shown as FILE."""
    shown = dict(options)
    for name in shown.keys() & _TABLES:
        shown[name] = str(shown[name]) if isinstance(shown[name], str | PathLike) else "FILE"
    pairs = (format_argument(option).partition("=") for option in shown.items())
    return " ".join(f"{name}={shlex.quote(value)}" for name, _, value in pairs)
