"""User features from training rows alone, for a base model that has no user vectors."""

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

_FACTOR_COUNT = 64


def compute_history_vectors(
    users: np.ndarray, items: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return each user's log row count, mean residual, and SVD factors of items and residuals.

    Args:
        users: The user index of each training row. Shape (row_count,).
        items: The item index of each training row. Shape (row_count,).
        values: Labels or ratings. If they are constant, there are no residuals. Shape (row_count,).
        shape: (user_count, item_count).
    """
    log_counts = np.log1p(np.bincount(users, minlength=shape[0]))
    features = [log_counts[:, None], _compute_factors(np.ones(len(users)), users, items, shape)]
    if values.min() < values.max():
        values = values - values.mean()
        residuals = values - _compute_shrunk_means(values, items, shape[1])[items]
        user_biases = _compute_shrunk_means(residuals, users, shape[0])
        residuals -= user_biases[users]
        features += [user_biases[:, None], _compute_factors(residuals, users, items, shape)]
    return np.hstack(features).astype(np.float32)


def _compute_shrunk_means(values: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(indices, values, size) / (np.bincount(indices, minlength=size) + 1)


def _compute_factors(
    values: np.ndarray, users: np.ndarray, items: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    # Rows get unit length, or the most active users would dominate every factor.
    matrix, rank = (
        normalize(csr_matrix((values, (users, items)), shape)),
        min(_FACTOR_COUNT, *shape),
    )
    left_vectors, singular_values, _ = randomized_svd(matrix, rank, n_iter=4, random_state=0)
    return left_vectors * singular_values
