"""Runs the unfinished entries of a comparison, and writes its tables."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from recbole_fair.config.pretrained import trains_base_model
from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.measure.catalogue import check_metrics
from recbole_fair.metrics.probes import KnownProbes
from recbole_fair.progress import create_progress_bar
from recbole_fair.report.comparison_tables import write_tables
from recbole_fair.report.pages import load_page
from recbole_fair.report.tables import format_csv
from recbole_fair.storage.atomic import write_text
from recbole_fair.storage.run_files import RESULT, read_result, write_json
from recbole_fair.training.logs import import_wandb
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives
from recbole_fair.tuning.comparison_plan import CompareOptions, PlannedRun, TunedSettings
from recbole_fair.tuning.comparison_tuner import tune_rows
from recbole_fair.tuning.curves import build_trade_off, plan_curves
from recbole_fair.tuning.pool import Pool
from recbole_fair.tuning.run_logs import write_run_log
from recbole_fair.tuning.run_reuse import can_start_from, check_same_run
from recbole_fair.tuning.summary import summarize_runs

logger = logging.getLogger(__name__)


def run_comparison(entries: list[PlannedRun], options: CompareOptions, directory: Path) -> None:
    """Tune and run `entries` as `options` specify, and write the comparison to `directory`."""
    for entry in entries:
        # Rejects an unsupported combination before any work.
        FairConfig(**entry.run_options)
        check_metrics(entry.settings.metrics, entry.settings.task)
    if entries[0].settings.log_wandb:
        import_wandb()
    requested_metrics = [
        name
        for entry in entries
        if "metrics" in entry.run_options
        for name in entry.settings.metrics
    ]
    objectives, tuned = (
        ComparisonObjectives.from_settings(entries[0].settings, options.fair_metric),
        TunedSettings(),
    )
    if options.curves or options.trials or options.fair_metric:
        check_metrics(objectives.metrics, entries[0].settings.task)
    if options.curves or options.trials:
        objectives.check_is_measured(entries[0].settings)
    if options.curves or options.fair_metric:
        entries = [_add_objective_metrics(entry, objectives) for entry in entries]
    with Pool(options) as pool:
        if options.trials:
            entries, tuned = tune_rows(entries, options, objectives, pool, directory)
        points = plan_curves(entries, options, objectives) if options.curves else []
        errors = _execute_runs([*entries, *points], pool, directory)

    _write_runs(entries, errors, directory)
    failures = [f"{name} failed: {error}" for name, error in errors.items()]
    finished = [
        (other, directory / other.relative_path)
        for other in (*entries, *points)
        if other.name not in errors
    ]
    rows = [(entry, path) for entry, path in finished if not entry.point]
    if not rows:
        raise InputError(f"No run finished. {failures[0]}")
    logger.info("Resampling users for the paired tests.")
    comparison = replace(
        summarize_runs(rows, options, objectives, tuned, requested_metrics), failures=failures
    )
    if options.curves:
        comparison = replace(comparison, trade_off=build_trade_off(finished, options, objectives))
    write_json(
        directory / "comparison.json", {"format_version": FORMAT_VERSION} | comparison.to_json()
    )
    write_tables(comparison, directory)
    load_page(directory).write(directory)


def _add_objective_metrics(entry: PlannedRun, objectives: ComparisonObjectives) -> PlannedRun:
    missing = objectives.list_missing_metrics(entry.settings)
    return entry.override({"metrics": [*entry.settings.metrics, *missing]}) if missing else entry


def _write_runs(entries: Sequence[PlannedRun], errors: dict[str, str], directory: Path) -> None:
    records = []
    for entry in entries:
        record: dict[str, object] = {"dataset": entry.dataset} if entry.dataset else {}
        record |= {"model": entry.label, **{k: entry.settings[k] for k in ("base_model", "seed")}}
        record |= {"folder": entry.relative_path, "error": errors.get(entry.name)}
        if entry.name not in errors:
            record |= read_result(directory / entry.relative_path)["test"]
        records.append(record)
    write_text(directory / "runs.csv", format_csv(pd.DataFrame(records)))


def _execute_runs(entries: Sequence[PlannedRun], pool: Pool, directory: Path) -> dict[str, str]:
    """Run those of `entries` that `directory` lacks. Return the error messages by entry name."""
    pending, errors = [], dict[str, str]()
    for entry in entries:
        if (directory / entry.relative_path / RESULT).is_file():
            check_same_run(directory / entry.relative_path, entry.settings)
        else:
            pending.append(entry)
    if finished_count := len(entries) - len(pending):
        logger.info("%d of the %d runs are already finished.", finished_count, len(entries))
    if not pending:
        return errors
    by_name = {entry.name: entry for entry in pending}
    bases = {entry.name: _find_shared_base(entry, entries) for entry in pending}

    def submit_run(entry: PlannedRun, probes: KnownProbes) -> None:
        run_options, base = entry.run_options, bases[entry.name]
        if base and base.name not in errors:
            run_options = run_options | {"pretrained_run": str(directory / base.relative_path)}
        pool.submit(entry.name, run_options, draws_page=entry.point is None, probes=probes)

    dependents: dict[str, list[PlannedRun]] = {name: [] for name in by_name}
    for entry in pending:
        if (base := bases[entry.name]) and base.name in dependents:
            dependents[base.name].append(entry)
        else:
            submit_run(entry, {})
    from recbole_fair.tuning.jobs import store_run

    with create_progress_bar(
        pending[0].settings.show_progress, total=len(pending), desc="runs"
    ) as progress_bar:
        for name, job, job_result in pool.iterate_completed():
            if job_result.error:
                errors[name] = job_result.error
                logger.warning("%s failed: %s", name, job_result.error)
            else:
                run_directory = directory / by_name[name].relative_path
                store_run(run_directory, job, job_result.files)
                write_run_log(run_directory, job.settings, job_result.valid)
            for entry in dependents[name]:
                submit_run(entry, job_result.probes)
            progress_bar.update()
    return errors


def _find_shared_base(entry: PlannedRun, entries: Sequence[PlannedRun]) -> PlannedRun | None:
    """Return the one of `entries` whose trained base model `entry` can load, if any."""
    for other in entries:
        if other.dataset == entry.dataset and can_start_from(entry.settings, other.settings):
            return other
    if not (entry.point and trains_base_model(entry.settings)):
        return None
    # The row trains a base model of its own, and its curve needs no other.
    row_and_seed = entry.row, entry.settings.seed
    return next(
        other
        for other in entries
        if not other.point and (other.row, other.settings.seed) == row_and_seed
    )
