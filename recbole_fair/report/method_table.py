"""The table that a method's report opens with: the base model beside the method."""

import math
from dataclasses import replace

from recbole_fair.config.registry import IMPORTED
from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import format_number
from recbole_fair.metrics.comparison import Estimate


def get_model_names(result: Result) -> tuple[str, str]:
    """Return what reports call the base model and the method."""
    base_model = result.details.get("base_model", IMPORTED)
    method = result.details.get("model", "Re-ranked")
    return "Base model" if base_model == IMPORTED else base_model, method


def build_method_rows(result: Result) -> list[list[str]]:
    """Return a header, and a row for each of `result.changes`. An empty column is left out."""
    before, after = result.before.figures if result.before else MetricValues(), result.test.figures
    attributes = {key.attribute for key in result.changes} - {None}
    only = attributes.pop() if len(attributes) == 1 else None
    corner = f"By {only}" if only else ""
    rows = [[corner, "Previous", *get_model_names(result), "Change (95% CI)", "Null means"]]
    for key, change in result.changes.items():
        values = [metrics.value(key) for metrics in (result.previous, before, after)]
        null_means = [
            metrics.floor(replace(key, part=None)) for metrics in (result.previous, before, after)
        ]
        if key.dispersion:
            values = [value - null for value, null in zip(values, null_means, strict=True)]
        decimals = _count_decimals(values[1:], result.details.get("metric_decimal_place", 4))
        nulls = (
            [] if key.dispersion else [_format(null_mean, decimals) for null_mean in null_means[1:]]
        )
        rows.append(
            [
                _format_label(key, only),
                *(_format(value, decimals) for value in values),
                _format_change(change, decimals),
                " / ".join(filter(None, nulls)),
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(map(list, zip(*columns, strict=True)))


def describe_hidden_users(result: Result) -> list[str]:
    """Return a sentence that defines hidden and known users, if there are any."""
    if not (count := result.details.get("hidden_users")):
        return []
    return [
        f"Hidden users are the {count:,} whose attributes were kept from all fitting; the others "
        "are known users."
    ]


def _format_label(key: MetricKey, only_attribute: str | None) -> str:
    text = format_metric_label(
        replace(key, attribute=None) if key.attribute == only_attribute else key
    )
    if key.name.startswith("shifted_"):
        text = text.replace(str(key.part), str(key.part).replace("_", " "))
    return f"{text}, above null mean" if key.dispersion else text


def _count_decimals(values: list[float], decimal_places: int) -> int:
    """Return the decimals that `number` gives the largest of `values`."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    return len(format_number(largest, decimal_places).partition(".")[2])


def _format(value: float, decimals: int, sign: str = "") -> str:
    return f"{value:{sign}z.{decimals}f}" if math.isfinite(value) else ""


def _format_change(change: Estimate, decimals: int) -> str:
    value, low, high = (_format(part, decimals, "+") for part in change)
    return f"{value} ({low} to {high})" if low else value
