"""Whitening: zero mean and identity covariance, so that no direction is too small to notice."""

import torch
from torch import Tensor

# Relative to the mean variance. It keeps a collapsed direction from being blown up into noise.
_SHRINKAGE = 1e-4


def fit_whitening(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """(mean, matrix) such that `(vectors - mean) @ matrix` is white. Differentiable."""
    mean = vectors.mean(0)
    centred = vectors - mean
    covariance = (centred.T @ centred).double() / len(vectors)
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    floor = _SHRINKAGE * covariance.diagonal().mean() + 1e-12
    # Cholesky has a gradient where eigenvalues tie, as they do once the vectors are nearly white.
    lower, _ = torch.linalg.cholesky_ex(covariance + floor * identity)
    return mean, torch.linalg.solve_triangular(lower, identity, upper=False).T.to(vectors.dtype)


def whitened(vectors: Tensor) -> Tensor:
    mean, matrix = fit_whitening(vectors)
    return (vectors - mean) @ matrix


def leading_factors(users: Tensor, items: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Maps A and B for which (users A)(items B)' is the best rank-`width` copy of users items'.

    `users` must be centred; `users A` is then white. There are fewer columns if the rank is lower.
    """
    _, to_white = fit_whitening(users)
    back = torch.linalg.inv(to_white.double()).T
    seen_by_items = back.T @ (items.T @ items).double() @ back
    directions = torch.linalg.eigh(seen_by_items).eigenvectors.flip(1)[:, :width]
    return (to_white.double() @ directions).float(), (back @ directions).float()
