"""`audit`: measure any recommender from its exports."""

import gc
import logging
from collections.abc import Mapping
from copy import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from recbole_fair.commands.pipeline import ResultPipeline
from recbole_fair.config.data_keys import GroupOptions
from recbole_fair.config.layers import read_user_options, resolve_command_options
from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.config.schema import Values, key
from recbole_fair.errors import InputError
from recbole_fair.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    from recbole_fair.measure.result import Result

logger = logging.getLogger(__name__)

_SOURCES = (
    *("users", "items", "scores", "recommendations", "candidates", "user_vectors", "item_vectors"),
    *("interactions", "test_interactions"),
)
_LOG_OPTIONS = ("request_column", "arm_column", "propensity_column")
# The commands in the advice read no logs, so they do not repeat the options that describe one.
_LOG_READING_OPTIONS = (
    *("candidates", "keep_rows", "label_column", "positive_values"),
    *("rank_column", "score_column"),
)


class AuditOptions(GroupOptions, MeasuringOptions):
    users: Any = key("A table of user_id and the attributes; optionally attribute_hidden.")
    items: Any = key("A table of item_id and the item_attributes.")
    scores: Any = key("A table of user_id and score; optionally item_id and target.")
    recommendations: Any = key("A table of user_id, item_id and rank, or of a list for each user.")
    candidates: Any = key(
        "A table of user_id, item_id and score: the items that a ranker scored for each user."
    )
    request_column: str | None = key(
        "In a log with several lists for each user: the column that identifies each request."
    )
    arm_column: str | None = key(
        "In a log: the column of A/B arms, whose clicks are compared overall and for each group."
    )
    propensity_column: str | None = key(
        "In a log: the column with the probability that each item was examined, for "
        "inverse-propensity weighting of the clicks."
    )
    sample_rows: PositiveInt | None = key(
        "If a table of candidates, lists or scores has more rows than this, a sample of users is "
        "measured. In a log, exposure is measured on a sample of requests."
    )
    user_vectors: Any = key("A table of user_id and vector.")
    item_vectors: Any = key("A table of item_id and vector.")
    interactions: Any = key("A table of the interactions that the recommender was trained on.")
    test_interactions: Any = key(
        "A table of held-out interactions, against which the lists' accuracy is measured."
    )
    fail_if: Any = key('Conditions for exit status 3, such as "moderate, ndcg@10<0.98*previous".')
    n_items: PositiveInt | None = key("The number of items in the catalogue, for coverage.")
    previous: str | None = key("An earlier audit's or run's directory, to show what changed.")
    checkpoint_dir: str = key("The parent of new audit directories.")
    output_dir: str | None = key(
        "The audit's directory. By default, a new one under checkpoint_dir."
    )


def resolve_audit_options(options: Mapping[str, Any]) -> Values:
    """Return the user-specified `options` merged over the defaults of `audit`."""
    shared = [*GroupOptions.model_fields, *MeasuringOptions.model_fields]
    shared += ["encoding", "max_rows", "checkpoint_dir", "output_dir"]
    return resolve_command_options("audit", shared, options)


def audit(**options: Any) -> dict[str, Any]:
    """Return the contents of result.json, with `output_dir`. See `recbole_fair.audit`."""
    user_options = read_user_options(**options)
    settings = resolve_audit_options(user_options)
    audit_options = AuditOptions.read(settings)
    settings |= dict(audit_options)
    pipeline = ResultPipeline.from_options(settings, has_base=False)
    _check_sources(settings)
    output = OutputDirectory.from_options(
        audit_options.output_dir, audit_options.checkpoint_dir, "audit"
    )
    user_options = {name: value for name, value in user_options.items() if value is not None}
    compute_result = partial(_compute_result, settings, user_options)
    return pipeline.run(output, compute_result, settings["small_group_size"], stage_name="audit")


def _check_sources(settings: Values) -> None:
    """Raise `InputError` unless `settings` specify groups and something to measure."""
    attributes, has_users = settings["sensitive_attributes"], settings["users"] is not None
    if not (attributes or has_users or settings["item_attributes"]):
        raise InputError(
            "Give groups of users, as --users=FILE --sensitive_attributes=[NAME]; or groups of "
            "items, as --items=FILE --item_attributes=[NAME]; or both."
        )
    if has_users != bool(attributes) and attributes != ["activity"]:
        raise InputError(
            "Give --users=FILE, and its columns to check as --sensitive_attributes=[NAME]."
        )
    source_names = {name for name in _SOURCES if settings[name] is not None}
    if not (
        source_names & {"scores", "recommendations", "candidates", "user_vectors"}
        or source_names >= {"item_vectors", "interactions"}
    ):
        raise InputError(
            "Give something to audit: --scores, --recommendations, --candidates, --user_vectors, "
            "or --item_vectors with --interactions."
        )
    for name in filter(settings.get, _LOG_OPTIONS):
        if source_names.isdisjoint(("recommendations", "candidates")):
            raise InputError(f"{name} names a column of a log. Pass it as --recommendations=FILE.")
    if settings["arm_column"] and "arm" in [
        *(attributes or []),
        *(settings["item_attributes"] or []),
    ]:
        raise InputError(
            "With arm_column, the result has the arms under the name 'arm'. Leave the attribute "
            "'arm' out, or rename its column."
        )


def _compute_result(settings: Values, user_options: Values, directory: Path) -> Result:
    """Read and measure the sources in `settings`, and write the tables to `directory`."""
    # Imported late, so that invalid options are reported at once.
    from recbole_fair.io.export_reader import read_exports
    from recbole_fair.io.log_reader import LogReader
    from recbole_fair.io.sampling import Sample, sample_tables
    from recbole_fair.measure.from_exports import (
        assess_exports,
        describe_log,
        describe_missing_inputs,
    )
    from recbole_fair.report.result_builder import build_result
    from recbole_fair.runs.resamples import write_tracks
    from recbole_fair.runs.tables import write_exposure, write_per_user

    sources = {name: settings[name] for name in _SOURCES if settings[name] is not None}
    if any(map(settings.get, _LOG_OPTIONS)):
        name = "recommendations" if "recommendations" in sources else "candidates"
        sample, log_reader = Sample(sources), LogReader(sources[name], name, settings, directory)
        user_options = {k: v for k, v in user_options.items() if k not in _LOG_READING_OPTIONS}
    else:
        sample, log_reader = sample_tables(sources, settings), None
    exports = read_exports(
        sample.sources, settings, sample.user_weights, sample.item_counts, log_reader
    )
    for message in (*exports.understood, *exports.notes):
        logger.info(message)
    assessment = assess_exports(exports, settings, user_options)
    assessment.found.notes[:0] = exports.notes
    if log_reader:
        # Reference cycles hold the metrics' cached arrays: 200 MB for a million users.
        gc.collect()
    write_per_user(directory, assessment, exports.user_ids, exports.user_map.to_arrow().type)
    write_exposure(directory, assessment.found)
    write_tracks(directory, assessment.found.tracks)
    attributes = [*assessment.groups, *assessment.found.exposure]
    result = build_result(f"Audit for {', '.join(attributes)}", assessment)
    return replace(
        result,
        findings=[
            *exports.caveats,
            *result.findings,
            *sample.notes,
            *describe_log(assessment.evidence),
        ],
        understood=exports.understood,
        not_measured=describe_missing_inputs(assessment.evidence, MeasuringOptions.read(settings)),
        details={"seed": settings["seed"]},
    )
