"""`rerank`: post-process the lists of any ranker, from its table of candidates."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_fair.commands.pipeline import ResultPipeline
from recbole_fair.config.data_keys import GroupOptions
from recbole_fair.config.layers import resolve_command_options
from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.config.schema import AnyNumberOf, Fraction, Share, Values, key
from recbole_fair.config.training_keys import Balance, FairWeight
from recbole_fair.errors import InputError
from recbole_fair.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    from recbole_fair.measure.result import Result

logger = logging.getLogger(__name__)

_SOURCES = (
    "candidates",
    "users",
    "items",
    "interactions",
    "valid_interactions",
    "test_interactions",
)
_RUN_OPTIONS = (
    *GroupOptions.model_fields,
    *MeasuringOptions.model_fields,
    *("encoding", "max_rows", "checkpoint_dir", "output_dir", "show_progress"),
    *("max_accuracy_loss", "max_group_loss"),
)


class RerankOptions(GroupOptions, MeasuringOptions):
    valid_interactions: Any = key(
        "A table of held-out interactions, on which fair_weight is chosen. Without it, the loss of "
        "accuracy is estimated from the ranks."
    )
    balance: Balance | None = key(
        "Whose groups the lists are balanced for: users, items or both. By default, whichever "
        "have attributes."
    )
    fair_weight: FairWeight = key(
        "The fairness weight, or auto. For item groups it is the share of the way to their "
        "targets, and 1 or more is the whole way."
    )
    max_accuracy_loss: Share | None = key(
        "The accuracy budget: the share of NDCG that may be lost. By default, half of the ranker's "
        "lead over ordering the same candidates by popularity, and at least 1%."
    )
    max_group_loss: Fraction = key("The share of its NDCG that any one group of users may lose.")
    use_known_groups: bool = key(
        "Uses a user's true group where it is known, instead of a predicted one."
    )
    hidden_attribute_ratio: Share = key(
        "The share of users who are kept out of the fit, to test the re-ranker on."
    )
    metrics: AnyNumberOf[str] = key(
        "Metrics to add to the default ones for lists, such as List_Probe."
    )
    checkpoint_dir: str = key("The parent in which new output directories are created.")
    output_dir: str | None = key("The output directory. By default, a new one in checkpoint_dir.")


def rerank(**options: Any) -> dict[str, Any]:
    """Run the command with the user's `options`, and return its result."""
    settings = resolve_command_options("rerank", _RUN_OPTIONS, options)
    rerank_options = RerankOptions.read(settings)
    settings |= dict(rerank_options)
    _check_options(settings)
    pipeline = ResultPipeline.from_options(settings, has_base=True)
    output = OutputDirectory.from_options(
        rerank_options.output_dir, rerank_options.checkpoint_dir, "rerank"
    )
    return pipeline.run(
        output,
        partial(_compute_result, settings, pipeline),
        settings["small_group_size"],
        sources=[settings[name] for name in _SOURCES],
        stage_name="rerank",
    )


def _check_options(settings: Values) -> None:
    if settings["candidates"] is None:
        raise InputError("rerank needs --candidates=FILE: a table of user_id, item_id and score.")
    attributes = settings["sensitive_attributes"]
    if attributes and settings["users"] is None and attributes != ["activity"]:
        raise InputError(
            "sensitive_attributes names columns of a table of users. Add --users=FILE."
        )
    missing_options = {}
    if not attributes:
        missing_options["users"] = "--users=FILE with --sensitive_attributes=[NAME]"
    if not settings["item_attributes"]:
        missing_options["items"] = "--items=FILE with --item_attributes=[NAME]"
    if len(missing_options) == 2:
        alternatives = ", or ".join(missing_options.values())
        raise InputError(f"Say whom to be fair to: {alternatives}, or both.")
    for side, required_options in missing_options.items():
        if settings["balance"] in (side, "both"):
            raise InputError(f"balance={settings['balance']} needs {required_options}.")
    if settings["max_accuracy_loss"] is not None and settings["fair_weight"] != "auto":
        raise InputError("max_accuracy_loss chooses fair_weight. Leave one of the two out.")


def _compute_result(settings: Values, pipeline: ResultPipeline, directory: Path) -> Result:
    # These imports are slow, so they come after the validation of the options.
    from recbole_fair.io.export_reader import read_exports
    from recbole_fair.io.sampling import sample_tables
    from recbole_fair.serving.rerank_run import RerankRun
    from recbole_fair.serving.rerank_task import RerankTask

    sample = sample_tables({name: settings[name] for name in _SOURCES}, settings)
    exports = read_exports(sample.sources, settings, sample.user_weights, sample.item_counts)
    for sentence in (*exports.understood, *exports.notes):
        logger.info(sentence)
    task = RerankTask(exports, settings)
    for sentence in task.score_notes:
        logger.info(sentence)
    return RerankRun(sample, task).write(
        directory, pipeline.provenance, pipeline.gate.reads_verdicts
    )
