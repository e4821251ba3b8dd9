"""How item groups' multipliers and per-list minimums change the order of candidates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recbole_fair.postprocessing.candidate_sets import argsort_top_k

# Larger than any difference between adjusted gains. Adding it moves an entry ahead of all others.
TIER_OFFSET = 1000.0


@dataclass(frozen=True)
class ItemGroupRules:
    """The item side of a re-ranker. The groups of all item attributes are concatenated.

    One multiplier for each group cannot meet a target at two cutoffs. So the ranks up to the first
    cutoff are filled under the first row of `multipliers`, the following ranks under the second,
    and so on. The last row fills all remaining ranks.

    Attributes:
        memberships: Shape (item_count, group_count).
        multipliers: Added to the scores of a group's items. Shape (len(cutoffs), group_count), or
            (1, group_count) if all cutoffs share them.
        cutoffs: The list lengths at which exposure is measured, ascending.
        min_counts: The minimum number of each group's items in a list. Shape (group_count,).
    """

    memberships: sparse.csr_matrix
    multipliers: np.ndarray
    cutoffs: list[int]
    min_counts: np.ndarray

    @cached_property
    def offsets(self) -> np.ndarray:
        """The sum of each item's multipliers. Shape (len(multipliers), item_count)."""
        return np.ascontiguousarray((self.memberships @ self.multipliers.T).T, np.float32)

    @cached_property
    def minimums(self) -> list[tuple[np.ndarray, int]]:
        """For each group that has a per-list minimum: a mask of its items, and that minimum."""
        return [
            (self.memberships[:, [group]].toarray()[:, 0] > 0, int(self.min_counts[group]))
            for group in np.flatnonzero(self.min_counts)
        ]

    def sum_by_group(self, items: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Return each group's sum of the `amounts` of `items`. Both have the shape (count,)."""
        return amounts @ self.memberships[items]

    def rescore(self, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return scores whose descending order gives the lists.

        Args:
            items: Rows of `memberships`. Shape (row_count, width).
            scores: Padded with -inf. Shape (row_count, width).
        """
        return self.reorder(items, scores + self.offsets[-1].take(items), self.cutoffs[-1])

    def reorder(self, items: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
        """Return `rescore` for `scores` that include the last row of `offsets` already.

        `min_counts` hold within the top `k`.
        """
        if len(self.offsets) > 1:
            scores = self._promote_top_ranks(items, scores)
        if self.minimums:
            is_listed = self._select_with_minimums(items, scores, k)
            scores = scores - np.where(is_listed, 0, TIER_OFFSET * len(self.offsets))
        return scores

    def _promote_top_ranks(self, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return `scores`, with the entries of each cutoff but the last in a tier of their own."""
        rows, adjusted, remaining = np.arange(len(items))[:, None], *np.array([scores] * 2, float)
        rank_counts = np.diff(self.cutoffs[:-1], prepend=0)
        for index, rank_count in enumerate(rank_counts.tolist()):
            tier_scores = remaining + self.offsets[index].take(items) - self.offsets[-1].take(items)
            top = rows, argsort_top_k(tier_scores, rank_count)
            promoted = tier_scores[top] + TIER_OFFSET * (len(rank_counts) - index)
            adjusted[top], remaining[top] = np.maximum(promoted, adjusted[top]), -np.inf
        return adjusted

    def _select_with_minimums(self, items: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
        """Return a mask of the best entries that meet `minimums`, and the best others up to `k`."""
        order = np.arange(len(items))[:, None], (-scores).argsort(axis=1, kind="stable")
        sorted_items, is_entry = items[order], scores[order] > -np.inf
        is_required = np.zeros(items.shape, bool)
        for is_in_group, min_count in self.minimums:
            is_member = is_in_group.take(sorted_items) & is_entry
            missing_counts = min_count - (is_member & is_required).sum(axis=1, keepdims=True)
            is_member &= ~is_required
            is_required |= is_member & (is_member.cumsum(axis=1) <= missing_counts)
        free_counts = k - is_required.sum(axis=1, keepdims=True)
        is_listed = np.empty(items.shape, bool)
        is_listed[order] = is_required | ((~is_required).cumsum(axis=1) <= free_counts)
        return is_listed


def compute_share_errors(
    shortfalls: np.ndarray, headrooms: np.ndarray, multipliers: np.ndarray
) -> np.ndarray:
    """Return how much each share must rise, by complementary slackness.

    A positive multiplier holds its share at the lower bound, and a negative one at the upper bound.
    With a multiplier of 0, any share between them is right.

    Args:
        shortfalls: The lower bounds minus the shares.
        headrooms: The upper bounds minus the shares.
        multipliers: The current multipliers, in the same shape.
    """
    violations = shortfalls.clip(min=0) + headrooms.clip(max=0)
    return np.where(multipliers > 0, shortfalls, np.where(multipliers < 0, headrooms, violations))


def move_multipliers(
    multipliers: np.ndarray, steps: np.ndarray, is_equality: np.ndarray, max_multiplier: float
) -> np.ndarray:
    """Return `multipliers` plus `steps`, at most `max_multiplier` in size. Unless a group's bounds
    are equal (`is_equality`), its multiplier stops at 0 before it changes sign."""
    moved = (multipliers + steps).clip(-max_multiplier, max_multiplier)
    return np.where(is_equality | (moved * multipliers >= 0), moved, 0)
