"""Simulates wrongly recorded user attributes."""

import numpy as np
from numpy.typing import NDArray

from recbole_fair.data.groups import CROSS, UNKNOWN, Groups, split_attribute
from recbole_fair.data.splits import draw_stable_permutation


def draw_noisy_users(user_count: int, ratio: float, seed: int) -> NDArray[np.bool_]:
    """Return a mask of the share `ratio` of the users. Shape (user_count,); index 0 is padding.

    Under one `seed`, the users of a lower `ratio` are a subset of those of a higher one.
    """
    if not ratio:
        return np.zeros(user_count, dtype=bool)
    ranks = draw_stable_permutation(user_count - 1, seed, "noisy users")
    return np.append(False, ranks < round(ratio * (user_count - 1)))


def corrupt_groups(
    attribute: str, groups: Groups, is_noisy: NDArray[np.bool_], seed: int
) -> Groups:
    """Return `groups` with each user in `is_noisy` moved to another group, drawn uniformly.

    An unknown group stays unknown. A crossed `attribute` is corrupted column by column, so that
    `gender*age` cannot reveal what `gender` conceals. A combination that is not among
    `groups.names` is unknown.
    """
    users = np.flatnonzero(is_noisy & (groups.codes != UNKNOWN))
    if not len(users):
        return groups
    columns = split_attribute(attribute)
    values_by_group = [name.split(CROSS, len(columns) - 1) for name in groups.names]
    wrong_columns = []
    for column, values in zip(columns, zip(*values_by_group, strict=False), strict=False):
        distinct, value_codes = np.unique(values, return_inverse=True)
        draws = draw_stable_permutation(len(is_noisy), seed, f"wrong {column.casefold()}")[users]
        offsets = 1 + draws % max(len(distinct) - 1, 1)
        wrong_columns.append(distinct[(value_codes[groups.codes[users]] + offsets) % len(distinct)])
    code_by_name = {name: code for code, name in enumerate(groups.names)}
    codes = groups.codes.copy()
    codes[users] = [
        code_by_name.get(CROSS.join(values), UNKNOWN) for values in zip(*wrong_columns, strict=True)
    ]
    return Groups(groups.names, codes).drop_empty()
