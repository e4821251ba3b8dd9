"""Null means: a metric's mean with the group labels permuted among the users."""

from collections.abc import Iterator

import numpy as np

from recbole_fair.metrics.sampler import stream


def generate_permutations(codes: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield endless random permutations of the users' groups. Users of code -1 keep it."""
    rng, known = stream(seed, "floor"), np.flatnonzero(codes >= 0)
    while True:
        shuffled = codes.copy()
        shuffled[known] = rng.permutation(codes[known])
        yield shuffled


def compute_nanmean(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis, skipping NaN (draws with no two groups to compare)."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
