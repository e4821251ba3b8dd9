"""The parts of a page that follow training."""

from functools import partial
from pathlib import Path

import pandas as pd

from recbole_fair.measure.catalogue import find_accuracy_key, format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.report import charts
from recbole_fair.report.page import Section
from recbole_fair.report.weight_search import build_search_sections


def read_history(directory: Path) -> pd.DataFrame:
    path = directory / "history.csv"
    return pd.read_csv(path) if path.is_file() and path.read_bytes().strip() else pd.DataFrame()


def build_trade_off_sections(result: Result, history: pd.DataFrame) -> list[Section]:
    """The trade-off chart over the weights that were tried, or else over the epochs."""
    if weight_search := result.details.get("strength"):
        return build_search_sections(weight_search)
    accuracy, fairness = (
        find_accuracy_key(result.test.figures, result.task),
        _find_watched_metric(result, history),
    )
    if not fairness or not accuracy or str(accuracy) not in history:
        return []
    last_stage, points = history["stage"].iloc[-1], []
    for row in history.dropna(subset=[str(accuracy), str(fairness)]).to_dict("records"):
        is_best = result.details["best_epoch"].get(row["stage"]) == row["epoch"]
        coordinates = row[str(fairness)], row[str(accuracy)]
        if row["stage"] == last_stage:
            name, role = ("Chosen epoch", "chosen") if is_best else ("Other epochs", "other")
            points.append(charts.ChartPoint(name, *coordinates, role))
        elif is_best:
            points.append(charts.ChartPoint("Base model", *coordinates, "base"))
    text = (
        "Each point is one epoch, on validation data. None beats those on the line on both counts."
    )
    draw = partial(charts.draw_trade_off, points, fairness, accuracy)
    return [Section("Accuracy against fairness", [text], draw)] if points else []


def build_training_sections(result: Result, history: pd.DataFrame) -> list[Section]:
    followed = (
        find_accuracy_key(result.test.figures, result.task),
        _find_watched_metric(result, history),
    )
    # The columns of each panel, by the name of their line. "" stands for the stage's name.
    columns = {
        "Training loss": {"": "loss/task"},
        **{format_metric_label(key): {"": str(key)} for key in followed if key},
        "Filter loss": {"distillation": "loss/distil"},
        "Discriminator loss": {"discriminator": "loss/discriminator"},
        "Penalty on the filter": {
            name.replace("_", " "): f"loss/{name}"
            for name in ("node", "graph", "kernel_node", "kernel_graph")
        },
        "Mutual information": {
            "CLUB bound": "mutual_information",
            "null mean": "mutual_information_floor",
        },
        "Mean gates": {"h1": "causal_gate", "h2": "residual_gate"},
    }
    history, panels = history.assign(count=range(1, len(history) + 1)), {}
    for title, lines in columns.items():
        drawn = {
            name or stage: (rows["count"], rows[column])
            for name, column in lines.items()
            if column in history
            for stage, rows in history.dropna(subset=[column]).groupby("stage", sort=False)
        }
        if drawn:
            panels[title] = drawn
    text = "Losses are on training rows; accuracy and fairness are on validation rows."
    if "fair_weight" in history:
        text += " The method's epochs follow the weights that were tried, in order."
    return [Section("Training", [text], partial(charts.draw_curves, panels))] if panels else []


def _find_watched_metric(result: Result, history: pd.DataFrame) -> MetricKey | None:
    """The fairness metric that was followed during training."""
    names = (result.details.get("valid_fair_metric") or "", "cgf_dp_std", "dp@10", "delta_dp")
    attribute = next(iter(result.groups), "")
    keys = (MetricKey.parse(f"{name}/{attribute}", [attribute])[0] for name in names)
    return next((key for key in keys if str(key) in history), None)
