"""Paired tests, and their correction for being many."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import stdtr

from recbole_fair.metrics.sampler import stream

_WEIGHTS_PER_BLOCK = 1 << 23


def resample_counts(n_users: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of rows; each row says how often each user is drawn."""
    if n_users * resamples <= _WEIGHTS_PER_BLOCK:
        return iter(_get_cached_blocks(n_users, resamples, seed))
    return _generate_blocks(n_users, resamples, seed)


@lru_cache(maxsize=1)
def _get_cached_blocks(n_users: int, resamples: int, seed: int) -> tuple[np.ndarray, ...]:
    """Cached, since every run of a comparison asks for the same resamples."""
    return tuple(_generate_blocks(n_users, resamples, seed))


def _generate_blocks(n_users: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    rng, size = stream(seed, "bootstrap"), max(1, _WEIGHTS_PER_BLOCK // n_users)
    for start in range(0, resamples, size):
        block = np.empty((min(size, resamples - start), n_users))
        for row in block:
            row[:] = np.bincount(rng.integers(n_users, size=n_users), minlength=n_users)
        block.flags.writeable = False
        yield block


def compute_seed_p_value(differences: Sequence[float]) -> float:
    """A two-sided paired t-test. NaN with a single seed."""
    if len(differences) < 2:
        return float("nan")
    error = np.std(differences, ddof=1) / len(differences) ** 0.5
    return _compute_two_sided_p(float(np.mean(differences)), float(error), len(differences) - 1)


def compute_bootstrap_p_value(difference: float, resampled: np.ndarray) -> float:
    """A p-value from the bootstrap's standard error. Counting resamples could give none under 1 /
    count."""
    defined = resampled[~np.isnan(resampled)]
    if len(defined) < 2:
        return float("nan")
    return _compute_two_sided_p(difference, float(defined.std(ddof=1)), np.inf)


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Holm's step-down correction. A NaN is no test, and does not count."""
    values = np.array(p_values, dtype=float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return values


def _compute_two_sided_p(difference: float, error: float, freedom: float) -> float:
    if error == 0:
        return float(difference == 0)
    return float(2 * stdtr(freedom, -abs(difference) / error))
