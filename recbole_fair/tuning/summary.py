"""Means over seeds, and paired tests of each row against its reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from recbole_fair.config.registry import METHODS, METRICS
from recbole_fair.errors import InputError, suggest
from recbole_fair.measure.catalogue import (
    find_accuracy_key,
    find_metric_class,
    list_declared_metrics,
)
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.main_table import select_requested_keys
from recbole_fair.metrics.floors import compute_nanmean
from recbole_fair.metrics.significance import (
    apply_holm_correction,
    compute_bootstrap_p_value,
    compute_seed_p_value,
)
from recbole_fair.report.comparison import Cell, Column, ComparisonReport, Row
from recbole_fair.tuning.captions import describe_protocol, describe_tuning
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives
from recbole_fair.tuning.comparison_plan import CompareOptions, PlannedRun, RowKey, TunedSettings
from recbole_fair.tuning.effort import measure_effort
from recbole_fair.tuning.paired import Replicates, StoredRun

_DEFAULT_COLUMNS = {
    "click": "auc logloss score_sd cgf_dp cgf_dp_std cgf_dp_std_floor cgf_eo delta_dp_hidden probe",
    "rating": "rmse delta_dp probe probe_floor neighbourhood_probe",
    "ranking": "ndcg coverage dp dp_floor dp_hidden eo probe list_probe",
}
BySeed = dict[int, StoredRun]


def summarize_runs(
    finished: Sequence[tuple[PlannedRun, Path]],
    options: CompareOptions,
    objectives: ComparisonObjectives,
    tuned: TunedSettings,
    requested_metrics: Sequence[str],
) -> ComparisonReport:
    """Return the table of `finished`, which pairs each run with its directory.

    Unless `options.columns` is set, it shows `requested_metrics` besides the default columns.
    """
    by_row: dict[RowKey, BySeed] = {}
    for entry, directory in finished:
        runs = by_row.setdefault(entry.row, {})
        runs[entry.settings.seed] = StoredRun(directory, entry.settings)
    all_runs = [run for runs in by_row.values() for run in runs.values()]
    available_keys = list(dict.fromkeys(key for run in all_runs for key in run.figures))
    settings = finished[0][0].settings
    accuracy = find_accuracy_key(available_keys, settings.task) or available_keys[0]
    default_names = [
        *_DEFAULT_COLUMNS[settings.task].split(),
        *_list_registered_metric_keys(available_keys),
    ]
    default_names += [options.fair_metric] if options.fair_metric else []
    shown = select_columns(
        options.columns or default_names, available_keys, must_exist=bool(options.columns)
    )
    if not options.columns:
        shown = _add_requested_columns(all_runs, requested_metrics, shown)
    plotted = select_columns([objectives.fairness], available_keys, must_exist=False)
    plotted = (
        plotted or [column for column in shown if column.key.attribute and not column.is_floor][:1]
    )
    columns = list(dict.fromkeys([Column(accuracy), *shown]))
    measured = list(dict.fromkeys([*columns, *plotted]))

    keys = [column.key for column in measured if not column.is_floor]
    replicates = {run: run.bootstrap(keys) for run in all_runs} if len(by_row) > 1 else {}
    bases, rows = list(dict.fromkeys(row.base for row in by_row)), []
    for row_key, runs in sorted(by_row.items(), key=lambda item: bases.index(item[0].base)):
        reference = _find_reference(by_row, row_key, options.reference)
        cells = {
            column: _build_cell(column, runs, {} if reference is runs else reference, replicates)
            for column in measured
        }
        figures = {column: cell for column, cell in cells.items() if cell}
        by_seed = {str(seed): value for seed, value in tuned.settings.get(row_key, {}).items()}
        first = next(iter(by_seed.values()), None)
        efforts = {
            str(seed): measure_effort(run.directory, tuned.trials.get((row_key, seed), []))
            for seed, run in runs.items()
        }
        dataset, base, name = row_key
        rows.append(
            Row(name, base, name == base, len(runs), figures, first, by_seed, dataset, efforts)
        )
    tested = [cell for row in rows for cell in row.figures.values() if cell.p is not None]
    for cell, corrected in zip(
        tested, apply_holm_correction([cell.p or 0 for cell in tested]), strict=True
    ):
        cell.p = float(corrected)
    datasets = dict.fromkeys(row.dataset or settings.dataset for row in by_row)
    return ComparisonReport(
        options.title or f"Comparison on {', '.join(datasets)}, {settings.task} task",
        accuracy,
        [column.key for column in plotted],
        columns,
        rows,
        [entry.relative_path for entry, _ in finished],
        [
            *describe_protocol(finished, options, tested),
            *describe_tuning(options, objectives, tuned),
            *_describe_unpaired_rows(by_row),
        ],
        _list_caveats(finished),
    )


def select_columns(
    names: Sequence[str], available_keys: Sequence[MetricKey], must_exist: bool
) -> list[Column]:
    """Return the columns of `available_keys` that `names` match.

    `cgf_dp` matches `cgf_dp/<attribute>`, and `ndcg` matches `ndcg@10`. A metric that has only
    parts, such as `shifted_dp`, matches all of them. With `must_exist`, a name without a match
    raises `InputError`.
    """
    attributes, columns = {key.attribute for key in available_keys if key.attribute}, []
    for name in names:
        head, slash, rest = name.partition("/")
        query, is_floor = MetricKey.parse(head.lower() + slash + rest, attributes)
        related_keys = [
            key
            for key in available_keys
            if replace(key, part=query.part)
            == replace(query, k=query.k or key.k, attribute=query.attribute or key.attribute)
        ]
        matches = [key for key in related_keys if key.part == query.part] or (
            [] if query.part else related_keys
        )
        if must_exist and not matches:
            hint = suggest(name, {key.name for key in available_keys})
            raise InputError(f"The runs have no metric '{name}' for columns. {hint}")
        columns += [Column(key, is_floor) for key in matches]
    return columns


def _add_requested_columns(
    runs: Sequence[StoredRun], metrics: Sequence[str], shown: Sequence[Column]
) -> list[Column]:
    """Return `shown` and the columns of `metrics`. Each of those is followed by its null mean."""
    has_null_mean = {
        Column(key): not np.isnan(run.figures.floor(key))
        for run in runs
        for key in select_requested_keys(run.figures, metrics)
        if not key.hidden
    }
    columns = []
    for column in [*shown, *has_null_mean]:
        columns += [column, Column(column.key, True)] if has_null_mean.get(column) else [column]
    return columns


def _list_registered_metric_keys(available_keys: Sequence[MetricKey]) -> list[str]:
    """Return the keys of plugins' metrics and their gaps, which are shown by default."""
    registered = [list_declared_metrics()[name.lower()] for name in METRICS]
    keys = (key for key in available_keys if find_metric_class(key) in registered)
    return [str(key) for key in keys if not (key.part or key.hidden or key.adjusted)]


def _find_reference(by_row: dict[RowKey, BySeed], row: RowKey, query: str | None) -> BySeed:
    if query is None:
        return by_row.get(row.base, {})
    named = [
        runs
        for other, runs in by_row.items()
        if (other.dataset, other.label) == (row.dataset, query)
    ]
    return by_row.get(row._replace(label=query), named[0] if named else {})


def _build_cell(
    column: Column, runs: BySeed, reference: BySeed, replicates: dict[StoredRun, Replicates]
) -> Cell | None:
    key = column.key
    null_means = np.array([run.figures.floor(key) for run in runs.values()])
    values = (
        null_means
        if column.is_floor
        else np.array([run.figures.value(key) for run in runs.values()])
    )
    if (cell := Cell.from_seeds(values)) is None:
        return None
    cell.floor = None if column.is_floor else float(compute_nanmean(null_means))
    pairs = [(runs[seed], reference[seed]) for seed in sorted(runs.keys() & reference.keys())]
    pairs = [
        (row_run, reference_run)
        for row_run, reference_run in pairs
        if row_run.test_hashes == reference_run.test_hashes
    ]
    differences = [
        row_run.figures.value(key) - reference_run.figures.value(key)
        for row_run, reference_run in pairs
    ]
    if column.is_floor or not pairs or np.isnan(differences).any():
        return cell
    if all(key in replicates[run] for pair in pairs for run in pair):
        replicate_differences = np.mean(
            [
                replicates[row_run][key] - replicates[reference_run][key]
                for row_run, reference_run in pairs
            ],
            0,
        )
        p, unit = (
            compute_bootstrap_p_value(float(np.mean(differences)), replicate_differences),
            "users",
        )
    else:
        p, unit = compute_seed_p_value(differences), "seeds"
    return cell if np.isnan(p) else replace(cell, p=p, test_unit=unit)


def _describe_unpaired_rows(by_row: dict[RowKey, BySeed]) -> Iterator[str]:
    for dataset in dict.fromkeys(row.dataset for row in by_row):
        first, *rows = (row for row in by_row if row.dataset == dataset)
        others = [
            row.label if row == row.base else f"{row.label} on {row.base_model}"
            for row in rows
            if any(
                by_row[row][seed].test_hashes != by_row[first][seed].test_hashes
                for seed in by_row[row].keys() & by_row[first]
            )
        ]
        if others:
            yield (
                f"Not comparable with {first.label}{f' on {dataset}' if dataset else ''}, and "
                f"never tested against it, since their users or test rows differ: "
                f"{', '.join(others)}."
            )


def _list_caveats(finished: Sequence[tuple[PlannedRun, Path]]) -> list[str]:
    methods = dict.fromkeys(entry.settings.model for entry, _ in finished if entry.is_method)
    caveats = (getattr(METHODS[name].load(), "caveat", None) for name in methods)
    return list(dict.fromkeys(filter(None, caveats)))
