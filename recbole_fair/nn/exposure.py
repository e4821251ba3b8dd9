"""How unequally top-k lists show items to the groups, in a form that has a gradient."""

import torch
from torch import Tensor

# Only items this many times k from the top can enter or leave a list in one step.
_REACH = 3


def exposure_gap(scores: Tensor, contrasts: Tensor, k: int) -> Tensor:
    """The chi-squared distance between the groups' item frequencies, which is close to 8 DP@k^2.

    `scores` is (users, items), with -inf for seen items. The value comes from the real lists; the
    gradient from a sigmoid around each user's k-th score.
    """
    best, items = scores.topk(min(_REACH * k, scores.shape[1]), dim=1)
    real = best > -torch.inf
    best = torch.where(real, best, 0.0)
    margins = best - best[:, : k + 1][:, -2:].mean(1, keepdim=True)
    soft = (margins / (0.5 * margins.detach().abs().mean() + 1e-12)).sigmoid()
    listed = (torch.arange(best.shape[1], device=best.device) < k).float()
    shown = ((listed + soft - soft.detach()) * real).flatten() / k
    weighted = contrasts.repeat_interleave(best.shape[1], dim=1) * shown
    apart = scores.new_zeros(len(contrasts), scores.shape[1]).index_add(
        1, items.flatten(), weighted
    )
    overall = scores.new_zeros(scores.shape[1]).index_add_(0, items.flatten(), shown.detach())
    return (apart.square() * len(scores) / (overall + 1 / k)).sum()
