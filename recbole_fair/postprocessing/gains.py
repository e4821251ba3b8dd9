"""Gains: the values whose differences measure the cost of swapping two of a user's candidates."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class RankGains:
    """Gains that depend only on the rank, so a monotone change of the scores changes no list.

    Attributes:
        exponent: The gain at rank r, counted from 1, is (r + 1) ** -exponent. Starting at 2 makes
            the first step smaller, which lets the first item change too.
    """

    exponent: float

    def get_values(self, rank_count: int) -> np.ndarray:
        """Return the gains of the first `rank_count` ranks."""
        return _compute_rank_gains(self.exponent, rank_count)

    def transform(self, scores: np.ndarray) -> np.ndarray:
        """Return the gains of `scores` (row_count, width), descending and padded with -inf."""
        return np.where(scores > -np.inf, self.get_values(scores.shape[1]), -np.inf)


@dataclass(frozen=True)
class ScoreGains:
    """The gains of exports of formats 1 and 2, which keep the scale of each user's scores.

    Attributes:
        contenders: The number of a user's best scores that give their mean and standard deviation.
        scores: The knots of a monotone piecewise linear map, as standardized scores.
        gains: The standardized gain at each knot.
    """

    contenders: int
    scores: list[float]
    gains: list[float]

    def transform(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gains of `scores`, as for `RankGains.transform`. Then return the offset of the
        new scores and the multipliers' unit, of shape (row_count, 1)."""
        top = scores[:, : self.contenders]
        is_entry = top > -np.inf
        counts = is_entry.sum(axis=1, keepdims=True, dtype=top.dtype)
        means = top.sum(axis=1, where=is_entry, keepdims=True) / counts
        scales = (np.square(top - means).sum(axis=1, where=is_entry, keepdims=True) / counts) ** 0.5
        # If the top scores all tie, the rest must still come after them.
        scales = np.maximum(scales, 1e-9 * np.abs(means) + 1e-30)
        standardized = np.interp((scores - means) / scales, self.scores, self.gains)
        gains = (standardized * scales).astype(np.float32)
        gains[scores == -np.inf] = -np.inf
        return gains, means, scales.astype(np.float32)


@lru_cache(maxsize=1024)
def _compute_rank_gains(exponent: float, rank_count: int) -> np.ndarray:
    return np.arange(2.0, rank_count + 2) ** -exponent
