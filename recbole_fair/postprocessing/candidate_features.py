"""Features of each user's candidate set, from which `rerank` predicts the user's group."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse import csr_matrix

from recbole_fair.postprocessing.candidate_sets import CandidateSets

# The features read a user's best _MAX_RANKS candidates, among the _MAX_ITEMS most frequent items.
_MAX_RANKS, _MAX_ITEMS, _COMPONENT_COUNT = 300, 1 << 16, 64
# A candidate's relevance is modelled as its rank to the minus this power. That is its weight in the
# features, and its hit probability if there are no validation rows.
RELEVANCE_DECAY = 0.5


@dataclass(frozen=True)
class CandidateFeatures:
    """A truncated SVD of the users' rank-weighted candidates.

    Attributes:
        candidates: The users to describe.
        user_count: The number of users, including those who have no candidates.
        rank_decay: The `exponent` of `compute_rank_decay`.
    """

    candidates: CandidateSets
    user_count: int
    rank_decay: float

    @property
    def rank_count(self) -> int:
        """The number of each user's candidates that are read."""
        return min(self.candidates.items.shape[1], _MAX_RANKS)

    @cached_property
    def components(self) -> np.ndarray:
        """Shape (item_count, component_count)."""
        return _compute_components(self._matrix)

    def compute_features(self) -> np.ndarray:
        """Return the features, 0 without candidates. Shape (user_count, component_count)."""
        features = np.zeros((self.user_count, self.components.shape[1]), np.float32)
        features[self.candidates.users] = self._matrix @ self.components
        return features

    @cached_property
    def _matrix(self) -> csr_matrix:
        candidates, width = self.candidates, self.rank_count
        weights = compute_feature_weights(candidates.scores[:, :width], self.rank_decay)
        row_starts = width * np.arange(len(weights) + 1)
        entries = weights.ravel(), candidates.items[:, :width].ravel(), row_starts
        return csr_matrix(entries, (len(weights), candidates.item_count))


@lru_cache(maxsize=1024)
def compute_rank_decay(rank_count: int, exponent: float) -> np.ndarray:
    """Return rank ** -`exponent` for the ranks from 1 to `rank_count`."""
    return np.arange(1, rank_count + 1, dtype=np.float32) ** -exponent


def compute_feature_weights(scores: np.ndarray, exponent: float) -> np.ndarray:
    """Return `compute_rank_decay` of each finite entry of `scores`, normalized within its row."""
    weights = (scores > -np.inf) * compute_rank_decay(scores.shape[1], exponent)
    return weights / weights.sum(axis=1, keepdims=True)


@lru_cache(maxsize=1024)
def compute_unpadded_weights(width: int, exponent: float) -> np.ndarray:
    """Return `compute_feature_weights` of one row without padding. Shape (1, width)."""
    return compute_feature_weights(np.zeros((1, width)), exponent)


def _compute_components(matrix: csr_matrix) -> np.ndarray:
    """Return the approximate leading right singular vectors of `matrix`, by subspace iteration."""
    counts = matrix.getnnz(axis=0)
    counts[0] = 0
    # Ties go by first occurrence, so that the result does not depend on how items are indexed.
    first_entries = np.full(len(counts), matrix.nnz)
    np.minimum.at(first_entries, matrix.indices, np.arange(matrix.nnz))
    items = np.lexsort((first_entries, -counts))[: min(_MAX_ITEMS, np.count_nonzero(counts))]
    frequent, width = matrix[:, items], min(_COMPONENT_COUNT, len(items))
    basis = np.random.default_rng(0).standard_normal((len(items), width), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(frequent.T @ (frequent @ basis))[0]
    projected = frequent @ basis
    components = np.zeros((matrix.shape[1], width), np.float32)
    basis = basis @ np.linalg.eigh(projected.T @ projected)[1]
    # Centred, so that a new item, whose row is 0, moves the prediction towards no group.
    components[items] = basis - np.average(basis, axis=0, weights=frequent.sum(axis=0).A1)
    return components
