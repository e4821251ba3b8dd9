"""The predictor that a model must beat to be worth measuring."""

import numpy as np

_ITERATION_COUNT = 3


def fit_user_and_item_means(
    users: np.ndarray, items: np.ndarray, targets: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Two tables whose sum is the prediction. Each mean is shrunk as far as its rows are noisy."""
    centre = targets.mean()
    of_users, of_items = np.zeros(shape[0]), np.zeros(shape[1])
    for _ in range(_ITERATION_COUNT):
        of_items = _compute_shrunk_means(items, targets - centre - of_users[users], shape[1])
        of_users = _compute_shrunk_means(users, targets - centre - of_items[items], shape[0])
    return of_users + centre, of_items


def _compute_shrunk_means(owners: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The variance between owners is the mean product of two different rows of one owner."""
    counts, sums = np.bincount(owners, minlength=size), np.bincount(owners, values, size)
    squares = np.bincount(owners, values**2, size)
    partners = np.maximum(counts - 1, 1)
    between = ((sums**2 - squares) / partners).sum() / max(counts[counts > 1].sum(), 1)
    if between <= 0:
        return np.zeros(size)
    return sums / (counts + max(squares.sum() / len(values) - between, 1e-12) / between)


def recommend_most_popular(
    popularity: np.ndarray, users: np.ndarray, seen: tuple[np.ndarray, np.ndarray], k: int
) -> np.ndarray:
    """A list for each of `users`, without the (users, items) of `seen`. Item 0 is padding.

    Everyone shares one order, so a list is found by counting past the seen items.
    """
    order = 1 + np.argsort(-popularity[1:], kind="stable")
    ranks, span = np.zeros(len(popularity), dtype=np.int64), len(order) + k
    ranks[order] = np.arange(len(order))
    keys = np.sort(seen[0].astype(np.int64) * span + ranks[seen[1]])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    # Each seen item's rank, less the seen ones before it: how many unseen ones come first.
    unseen_before = keys - (np.arange(len(keys)) - np.searchsorted(keys, keys // span * span))
    starts = users.astype(np.int64)[:, None] * span
    passed = np.searchsorted(unseen_before, starts + np.arange(k), "right")
    chosen = np.arange(k) + passed - np.searchsorted(keys, starts)
    return np.append(order, 0)[np.minimum(chosen, len(order))]
