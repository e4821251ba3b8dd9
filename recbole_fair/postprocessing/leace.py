"""LEACE (Belrose et al. 2023): erases from user vectors all that a linear probe could read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recbole_fair.data.groups import Groups
from recbole_fair.errors import InputError
from recbole_fair.postprocessing.propensities import encode_one_hot_groups
from recbole_fair.postprocessing.transform import Array, Transform, TransformContext

# A direction with less than this share of the largest variance is lost in float32 rounding.
_CONSTANT = 1e-8
# Beside the largest correlation with the groups, one this small is only rounding.
_UNCORRELATED = 1e-6


@dataclass(frozen=True)
class Erasure(Transform):
    centre: Array
    projection: Array

    def apply(self, users: Array, items: Array, owners: TransformContext) -> tuple[Array, Array]:
        return (users - self.centre) @ self.projection.T + self.centre, items


class ErasureFitter:
    """A fair_weight of 1 or more is LEACE. Below that, it is the share of the groups' directions
    that is erased, the most correlated first."""

    def __init__(self, users: np.ndarray, groups: Sequence[Groups]) -> None:
        known = np.all([one.codes >= 0 for one in groups], axis=0)
        if known.sum() < 2:
            raise InputError("LEACE needs users with every attribute known. Name fewer attributes.")
        self.users, self.members = (
            one[known].astype(float) for one in (users, encode_one_hot_groups(groups))
        )
        self._centred, members = (
            self.users - self.users.mean(0),
            self.members - self.members.mean(0),
        )
        self._to_white = _compute_whitening(self._centred)
        self._covariances = self._centred.T @ members @ _compute_whitening(members)
        shared = self._to_white.T @ self._covariances
        self._telling, self._correlations, _ = np.linalg.svd(shared, full_matrices=False)

    def at(self, fair_weight: float) -> Erasure:
        if fair_weight < 1:
            return self._build_partial_erasure(fair_weight)
        # The paper's closed form.
        whitened = self._to_white.T @ self._covariances
        readers = np.linalg.pinv(whitened, rcond=_UNCORRELATED) @ self._to_white.T
        return self._build_erasure(self._covariances @ readers)

    def leak(self, fair_weight: float) -> float:
        """The mean squared canonical correlation with the groups that is left, in these users."""
        count = len(self._correlations)
        left = (np.arange(1, count + 1) - fair_weight * count).clip(0, 1)
        return float(left @ self._correlations**2 / max(count, 1))

    def _build_partial_erasure(self, fair_weight: float) -> Erasure:
        """A partial erasure. Shrinking a direction would hide nothing. So the last direction is
        erased in full, after being rotated partly towards the direction of least variance, which is
        the cheapest to lose."""
        count, telling = fair_weight * len(self._correlations), self._telling
        erased, share = telling[:, : math.ceil(count)].copy(), count % 1 or 1
        cheapest = np.eye(len(telling))[0] - telling @ telling[0]
        cheapest /= max(np.linalg.norm(cheapest), 1e-6)
        erased[:, -1] = share**0.5 * erased[:, -1] + (1 - share) ** 0.5 * cheapest
        readers = self._to_white @ np.linalg.qr(erased)[0]
        return self._build_erasure(self._centred.T @ (self._centred @ readers) @ readers.T)

    def _build_erasure(self, removed: np.ndarray) -> Erasure:
        projection = np.eye(len(removed)) - removed
        return Erasure(self.users.mean(0).astype(np.float32), projection.astype(np.float32))


def _compute_whitening(centred: np.ndarray) -> np.ndarray:
    """`centred` times this has orthonormal columns, in order of rising variance."""
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = variances > _CONSTANT * variances[-1]
    return axes[:, kept] / np.sqrt(variances[kept])
