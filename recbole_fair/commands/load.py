"""`load`: open a finished run for scoring. Nothing is downloaded or written."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_fair.config.data_keys import GroupOptions
from recbole_fair.config.layers import drop_eval_mode, merge, read_user_options, resolve
from recbole_fair.config.registry import IMPORTED, load_options_classes
from recbole_fair.config.schema import Options, Role, Values
from recbole_fair.config.script_checkpoint import is_recbole_checkpoint, read_script_options
from recbole_fair.config.settings import Settings
from recbole_fair.datasets.published.sources import disable_downloads
from recbole_fair.errors import InputError
from recbole_fair.storage.run_files import (
    DEBIAS_DATA,
    DEBIAS_DATASET,
    RUNTIME_OPTIONS,
    read_config,
    read_result,
)

if TYPE_CHECKING:
    from recbole_fair.runs.trained_run import TrainedRun

# Stored options that are reset on loading. A run may be untrusted, so it must not specify what to
# download or extract. Its checkpoint holds the base model, and training passed the size limits.
_RESET_OPTIONS = (
    *("download_url", "raw_path", "pretrained_run"),
    *("max_rows", "max_users", "max_items", "max_ranked_pairs"),
)
_GROUP_OPTIONS = GroupOptions.model_fields.keys()


def load(run: str | PathLike[str], **options: Any) -> TrainedRun:
    """Return the model in `run`, a run directory or a checkpoint file of a RecBole script."""
    path = Path(run).expanduser()
    checkpoint_options: Values = {"pretrained_run": path} if is_recbole_checkpoint(path) else {}
    # This comes first, because it imports the plugins that may define the run's models.
    overrides = read_user_options(**checkpoint_options | options)
    if is_recbole_checkpoint(path):
        return _create_trained_run(path, build_pretrained_options(path, overrides), None)
    result = None if path.is_file() else read_result(path)
    stored_options = read_script_options(path) if path.is_file() else read_config(path)
    stored_options |= dict.fromkeys(_RESET_OPTIONS)
    # The model is built with the groups that it was trained with. These apply to test metrics.
    group_options = {name: overrides.pop(name) for name in overrides.keys() & _GROUP_OPTIONS}
    if result and stored_options.get("base_model") == IMPORTED:
        trained_run = _load_debias_run(path, stored_options, overrides, result)
    else:
        run_options = _apply_overrides(disable_downloads(stored_options, overrides), overrides)
        trained_run = _create_trained_run(path, run_options, result)
    if group_options:
        experiment = trained_run.experiment
        experiment.regroup(resolve(merge([dict(experiment.settings), group_options])))
    return trained_run


def build_pretrained_options(checkpoint_path: Path, overrides: Values) -> Values:
    """Return the options of a base model's run whose weights are in a RecBole checkpoint."""
    run_options = overrides | {"pretrained_run": str(checkpoint_path)}
    settings = resolve(run_options)
    if settings.model != settings.base_model:
        raise InputError(
            f"A method needs a run: recbole-fair run --pretrained_run={checkpoint_path} ..."
        )
    disable_downloads(settings, overrides)
    return {"download_url": None} | run_options


def _create_trained_run(
    path: Path, run_options: Values, result: dict[str, Any] | None
) -> TrainedRun:
    # Imported late, so that invalid options are reported before torch is imported.
    from recbole_fair.runs.trained_run import TrainedRun

    return TrainedRun(path, run_options, result)


def _load_debias_run(
    directory: Path, stored_options: Values, overrides: Values, result: dict[str, Any]
) -> TrainedRun:
    # The data is inside the run directory, which may have moved.
    stored_options |= {"data_path": str(directory / DEBIAS_DATA), "dataset": DEBIAS_DATASET}
    run_options = _apply_overrides(stored_options, overrides)
    from recbole_fair.storage.migrations.debias import load_debias_run

    return load_debias_run(directory, run_options, result)


def _apply_overrides(stored_options: Values, overrides: Values) -> Values:
    """Return the merged options. Only evaluation and runtime options may be overridden."""
    run_options = merge([stored_options, overrides])
    before, after = resolve(stored_options), resolve(run_options)
    schemas: list[type[Options]] = [Settings, *load_options_classes(after.model, after.base_model)]
    evaluation_options = {
        name for schema in schemas for name in schema.list_options(Role.MEASUREMENT)
    }
    evaluation_options |= _GROUP_OPTIONS
    for name in overrides.keys() - evaluation_options - RUNTIME_OPTIONS:
        if drop_eval_mode(before.get(name)) != drop_eval_mode(after.get(name)):
            raise InputError(
                f"{name} was fixed when this run was trained. Start a new run to change it; a "
                f"stored one takes {', '.join(sorted(evaluation_options))}, eval_args' mode and "
                "data_path."
            )
    return run_options
