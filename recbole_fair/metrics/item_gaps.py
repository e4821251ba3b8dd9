"""Gaps between groups on the same item, averaged over the items that two or more groups rated."""

from copy import copy
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recbole_fair.errors import InputError
from recbole_fair.metrics.arrays import encode_values, group_codes, to_float_array
from recbole_fair.metrics.gaps import Totals
from recbole_fair.metrics.per_user import divided

# If a table of all (item, group) cells is longer than this, per row, only filled cells are kept.
_MAX_CELLS_PER_ROW = 4


class ItemRows:
    """What all assignments of users to `n_groups` groups have in common.

    Args:
        users: Each row's user. Shape (row_count,).
        items: Each row's item, from 0. Shape (row_count,).
    """

    def __init__(self, users: np.ndarray, items: np.ndarray, n_groups: int) -> None:
        self.users, self.n_groups = users, n_groups
        # An item with one row has no gap, so all of those share the index 0.
        is_repeated = np.bincount(items) > 1
        self.items = (is_repeated.cumsum() * is_repeated)[items]
        self.item_count = int(is_repeated.sum()) + 1
        self._is_dense = self.item_count * (n_groups + 1) <= _MAX_CELLS_PER_ROW * len(items)

    def assign_cells(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's cell, and each cell's group and item. `groups` has each user's group,
        or -1. The cells' groups count from 1, with 0 for unknown."""
        # A small type keeps the users' groups in the CPU's cache.
        row_groups = (groups + 1).astype(np.min_scalar_type(self.n_groups)).take(self.users)
        keys = np.multiply(row_groups, self.item_count, dtype=np.intp)
        keys += self.items
        if self._is_dense:
            return keys, *self._all_cells
        cells, cell_keys = pd.factorize(keys)
        return cells, *np.divmod(cell_keys, self.item_count)

    def centre_values(self, values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """Return the rows' `values` minus their item's mean over the users in `is_known`."""
        weights = is_known[self.users].astype(float)
        sums, sizes = (np.bincount(self.items, column) for column in (values * weights, weights))
        return np.where(self.items > 0, values - (sums / sizes.clip(min=1))[self.items], 0)

    def compute_distances(self, centred_values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return each group's squared distance from the same items' overall means, weighted by
        rows. `centred_values` are from `centre_values`, and `groups` as in `assign_cells`."""
        cells, cell_groups, _ = self.assign_cells(groups)
        squares = np.bincount(cells, centred_values, len(cell_groups)) ** 2
        squares /= np.maximum(np.bincount(cells, minlength=len(squares)), 1)
        if self._is_dense:
            return squares.reshape(-1, self.item_count)[1:].sum(axis=1)
        return np.bincount(cell_groups, squares, self.n_groups + 1)[1:]

    @cached_property
    def _all_cells(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.arange((self.n_groups + 1) * self.item_count), self.item_count)


class ItemCells:
    """Rows by item and group. A group that never rated an item has no cell there, not a zero.

    Args:
        rows: The rows.
        groups: Each user's group, or -1. Shape (user_count,).
    """

    def __init__(self, rows: ItemRows, groups: np.ndarray) -> None:
        self.n_groups, self._users = rows.n_groups, rows.users
        self._cells, self._cell_groups, self._cell_items = rows.assign_cells(groups)
        self._find_filled_cells(None)

    def apply_weights(self, user_weights: np.ndarray) -> ItemCells:
        """Return these cells with each user drawn `user_weights` (user_count,) times."""
        weighted = copy(self)
        weighted._find_filled_cells(user_weights.take(self._users).astype(float))
        return weighted

    def _find_filled_cells(self, row_weights: np.ndarray | None) -> None:
        self._row_weights = row_weights
        sizes = np.bincount(self._cells, row_weights, len(self._cell_groups))
        self._filled = np.flatnonzero((sizes > 0) & (self._cell_groups > 0))
        self.sizes, self.items = sizes[self._filled], self._cell_items[self._filled]
        self.groups = self._cell_groups[self._filled] - 1
        self.groups_per_item = np.bincount(self.items, minlength=1)

    def yao_huang(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        score_sums = self._sums(scores)
        errors = (score_sums - self._sums(targets)) / self.sizes
        overall = Totals(
            *(np.bincount(self.groups, c, self.n_groups)[None] for c in (score_sums, self.sizes))
        )
        return {
            "value_unfairness": self._range(errors),
            "absolute_unfairness": self._range(np.abs(errors)),
            "under_unfairness": self._range(np.maximum(0, -errors)),
            "over_unfairness": self._range(np.maximum(0, errors)),
            "nonparity_unfairness": overall.dp_gap(),
        }

    def disparity(self, values: np.ndarray) -> float:
        """FairGo's: the gap between two groups' means, or the standard deviation of more."""
        means = self._sums(values) / self.sizes
        if self.n_groups == 2:
            return self._range(means)
        centres = divided(np.bincount(self.items, means, 1), self.groups_per_item)
        squares = np.bincount(self.items, (means - centres[self.items]) ** 2, 1)
        return self._over_items(np.sqrt(divided(squares, self.groups_per_item)))

    def differential_fairness(self, probabilities: np.ndarray) -> float:
        # Foulds et al.'s Dirichlet smoothing, with a concentration of 1 over the two outcomes.
        smoothed = (self._sums(probabilities) + 0.5) / (self.sizes + 1)
        both = [self._ranges(np.log(outcome)) for outcome in (smoothed, 1 - smoothed)]
        return self._over_items(np.maximum(*both))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        weighted = values if self._row_weights is None else values * self._row_weights
        return np.bincount(self._cells, weighted)[self._filled]

    def _ranges(self, per_cell: np.ndarray) -> np.ndarray:
        highest = np.full(len(self.groups_per_item), -np.inf)
        lowest = -highest
        np.maximum.at(highest, self.items, per_cell)
        np.minimum.at(lowest, self.items, per_cell)
        return highest - lowest

    def _range(self, per_cell: np.ndarray) -> float:
        return self._over_items(self._ranges(per_cell))

    def _over_items(self, per_item: np.ndarray) -> float:
        shared = per_item[1:][self.groups_per_item[1:] > 1]
        return float(shared.mean()) if len(shared) else float("nan")


def _prepared(
    scores: ArrayLike, items: ArrayLike, groups: ArrayLike
) -> tuple[ItemCells, np.ndarray]:
    values = to_float_array(scores, "scores")
    codes, names = group_codes(groups, len(values))
    item_codes = encode_values(items, "items", len(values))[0]
    if item_codes.min() < 0:
        raise InputError(f"items[{item_codes.argmin()}] is missing. Remove that row.")
    # Each row is its own user.
    return ItemCells(ItemRows(np.arange(len(values)), item_codes, len(names)), codes), values


def yao_huang(
    scores: ArrayLike, targets: ArrayLike, items: ArrayLike, groups: ArrayLike
) -> dict[str, float]:
    """Value, absolute, under, over and non-parity unfairness. With more groups, the worst pair."""
    cells, values = _prepared(scores, items, groups)
    return cells.yao_huang(values, to_float_array(targets, "targets", len(values)))


def statistical_parity(scores: ArrayLike, items: ArrayLike, groups: ArrayLike) -> float:
    """Per item, the gap in the groups' mean score; averaged."""
    cells, values = _prepared(scores, items, groups)
    return cells.disparity(values)


def equal_opportunity(
    scores: ArrayLike, targets: ArrayLike, items: ArrayLike, groups: ArrayLike
) -> float:
    """Per item, the gap in the groups' mean absolute error; averaged."""
    cells, values = _prepared(scores, items, groups)
    return cells.disparity(np.abs(values - to_float_array(targets, "targets", len(values))))


def differential_fairness(probabilities: ArrayLike, items: ArrayLike, groups: ArrayLike) -> float:
    """Per item, the largest log ratio of two groups' smoothed probabilities; averaged."""
    cells, values = _prepared(probabilities, items, groups)
    if values.min() < 0 or values.max() > 1:
        raise InputError("Differential fairness needs probabilities. Scale the scores to 0-1.")
    return cells.differential_fairness(values)
