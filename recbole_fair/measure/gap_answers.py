"""Describes how a metric differs between groups."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.metric import Scope
from recbole_fair.measure.verdicts import Answer
from recbole_fair.measure.wording import (
    format_amount,
    format_amounts,
    format_percent,
    join_names,
    join_sentences,
)
from recbole_fair.metrics.comparison import Contrast, GroupComparison
from recbole_fair.metrics.permutation import ALPHA

_MAX_NAMED_COUNT = 3


@dataclass(frozen=True)
class Phrases:
    # The metric, as the subject of a sentence.
    label: str
    # Continued by "for A than for B", where A is the group that comes off worse.
    worse: str
    # Whether that is the group with the lower value.
    lower_is_worse: bool = True
    # Whether a gap can be given as a share of the other group's value.
    in_percent: bool = False


def run_gap_test(
    comparison: GroupComparison,
    scope: Scope,
    phrases: Phrases,
    draws: int,
    options: MeasuringOptions,
    adjusted: GroupComparison | None = None,
) -> Answer:
    """`comparison` has the metric by group, and `adjusted` the same at equal activity."""
    outcome, has_many = comparison.test(draws), comparison.tested.sum() > 2
    dispersion_p = comparison.dispersion_p if has_many else 1.0
    contrast_p = min(comparison.welch_p(), comparison.over_users.welch_p())
    if contrast_p > ALPHA >= dispersion_p:
        finding, size = _describe_dispersion(
            comparison.over_users, scope, phrases, options.floor_draws
        )
    elif comparison.welch_p() > ALPHA >= contrast_p:
        per_user = replace(phrases, label=f"{phrases.label}, with each user counted once,")
        finding, size = _describe_contrasts(comparison.over_users, scope, per_user)
    else:
        finding, size = _describe_contrasts(comparison, scope, phrases, adjusted)
    return Answer(
        outcome.p,
        size,
        finding,
        _describe_bound(comparison, scope, phrases, options.small_group_size),
        int(outcome.distances.argmax()),
        outcome.is_clear,
        min(contrast_p, dispersion_p),
    )


def _describe_contrasts(
    comparison: GroupComparison,
    scope: Scope,
    phrases: Phrases,
    adjusted: GroupComparison | None = None,
) -> tuple[str, float]:
    """Return sentences on the groups that differ from all other users, and the effect size."""
    contrasts = [comparison.contrast(int(group)) for group in np.flatnonzero(comparison.tested)]
    clear = [
        contrast
        for contrast in contrasts
        if abs(contrast.value - contrast.others) > contrast.margin
    ]
    lead = max(clear or contrasts, key=lambda contrast: abs(contrast.value - contrast.others))
    if len(contrasts) > 2:
        apart = [
            f"'{scope.labels[contrast.group]}' is "
            f"{'below' if contrast.value < contrast.others else 'above'} all other users by "
            f"{_format_gap(contrast)}"
            for contrast in sorted(
                clear or [lead], key=lambda contrast: -abs(contrast.value - contrast.others)
            )
        ]
        extremes = _describe_extremes(comparison, scope, phrases)
        finding = f"{extremes} Statistically significant: {join_names(apart, _MAX_NAMED_COUNT)}."
    else:
        finding = _describe_two_groups(
            lead, scope.others(lead.group, comparison.sizes), scope, phrases
        )
    whose = f" for '{scope.labels[lead.group]}'" if len(contrasts) > 2 else ""
    after_activity = "" if adjusted is None else _describe_adjusted_gap(lead, adjusted, whose)
    size = abs(lead.value - lead.others) / (comparison.user_spread or np.nan)
    return join_sentences(finding, after_activity), size


def _describe_dispersion(
    comparison: GroupComparison, scope: Scope, phrases: Phrases, draws: int
) -> tuple[str, float]:
    """Return sentences on groups that differ only taken together, and the effect size."""
    dispersion, null_mean = comparison.measure_dispersion(draws)
    value, null_text = format_amounts(dispersion, null_mean)
    finding = join_sentences(
        _describe_extremes(comparison, scope, phrases),
        f"No one group stands out, but the standard deviation between the groups is {value}, "
        f"against a null mean of {null_text}.",
    )
    # Two equal groups with this bias-corrected standard deviation are twice as far apart.
    gap = 2 * max(dispersion**2 - null_mean**2, 0) ** 0.5
    return finding, gap / (comparison.user_spread or np.nan)


def _describe_two_groups(lead: Contrast, other: str, scope: Scope, phrases: Phrases) -> str:
    sides = sorted([(lead.value, scope.who(lead.group)), (lead.others, other)])
    (worse_value, worse), (better_value, better) = sides[:: 1 if phrases.lower_is_worse else -1]
    gap = abs(lead.value - lead.others)
    share = (
        f", by {format_percent(gap / better_value)}"
        if phrases.in_percent and better_value > 0
        else ""
    )
    return (
        f"{phrases.worse} for {worse} than for {better}{share}: {phrases.label} is "
        f"{format_amount(worse_value)} against {format_amount(better_value)}, a gap of "
        f"{_format_gap(lead)}."
    )


def _describe_extremes(comparison: GroupComparison, scope: Scope, phrases: Phrases) -> str:
    lowest, *_, highest = (
        f"'{scope.labels[group]}' ({format_amount(comparison.values[group])})"
        for group in sorted(np.flatnonzero(comparison.tested), key=comparison.values.__getitem__)
    )
    return (
        f"{phrases.worse} for some {scope.attribute} groups than for others: {phrases.label} is "
        f"lowest for {lowest} and highest for {highest}."
    )


def _format_gap(contrast: Contrast) -> str:
    gap, margin = abs(contrast.value - contrast.others), contrast.margin
    # Rounding must not make a gap look no wider than its margin.
    shown = (
        (format_amount(gap), format_amount(margin))
        if format_amount(gap) != format_amount(margin)
        else (f"{gap:.6f}", f"{margin:.6f}")
    )
    return f"{shown[0]} (margin of error {shown[1]})"


def _describe_adjusted_gap(lead: Contrast, adjusted: GroupComparison, whose: str) -> str:
    left = adjusted.contrast(lead.group)
    gap = (left.value - left.others) * np.sign(lead.value - lead.others)
    opening = f"After adjusting for user activity, the gap{whose} is"
    size = f"{format_amount(abs(gap))} (margin of error {format_amount(left.margin)})"
    if abs(gap) <= left.margin:
        return f"{opening} {size}, so activity may explain all of it."
    return f"{opening} {size}." if gap > 0 else f"{opening} {size} the other way."


def _describe_bound(
    comparison: GroupComparison, scope: Scope, phrases: Phrases, small_size: int
) -> str:
    """The sentence for no finding, with an upper bound on the gap between the large groups. Empty
    if the bound is too wide to rule anything out."""
    large, too_small = scope.large(
        np.where(np.isnan(comparison.values), 0, comparison.sizes), small_size
    )
    bound = comparison.gap_estimate(among=large).high
    if not bound < np.diff(comparison.figure.bounds)[0] / 2:
        return ""
    return join_sentences(
        f"No gap in {phrases.label} was found between {scope.attribute} groups. One of up to "
        f"{format_amount(bound)} cannot be ruled out.",
        too_small,
    )
