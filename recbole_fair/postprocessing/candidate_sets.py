"""Users' best candidates as padded matrices, and the lists that they give on validation data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_fair.measure.evidence import Lists
from recbole_fair.postprocessing.group_classifier import fit_group_classifier

# The hit probability is fitted on this many random entries among this many top ranks.
_HIT_MODEL_ENTRIES, _HIT_MODEL_RANKS = 30_000, 50


@dataclass(frozen=True)
class CandidateSets:
    """Each user's best items, best first, without the items of their training rows.

    The solvers rescore and sort these matrices many times, so they are dense, unlike `ItemLists`.

    Attributes:
        users: The user index of each row. Shape (row_count,).
        items: Item indices, padded with 0. Shape (row_count, width).
        scores: Padded with -inf. Shape (row_count, width).
        item_count: The catalogue's size, including the padding item.
        hits: Whether each item is relevant on validation data. Shape (row_count, width).
        relevant_counts: Each user's number of relevant items. Shape (row_count,).
        seen: Whether each item is seen by test time, and so not served. Shape (row_count, width).
    """

    users: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    item_count: int
    hits: np.ndarray
    relevant_counts: np.ndarray
    seen: np.ndarray

    def select_top_k(self, scores: np.ndarray, k: int) -> Self:
        """Return the best `k` of each row under `scores`, which replace `self.scores`."""
        rows, columns = np.arange(len(scores))[:, None], argsort_top_k(scores, k)
        items, hits, seen = (array[rows, columns] for array in (self.items, self.hits, self.seen))
        return replace(self, items=items, scores=scores[rows, columns], hits=hits, seen=seen)

    def drop_seen(self) -> Self:
        """Return the candidates with the `seen` ones replaced by padding."""
        scores = np.where(self.seen, -np.inf, self.scores)
        unseen = replace(self, items=self.items * ~self.seen, hits=self.hits & ~self.seen)
        return unseen.select_top_k(scores, scores.shape[1])

    def to_validation_lists(self, k: int) -> Lists:
        """Return top-`k` lists in which all of a user's validation rows compete, as in RecBole."""
        return Lists(self.users, self.items[:, :k], self.hits[:, :k], self.relevant_counts)

    def to_served_lists(self, k: int) -> Lists:
        """Return the top-`k` lists that will be served, with the hit count of each rank.

        Each validation row is ranked alone against the unseen items, as a later event will be.
        Ranking them all at once understates the accuracy loss of a change by about a quarter.
        """
        ranks = np.cumsum(~self.seen, axis=1) - ~self.seen
        shape = len(self.users), min(k, self.items.shape[1])
        items, hits = np.zeros(shape, dtype=self.items.dtype), np.zeros(shape, dtype=int)
        rows, columns = np.nonzero(~self.seen & (ranks < shape[1]))
        items[rows, ranks[rows, columns]] = self.items[rows, columns]
        rows, columns = np.nonzero(self.hits & (ranks < shape[1]))
        np.add.at(hits, (rows, ranks[rows, columns]), 1)
        return Lists(self.users, items, hits, self.relevant_counts)

    def predict_hit_probabilities(self, activity: np.ndarray) -> np.ndarray:
        """Return each entry's hit probability, from its rank and its user's training row count.

        There are too few hits for a model of each item. `activity` has the shape (user_count,).
        """
        if not self.hits.any():
            return np.ones(self.hits.shape)
        log_activity = np.log1p(activity[self.users])
        log_ranks, rng = np.log1p(np.arange(self.hits.shape[1])), np.random.default_rng(0)
        rows = rng.integers(len(log_activity), size=_HIT_MODEL_ENTRIES)
        columns = rng.integers(min(len(log_ranks), _HIT_MODEL_RANKS), size=_HIT_MODEL_ENTRIES)
        features = np.column_stack([log_activity[rows], log_ranks[columns]])
        model = fit_group_classifier(features, self.hits[rows, columns].astype(int), 2)
        (activity_slope, rank_slope), intercept = np.diff(model.weight)[:, 0], np.diff(model.bias)
        logits = activity_slope * log_activity[:, None] + rank_slope * log_ranks + intercept
        return 1 / (1 + np.exp(-logits))


def argpartition_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of the `k` highest `scores` of each row, in any order."""
    return np.argpartition(-scores, min(k, scores.shape[1]) - 1, axis=1)[:, :k]


def argsort_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the first `k` columns of a stable descending argsort of each row of `scores`."""
    columns = np.sort(argpartition_top_k(scores, k), axis=1)
    top_scores = np.take_along_axis(scores, columns, axis=1)
    columns = np.take_along_axis(columns, np.argsort(-top_scores, axis=1, kind="stable"), axis=1)
    # A partition chooses arbitrarily among the scores that tie with the k-th.
    is_tied = np.count_nonzero(scores >= top_scores.min(axis=1, keepdims=True), axis=1) > k
    columns[is_tied] = np.argsort(-scores[is_tied], axis=1, kind="stable")[:, :k]
    return columns
