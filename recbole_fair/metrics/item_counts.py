"""How often each group of users is recommended each item."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class ItemCounts:
    """The positive cells of a table of groups by items, in row-major order.

    With many groups, most cells are 0. A permutation test builds hundreds of tables, for which
    SciPy's sparse arrays have too much overhead.

    Attributes:
        groups: Each cell's row. Shape (cell_count,).
        items: Each cell's column. Shape (cell_count,).
        values: Each cell's count. Shape (cell_count,).
        shape: (group_count, item_count).
    """

    groups: np.ndarray
    items: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_entries(
        cls, users: np.ndarray, items: np.ndarray, groups: np.ndarray, shape: tuple[int, int]
    ) -> Self:
        """Count the entries of lists.

        Args:
            users: The user index of each entry. Shape (entry_count,).
            items: The item index of each entry. Shape (entry_count,).
            groups: Each user's group, or -1 to leave the user out. Shape (user_count,).
            shape: That of the table.
        """
        group_count, item_count = shape
        cells = ((groups.astype(np.intp) + 1) * item_count).take(users)
        cells += items
        if group_count * item_count <= 2 * len(cells):
            counts = np.bincount(cells, minlength=(group_count + 1) * item_count)
            return cls.from_matrix(counts.reshape(group_count + 1, item_count)[1:])
        cells, values = np.unique(cells[cells >= item_count], return_counts=True)
        return cls.from_cells(cells - item_count, values, shape)

    @classmethod
    def from_matrix(cls, counts: np.ndarray) -> Self:
        """Return the dense table `counts` (group_count, item_count)."""
        return cls.from_cells(np.arange(counts.size), counts.ravel(), counts.shape)

    @classmethod
    def from_cells(cls, cells: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Self:
        """Return the table with `values` at the ascending flat indices `cells`."""
        if not values.all():
            cells, values = cells[values > 0], values[values > 0]
        groups = cells // max(shape[1], 1)
        return cls(groups, cells - groups * shape[1], values.astype(float), shape)

    @cached_property
    def group_totals(self) -> np.ndarray:
        """Shape (group_count,)."""
        return np.bincount(self.groups, self.values, self.shape[0])

    def scale_groups(self, weights: np.ndarray | float) -> Self:
        """Return the table with each row multiplied by its one of `weights` (group_count,)."""
        factors = np.broadcast_to(weights, self.shape[:1])[self.groups]
        return replace(self, values=self.values * factors)
