"""The charts of a report. Each function draws one and knows nothing of where it goes."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recbole_fair.measure.catalogue import format_metric_label, is_higher_better
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import GroupTable
from recbole_fair.metrics.pareto import find_pareto_front
from recbole_fair.report.comparison_curves import Curve

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8A8A8A"
_COLOURS = [BLUE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_BASE_FILLS = ("full", "none", "left", "bottom", "right", "top")
_STYLE: Any = {
    # A group called $x$ is text, not mathematics.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "recbole_fair",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "legend.frameon": False,
}
_WIDTH = 8.0
_MAX_LABEL_LENGTH = 56


@dataclass(frozen=True)
class ChartPoint:
    name: str
    unfairness: float
    accuracy: float
    # "base", "chosen", "named" (gets a legend entry) or "other".
    role: str = "other"
    errors: tuple[float, float] = (0.0, 0.0)
    # The null mean of `unfairness`.
    floor: float | None = None


@contextmanager
def use_chart_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), catch_warnings():
        # The browser draws the text, with its own fonts.
        filterwarnings("ignore", "Glyph .* missing")
        yield


def render_figure(figure: Figure, form: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, dpi=200, metadata={"Date": None} if form == "svg" else None)
    return buffer.getvalue()


def draw_trade_off(
    points: Sequence[ChartPoint],
    fairness: MetricKey,
    accuracy: MetricKey,
    limit: float | None = None,
    path: bool = False,
) -> Figure:
    """The line is the Pareto front or, with `path`, the points in their order."""
    figure = Figure((_WIDTH, 3.6), layout="constrained")
    axes = figure.subplots()
    sign = -1 if is_higher_better(accuracy) else 1
    costs = np.array([(p.unfairness, sign * p.accuracy) for p in points])
    front = costs[find_pareto_front(costs)]
    line, meaning = (costs, None) if path else (front[front[:, 0].argsort()], "Pareto front")
    axes.plot(line[:, 0], sign * line[:, 1], color=GREY, linewidth=1, label=meaning)
    styles = {"base": ("s", ORANGE, 8), "chosen": ("*", BLUE, 15), "other": ("o", GREY, 4)}
    listed, fills = set(), cycle(_BASE_FILLS)
    for number, point in enumerate(points):
        own = "o^vDP"[number // len(_COLOURS) % 5], _COLOURS[number % len(_COLOURS)], 7
        marker, colour, size = styles.get(point.role, own)
        spot = point.unfairness, point.accuracy
        if any(point.errors):
            axes.errorbar(
                *spot, xerr=point.errors[0], yerr=point.errors[1], color=colour, linewidth=0.8
            )
        name = None if point.name in listed else _shorten_label(point.name)
        axes.plot(
            *spot,
            marker,
            color=colour,
            markersize=size,
            fillstyle=next(fills) if point.role == "base" else "full",
            label=name,
            zorder=2 + (point.role != "other"),
        )
        listed.add(point.name)
    if null_means := [(p.floor, p.accuracy) for p in points if p.floor is not None]:
        axes.plot(
            *np.array(null_means).T, "|", color=GREY, markersize=12, label="Each one's null mean"
        )
    if limit is not None:
        axes.axvline(limit, color="black", linestyle=":", linewidth=1, label="Fairness limit")
    axes.set_xlabel(f"{format_metric_label(fairness)}: lower is fairer")
    axes.set_ylabel(
        f"{format_metric_label(accuracy)}: {'higher' if sign < 0 else 'lower'} is better"
    )
    figure.legend(loc="outside right center")
    return figure


def draw_trade_off_curves(
    curves: Sequence[Curve], fairness: MetricKey, accuracy: MetricKey
) -> Figure:
    """The trade-off curves of several methods on one base model."""
    figure = Figure((_WIDTH, 3.8), layout="constrained")
    axes, base = figure.subplots(), curves[0].base
    for number, curve in enumerate(curves):
        spots, colour = [curve.base, *curve.points], _COLOURS[number % len(_COLOURS)]
        x, x_sd = np.array([_compute_mean_and_sd(spot.accuracy) for spot in spots]).T
        y, y_sd = np.array([_compute_mean_and_sd(spot.fairness) for spot in spots]).T
        for start in range(len(spots) - 1):
            # One piece at a time, since accuracy need not fall steadily.
            piece = slice(start, start + 2)
            low, high = (y - y_sd)[piece], (y + y_sd)[piece]
            axes.fill_between(x[piece], low, high, color=colour, alpha=0.15, linewidth=0)
        axes.hlines(y[1:], (x - x_sd)[1:], (x + x_sd)[1:], color=colour, linewidth=0.5, alpha=0.6)
        marker = "o^vDP"[number // len(_COLOURS) % 5]
        axes.plot(
            x, y, marker=marker, color=colour, markersize=4, label=_shorten_label(curve.label)
        )
    start_of_all = np.mean(base.accuracy), np.mean(base.fairness)
    axes.plot(
        *start_of_all, "s", color=ORANGE, markersize=8, label=_shorten_label(curves[0].base_model)
    )
    if np.isfinite(null_mean := float(np.mean(base.floor))):
        bottom = min(axes.get_ylim()[0], 0.9 * null_mean)
        axes.axhspan(bottom, null_mean, color=GREY, alpha=0.2, linewidth=0, label="Null mean")
        axes.set_ylim(bottom=max(bottom, 0))
    better = "higher" if is_higher_better(accuracy) else "lower"
    axes.set_xlabel(f"{format_metric_label(accuracy)}: {better} is better")
    axes.set_ylabel(f"{format_metric_label(fairness)}:\nlower is fairer")
    figure.legend(loc="outside right center")
    return figure


def _compute_mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def draw_group_intervals(
    series: Mapping[str, Mapping[MetricKey, GroupTable]],
    measures: list[MetricKey],
    names: Mapping[str, str],
) -> Figure:
    """`series` maps a legend entry to its tables, and `names` what is shown to each group."""
    figure = Figure((_WIDTH, 1.1 + 0.2 * len(names) * len(series) ** 0.6), layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for axes, measure in zip(panels, measures, strict=True):
        for number, (name, table) in enumerate(series.items()):
            value, low, high = np.array([table[measure].groups[g] for g in names.values()]).T
            rows = np.arange(len(names)) + 0.3 * (number - (len(series) - 1) / 2)
            colour = BLUE if number == len(series) - 1 else ORANGE
            axes.hlines(rows, low, high, color=colour, linewidth=1.2)
            axes.plot(
                value,
                rows,
                "o",
                color=colour,
                markersize=4,
                label=name if axes is panels[0] else None,
            )
        axes.set_title(format_metric_label(measure))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="x", color="#E6E6E6")
    panels[0].set_yticks(range(len(names)), [_shorten_label(name) for name in names])
    panels[0].set_ylim(len(names) - 0.4, -0.6)
    if len(series) > 1:
        figure.legend(loc="outside upper right", ncols=len(series))
    return figure


def draw_bars(
    panels: Mapping[str, Mapping[str, tuple[float, float | None]]], start: float = 0.0
) -> Figure:
    """`panels` holds, by title and then by row, a value and its null mean if it has one."""
    rows = list(next(iter(panels.values())))
    figure = Figure((_WIDTH, 1.2 + 0.27 * len(rows)), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (name, panel) in zip(grid, panels.items(), strict=True):
        values, null_means = np.array([panel[row] for row in rows], dtype=float).T
        axes.barh(range(len(rows)), values - start, 0.6, start, color=BLUE)
        (marks,) = axes.plot(
            null_means, range(len(rows)), "|", color=ORANGE, markersize=16, mew=2.5
        )
        axes.set_title(name)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.set_xlim(start, 1 if start else None)
    grid[0].set_yticks(range(len(rows)), [_shorten_label(row) for row in rows])
    grid[0].invert_yaxis()
    figure.legend([marks], ["Null mean (permuted groups)"], loc="outside lower right")
    return figure


def draw_grouped_bars(panels: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Figure:
    """`panels` holds values by title, by model and by row. The last model is the method."""
    models = next(iter(panels.values()))
    rows, line_count = list(next(iter(models.values()))), (len(panels) + 1) // 2
    height = 0.4 + line_count * (0.6 + 0.2 * len(rows) * len(models) ** 0.6)
    figure = Figure((_WIDTH, height), layout="constrained")
    grid = figure.subplots(line_count, min(len(panels), 2), sharey=True, squeeze=False).ravel()
    thickness = 0.7 / len(models)
    for axes, (title, panel) in zip(grid, panels.items(), strict=False):
        for index, (model, values) in enumerate(panel.items()):
            positions = np.arange(len(rows)) + thickness * (index - (len(models) - 1) / 2)
            colour = BLUE if index == len(models) - 1 else ORANGE
            name = model if axes is grid[0] else None
            axes.barh(positions, [values[row] for row in rows], thickness, color=colour, label=name)
        axes.set_title(title)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    grid[0].set_yticks(range(len(rows)), [_shorten_label(row) for row in rows])
    grid[0].invert_yaxis()
    if len(models) > 1:
        figure.legend(loc="outside upper right", ncols=len(models))
    return figure


def draw_curves(
    panels: Mapping[str, Mapping[str, tuple[Sequence[float], Sequence[float]]]],
) -> Figure:
    """By title, then by line: (epochs, values)."""
    line_count = (len(panels) + 2) // 3
    figure = Figure((_WIDTH, 2.3 * line_count), layout="constrained")
    for index, (name, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(line_count, min(len(panels), 3), index)
        for number, (line, (epochs, values)) in enumerate(lines.items()):
            axes.plot(epochs, values, ".-", color=_COLOURS[number % len(_COLOURS)], label=line)
        axes.set_title(name.replace(" (", "\n(").replace(", ", ",\n", name.count(" (") == 0))
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if len(lines) > 1:
            axes.legend(fontsize=7)
    return figure


def _shorten_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 3] + "..."
