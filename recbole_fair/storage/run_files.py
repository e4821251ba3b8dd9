"""Reading and writing config.yaml and result.json. Older formats are migrated in memory."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from recbole_fair.config.schema import Role, Values
from recbole_fair.config.settings import Settings
from recbole_fair.config.stored import CONFIG, FORMAT_VERSION, dump_options, read_settings
from recbole_fair.errors import InputError
from recbole_fair.storage.atomic import write_text
from recbole_fair.storage.migrations.results import migrate_comparison, migrate_result

RESULT = "result.json"
SWEEP_PLAN, COMPARISON_PLAN = "sweep.yaml", "compare.yaml"
# The subdirectory in which `debias` stores its inputs, and their data set name.
DEBIAS_DATA, DEBIAS_DATASET = "data", "own"
# Options that config.yaml stores for resuming, but that do not affect training.
CHECK_OPTIONS = ("fail_if", "previous")
# Options that are never stored, so that the stored ones can repeat a run elsewhere.
LOCATION_OPTIONS = ("output_dir", "checkpoint_dir", "resume")
# Options that say where and how a run executes, and do not affect its result.
RUNTIME_OPTIONS = frozenset(Settings.list_options(Role.CIRCUMSTANCE))


def write_config(directory: Path, settings: Mapping[str, Any]) -> None:
    """Write `settings` without the output location, so that the file can repeat the run."""
    stored = {name: value for name, value in settings.items() if name not in LOCATION_OPTIONS}
    write_text(directory / CONFIG, dump_options(stored))


def read_config(directory: Path, with_checks: bool = False) -> Values:
    """Return the options of the run in `directory`; `CHECK_OPTIONS` only if `with_checks`."""
    if not (directory / CONFIG).is_file():
        raise InputError(f"{directory} is not a run directory: it has no {CONFIG}.")
    stored = read_settings(directory / CONFIG)
    return {
        name: value for name, value in stored.items() if with_checks or name not in CHECK_OPTIONS
    }


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Write `values` atomically. JSON has no NaN or infinity, so those become null."""
    write_text(path, to_json(values, indent=2, inf_nan_mode="null").decode() + "\n")


def write_result(directory: Path, result: Mapping[str, Any]) -> None:
    """Write result.json. Call this last, because its presence marks `directory` as complete."""
    write_json(directory / RESULT, result)


def read_result(directory: Path) -> dict[str, Any]:
    """Return the contents of result.json in `directory`."""
    if not (directory / RESULT).is_file():
        read_config(directory)
        raise InputError(
            f"The run in {directory} is not finished. Continue it with: "
            f"recbole-fair run --resume=true --output_dir={shlex.quote(str(directory))}"
        )
    try:
        result = json.loads((directory / RESULT).read_bytes())
        version = int(result["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{directory / RESULT} is damaged ({error}). Restore it.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{directory} has format version {version}. Upgrade recbole_fair to open it."
        )
    return migrate_result(result)


def read_comparison(directory: Path) -> dict[str, Any]:
    """Return the contents of comparison.json in `directory`."""
    return migrate_comparison(json.loads((directory / "comparison.json").read_bytes()))
