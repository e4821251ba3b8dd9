"""Says what changed between two measurements, and states only statistically significant changes."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from recbole_fair.measure.assessment import GroupSizes
from recbole_fair.measure.catalogue import format_metric_label
from recbole_fair.measure.changes import (
    NEGLIGIBLE,
    Change,
    Changes,
    Move,
    compute_disparity,
    has_another_target,
)
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.levelling import AccuracyShift
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.wording import format_amount, format_amounts, format_percent, join_names

_MAX_NAMED_COUNT = 3
_THE_SAME = "Still found, with no clear change"


def describe_changes(
    changes: Changes,
    before: Measurement,
    after: Measurement,
    groups: Mapping[str, GroupSizes],
    told: Collection[MetricKey] = (),
) -> list[str]:
    """One sentence for each kind of change. Metrics in `told` are reported elsewhere."""
    then, now = (
        {v.figure: v.status for v in result.verdicts if v.figure.attribute}
        for result in (before, after)
    )
    kinds: dict[str, list[str]] = {}
    for key in (key for key in now if key not in told):
        if key in then and has_another_target(key, before, after):
            kinds.setdefault("Not comparable, as the target differs", []).append(
                format_metric_label(key)
            )
        elif kind := _classify_change(then.get(key), now[key], changes.figures.get(key)):
            change = None if kind == _THE_SAME else changes.figures.get(key)
            shift = AccuracyShift.from_results(key, before, after, groups)
            if change and change.narrowed and shift and shift.is_levelled_down:
                kind = "Smaller only because the better-served groups got worse"
            kinds.setdefault(kind, []).append(_describe_move(key, before, after, change, groups))
    if gone := [
        format_metric_label(key) + " (found then)" * (then[key] == "found")
        for key in then
        if key not in now
    ]:
        kinds["No longer measured"] = gone
    return [f"{kind}: {'; '.join(keys)}." for kind, keys in kinds.items()]


def describe_accuracy(change: Change) -> str:
    move, name = change.tried[0], format_metric_label(change.key)
    if not change.moves:
        old, new = format_amount(move.before), format_amount(move.after)
        return f"{name} is {new}, against {old}: not a statistically significant difference."
    old, new = format_amounts(move.before, move.after)
    how = "worse" if move.loss > 0 else "better"
    return f"{name} got {format_percent(abs(move.loss))} {how}, from {old} to {new}."


def find_largest_loss(change: Change, sizes: dict[str, int], min_user_count: int) -> Move:
    """The group that lost most, among those of `least` users or more if there are any."""
    defined = [move for move in change.tried if not math.isnan(move.loss)] or change.tried
    large = [move for move in defined if sizes[str(move.key.part)] >= min_user_count]
    return max(large or defined, key=lambda move: move.loss)


def describe_groups(change: Change, worst: Move, groups: GroupSizes) -> Iterator[str]:
    """Names the groups whose accuracy fell, and the worst hit even if that is not significant."""
    name, attribute = format_metric_label(replace(change.key, attribute=None)), change.key.attribute
    losers = sorted((move for move in change.moves if move.loss > 0), key=lambda move: -move.loss)
    if losers:
        named = [
            f"'{groups.get_label(m.key.part)}' by {format_percent(m.loss)} "
            f"({' to '.join(format_amounts(m.before, m.after))})"
            for m in losers
        ]
        group_list = join_names(named, _MAX_NAMED_COUNT)
        yield f"Among {attribute} groups, {name} got worse for {group_list}."
    is_visible = worst.loss > 0 and format_amount(worst.before) != format_amount(worst.after)
    if is_visible and not any(move is worst for move in losers):
        opening = (
            "It appears to worsen most"
            if losers
            else f"Among {attribute} groups, {name} appears to worsen most"
        )
        yield (
            f"{opening} for '{groups.get_label(worst.key.part)}' ({format_amount(worst.before)} to "
            f"{format_amount(worst.after)}), but that is not statistically significant."
        )


def _classify_change(was: str | None, now: str, change: Change | None) -> str:
    if was is None:
        return "Newly measured, and found" if now == "found" else "Newly measured"
    if "found" not in (was, now):
        return ""
    if change is None:
        return "Not comparable, with too few users or a sample of another size"
    if was == now and change.moves and all(_is_negligible(m, change) for m in change.moves):
        return _THE_SAME
    if change.widened and now == "found":
        if was != "found":
            return "Newly found"
        return "Still found, and different" if change.narrowed else "Still found, and larger"
    if change.narrowed and was == "found":
        return {"found": "Still found, but smaller", "not_found": "No longer found"}.get(
            now, "Smaller"
        )
    if was == now:
        return _THE_SAME
    when = "Found now but not then" if now == "found" else "Found then but not now"
    return f"{when}, with no statistically significant change"


def _is_negligible(move: Move, change: Change) -> bool:
    """Whether `move` is small beside the largest of the metric's values that are on its scale."""
    alike = (other for other in change.tried if other.key.dispersion == move.key.dispersion)
    return abs(move.after - move.before) < NEGLIGIBLE * max(abs(other.before) for other in alike)


def _describe_move(
    key: MetricKey,
    before: Measurement,
    after: Measurement,
    change: Change | None,
    groups: Mapping[str, GroupSizes],
) -> str:
    if change is None or not change.moves:
        return format_metric_label(key)
    if (move := change.moves[0]).key.part == key.part:
        return f"{format_metric_label(move.key)}, {describe_disparity(move.key, before, after)}"
    values = f"from {' to '.join(format_amounts(move.before, move.after))}"
    part = format_part(move.key, groups)
    return f"{format_metric_label(key)}, where {part} less all other users went {values}"


def format_part(key: MetricKey, groups: Mapping[str, GroupSizes]) -> str:
    """Return the part of a group's track, with the group's display name. The part is the quoted
    group name, and then the kind of row if there are several."""
    name, _, rows = str(key.part)[1:].rpartition("'")
    return f"'{groups[str(key.attribute)].get_label(name)}'{rows}"


def describe_disparity(key: MetricKey, before: Measurement, after: Measurement) -> str:
    """Return how far the metric `key` is from its null mean, before and after. Raw values would
    mislead, because a mitigation moves the null mean too."""
    then, now = (compute_disparity(key, metrics.figures) for metrics in (before, after))
    old, new = format_amounts(abs(then), abs(now))
    old_side, new_side = ("below" if disparity < 0 else "above" for disparity in (then, now))
    if old_side == new_side:
        return f"from {old} to {new} {new_side} its null mean"
    return f"from {old} {old_side} its null mean to {new} {new_side} it"


def select_worsened(changes: Changes, after: Measurement) -> list[MetricKey]:
    """Return the metrics that are findings in `after`, and grew significantly and by enough to
    matter."""
    return [
        verdict.figure
        for verdict in after.verdicts
        if verdict.status == "found"
        and (change := changes.figures.get(verdict.figure))
        and not change.narrowed
        and not all(_is_negligible(move, change) for move in change.widened)
    ]
