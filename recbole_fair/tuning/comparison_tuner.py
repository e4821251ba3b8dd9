"""Runs the same number of trials for every row of a comparison, on validation metrics only.

`sweep` runs one search with parallel trials on Ray Tune, so its result depends on their timing.
This runs many searches in parallel, each with one trial at a time, so that a table is reproducible.
"""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from recbole_fair.config.pretrained import list_pretraining_options
from recbole_fair.config.schema import Values
from recbole_fair.config.training_keys import is_weight_auto
from recbole_fair.errors import InputError, suggest
from recbole_fair.progress import create_progress_bar
from recbole_fair.storage.migrations.plans import get_tuning_seeds
from recbole_fair.storage.run_files import RESULT, write_config, write_json
from recbole_fair.tuning.comparison_objectives import ComparisonObjectives, Pair
from recbole_fair.tuning.comparison_plan import CompareOptions, PlannedRun, RowKey, TunedSettings
from recbole_fair.tuning.pool import Pool
from recbole_fair.tuning.run_reuse import can_start_from, check_same_run
from recbole_fair.tuning.space import (
    Space,
    build_distributions,
    count_points,
    decode_parameters,
    encode_parameters,
    limit_trial_count,
    read_space,
    serialize_space,
)
from recbole_fair.tuning.study import create_study
from recbole_fair.tuning.sweep_objective import Trial
from recbole_fair.tuning.sweep_plan import build_default_space, check_space

logger = logging.getLogger(__name__)

_TUNING, _RECORD = "tuning", "trials.json"
# Worse than any value of a fairness metric.
_OVER_BUDGET = 1e6


@dataclass
class _RowSearch:
    """The trials of one row and seed, which are recorded in `directory`.

    Attributes:
        base: For a method, the search of its base model.
        max_loss: For a method, the fraction of that base model's accuracy that it may lose.
    """

    entry: PlannedRun
    space: Space
    directory: Path
    objectives: ComparisonObjectives
    base: _RowSearch | None = None
    max_loss: float = 0.0
    trials: list[Trial] = field(default_factory=list)

    def load_trials(self) -> None:
        if not (self.directory / _RECORD).is_file():
            write_config(self.directory, self.entry.settings)
            return
        check_same_run(self.directory, self.entry.settings)
        stored = json.loads((self.directory / _RECORD).read_bytes())
        for name, value in self._definition.items():
            if stored[name] != value:
                raise InputError(
                    f"{self.directory} was tuned with another {name}. Choose another output_dir."
                )
        self.trials = stored["trials"]

    def record_trial(self, trial: Trial) -> None:
        self.trials.append(json.loads(to_json(trial, inf_nan_mode="null")))
        chosen = self.best["number"] if self.finished else None
        record = self._definition | {"chosen": chosen, "trials": self.trials}
        write_json(self.directory / _RECORD, record)

    def count_trials(self, trial_count: int) -> int:
        """Return `trial_count`, or fewer if the space has fewer points."""
        return limit_trial_count(self.space, [trial["drawn"] for trial in self.trials], trial_count)

    def propose_trial(self) -> Trial:
        """Return the next trial. The first has the row's own settings, unless a grid lacks them."""
        settings, number = self.entry.settings, len(self.trials) + 1
        if not self.trials and math.isinf(count_points(self.space)):
            # `auto` would train this trial at several weights, and every other at one.
            is_auto = "fair_weight" in self.space and is_weight_auto(settings)
            parameters = (
                {"fair_weight": self.space["fair_weight"].get_midpoint()} if is_auto else {}
            )
            return {"number": number, "drawn": {}, "parameters": parameters}
        if self.trials or (encoded := encode_parameters(self.space, settings)) is None:
            observations = [
                (trial["drawn"], None if "error" in trial else [self._compute_cost(trial)])
                for trial in self.trials
                if trial["drawn"]
            ]
            study = create_study(self.space, observations, settings.seed, len(self.trials))
            encoded = study.ask(build_distributions(self.space)).params
        return {
            "number": number,
            "drawn": encoded,
            "parameters": decode_parameters(self.space, encoded),
        }

    def build_run_options(self, trial: Trial) -> Values:
        entry = self.entry.override(trial["parameters"] | {"metrics": self.objectives.metrics})
        if self.base and can_start_from(entry.settings, self.base.tuned.settings):
            return entry.run_options | {
                "pretrained_run": str(self.base.get_trial_directory(self.base.best))
            }
        return entry.run_options

    def get_trial_directory(self, trial: Trial) -> Path:
        return self.directory / f"{trial['number']:04}"

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if "error" not in trial]

    @property
    def best(self) -> Trial:
        pairs = list(map(_get_pair, self.finished))
        if self.base is None:
            return self.finished[self.objectives.select_most_accurate(pairs)]
        base = self.base.best["accuracy"]
        return self.finished[self.objectives.select_fairest(pairs, base, self.max_loss)]

    @property
    def parameters(self) -> Values:
        return self.best["parameters"] if self.finished else {}

    @property
    def tuned(self) -> PlannedRun:
        return self.entry.override(self.parameters)

    @property
    def _definition(self) -> dict[str, Any]:
        return {
            "space": serialize_space(self.space),
            "fair_metric": self.objectives.fairness,
            "tuning_loss": self.max_loss,
        }

    def _compute_cost(self, trial: Trial) -> float:
        accuracy, fairness = _get_pair(trial)
        loss = self.objectives.compute_loss(accuracy, (self.base or self).best["accuracy"])
        if self.base is None:
            return loss
        return min(fairness, _OVER_BUDGET) if loss <= self.max_loss else _OVER_BUDGET + loss


def tune_rows(
    entries: Sequence[PlannedRun],
    options: CompareOptions,
    objectives: ComparisonObjectives,
    pool: Pool,
    directory: Path,
) -> tuple[list[PlannedRun], TunedSettings]:
    """Return `entries` with the best trials' options, and a record of that selection.

    Each seed is tuned on its own validation rows, because another seed's include some of its test
    rows. Base models are tuned first, and each method starts from its tuned base model.
    """
    labels = {entry.label for entry in entries}
    for label in options.spaces.keys() - labels:
        raise InputError(f"spaces names no row '{label}'. {suggest(label, labels)}")
    spaces = {entry.row: _build_space(entry, options) for entry in entries}
    tuning_seeds = _find_tuning_seeds(entries, directory)
    tuned_entries = [entry for entry in entries if entry.settings.seed in tuning_seeds.values()]

    def create_search(entry: PlannedRun, base: _RowSearch | None = None) -> _RowSearch:
        max_loss = entry.settings.max_accuracy_loss
        max_loss = options.tuning_loss if max_loss is None else max_loss
        search_directory = directory / _TUNING / entry.name
        return _RowSearch(entry, spaces[entry.row], search_directory, objectives, base, max_loss)

    searches = {
        (entry.row, entry.settings.seed): create_search(entry)
        for entry in tuned_entries
        if not entry.is_method
    }
    _run_searches(list(searches.values()), options.trials, pool, "base models' trials")
    inherited: dict[tuple[RowKey, int], Values] = {}
    for entry in (entry for entry in tuned_entries if entry.is_method):
        base, key = searches[entry.row.base, entry.settings.seed], (entry.row, entry.settings.seed)
        if not base.finished:
            raise InputError(f"{base.entry.label} could not be tuned: {base.trials[0]['error']}")
        # A value that the base model's row has too is a shared one, which its space overrides.
        specified = {
            name
            for name in entry.run_options.keys() - entry.inherited
            if entry.run_options[name] != base.entry.run_options.get(name)
        }
        inherited[key] = {
            name: value for name, value in base.parameters.items() if name not in specified
        }
        searches[key] = create_search(entry.override(inherited[key]), base)
    _run_searches([searches[key] for key in inherited], options.trials, pool, "methods' trials")
    tuned, chosen = [], TunedSettings(tuning_seeds=tuning_seeds)
    for entry in entries:
        key = entry.row, tuning_seeds[entry.settings.seed]
        chosen.settings.setdefault(entry.row, {})[entry.settings.seed] = searches[key].parameters
        chosen.trials[entry.row, entry.settings.seed] = searches[key].trials
        tuned.append(entry.override(inherited.get(key, {}) | searches[key].parameters))
    return tuned, chosen


def _find_tuning_seeds(entries: Sequence[PlannedRun], directory: Path) -> dict[int, int]:
    """Return `get_tuning_seeds` for the trials and runs of `entries` that `directory` holds."""
    tuned = [entry for entry in entries if (directory / _TUNING / entry.name / _RECORD).is_file()]
    finished = [entry for entry in entries if (directory / entry.relative_path / RESULT).is_file()]
    return get_tuning_seeds(
        *([entry.settings.seed for entry in subset] for subset in (entries, tuned, finished))
    )


def _build_space(entry: PlannedRun, options: CompareOptions) -> Space:
    settings = entry.settings
    entries = options.spaces.get(entry.label)
    if entries is None:
        entries = build_default_space(settings, entry.run_options)
        if entry.is_method:
            entries = {
                name: entries[name]
                for name in entries
                if name not in list_pretraining_options(settings.base_model)
            }
    space = read_space(entries) if entries else {}
    check_space(space, entry.run_options)
    return space


def _run_searches(searches: list[_RowSearch], trial_count: int, pool: Pool, title: str) -> None:
    proposed: dict[int, Trial] = {}

    def submit_next_trial(index: int) -> None:
        search = searches[index]
        if len(search.trials) < search.count_trials(trial_count):
            proposed[index] = search.propose_trial()
            pool.submit(index, search.build_run_options(proposed[index]), scores_test=False)

    for search in searches:
        search.load_trials()
    remaining_count = sum(
        max(0, search.count_trials(trial_count) - len(search.trials)) for search in searches
    )
    if not remaining_count:
        return
    for index in range(len(searches)):
        submit_next_trial(index)
    from recbole_fair.tuning.jobs import store_run

    with create_progress_bar(
        searches[0].entry.settings.show_progress, total=remaining_count, desc=title
    ) as progress_bar:
        for index, job, job_result in pool.iterate_completed():
            search, trial = searches[index], proposed[index]
            trial["training_count"] = job_result.training_count
            if job_result.error:
                trial["error"] = job_result.error
                logger.warning("A trial of %s failed: %s", search.entry.label, job_result.error)
            else:
                trial["accuracy"], trial["fairness"] = search.objectives.extract_pair(
                    job_result.valid
                )
            if search.entry.is_base and not job_result.error:
                store_run(search.get_trial_directory(trial), job, job_result.files)
            search.record_trial(trial)
            submit_next_trial(index)
            progress_bar.update()


def _get_pair(trial: Trial) -> Pair:
    return trial["accuracy"], math.inf if trial["fairness"] is None else trial["fairness"]
