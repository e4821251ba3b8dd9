"""Trade-off curves: each method's runs at several values of fair_weight, and their results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.result import Result
from recbole_fair.postprocessing.weight_search import get_selected_weight
from recbole_fair.report.comparison_curves import Curve, CurvePoint, TradeOff
from recbole_fair.storage.run_files import read_result
from recbole_fair.training.selection import matching
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives
from recbole_fair.tuning.comparison_plan import CompareOptions, PlannedRun, RowKey
from recbole_fair.tuning.space import read_space
from recbole_fair.tuning.sweep_plan import build_default_space

Run = tuple[PlannedRun, Result]


def plan_curves(
    entries: Sequence[PlannedRun], options: CompareOptions, objectives: ComparisonObjectives
) -> list[PlannedRun]:
    """Return the additional runs for the curves of `entries`.

    Runs at fixed weights form a curve. Runs with `auto` add a point near each of
    `options.accuracy_losses`.
    """
    planned = []
    for entry in (entry for entry in entries if "fair_weight" in entry.settings):
        curve_entry = entry.override({"metrics": objectives.metrics, "max_accuracy_loss": None})
        planned += [
            replace(curve_entry.override({"fair_weight": weight}), point=f"weight={weight:g}")
            for weight in _list_curve_weights(entry, options)
        ]
        for loss in options.accuracy_losses if _can_choose_weight(curve_entry) else []:
            budgeted = curve_entry.override({"fair_weight": "auto", "max_accuracy_loss": loss})
            planned.append(replace(budgeted, point=f"loss={loss:g}"))
    return list({entry.name: entry for entry in planned}.values())


def _list_curve_weights(entry: PlannedRun, options: CompareOptions) -> list[float]:
    """Return weights that span the search space of `entry`, whichever weight tuning selected."""
    space = read_space(options.spaces[entry.label]) if entry.label in options.spaces else {}
    if "fair_weight" not in space:
        unweighted = {
            key: value for key, value in entry.run_options.items() if key != "fair_weight"
        }
        default_space = build_default_space(
            PlannedRun.from_options(entry.label, unweighted).settings, {}
        )
        space = read_space(default_space) if "fair_weight" in default_space else {}
    if "fair_weight" not in space:
        return []
    kind, values = space["fair_weight"].kind, space["fair_weight"].values
    if kind != "choice":
        span = values[0], values[1], options.curve_points
        weights = np.geomspace(*span) if kind == "loguniform" else np.linspace(*span)
        values = [float(f"{value:.3g}") for value in weights]
    return [value for value in values if value != "auto"]


def _can_choose_weight(entry: PlannedRun) -> bool:
    try:
        FairConfig(**entry.override({"fair_weight": "auto"}).run_options)
    except InputError:
        return False
    return True


def build_trade_off(
    finished: Sequence[tuple[PlannedRun, Path]],
    options: CompareOptions,
    objectives: ComparisonObjectives,
) -> TradeOff:
    """Return the curves of `finished`, which pairs each run with its directory."""
    by_row: dict[RowKey, list[Run]] = {}
    for entry, directory in finished:
        result = Result.from_json(read_result(directory))
        by_row.setdefault(entry.row, []).append((entry, result))
    curves = []
    for row, runs in by_row.items():
        bases = {run[0].settings.seed: run for run in by_row.get(row.base, [])}
        runs = [run for run in runs if run[0].is_method and run[0].settings.seed in bases]
        if not runs:
            continue
        seeds = sorted({entry.settings.seed for entry, _ in runs})
        budgeted = [
            _build_point(
                [_select_run(runs, bases[seed], loss, objectives) for seed in seeds], objectives
            )
            for loss in options.accuracy_losses
        ]
        start = _build_point([bases[seed] for seed in seeds], objectives)
        line = [_build_point(point, objectives) for point in _group_by_point(runs, len(seeds))]
        curves.append(Curve(row.label, row.base_model, start, line, budgeted, row.dataset))
    keys = {
        key
        for runs in by_row.values()
        for key in matching(runs[0][1].test.figures.flat(), objectives.fairness)
    }
    fairness = keys.pop() if len(keys) == 1 else objectives.fairness
    return TradeOff(objectives.accuracy, fairness, options.accuracy_losses, curves)


def _group_by_point(runs: list[Run], seed_count: int) -> list[list[Run]]:
    """Return the runs of each point that has all seeds, by ascending weight.

    A method without a weight has one point.
    """
    by_weight: dict[float, list[Run]] = {}
    for run in runs:
        if run[0].point and run[0].settings["fair_weight"] != "auto":
            by_weight.setdefault(run[0].settings["fair_weight"], []).append(run)
    points = [by_weight[weight] for weight in sorted(by_weight)]
    points = points or [[run for run in runs if not run[0].point]]
    return [point for point in points if len(point) == seed_count]


def _select_run(runs: list[Run], base: Run, loss: float, objectives: ComparisonObjectives) -> Run:
    """Return the fairest of `runs` within `loss`, by validation metrics only.

    `base` is a candidate too, so there always is one.
    """
    candidates = [base, *(run for run in runs if run[0].settings.seed == base[0].settings.seed)]
    pairs = [objectives.extract_pair(result.valid.flat()) for _, result in candidates]
    return candidates[objectives.select_fairest(pairs, pairs[0][0], loss)]


def _build_point(runs: list[Run], objectives: ComparisonObjectives) -> CurvePoint:
    accuracy, fairness, null_means = [], [], []
    for _, result in runs:
        metrics = result.test.figures
        keys = [
            MetricKey.parse(k, result.groups)[0]
            for k in matching(metrics.flat(), objectives.fairness)
        ]
        accuracy.append(metrics.value(objectives.accuracy_key))
        fairness.append(float(np.mean([metrics.value(key) for key in keys])))
        null_means.append(float(np.mean([metrics.floor(key) for key in keys])))
    weights = [_get_fair_weight(*run) for run in runs]
    return CurvePoint(
        accuracy, fairness, null_means, weights, [entry.relative_path for entry, _ in runs]
    )


def _get_fair_weight(entry: PlannedRun, result: Result) -> float | None:
    if strength := result.details.get("strength"):
        return get_selected_weight(strength)
    return entry.settings.get("fair_weight") if entry.is_method else 0.0
