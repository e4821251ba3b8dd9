"""Estimates what another recommender's vectors would be if it had not been trained on some rows.

On a model's own training rows, the accuracy loss of a mitigation is strongly underestimated.
"""

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import RidgeCV

# Powers of the row count: a model's vector is a sum over its rows, a mean, or something between.
_COUNT_POWERS = (0, 0.5, 1)
_MAX_FITTED_VECTORS, _ROWS_PER_BATCH = 1 << 13, 1 << 16
_MAX_RANKED_ROWS, _NEGATIVE_COUNT = 4096, 512
_L2_PENALTIES = np.logspace(-4, 1, 6)

# Two arrays: that of users, and that of items.
type UserItemPair = tuple[np.ndarray, np.ndarray]


def unlearn_rows(
    vectors: UserItemPair, rows: UserItemPair, targets: np.ndarray, is_removed: np.ndarray
) -> UserItemPair:
    """Return `vectors` without the estimated contribution of the removed rows.

    In most models a user's vector is close to a linear function of the sum of their items' vectors,
    each weighted by its row's prediction error. That function is fitted, and the removed rows' term
    is subtracted. Likewise for items. Rows that the model never saw contribute nothing.

    Args:
        vectors: Shapes (user_count, width) and (item_count, width).
        rows: The user and item index of each row. Shapes (row_count,).
        targets: Labels or ratings. Shape (row_count,).
        is_removed: A mask of the rows to unlearn. Shape (row_count,).
    """
    (users, items), starts = vectors, range(0, len(targets), _ROWS_PER_BATCH)
    batches = ((column[start : start + _ROWS_PER_BATCH] for column in rows) for start in starts)
    scores = np.concatenate([np.einsum("ij,ij->i", users[u], items[i]) for u, i in batches])
    row_weights = [np.ones_like(scores), scores, *([targets] if np.ptp(targets) else [])]
    return (
        users - _estimate_contribution(users, items, rows, row_weights, is_removed),
        items - _estimate_contribution(items, users, rows[::-1], row_weights, is_removed),
    )


def is_worse_than_popularity(
    before: UserItemPair, after: UserItemPair, rows: UserItemPair, is_removed: np.ndarray
) -> bool:
    """Return whether the vectors `after` unlearning rank the removed rows worse than popularity.

    That happens if the vectors `before` were learnt from content or older data: they resemble
    `rows` only because they predict them, and unlearning removes exactly that.
    """
    (users, items), rng, item_count = rows, np.random.default_rng(0), len(before[1])
    sample = rng.permutation(np.flatnonzero(is_removed))[:_MAX_RANKED_ROWS]
    positives = items[sample]
    negatives = rng.permutation(np.flatnonzero(np.bincount(items)))[:_NEGATIVE_COUNT]
    is_rated = csr_matrix((np.ones(len(users), bool), rows), (len(before[0]), item_count))
    is_negative = ~is_rated[users[sample]][:, negatives].toarray()

    def compute_mrr(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
        ranks = 1 + ((negative_scores >= positive_scores[:, None]) & is_negative).sum(axis=1)
        return float(np.mean(1 / ranks))

    def evaluate_vectors(vectors: UserItemPair) -> float:
        user_vectors, item_vectors = vectors[0][users[sample]], vectors[1]
        positive_scores = (user_vectors * item_vectors[positives]).sum(axis=1)
        return compute_mrr(positive_scores, user_vectors @ item_vectors[negatives].T)

    popularity = np.bincount(items[~is_removed], minlength=item_count)
    baseline = compute_mrr(popularity[positives], popularity[negatives])
    return evaluate_vectors(after) < baseline < evaluate_vectors(before)


def _estimate_contribution(
    vectors: np.ndarray,
    neighbours: np.ndarray,
    rows: UserItemPair,
    row_weights: list[np.ndarray],
    is_removed: np.ndarray,
) -> np.ndarray:
    """Return the removed rows' term in `vectors`. `rows` index `vectors`, then `neighbours`."""
    counts = np.bincount(rows[0], minlength=len(vectors)).clip(1).astype(np.float32)[:, None]
    fitted = np.flatnonzero(np.bincount(rows[0]))
    fitted = fitted[:: 1 + len(fitted) // _MAX_FITTED_VECTORS]
    variances, axes = np.linalg.eigh(neighbours.T @ neighbours)
    whitened = neighbours @ (axes / np.sqrt(variances.clip(0) + 1e-3 * variances.mean() + 1e-30))

    def sum_neighbours(mask: np.ndarray, weights: np.ndarray) -> np.ndarray:
        entries = weights[mask], (rows[0][mask], rows[1][mask])
        return csr_matrix(entries, (len(vectors), len(neighbours))) @ whitened

    is_fitted = np.isin(rows[0], fitted)
    fitted_sums = [sum_neighbours(is_fitted, weights)[fitted] for weights in row_weights]
    features = np.hstack([s * counts[fitted] ** -p for s in fitted_sums for p in _COUNT_POWERS])
    scales = np.linalg.norm(features, axis=0).clip(1e-30).astype(float)
    model = RidgeCV(_L2_PENALTIES).fit(features / scales, vectors[fitted])
    blocks = (model.coef_.reshape(vectors.shape[1], -1) / scales).T.astype(np.float32)
    blocks = blocks.reshape(len(row_weights), len(_COUNT_POWERS), neighbours.shape[1], -1)
    contribution = np.zeros_like(vectors)
    for weights, power_blocks in zip(row_weights, blocks, strict=True):
        removed_sums = sum_neighbours(is_removed, weights)
        for power, block in zip(_COUNT_POWERS, power_blocks, strict=True):
            contribution += removed_sums @ block * counts**-power
    return contribution
