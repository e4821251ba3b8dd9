"""The share of exposure that each group of items should get.

Shares are of the total exposure. An item in several groups counts in full for each, and an item in
none counts only in the total. So one attribute's shares need not add up to 1.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import sparse

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.errors import InputError, suggest
from recbole_fair.measure.evidence import Catalogue, Evidence, ItemGroups, TrainingRows
from recbole_fair.measure.wording import format_percents

Kind = Literal["interactions", "catalogue", "equal", "min_exposure"]
_ROUNDING = 1e-6
_FIELDS_BY_OPTION = {
    "min_exposure": "shares",
    "max_exposure": "max_shares",
    "min_per_list": "min_counts",
}


@dataclass(frozen=True)
class ExposureTarget:
    """The targets of one attribute. Each array has the shape (group_count,).

    Attributes:
        shares: The shares that the groups should get at least.
        kind: Their source. `min_exposure` stands for any user-specified bounds.
        max_shares: The shares from `max_exposure`, and 1 for other groups.
        min_counts: The counts from `min_per_list`, and 0 for other groups.
    """

    shares: np.ndarray
    kind: Kind
    max_shares: np.ndarray
    min_counts: np.ndarray

    @classmethod
    def from_shares(cls, shares: np.ndarray, kind: Kind) -> Self:
        return cls(shares, kind, np.ones(len(shares)), np.zeros(len(shares), int))

    @property
    def is_stated(self) -> bool:
        """Whether the user specified bounds. A group may then get any share between its own."""
        return self.kind == "min_exposure"

    @property
    def capped_groups(self) -> np.ndarray:
        return np.flatnonzero(self.max_shares < 1)


def build_membership_matrix(groups: ItemGroups, n_items: int) -> sparse.csr_matrix:
    """Items by groups, with a 1 for each group that an item is in. `n_items` counts item 0, the
    empty position, as `len(catalogue.names)` does."""
    ones = np.ones(len(groups.items))
    shape = n_items, len(groups.names)
    return sparse.csr_matrix((ones, (groups.items, groups.codes)), shape).sign()


def compute_exposure_targets(
    evidence: Evidence, options: MeasuringOptions
) -> dict[str, ExposureTarget]:
    """The targets of each item attribute. Without interactions, catalogue shares are used."""
    catalogue, history, targets = evidence.catalogue, evidence.history, {}
    stated = read_stated_targets(catalogue, options)
    for attribute, groups in catalogue.groups.items():
        members = build_membership_matrix(groups, len(catalogue.names))
        if attribute in stated:
            target = stated[attribute]
        elif options.exposure_target == "equal":
            target = ExposureTarget.from_shares(_compute_equal_shares(members, catalogue), "equal")
        elif options.exposure_target == "interactions" and history and len(history.items):
            shares = compute_interaction_shares(history, members)
            target = ExposureTarget.from_shares(shares, "interactions")
        else:
            target = ExposureTarget.from_shares(
                compute_catalogue_shares(members, catalogue), "catalogue"
            )
        targets[attribute] = target
    return targets


def compute_group_shares(
    items: np.ndarray, members: sparse.csr_matrix, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return each group's share of `items`, which are list entries or interactions. `weights` has
    the shape of `items`."""
    counts = np.bincount(items, weights, members.shape[0])
    return counts @ members / max(counts[1:].sum(), 1)


def compute_interaction_shares(history: TrainingRows, members: sparse.csr_matrix) -> np.ndarray:
    """Return each item group's share of all interactions, even if `history` is a sample."""
    if history.item_counts is None:
        return compute_group_shares(history.items, members)
    return compute_group_shares(np.arange(members.shape[0]), members, history.item_counts)


def compute_catalogue_shares(members: sparse.csr_matrix, catalogue: Catalogue) -> np.ndarray:
    return members.getnnz(axis=0) / _count_catalogue_items(catalogue)


def read_stated_targets(
    catalogue: Catalogue, options: MeasuringOptions
) -> dict[str, ExposureTarget]:
    """Return the bounds in `options` by attribute. Raise `InputError` if they are infeasible."""
    targets: dict[str, ExposureTarget] = {}
    for option, field in _FIELDS_BY_OPTION.items():
        for name, values in (getattr(options, option) or {}).items():
            if not catalogue.groups:
                raise InputError(
                    f"{option} names '{name}', but no item attribute was given. Add "
                    f"--item_attributes=[{name}], and a table of items that has that column."
                )
            attributes = list(catalogue.groups)
            attribute = attributes[
                _find_name(name, attributes, option, "among the item_attributes")
            ]
            names = catalogue.groups[attribute].names
            empty = ExposureTarget.from_shares(np.zeros(len(names)), "min_exposure")
            array = getattr(targets.setdefault(attribute, empty), field)
            for group, value in values.items():
                array[_find_name(group, names, option, f"a group of {attribute}")] = value
    for attribute, target in targets.items():
        _check_feasibility(target, attribute, catalogue, max(options.topk))
    return targets


def _check_feasibility(
    target: ExposureTarget, attribute: str, catalogue: Catalogue, k: int
) -> None:
    groups, shares = catalogue.groups[attribute], target.shares
    members = build_membership_matrix(groups, len(catalogue.names))
    if shares.sum() > 1 and (needed := _compute_required_exposure(members, shares)) > 1 + _ROUNDING:
        raise InputError(
            f"The shares in min_exposure for {attribute} cannot all hold: together they need "
            f"{format_percents(needed, 1)[0]} of all exposure. Lower them."
        )
    if (is_inverted := shares > target.max_shares).any():
        name = groups.names[is_inverted.argmax()]
        raise InputError(f"min_exposure is above max_exposure for {attribute} '{name}'.")
    group_counts = members.getnnz(axis=1)[1:]
    if group_counts.all() and target.max_shares.sum() < 1 - _ROUNDING:
        raise InputError(
            f"The shares in max_exposure for {attribute} cannot all hold: every item is in one of "
            f"its groups, and they add up to {format_percents(target.max_shares.sum(), 1)[0]}. "
            "Raise them."
        )
    counts = target.min_counts
    if (count := counts.sum() if group_counts.max() <= 1 else counts.max()) > k:
        raise InputError(
            f"min_per_list needs {count} items for {attribute}, and a list has {k}. Lower it, or "
            "raise topk."
        )


def _find_name(name: str, known: list[str], option: str, description: str) -> int:
    """Return the index of `name` in `known`. Letter case is ignored if only one name then fits."""
    if name in known:
        return known.index(name)
    matches = [index for index, other in enumerate(known) if other.casefold() == name.casefold()]
    if len(matches) != 1:
        raise InputError(
            f"{option} names '{name}', which is not {description}. {suggest(name, known)}"
        )
    return matches[0]


def _compute_equal_shares(members: sparse.csr_matrix, catalogue: Catalogue) -> np.ndarray:
    """One share for all groups: their mean share of the catalogue, or less if they cannot all have
    that at once. Items in no group keep their share of the catalogue."""
    if not members.nnz:
        return np.zeros(members.shape[1])
    shares = np.full(members.shape[1], compute_catalogue_shares(members, catalogue).mean())
    available = np.count_nonzero(members.getnnz(axis=1)) / _count_catalogue_items(catalogue)
    return shares * min(available / _compute_required_exposure(members, shares), 1)


def _compute_required_exposure(members: sparse.csr_matrix, shares: np.ndarray) -> float:
    """The least share of all exposure that gives every group its share."""
    members = members[:, shares > 0]
    if members.getnnz(axis=1).max() < 2:
        return float(shares.sum())
    # Imported here because it is slow to import and rarely needed.
    from scipy.optimize import linprog

    # Items that are in the same groups are interchangeable, so one variable stands for them.
    fingerprints = members @ np.random.default_rng(0).random(members.shape[1])
    members = members[np.unique(fingerprints, return_index=True)[1]]
    # The solver's tolerance is absolute, so the shares are scaled up.
    target_shares = shares[shares > 0] / shares.max()
    solved = linprog(np.ones(members.shape[0]), -members.T, -target_shares, method="highs-ipm")
    return float(solved.fun * shares.max())


def _count_catalogue_items(catalogue: Catalogue) -> int:
    return max(catalogue.size or 0, len(catalogue.names) - 1)
