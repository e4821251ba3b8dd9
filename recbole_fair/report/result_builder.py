"""Builds a `Result` from assessments, with the sentences that describe it."""

from collections.abc import Collection, Mapping, Sequence
from copy import replace
from operator import attrgetter
from typing import Any

from recbole_fair.measure.assessment import Assessment
from recbole_fair.measure.change_sentences import describe_changes, select_worsened
from recbole_fair.measure.changes import Changes, compute_shrunk_metrics
from recbole_fair.measure.figures import SHORTFALL, MetricKey
from recbole_fair.measure.main_table import estimate_changes, select_table_keys
from recbole_fair.measure.missing import describe_missing
from recbole_fair.measure.outcomes import BeforeAndAfter
from recbole_fair.measure.result import Result


def build_result(title: str, test: Assessment, requested_metrics: Sequence[str] = ()) -> Result:
    """Return the result of `test`. The main table shows all of `requested_metrics`."""
    return Result(
        title=title,
        task=test.evidence.task,
        groups=test.groups,
        test=test.found,
        baseline=test.baseline,
        findings=list(describe_missing(test.evidence, test.found)),
        requested_metrics=list(requested_metrics),
    )


def compare_with_base(
    result: Result,
    test: Assessment,
    base: Assessment,
    search_record: Mapping[str, Any] | None,
    small_group_size: int,
    untrained_attributes: Collection[str] = (),
) -> Result:
    """Return `result` with its outcomes and its changes from the base model.

    Args:
        result: The result of `test`.
        test: The method's assessment.
        base: The base model's assessment. If the method changed nothing, it is `test` itself.
        strength: The record of the search for `fair_weight`, if there was one.
        small_group_size: The option of that name.
        untrained_attributes: The user attributes that the method was not fitted on. They get no
            outcome.
    """
    before, after, is_unchanged = base.found, result.test, base is test
    user_keys = [k for k in _get_user_target_keys(test) if k.attribute not in untrained_attributes]
    target_keys = [*user_keys, *_get_item_target_keys(test)]
    changes = Changes.from_results(before, after, result.task, target_keys)
    comparison = BeforeAndAfter(
        before, after, changes, result.groups, small_group_size, is_unchanged, search_record
    )
    sentences = []
    if not is_unchanged:
        sentences = describe_changes(changes, before, after, result.groups, target_keys)
    other_changes = ["Compared with the base model:", *sentences] if sentences else []
    table_keys = select_table_keys(
        after.figures, result.task, target_keys, result.requested_metrics
    )
    return replace(
        result,
        before=before,
        shrunk=compute_shrunk_metrics(before.figures, after.figures),
        outcomes=comparison.build_outcomes(target_keys),
        changes=estimate_changes(base, test, table_keys),
        worsened=select_worsened(changes, after),
        other_changes=other_changes,
        findings=[*other_changes, *result.findings],
    )


def format_run_title(settings: Mapping[str, Any]) -> str:
    """Return the title of a run with these `settings`."""
    model, base_model = settings["model"], settings["base_model"]
    name = model if model == base_model else f"{model} on {base_model}"
    return f"{name}, {settings['dataset']}, {settings['task']} task, seed {settings['seed']}"


def _get_user_target_keys(test: Assessment) -> list[MetricKey]:
    """Return the metric that a method minimized for each user attribute, keyed as its verdicts."""
    if (target := test.evidence.aim) is None:
        return []
    verdict_keys, keys = {verdict.figure for verdict in test.found.verdicts}, []
    for attribute in test.groups:
        if target.attribute in (None, attribute.lower()):
            key = replace(target, attribute=attribute, part=None)
            is_hidden = replace(key, hidden=True) in verdict_keys
            key = replace(key, hidden=is_hidden, part=target.part)
            keys += [key, *_find_other_cutoffs(key, verdict_keys)]
    return keys


def _get_item_target_keys(test: Assessment) -> list[MetricKey]:
    verdict_keys = {verdict.figure for verdict in test.found.verdicts}
    item_keys = sorted((key for key in verdict_keys if key.is_about_items), key=attrgetter("k"))
    longest = {key.attribute: key for key in item_keys}
    keys = [longest.get(name, MetricKey(SHORTFALL, name)) for name in test.evidence.aimed_items]
    return [other for key in keys for other in (key, *_find_other_cutoffs(key, verdict_keys))]


def _find_other_cutoffs(key: MetricKey, verdict_keys: Collection[MetricKey]) -> list[MetricKey]:
    """Return those of `verdict_keys` that differ from `key` only in their cutoff."""
    others = (other for other in verdict_keys if other != key == replace(other, k=key.k))
    return sorted(others, key=attrgetter("k"))
