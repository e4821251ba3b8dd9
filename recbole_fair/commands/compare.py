"""`compare`: methods x base models x seeds, with tables and paired tests."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fair.config.layers import (
    FileList,
    anchor_paths,
    read_user_options,
    resolve_defaults,
    split_command_options,
)
from recbole_fair.config.models import resolve_checkpoint_names
from recbole_fair.config.pretrained import read_inherited_options
from recbole_fair.config.schema import Values, to_list
from recbole_fair.config.settings import Settings
from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.errors import InputError
from recbole_fair.storage.output_directory import OutputDirectory
from recbole_fair.storage.run_files import COMPARISON_PLAN, read_comparison
from recbole_fair.tuning.comparison_plan import CompareOptions, inherit_base_options, plan_entries
from recbole_fair.tuning.plans import StoredPlan


def compare(
    dataset: str | None = None,
    config_file_list: FileList = None,
    config_dict: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the contents of comparison.json, with `output_dir`. See `recbole_fair.compare`."""
    user_options = read_user_options(None, dataset, config_file_list, config_dict, **options)
    command_options, run_options = split_command_options("compare", user_options)
    if not command_options["models"]:
        raise InputError("Say what to compare, such as --models=[DMF,MACE].")
    if command_options["datasets"] is not None:
        if dataset is not None:
            raise InputError("dataset and datasets are both set. List every data set in datasets.")
        if run_options.get("pretrained_run"):
            raise InputError("pretrained_run has one data set. Leave it or datasets out.")
        # It is from a config file.
        run_options.pop("dataset", None)
    if run_options.get("pretrained_run"):
        # pretrained_run determines the base model, and its seed determines the split.
        pretrained = read_inherited_options(str(run_options["pretrained_run"]))[0]
        run_options["base_model"] = resolve_checkpoint_names(
            run_options, pretrained["base_model"]
        ).get("base_model", pretrained["base_model"])
        command_options["seeds"] = user_options.get("seeds", [pretrained["seed"]])
    compare_options = CompareOptions.read(run_options | command_options)
    output_dir = run_options.pop("output_dir", None)
    output_dir = None if output_dir is None else Path(str(output_dir)).expanduser()
    run_options.pop("resume", None)
    entries = plan_entries(compare_options, run_options)

    settings = entries[0].settings
    output = OutputDirectory.from_options(
        output_dir,
        settings["checkpoint_dir"],
        "compare" if compare_options.datasets else f"compare-{settings['dataset']}",
        resume=output_dir is not None and (output_dir / COMPARISON_PLAN).is_file(),
    )
    plan_path = output.path / COMPARISON_PLAN
    stored_plan = StoredPlan.read(plan_path) if output.resume else StoredPlan(command_options)
    stored_options = CompareOptions.read(split_command_options("compare", stored_plan.options)[0])
    if stored_options.trials != compare_options.trials:
        raise InputError(
            f"{output.path} was begun with trials={stored_options.trials}. Choose another "
            "output_dir."
        )
    entries = [entry.override(stored_plan.add_defaults(entry.run_options)) for entry in entries]
    if stored_plan.version == FORMAT_VERSION:
        entries = inherit_base_options(entries)
    resume_command = f"compare --config_files={shlex.quote(str(plan_path))}"
    with output.write_resumable(resume_command, COMPARISON_PLAN) as directory:
        stored_plan.write(plan_path, _anchor_paths(run_options | command_options, settings))
        from recbole_fair.tuning.comparison import run_comparison

        run_comparison(entries, compare_options, directory)
    return read_comparison(output.path) | {"output_dir": str(output.path)}


def _anchor_paths(plan: Values, settings: Settings) -> Values:
    """Return `plan` with absolute paths. `settings` are those of its first run."""
    if plan["datasets"] is None:
        return anchor_paths(plan, settings)

    def anchor(options: Values) -> Values:
        paths = (name for name in ("data_path", "raw_path", "checkpoint_dir") if options.get(name))
        return options | {name: str(Path(options[name]).expanduser().absolute()) for name in paths}

    # `settings` may have the first data set's own paths.
    shared = anchor({"data_path": resolve_defaults({})["data_path"]} | plan)
    datasets = to_list(plan["datasets"])
    return shared | {
        "datasets": [anchor(entry) if isinstance(entry, dict) else entry for entry in datasets]
    }
