"""`run`: train a model, evaluate it and write a run directory."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fair.commands.pipeline import ResultPipeline, pop_check_options, write_compared_report
from recbole_fair.commands.validation import validate_run_options
from recbole_fair.config.layers import (
    FileList,
    anchor_paths,
    is_resume_requested,
    merge,
    read_user_options,
    resolve,
)
from recbole_fair.config.protocol import describe_recbole_differences
from recbole_fair.config.schema import Values
from recbole_fair.config.stored import CHECKPOINT, CONFIG
from recbole_fair.datasets.published.sources import CONVERTERS, disable_downloads, locate_dataset
from recbole_fair.errors import InputError
from recbole_fair.metrics.workers import prestart_workers
from recbole_fair.storage.output_directory import OutputDirectory
from recbole_fair.storage.run_files import RESULT, RUNTIME_OPTIONS, read_config, write_config

logger = logging.getLogger(__name__)


def run(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: FileList = None,
    config_dict: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the contents of result.json, with `output_dir`. See `recbole_fair.run`."""
    user_options = read_user_options(model, dataset, config_file_list, config_dict, **options)
    check_options = pop_check_options(user_options)
    if is_resume_requested(user_options):
        user_options, check_options = _merge_stored_options(user_options, check_options)
    has_config_files = bool(config_file_list or options.get("config_files"))
    settings = validate_run_options(user_options, load_models=has_config_files)
    pipeline = ResultPipeline.from_options(check_options, settings.model != settings.base_model)
    if pipeline.previous_directory:
        check_options["previous"] = str(pipeline.previous_directory)
    for warning in describe_recbole_differences(user_options, settings):
        logger.warning(warning)
    is_resuming = settings["resume"] and (Path(settings["output_dir"]) / CONFIG).is_file()
    output = OutputDirectory.from_options(
        settings["output_dir"],
        settings["checkpoint_dir"],
        f"{settings['model']}-{Path(settings['dataset']).name}",
        resume=is_resuming,
    )
    with output.write_resumable("run --resume=true") as directory:
        if not (directory / RESULT).exists():
            if settings["dataset"] not in CONVERTERS:
                # Rejects a misspelled data set before torch is imported.
                locate_dataset(settings)
            if not is_resuming:
                # A provisional config to resume from. The data determines further options later.
                write_config(directory, anchor_paths(user_options, settings) | check_options)
            _train_and_evaluate(user_options, check_options, pipeline, directory)
    return pipeline.apply_gate(output)


def _train_and_evaluate(
    user_options: Values, check_options: Values, pipeline: ResultPipeline, directory: Path
) -> None:
    prestart_workers()
    # Imported late, so that invalid options are reported before torch is imported.
    from recbole_fair.integrations.recbole.core.config import FairConfig
    from recbole_fair.runs.experiment import Experiment
    from recbole_fair.storage.splits import read_split
    from recbole_fair.training.logs import open_run_log

    experiment = Experiment(FairConfig(**user_options), stored_split=read_split(directory))
    previous_result = pipeline.read_previous()
    has_checkpoint = (directory / CHECKPOINT).exists()
    if not has_checkpoint:
        write_config(directory, experiment.settings | check_options)
    with open_run_log(directory, experiment.settings) as log:
        experiment.train(directory, lambda _, progress: log.write_history(progress.history))
        if has_checkpoint:
            # A new data_path is stored only after its data has matched the checkpoint.
            write_config(directory, experiment.settings | check_options)
        result = experiment.measure(directory)
        log.write_valid_metrics(result.valid.flat())
        log.write_test_metrics(result.test.figures.flat())
    write_compared_report(directory, result, previous_result, experiment.settings.small_group_size)


def _merge_stored_options(user_options: Values, check_options: Values) -> tuple[Values, Values]:
    """Return both mappings merged over those that the interrupted run stored."""
    if not user_options.get("output_dir"):
        raise InputError("resume=true needs the run's directory. Add --output_dir=DIRECTORY.")
    directory = Path(user_options["output_dir"]).expanduser()
    if not (directory / CONFIG).exists() and user_options.get("model"):
        # The first attempt was interrupted before it saved anything.
        return user_options, check_options
    stored_options = read_config(directory, with_checks=True)
    check_options = pop_check_options(stored_options) | check_options
    if (directory / CHECKPOINT).exists():
        stored_options = disable_downloads(stored_options, user_options)
    merged_options = merge([stored_options, user_options])
    before, after = resolve(stored_options), resolve(merged_options)
    for name in after.keys() - RUNTIME_OPTIONS:
        if before.get(name) != after[name]:
            raise InputError(
                f"The run in {directory} was started with {name}={before.get(name)}, and cannot "
                f"resume with {name}={after[name]}. Leave that option out, or start a new run."
            )
    return merged_options, check_options
