"""The steps of a sweep, after Ray has started."""

import json
import logging
import math
import shutil
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
import ray
from tqdm import tqdm

from recbole_fair.config.layers import resolve
from recbole_fair.config.pretrained import list_pretraining_options
from recbole_fair.config.schema import Values
from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.wording import format_number
from recbole_fair.metrics.workers import prestart_workers
from recbole_fair.progress import create_progress_bar
from recbole_fair.report.comparison_tables import format_hyperparameters
from recbole_fair.report.pages import load_page
from recbole_fair.report.tables import format_csv
from recbole_fair.runs.experiment import Experiment
from recbole_fair.runs.result_files import write_report
from recbole_fair.storage.atomic import write_atomically, write_text
from recbole_fair.storage.run_files import read_config, write_json
from recbole_fair.training.logs import import_wandb
from recbole_fair.training.selection import Selection
from recbole_fair.tuning.comparison_objectives import get_minimized_metric
from recbole_fair.tuning.jobs import JobFactory, build_base_options, store_run, submit_job
from recbole_fair.tuning.nodes import Allocation
from recbole_fair.tuning.plans import StoredPlan
from recbole_fair.tuning.run_logs import write_run_log
from recbole_fair.tuning.run_reuse import can_start_from
from recbole_fair.tuning.space import Space, count_points, limit_trial_count
from recbole_fair.tuning.sweep_objective import SweepObjective, Trial
from recbole_fair.tuning.sweep_plan import SweepOptions, fix_fair_weight
from recbole_fair.tuning.trial_files import get_trial_directory, read_trials

logger = logging.getLogger(__name__)


class SweepRunner:
    """Trains the base model, runs the trials, and evaluates the best one on test data.

    Args:
        run_options: The user-specified options of every trial.
        space: The search space.
        options: The sweep's own options.
        directory: The output directory, which may hold earlier trials.
        allocation: The resources of a trial.
        plan: The stored plan, whose format version determines the defaults.
        preloading: The result of `preload_worker`, for the worker that trains the base model.
    """

    def __init__(
        self,
        run_options: Values,
        space: Space,
        options: SweepOptions,
        directory: Path,
        allocation: Allocation,
        plan: StoredPlan,
        preloading: ray.ObjectRef[None],
    ) -> None:
        self.preloading = preloading
        self.base_options = plan.add_defaults(build_base_options(run_options, resolve(run_options)))
        run_options = fix_fair_weight(plan.add_defaults(run_options), space)
        self.space, self.options, self.directory, self.allocation = (
            space,
            options,
            directory,
            allocation,
        )
        self.settings = settings = FairConfig(**run_options).settings
        fair_metric = options.fair_metric or settings["valid_fair_metric"] or "delta_dp"
        watched_metrics = [*settings["watched_metrics"], get_minimized_metric(fair_metric)]
        self.run_options: Values = run_options | {
            "watched_metrics": list(dict.fromkeys(watched_metrics))
        }
        self.base_options["watched_metrics"] = self.run_options["watched_metrics"]
        self.objective = SweepObjective(
            Selection(settings | self.run_options), fair_metric, options.fair_limit
        )
        self.job_factory = JobFactory()

    def run(self) -> None:
        if self.settings.log_wandb:
            import_wandb()
        base = self._train_base_model()
        can_share_base = not self.space.keys() & list_pretraining_options(
            self.settings["base_model"]
        )
        if can_share_base and can_start_from(self.settings, resolve(self.base_options)):
            self.run_options["pretrained_run"] = str(self.directory / "base")
        tried = [trial["drawn"] for trial in read_trials(self.directory)]
        trial_count = limit_trial_count(self.space, tried, self.options.trials)
        if len(tried) < trial_count:
            from recbole_fair.tuning.sweep_search import SweepSearch

            job = self.job_factory.create_job(self.run_options, scores_test=False)
            search = SweepSearch(
                job, self.space, self.objective, self.directory, self.options.early_stopping
            )
            with create_progress_bar(
                self.settings["show_progress"],
                total=trial_count,
                initial=len(tried),
                desc="trials",
            ) as progress_bar:
                search.run(trial_count, self.allocation, _ProgressReporter(progress_bar))
        self._write_summary(read_trials(self.directory), base)

    def _train_base_model(self) -> dict[str, float]:
        """Train the base model once, and return its validation values.

        The report marks it, and the trials may share it. It is not evaluated on test data.
        """
        record_path = self.directory / "base" / "valid.json"
        if not record_path.is_file():
            job = self.job_factory.create_job(self.base_options, scores_test=False)
            ray.wait([self.preloading])
            training = submit_job(job, self.allocation.bundle)
            # Tune and Optuna take seconds to import, and this process is idle meanwhile.
            import_module("recbole_fair.tuning.sweep_search")
            job_result = ray.get(training)
            if job_result.error:
                raise InputError(f"The base model could not be trained: {job_result.error}")
            extra_files = {record_path.name: json.dumps(job_result.valid).encode()}
            store_run(record_path.parent, job, job_result.files | extra_files)
        valid = json.loads(record_path.read_bytes())
        base_objective = SweepObjective(
            Selection(self.settings | {"valid_fair_weight": 0}), self.objective.fair_metric, None
        )
        return base_objective.extract_values(valid)

    def _write_summary(self, trials: list[Trial], base: dict[str, float]) -> None:
        if not trials:
            raise InputError(
                f"No trial was recorded in {self.directory}. Under a ray:// address the cluster's "
                "head writes them, so it must share that directory. Or use its HOST:PORT address."
            )
        finished = [trial for trial in trials if trial["status"] == "finished"]
        front = self.objective.select_pareto_front(finished) if finished else []
        chosen = self.objective.select_best(finished) if finished else None
        names = {
            "accuracy": self.objective.selection.accuracy,
            "fairness": self.objective.fair_metric,
        }
        table = [
            {"trial": trial["number"], "status": trial["status"], **trial["parameters"]}
            | {f"valid/{name}": trial[key] for key, name in names.items()}
            | {"pareto": trial in front, "chosen": trial is chosen, "seconds": trial["seconds"]}
            | {"error": trial.get("error")}
            for trial in trials
        ]
        write_text(self.directory / "trials.csv", format_csv(pd.DataFrame(table)))
        if chosen is None:
            raise InputError(f"No trial finished. The first failed with: {trials[0].get('error')}")
        self._evaluate_on_test(chosen["number"])
        summary = {
            "format_version": FORMAT_VERSION,
            "accuracy_key": names["accuracy"],
            "fairness_key": names["fairness"],
            "fair_limit": self.options.fair_limit,
            "space": list(self.space),
            "base": base,
            "chosen": chosen["number"],
            "findings": self._describe_search(trials, chosen, len(front)),
            "trials": trials,
        }
        write_json(self.directory / "sweep.json", summary)
        load_page(self.directory).write(self.directory)

    def _evaluate_on_test(self, trial: int) -> None:
        # The trials have ended, so the other cores are free for the probes.
        prestart_workers()
        best = self.directory / "best"
        # A resumed sweep may have other values than the trial had.
        log_options = {name: self.settings[name] for name in ("log_wandb", "wandb_project")}
        with write_atomically(best) as temporary_path:
            trial_directory = get_trial_directory(self.directory, trial)
            shutil.copytree(trial_directory, temporary_path, ignore=shutil.ignore_patterns("wandb"))
            config = FairConfig(**read_config(temporary_path) | Values(show_progress=False))
            experiment = Experiment(
                config, self.job_factory.get_dataset(FairConfig(**self.run_options))
            )
            experiment.train(temporary_path)
            write_report(temporary_path, result := experiment.measure(temporary_path))
            if best.exists():
                # The sweep was resumed with more trials. The earlier choice stays in trials/.
                shutil.rmtree(best)
        write_run_log(best, config.settings | log_options, result.valid.flat())

    def _describe_search(self, trials: list[Trial], chosen: Trial, front_size: int) -> list[str]:
        limit, fairness = (
            self.options.fair_limit,
            format_metric_label(MetricKey.parse(self.objective.fair_metric)[0]),
        )
        if limit is None:
            reason = f"of the {front_size} on the Pareto front, it has the best validation score"
        elif chosen["fairness"] <= limit:
            reason = f"it is the most accurate whose validation {fairness} is at most {limit:g}"
        else:
            reason = (
                f"no trial met the limit of {limit:g} on {fairness}, and it came nearest, with "
                f"{format_number(chosen['fairness'])}"
            )
        counts = Counter(trial["status"] for trial in trials)
        values = format_hyperparameters(chosen["parameters"])
        point_count, grid = count_points(self.space), ""
        if math.isfinite(point_count):
            tried_count = len({frozenset(trial["drawn"].items()) for trial in trials})
            grid = f" They cover {tried_count} of the grid's {point_count} points."
        return [
            f"{counts['finished']} trials finished, {counts['stopped']} were stopped early and "
            f"{counts['failed']} failed.{grid}",
            f"Trial {chosen['number']} ({values}) was chosen: {reason}. Only it was scored on the "
            "test data.",
        ]


class _ProgressReporter:
    def __init__(self, progress_bar: tqdm) -> None:
        self.progress_bar: tqdm | None = progress_bar

    def __call__(self, trial: Trial) -> None:
        if trial["status"] == "failed":
            logger.warning("Trial %d failed: %s", trial["number"], trial["error"])
        if self.progress_bar is not None:
            self.progress_bar.update()

    def __getstate__(self) -> dict[str, Any]:
        """Tune serialises its callbacks, which a progress bar does not allow."""
        return {"progress_bar": None}
