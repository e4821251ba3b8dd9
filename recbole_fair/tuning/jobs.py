"""A run on a Ray worker. All inputs and outputs pass through Ray, so no directory is shared."""

import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.cloudpickle

from recbole_fair.config.layers import select_supported_options
from recbole_fair.config.plugins import FILE_MODULES
from recbole_fair.config.schema import Values
from recbole_fair.config.settings import DATA_KEYS
from recbole_fair.config.stored import CHECKPOINT, CONFIG
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.errors import InputError
from recbole_fair.integrations.recbole.checks.model import check_checkpoint_split
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.integrations.recbole.data.dataset import open_dataset
from recbole_fair.integrations.recbole.settings.catalog import FEATURE_KEYS, RECBOLE_MODELS
from recbole_fair.metrics.probes import KnownProbes, remembering
from recbole_fair.runs.experiment import Experiment
from recbole_fair.runs.exports import PRIVATE_FILES
from recbole_fair.runs.result_files import write_report
from recbole_fair.storage.atomic import restrict_permissions, write_atomically
from recbole_fair.storage.checkpoint import Progress
from recbole_fair.storage.run_files import read_result, write_config, write_result
from recbole_fair.tuning.cluster import patch_environment
from recbole_fair.tuning.effort import count_trainings
from recbole_fair.tuning.registrations import Registrations
from recbole_fair.tuning.worker_startup import call_function, create_task

Files = dict[str, bytes]
_RECBOLE_CHECKPOINT = "recbole.pth"


@dataclass(frozen=True)
class Job:
    """The inputs of one run.

    Attributes:
        settings: The resolved options, as config.yaml will hold them.
        data: The training split, which links to the other splits.
        pretrained: The files of `pretrained_run`, if there is one.
        scores_test: Whether to evaluate on test data and write result.json.
        draws_page: Whether to write report.html too.
        probes: The probes that the shared base model's run has already fitted.
        private_files: The driver's files that hold attributes.
        registrations: The models and metrics of plugins, which a worker does not know.
    """

    settings: Values
    data: ray.ObjectRef[FairDataset]
    pretrained: ray.ObjectRef[Files] | None = None
    scores_test: bool = True
    draws_page: bool = True
    probes: KnownProbes = field(default_factory=dict)
    private_files: Sequence[Path] = ()
    registrations: Registrations = field(default_factory=Registrations.capture)


@dataclass(frozen=True)
class JobResult:
    """A run directory's `files` and the `valid` metrics, or else the `error` message.

    `training_count` is the number of models that the run trained, or 1 if it failed.
    """

    files: Files
    valid: dict[str, float]
    seconds: float
    error: str | None = None
    probes: KnownProbes = field(default_factory=dict)
    training_count: int = 1


class JobFactory:
    """Creates jobs. Each distinct data set is read, split and put in Ray's object store once."""

    def __init__(self) -> None:
        self._datasets: dict[str, tuple[FairDataset, Any]] = {}
        self._pretrained_files: dict[str, Any] = {}
        for module in FILE_MODULES.values():
            # A worker cannot import these by name.
            ray.cloudpickle.register_pickle_by_value(module)

    def get_dataset(self, config: FairConfig) -> FairDataset:
        """Return the training split for `config`."""
        return self._get_dataset(config)[0]

    def create_job(self, run_options: Values, scores_test: bool = True) -> Job:
        """Return the job for `run_options`. For `scores_test`, see `Job`."""
        config = FairConfig(**run_options)
        data, reference = self._get_dataset(config)
        data.rebound(config)
        if (base := config.settings.get("pretrained_run")) and base not in self._pretrained_files:
            paths = {name: Path(base) / name for name in (CHECKPOINT, CONFIG)}
            if Path(base).is_file():
                # Checked here, since a worker cannot see the files' modification times.
                check_checkpoint_split(Experiment(config, data).model, data)
                paths = {_RECBOLE_CHECKPOINT: Path(base)}
            self._pretrained_files[base] = ray.put(
                {name: path.read_bytes() for name, path in paths.items()}
            )
        return Job(
            dict(config.settings),
            reference,
            self._pretrained_files.get(base or ""),
            scores_test,
            private_files=data.private_files,
        )

    def _get_dataset(self, config: FairConfig) -> tuple[FairDataset, Any]:
        settings, built_in = config.settings, RECBOLE_MODELS.get(config.settings.base_model)
        kind = built_in and (built_in.kind, built_in.reads_graph)
        keys = [*DATA_KEYS, *FEATURE_KEYS, "recbole_split"]
        key = json.dumps([kind, *map(settings.get, keys)], sort_keys=True)
        if key not in self._datasets:
            train = open_dataset(FairConfig(**config.external_config_dict)).build()[0]
            self._datasets[key] = train, ray.put(train)
        return self._datasets[key]


def execute_job(
    job: Job, on_epoch: Callable[[Experiment, Progress], None] | None = None
) -> JobResult:
    """Run `job`, and call `on_epoch` after each epoch.

    An exception is returned as the result's `error`, so that it cannot end the other jobs.
    """
    start_time, probes = time.perf_counter(), dict(job.probes)
    # By default Ray hides GPUs only from a worker that has reserved some other GPU.
    environment = {} if ray.get_gpu_ids() else {"CUDA_VISIBLE_DEVICES": ""}
    try:
        with (
            TemporaryDirectory() as temporary_directory,
            remembering(probes),
            patch_environment(environment),
        ):
            files, valid, training_count = _run_experiment(job, Path(temporary_directory), on_epoch)
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return JobResult({}, {}, time.perf_counter() - start_time, cause)
    seconds = time.perf_counter() - start_time
    return JobResult(files, valid, seconds, None, probes if job.scores_test else {}, training_count)


def submit_job(job: Job, bundle: Mapping[str, float]) -> ray.ObjectRef[JobResult]:
    """Start `job` as a Ray task with the CPU and GPU counts in `bundle`."""
    references = [ray.put(partial(execute_job, job))]
    return create_task(call_function, bundle).remote(references=references)


def store_run(directory: Path, job: Job, files: Files, overrides: Values | None = None) -> None:
    """Write the `files` of `job` to `directory` atomically, with the job's config.yaml.

    Args:
        directory: The run directory. If it exists, it is replaced: an interrupted command may have
            stored it without recording the trial.
        job, files: The job, and the files of its result.
        overrides: The options that were run in place of the job's.
    """
    with write_atomically(directory) as temporary_path:
        _write_files(temporary_path, files)
        write_config(temporary_path, job.settings | (overrides or {}))
        for name in files.keys() & PRIVATE_FILES:
            restrict_permissions(temporary_path / name, job.private_files)
        shutil.rmtree(directory, ignore_errors=True)


def build_base_options(run_options: Values, settings: Mapping[str, Any]) -> Values:
    """Return the options of the base model's run for a method's `run_options` and `settings`."""
    base_options = {"model": settings["base_model"], "base_model": settings["base_model"]}
    base_options |= {
        key: settings[key] for key in ("dataset", "task", "seed", "sensitive_attributes")
    }
    return (
        select_supported_options(base_options, run_options)
        | base_options
        | {"valid_fair_weight": 0}
    )


def _run_experiment(
    job: Job, temporary_directory: Path, on_epoch: Callable[[Experiment, Progress], None] | None
) -> tuple[Files, dict[str, float], int]:
    """Return the run's files, its validation metrics and its number of trainings."""
    job.registrations.restore()
    # Ray shows the worker only its own GPU. One that it reuses may have seen others before.
    gpu_id = "0" if ray.get_gpu_ids() else ""
    settings: Values = job.settings | {"show_progress": False, "gpu_id": gpu_id}
    if job.pretrained is not None:
        _write_files(base := temporary_directory / "base", files := ray.get(job.pretrained))
        settings["pretrained_run"] = str(
            base / _RECBOLE_CHECKPOINT if _RECBOLE_CHECKPOINT in files else base
        )
    experiment, directory = (
        Experiment(FairConfig(**settings), ray.get(job.data)),
        temporary_directory / "run",
    )
    experiment.train(directory, on_epoch)
    if job.scores_test:
        result = experiment.measure(directory)
        if job.draws_page:
            write_report(directory, result)
        else:
            write_result(directory, result.to_json())
    valid = read_result(directory)["valid"] if job.scores_test else experiment.validate()
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    progress = experiment.trainer.progress
    return files, valid, count_trainings(settings, progress.history, progress.strength)


def _write_files(directory: Path, files: Files) -> None:
    directory.mkdir(parents=True)
    for name, content in files.items():
        (directory / name).write_bytes(content)
