"""CLUB (Cheng et al. 2020): an upper bound on mutual information."""

import torch
from torch import Tensor, nn

from recbole_fair.nn.ridge import ridge

# Relative to each feature's own sum of squares.
_SHRINKAGE = 0.01
_SMALLEST_VARIANCE = 1e-4


def standardised(vectors: Tensor, counted: Tensor | None = None) -> Tensor:
    """`counted` is a column of ones and zeros. A row that does not count becomes zero."""
    counted = torch.ones_like(vectors[:, :1]) if counted is None else counted
    centred = _centred(vectors, counted)
    return centred * (_mean(centred.square(), counted) + 1e-12).rsqrt()


def _mean(vectors: Tensor, counted: Tensor) -> Tensor:
    return counted.T @ vectors / counted.sum().clamp(min=1)


def _centred(vectors: Tensor, counted: Tensor) -> Tensor:
    return (vectors - _mean(vectors, counted)) * counted


def club_bound(means: Tensor, variances: Tensor, targets: Tensor) -> Tensor:
    """log q(s_i | x_i) - log q(s_j | x_i), averaged over all i and j, for a Gaussian q.

    The squares cancel and leave a covariance, so every negative pair costs no more than one.
    """
    return (means * (targets - targets.mean(0)) / variances).sum(1).mean()


class Club(nn.Module):
    """q(s | x) is Gaussian, with a mean that is linear in x and in fixed random ReLUs of x.

    That has a closed-form fit. A q trained by gradient steps lags behind x, and the estimate can
    then fall while the information stays.
    """

    directions: Tensor
    offsets: Tensor

    def __init__(self, width: int, n_features: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.randn(width, n_features) / width**0.5)
        self.register_buffer("offsets", torch.randn(n_features) / 2)

    def forward(
        self,
        vectors: Tensor,
        targets: Tensor,
        counted: Tensor | None = None,
        redraws: bool = False,
    ) -> Tensor:
        """Fits q, then gives the bound with q held fixed. Shrinking x does not lower it.

        With `redraws`, q reads new random ReLUs in place of its own, which x cannot learn to evade.
        """
        counted = torch.ones_like(vectors[:, :1]) if counted is None else counted
        centred, count = _centred(targets, counted), counted.sum().clamp(min=1)
        means = self._means(vectors, centred, counted, redraws)
        variances = _mean((centred - means.detach()).square(), counted)
        bound = club_bound(means, variances.clamp(min=_SMALLEST_VARIANCE), centred)
        return bound * len(vectors) / count

    def _means(
        self, vectors: Tensor, centred: Tensor, counted: Tensor, redraws: bool = False
    ) -> Tensor:
        vectors, count = standardised(vectors, counted), counted.sum().clamp(min=1)
        directions, offsets = self.directions, self.offsets
        if redraws:
            directions = torch.randn_like(directions) / len(directions) ** 0.5
            offsets = torch.randn_like(offsets) / 2
        bent = torch.addmm(offsets, vectors, directions).relu()
        features = torch.cat([vectors, standardised(bent, counted)], dim=1)
        return features @ ridge(features.detach(), centred, _SHRINKAGE * count)


class LearntClub(Club):
    """CLUB with trained ReLU features. Free embeddings would learn to evade fixed ones."""

    def __init__(self, width: int, n_features: int) -> None:
        super().__init__(width, n_features)
        self.directions, self.offsets = nn.Parameter(self.directions), nn.Parameter(self.offsets)

    def misfit(self, vectors: Tensor, targets: Tensor) -> Tensor:
        """The mean squared error of q's best fit on the current ReLU features."""
        centred = targets - targets.mean(0)
        means = self._means(vectors, centred, torch.ones_like(vectors[:, :1]))
        return (centred - means).square().mean()
