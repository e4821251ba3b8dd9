"""What changed since an earlier audit or run."""

from copy import replace

from recbole_fair.errors import InputError
from recbole_fair.measure.change_sentences import (
    describe_accuracy,
    describe_changes,
    describe_groups,
    find_largest_loss,
)
from recbole_fair.measure.changes import Changes
from recbole_fair.measure.result import Result


def compare_with_previous(earlier: Result, result: Result, small_group_size: int) -> Result:
    before, after = earlier.test, result.test
    if earlier.audit_verdicts:
        # The outcomes of `rerank` rest on its hidden users, who are not those of a later table.
        before = replace(before, verdicts=earlier.audit_verdicts)
    if result.audit_verdicts:
        after = replace(after, verdicts=result.audit_verdicts)
    if not before.figures.keys() & after.figures.keys():
        raise InputError("previous has no metric in common with this report. Check its directory.")
    changes = Changes.from_results(before, after, result.task)
    descriptions = [describe_accuracy(changes.accuracy)] if changes.accuracy else []
    for attribute, change in changes.groups.items():
        groups = result.groups[attribute]
        descriptions += describe_groups(
            change, find_largest_loss(change, groups.sizes, small_group_size), groups
        )
    descriptions += describe_changes(changes, before, after, result.groups)
    if not before.tracks:
        descriptions = [
            "It holds no resamples, so no change could be tested. Its metrics are in the table."
        ]
    opening = (
        "Compared with the previous report"
        if descriptions
        else "No verdict has changed since the previous report"
    )
    lines = [f"{opening}:", *descriptions] if descriptions else [f"{opening}."]
    return replace(result, previous=before.figures, findings=[*result.findings, *lines])
