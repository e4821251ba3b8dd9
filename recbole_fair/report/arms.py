"""The tables of an A/B test, for the terminal and the page."""

from recbole_fair.measure.arm_table import ArmClicks
from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import format_number

ARM_TABLE_NOTE = (
    "The adjusted rate is the one that is tested: a mean of the users' click rates in which heavy "
    "users weigh less, with clicks divided by their propensities if the log has them. The change "
    "is in that rate, from the first arm, with its 95% interval over users."
)


def build_click_rows(result: Result, overall_only: bool = False) -> list[list[str]]:
    """Return a header, and a row for each group and arm. Empty if `result` compares no clicks."""
    clicks = result.test.arms.clicks if result.test.arms else []
    rows = [_format_row(row, result) for row in clicks if not (overall_only and row.attribute)]
    header = ["", "Arm", "Users", "No click", "Requests", "Clicks per user", "Click rate"]
    rate = (
        "Adjusted IPS rate"
        if MetricKey("ips_click_rate") in result.test.figures
        else "Adjusted rate"
    )
    return [[*header, rate, "Change"], *rows] if rows else []


def build_list_rows(result: Result, max_row_count: int = 60) -> list[list[str]]:
    """Return a header, and a row for each metric of the arms' own lists. Empty without arms."""
    by_arm = result.test.arms.list_metrics if result.test.arms else {}
    texts = dict.fromkeys(text for metrics in by_arm.values() for text in metrics)
    keys = {text: MetricKey.parse(text, result.attributes) for text in texts}
    # Metrics of single item groups come last, so that the limit omits only those.
    shown = sorted(keys, key=lambda text: keys[text][0].part is not None)[:max_row_count]
    rows = [
        [
            format_metric_label(keys[text][0]) + ", null mean" * keys[text][1],
            *(format_number(metrics.get(text), 4) for metrics in by_arm.values()),
        ]
        for text in shown
    ]
    return [["", *by_arm], *rows] if rows else []


def _format_row(row: ArmClicks, result: Result) -> list[str]:
    group = "All users"
    if row.attribute:
        group = f"{row.attribute}: {result.groups[row.attribute].get_label(row.group)}"
    change = "" if row.change is None else f"{row.change:+.1%}"
    if row.change is not None and (margin := row.change_margin) is not None:
        change += f" ({max(row.change - margin, -1):+.1%} to {row.change + margin:+.1%})"
    counts = row.user_count, row.no_click_count, row.request_count
    rates = row.click_rate, row.adjusted_click_rate
    return [
        group,
        row.arm,
        *(f"{count:,}" for count in counts),
        format_number(row.clicks_per_user),
        *(format_number(rate, 4) for rate in rates),
        change,
    ]
