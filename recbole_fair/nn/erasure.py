"""LEACE (Belrose et al. 2023) as a layer that is cheap enough to refit on every batch."""

import torch
from torch import Tensor, nn

from recbole_fair.nn.ridge import ridge

# Ridge penalties, relative to the mean sum of squares. They only keep the systems solvable.
_RELATIVE_RIDGE = 1e-6


class ErasureLayer(nn.Module):
    """Removes all covariance with the groups, by the smallest affine change. Until it is fitted it
    is the identity."""

    centre: Tensor
    # The linear map from centred inputs to the part of them that is removed.
    removal: Tensor
    # The inputs' root mean square about `centre`.
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("removal", torch.zeros(width, width))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, inputs: Tensor, members: list[Tensor] | None = None) -> Tensor:
        """Erase the groups from `inputs` (users, width). With `members`, the erasure is first
        fitted on these users, differentiably, and stored.

        `members` has each attribute one-hot, shaped (users, groups), with a row of zeros for a user
        whose group is unknown. LEACE's result is the residual of regressing the inputs on their own
        least-squares prediction of the groups.
        """
        if members is None:
            return inputs - (inputs - self.centre) @ self.removal
        self.centre = inputs.detach().mean(0)
        centred = inputs - inputs.mean(0)
        self.scale = centred.detach().square().mean().sqrt().clamp(min=1e-12)
        scaled = centred / self.scale
        # The columns of one attribute add up to 0, so the first is redundant.
        targets = torch.cat([_centre_known(one)[:, 1:] for one in members], dim=1)
        to_groups = ridge(scaled, targets, _RELATIVE_RIDGE * len(inputs))
        predicted = scaled @ to_groups
        penalty = _RELATIVE_RIDGE * predicted.detach().square().sum(0).mean() + 1e-12
        removal = to_groups @ ridge(predicted, scaled, penalty)
        self.removal = removal.detach()
        return inputs - centred @ removal


def _centre_known(members: Tensor) -> Tensor:
    """Return `members` less its mean over the known users. An unknown user's row stays 0."""
    return members - members.sum(1, keepdim=True) * members.sum(0) / members.sum().clamp(min=1)
