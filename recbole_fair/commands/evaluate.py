"""`evaluate`: evaluate a stored run again, or a RecBole checkpoint."""

from os import PathLike
from pathlib import Path
from typing import Any

from recbole_fair.commands import run as run_command
from recbole_fair.commands.load import build_pretrained_options, load
from recbole_fair.commands.pipeline import ResultPipeline, pop_check_options
from recbole_fair.config.layers import read_user_options
from recbole_fair.config.schema import Values
from recbole_fair.config.script_checkpoint import is_recbole_checkpoint
from recbole_fair.metrics.workers import prestart_workers
from recbole_fair.storage.output_directory import OutputDirectory


def evaluate(
    run: str | PathLike[str], output_dir: str | PathLike[str] | None = None, **options: Any
) -> dict[str, Any]:
    """Return the result of `run`, which is not modified. See `recbole_fair.evaluate`."""
    path = Path(run).expanduser()
    checkpoint_options: Values = {"pretrained_run": path} if is_recbole_checkpoint(path) else {}
    overrides = read_user_options(**checkpoint_options | options)
    check_options = pop_check_options(overrides)
    if is_recbole_checkpoint(path) and output_dir is not None:
        run_options = build_pretrained_options(path, overrides)
        return run_command.run(output_dir=output_dir, **check_options, **run_options)
    # Whether the run has a base model is not known yet, so the gate checks that afterwards.
    pipeline = ResultPipeline.from_options(check_options, has_base=True)
    output = None if output_dir is None else OutputDirectory.from_path(output_dir)
    prestart_workers()
    experiment = load(path, **overrides).experiment
    small_group_size = experiment.settings.small_group_size
    if output is None:
        return pipeline.run_in_memory(experiment.measure, small_group_size)
    return pipeline.run(output, experiment.measure, small_group_size)
