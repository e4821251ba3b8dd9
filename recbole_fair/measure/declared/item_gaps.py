"""Gaps between groups on the same item."""

from typing import ClassVar

import numpy as np

from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.gap_metric import GapMetric
from recbole_fair.measure.metric import Needs
from recbole_fair.metrics.item_gaps import ItemCells, ItemRows


class _ItemGap(GapMetric):
    needs: Needs = ("scores", "items", "targets", "chances")
    judged = headline = False

    def compute_from_cells(self, cells: ItemCells) -> dict[str, float]:
        """Return the metric's values by name, for the groups of `cells`."""
        raise NotImplementedError

    def values(self, groups: np.ndarray, n_groups: int, k: int | None) -> dict[str, float]:
        return self.compute_from_cells(ItemCells(self.get_item_rows(n_groups), groups))

    def resampled(self, key: MetricKey, weights: np.ndarray) -> np.ndarray | None:
        if key.attribute is None:
            return None
        scope = self.context.find_scope(key)
        cells = ItemCells(self.get_item_rows(len(scope.names)), scope.codes)
        # A small type keeps the users' weights in the CPU's cache.
        counts = weights.astype(np.min_scalar_type(int(weights.max())))
        replicates = map(self.compute_from_cells, map(cells.apply_weights, counts))
        return np.array([values[key.name] for values in replicates])

    def get_item_rows(self, n_groups: int) -> ItemRows:
        """Return the scored rows, prepared for `n_groups` groups."""
        users, items = self.rows.users, np.asarray(self.rows.items)
        return self.context.shared((ItemRows, n_groups), lambda: ItemRows(users, items, n_groups))


class StatisticalParity(_ItemGap):
    name, label = "Statistical_Parity", "Statistical parity"
    in_plain_words = "scores for the same item"
    meaning = "the gap between the groups' mean scores for one item, averaged over the items"
    needs = ("scores", "items")
    judged = True
    remedy = "item_scores"

    def compute_from_cells(self, cells: ItemCells) -> dict[str, float]:
        return {self.figure_name(): cells.disparity(self.rows.scores)}

    def from_rest(self, groups: np.ndarray, n_groups: int, k: int | None) -> np.ndarray:
        rows, is_known = self.get_item_rows(n_groups), groups >= 0
        # All permutations of `groups` have the same known users.
        centred_scores = self.context.shared(
            ("centred scores", is_known.tobytes()),
            lambda: rows.centre_values(self.rows.scores, is_known),
        )
        return rows.compute_distances(centred_scores, groups)

    def subject(self, k: int | None) -> str:
        return "The gap in one item's mean score"


class EqualOpportunity(_ItemGap):
    name, label = "Equal_Opportunity", "Equal opportunity"
    meaning = "the gap between the groups' mean errors on one item, averaged over the items"

    def compute_from_cells(self, cells: ItemCells) -> dict[str, float]:
        errors = self.context.shared("errors", lambda: np.abs(self.rows.scores - self.targets))
        return {self.figure_name(): cells.disparity(errors)}


class YaoHuang(_ItemGap):
    name, label = "Yao_Huang", "Yao and Huang's unfairness"
    meaning = (
        "how much more one group's scores for an item overshoot, or fall short, than another's"
    )
    also_gives: ClassVar = {
        "value_unfairness": "Value unfairness",
        "absolute_unfairness": "Absolute unfairness",
        "under_unfairness": "Under unfairness",
        "over_unfairness": "Over unfairness",
        "nonparity_unfairness": "Non-parity unfairness",
    }

    def compute_from_cells(self, cells: ItemCells) -> dict[str, float]:
        return cells.yao_huang(self.rows.scores, self.targets)


class DifferentialFairness(_ItemGap):
    name, label = "Differential_Fairness", "Differential fairness"
    meaning = (
        "the largest log ratio of two groups' probabilities of one item, averaged over the items"
    )
    needs = ("scores", "items", "chances")

    def compute_from_cells(self, cells: ItemCells) -> dict[str, float]:
        return {self.figure_name(): cells.differential_fairness(np.asarray(self.rows.chances))}
