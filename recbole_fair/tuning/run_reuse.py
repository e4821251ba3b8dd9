"""When a finished run can be reused: as another run's base model, or in place of repeating it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fair.config.pretrained import list_pretraining_options, trains_base_model
from recbole_fair.errors import InputError
from recbole_fair.storage.run_files import RUNTIME_OPTIONS, read_config


def can_start_from(method: Mapping[str, Any], base: Mapping[str, Any]) -> bool:
    """Return whether the run `base` trains exactly the base model that `method` would train."""
    if not trains_base_model(method) or base["model"] != base["base_model"]:
        return False
    return all(
        base.get(name) == method[name] for name in list_pretraining_options(method["base_model"])
    )


def check_same_run(directory: Path, settings: Mapping[str, Any]) -> None:
    """Raise `InputError` unless the run in `directory` was made with `settings`."""
    stored = read_config(directory)
    # The data determines an unset threshold, and the split if it has no timestamps.
    untimed_eval_args = settings["eval_args"] | settings["untimed_eval_args"]
    for name in sorted(stored.keys() & settings.keys() - RUNTIME_OPTIONS):
        expected, actual = settings[name], stored[name]
        is_derived = expected is None and name in ("threshold", "pretrained_run")
        if (
            actual != expected
            and not is_derived
            and (name, actual) != ("eval_args", untimed_eval_args)
        ):
            raise InputError(
                f"{directory} was run with {name}={actual}, not {expected}. Choose another "
                "output_dir."
            )
