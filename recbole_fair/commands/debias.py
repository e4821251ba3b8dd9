"""`debias`: fit a fairness method on any recommender's vectors."""

import logging
from functools import partial
from typing import Any

from recbole_fair.commands.pipeline import ResultPipeline
from recbole_fair.config.layers import read_user_options, resolve, split_command_options
from recbole_fair.config.registry import IMPORTED, METHODS, resolve_model_name
from recbole_fair.config.schema import Options, key
from recbole_fair.config.settings import Settings
from recbole_fair.errors import InputError
from recbole_fair.metrics.workers import prestart_workers
from recbole_fair.storage.output_directory import OutputDirectory
from recbole_fair.storage.run_files import DEBIAS_DATA, DEBIAS_DATASET

logger = logging.getLogger(__name__)

_REQUIRED_OPTIONS = ("user_vectors", "item_vectors", "interactions")
# Options that would select other data, or another base model.
_FORBIDDEN_OPTIONS = (
    "base_model",
    "dataset",
    "data_path",
    "benchmark_filename",
    "pretrained_run",
    "resume",
)


class DebiasOptions(Options):
    model: str = key("A method that works on frozen vectors, such as KernelFilter or Rebalance.")
    users: Any = key("A table of user_id and the attributes.")
    valid_interactions: Any = key(
        "A table of held-out interactions, on which the method's fair_weight is chosen."
    )


def debias(**options: Any) -> dict[str, Any]:
    """Return the contents of result.json, with `output_dir`. See `recbole_fair.debias`."""
    user_options = read_user_options(**options)
    command_options, run_options = split_command_options("debias", user_options)
    pipeline = ResultPipeline.from_options(command_options, has_base=True)
    for name in _REQUIRED_OPTIONS:
        if command_options[name] is None:
            raise InputError(f"debias needs --{name}=FILE.")
    # Some table options, such as unknown_values, are run options too.
    shared_names = user_options.keys() & Settings.model_fields.keys()
    run_options |= {name: user_options[name] for name in shared_names}
    if not run_options.get("sensitive_attributes"):
        raise InputError(
            "Name the columns of the user table to be fair to: --sensitive_attributes=[NAME]."
        )
    for name in run_options.keys() & _FORBIDDEN_OPTIONS:
        raise InputError(
            f"debias works on the vectors and tables that you give it. Leave {name} out."
        )
    model = resolve_model_name(DebiasOptions.read(command_options).model, "model", METHODS)
    run_options |= {"model": model, "base_model": IMPORTED, "dataset": DEBIAS_DATASET}
    settings = resolve(run_options)
    output = OutputDirectory.from_options(
        settings.output_dir, settings.checkpoint_dir, f"debias-{model}"
    )

    prestart_workers()
    # Imported late, so that invalid options are reported before torch is imported.
    from recbole_fair.serving import debiaser
    from recbole_fair.serving.inputs import SOURCES, Inputs

    debiaser.check_method(model)
    inputs = Inputs(settings | command_options)
    for message in (*inputs.understood, *inputs.notes):
        logger.info(message)
    run_options["data_path"] = output.path / DEBIAS_DATA
    experiment = debiaser.create_experiment(inputs, run_options)
    return pipeline.run(
        output,
        partial(debiaser.fit_and_export, experiment, inputs),
        settings.small_group_size,
        sources=[command_options[name] for name in SOURCES],
    )
