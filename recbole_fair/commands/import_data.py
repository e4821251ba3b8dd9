"""`import`: convert the user's tables to atomic files."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_fair.config.layers import resolve_command_options
from recbole_fair.config.yaml_values import format_argument
from recbole_fair.errors import InputError
from recbole_fair.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    from recbole_fair.io.files import Source

_RUN_OPTIONS = ("data_path", "encoding", "missing_values", "sensitive_attributes", "attribute_bins")


def import_data(
    dataset: str,
    interactions: Source | None = None,
    users: Source | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the `folder`, what was `understood`, and the `options` and `command` of a first run.

    See `recbole_fair.import_data` for the parameters.
    """
    settings = resolve_command_options("import", [*_RUN_OPTIONS, "max_groups", "max_rows"], options)
    if not re.fullmatch(r"\w[\w.-]*", str(dataset)):
        raise InputError(
            f"'{dataset}' is not a valid directory name. Use letters, digits, - and _."
        )
    if interactions is None:
        raise InputError("Give the table of interactions, with --interactions=FILE.")
    directory = Path(str(settings["data_path"])).expanduser() / dataset
    try:
        output = OutputDirectory.from_path(directory)
    except InputError:
        raise InputError(
            f"{directory} exists, and is never overwritten. Choose another name."
        ) from None

    from recbole_fair.io.importing import ImportedData

    data = ImportedData(interactions, users, settings)
    with output.write([interactions, users, settings["items"]]) as staging_directory:
        data.write(staging_directory, dataset)
    run_options = data.suggest_run_options() | {
        "dataset": dataset,
        "data_path": str(output.path.parent),
    }
    # Without these, the run would discard or merge the groups that the import kept.
    run_options |= {
        name: settings[name] for name in ("unknown_values", "merge_spellings") if name in options
    }
    return {
        "folder": directory,
        "understood": data.notes,
        "options": run_options,
        "command": shlex.join(["recbole-fair", "run", *map(format_argument, run_options.items())]),
    }
