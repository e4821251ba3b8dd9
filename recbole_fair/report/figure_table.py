"""A result's metrics as rows of text."""

from collections.abc import Sequence

from recbole_fair.measure.catalogue import find_metric_class, format_metric_label
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.main_table import select_requested_keys
from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import format_number

# Left to the page's own sections, or too many for a short table.
_DETAILS = ("_f1", "_majority", "distinct_items")


def select_overall_keys(result: Result) -> list[MetricKey]:
    """The keys of all metrics except those for a single group, classifier or shifted
    distribution."""
    return [key for key in result.test.figures if key.part is None]


def select_headline_keys(result: Result) -> list[MetricKey]:
    """The main metrics, the requested ones, and each one in which something was found."""
    verdicts = result.test.verdicts
    judged = {verdict.figure for verdict in verdicts}
    significant_keys = {verdict.figure for verdict in verdicts if verdict.status == "found"}

    requested = select_requested_keys(result.test.figures, result.requested_metrics)

    def is_headline(key: MetricKey) -> bool:
        if key in requested:
            return True
        metric = find_metric_class(key)
        if metric and not metric.headline:
            return key in significant_keys
        if key.gap or key.hidden:
            return key in judged
        return not key.name.endswith(_DETAILS)

    return sorted(
        filter(is_headline, select_overall_keys(result)), key=lambda k: k.attribute is not None
    )


def build_metric_rows(
    result: Result, keys: Sequence[MetricKey], with_validation: bool = False
) -> list[list[str]]:
    """A header, then a row for each key. A column with nothing in it is left out."""
    test, decimal_places = result.test.figures, result.details.get("metric_decimal_place", 4)
    sources = {
        "Validation": result.valid if with_validation else MetricValues(),
        "Baseline": result.baseline,
        "Previous": result.previous,
        "Before": result.before.figures if result.before else MetricValues(),
        "Before, shrunk": result.shrunk,
        "After" if result.before else "Test": test,
    }
    columns = {
        name: [format_number(metrics.value(key), decimal_places) for key in keys]
        for name, metrics in sources.items()
    }
    columns["Null mean"] = [format_number(test.floor(key), decimal_places) for key in keys]
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return [
        ["", *filled],
        *map(list, zip(map(format_metric_label, keys), *filled.values(), strict=True)),
    ]
