"""`sweep`: search a method's hyperparameters on validation data, and test only the chosen ones."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_fair.config.layers import (
    FileList,
    anchor_paths,
    is_resume_requested,
    merge,
    read_user_options,
    resolve,
    split_command_options,
)
from recbole_fair.config.schema import Values
from recbole_fair.errors import InputError
from recbole_fair.storage.output_directory import OutputDirectory
from recbole_fair.storage.run_files import RUNTIME_OPTIONS, SWEEP_PLAN, read_result
from recbole_fair.tuning.cluster import ClusterOptions, open_cluster
from recbole_fair.tuning.plans import StoredPlan
from recbole_fair.tuning.space import count_points, read_space, serialize_space
from recbole_fair.tuning.sweep_plan import SweepOptions, build_default_space, check_space

# These may differ when a sweep resumes.
_MUTABLE_OPTIONS = {"trials", "early_stopping", *ClusterOptions.model_fields, *RUNTIME_OPTIONS}
_LOCATION_OPTIONS = ("output_dir", "resume")


def sweep(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: FileList = None,
    config_dict: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the contents of sweep.json, with `best` and `output_dir`. See `recbole_fair.sweep`."""
    user_options = read_user_options(model, dataset, config_file_list, config_dict, **options)
    plan_path = Path(str(user_options.get("output_dir"))).expanduser() / SWEEP_PLAN
    is_resuming = is_resume_requested(user_options) and plan_path.is_file()
    stored_plan = StoredPlan.read(plan_path) if is_resuming else StoredPlan({})
    specified = merge([stored_plan.options, user_options])
    command_options, run_options = split_command_options("sweep", specified)
    settings = resolve(run_options)
    sweep_options = SweepOptions.read(settings | command_options)
    space = read_space(sweep_options.space or build_default_space(settings, run_options))
    # As in RecBole, the space overrides a config file. A named option would do nothing.
    for name in space.keys() & options.keys():
        raise InputError(f"{name} is both fixed and in the search space. Keep one.")
    check_space(space, run_options)
    if sweep_options.space and all(dimension.kind == "choice" for dimension in space.values()):
        # As in RecBole's exhaustive search, every point is trained to its end.
        exhaustive = {"trials": count_points(space), "early_stopping": False}
        if specified.get("trials") is None or sweep_options.trials >= exhaustive["trials"]:
            command_options |= {
                name: specified.get(name, value) for name, value in exhaustive.items()
            }
            sweep_options = SweepOptions.read(settings | command_options)
    run_options = {
        name: value for name, value in run_options.items() if name not in _LOCATION_OPTIONS
    }
    plan = anchor_paths(run_options | command_options, settings) | {"model": settings.model}
    plan["space"] = serialize_space(space)
    if is_resuming:
        _check_plan_is_unchanged(plan, stored_plan.options)

    output = OutputDirectory.from_options(
        settings["output_dir"],
        settings["checkpoint_dir"],
        f"sweep-{settings['model']}-{settings['dataset']}",
        resume=is_resuming,
    )
    with output.write_resumable("sweep --resume=true", SWEEP_PLAN) as directory:
        stored_plan.write(directory / SWEEP_PLAN, plan)
        with open_cluster(sweep_options) as allocation:
            from recbole_fair.tuning.worker_startup import preload_worker

            # That worker and this process import torch at the same time.
            preloading = preload_worker(allocation.bundle)
            from recbole_fair.tuning.sweep import SweepRunner

            SweepRunner(
                run_options, space, sweep_options, directory, allocation, stored_plan, preloading
            ).run()
    summary = json.loads((output.path / "sweep.json").read_bytes())
    return summary | {"best": read_result(output.path / "best"), "output_dir": str(output.path)}


def _check_plan_is_unchanged(plan: Values, stored_options: Values) -> None:
    stored_options = anchor_paths(
        stored_options, resolve(split_command_options("sweep", stored_options)[1])
    )
    for name in (plan.keys() | stored_options.keys()) - _MUTABLE_OPTIONS:
        if plan.get(name) != stored_options.get(name):
            raise InputError(
                f"This sweep was started with {name}={stored_options.get(name)}. Leave {name} out "
                "to resume it."
            )
