"""Transforms a method's vectors to suit the input's kind of index: dot product or cosine.

No user's order of the items changes. For a dot-product index, no score does.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recbole_fair.io.similarity import normalize_rows

# A singular value below this share of the largest is float32 rounding, and is dropped.
_EMPTY = 1e-6
_MOST_FITTED = 1 << 15


@dataclass(frozen=True)
class IndexLayout:
    # Each side is multiplied by its matrix.
    matrices: dict[str, np.ndarray]
    is_cosine: bool
    # For a cosine index: an extra column pads every item vector to this length. 0 if there is no
    # such column.
    length: float = 0.0

    @classmethod
    def fit(
        cls, users: np.ndarray, items: np.ndarray, width: int, *, is_cosine: bool, moves_items: bool
    ) -> IndexLayout:
        """`width` is the input vectors' width. `users` and `items` must span all later vectors."""
        used = np.abs(items).max(axis=0) > 0
        if not moves_items and used.sum() <= width:
            kept = np.eye(len(used))[:, used]
            return cls._padded(kept, kept, width, is_cosine)
        # A graph index has poor recall if one side is whitened and the other is not. By dot product
        # it does best if both have the same spectrum; by cosine, if the users are whitened.
        to_users, to_items = _balanced(users, items, users_share=0 if is_cosine else 0.5)
        if not is_cosine:
            return cls._padded(to_users, to_items, width, is_cosine)
        length = float(np.linalg.norm(items @ to_items, axis=1).max())
        return cls._padded(to_users, to_items, width - 1, is_cosine, length)

    @classmethod
    def _padded(
        cls, users: np.ndarray, items: np.ndarray, width: int, is_cosine: bool, length: float = 0.0
    ) -> IndexLayout:
        zeros = (0, 0), (0, max(0, width - users.shape[1]))
        matrices = {"user": np.pad(users, zeros), "item": np.pad(items, zeros)}
        return cls(
            {role: one.astype(np.float32) for role, one in matrices.items()}, is_cosine, length
        )

    def __call__(self, vectors: Tensor, role: str) -> Tensor:
        vectors = vectors @ torch.from_numpy(self.matrices[role]).to(vectors.device)
        if self.length and role == "item":
            lacking = self.length**2 - vectors.square().sum(1, keepdim=True)
            vectors = torch.cat([vectors, lacking.clamp(min=0).sqrt()], dim=1)
        elif self.length:
            vectors = pad(vectors, (0, 1))
        return normalize_rows(vectors) if self.is_cosine else vectors


def _balanced(
    users: np.ndarray, items: np.ndarray, users_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Maps to the singular vectors of the score matrix, without its empty directions. The users
    get the singular values to the power `users_share`, and the items the rest."""
    of_users, of_items = (_root(side) for side in (users, items))
    left, sizes, right = np.linalg.svd(of_users @ of_items.T, full_matrices=False)
    kept = sizes > _EMPTY * sizes[0]
    left, sizes, right = left[:, kept], sizes[kept], right.T[:, kept]
    return of_items.T @ right * sizes ** (users_share - 1), of_users.T @ left * sizes**-users_share


def _root(vectors: np.ndarray) -> np.ndarray:
    """The triangular R for which R.T @ R is the vectors' matrix of second moments."""
    parts = np.split(vectors, range(_MOST_FITTED, len(vectors), _MOST_FITTED))
    roots = [np.linalg.qr(part.astype(float), mode="r") for part in parts]
    return np.linalg.qr(np.vstack(roots), mode="r") / len(vectors) ** 0.5
