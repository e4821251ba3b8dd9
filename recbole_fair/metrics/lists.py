"""How far apart the groups' top-k lists are (Zhao et al. 2023)."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csc_matrix

from recbole_fair.errors import InputError
from recbole_fair.metrics.arrays import group_codes
from recbole_fair.metrics.item_counts import ItemCounts

# The distance between lists that have no item in common.
FARTHEST = float(np.sqrt(np.log(2)))
# Up to this many groups, measuring every pair is faster than bounding them first.
_MAX_EXHAUSTIVE_GROUPS = 4
# Covers the float32 rounding of those bounds.
_ROUNDING_MARGIN = 1e-4


def build_cell_incidence(
    users: np.ndarray, items: np.ndarray, groups: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, csc_matrix]:
    """Return the flat indices of the cells of `ItemCounts.from_entries` for these arguments, and
    the matrix M for which `M @ user_weights` is their weighted counts."""
    is_counted = groups[users] >= 0
    users, items = users[is_counted], items[is_counted]
    rows, cells = pd.factorize(groups[users].astype(np.intp) * shape[1] + items, sort=True)
    return cells, csc_matrix((np.ones(len(users)), (rows, users)), (len(cells), len(groups)))


def compute_entropy(probabilities: np.ndarray) -> np.ndarray:
    """Return the entropy along the last axis. SciPy's `entr` is not vectorized, and is slower."""
    return -np.vecdot(probabilities, _compute_log(probabilities))


def compute_max_distance(counts: ItemCounts, is_present: np.ndarray) -> float:
    """Return the largest Jensen-Shannon distance (natural log) between two rows of `counts`.

    `is_present` (group_count,) marks the rows to compare, and all others must be empty. An empty
    row beside one that is not is the worst case.
    """
    totals, present = counts.group_totals, np.flatnonzero(is_present)
    if len(present) < 2 or not totals.any():
        return float("nan")
    if not totals[present].all():
        return FARTHEST
    shares = replace(counts, values=counts.values / totals[counts.groups])
    pairs = present[np.transpose(np.triu_indices(len(present), 1))]
    bounds = np.full(len(pairs), np.inf)
    if len(present) > _MAX_EXHAUSTIVE_GROUPS:
        bounds = _bound_divergences(shares)[*pairs.T]
    starts, max_divergence = shares.groups.searchsorted(np.arange(len(totals) + 1)), 0.0
    # Branch and bound: pairs are measured in descending order of their upper bounds.
    for index in np.argsort(-bounds):
        if bounds[index] <= max_divergence:
            break
        cells = [slice(starts[group], starts[group + 1]) for group in pairs[index]]
        row = np.zeros(shares.shape[1])
        row[shares.items[cells[0]]] = shares.values[cells[0]]
        overlaps = _compute_overlaps(shares.values[cells[1]], row[shares.items[cells[1]]])
        divergence = math.log(2) - float(overlaps.sum())
        max_divergence = max(max_divergence, divergence)
    return float(np.sqrt(max_divergence))


def compute_divergences_from_rest(counts: ItemCounts) -> np.ndarray:
    """Return the squared distance between each group's items and all other groups' items."""
    own, rest, own_masses, rest_masses = _compute_shares(counts)
    overlaps = np.bincount(counts.groups, _compute_overlaps(own, rest), counts.shape[0])
    return np.log(2) * (own_masses + rest_masses) / 2 - overlaps


def compute_shares_to_change(counts: ItemCounts) -> np.ndarray:
    """Return the share of each group's entries that must change to match all other groups'."""
    own, rest, own_masses, rest_masses = _compute_shares(counts)
    overlaps = np.bincount(counts.groups, np.minimum(own, rest), counts.shape[0])
    return (own_masses + rest_masses) / 2 - overlaps


def _compute_shares(counts: ItemCounts) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's share within its group, and its item's share within all other groups.
    Then return each group's sums of those two over all items, which are 0 for an empty side."""
    totals, groups, values = counts.group_totals, counts.groups, counts.values
    rest_totals = totals.sum() - totals
    own = values / totals.clip(min=1)[groups]
    rest = np.bincount(counts.items, values)[counts.items] - values
    return own, rest / rest_totals.clip(min=1)[groups], totals.clip(max=1), rest_totals.clip(max=1)


def _compute_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return what each pair of shares takes off log(2), the Jensen-Shannon divergence of disjoint
    distributions. It is 0 if either share is 0."""
    terms = [p * _compute_log(p) for p in (first + second, first, second)]
    return (terms[0] - terms[1] - terms[2]) / 2


def _compute_log(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the logarithm, which is finite at 0 too, so that 0 log 0 is 0."""
    clipped: NDArray[np.float64] = shares.clip(1e-300)
    return np.log(clipped)


def _bound_divergences(shares: ItemCounts) -> np.ndarray:
    """Return an upper bound on the Jensen-Shannon divergence of each pair of rows of `shares`.

    An item's overlap is sqrt(p q) K(log(p / q)). K is the Fourier transform of a positive measure
    (Vedaldi and Zisserman 2012), so it is at least its Taylor polynomial
    log(2) - (1 - log(2)) x^2 / 8. The sum of that over the items takes three matrix products.
    """
    is_shared = np.bincount(shares.items) > 1
    cells = np.flatnonzero(is_shared[shares.items])
    indices = shares.groups[cells], (is_shared.cumsum() - 1)[shares.items[cells]]
    roots, logs = np.zeros((2, shares.shape[0], is_shared.sum()), np.float32)
    roots[indices], logs[indices] = np.sqrt(shares.values[cells]), np.log(shares.values[cells])
    weighted_logs = roots * logs
    squares = (weighted_logs * logs) @ roots.T
    squared_log_ratios = squares + squares.T - 2 * (weighted_logs @ weighted_logs.T)
    bounds = np.log(2) * (1 - roots @ roots.T) + (1 - np.log(2)) / 8 * squared_log_ratios
    # With the cap, the search ends at the first of many disjoint pairs.
    return np.minimum(bounds.astype(float) + _ROUNDING_MARGIN, np.log(2))


def _table(lists: ArrayLike) -> np.ndarray:
    table = np.asarray(lists)
    if table.ndim != 2:
        raise InputError("lists must have one row per user and one column per rank.")
    return table


def dp_at_k(lists: ArrayLike, groups: ArrayLike) -> float:
    """The largest Jensen-Shannon distance between two groups' item frequencies in their lists."""
    table = _table(lists)
    return eo_at_k(table, np.ones(table.shape, dtype=bool), groups)


def eo_at_k(lists: ArrayLike, hits: ArrayLike, groups: ArrayLike) -> float:
    """The distance of `dp_at_k`, among the recommended items that `hits` marks as right."""
    table, counted = _table(lists), np.asarray(hits, dtype=bool)
    if counted.shape != table.shape:
        raise InputError("hits must have the same shape as lists.")
    codes, names = group_codes(groups, len(table))
    items, distinct = pd.factorize(table[counted])
    shape = len(names), len(distinct)
    counts = ItemCounts.from_entries(counted.nonzero()[0], items, codes, shape)
    return compute_max_distance(counts, np.ones(len(names), bool))


def coverage(lists: ArrayLike, n_items: int) -> float:
    """The share of the catalogue that is recommended. One list for everyone is perfectly "fair"."""
    return len(pd.unique(_table(lists).ravel())) / n_items
