"""What a re-ranker served for some requests. Statistics and adaptation read nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from recbole_fair.data.item_lists import ItemLists
from recbole_fair.metrics.exposure import Tally, position_weights
from recbole_fair.postprocessing.candidate_adjustment import CandidateAdjustment

_BATCH_SIZE = 512


class ServedBatch(NamedTuple):
    """The arguments and results of one `CandidateAdjustment.rescore`, with a row for each request.

    Attributes:
        items: Shape (request_count, width).
        columns: The columns that were served, best first. Shape (request_count, k).
        is_entry: False where `items` is padding. Shape (request_count, width).
        probabilities: The predicted groups, or None. Shape (request_count, group_count).
        memberships: The known groups, or None. Shape (request_count, group_count).
    """

    items: np.ndarray
    columns: np.ndarray
    is_entry: np.ndarray
    probabilities: np.ndarray | None
    memberships: np.ndarray | None

    @classmethod
    def serve(
        cls,
        adjustment: CandidateAdjustment,
        items: np.ndarray,
        scores: np.ndarray,
        memberships: np.ndarray | None,
        k: int,
    ) -> tuple[Self, np.ndarray]:
        """Return the batch and all new scores. Entries with equal new scores keep their order."""
        new_scores, probabilities = adjustment.rescore(items, scores, memberships, k)
        columns = (-new_scores).argsort(axis=1, kind="stable")[:, :k].copy()
        return cls(items, columns, scores > -np.inf, probabilities, memberships), new_scores


@dataclass(frozen=True)
class Traffic:
    """Served requests, as matrices with a row for each.

    Attributes:
        candidates: The requests' items, in the ranker's order. Shape (request_count, width).
        lengths: The number of each request's candidates. Shape (request_count,).
        lists: The served items. Shape (request_count, k).
        is_served: False where a list is shorter than k. Shape (request_count, k).
        probabilities: As in `ServedBatch`.
        memberships: As in `ServedBatch`, with zeros for requests that gave no groups.
    """

    candidates: np.ndarray
    lengths: np.ndarray
    lists: np.ndarray
    is_served: np.ndarray
    probabilities: np.ndarray | None
    memberships: np.ndarray | None

    @classmethod
    def from_batches(cls, batches: Sequence[ServedBatch]) -> Self:
        lengths = _stack_rows([batch.is_entry for batch in batches], False).sum(axis=1)
        candidates = _stack_rows([batch.items for batch in batches], 0)
        columns = _stack_rows([batch.columns for batch in batches], -1)
        is_served = (columns >= 0) & (columns < lengths[:, None])
        lists = np.take_along_axis(candidates, columns, axis=1) * is_served
        predicted = [batch.probabilities for batch in batches if batch.probabilities is not None]
        probabilities, memberships = np.concatenate(predicted) if predicted else None, None
        if any(batch.memberships is not None for batch in batches):
            known = [b.items[:, :0] if b.memberships is None else b.memberships for b in batches]
            memberships = _stack_rows([rows.astype(np.float32) for rows in known], 0)
        return cls(candidates, lengths, lists, is_served, probabilities, memberships)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def base_lists(self) -> np.ndarray:
        """The lists that the ranker's order would have given. Shape (request_count, k)."""
        return self.candidates[:, : self.lists.shape[1]] * self.is_served

    def extend_cutoffs(self, cutoffs: Sequence[int]) -> list[int]:
        """Return the fitted `cutoffs`. The last one covers all ranks that were served."""
        return [*cutoffs[:-1], max(cutoffs[-1], self.lists.shape[1])]

    def tally_exposure(
        self, adjustment: CandidateAdjustment, weights: np.ndarray | None = None
    ) -> list[Tally]:
        """Return what each request gave to each item group of `adjustment`, at each cutoff.

        `weights` (request_count,) are sampling weights.
        """
        if (rules := adjustment.item_rules) is None:
            return []
        tallies, lists = [], adjustment.mask_new_items(self.lists)
        for k in self.extend_cutoffs(rules.cutoffs):
            rows, ranks = self.is_served[:, :k].nonzero()
            amounts = position_weights(k)[ranks] * (1 if weights is None else weights[rows])
            entries = rows, lists[rows, ranks], amounts
            tallies.append(Tally.of(*entries, len(self), rules.memberships))
        return tallies

    def sum_exposure(self, adjustment: CandidateAdjustment) -> np.ndarray:
        """Return the sums of `tally_exposure` over the requests: each item group's, and then the
        total. Shape (cutoff_count, group_count + 1)."""
        if (rules := adjustment.item_rules) is None:
            return np.zeros(0)
        sums, lists = [], adjustment.mask_new_items(self.lists)
        for k in self.extend_cutoffs(rules.cutoffs):
            is_served = self.is_served[:, :k]
            amounts = (is_served * position_weights(k)[: is_served.shape[1]]).ravel()
            sums.append([*rules.sum_by_group(lists[:, :k].ravel(), amounts), amounts.sum()])
        return np.array(sums)


def _stack_rows(matrices: Sequence[np.ndarray], fill_value: int) -> np.ndarray:
    """Concatenate the rows of `matrices`, padded to the widest with `fill_value`."""
    widths = {matrix.shape[1] for matrix in matrices}
    if len(widths) == 1:
        return np.concatenate(matrices)
    stacked = np.full((sum(map(len, matrices)), max(widths)), fill_value, matrices[0].dtype)
    start = 0
    for matrix in matrices:
        stacked[start : start + len(matrix), : matrix.shape[1]] = matrix
        start += len(matrix)
    return stacked


def simulate_traffic(
    adjustment: CandidateAdjustment,
    candidates: ItemLists,
    memberships: np.ndarray | None,
    k: int,
) -> Traffic:
    """Return what `adjustment` serves for `candidates`.

    `memberships` has the known groups of each user index, if serving uses them.
    """
    batches = []
    for start in range(0, len(candidates), _BATCH_SIZE):
        block = candidates.select_lists(np.arange(start, min(start + _BATCH_SIZE, len(candidates))))
        known = None if memberships is None else memberships[block.users]
        items, scores = block.to_item_matrix(), block.to_score_matrix()
        batches.append(ServedBatch.serve(adjustment, items, scores, known, k)[0])
    return Traffic.from_batches(batches)
