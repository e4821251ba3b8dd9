"""Outcomes on test data: the disparity that a mitigation removed, and the accuracy it lost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from recbole_fair.measure.assessment import GroupSizes
from recbole_fair.measure.catalogue import format_metric_label, get_metric_definition
from recbole_fair.measure.change_sentences import (
    describe_accuracy,
    describe_disparity,
    describe_groups,
    find_largest_loss,
    format_part,
)
from recbole_fair.measure.changes import (
    NEGLIGIBLE,
    Change,
    Changes,
    compute_disparity,
    compute_relative_loss,
)
from recbole_fair.measure.declared.exposure import CONCENTRATION, REACH, WEIGHTED
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.levelling import AccuracyGap, AccuracyShift
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.wording import (
    format_amount,
    format_percent,
    format_percents,
    join_names,
    join_sentences,
)
from recbole_fair.metrics.comparison import Estimate
from recbole_fair.metrics.permutation import ALPHA

Status = Literal[
    "fixed", "reduced", "levelled_down", "unchanged", "worse", "unconfirmed", "nothing_to_fix"
]
# The share of the disparity that must be removed for the status `fixed`.
_FIXED = 0.75
# If the scores' s.d. falls by more than this share, the outcome says that this shrinks gaps.
_FLATTER = 0.2
_UNDEFINED = Estimate(math.nan, math.nan, math.nan)
_LIMITS = {
    "allowance": "the default accuracy budget (see max_accuracy_loss)",
    "budget": "max_accuracy_loss",
    "group_limit": "max_group_loss",
    "cost_exceeds_gain": "the rule that a default may not cost a larger share of accuracy than the "
    "share of the disparity that it removes",
}


@dataclass(frozen=True)
class Outcome:
    figure: MetricKey
    # What was tested: the metric's dispersion between groups if it has one, or else the metric.
    statistic: MetricKey
    status: Status
    # The share of the statistic's disparity above its null mean that is gone.
    removed: Estimate
    # Shares of the base model's accuracy: overall, and in the group that lost most.
    accuracy_loss: float
    worst_group: tuple[str, float] | None
    # A few sentences, and the same followed by the details.
    summary: str
    text: str
    # Whether the gap in accuracy between the best- and the worst-served group grew significantly.
    accuracy_gap_widened: bool | None = None


@dataclass(frozen=True)
class BeforeAndAfter:
    """A method's measurement beside its base model's, from which outcomes are derived."""

    before: Measurement
    after: Measurement
    changes: Changes
    groups: Mapping[str, GroupSizes]
    small_group_size: int
    # Whether the method left the base model as it was.
    is_idle: bool
    # The record of the weight search, as result.json holds it.
    strength: Mapping[str, Any] | None

    def build_outcomes(self, keys: Sequence[MetricKey]) -> list[Outcome]:
        """Return an outcome for each of `keys`. Only the last states the accuracy loss, which they
        share."""
        cost = ""
        if self.changes.accuracy and not self.is_idle:
            cost = describe_accuracy(self.changes.accuracy)
            cost = f"For all {len(keys)} outcomes together, {cost}" if keys[1:] else cost
        return [self._build_outcome(key, cost * (key is keys[-1])) for key in keys]

    def _build_outcome(self, key: MetricKey, cost: str) -> Outcome:
        statistic = self.after.figures.get_tested_key(key)
        removed, accuracy = self._estimate_removed(statistic), self.changes.accuracy
        status, description = self._classify_outcome(key, statistic, removed)
        shift = AccuracyShift.from_results(key, self.before, self.after, self.groups)
        if shift and not self.is_idle:
            if status in ("fixed", "reduced") and shift.is_levelled_down:
                moved = describe_disparity(statistic, self.before, self.after)
                status = "levelled_down"
                description = (
                    "The gap narrowed only because the better-served groups got worse: "
                    f"{format_metric_label(statistic)} went {moved}."
                )
            description = join_sentences(description, shift.describe())
        # Any group of users may pay for a mitigation that is aimed at items.
        payers = [
            (find_largest_loss(by_group, groups.sizes, self.small_group_size), by_group, groups)
            for attribute, by_group in self.changes.groups.items()
            if key.is_about_items or attribute == key.attribute
            for groups in [self.groups[attribute]]
        ]
        worst, group_costs, is_gap_wider = None, [], False
        if payers:
            move, by_group, groups = max(payers, key=lambda payer: payer[0].loss)
            worst = str(move.key.part), move.loss
            group_costs = list(describe_groups(by_group, move, groups))
            gap = AccuracyGap.from_change(by_group, groups, self.small_group_size)
            if gap and not self.is_idle:
                group_costs, is_gap_wider = [*group_costs, gap.describe()], gap.is_wider
        limit = (
            ""
            if status in ("fixed", "levelled_down", "nothing_to_fix")
            else self._describe_limit(key)
        )
        summary = join_sentences(description, cost)
        # A part, such as one classifier, promises less than the whole metric.
        scope = f"That metric is {get_metric_definition(key)[1]}." if key.part else ""
        text = join_sentences(
            summary,
            scope,
            self._describe_largest_shortfall(key),
            self._describe_spread(key),
            self._describe_flattening(key),
            *group_costs,
            limit,
        )
        loss = accuracy.tried[0].loss if accuracy else math.nan
        return Outcome(key, statistic, status, removed, loss, worst, summary, text, is_gap_wider)

    def _estimate_removed(self, key: MetricKey) -> Estimate:
        if key not in self.before.tracks or key not in self.after.tracks:
            return _UNDEFINED
        then, now = (compute_disparity(key, result.figures) for result in (self.before, self.after))
        if not then > 0:
            return _UNDEFINED
        old, new = (result.tracks[key].errors for result in (self.before, self.after))
        count, value = min(len(old), len(new)), 1 - now / then
        # The delta method, which gives an interval even if some resample has no disparity. Below
        # the null mean nothing more is removed, so the base model's error then has no part in it.
        error = np.nanstd(new[:count] - max(now / then, 0) * old[:count]) / then
        return Estimate(value, value - 1.96 * error, value + 1.96 * error)

    def _classify_outcome(
        self, key: MetricKey, statistic: MetricKey, removed: Estimate
    ) -> tuple[Status, str]:
        """Return the status of the metric `key`, and one sentence on it."""
        name, whole = format_metric_label(statistic), replace(key, part=None)
        was, now = (
            next((verdict.status for verdict in result.verdicts if verdict.figure == whole), None)
            for result in (self.before, self.after)
        )
        if was is None or now is None:
            return (
                "unconfirmed",
                f"{name} was not tested, so it is not known if the mitigation worked.",
            )
        change = self.changes.figures.get(key, Change(key, [], []))
        then, left = (
            compute_disparity(statistic, result.figures) for result in (self.before, self.after)
        )
        moved = f"{name} went {describe_disparity(statistic, self.before, self.after)}"
        if self.is_idle:
            side = "below" if left < 0 else "above"
            moved = f"{name} is {format_amount(abs(left))} {side} its null mean"
        if change.widened and left > then and now == "found":
            return "worse", f"The mitigation made the disparity worse: {moved}."
        if was == "not_found" and now != "found":
            # Validation can use every known user, where the test may have only the hidden few.
            if self._was_found_on_validation(key):
                opening = "Validation data showed a disparity, but test data cannot confirm it"
                return "unconfirmed", f"{opening}: {moved}."
            done = "and was left as it was" if self.is_idle else "but was changed all the same"
            opening = f"On test data the base model showed no significant disparity, {done}"
            return "nothing_to_fix", f"{opening}: {moved}."
        if was == "found" and self.is_idle:
            return "unchanged", f"The base model was left as it was: {moved}."
        if was == "found" and removed.high < NEGLIGIBLE:
            return (
                "unchanged",
                f"The mitigation did not lower the disparity by enough to matter: {moved}.",
            )
        if was == "found" and change.narrowed and removed.low > 0:
            value, low, high = map(_format_share, removed)
            share = value if low == high else f"{value} (95% CI {low} to {high})"
            rest = ", which is still significant" * (now == "found")
            status: Status = "fixed" if removed.value >= _FIXED else "reduced"
            if now == "found" and (outlier := self._find_unrepaired_group(key, change)):
                status, rest = "reduced", f", but {outlier} is still apart from all other users"
            return status, f"The mitigation removed {share} of the disparity: {moved}{rest}."
        opening = "Test data cannot tell whether the mitigation changed the disparity"
        if "too_few_users" in (was, now):
            opening = "There are too few users to tell whether the mitigation changed the disparity"
        elif was == "not_found":
            opening = (
                "A disparity is found now and was not before, but the mitigation may not be the "
                "cause"
            )
        return "unconfirmed", f"{opening}: {moved}."

    def _find_unrepaired_group(self, key: MetricKey, change: Change) -> str:
        """Return the quoted name of a group that still differs significantly from all other users,
        by most of its former gap. A size-weighted dispersion can overlook a small one."""
        parts = [move for move in change.tried if move.key.part and move.key != key]
        threshold = ndtri(1 - ALPHA / 2 / max(len(parts), 1))
        for move in parts if parts[1:] else ():
            error = np.nanstd(self.after.tracks[move.key].errors)
            if abs(move.after) > max(threshold * error, abs(move.before) / 2):
                return format_part(move.key, self.groups)
        return ""

    def _was_found_on_validation(self, key: MetricKey) -> bool:
        search_record = self._get_search_record(key)
        return bool(search_record) and not search_record["points"][0].get("at_floor", True)

    def _describe_largest_shortfall(self, key: MetricKey) -> str:
        """Return a sentence on the item group that the base model left furthest below target."""
        if not key.is_about_items or self.is_idle:
            return ""
        then, now = (
            result.exposure.get(str(key.attribute), {}) for result in (self.before, self.after)
        )
        lacks = {
            name: (exposure.target or 0) - (exposure.weighted or 0)
            for name, exposure in then.items()
        }
        if max(lacks.values(), default=0) <= 0:
            return ""
        name = max(lacks, key=lacks.__getitem__)
        share_key = MetricKey(WEIGHTED, key.attribute, name, key.k)
        shares = (side.figures.value(share_key) for side in (self.before, self.after))
        old, new, target = format_percents(*shares, now[name].target or 0)
        return (
            f"Over all users, '{name}' fell shortest: its share of the exposure in the top {key.k} "
            f"went from {old} to {new}, for a target of {target}."
        )

    def _describe_spread(self, key: MetricKey) -> str:
        """Return a sentence on how each quota of the item attribute of `key` is spread."""
        metrics, spreads = self.after.figures, []
        for reach in metrics if key.is_about_items else ():
            if reach == MetricKey(REACH, key.attribute, reach.part, key.k) and metrics.value(reach):
                concentration = metrics.value(replace(reach, name=CONCENTRATION))
                spreads.append(
                    f"'{reach.part}' is in {format_percent(metrics.value(reach))} of the lists, "
                    f"and a tenth of the lists hold {format_percent(concentration)} of its entries"
                )
        return f"In the top {key.k}, {join_names(spreads)}." if spreads else ""

    def _describe_flattening(self, key: MetricKey) -> str:
        then, now = (
            result.figures.value(MetricKey("score_sd")) for result in (self.before, self.after)
        )
        if not (key.name.startswith("delta_") and now < (1 - _FLATTER) * then):
            return ""
        return (
            f"All scores also vary {format_percent(1 - now / then)} less, which shrinks every gap."
        )

    def _get_search_record(self, key: MetricKey) -> Mapping[str, Any]:
        """The record of the weight search. A mitigation for users and items has one for each."""
        search_record = self.strength or {}
        return search_record.get("items", search_record) if key.is_about_items else search_record

    def _describe_limit(self, key: MetricKey) -> str:
        search_record = self._get_search_record(key)
        if not (limit := _LIMITS.get(describe_stop_reason(search_record))):
            return ""
        base, chosen = search_record["points"][0], search_record["points"][search_record["chosen"]]
        fairest = min(
            search_record["points"][search_record["chosen"] + 1 :],
            key=lambda point: point["excess_left"],
        )
        accuracy = MetricKey.parse(search_record["accuracy_key"])[0]
        loss = compute_relative_loss(accuracy, base["accuracy"], fairest["accuracy"])
        where = (
            "By estimate"
            if self.strength and self.strength.get("cost_is_estimated")
            else "On validation data"
        )
        return (
            f"It was stopped by {limit}. {where}, a higher fair_weight removed "
            f"{_format_share(1 - fairest['excess_left'])}, not "
            f"{_format_share(1 - chosen['excess_left'])}, and cost {format_percent(max(loss, 0))} "
            f"of {format_metric_label(accuracy)}."
        )


def describe_stop_reason(search_record: Mapping[str, Any]) -> str:
    """Return `stopped_by`, or "budget" if the user set the accuracy budget."""
    reason = search_record.get("stopped_by", "")
    return "budget" if reason == "allowance" and search_record["goal"] == "budget" else reason


def _format_share(value: float) -> str:
    """A share as a percentage from 0 to 100: going below the null mean removes nothing more."""
    return f"{min(max(value, 0), 1):.0%}" if math.isfinite(value) else ""
