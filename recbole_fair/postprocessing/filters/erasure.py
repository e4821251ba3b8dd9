"""The linear map that hides groups from a linear probe, and loses least of a model's scores."""

import torch
from torch import Tensor

from recbole_fair.nn.whitening import fit_whitening

# A direction is erased if its correlation with the groups exceeds this share of the correlation
# expected by chance. Weaker ones are left to the penalty.
_TELLING = 0.5


def compute_erased_factors(
    users: Tensor, items: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (A, B, energies). `users @ A` is whitened, and the directions that best predict
    `probabilities` are removed. Subject to that, the first n columns of it and of `items @ B` give
    the best rank-n approximation of `users @ items.T`.

    `users` must be centred. A column's energy is the part of the scores' variance that it carries,
    summed over the items. Directions in which the users do not vary have none.
    """
    users, items = users.double(), items.double()
    spreads = users.square().mean(0).sqrt()
    # A column that varies only by float32 rounding is constant.
    units = torch.where(spreads > 1e-6 * spreads.max(), 1 / spreads, 0)
    to_white = units[:, None] * fit_whitening(users * units)[1]
    to_white = to_white @ _compute_uncorrelated_basis(users @ to_white, probabilities.double())
    back = users.T @ (users @ to_white) / len(users)
    energies, directions = torch.linalg.eigh(back.T @ (items.T @ items) @ back)
    directions, energies = directions.flip(1), energies.flip(0).clamp(min=0)
    return (to_white @ directions).float(), (back @ directions).float(), energies.float()


def _compute_uncorrelated_basis(white: Tensor, probabilities: Tensor) -> Tensor:
    """An orthonormal basis without the directions that are most correlated with the groups."""
    (n_users, width), shares = white.shape, probabilities.mean(0)
    contrasts = (probabilities - shares) / shares.clamp(min=1e-12).sqrt()
    directions, correlations, _ = torch.linalg.svd(white.T @ contrasts / n_users)
    by_chance = (width**0.5 + (len(shares) - 1) ** 0.5) / n_users**0.5
    n_telling = max(1, int((correlations > _TELLING * by_chance).sum()))
    return directions[:, min(n_telling, width // 2) :]
