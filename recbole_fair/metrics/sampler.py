"""The out-of-distribution sampler: redraws a population to match a mix of groups."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recbole_fair.errors import InputError

_EXTREME_SHARE = 0.9
# Up to here, comparing with every edge is quicker than a binary search, whose branches are random.
_MAX_COMPARED_EDGE_COUNT = 32


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Randomness for one purpose, which no other use of the seed can disturb."""
    return np.random.Generator(np.random.PCG64([seed, zlib.crc32(purpose.encode())]))


def seed_for(seed: int, purpose: str) -> int:
    """For a library that takes a seed, not a stream."""
    return int(stream(seed, purpose).integers(2**63))


def sample_of(users: np.ndarray, most: int, seed: int) -> np.ndarray:
    """At most `most` of the users, in rising order if they are a sample."""
    if len(users) <= most:
        return users
    return np.sort(stream(seed, "probe users").permutation(users)[:most])


@dataclass(frozen=True)
class Distribution:
    """Rows of group shares. `given[user]` picks the row; without it there is one row."""

    shares: np.ndarray
    given: np.ndarray | None = None


def default_distributions(sizes: np.ndarray) -> dict[str, Distribution]:
    """Uniform; the largest group at 90%; the smallest group at 90%."""
    count = len(sizes)
    distributions = {"uniform": Distribution(np.full((1, count), 1 / count))}
    by_size = np.argsort(sizes, kind="stable")
    for name, group in {"extreme_1": by_size[-1], "extreme_2": by_size[0]}.items():
        shares = np.full((1, count), (1 - _EXTREME_SHARE) / (count - 1))
        shares[0, group] = _EXTREME_SHARE
        distributions[name] = Distribution(shares)
    return distributions


def shifted_sets(
    name: str, distribution: Distribution, codes: np.ndarray, mode: str, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Endless draws of (users, their groups), from the users whose code is not -1.

    `relabel` keeps the users and redraws their groups; `resample` does the reverse.
    """
    if mode not in ("relabel", "resample"):
        raise InputError(f"Unknown shift mode '{mode}'. Choose relabel or resample.")
    rng = stream(seed, f"shift/{name}")
    users = np.flatnonzero(codes >= 0)
    n_rows, n_groups = distribution.shares.shape
    rows = (
        np.zeros_like(users) if distribution.given is None else distribution.given[users] % n_rows
    )
    if mode == "relabel":
        # Row r's cumulative shares span r to r + 1, so one search serves every row.
        cumulative = distribution.shares.cumsum(axis=1)
        edges = (cumulative / cumulative[:, -1:] + np.arange(n_rows)[:, None]).ravel()
        group_by_edge_count = np.arange(len(edges) + 1) % n_groups
        while True:
            yield users, group_by_edge_count[_count_edges(edges, rows + rng.random(len(users)))]
    cells = rows * n_groups + codes[users]
    wanted = np.bincount(rows, minlength=n_rows)[:, None] * distribution.shares
    weights = wanted.ravel()[cells] / np.bincount(cells)[cells]
    if not weights.any():
        raise InputError(f"No user is in a group that '{name}' asks for. Use shift_mode=relabel.")
    while True:
        drawn = users.repeat(rng.multinomial(len(users), weights / weights.sum()))
        yield drawn, codes[drawn]


def _count_edges(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each of `values` the number of the sorted `edges` that are at most that value."""
    if len(edges) > _MAX_COMPARED_EDGE_COUNT:
        return np.searchsorted(edges, values, "right")
    return (values >= edges[:, None]).sum(axis=0, dtype=np.uint8)
