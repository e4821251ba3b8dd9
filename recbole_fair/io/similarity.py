"""The similarity function with which an index scores a user's vector against an item's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from recbole_fair.io.vectors import Vectors, check_same_dimensions

# Unit vectors that were stored in 16 bits, or with three decimals, are this close to length 1.
_UNIT_NORM_TOLERANCE = 0.01


@dataclass(frozen=True)
class Similarity:
    """Converts NumPy or torch vectors so that their dot product is the served score."""

    is_cosine: bool = False
    # Whether the item vectors' last column is a bias.
    has_bias: bool = False

    @classmethod
    def from_vectors(cls, users: Vectors, items: Vectors, specified: str | None) -> Similarity:
        """Return the `specified` similarity, dot or cosine. If it is None, that is cosine if all
        `users` and `items` have unit norm."""
        has_bias = items.bias_column is not None
        width = items.values.shape[1] - has_bias
        check_same_dimensions(
            users,
            replace(items, values=items.values[:, :width], dimensions=items.dimensions[:width]),
        )
        if specified:
            return cls(specified == "cosine", has_bias)
        return cls(
            width > 1
            and _have_unit_norm(users.values)
            and _have_unit_norm(items.values[:, :width]),
            has_bias,
        )

    def transform_users(self, vectors: Any) -> Any:
        """Return the user `vectors`, of shape (users, dimensions), ready for a dot product."""
        xp, vectors = (
            array_namespace(vectors),
            normalize_rows(vectors) if self.is_cosine else vectors,
        )
        return (
            xp.concat([vectors, xp.ones_like(vectors[:, :1])], axis=1) if self.has_bias else vectors
        )

    def transform_items(self, vectors: Any) -> Any:
        """Return the item `vectors`, with any bias as their last column, ready for a dot
        product."""
        if not self.is_cosine:
            return vectors
        width = vectors.shape[1] - int(self.has_bias)
        parts = [normalize_rows(vectors[:, :width]), vectors[:, width:]]
        return array_namespace(vectors).concat(parts[: 1 + self.has_bias], axis=1)

    def describe(self, specified: str | None) -> list[str]:
        """Return a note on how scores are computed, unless by a dot product. `specified` is the
        user's option."""
        reason = "" if specified or not self.is_cosine else ", since all vectors have length 1"
        score = "cosine" if self.is_cosine else "dot product"
        bias = ", plus the item bias" * self.has_bias
        message = f"Scores are the vectors' {score}{bias}{reason}."
        return [message] * (self.is_cosine or self.has_bias)


def normalize_rows(vectors: Any) -> Any:
    """Return each row of `vectors` scaled to unit norm. A row of zeros is unchanged."""
    return vectors / ((vectors * vectors).sum(axis=1, keepdims=True) ** 0.5).clip(1e-12, None)


def _have_unit_norm(vectors: np.ndarray) -> bool:
    """Rows of zeros are skipped: a model often gives them to ids that it never saw."""
    norms = np.linalg.norm(vectors, axis=1)
    return bool(norms.any() and (np.abs(norms[norms > 0] - 1) < _UNIT_NORM_TOLERANCE).all())
