"""Pairs of a user and an item."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class UserItems(NamedTuple):
    """User and item indices, in arrays that broadcast against each other."""

    users: np.ndarray
    items: np.ndarray

    @property
    def keys(self) -> np.ndarray:
        """One integer for each pair."""
        return self.users.astype(np.int64) << 32 | self.items


def is_among_pairs(
    users: np.ndarray, items: np.ndarray, other_users: np.ndarray, other_items: np.ndarray
) -> NDArray[np.bool_]:
    """Return whether each (`users`, `items`) pair is an (`other_users`, `other_items`) pair."""
    return pd.Index(users << 32 | items).isin(other_users << 32 | other_items)
