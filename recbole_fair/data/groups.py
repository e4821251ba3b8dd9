"""Groups of users, and the names of the attributes that define them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recbole_fair.errors import InputError

CROSS = "*"
UNKNOWN = -1
# An attribute that needs no column: how many training rows a user has.
ACTIVITY = "activity"


@dataclass(frozen=True)
class Groups:
    """One attribute. `codes[user]` indexes `names`, or is -1 where the group is not known."""

    names: list[str]
    codes: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))

    @property
    def labels(self) -> np.ndarray:
        return np.array([*self.names, None], dtype=object)[self.codes]

    def among(self, users: np.ndarray) -> Groups:
        """The groups of the users in this mask. Others become unknown, and empty groups are
        dropped."""
        return Groups(self.names, np.where(users, self.codes, UNKNOWN)).drop_empty()

    def drop_empty(self) -> Groups:
        """Return these groups without the names that have no member."""
        has_members = self.sizes > 0
        names = [name for name, is_kept in zip(self.names, has_members, strict=True) if is_kept]
        return Groups(names, np.append(np.cumsum(has_members) - 1, UNKNOWN)[self.codes])

    def drop_small(self, min_size: int) -> Groups:
        """Return these groups with the members of those under `min_size` users as unknown, unless
        fewer than two groups would remain."""
        is_large = self.sizes >= min_size
        return self.among(is_large[self.codes]) if is_large.sum() > 1 else self


def split_attribute(attribute: str, available: Collection[str] = ()) -> list[str]:
    """Return the columns that `attribute` crosses. A star in an `available` name crosses none."""
    if attribute.casefold() in {column.casefold() for column in available}:
        return [attribute]
    return [column.strip() for column in attribute.split(CROSS)]


def format_group_names(
    attribute: str, names: Sequence[str], group_labels: Mapping[str, Mapping[str, str]] | None
) -> list[str]:
    """Return the display name of each of an attribute's group `names`. `group_labels` maps a column
    and a value to a label, in any letter case. A crossed group is labelled column by column."""
    by_column = {
        column.casefold(): {value.casefold(): label for value, label in labels.items()}
        for column, labels in (group_labels or {}).items()
    }
    tables = [
        by_column.get(column.casefold(), {}) for column in split_attribute(attribute, by_column)
    ]
    return [
        CROSS.join(
            table.get(value.casefold(), value)
            for table, value in zip(tables, name.split(CROSS, len(tables) - 1), strict=False)
        )
        for name in names
    ]


def get_attribute_columns(attributes: Sequence[str], available: Collection[str]) -> list[str]:
    """Return the columns that `attributes` need. `activity` needs one only if it is `available`."""
    has_activity = ACTIVITY in {column.casefold() for column in available}
    names = dict.fromkeys(
        name for attribute in attributes for name in split_attribute(attribute, available)
    )
    return [name for name in names if name != ACTIVITY or has_activity]


def get_attribute_names(
    sensitive_attributes: Sequence[str] | None, shift_distributions: Mapping[str, Any] | None
) -> list[str]:
    """Return `sensitive_attributes`, and the attributes that their shifts are conditioned on."""
    names = list(sensitive_attributes or [])
    for attribute in sensitive_attributes or []:
        stated = ((shift_distributions or {}).get(attribute) or {}).values()
        names += [
            str(distribution["given"])
            for distribution in stated
            if "by_group" in distribution and "given" in distribution
        ]
    return list(dict.fromkeys(names))


def count_user_rows(row_users: np.ndarray, user_count: int) -> np.ndarray:
    """Return each user's count in `row_users`, which holds RecBole's user indices.

    Shape (user_count,). The padding user's count is NaN, so that it belongs to no group.
    """
    return np.append(np.nan, np.bincount(row_users, minlength=user_count)[1:])


def get_item_names(ids: np.ndarray | pd.Index, titles: pd.Series | None) -> np.ndarray:
    """Return the title of each of `ids`, or the id itself if `titles` has none."""
    names = pd.Series(np.asarray(ids, dtype=object), dtype=object)
    if titles is None:
        return names.to_numpy(object)
    item_titles = names.map(titles)
    return np.where(item_titles.isna(), names, item_titles.astype(object))


def check_groups(attribute: str, groups: Groups, max_groups: int) -> None:
    if len(groups.names) < 2:
        description = f"only one group ('{groups.names[0]}')" if groups.names else "no known value"
        raise InputError(
            f"The attribute '{attribute}' has {description} among the users with interactions, and "
            "fairness compares two or more. Choose other sensitive_attributes, or check that the "
            "user ids match between the files."
        )
    if len(groups.names) > max_groups:
        raise InputError(
            f"The attribute '{attribute}' has {len(groups.names):,} groups; the limit is "
            f"{max_groups} (max_groups). Bin it, such as "
            f"--attribute_bins='{{{split_attribute(attribute)[-1]}: [25, 35, 50]}}', "
            "or choose a coarser one."
        )
