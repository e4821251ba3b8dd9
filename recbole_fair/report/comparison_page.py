"""A comparison in sentences and charts."""

from functools import partial

from recbole_fair.measure.catalogue import find_metric_class, format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.wording import format_number
from recbole_fair.report import charts
from recbole_fair.report.comparison import Column, ComparisonReport, transpose_table
from recbole_fair.report.comparison_curves import TradeOff
from recbole_fair.report.comparison_tables import build_tables
from recbole_fair.report.page import Page, Section
from recbole_fair.report.terminal import format_text_table


def build_comparison_page(comparison: ComparisonReport) -> Page:
    sections = [
        Section(table.heading, [" ".join(table.caption)], table=table.rows)
        for table in build_tables(comparison).values()
    ]
    if comparison.trade_off:
        sections[1:1] = _build_curve_sections(comparison, comparison.trade_off)
    for dataset in dict.fromkeys(row.dataset for row in comparison.rows):
        for fairness in comparison.fairness_keys:
            sections += _build_chart_sections(comparison, dataset, fairness)
    details = "Each run's own page has its verdicts, groups, shifts, probes and training curves."
    sections.append(Section("The runs", [details, *comparison.failures], links=comparison.runs))
    return Page(
        comparison.title, [*_describe_comparison(comparison), *comparison.caveats], sections
    )


def format_comparison_lines(comparison: ComparisonReport) -> list[str]:
    """For a terminal."""
    lines = [comparison.title]
    for name, table in build_tables(comparison).items():
        rows = table.rows
        if name in ("table", "equal_loss") and len(rows) <= 5 and not comparison.has_datasets:
            # Few models fit across a terminal; many metrics do not.
            rows = transpose_table(rows)
        lines += ["", table.heading, format_text_table(rows), "", *table.caption]
    return [*lines, *comparison.caveats, *comparison.failures]


def _build_curve_sections(comparison: ComparisonReport, trade_off: TradeOff) -> list[Section]:
    accuracy, fairness = (
        MetricKey.parse(key, comparison.attributes)[0]
        for key in (trade_off.accuracy_key, trade_off.fairness_key)
    )
    text = (
        "Each line follows one method from its base model through rising weights, on test data. "
        "Bands span one standard deviation of the fairness metric over seeds, and thin bars one of "
        "accuracy. Up to the grey area's edge, the base model's value could be sampling noise."
    )
    sections = []
    for dataset, base in dict.fromkeys((c.dataset, c.base_model) for c in trade_off.curves):
        curves = [c for c in trade_off.curves if (c.dataset, c.base_model) == (dataset, base)]
        draw = partial(charts.draw_trade_off_curves, curves, fairness, accuracy)
        sections.append(
            Section(f"{_format_prefix(dataset)}Trade-off curves on {base}", [text], draw)
        )
    return sections


def _build_chart_sections(
    comparison: ComparisonReport, dataset: str | None, fairness: MetricKey
) -> list[Section]:
    accuracy, points, null_means = comparison.accuracy_key, [], {}
    for row in comparison.rows:
        if row.dataset != dataset or (gap := row.figures.get(Column(fairness))) is None:
            continue
        name, quality = comparison.format_row_name(row), row.figures[Column(accuracy)]
        role, errors = "base" if row.is_base else "named", (gap.sd or 0, quality.sd or 0)
        points.append(charts.ChartPoint(name, gap.mean, quality.mean, role, errors, gap.floor))
        null_means[name] = gap.mean, gap.floor
    if not points:
        return []
    text = "Test metrics: the mean over seeds, and one standard deviation. Squares are base models."
    metric, name = find_metric_class(fairness), format_metric_label(fairness)
    draw_null_mean_bars = partial(
        charts.draw_bars, {name: null_means}, metric.origin if metric else 0.0
    )
    return [
        Section(
            f"{_format_prefix(dataset)}Accuracy against fairness: {name}",
            [text],
            partial(charts.draw_trade_off, points, fairness, accuracy),
        ),
        Section(f"{_format_prefix(dataset)}Against the null mean: {name}", (), draw_null_mean_bars),
    ]


def _format_prefix(dataset: str | None) -> str:
    return f"{dataset}: " if dataset else ""


def _describe_comparison(comparison: ComparisonReport) -> list[str]:
    accuracy, descriptions = Column(comparison.accuracy_key), []
    for fairness in map(Column, comparison.fairness_keys):
        measured = [row for row in comparison.rows if fairness in row.figures]
        for base in (row for row in measured if row.is_base):
            rivals = [
                r
                for r in measured
                if (r.dataset, r.base_model) == (base.dataset, base.base_model) and not r.is_base
            ]
            if not rivals:
                continue
            best = min(rivals, key=lambda row: row.figures[fairness].mean)
            best_metrics, base_metrics = best.figures, base.figures
            descriptions.append(
                f"{_format_prefix(base.dataset)}On {base.label}, the method with the lowest "
                f"{format_metric_label(fairness.key)} is {best.label}: "
                f"{format_number(best_metrics[fairness].mean)}, against "
                f"{format_number(base_metrics[fairness].mean)} with no method. "
                f"Its {format_metric_label(accuracy.key)} is "
                f"{format_number(best_metrics[accuracy].mean)}, against "
                f"{format_number(base_metrics[accuracy].mean)}."
            )
    if comparison.failures:
        descriptions.append(f"{len(comparison.failures)} runs failed, and are left out.")
    return descriptions or ["Only base models are compared here."]
