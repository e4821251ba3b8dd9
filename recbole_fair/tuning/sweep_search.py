"""Runs the trials of a sweep on Ray Tune, with Optuna proposing them."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import optuna
import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from recbole_fair.runs.experiment import Experiment
from recbole_fair.storage.atomic import write_text
from recbole_fair.storage.checkpoint import Progress
from recbole_fair.tuning.jobs import Job, JobResult, execute_job, store_run
from recbole_fair.tuning.nodes import Allocation
from recbole_fair.tuning.run_logs import write_run_log
from recbole_fair.tuning.space import (
    Space,
    build_distributions,
    count_points,
    decode_parameters,
    encode_parameters,
)
from recbole_fair.tuning.study import STARTUP_TRIAL_COUNT, create_study
from recbole_fair.tuning.sweep_objective import SweepObjective, Trial
from recbole_fair.tuning.trial_files import get_trial_directory, read_trials
from recbole_fair.tuning.worker_startup import call_function

# No trial is stopped before this fraction of its epochs.
_GRACE_FRACTION = 0.4
# How often a trial starts again after its worker or its node has died.
_MAX_RETRIES = 2
# A trial's files return under this key of its last report, because Tune's checkpoints would need a
# shared directory.
_JOB_RESULT = "job_result"


@dataclass(frozen=True)
class SweepSearch:
    """A search of `space` around `job`, which records its trials in `directory`."""

    job: Job
    space: Space
    objective: SweepObjective
    directory: Path
    early_stopping: bool

    @property
    def cost_names(self) -> list[str]:
        """The keys under which trials report what Optuna minimizes."""
        return ["cost_0", "cost_1"] if self.objective.fair_limit is None else ["cost_0"]

    def run(
        self, trial_count: int, allocation: Allocation, on_trial: Callable[[Trial], None]
    ) -> None:
        """Run trials with `allocation` until there are `trial_count`.

        `on_trial` is called with the record of each.
        """
        completed_trials = read_trials(self.directory)
        references = [ray.put(partial(_run_trial, search=self))]
        trainable = tune.with_parameters(call_function, references=references)
        # Trials that are suggested later learn from more results.
        concurrency = max(1, allocation.count_slots())
        if allocation.can_grow:
            # Only pending trials make the cluster add nodes.
            is_exhaustive = trial_count >= count_points(self.space)
            concurrency = max(concurrency, trial_count if is_exhaustive else STARTUP_TRIAL_COUNT)
        with TemporaryDirectory() as temporary_directory:
            tuner = tune.Tuner(
                tune.with_resources(trainable, allocation.bundle),
                tune_config=tune.TuneConfig(
                    search_alg=self._create_searcher(completed_trials),
                    num_samples=trial_count - len(completed_trials),
                    reuse_actors=True,
                    max_concurrent_trials=concurrency,
                ),
                run_config=tune.RunConfig(
                    storage_path=temporary_directory,
                    stop=_DominatedTrialStopper(self.objective) if self.early_stopping else None,
                    callbacks=[_TrialRecorder(self, len(completed_trials), on_trial)],
                    failure_config=tune.FailureConfig(max_failures=_MAX_RETRIES),
                    verbose=0,
                ),
            )
            # Tune logs a traceback for each failed trial, which `on_trial` reports in a line.
            logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
            tuner.fit()

    def _create_searcher(self, completed_trials: list[Trial]) -> OptunaSearch:
        names = self.cost_names
        observations = [
            (
                trial["drawn"],
                None if trial["status"] == "failed" else self.objective.get_search_costs(trial),
            )
            for trial in completed_trials
        ]
        seed, storage = self.job.settings["seed"], optuna.storages.InMemoryStorage()
        study = create_study(
            self.space, observations, seed, len(completed_trials), len(names), storage
        )
        defaults = encode_parameters(self.space, self.job.settings)
        return OptunaSearch(
            build_distributions(self.space),
            metric=names if len(names) > 1 else names[0],
            mode=["min"] * len(names) if len(names) > 1 else "min",
            points_to_evaluate=[] if completed_trials or defaults is None else [defaults],
            sampler=study.sampler,
            storage=storage,
            study_name=study.study_name,
        )


def _run_trial(encoded: dict[str, Any], search: SweepSearch) -> None:
    objective, start_time, wait_seconds = search.objective, time.time(), 0.0

    def report_metrics(metrics: dict[str, float], fraction: float, **fields: Any) -> None:
        nonlocal wait_seconds
        values, now = objective.extract_values(metrics), time.time()
        costs = dict(zip(search.cost_names, objective.get_search_costs(values), strict=True))
        timing = {"began": start_time, "seconds": now - start_time, "waited": wait_seconds}
        tune.report({**values, **costs, **timing, "share": fraction, **fields})
        wait_seconds += time.time() - now

    def on_epoch(experiment: Experiment, progress: Progress) -> None:
        stages = experiment.model.schedule()
        is_last_stage = progress.stage == len(stages) - 1
        if (
            is_last_stage
            and 0 < progress.epoch < stages[-1].epochs
            and "valid_score" in progress.history[-1]
        ):
            report_metrics(progress.history[-1], progress.epoch / stages[-1].epochs)

    job_result = execute_job(
        replace(
            search.job, settings=search.job.settings | decode_parameters(search.space, encoded)
        ),
        on_epoch,
    )
    last_fields = {_JOB_RESULT: job_result, "done": True}
    if job_result.error:
        # An exception would make Tune repeat the trial, as it does if a worker dies.
        tune.report(dict.fromkeys(search.cost_names) | last_fields)
    else:
        report_metrics(job_result.valid, 1.0, **last_fields)


class _DominatedTrialStopper(tune.Stopper):
    """Stops dominated trials.

    Tune's schedulers rank by one number, and would stop the fairest trials for their lower
    accuracy.
    """

    def __init__(self, objective: SweepObjective) -> None:
        self.objective = objective
        self.trials_by_fraction: dict[float, dict[str, Trial]] = {}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        fraction = round(result.get("share", 1.0), 2)
        trials = self.trials_by_fraction.setdefault(fraction, {})
        other_trials = [trial for key, trial in trials.items() if key != trial_id]
        trials[trial_id] = result
        return _GRACE_FRACTION <= fraction < 1 and self.objective.is_dominated(result, other_trials)

    def stop_all(self) -> bool:
        return False


class _TrialRecorder(tune.Callback):
    def __init__(
        self, search: SweepSearch, completed_count: int, on_trial: Callable[[Trial], None]
    ) -> None:
        self.search, self.completed_count, self.on_trial = search, completed_count, on_trial

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if result["done"]:
            # Removed, because Tune keeps each trial's last result in memory and on disk.
            self._record_trial(trial, result, result.pop(_JOB_RESULT, None))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = "Its worker died, perhaps out of memory."
        self._record_trial(trial, {}, JobResult({}, {}, 0.0, error))

    def _record_trial(
        self, trial: Any, last_result: dict[str, Any], job_result: JobResult | None
    ) -> None:
        """Store `trial`, which was stopped early if it has no `job_result`."""
        search, error = self.search, job_result and job_result.error
        self.completed_count += 1
        record: Trial = {
            "number": self.completed_count,
            "status": "failed" if error else "finished" if job_result else "stopped",
            "drawn": {key: trial.config[key] for key in search.space},
            "parameters": decode_parameters(search.space, trial.config),
            **{
                key: last_result.get(key)
                for key in ("accuracy", "fairness", "valid_score", "began", "seconds", "waited")
            },
        }
        trial_directory = get_trial_directory(search.directory, self.completed_count)
        if error:
            record["error"] = error
        elif job_result:
            store_run(trial_directory, search.job, job_result.files, record["parameters"])
        write_text(trial_directory.with_suffix(".json"), json.dumps(record, indent=2) + "\n")
        if job_result and not error:
            write_run_log(
                trial_directory, search.job.settings | record["parameters"], job_result.valid
            )
        self.on_trial(record)
