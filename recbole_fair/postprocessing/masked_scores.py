"""Detects candidates that a ranker has masked with a sentinel score, such as -9999 or -1e9."""

import numpy as np
from numpy.typing import NDArray

# A gap separates masked scores if it is this many times as wide as all other gaps together.
MIN_GAP_RATIO = 10
# The range of fewer distinct scores is too often near 0 to be a scale, so their magnitude is used.
MIN_DISTINCT_SCORES = 5


def may_have_masks(scores: NDArray[np.floating]) -> bool:
    """Return False if `count_unmasked_scores` would count all `scores`. This is a cheaper test."""
    if scores.shape[1] < 2:
        return False
    lowest = scores[:, -1:]
    if np.count_nonzero(np.isinf(lowest)):
        return True
    limits = (scores[:, :1] - lowest) * (MIN_GAP_RATIO / (MIN_GAP_RATIO + 2))
    return bool(np.count_nonzero(scores[:, :-1] - scores[:, 1:] > limits))


def count_unmasked_scores(scores: NDArray[np.floating]) -> NDArray[np.int64]:
    """Return how many of each row's leading `scores` are neither masked nor padding.

    The result depends on each row alone, so a request and a table give the same one.

    Args:
        scores: Each row descending, padded with -inf. Shape (row_count, width).
    """
    counts, width = (scores > -np.inf).sum(axis=1), scores.shape[1]
    rows = np.flatnonzero(counts > 1)
    # Each pass removes the lowest level of sentinels.
    while len(rows):
        lowest = scores[rows, counts[rows] - 1]
        remaining = scores if len(rows) == len(scores) else scores[rows]
        filled = remaining.clip(lowest[:, None])
        gaps = filled[:, :-1] - filled[:, 1:]
        widest = gaps.max(axis=1)
        is_split = widest / MIN_GAP_RATIO > (filled[:, 0] - lowest) - widest
        if not is_split.any():
            break
        rows, gaps, widest = rows[is_split], gaps[is_split], widest[is_split]
        last_unmasked = gaps.argmax(axis=1)
        distinct_counts = ((gaps > 0) & (np.arange(width - 1) <= last_unmasked[:, None])).sum(
            axis=1
        )
        is_large = widest / MIN_GAP_RATIO > np.abs(scores[rows, 0])
        is_masked = is_large | (distinct_counts >= MIN_DISTINCT_SCORES)
        rows = rows[is_masked]
        counts[rows] = last_unmasked[is_masked] + 1
    return counts
