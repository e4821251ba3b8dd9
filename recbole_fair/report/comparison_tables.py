"""A comparison's tables, ready for a paper."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.report.comparison import (
    Cell,
    Column,
    ComparisonReport,
    NumberFormat,
    build_comparison_rows,
    transpose_table,
)
from recbole_fair.report.comparison_curves import CurvePoint, TradeOff
from recbole_fair.report.tables import format_csv, format_latex, format_markdown
from recbole_fair.storage.atomic import write_text


@dataclass(frozen=True)
class ComparisonTable:
    heading: str
    # The first is the header.
    rows: list[list[str]]
    caption: list[str]


def build_tables(comparison: ComparisonReport) -> dict[str, ComparisonTable]:
    """By the name of their files."""
    tables = {
        "table": ComparisonTable("Results", build_comparison_rows(comparison), comparison.protocol)
    }
    if comparison.trade_off and comparison.trade_off.losses and comparison.trade_off.curves:
        tables["equal_loss"] = _build_equal_loss_table(comparison, comparison.trade_off)
    if any(row.tuned is not None for row in comparison.rows):
        tables["tuned"] = _build_tuned_table(comparison)
    if any(row.effort_by_seed for row in comparison.rows):
        tables["training"] = _build_effort_table(comparison)
    return tables


def write_tables(comparison: ComparisonReport, directory: Path) -> None:
    records = [
        ({"dataset": row.dataset} if row.dataset else {})
        | {"model": row.label, "base_model": row.base_model, "seeds": row.seeds}
        | {
            f"{column} {part}": getattr(cell, part)
            for column, cell in row.figures.items()
            for part in ("mean", "sd", "p", "test_unit")
        }
        for row in comparison.rows
    ]
    write_text(directory / "table.csv", format_csv(pd.DataFrame(records)))
    if comparison.trade_off:
        write_text(directory / "curves.csv", format_csv(_build_curve_records(comparison.trade_off)))
    else:
        (directory / "curves.csv").unlink(missing_ok=True)
    tables = build_tables(comparison)
    for name in ("table", "equal_loss", "tuned", "training"):
        for ending, text_of in {"md": format_markdown, "tex": _typeset}.items():
            if table := tables.get(name):
                caption = " ".join([f"{comparison.title}.", *table.caption])
                write_text(
                    directory / f"{name}.{ending}",
                    text_of(table.rows, caption, comparison.has_datasets),
                )
            else:
                # An earlier comparison in this directory wrote it.
                (directory / f"{name}.{ending}").unlink(missing_ok=True)


def _typeset(rows: list[list[str]], caption: str, is_grouped: bool) -> str:
    text = format_latex(rows, caption, is_grouped)
    # A zero-width mark keeps the digits aligned.
    text = re.sub(r" (\$\^\\dagger\$)(?=\}? (&|\\\\))", r"\\rlap{\1}", text)
    text = re.sub(r"\(1e-([0-9]+)\)", r"($\\times 10^{-\1}$)", text)
    return re.sub(r"(?<=& )-(?=[0-9])", "$-$", text)


def _build_equal_loss_table(comparison: ComparisonReport, trade_off: TradeOff) -> ComparisonTable:
    curves = trade_off.curves
    fairness = Column(MetricKey.parse(trade_off.fairness_key, comparison.attributes)[0])
    accuracy = format_metric_label(MetricKey.parse(trade_off.accuracy_key)[0])
    by_loss = [
        [_create_cell(curve.within[index].fairness) for curve in curves]
        for index in range(len(trade_off.losses))
    ]
    bases = [_create_cell(curve.base.fairness) for curve in curves]
    null_means = [_create_cell(curve.base.floor, shows_deviation=False) for curve in curves]
    form = NumberFormat.from_cells([*bases, *(cell for cells in by_loss for cell in cells)])
    null_mean_column = Column(fairness.key, is_floor=True)
    columns = [
        *comparison.build_label_columns("Method", curves),
        ["Base model", *form.format_column(curves, bases, null_mean_column)],
    ]
    for index, loss in enumerate(trade_off.losses):
        changes = [_format_change(curve.within[index], curve.base) for curve in curves]
        columns += [
            [f"Within {100 * loss:g}%", *form.format_column(curves, by_loss[index], fairness)]
        ]
        columns += [[accuracy, *changes]]
    columns.append(["Null mean", *form.format_column(curves, null_means, null_mean_column)])
    caption = [
        f"{form.header(format_metric_label(fairness.key))} on test data at equal accuracy loss: "
        "lower is fairer, and the null mean is the base model's with permuted groups.",
        "For each seed and limit, validation metrics chose the method's fairest run among those "
        f"that lose no more than that share of the base model's {accuracy}. The base model itself "
        "is one of them.",
        f"Beside each is the change in {accuracy} on test data, which can exceed the limit.",
    ]
    return ComparisonTable("Fairness at equal accuracy loss", transpose_table(columns), caption)


def _build_tuned_table(comparison: ComparisonReport) -> ComparisonTable:
    header, *labels = transpose_table(comparison.build_label_columns("Model", comparison.rows))
    rows = [[*header, "Chosen options"]]
    for row, (*dataset, name) in zip(comparison.rows, labels, strict=True):
        chosen = {f"{name}, seed {seed}": values for seed, values in row.tuned_by_seed.items()}
        for title, values in (chosen if len(chosen) > 1 else {name: row.tuned or {}}).items():
            rows.append([*dataset, title, format_hyperparameters(values) or "its defaults"])
    caption = ["Chosen on validation data. A method also takes over its base model's."]
    return ComparisonTable("What tuning chose", rows, caption)


def _build_effort_table(comparison: ComparisonReport) -> ComparisonTable:
    efforts = [row.effort_by_seed.values() for row in comparison.rows]
    columns = [
        *comparison.build_label_columns("Model", comparison.rows),
        ["Starts from", *(" or ".join(dict.fromkeys(e.start for e in row)) for row in efforts)],
        ["Trials", *(_format_range([e.trial_count for e in row]) for row in efforts)],
        ["Trainings", *(_format_range([e.training_count for e in row]) for row in efforts)],
    ]
    caption = [
        "For each seed. Trainings are those of the trials and of the final run; each weight that "
        "fair_weight=auto trains or fits counts as one."
    ]
    return ComparisonTable("Training and tuning budget", transpose_table(columns), caption)


def _format_range(counts: list[int | None]) -> str:
    known = sorted(count for count in counts if count is not None)
    if len(known) < len(counts):
        return "not recorded"
    return str(known[0]) if known[0] == known[-1] else f"{known[0]} to {known[-1]}"


def format_hyperparameters(values: dict[str, object]) -> str:
    return ", ".join(f"{k}={f'{v:.3g}' if isinstance(v, float) else v}" for k, v in values.items())


def _build_curve_records(trade_off: TradeOff) -> pd.DataFrame:
    records = []
    for curve in trade_off.curves:
        spots: list[tuple[float | None, CurvePoint]] = [
            (None, s) for s in (curve.base, *curve.points)
        ]
        for loss, point in [*spots, *zip(trade_off.losses, curve.within, strict=True)]:
            for index, run in enumerate(point.runs):
                record: dict[str, object] = {"dataset": curve.dataset} if curve.dataset else {}
                record |= {"model": curve.label, "base_model": curve.base_model, "within": loss}
                metric_values = {
                    "fair_weight": point.fair_weight[index],
                    trade_off.accuracy_key: point.accuracy[index],
                    trade_off.fairness_key: point.fairness[index],
                    "floor": point.floor[index],
                }
                records.append(record | metric_values | {"folder": run})
    return pd.DataFrame(records)


def _create_cell(values: list[float], shows_deviation: bool = True) -> Cell | None:
    return Cell.from_seeds(np.array(values) if shows_deviation else np.mean(values, keepdims=True))


def _format_change(point: CurvePoint, base: CurvePoint) -> str:
    before = float(np.mean(base.accuracy))
    return f"{round(np.mean(point.accuracy) / before - 1, 3) + 0.0:+.1%}" if before else ""
