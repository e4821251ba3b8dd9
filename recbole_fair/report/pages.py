"""The page of a run, an audit, a sweep or a comparison, from the files in its directory."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.measure.wording import format_number
from recbole_fair.report import charts
from recbole_fair.report.comparison import ComparisonReport
from recbole_fair.report.comparison_page import build_comparison_page
from recbole_fair.report.first_screen import build_summary_lines, select_remarks
from recbole_fair.report.history import (
    build_trade_off_sections,
    build_training_sections,
    read_history,
)
from recbole_fair.report.page import Page, Section
from recbole_fair.report.sections import (
    build_closing_sections,
    build_detail_sections,
    build_main_metrics_section,
    build_method_section,
)
from recbole_fair.storage.run_files import read_comparison, read_result


def load_page(directory: Path) -> Page:
    if (directory / "comparison.json").is_file():
        return build_comparison_page(ComparisonReport.from_json(read_comparison(directory)))
    if (directory / "sweep.json").is_file():
        return _build_sweep_page(_read_json(directory / "sweep.json"), directory)
    if (directory / "result.json").is_file():
        return build_result_page(Result.from_json(read_result(directory)), directory)
    raise InputError(f"{directory} holds no finished run, sweep or comparison. Check the path.")


def build_result_page(result: Result, directory: Path) -> Page:
    history = read_history(directory)
    sections = [
        *build_trade_off_sections(result, history),
        *build_detail_sections(result),
        *build_training_sections(result, history),
    ]
    return _build_page(result.title, result, sections)


def _build_page(
    title: str, result: Result, sections: list[Section], findings: Sequence[str] = ()
) -> Page:
    """Return the page of `result`, which opens with its table if it is a method's."""
    remarks, lines = [*findings, *select_remarks(result)], build_summary_lines(result)
    sections = [*sections, *build_closing_sections(result)]
    if result.changes:
        return Page(title, remarks, sections, lines, build_method_section(result))
    return Page(title, remarks, [build_main_metrics_section(result), *sections], lines)


def _build_sweep_page(sweep: Mapping[str, Any], directory: Path) -> Page:
    best = Result.from_json(read_result(directory / "best"))
    fairness, accuracy = (
        MetricKey.parse(sweep[f"{n}_key"], best.groups)[0] for n in ("fairness", "accuracy")
    )
    base = sweep["base"]
    points = [charts.ChartPoint("Base model", base["fairness"], base["accuracy"], "base")]
    rows = [
        [
            "Trial",
            "Status",
            *sweep["space"],
            format_metric_label(accuracy),
            format_metric_label(fairness),
        ]
    ]
    for trial in sweep["trials"]:
        chosen = trial["number"] == sweep["chosen"]
        values = [
            f"{v:.3g}" if isinstance(v, float) else str(v)
            for v in map(trial["parameters"].get, sweep["space"])
        ]
        status = "chosen" if chosen else trial.get("error", trial["status"])[:120]
        metric_cells = format_number(trial["accuracy"], 4), format_number(trial["fairness"], 4)
        rows.append([str(trial["number"]), status, *values, *metric_cells])
        if trial["status"] == "finished":
            name, role = ("Chosen trial", "chosen") if chosen else ("Finished trials", "other")
            points.append(charts.ChartPoint(name, trial["fairness"], trial["accuracy"], role))
    text = "Each point is a finished trial, on validation data. The rest is about the chosen one."
    draw = partial(charts.draw_trade_off, points, fairness, accuracy, sweep["fair_limit"])
    sections = [
        Section("Accuracy against fairness", [text], draw),
        Section("Trials", table=rows),
        *build_detail_sections(best),
        *build_training_sections(best, read_history(directory / "best")),
    ]
    return _build_page(f"Sweep: {best.title}", best, sections, sweep["findings"])


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
