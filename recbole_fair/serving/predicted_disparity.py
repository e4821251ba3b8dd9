"""The disparity of served lists between predicted groups. It needs no attribute.

An item is shown unequally to the extent that the users who get it have a mean group propensity
other than 0. The disparity is the chi-squared statistic of those means, less its null mean.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_fair.data.ids import PADDING_INDEX
from recbole_fair.postprocessing.list_solver import PRIOR_EXPOSURE


@dataclass(frozen=True)
class ItemSums:
    """Sums over the lists that hold each item, weighted by its rank in them.

    Attributes:
        items: The distinct listed items. Shape (item_count,).
        values: The columns of `exposures`, `squares` and `propensities`.
            Shape (item_count, 2 + propensity_count).
    """

    items: np.ndarray
    values: np.ndarray

    @classmethod
    def from_lists(
        cls, lists: np.ndarray, rank_weights: np.ndarray, propensities: np.ndarray
    ) -> Self:
        """Return the sums for padded `lists` (request_count, k), `rank_weights` (k,) and the
        requests' `propensities` (request_count, propensity_count)."""
        order = lists.argsort(axis=None)
        items = lists.take(order)
        starts = np.flatnonzero(np.diff(items, prepend=-1))
        weights = (rank_weights * (lists != PADDING_INDEX)).take(order)
        terms = weights[:, None] * propensities.take(order // lists.shape[1], axis=0)
        columns = np.column_stack([weights, np.einsum("et,et->e", terms, terms), terms])
        return cls(items[starts], np.add.reduceat(columns, starts, dtype=float))

    @property
    def exposures(self) -> np.ndarray:
        """The sum of the rank weights. Shape (item_count,)."""
        return self.values[:, 0]

    @property
    def squares(self) -> np.ndarray:
        """The sum of the squared norms of the terms of `propensities`. Shape (item_count,)."""
        return self.values[:, 1]

    @property
    def propensities(self) -> np.ndarray:
        """The sum of the users' propensities. Shape (item_count, propensity_count)."""
        return self.values[:, 2:]

    def estimate_disparity(self) -> float:
        norms = np.einsum("it,it->i", self.propensities, self.propensities)
        return float(((norms - self.squares) / (self.exposures + PRIOR_EXPOSURE)).sum())

    def estimate_null_deviation(self) -> float:
        """Return the standard deviation of `estimate_disparity` under the null hypothesis."""
        return float(np.sqrt(2 * np.square(self.squares / (self.exposures + PRIOR_EXPOSURE)).sum()))


class RunningDisparity:
    """The disparity of all lists so far, as `value`. An update reads only its own items.

    Args:
        propensity_count: The number of each user's propensities.
    """

    def __init__(self, propensity_count: int) -> None:
        self.value, self._totals = 0.0, np.zeros((0, 2 + propensity_count))

    def add_sums(self, sums: ItemSums) -> None:
        if (item_count := sums.items[-1] + 1) > len(self._totals):
            self._totals = np.pad(self._totals, ((0, item_count), (0, 0)))
        before = ItemSums(sums.items, self._totals.take(sums.items, axis=0))
        after = ItemSums(sums.items, before.values + sums.values)
        self._totals[sums.items] = after.values
        self.value += after.estimate_disparity() - before.estimate_disparity()

    def halve_weights(self) -> None:
        """Give all lists so far half of their weight."""
        self._totals /= 2
        self._totals[:, 1] /= 2
        self.value = ItemSums(np.arange(len(self._totals)), self._totals).estimate_disparity()
