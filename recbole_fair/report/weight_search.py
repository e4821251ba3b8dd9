"""Describes the weight search of `fair_weight=auto`, in sentences and as a trade-off curve."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.change_sentences import NEGLIGIBLE
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.outcomes import describe_stop_reason
from recbole_fair.measure.wording import format_number, format_percent, join_sentences
from recbole_fair.report import charts
from recbole_fair.report.page import Section

# The `strength` of result.json.
type SearchRecord = Mapping[str, Any]

_LIMIT_PHRASES = {
    "allowance": "more than the default accuracy budget; max_accuracy_loss sets another",
    "budget": "more than max_accuracy_loss",
    "group_limit": "one group more than max_group_loss",
    "cost_exceeds_gain": "a larger share of accuracy than it removed of the disparity",
}
_OTHER_STOP_SENTENCES = {
    "floor": "On validation data, too little disparity is left to be worth a higher one.",
    "no_gain": "On validation data, higher ones were little or no fairer.",
    "ladder": "That was the highest weight tried.",
}


def build_search_notes(record: SearchRecord | None) -> list[str]:
    """Return the summary's notes on the search in `record`. The rest is shown beside the curve."""
    if not record:
        return []
    notes = []
    if (weight := record.get("diverged_at")) is not None:
        notes.append(f"Training diverged at fair_weight {weight:.3g}, so no higher one was tried.")
    if record.get("on_training_rows"):
        notes.append(
            "The split has no validation part, so fair_weight was chosen on training rows."
        )
    has_searched = any(len(side["points"]) > 1 for side in _split_sides(record).values())
    if record.get("cost_is_estimated") and has_searched:
        notes.append(
            "fair_weight was chosen on an accuracy loss that was estimated from the ranks, and the "
            "true one may be well above or below it. To choose on the true loss, give "
            "--valid_interactions."
        )
    best, known = record["points"][record["chosen"]], record.get("with_known_groups")
    if known and known["excess_left"] < best["excess_left"] - NEGLIGIBLE:
        notes.append(
            "Serving users by their known group (--use_known_groups=true) would remove "
            f"{_format_removed(known)} of the disparity on validation data, not "
            f"{_format_removed(best)}, for {format_percent(max(known['allowance_spent'], 0))} of "
            "the accuracy budget."
        )
    return notes


def describe_choice(record: SearchRecord, side: str = "") -> str:
    """Return why the weight was selected. `side` is "users" or "items" if both are balanced."""
    no_op = (
        f"nothing is changed for groups of {side}" if side else "the base model is left as it is"
    )
    weight, reason = record["points"][record["chosen"]]["fair_weight"], describe_stop_reason(record)
    if reason == "nothing_found":
        metric_label = format_metric_label(MetricKey.parse(record["fairness_key"])[0])
        return f"Validation data shows no statistically significant {metric_label}, so {no_op}."
    limit = _LIMIT_PHRASES.get(reason)
    if not weight:
        cause = f"A fairer weight cost {limit}" if limit else "No weight did clearly better"
        return join_sentences(f"{no_op.capitalize()}.", reason and f"{cause}.")
    cause = (
        f"A higher, fairer one cost {limit}." if limit else _OTHER_STOP_SENTENCES.get(reason, "")
    )
    return join_sentences(f"fair_weight was set to {weight:.3g}.", cause)


def build_search_sections(record: SearchRecord) -> list[Section]:
    """Return a report section for each search in `record`."""
    return [_create_section(search, side) for side, search in _split_sides(record).items()]


def _split_sides(record: SearchRecord) -> dict[str, SearchRecord]:
    """Return the records of "users" and "items", or the only one under the empty name."""
    if "items" not in record:
        return {"": record}
    items = record["items"] | {"cost_is_estimated": record.get("cost_is_estimated")}
    return {"users": record, "items": items}


def _create_section(record: SearchRecord, side: str) -> Section:
    fairness, accuracy = (
        MetricKey.parse(record["fairness_key"])[0],
        MetricKey.parse(record["accuracy_key"])[0],
    )
    points, rows = (
        [],
        [
            [
                "fair_weight",
                format_metric_label(accuracy),
                format_metric_label(fairness),
                "Its null mean",
            ]
        ],
    )
    for index, point in enumerate(record["points"]):
        stored = (point[name] for name in ("accuracy", "fairness", "floor"))
        values = [float("nan") if value is None else value for value in stored]
        rows.append([f"{point['fair_weight']:.3g}", *(format_number(value, 4) for value in values)])
        name, role = ("Other weights", "other") if index else ("Base model", "base")
        if index == record["chosen"]:
            name, role = "Chosen weight", "chosen"
        points.append(charts.ChartPoint(name, values[1], values[0], role, floor=values[2]))
    caption = "Each point is one fair_weight, on validation data. The line follows rising weights."
    if record.get("cost_is_estimated"):
        caption += " Accuracy is estimated from the ranks, so only its changes mean anything."
    if fairness.is_about_items:
        caption += " The weight is about the share of the way to the targets."
    return Section(
        f"How fair_weight was chosen{side and f' for {side}'}",
        [describe_choice(record, side), caption],
        partial(charts.draw_trade_off, points, fairness, accuracy, path=True),
        rows,
    )


def _format_removed(point: Mapping[str, Any]) -> str:
    return format_percent(max(1 - point["excess_left"], 0))
