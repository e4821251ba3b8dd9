"""Describes which groups of items get less exposure than their targets."""

import numpy as np

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.exposure_targets import ExposureTarget, Kind
from recbole_fair.measure.verdicts import Answer
from recbole_fair.measure.wording import format_percents, join_names, join_sentences
from recbole_fair.metrics.exposure import Shortfalls
from recbole_fair.metrics.permutation import ALPHA

_MAX_NAMED_COUNT = 3
_TARGETS: dict[Kind, str] = {
    "interactions": "its share of the interactions",
    "catalogue": "its share of the catalogue",
    "equal": "an equal share",
    "min_exposure": "its share in min_exposure",
}
_BOUNDS = "its share in min_exposure or max_exposure"


def describe_target(attribute: str, target: ExposureTarget, options: MeasuringOptions) -> str:
    fell_back = target.kind == "catalogue" and options.exposure_target == "interactions"
    why = ", since no interactions were given" * fell_back
    return f"The target for each {attribute} group's exposure is {_name_target(target)}{why}."


def _name_target(target: ExposureTarget) -> str:
    return _BOUNDS if len(target.capped_groups) else _TARGETS[target.kind]


def run_shortfall_test(
    shortfalls: Shortfalls,
    attribute: str,
    names: list[str],
    bounds: ExposureTarget,
    options: MeasuringOptions,
) -> Answer:
    """`shortfalls` has the groups `names`, and then the complement of each capped group."""
    shares, targets, null_mean = shortfalls.exposure.shares, shortfalls.targets, shortfalls.floor()
    by_shortfall = np.argsort(shares - targets, kind="stable")
    short = by_shortfall[(shares < targets)[by_shortfall]]
    clear = short[shortfalls.p_of_each()[short] <= ALPHA]
    target, capped = _name_target(bounds), bounds.capped_groups
    verb = "miss" if len(capped) else "get less exposure than"
    miss = f"{verb} their targets"

    def format_shares(index: int) -> tuple[str, str, str]:
        """Return the group's name, share and target."""
        if index < len(names):
            share, bound = format_percents(shares[index], targets[index])
            return names[index], share, bound
        share, bound = format_percents(1 - shares[index], 1 - targets[index])
        return names[capped[index - len(names)]], share, f"at most {bound}"

    def list_shares(groups: np.ndarray) -> str:
        rows = map(format_shares, groups[:_MAX_NAMED_COUNT])
        return join_names([f"'{name}' ({share} against {bound})" for name, share, bound in rows])

    if len(clear) == 1:
        name, share, limit = format_shares(clear[0])
        who = (
            f"Items of {attribute} '{name}' get {share} of the exposure, where the group's target, "
            f"{target}, is {limit}."
        )
    elif len(clear):
        qualifier = ", most of all" if len(clear) > _MAX_NAMED_COUNT else ":"
        who = (
            f"With statistical significance, {min(len(clear), len(names)):,} of the {len(names):,} "
            f"{attribute} groups {miss}{qualifier} {list_shares(clear)}. "
            f"A group's target is {target}."
        )
    else:
        who = (
            f"Taken together, {attribute} groups {miss}, though no single shortfall is "
            f"statistically significant. Furthest short: {list_shares(short)}. A group's target "
            f"is {target}."
        )
    value, null_text = format_percents(shortfalls.value, null_mean)
    in_all = (
        f"The shortfalls add up to {value} of the exposure, against a null mean of {null_text}."
    )
    never = np.count_nonzero(shares[short] == 0)
    unseen = f"{never:,} groups with a target are in none of the {shortfalls.n_users:,} lists."
    finding = join_sentences(
        who,
        in_all if len(short) > 1 else "",
        unseen if never > 1 else "",
        "Exposure is discounted by rank.",
    )
    bound = shortfalls.bound()
    left = f"A shortfall of up to {format_percents(bound)[0]} of the exposure cannot be ruled out."
    nothing = join_sentences(
        f"No {attribute} group was found to {verb} {target}.",
        left if bound else "",
    )
    is_telling = shortfalls.n_users >= options.small_group_size and (
        bound <= targets.sum() / 2 or not targets.any()
    )
    # Where items are in several groups, the targets can add up to more than 1.
    whole = max(targets.sum(), 1)
    together = _compute_cohens_h(
        targets[short].sum() / whole, max(shortfalls.value - null_mean, 0) / whole
    )
    size = np.append(_compute_cohens_h(targets[clear], (targets - shares)[clear]), together).max()
    p = shortfalls.p(options.seed)
    return Answer(p, float(size), finding, nothing if is_telling else "", is_clear=True)


def _compute_cohens_h(target: np.ndarray, lacking: np.ndarray | float) -> np.ndarray:
    """The effect size for shares, Cohen's h. Its 0.2 and 0.5 are comparable to standard
    deviations."""
    due, got = np.clip([target, target - lacking], 0, 1)
    return 2 * (np.arcsin(due**0.5) - np.arcsin(got**0.5))
